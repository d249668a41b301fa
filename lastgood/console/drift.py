"""Drift in timed rows: each feature's distance by day, and its distribution beside that of the days before."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import date

from lastgood.console import charts, histograms
from lastgood.console.charts import Chart, Line
from lastgood.context import PipelineContext
from lastgood.store.monitoring import drift
from lastgood_core.calendar import DAY, day_number
from lastgood_scoring.drift import PREDICTION, Drift

CHARTED_DAYS = 42
CHARTED_FEATURES = 12
REFERENCE_DAYS = 7


@dataclass(frozen=True)
class FeatureDrift:
    latest: Drift
    fault: Drift | None
    """The newest day on which it drifted."""
    chart: Chart
    distribution: Chart | None = None

    @property
    def is_prediction(self) -> bool:
        return self.latest.feature == PREDICTION


def by_feature(
    ctx: PipelineContext,
    until: date = date.max,
    shown_day: date | None = None,
    among: Collection[str] | None = None,
    *,
    anonymous: bool = False,
) -> list[FeatureDrift]:
    """Each feature's recent drift with its chart: the prediction first, those that drift now, then by importance.

    The leading ones also get a histogram of `shown_day`, by default the newest. `anonymous` hides features' text values
    and rare numbers in those histograms.
    """
    last = min(drift.last_day(ctx.store, ctx.name) or ctx.today, until)
    measured = drift.read(ctx.store, ctx.name, last - (CHARTED_DAYS - 1) * DAY, last)
    histories: dict[str, list[Drift]] = {}
    for one in measured:
        if among is None or one.feature in among:
            histories.setdefault(one.feature, []).append(one)
    found = [_history(ctx, days) for days in histories.values()]
    found.sort(key=lambda one: (not one.is_prediction, not one.latest.cause, -one.latest.importance))
    names = [one.latest.feature for one in found[:CHARTED_FEATURES]]
    drifted = {one.day for one in measured if one.cause and one.feature in names}
    distributions = _distributions(ctx, shown_day or last, names, drifted, anonymous) if names else {}
    return [replace(one, distribution=distributions.get(one.latest.feature)) for one in found]


def _history(ctx: PipelineContext, days: Sequence[Drift]) -> FeatureDrift:
    lines = [
        Line("Distance", "bar", [None if one.cause else one.distance for one in days]),
        Line("Drifted", "warning", [one.distance if one.cause else None for one in days]),
        Line("Threshold", "limit", [one.threshold for one in days]),
    ]
    chart = charts.by_day(f"Drift of {days[0].feature}", ctx.calendar, [one.day for one in days], lines)
    return FeatureDrift(days[-1], next((one for one in reversed(days) if one.cause), None), chart)


def _distributions(
    ctx: PipelineContext, day: date, names: Sequence[str], drifted: Collection[date], anonymous: bool
) -> dict[str, Chart]:
    """By name, chart each feature's histogram on `day` beside that of the latest earlier days not in `drifted`."""
    earlier = sorted(ctx.rows.revisions(last=day - DAY))
    reference = ([one for one in earlier if one not in drifted] or earlier)[-REFERENCE_DAYS:]
    stored = drift.read_samples(ctx.store, ctx.name, min(reference, default=day), day)
    rows, numbers = drift.unpack_samples({one: stored[one] for one in (*reference, day) if one in stored})
    is_shown = numbers == day_number(day)
    if is_shown.all() or not is_shown.any():
        return {}
    found = {}
    for name in (name for name in names if name in rows.select_dtypes(exclude=["datetime", "datetimetz"])):
        shares = histograms.percentages(
            rows[name][~is_shown], rows[name][is_shown], anonymous=anonymous and name != PREDICTION
        )
        lines = [Line("Before", "before", shares[0]), Line(str(day), "now", shares[1])]
        found[name] = charts.by_name(f"Distribution of {name}", shares.index.tolist(), lines, unit="%")
    return found
