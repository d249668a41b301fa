"""Finds out what is new. With nothing new this is all that an ingest does, so it imports nothing heavy."""

import hashlib
import json
import secrets
from dataclasses import dataclass, replace
from datetime import date, datetime, timedelta
from difflib import get_close_matches
from functools import cached_property, partial
from typing import Any

from lastgood.context import PipelineContext
from lastgood.errors import UsageError
from lastgood.ingest.stage import int96
from lastgood.pipeline.source import Join
from lastgood.sources.database import list_query, takes_since
from lastgood.sources.delivery import Delivery, Listing, file_of
from lastgood.sources.listing import list_path
from lastgood.sources.names import mentions, spellings
from lastgood.store.data.deliveries import Record, Shape, load_records, load_shape
from lastgood_core.calendar import DAY, Calendar
from lastgood_core.settings import fold

LOOK_BACK = timedelta(days=8)


@dataclass(frozen=True)
class Survey:
    """The source's listing beside the store's records, which together show the deliveries that must be read."""

    listing: Listing
    missing: bool
    """Whether `source.path` names nothing that exists."""
    lookups: dict[str, Delivery]
    revision: int
    shape: Shape
    records: dict[str, Record]
    settings: dict[str, str]
    """Digests of the current settings, part by part, to compare with `Shape.settings`."""
    rules: str
    """A digest of the settings, checks and lookups that judge a delivery."""
    rebuild: bool
    path: str
    since: date | None
    """Where a query's `:since` begins, unless it fetches everything."""
    joined: frozenset[str] = frozenset()
    """The named columns that a delivery need not have, since a join supplies them or may yet."""
    events: tuple[Delivery, ...] = ()
    """With `source.aggregate`, the files of events. `listing` then has one delivery, which stands for their sums."""
    event_settings: str = ""
    """A digest of the path, and one of all settings under which events are summed."""

    @property
    def changed_settings(self) -> set[str]:
        return {part for part, digest in self.shape.settings.items() if self.settings.get(part) != digest}

    def is_due_again(self, record: Record) -> bool:
        """Whether a delivery must be read again even if it is unchanged, as under new settings or in a rebuild."""
        if self.rebuild or self.changed_settings or record.ending == "waiting" or self.has_returned(record):
            return True
        return record.rules != self.rules if record.status in ("halted", "warned") else record.is_migrated

    def has_returned(self, record: Record) -> bool:
        """Whether `source.path` names a delivery again that it did not name at the last ingest."""
        return self.shape.path not in ("", self.path) and record.path not in ("", self.shape.path)

    @cached_property
    def pending(self) -> list[Delivery]:
        def is_pending(delivery: Delivery) -> bool:
            record = self.records.get(delivery.name)
            if not record or not delivery.stamp:
                return True
            return (record.stamp, record.path) != (delivery.stamp, self.path) or self.is_due_again(record)

        return list(filter(is_pending, self.listing.deliveries))


def survey(ctx: PipelineContext, rebuild: bool = False, read_all: bool = False) -> Survey:
    with ctx.store.read() as connection:
        revision, shape = load_shape(connection, ctx.name)
        records = load_records(connection, ctx.name)
        joins = {name: ctx.pipeline.joined(name).name for name in ctx.pipeline.source.join}
        join_shapes = {name: load_shape(connection, table)[1] for name, table in joins.items()}
        join_files = {file for table in joins.values() for file in load_records(connection, table)}
    source, settings = ctx.pipeline.source, digests_of_settings(ctx)
    lookups = find_lookups(ctx)
    since = None
    if source.url:
        unsettled = any(record.halts or record.is_migrated for record in records.values())
        needs_all = rebuild or read_all or unsettled or bool(source.aggregate)
        if takes_since(ctx.pipeline) and settings == shape.settings and not needs_all:
            newest = ctx.rows.last_target_day()
            since = newest and _since(ctx.calendar, min(newest, ctx.today, *_awaited(ctx, records)))
        listing: Listing | None = list_query(ctx.home.root, ctx.pipeline, since or date(1800, 1, 1))
    else:
        listing = list_path(ctx.home.root, source.path)
    if listing is None and not records:
        raise UsageError(_no_such_path(ctx, "source.path", source.path))
    found = listing or Listing([])
    beside = {lookup.name for lookup in lookups.values()} | (set() if found.growing else join_files)
    found = replace(found, deliveries=[delivery for delivery in found.deliveries if delivery.name not in beside])
    checks = [check.model_dump(exclude_defaults=True) for check in ctx.pipeline.checks]
    used = sorted(ctx.pipeline.used_columns or ())
    rules = _digest(settings, checks, source.max_gap_days, [lookup.stamp for lookup in lookups.values()], *used)
    if state := int96.state_of(ctx.pipeline, shape, records, found.deliveries):
        settings[int96.SETTING] = state
        if state == int96.READ_AGAIN and int96.SETTING not in shape.settings:
            shape = replace(shape, settings=shape.settings | {"key": ""})  # As if the zone had changed.
    path = source.path or found.deliveries[0].name
    result = Survey(found, listing is None, lookups, revision, shape, records, settings, rules, rebuild, path, since)
    result = replace(result, joined=_left_to_others(ctx, shape, join_shapes))
    return _of_events(ctx, result) if source.aggregate and found.deliveries else result


