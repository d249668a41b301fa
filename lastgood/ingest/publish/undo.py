"""Takes back the last publish to a pipeline's tables, and redoes it. Each runs in one transaction."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from datetime import datetime
from typing import Any

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from lastgood.errors import LastgoodError, UsageError
from lastgood.ingest.merge import labels, merging
from lastgood.ingest.merge.draft import Draft, contents_of
from lastgood.ingest.plan import Plan, with_kinds
from lastgood.ingest.publish.publishing import UNDO_DEPTH, Writer, publish
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import Join
from lastgood.progress import silent
from lastgood.store import packed
from lastgood.store.data import event_sums
from lastgood.store.data.deliveries import Shape, load_records, load_shape, save_records
from lastgood.store.data.published import overruled_days, published_days, publishes, replaced_days
from lastgood.store.data.undos import forget, last_publishes, next_ingest, undone_days, undos
from lastgood.store.packed import DAY, DELIVERY, HELD, LABELLED, POSITION, STORED, UNDONE
from lastgood_core.arrays import Mask
from lastgood_core.calendar import day_number


@dataclass(frozen=True)
class Reversal:
    """What an undo or a redo did to one table."""

    table: str
    changed: int
    deliveries: list[str]


def undo(connection: sa.Connection, pipeline: Pipeline) -> list[Reversal]:
    """Take back the newest ingest that changed the main table or a join."""
    tables = pipeline.tables
    if not (newest := last_publishes(connection, tables)):
        raise LastgoodError(f"{pipeline.name} has no publish to undo. The last {UNDO_DEPTH} can be undone.")
    number = _last_undo(connection, pipeline) + 1
    forget(connection, tables, undos.c.number <= number - UNDO_DEPTH)
    return [_undo(connection, tables[row.pipeline], row, number) for row in newest]


def redo(connection: sa.Connection, pipeline: Pipeline, keys: Mapping[str, str], now: datetime) -> list[Reversal]:
    """Publish again what the last undo took back. `keys` has the digest of each table's settings for its key."""
    tables, last = pipeline.tables, undos.c.number == _last_undo(connection, pipeline)
    query = sa.select(undos).where(undos.c.pipeline.in_(tables), last).order_by(undos.c.revision.desc())
    undone = connection.execute(query).all()
    if not undone:
        raise LastgoodError(f"{pipeline.name} has no undo to redo. The last {UNDO_DEPTH} can be redone.")
    ingest, done = next_ingest(connection, tables), []
    for row in undone:
        revision, shape = load_shape(connection, row.pipeline)
        then, names = Shape(**row.before["shape"]), row.before["deliveries"]
        shape = shape if shape.settings else replace(then, path=shape.path, position=shape.position)
        if {shape.settings["key"], then.settings["key"]} != {keys[row.pipeline]}:
            raise UsageError(
                f"{pipeline.file}: the time, zone, series or key has changed, so the undo cannot be redone."
            )
        records = [record for record in load_records(connection, row.pipeline).values() if record.name in names]
        plan = Plan(revision, "", replace(shape, kinds=with_kinds(then.kinds, shape.kinds)), ingest=ingest)
        plan.shape.seen = list(dict.fromkeys([*shape.seen, *then.seen]))
        plan.restamped = [replace(record, status="published") for record in records if record.status == "undone"]
        days = undone_days.c
        query = sa.select(undone_days).where(days.pipeline == row.pipeline, days.revision == row.revision)
        marks = {one.day: (one.removed, one.added) for one in connection.execute(query)}
        publish(Draft(connection, tables[row.pipeline], "", plan, marks), now, silent, names)
        if tables[row.pipeline].source.aggregate:
            # The sums may have changed since, so the next ingest adds them up again. The first publish owns the events.
            event_sums.redo(connection, row.pipeline, row.before["revision"], revision + (1 if plan.changed else 2))
            save_records(connection, row.pipeline, [replace(one, stamp="", digest="", blocks={}) for one in records])
        done.append(Reversal(row.pipeline, plan.changed or 0, names))
    forget(connection, tables, last)
    return done


def _last_undo(connection: sa.Connection, pipeline: Pipeline) -> int:
    return connection.scalar(sa.select(sa.func.max(undos.c.number)).where(undos.c.pipeline.in_(pipeline.tables))) or 0


