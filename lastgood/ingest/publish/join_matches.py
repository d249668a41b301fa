"""Measures the share of the published rows that a join matches, and finds what a person must put right."""

from dataclasses import replace
from datetime import date
from itertools import pairwise

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.store.data.joined import Joined
from lastgood.store.data.joined_table import JoinedTable
from lastgood.store.data.matches import Match
from lastgood_core.settings import TIME
from lastgood_training.dataset import row_keys

# A larger table is measured on evenly spaced days, so that the daily run does not read its history.
SAMPLED_ROWS, FEWEST_SAMPLED_DAYS, MOST_SAMPLED_DAYS = 200_000, 3, 30
# Of the matches that the smaller side could have had. A sparse list matches few rows, but nearly all of its own.
ALMOST_NOTHING = 0.05
# A log has stopped once it is silent for this many times the longest gap between its newest days with events.
SILENT_GAPS, RECENT_EVENT_DAYS = 3, 60
# Enough days with rows that a sparse list for many shops is sure to name one of the main source's.
NEWEST_JOINED_DAYS = 28
_FREQUENCIES = {"week": "1w", "month": "1mo", "quarter": "1q"}


def measure(ctx: PipelineContext, joined: Joined, table: JoinedTable) -> Match:
    days = {day: rows for day, rows in joined.main.counts().items() if rows}
    rows, names = _sample(joined, table, days), joined.supplied(table)
    values = pd.DataFrame(joined.matched(rows, table, names), rows.index)
    # A window without events still has its sum and count.
    evidence = values.filter(regex="_days_since$") if table.source.windows else values
    matched = int(evidence.notna().any(axis=1).sum())
    period = table.step.calendar.period if table.source.time and not table.source.aggregate else "day"
    notes = ["on a sample of days"] * (len(rows) < sum(days.values()))
    notes += [f"with each of its rows holding for a {period}"] * (period != "day")
    match = Match("join", table.name, len(rows), matched, ", ".join(notes))
    if table.source.windows and table.revision and len(rows) and not table.days:
        return replace(match, problem=f"{ctx.name}: the join {table.name} has no events, so its windows are all empty.")
    if rows.empty or not table.days or not names:
        return match
    if question := _ambiguous_step(ctx, joined, table, rows, values):
        return replace(match, problem=question, halts=True)
    problem = _unmatched(ctx, table, rows, days, match) or _respelled(ctx, table, rows)
    return replace(match, problem=problem or _stopped(ctx, table, max(days)))


def _sample(joined: Joined, table: JoinedTable, days: dict[date, int]) -> pd.DataFrame:
    columns, total = [TIME, *table.source.on], sum(days.values())
    count = int(np.clip(len(days) * SAMPLED_ROWS // max(total, 1), FEWEST_SAMPLED_DAYS, MOST_SAMPLED_DAYS))
    if total <= SAMPLED_ROWS or len(days) <= count:
        return joined.main.read(columns=columns)
    chosen = np.array(list(days))[np.linspace(0, len(days) - 1, count).round().astype(int)]
    return pd.concat([joined.main.read(day, day, columns) for day in chosen], ignore_index=True)


def _ambiguous_step(
    ctx: PipelineContext, joined: Joined, table: JoinedTable, rows: pd.DataFrame, values: pd.DataFrame
) -> str:
    """A message that asks for the join's frequency, if reading its rows as days or as periods differs. Else ""."""
    if not table.source.time or table.source.aggregate or table.step == table.apparent_step:
        return ""
    if values.equals(pd.DataFrame(joined.matched(rows, replace(table, spreads_lists=True), list(values)))):
        return ""
    period = table.apparent_step.calendar.period
    return (
        f"{ctx.name}: the rows of the join {table.name} lie whole {period}s apart, and may be single days or hold for "
        f"a {period} each. Until {ctx.pipeline.file} says, each holds for its own day. Set "
        f"`source.join.{table.name}.frequency` to 1d or {_FREQUENCIES[period]}."
    )


def _unmatched(
    ctx: PipelineContext, table: JoinedTable, rows: pd.DataFrame, days: dict[date, int], match: Match
) -> str:
    if match.matched >= ALMOST_NOTHING * match.rows:
        return ""
    source, start = table.source, f"{ctx.name}: the join {match.text}."
    reach = table.step.calendar if source.time else None
    if reach and not any(min(days) <= reach.end(day) and day <= max(days) for day in table.days) and not source.windows:
        theirs = f"Its rows run from {min(table.days)} to {max(table.days)}"
        return f"{start} {theirs}, and the main source's from {min(days)} to {max(days)}."
    if reach and not source.windows:
        periods = {reach.start(day) for day in rows[TIME].dt.date.unique()}
        parts = [table.rows.read(day, day, [TIME, *source.on]) for day in table.days if reach.start(day) in periods]
        offered = pd.concat(parts).drop_duplicates() if parts else pd.DataFrame()
        possible = float(len(offered))
    else:
        offered = table.rows.read(columns=source.on or [TIME]).drop_duplicates()
        possible = len(offered) * match.rows / sum(days.values())
    if match.matched >= ALMOST_NOTHING * possible:
        return ""
    if source.on:
        ours, known = (row_keys(side, source.on).drop_duplicates() for side in (rows, offered))
        if len(ours := ours[~ours.isin(known)]):
            return f"{start} {_unlike_keys(table, ours, known)}"
    late = " or was issued too late for their predictions" if source.issued else ""
    return f"{start} It has nothing for their times{late}. Check its `time`, `timezone` and `frequency`."


def _respelled(ctx: PipelineContext, table: JoinedTable, rows: pd.DataFrame) -> str:
    """A warning if no key in the join's newest days matches the main source's `rows`, as if ids changed. Else ""."""
    source = table.source
    if not (source.time and source.on) or source.aggregate:
        return ""
    delivered = table.rows.read(list(table.days)[-NEWEST_JOINED_DAYS:][0], None, source.on, only_held=True)
    ours, theirs = (row_keys(side, source.on).drop_duplicates() for side in (rows, delivered))
    if theirs.empty or theirs.isin(ours).any():
        return ""
    return f"{ctx.name}: the newest rows of the join {table.name} match nothing. {_unlike_keys(table, ours, theirs)}"


def _unlike_keys(table: JoinedTable, ours: pd.Series, theirs: pd.Series) -> str:
    """The sentences that show a key of the main source beside one of the join, and say what to do."""
    return (
        f"The main source has {'/'.join(table.source.on)} {ours.iloc[0]!r}, and the join has {theirs.iloc[0]!r}. "
        "They are compared as text: spell them alike, or use a `transform`."
    )


def _stopped(ctx: PipelineContext, table: JoinedTable, newest_row: date) -> str:
    """A warning if a joined event log has been silent unusually long, so that its windows count too few. Else ""."""
    days = list(table.days)[-RECENT_EVENT_DAYS:]
    gaps = [later - earlier for earlier, later in pairwise(days)]
    if not (table.source.windows and gaps) or min(newest_row, ctx.today) - days[-1] <= SILENT_GAPS * max(gaps):
        return ""
    return (
        f"{ctx.name}: the join {table.name} has no event after {days[-1]}, so the windows of later rows count too few. "
        "Deliver the events since."
    )
