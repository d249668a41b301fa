"""The publish phase of write-audit-publish. It runs within the caller's one transaction."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime, time
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import sqlalchemy as sa

from lastgood.ingest.merge import labels, merging
from lastgood.ingest.merge.draft import Draft, contents_of
from lastgood.ingest.plan import Entry, with_kinds
from lastgood.ingest.publish import wording
from lastgood.pipeline.file import Pipeline
from lastgood.progress import Progress
from lastgood.store import packed
from lastgood.store.data.analysts import AnalystsTable
from lastgood.store.data.deliveries import (
    Record,
    Shape,
    delete_records,
    load_records,
    load_shape,
    save_records,
    save_shape,
)
from lastgood.store.data.published import overruled_days, published_days, publishes, replaced_days
from lastgood.store.database import upsert
from lastgood.store.packed import STORED, UNDATED
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import TIME, fold

UNDO_DEPTH = 10
DIGESTS_KEPT = 1_000


def publish(draft: Draft, now: datetime, progress: Progress, redone: Sequence[str] = ()) -> None:
    """Write the draft to the published table, with what an undo needs, and note in the plan what changed. `redone`
    names the deliveries whose rows a redo brings back."""
    connection, pipeline, plan = draft.connection, draft.pipeline, draft.plan
    revision, before = load_shape(connection, pipeline.name)
    accepted = [entry for entry in plan.entries if entry.accepted_days]
    shape = replace(plan.shape, kinds=with_kinds(plan.shape.kinds, *(entry.kinds for entry in accepted)))
    if any(entry.faults for entry in plan.entries):
        # Halted rows settle no spelling. A column that is left out here is found again from the published rows.
        shape.categories = {name: one for name, one in shape.categories.items() if before.categories.get(name) == one}
    writer = Writer(connection, pipeline, revision + 1, before, shape)
    days = len(set().union(*draft.accepted().values()))
    labelled: dict[int, set[int]] = defaultdict(set)
    sums = [fold(name) for name, how in pipeline.source.aggregate.items() if how in ("sum", "count")]
    for batch in draft.merged():
        progress(len(writer.changed_days), days)
        tables = [dict(packed.by_day(t)) for t in (batch.old, batch.new, batch.old_overruled, batch.new_overruled)]
        writer.write({day: [table.get(day) for table in tables] for day in batch.days}, keep_replaced=True)
        plan.replaced += merging.replaced_actuals(_past_due(draft, batch.old, now), batch.new, draft.layout)
        plan.replaced += merging.lowered_sums(batch.old, batch.new, draft.layout, [] if pipeline.model else sums)
        for delivery, day in labels.labelled_days(batch.new_overruled):
            labelled[delivery].add(day)
    writer.finish()
    if plan.replaced:
        plan.warnings.append(
            f"{pipeline.name}: {plan.replaced:,} published actuals were replaced or taken out. "
            f"`lastgood ingest {pipeline.name} --undo` puts them back."
        )
    if not draft.layout.key and writer.removed:
        plan.warnings.append(
            f"{pipeline.name}: {writer.removed:,} rows that their delivery no longer holds were taken out. "
            "To keep such rows, name the columns that identify a row in `source.key`."
        )
    delete_records(connection, pipeline.name, plan.renamed)
    save_records(connection, pipeline.name, [_record(pipeline, entry) for entry in plan.entries] + plan.restamped)
    if labelled:
        _date_labels(connection, pipeline.name, labelled)
    if writer.changed:
        brought = [*redone, *(entry.record.name for entry in accepted if _is_news(entry))]
        undo = {"shape": asdict(before), "deliveries": brought, "ingest": plan.ingest}
        row = {
            "pipeline": pipeline.name,
            "revision": revision + 1,
            "at": now,
            "changed": writer.changed,
            "before": undo,
        }
        connection.execute(publishes.insert(), row)
        _forget_old_publishes(connection, pipeline.name)
    plan.changed, plan.changed_days = writer.changed, writer.changed_days


@dataclass
class Writer:
    """Writes a publish's changed days to both copies of the table: the packed days, and the SQL table for analysts."""

    connection: sa.Connection
    pipeline: Pipeline
    revision: int
    before: Shape
    shape: Shape
    changed: int = 0
    removed: int = 0
    changed_days: list[int] = field(default_factory=list)

    def __post_init__(self) -> None:
        self.schema = packed.schema_of(self.shape.kinds, *STORED)
        self.analysts = AnalystsTable(self.connection, self.pipeline, self.shape.kinds, self.shape.key)
        rekeyed = self.before.settings.get("key") != self.shape.settings.get("key")
        self.anew = self.analysts.reshape(self.before.kinds, rekeyed)

    def write(self, days: dict[int, list[Any]], keep_replaced: bool, certain: bool = False) -> None:
        """Store the days that changed. Each has four tables, None if empty: its old and new published rows, and its old
        and new overruled rows. `keep_replaced` saves the old for undo, and `certain` writes even if equal."""
        rows, overruled, inserts, empty = [], [], [], self.schema.empty_table()
        values = list(self.shape.kinds)
        for day, tables in days.items():
            old, new, was, lost = (empty if table is None else packed.conform(table, self.schema) for table in tables)
            if certain or (len(lost) and self.anew) or not was.equals(lost):
                # Undone rows keep columns that the table loses, or they would look changed when they are next read.
                content = packed.pack(tables[3] if certain else lost) if len(lost) else None
                overruled.append(
                    {"pipeline": self.pipeline.name, "day": as_date(day), "rows": len(lost), "content": content}
                )
                if old.select(values).equals(new.select(values)):
                    # Labels that wait for their rows count as a change, so that they can be undone by themselves.
                    self.changed += labels.count_new(was, lost)
            # A day is packed again when columns go, so that nothing of them stays behind.
            if day == UNDATED or (old.equals(new) and not certain and not (self.anew and len(new))):
                continue
            row = _day_row(self.pipeline.name, day, new)
            if certain or not old.select(values).equals(new.select(values)):
                inserts.append(self._to_insert(day, old.select(values), new.select(values)))
                row["revision"] = self.revision
            rows.append(row)
        if keep_replaced:
            self._keep_replaced(sorted({row["day"] for row in (*rows, *overruled)}))
        upsert(self.connection, overruled_days, overruled)
        upsert(self.connection, published_days, [row for row in rows if "revision" in row])
        for row in rows:
            if "revision" not in row:
                same = published_days.c.pipeline == row["pipeline"], published_days.c.day == row["day"]
                self.connection.execute(published_days.update().where(*same).values(content=row["content"]))
        if inserts:
            self.analysts.insert(pa.concat_tables(inserts))

    def finish(self) -> None:
        if self.anew:
            days = published_days.c
            filled = self.connection.scalars(
                sa.select(days.day).where(days.pipeline == self.pipeline.name, days.rows > 0)
            )
            for day in sorted(set(map(day_number, filled)) - set(self.changed_days)):
                self.analysts.insert(
                    packed.unpack(contents_of(self.connection, self.pipeline.name, [day]), self.schema)
                )
            self.analysts.index()
        save_shape(self.connection, self.pipeline.name, self.revision, self.shape)

    def _to_insert(self, day: int, old: pa.Table, new: pa.Table) -> pa.Table:
        self.changed_days.append(day)
        only_grew = new.slice(0, len(old)).equals(old)
        differences = len(new) - len(old) if only_grew else merging.differences(old, new)
        self.changed += differences
        self.removed += max(len(old) - len(new), 0)
        if self.anew:
            return new
        if only_grew:
            return new.slice(len(old))
        self.analysts.delete(day)
        return new

    def _keep_replaced(self, days: list[Any]) -> None:
        name = self.pipeline.name
        for start in range(0, len(days), 500):
            some = days[start : start + 500]
            rows = {
                day: {"pipeline": name, "revision": self.revision, "day": day, "content": None, "overruled": None}
                for day in some
            }
            for column, now in (("content", published_days.c), ("overruled", overruled_days.c)):
                query = sa.select(now.day, now.content).where(now.pipeline == name, now.day.in_(some))
                for day, content in self.connection.execute(query):
                    rows[day][column] = content
            self.connection.execute(replaced_days.insert(), list(rows.values()))


