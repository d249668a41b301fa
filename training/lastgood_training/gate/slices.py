"""The `slices` check: a candidate must not be clearly worse than production on any one slice of the rows."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.special import stdtr

from lastgood_core.arrays import Ints, figure
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_text
from lastgood_training.gate.base import CheckResult, GateInput, not_applicable, not_checked, result
from lastgood_training.gate.comparison import NotCompared
from lastgood_training.gate.significance import loss_margin, losses, overlap, variance_of_sum
from lastgood_training.grid import periods_of
from lastgood_training.metrics import METRICS

_LEVEL = 0.05
_TESTED_MARGIN = 0.1
_OBSERVED_MARGIN = 0.25
_NEGLIGIBLE = 0.05
_FEWEST_PERIODS = 4
_FEWEST_ROWS = 20
_MOST_VALUES = 31
_BINS = 5
_MOST_NAMED = 3


def no_slice_is_worse(given: GateInput) -> CheckResult:
    """Check that no slice is clearly worse than with production. Slices that cannot be compared hold up new settings
    only, since a routine retrain often has too few new periods."""
    assert given.production is not None
    comparison, settings = given.comparison, given.settings
    if isinstance(comparison, NotCompared):
        outcome = not_applicable if comparison.needless else not_checked
        found = outcome("slices", f"No slice was compared. {comparison.sentence}")
    else:
        rows = given.recent.iloc[comparison.ours["row"].to_numpy()]
        found = given.unless_flattered(judge_slices(comparison.ours, comparison.theirs, rows, given.slices, settings))
    is_routine = settings == given.production.metadata.settings
    return not_applicable("slices", found.sentence) if found.outcome == "not_checked" and is_routine else found


def judge_slices(
    ours: pd.DataFrame, theirs: pd.DataFrame, rows: pd.DataFrame, slices: Sequence[str], settings: Settings
) -> CheckResult:
    """Tests each slice of two models' predictions, with Holm's correction for the number of slices.

    The three frames have the same rows in the same order. `ours` and `theirs` are as a holdout is, and `rows` has the
    columns to slice by. If `ours` has a `time`, the rows of one period count as one observation.
    """
    columns = {name: _column(name, ours, rows, settings) for name in slices}
    if missing := [name for name, column in columns.items() if column is None]:
        sentence = f"`gate.slices` names {', '.join(missing)}, which the rows do not have. Correct it and train again."
        return result("slices", False, sentence)
    metric = _slice_metric(settings)
    both = pd.DataFrame({"ours": losses(ours, metric), "theirs": losses(theirs, metric)})
    both["level"] = ours["actual"].abs().to_numpy() if settings.task == "regression" else 0.0
    periods = np.unique(periods_of(ours, settings), return_inverse=True)[1] if TIME in ours else None
    tests = pd.concat(
        _test(both, _labels(column, ours), periods, metric, settings).add_prefix(f"{name} ", axis=0)
        for name, column in columns.items()
        if column is not None
    ).sort_values("p")
    if tests.empty:
        return not_checked("slices", "No slice has enough rows to be compared with production.")
    # Each column has an equal share of the level, so that 200 series do not weaken the test of ten stores.
    significant = tests["p"] <= _LEVEL / len(columns)
    overall = np.sqrt(both["theirs"].mean()) if metric == "rmse" else both["theirs"].mean()
    # A gap matters if it is large beside the whole error, or beside the slice's own targets.
    least = _NEGLIGIBLE * np.fmin(overall, tests["level"].where(tests["level"] > 0))
    worse = tests[significant & (tests["ours"] - tests["theirs"] > np.fmax(least, tests["margin"] * tests["theirs"]))]
    if worse.empty:
        sentence = f"It is not clearly worse than production on any of the {len(tests)} slices."
        return result("slices", True, sentence, slices=len(tests))
    label = "error rate" if metric == "error_rate" else METRICS[metric].label
    named = "; ".join(
        f"{name} ({label} {figure(one['ours'])} against {figure(one['theirs'])})"
        for name, one in worse.head(_MOST_NAMED).iterrows()
    )
    more = f"; and {len(worse) - _MOST_NAMED} more" if len(worse) > _MOST_NAMED else ""
    sentence = f"It is worse than production on {len(worse)} of the {len(tests)} slices: {named}{more}."
    figures = {metric: worse["ours"].iloc[0], f"production_{metric}": worse["theirs"].iloc[0]}
    return result("slices", False, sentence, slices=len(tests), worse_slices=len(worse), **figures)


def _slice_metric(settings: Settings) -> str:
    """The nearest metric that is a mean over rows. ROC AUC, for one, is not defined on a slice of one class."""
    if settings.task == "regression":
        return "rmse" if settings.metric_name == "rmse" else "mae"
    return "error_rate" if settings.metric_name in ("f1", "accuracy") else "log_loss"


def _column(name: str, predictions: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> pd.Series | None:
    """The values to slice by: the table's column of that name, or else the built-in slice, or else None."""
    if name in rows:
        return rows[name]
    if name in ("hour", "weekday") and TIME in predictions:
        local = predictions[TIME].dt.tz_convert(settings.timezone).dt
        return local.hour if name == "hour" else local.day_name()
    return predictions.get(name) if name in ("series", "lead") else None


