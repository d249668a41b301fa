"""The publish phase of write-audit-publish, and its undo. Each runs within the caller's one transaction."""

from collections import defaultdict
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from lastgood.errors import LastgoodError
from lastgood.ingest import labels, merge, wording
from lastgood.ingest.draft import Draft, contents_of, with_positions
from lastgood.ingest.plan import Entry, with_kinds
from lastgood.pipeline.file import Pipeline
from lastgood.progress import Progress
from lastgood.store import event_sums, packed
from lastgood.store.analysts import AnalystsTable
from lastgood.store.database import upsert
from lastgood.store.deliveries import Record, Shape, delete_records, load_records, load_shape, save_records, save_shape
from lastgood.store.packed import DELIVERY, HELD, POSITION, STORED, UNDATED, UNDONE
from lastgood.store.published import overruled_days, published_days, publishes, replaced_days
from lastgood_training.calendar import as_date, day_number

UNDO_DEPTH = 10
DIGESTS_KEPT = 1_000


def publish(draft: Draft, now: datetime, progress: Progress) -> None:
    """Notes in the plan what changed."""
    connection, pipeline, plan = draft.connection, draft.pipeline, draft.plan
    revision, before = load_shape(connection, pipeline.name)
    accepted = [entry for entry in plan.entries if entry.accepted_days]
    shape = replace(plan.shape, kinds=with_kinds(plan.shape.kinds, *(entry.kinds for entry in accepted)))
    if any(entry.faults for entry in plan.entries):
        # Halted rows settle no spelling. A column that is left out here is found again from the published rows.
        shape.categories = {name: one for name, one in shape.categories.items() if before.categories.get(name) == one}
    writer = _Writer(connection, pipeline, revision + 1, before, shape)
    days = len(set().union(*draft.accepted().values()))
    labelled: dict[int, set[int]] = defaultdict(set)
    for batch in draft.merged():
        progress(len(writer.changed_days), days)
        tables = [dict(packed.by_day(t)) for t in (batch.old, batch.new, batch.old_overruled, batch.new_overruled)]
        writer.write({day: [table.get(day) for table in tables] for day in batch.days}, keep_replaced=True)
        plan.replaced += merge.replaced_actuals(batch.old, batch.new, draft.layout)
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
        brought = [entry for entry in accepted if _is_news(entry)]
        undo = {"shape": asdict(before), "deliveries": [entry.record.name for entry in brought]}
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


def undo(connection: sa.Connection, pipeline: Pipeline) -> tuple[int, list[str]]:
    """Take back the last publish. Returns how many rows that changed, and the deliveries that it came from."""
    ours = publishes.c.pipeline == pipeline.name
    last = connection.execute(sa.select(publishes).where(ours).order_by(publishes.c.revision.desc())).first()
    if not last:
        raise LastgoodError(f"{pipeline.name} has no publish to undo. The last {UNDO_DEPTH} can be undone.")
    revision, before = load_shape(connection, pipeline.name)
    earlier = Shape(**last.before["shape"])
    shape = replace(earlier, path=before.path, position=before.position)
    writer = _Writer(connection, pipeline, revision + 1, before, shape)
    schema = packed.schema_of(with_kinds(earlier.kinds, before.kinds), *STORED)
    # Rows that only new settings changed are not held against their delivery.
    after = 0 if earlier.settings == before.settings else earlier.position
    replaced = replaced_days.c
    since = sa.and_(replaced.pipeline == pipeline.name, replaced.revision >= last.revision)
    # A later ingest may have changed only which delivery a row is from, so the earliest copy of a day is restored.
    for day in connection.scalars(sa.select(replaced.day).where(since).distinct().order_by(replaced.day)).all():
        query = sa.select(replaced.content, replaced.overruled).where(since, replaced.day == day)
        then = [
            filter(None, [content]) for content in connection.execute(query.order_by(replaced.revision).limit(1)).one()
        ]
        now = [contents_of(connection, pipeline.name, [day_number(day)], t) for t in (published_days, overruled_days)]
        tables = [with_positions(connection, pipeline.name, packed.unpack(part, schema)) for part in (*then, *now)]
        standing, overruled = _taken_back(
            pa.concat_tables(tables[:2]), len(tables[0]), pa.concat_tables(tables[2:]), after
        )
        writer.write({day_number(day): [tables[2], standing, tables[3], overruled]}, keep_replaced=False, certain=True)
    writer.finish()
    event_sums.undo(connection, pipeline.name, last.revision)
    connection.execute(replaced_days.delete().where(since))
    connection.execute(publishes.delete().where(ours, publishes.c.revision == last.revision))
    records = load_records(connection, pipeline.name)
    undone = [records[name] for name in last.before["deliveries"] if name in records]
    unhalted = [record for record in undone if record.is_migrated or not record.halts]
    save_records(connection, pipeline.name, [replace(record, status="undone", halts={}) for record in unhalted])
    return last.changed, [record.name for record in undone]


def _taken_back(then: pa.Table, standing: int, now: pa.Table, after: int) -> tuple[pa.Table, pa.Table]:
    """A day's earlier rows, of which the first `standing` stood. Rows that came since join the overruled, as undone."""
    both, split = pa.concat_tables([then, now]), len(then)
    rows = merge.numbered(merge.groups(both, [DELIVERY, POSITION, *merge.values_of(both)]), split)
    copies = merge.groups(both, [POSITION, *merge.values_of(both)])
    held, positions = np.array(both[HELD]), both[POSITION].to_numpy().copy()
    came = split + np.flatnonzero(~np.isin(rows[split:], rows[:split]) & held[split:])
    if after:
        came = came[(positions[came] > after) | (positions[came] == UNDONE)]
    else:
        held[:split] = np.isin(rows[:split], rows[split:][held[split:]])
    owners = merge.groups(both, [DELIVERY, POSITION, *merge.values_of(both)])
    is_copy = np.isin(copies[came], copies[:split]) & ~np.isin(owners[came], owners[:split])
    positions[came[~is_copy]] = UNDONE
    both, overruled = merge.with_state(both, positions, held), np.append(np.arange(standing, split), came)
    return both.slice(0, standing), both.take(overruled[held[overruled] | (positions[overruled] != UNDONE)])


@dataclass
class _Writer:
    """Keeps the packed days and the analysts' table in step."""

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
        """Each day's rows before and after, then its overruled rows before and after. None stands for no rows."""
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
        differences = len(new) - len(old) if only_grew else merge.differences(old, new)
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


def _day_row(pipeline: str, day: int, table: pa.Table) -> dict[str, Any]:
    filled = [name for name in merge.values_of(table) if table[name].null_count < len(table)]
    content = packed.pack(table) if len(table) else None
    return {"pipeline": pipeline, "day": as_date(day), "rows": len(table), "filled": filled, "content": content}


def _is_news(entry: Entry) -> bool:
    """False for a delivery that was published before and only read again under new settings."""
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
        halts=wording.halts_of(pipeline, entry) if entry.faults else {},
        blocks={} if entry.refused else blocks,
    )


def _date_labels(connection: sa.Connection, pipeline: str, labelled: dict[int, set[int]]) -> None:
    """Give each delivery of labels, by its number, the span of the days on which its labels have found their rows."""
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