def _past_due(draft: Draft, rows: pa.Table, now: datetime) -> pa.Table:
    """The rows without those whose labels were not due before today, since such a label may still change."""
    if not draft.layout.takes_labels or not len(rows):
        return rows
    due = fold(draft.pipeline.source.label_due or TIME)
    calendar = draft.pipeline.calendar_for("day", 0)
    start = datetime.combine(calendar.last_known(calendar.day_of(now)), time(), draft.pipeline.zone)
    times = (rows[name].to_pandas() for name in (TIME, due) if name in rows.column_names)
    is_open = [pd.to_datetime(one, utc=True, format="ISO8601", errors="coerce") >= start for one in times]
    return rows.filter(~np.any(is_open, axis=0))


def _day_row(pipeline: str, day: int, table: pa.Table) -> dict[str, Any]:
    filled = [name for name in merging.values_of(table) if table[name].null_count < len(table)]
    content = packed.pack(table) if len(table) else None
    return {"pipeline": pipeline, "day": as_date(day), "rows": len(table), "filled": filled, "content": content}


def _is_news(entry: Entry) -> bool:
    """Whether the delivery brings anything new, and was not merely read again under new settings."""
    return not entry.before or not entry.is_unchanged or entry.before.status == "halted"


def _record(pipeline: Pipeline, entry: Entry) -> Record:
    record, accepted = entry.record, entry.accepted_days
    halted = entry.days.keys() - accepted | {fault.day for fault in entry.faults if fault.day is not None}
    blocks = {d: span for d, span in record.blocks.items() if not any(span[0] <= day <= span[1] for day in halted)}
    if not entry.refused:
        days = [*accepted, *(day for span in entry.skipped for day in span)]
        if entry.faults or not entry.compared_days:
            days += record.span or []
        record = replace(
            record,
            position=record.position or (max(entry.position, 0) if accepted else 0),
            span=[min(days), max(days)] if days else [],
            digests=list(dict.fromkeys([*record.digests, record.digest] if accepted else record.digests))[
                -DIGESTS_KEPT:
            ],
        )
    return replace(
        record,
        status="halted" if entry.faults else "published",
        rows=sum(entry.days[day] for day in accepted),
        halted=entry.bad_rows + sum(rows for day, rows in entry.days.items() if day not in accepted),
        halts=wording.halts_of(pipeline, entry) if entry.faults else {},
        blocks={} if entry.refused else blocks,
    )


def _date_labels(connection: sa.Connection, pipeline: str, labelled: dict[int, set[int]]) -> None:
    """Widen the stored span of days of each delivery in `labelled` to include the days of the rows it labels."""
    dated = []
    for record in load_records(connection, pipeline).values():
        if record.number in labelled:
            days = labelled[record.number].union(record.span or ()) - {UNDATED}
            dated.append(replace(record, span=[min(days), max(days)]))
    save_records(connection, pipeline, dated)


def _forget_old_publishes(connection: sa.Connection, pipeline: str) -> None:
    newest = (
        sa.select(publishes.c.revision).where(publishes.c.pipeline == pipeline).order_by(publishes.c.revision.desc())
    )
    oldest_kept = min(connection.scalars(newest.limit(UNDO_DEPTH)))
    for table in (publishes, replaced_days):
        connection.execute(table.delete().where(table.c.pipeline == pipeline, table.c.revision < oldest_kept))
