"""What a replay came to: our error beside the naive baseline's, and what the gate and the alarm did."""

from collections import Counter
from datetime import date
from typing import Any

import pandas as pd

from lastgood.replay.run import Replay
from lastgood.store import incidents
from lastgood_training.calendar import DAY
from lastgood_training.settings import TIME

INCIDENTS_SHOWN = 12


def summarise(replay: Replay) -> dict[str, Any]:
    ctx, days = replay.ctx, replay.days
    scored = [day for day in days if day.mae is not None]
    rows = sum(day.rows for day in scored)
    return {
        "mae": sum(day.mae * day.rows for day in scored if day.mae) / rows if rows else None,
        "naive_mae": _naive_mae(replay, {day.day for day in scored}),
        "rows": rows,
        "coverage": sum(day.covered for day in scored) / rows if rows else None,
        "days": [day.as_json() for day in days],
        "retrains": replay.retrains,
        "incidents": [incident.as_json() for incident in incidents.read(ctx.store, ctx.name)],
    }


def as_text(replay: Replay, summary: dict[str, Any]) -> str:
    lines = [f"{replay.ctx.name}, replayed from {replay.first} to {replay.last}"]
    if summary["rows"]:
        naive = "" if summary["naive_mae"] is None else f"; the same time last week gives {summary['naive_mae']:.4g}"
        lines += [
            f"  error      MAE {summary['mae']:.4g} over {summary['rows']:,} rows{naive}",
            f"  interval   {summary['coverage']:.1%} of rows inside the 90% interval",
        ]
    lines += [
        f"  retrains   {_tally([retrain['outcome'] for retrain in summary['retrains']])}",
        f"  days       {_tally([day['status'] for day in summary['days']])}",
        f"  incidents  {len(summary['incidents'])}",
        *(f"    {incident['opened']}  {incident['cause']}" for incident in summary["incidents"][:INCIDENTS_SHOWN]),
    ]
    if len(summary["incidents"]) > INCIDENTS_SHOWN:
        lines.append("    ... --json and --report list them all")
    return "\n".join(lines)


def _tally(words: list[str]) -> str:
    return ", ".join(f"{count} {word}" for word, count in Counter(words).most_common())


def _naive_mae(replay: Replay, days: set[date]) -> float | None:
    """The error of repeating the same wall-clock time of the week before, wherever that has a target."""
    settings = replay.ctx.settings
    rows = replay.ctx.rows.read(replay.first - 7 * DAY, replay.last, settings.columns)
    keys = [TIME, settings.series] if settings.series else [TIME]
    rows = rows.assign(**{TIME: rows[TIME].dt.tz_localize(None)})[[*keys, settings.target]].drop_duplicates(keys)
    week_before = rows.assign(**{TIME: rows[TIME] + 7 * DAY})
    pairs = rows[rows[TIME].dt.normalize().isin(pd.to_datetime(sorted(days)))].merge(week_before, on=keys)
    errors = (pairs.iloc[:, -1] - pairs.iloc[:, -2]).abs().dropna()
    return float(errors.mean()) if len(errors) else None
