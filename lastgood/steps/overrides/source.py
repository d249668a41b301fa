"""Follows the file or table that `overrides` names: new rows are recorded, and removed ones withdrawn.

Nothing is withdrawn while any row cannot be read, since that may be a slip in an override that stands.
"""

import zlib
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from math import inf

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.pipeline.overrides import OverridesSection
from lastgood.redaction import without_secrets
from lastgood.sources import database, formats
from lastgood.sources.cells import UnreadableError
from lastgood.sources.delivery import Delivery
from lastgood.sources.listing import list_path
from lastgood.steps.overrides import record
from lastgood.steps.overrides.final import narrowness
from lastgood.steps.overrides.reading import KnownSeries, OverrideRows, column_names
from lastgood.store.predictions import overrides
from lastgood.store.predictions.overrides import Adjustment, Override, Withdrawal

NOTICE = "overrides_not_applied"
# Each row is applied by itself, whenever a forecast is read. This many add some seconds.
MOST_ROWS = 50_000
MOST_NAMED = 5


def deliveries(ctx: PipelineContext, section: OverridesSection) -> list[Delivery]:
    if section.url:
        return database.list_query(ctx.home.root, replace(ctx.pipeline, source=section.source), ctx.today).deliveries
    listing = list_path(ctx.home.root, section.path)
    return listing.deliveries if listing else []


def synchronise(ctx: PipelineContext) -> str:
    """Record the new rows of the overrides file or table and withdraw removed ones. Returns any problem's message."""
    section = ctx.pipeline.overrides
    if section is None or ctx.rows.last_target_day() is None:
        return ""
    with record.locked(ctx):
        recorded = overrides.read(ctx.store, ctx.name)
        ever = [one for one in recorded if one.is_from_source]
        stored = [one for one in ever if not one.withdrawal]
        rows, problems = read_rows(ctx, section)
        rows = _one_for_each_scope(ctx, section, rows, problems)
        given, known = {_identity(one) for one in rows.values()}, set(map(_identity, stored))
        why = Withdrawal(f"Its row left {section.label}, or was replaced.", section.label, ctx.now())
        gone = [one for one in stored if _identity(one) not in given and one.adjustment.last_day >= ctx.today]
        gone = [replace(one, withdrawal=why) for one in gone if not problems]
        kept = " Until then, no override of its rows is withdrawn." * bool(problems)
        problems += _overruled(ctx, rows, recorded)
        rows = {place: one for place, one in rows.items() if _identity(one) not in known}
        new = _to_record(ctx, _of_this_quantity(ctx, rows, ever, problems), problems)
        overrides.append(ctx.store, ctx.name, [*gone, *new])
    if gone or new:
        record.tell_of_unused(ctx)
    if not problems:
        notices.clear(ctx, NOTICE)
        return ""
    more = f" {len(problems) - MOST_NAMED:,} more rows are wrong." * (len(problems) > MOST_NAMED)
    text = f"{ctx.name}: some overrides were not applied. {' '.join(problems[:MOST_NAMED])}{more} Correct that.{kept}"
    text = without_secrets(text)
    notices.replace(ctx, NOTICE, str(zlib.crc32(text.encode())), text)
    return text


def _identity(one: Override) -> tuple[object, ...]:
    return *_change(one), one.reason, one.made_by


def _change(one: Override) -> tuple[object, ...]:
    return *_scope(one), one.adjustment.value, one.adjustment.factor


def _scope(one: Override) -> tuple[object, ...]:
    own = one.adjustment
    return frozenset(own.series.items()), own.first_day, own.last_day, own.first_time, own.last_time


def read_rows(ctx: PipelineContext, section: OverridesSection) -> tuple[dict[str, Override], list[str]]:
    """Read the file or table. Returns its overrides by file and line, and a message for each unreadable row or file."""
    found: dict[str, Override] = {}
    problems: list[str] = []
    known, name = KnownSeries(ctx), section.label
    try:
        if not (listed := deliveries(ctx, section)):
            raise UnreadableError("is not there. A file with a header and no rows says that there are none.")
        for delivery in listed:
            name = delivery.name
            for place, one in _rows(ctx, section, delivery, known, MOST_ROWS - len(found) - len(problems)):
                if isinstance(one, Override):
                    found[place] = one
                else:
                    problems.append(f"{place}: {one.rstrip('.')}{'.' * (one[-1] != '?')}")
    except Exception as error:
        # Drivers and file systems fail in any number of ways, and none of them may fail a forecast.
        text = f"{name} cannot be read ({type(error).__name__}: {error})."
        if isinstance(error, LastgoodError):
            text = f"{name} {error}" if isinstance(error, UnreadableError) else str(error).removeprefix(f"{ctx.name}: ")
        return {}, [text.replace("`source.", "`overrides.")]
    return found, problems