def _labels(column: pd.Series, predictions: pd.DataFrame) -> "pd.Categorical[str]":
    """Each row's slice. Numbers with many values are cut into quantile bins, unless they identify series."""
    column = column.reset_index(drop=True)
    if not is_text(column) and column.nunique() > _MOST_VALUES and not _is_identifier(column, predictions):
        values = column.astype(float).replace([np.inf, -np.inf], np.nan)
        edges = np.unique(np.nanquantile(values, np.arange(1, _BINS) / _BINS, method="lower"))
        bins = pd.Series(np.searchsorted(edges, values)).where(values.notna())
        low, high = (values.groupby(bins).agg(end) for end in ("min", "max"))
        column = bins.map({one: f"from {low[one]:g} to {high[one]:g}" for one in low.index})
    codes, values = pd.factorize(column, use_na_sentinel=False)
    spelled = [_spelled(value) for value in values]
    return pd.Categorical(spelled).take(codes)


def _is_identifier(column: pd.Series, predictions: pd.DataFrame) -> bool:
    """Whether the column holds whole numbers that never change within a series, such as a store's number."""
    if "series" not in predictions or (column.dropna() % 1 != 0).any():
        return False
    return bool(column.groupby(predictions["series"].array).nunique().max() == 1)


def _spelled(value: object) -> str:
    if pd.isna(value) or value == "":
        return "(empty)"
    return str(value).removesuffix(".0") if isinstance(value, float) else str(value)


def _test(
    both: pd.DataFrame, labels: "pd.Categorical[str]", periods: Ints | None, metric: str, settings: Settings
) -> pd.DataFrame:
    """Test each slice with enough rows for whether the candidate's loss (`ours`) is over 10% above production's
    (`theirs`). Return by slice both errors, the Holm-adjusted `p`, and the relative gap that matters (`margin`)."""
    codes, count = labels.codes.astype(np.int64), len(labels.categories)
    gaps = (both["ours"] - (1 + loss_margin(_TESTED_MARGIN, metric)) * both["theirs"]).to_numpy()
    sizes, total = np.bincount(codes, minlength=count), np.bincount(codes, gaps, count)
    enough = sizes >= (_FEWEST_ROWS if periods is None or settings.task == "classification" else _FEWEST_PERIODS)
    residuals = gaps - (total / sizes)[codes]
    if periods is None:
        # Not centred, as in McNemar's test, so that a few equal gaps do not look certain.
        observations, variance = sizes, np.bincount(codes, np.square(gaps), count).astype(float)
    else:
        length = int(periods.max()) + 1
        cells = pd.Series(residuals).groupby([codes, periods]).sum()
        observations = np.bincount(cells.index.get_level_values(0), minlength=count)
        enough &= observations >= _FEWEST_PERIODS
        by_period = cells[enough[cells.index.get_level_values(0)]].unstack(fill_value=0.0)
        by_period = by_period.reindex(columns=range(length), fill_value=0.0)
        variance = np.zeros(count)
        variance[enough] = variance_of_sum(by_period.to_numpy(), max(overlap(settings), length // 10))
    freedom = np.maximum(observations - 1, 1)
    statistic = total / np.sqrt(np.maximum(variance * observations / freedom, 1e-300))
    means = both.groupby(codes).mean().set_axis(labels.categories)
    if metric == "rmse":
        means[["ours", "theirs"]] **= 0.5
    tests = means.assign(p=stdtr(freedom, -statistic))[enough].sort_values("p")
    # Two sound fits differ on each slice in a lasting way, and the largest such difference grows with their number.
    margin = _OBSERVED_MARGIN * np.log10(max(len(tests), 10))
    return tests.assign(p=(tests["p"] * np.arange(len(tests), 0, -1)).cummax(), margin=margin)
