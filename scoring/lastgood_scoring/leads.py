"""The error of every forecast that was issued for a period, at whatever lead."""

import pandas as pd

from lastgood_core.arrays import Mask
from lastgood_core.settings import TIME
from lastgood_scoring.window import Window
from lastgood_training.grid import periods_of
from lastgood_training.metrics import METRICS


def beside_actuals(window: Window, forecasts: pd.DataFrame, wanted: Mask) -> pd.DataFrame:
    """Join the forecasts to their `actual`, and drop those without one. `wanted` is a mask of period × series."""

    def moments(frame: pd.DataFrame) -> object:
        # With one row a period its stamp may move, so the period identifies it.
        return periods_of(frame, window.settings) if window.grid.slots == 1 else frame[TIME].array

    chosen = wanted[window.days, window.series] & pd.notna(window.target) & window.available
    actuals = {"moment": moments(window.rows[chosen]), "code": window.series[chosen], "actual": window.target[chosen]}
    keyed = forecasts.assign(moment=moments(forecasts), code=pd.Index(window.names).get_indexer(forecasts["series"]))
    return keyed.merge(pd.DataFrame(actuals), on=["moment", "code"])


def errors_by_issue(
    window: Window, forecasts: pd.DataFrame, wanted: Mask, scale: pd.Series
) -> dict[int, dict[str, float]]:
    """Score each issued forecast (`issue`) against the actuals: `mae`, `rows`, rows `covered` by the interval, and the
    pipeline's metric. `wanted` masks period × series, and `scale` is each series' denominator for MASE."""
    both = beside_actuals(window, forecasts, wanted)
    both["error"], both["inside"] = (
        (both["actual"] - both["prediction"]).abs(),
        both["actual"].between(both["lower"], both["upper"]),
    )
    figures = both.groupby("issue").agg(mae=("error", "mean"), rows=("error", "size"), covered=("inside", "sum"))
    if (metric := window.settings.metric_name) != "mae":
        both["scale"] = both["series"].map(scale).astype(float)
        figures[metric] = [METRICS[metric].compute(rows) for _, rows in both.groupby("issue")]
    return {
        issue: {name: value for name, value in row.items() if pd.notna(value)}
        for issue, row in figures.to_dict("index").items()
    }