def _left_to_others(ctx: PipelineContext, main: Shape, shapes: dict[str, Shape]) -> frozenset[str]:
    """The pipeline's columns that this source may lack, since a join or the main source has or may have them."""
    source, named = ctx.pipeline.source, list(mentions(ctx.pipeline))
    keys = {key for key, _ in named if key.startswith(("model.target", "model.features", "gate.slices", "checks"))}
    keys |= {"source.label_due", "model.past_features", "model.available"}
    optional = {fold(name) for _, name in named} - {fold(name) for key, name in named if key not in keys}
    optional -= {fold(name) for key, name in named if key == "model.target" and fold(name) in main.seen}
    if isinstance(source, Join):
        return frozenset(optional)
    unknown = set() if all(shape.seen for shape in shapes.values()) else optional - set(main.seen)
    supplied = (source.join[name].window_columns(name).values() or shape.seen for name, shape in shapes.items())
    checked = {fold(name) for key, name in named if key.startswith("checks")}
    of_events = checked.intersection(name for shape in shapes.values() for name in shape.seen)
    return frozenset(unknown | optional & of_events.union(*supplied))


def _of_events(ctx: PipelineContext, found: Survey) -> Survey:
    """Return the survey with an event log's files moved to `events`, and one delivery listed for their sums. Its stamp
    changes with any file, and daily."""
    events = tuple(found.listing.deliveries)
    source = ctx.pipeline.source
    files = [(event.name, event.stamp or secrets.token_hex()) for event in events]
    stamp = _digest(files, str(ctx.today), source.strategy, source.absent, source.trimmed)
    sums = Delivery(found.path, max(event.modified for event in events), stamp, partial(file_of, stamp))
    listing = Listing([sums], growing=True, skipped=found.listing.skipped)
    after_reading = {"url", "ready_by", "delay", "schedule", "max_gap_days", "join", "strategy", "absent", "windows"}
    reading = source.model_dump(mode="json", exclude={*after_reading, "trimmed"}, exclude_defaults=True)
    reading |= {"instants": True} if source.keeps_instants else {}
    settings = _digest(reading, list(ctx.pipeline.source.aggregate), transform_text(ctx))
    settings += "+" * (found.settings.get(int96.SETTING) == int96.READ_AGAIN)  # So that stored sums are made anew.
    return replace(found, listing=listing, events=events, event_settings=f"{_digest(found.path)} {settings}")


def _awaited(ctx: PipelineContext, records: dict[str, Record]) -> list[date]:
    """The days that a query must fetch again, since their rows' labels were not due at the last fetch."""
    if not (ctx.pipeline.predicts_timed_rows and records):
        return []
    fetched = datetime.fromtimestamp(max(record.modified for record in records.values()) / 1e9, ctx.pipeline.zone)
    due = ctx.calendar.last_known(min(fetched.date(), ctx.today))
    return [due, *(ctx.due_labels.days_open_after(due - LOOK_BACK) if ctx.due_labels else ())]


def _since(calendar: Calendar, newest: date) -> date:
    """The day for a query's `:since`: the eve of the two periods before `newest`'s, and at least 8 days back."""
    return min(newest - LOOK_BACK, calendar.shift(newest, -2) - DAY)


def transform_text(ctx: PipelineContext) -> str:
    file = ctx.pipeline.source.transform
    if not file:
        return ""
    if not (ctx.home.pipelines / file).is_file():
        raise UsageError(_no_such_path(ctx, "source.transform", f"pipelines/{file}"))
    return (ctx.home.pipelines / file).read_text("utf-8-sig", errors="replace")


def digests_of_settings(ctx: PipelineContext) -> dict[str, str]:
    """Hash the source's settings in three groups: those that affect the rows' keys, which rows, and their values."""
    source, model = ctx.pipeline.source, ctx.pipeline.model
    key = [list(map(fold, names)) for names in (source.time, source.key, source.series_columns or [""])]
    of_values = {"duplicates", "types", "decimal", "missing", "spellings", "changed_features"}
    cells = source.model_dump(include=of_values, exclude_defaults=True)
    # Left out where they are not set, so that the digests of earlier releases still match.
    shape = [source.layout, source.aggregate] if source.layout == "wide" or source.aggregate else []
    step = [source.frequency] if source.aggregate or source.marks != "start" else []
    step += ["instants"] if source.keeps_instants else []
    shifts = [source.marks, source.utc_offset] if source.marks != "start" or source.utc_offset else []
    return {
        "key": _digest(key, source.timezone, *step, *shifts),
        "rows": _digest(source.time_format, source.sheet, source.encoding, transform_text(ctx), source.params, *shape),
        "values": _digest(cells, sorted(spellings(ctx.pipeline)), model and (fold(model.target), model.task)),
    }


def find_lookups(ctx: PipelineContext) -> dict[str, Delivery]:
    return {name: _lookup(ctx, name, path) for name, path in ctx.pipeline.source.lookups.items()}


def _lookup(ctx: PipelineContext, name: str, path: str) -> Delivery:
    listing = list_path(ctx.home.root, path)
    if listing is None or not listing.growing:
        raise UsageError(_no_such_path(ctx, f"source.lookups.{name}", path))
    return listing.deliveries[0]


def _no_such_path(ctx: PipelineContext, key: str, path: str) -> str:
    place = ctx.home.root / path
    nearest = get_close_matches(place.name, [other.name for other in place.parent.glob("*") if other != place], n=1)
    advice = f"Did you mean {nearest[0]}?" if nearest else f"Paths start from {ctx.home.root}."
    return f"{ctx.pipeline.file}: `{key}` names {path}, and there is no such file. {advice}"


def _digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()[:16]