def _rows(
    ctx: PipelineContext, section: OverridesSection, delivery: Delivery, known: KnownSeries, most: int
) -> Iterator[tuple[str, Override | str]]:
    """Yield each row's file and line, with its override or a message on what is wrong with it."""
    source, now = section.source, ctx.now()
    with delivery.open() as file, formats.open_blocks(file, delivery.name, source, column_names(ctx)) as blocks:
        for block in blocks:
            rows = OverrideRows(ctx, cells := block.read(), known, source)
            if (most := most - len(cells.lines)) < 0:
                raise UnreadableError(f"has over {MOST_ROWS:,} rows, the limit. Remove those that have ended.")
            for row in rows:
                place = delivery.name + cells.place(row)
                try:
                    who = rows.author(row) or section.label
                    yield place, Override(rows.adjustment(row), ctx.settings.predicts, rows.reason(row), who, now, True)
                except UsageError as error:
                    yield place, str(error)


def _of_this_quantity(
    ctx: PipelineContext, rows: dict[str, Override], ever: list[Override], problems: list[str]
) -> dict[str, Override]:
    """The override rows, without those that were, or may have been, written for another target than today's.

    `ever` holds the overrides recorded from the file before. Messages on dropped rows are appended to `problems`.
    """
    if rows and record.is_between_quantities(ctx):
        problems.extend(f"{place}: {record.BETWEEN_QUANTITIES}." for place in rows)
        return {}
    made_for, sound = {_identity(one): one.predicts for one in ever}, {}
    for place, one in rows.items():
        if (earlier := made_for.get(_identity(one), one.predicts)) == one.predicts:
            sound[place] = one
        elif one.adjustment.last_day >= ctx.today:
            problems.append(
                f"{place}: it was written for {earlier}, and the pipeline has come to forecast {one.predicts}. "
                "Remove it or, if it still holds, change its number or its reason."
            )
    return sound


def _one_for_each_scope(
    ctx: PipelineContext, section: OverridesSection, rows: dict[str, Override], problems: list[str]
) -> dict[str, Override]:
    """Of override rows with the same series and times, keep a file's last.

    A database table has no order, so its rows that disagree are all dropped, and reported in `problems` unless ended.
    """
    if section.url:
        changes: dict[tuple[object, ...], set[tuple[float | None, float | None]]] = {}
        for one in rows.values():
            changes.setdefault(_scope(one), set()).add((one.adjustment.value, one.adjustment.factor))
        unclear = [place for place, one in rows.items() if len(changes[_scope(one)]) > 1]
        still_open = [place for place in unclear if rows[place].adjustment.last_day >= ctx.today]
        problems += [f"{place}: another row gives the same series and times another number." for place in still_open]
        return {place: one for place, one in rows.items() if len(changes[_scope(one)]) == 1}
    last = {_scope(one): place for place, one in rows.items()}
    return {place: rows[place] for place in last.values()}


def _overruled(ctx: PipelineContext, rows: dict[str, Override], recorded: list[Override]) -> list[str]:
    """A message for each row of the overrides file that has no effect because an older manual override hides it.

    Only a manual override that names the same series, and is no narrower, is reported.
    """
    by_hand: dict[frozenset[tuple[str, str]], list[Override]] = {}
    for one in recorded:
        if not (one.is_from_source or one.withdrawal) and one.adjustment.last_day >= ctx.today:
            by_hand.setdefault(frozenset(one.adjustment.series.items()), []).append(one)
    if not by_hand:
        return []
    first_ids = {_change(one): one.id for one in reversed(recorded) if one.is_from_source}
    messages = []
    for place, one in rows.items():
        others = by_hand.get(frozenset(one.adjustment.series.items()), [])
        ids = [other.id for other in others if _hides(other.adjustment, one.adjustment, ctx.today)]
        if ids and ids[-1] < first_ids.get(_change(one), inf):
            messages.append(f"{place}: override {ids[-1]}, made by hand, replaces it. Withdraw that, or the row.")
    return messages


def _hides(own: Adjustment, row: Adjustment, today: date) -> bool:
    """Whether the manual override `own` is no narrower than the file's `row`, and overlaps it today or later."""
    if narrowness(own) > narrowness(row):
        return False
    if own.first_time and own.last_time and row.first_time and row.last_time:
        return max(own.first_time, row.first_time) <= min(own.last_time, row.last_time) and row.last_day >= today
    return max(own.first_day, row.first_day, today) <= min(own.last_day, row.last_day)


def _to_record(ctx: PipelineContext, rows: dict[str, Override], problems: list[str]) -> list[Override]:
    """The overrides among `rows` that have not ended, broadest first. Each ended one adds a message to `problems`."""
    sound = {}
    for place, one in rows.items():
        if one.adjustment.last_day < ctx.today:
            problems.append(f"{place}: {one.adjustment.last_day} had ended when the row came, so its forecast stands.")
        else:
            sound[_identity(one)] = one
    return sorted(sound.values(), key=lambda one: narrowness(one.adjustment))