def _undo(connection: sa.Connection, pipeline: Pipeline, last: sa.Row[Any], number: int) -> Reversal:
    revision, before = load_shape(connection, pipeline.name)
    earlier = Shape(**last.before["shape"])
    spellings = earlier.categories if earlier.kinds else before.categories
    shape = replace(earlier, path=before.path, position=before.position, categories=spellings)
    # The main source would be refused for lacking a feature if its join forgot that column.
    shape.seen = before.seen if isinstance(pipeline.source, Join) else earlier.seen or before.seen
    writer = Writer(connection, pipeline, revision + 1, before, shape)
    schema = packed.schema_of(with_kinds(earlier.kinds, before.kinds), *STORED)
    # Rows that only new settings changed are not held against their delivery.
    after = 0 if earlier.settings == before.settings or not earlier.kinds else earlier.position
    has_same_key = earlier.settings.get("key") == before.settings.get("key")
    records = load_records(connection, pipeline.name)
    undone = [records[name] for name in last.before["deliveries"] if name in records]
    replaced, this_undo = replaced_days.c, {"pipeline": pipeline.name, "revision": revision + 1}
    since = sa.and_(replaced.pipeline == pipeline.name, replaced.revision >= last.revision)
    # A later ingest may have changed only which delivery a row is from, so the earliest copy of a day is restored.
    for day in connection.scalars(sa.select(replaced.day).where(since).distinct().order_by(replaced.day)).all():
        query = sa.select(replaced.content, replaced.overruled).where(since, replaced.day == day)
        then = [
            filter(None, [content]) for content in connection.execute(query.order_by(replaced.revision).limit(1)).one()
        ]
        now = [contents_of(connection, pipeline.name, [day_number(day)], t) for t in (published_days, overruled_days)]
        tables = [packed.unpack(part, schema) for part in (*then, *now)]
        old, new = pa.concat_tables(tables[:2]), pa.concat_tables(tables[2:])
        # Under new settings, only a delivery that changed or is gone has lost rows. The others were read otherwise.
        owners = old[DELIVERY].to_numpy()
        is_gone = ~np.isin(owners, new.filter(new[HELD])[DELIVERY].to_numpy()) & has_same_key
        may_be_lost = np.isin(owners, [record.number for record in undone]) | is_gone | (not after)
        standing, overruled = _taken_back(old, len(tables[0]), new, after, may_be_lost)
        writer.write({day_number(day): [tables[2], standing, tables[3], overruled]}, keep_replaced=False, certain=True)
        marks = _difference(new, pa.concat_tables([standing, overruled]), day_number(day), after)
        connection.execute(undone_days.insert(), this_undo | {"day": day_number(day), **marks})
    writer.finish()
    event_sums.undo(connection, pipeline.name, last.revision)
    connection.execute(replaced_days.delete().where(since))
    ours = publishes.c.pipeline == pipeline.name
    connection.execute(publishes.delete().where(ours, publishes.c.revision == last.revision))
    unhalted = [record for record in undone if record.is_migrated or not record.halts]
    save_records(connection, pipeline.name, [replace(record, status="undone", halts={}) for record in unhalted])
    state = {"shape": asdict(before), "deliveries": [record.name for record in undone], "revision": last.revision}
    connection.execute(undos.insert(), this_undo | {"number": number, "before": state})
    return Reversal(pipeline.name, last.changed, [record.name for record in undone])


def _difference(before: pa.Table, after: pa.Table, day: int, news_from: int) -> dict[str, bytes]:
    """Pack the rows that an undo "removed" from a day and "added" to it. Rows that only new settings changed, those
    with an arrival position up to `news_from`, are left out, as are copies made to hold a label."""
    sides = {}
    for name, one, other in (("removed", before, after), ("added", after, before)):
        positions = one[POSITION].to_numpy()
        is_news = (positions > news_from) | (positions == UNDONE) | ~np.asarray(one[HELD]) | (not news_from)
        rows = one.filter(~merging.among(one, other) & ~labels.has_role(one, LABELLED) & is_news)
        sides[name] = packed.pack(rows.append_column(DAY, pa.array(np.full(len(rows), day, np.int32))))
    return sides


def _taken_back(
    then: pa.Table, standing: int, now: pa.Table, after: int, may_be_lost: Mask
) -> tuple[pa.Table, pa.Table]:
    """Undo a publish for one day, and return its (published, overruled) rows. `then` has the rows from before it, of
    which the first `standing` were published. Rows that came since, in `now`, join the overruled, marked undone."""
    both, split = pa.concat_tables([then, now]), len(then)
    rows = merging.numbered(merging.groups(both, [DELIVERY, POSITION, *merging.values_of(both)]), split)
    copies = merging.groups(both, [POSITION, *merging.values_of(both)])
    held, positions = np.array(both[HELD]), both[POSITION].to_numpy().copy()
    came = split + np.flatnonzero(~np.isin(rows[split:], rows[:split]) & held[split:])
    if after:
        came = came[(positions[came] > after) | (positions[came] == UNDONE)]
    held[:split] = np.where(may_be_lost, np.isin(rows[:split], rows[split:][held[split:]]), held[:split])
    owners = merging.groups(both, [DELIVERY, POSITION, *merging.values_of(both)])
    is_copy = np.isin(copies[came], copies[:split]) & ~np.isin(owners[came], owners[:split])
    positions[came[~is_copy]] = UNDONE
    both, overruled = merging.with_state(both, positions, held), np.append(np.arange(standing, split), came)
    return both.slice(0, standing), both.take(overruled[held[overruled] | (positions[overruled] != UNDONE)])
