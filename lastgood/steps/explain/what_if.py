"""What if: the newest forecast made again with other features, as far as training can support an answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from lastgood.context import PipelineContext
from lastgood.display import Displayed, finish_time_plot, titled_axes
from lastgood.errors import UsageError
from lastgood.progress import silent
from lastgood.steps.explain.base import Question, version_of
from lastgood.steps.explain.forecasts import as_issued, current_issue, members, quickest
from lastgood.steps.predict import naming_unusable_rows
from lastgood.steps.versions import LoadedVersion
from lastgood.store.predictions import prediction_log
from lastgood.store.predictions.prediction_values import read_forecast
from lastgood_core.arrays import Mask, figure
from lastgood_core.booleans import TRUTHS
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_known, is_text, series_codes
from lastgood_training.explain.forecasts import usual_values
from lastgood_training.grid import periods_of
from lastgood_training.metadata import Feature, ModelMetadata
from lastgood_training.row_sample import cells

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_CHANGE = re.compile(r"([+-]?(?:\d{1,15}\.?\d*|\.\d+)) ?(%?)")
_MOST_NAMED = 3
# Past this correlation, a variance inflation factor of 25, no model can tell two features' effects apart.
_COLLINEAR = 0.98
_FEWEST_ROWS_TO_CORRELATE = 10


@dataclass(frozen=True)
class WhatIf(Displayed):
    """The newest forecast beside one that was made with other features."""

    subject: str
    version: int
    first: date
    """The first period that was changed."""
    last: date
    """The last period that was changed."""
    rows: pd.DataFrame
    """For each `time` of the forecast, its `day`, its `mean`, and the mean with the changes as `what_if`."""
    warnings: list[str]
    """A message for each change that training cannot support."""

    def __str__(self) -> str:
        before, after = (figure(self.rows[name].sum()) for name in ("mean", "what_if"))
        sums = f"the forecast adds up to {before}, and to {after} with the changes from {self.first} to {self.last}"
        return "\n".join([f"{self.subject}: {sums}.", *self.warnings])

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot the forecast with and without the changes."""
        ax = titled_axes(ax, self.subject)
        ax.plot(self.rows[TIME], self.rows["mean"], ".-", label="as forecast")
        ax.plot(self.rows[TIME], self.rows["what_if"], ".-", label="with the changes")
        return finish_time_plot(ax, str(self.rows[TIME].dt.tz))


def changeable(metadata: ModelMetadata) -> dict[str, Feature]:
    """The features that are known ahead and are not constant within each series."""
    return {one.name: one for part in metadata.parts for one in part.features if one.role == "known_ahead"}


def what_if(
    ctx: PipelineContext,
    question: Question,
    changes: Mapping[str, str],
    first: date | None = None,
    last: date | None = None,
    at_hand: LoadedVersion | None = None,
) -> WhatIf:
    """Make the newest forecast again with changed features, from `first` to `last`, by default throughout. A change is
    a value, or for a number a percentage such as `-10%`."""
    issue, calendar = current_issue(ctx, None), ctx.calendar
    loaded = version_of(ctx, issue, at_hand)
    issues = prediction_log.issues_from(ctx.store, ctx.pipeline, issue.origin)
    end = max(one.day for one in issues)
    first, last = calendar.start(first or issue.origin), calendar.start(last or end)
    if not issue.origin <= first <= last <= end:
        raise UsageError(f"The forecast covers {issue.origin} to {calendar.end(end)}. Choose days within it, in order.")
    features, settings = changeable(loaded.model.metadata), loaded.model.metadata.settings
    if unknown := [name for name in changes if name not in features]:
        known = ", ".join(features) or "none"
        raise UsageError(f"`{unknown[0][:60]}` is not a feature that changes over time. Those are: {known}.")
    with naming_unusable_rows(ctx):
        issued = read_forecast(ctx.store, ctx.pipeline, issues)
        case = as_issued(ctx, loaded.model, issue, issued)
        label, series = members(ctx, case, question)
        case = replace(quickest(replace(case, series=series), issued[issued["series"].isin(series)], "mean"), day=end)
        case = case.with_due_rows()
        rows, usual, ahead = case.rows.copy(), usual_values(case), case.is_ahead & case.is_own(case.rows)
        warnings = []
        # Otherwise a changed value would be carried on into the days that have none.
        for name in (name for name in changes if not features[name].optional and rows[name][ahead].hasnans):
            rows[name] = rows[name].mask(ahead & rows[name].isna(), usual[name])
            warnings.append(f"`{name}` has not come for some days, so both forecasts take its usual value there.")
        periods = periods_of(rows, settings)
        chosen = ahead & (periods >= calendar.number(first)) & (periods <= calendar.number(last))
        asked = {name: _changed(rows[name], features[name], text).where(chosen) for name, text in changes.items()}
        for name in (name for name in changes if asked[name][chosen].eq(rows[name][chosen]).all()):
            warnings.append(f"`{name}` = {changes[name].strip()} leaves it as it is planned for those days.")
        given, doubts = supported(ctx, loaded, rows, rows.assign(**asked), [*changes])
        changed = rows.assign(**{name: given[name].where(given[name].notna(), rows[name]) for name in changes})
        before, after = (replace(case, rows=one).forecast() for one in (rows, changed))
    both = before.assign(what_if=after["mean"].to_numpy())
    is_by_period = loaded.model.metadata.grid.slots == 1  # Series may then stamp one period differently.
    both = both.assign(**{TIME: both.groupby("day")[TIME].transform("min")}) if is_by_period else both
    sums = both.groupby([TIME, "day"])[["mean", "what_if"]].sum().reset_index()
    return WhatIf(label, issue.version, first, last, sums, doubts + warnings)


def _changed(column: pd.Series, feature: Feature, text: str) -> pd.Series:
    text = text.strip()
    if feature.categories is not None:
        if text not in feature.categories:
            raise UsageError(f"Training never saw `{feature.name}` = {text[:60]!r}, so the model cannot say.")
        return pd.Series(text, column.index, dtype="str")
    if (found := _CHANGE.fullmatch(str(int(TRUTHS[text.lower()])) if text.lower() in TRUTHS else text)) is None:
        raise UsageError(f"`{feature.name}` takes a number such as 8.5 or a change such as -10%, not {text[:60]!r}.")
    if text[0] == "+" and not found[2]:
        raise UsageError(f"`{feature.name}` = {text} could be a value or a rise. Give the new value, or a percentage.")
    if text[0] not in "+-" and found[2]:
        raise UsageError(f"`{feature.name}` = {text} could be a value or a rise. Give it without the %, or as +{text}.")
    return column * (1 + float(found[1]) / 100) if found[2] else pd.Series(float(found[1]), column.index)


def supported(
    ctx: PipelineContext, loaded: LoadedVersion, published: pd.DataFrame, given: pd.DataFrame, names: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Check a what-if's changes to the features `names` against training. Returns the rows to use, and warnings.

    `given` holds the changed rows. A change is undone where the feature never varied for that series in training,
    unless it is a flag, such as a promotion, whose effect carries over from other series.
    """
    metadata, warnings = loaded.model.metadata, []
    settings, features = metadata.settings, {one.name: one for one in metadata.parts[0].features}
    keys = [TIME, *filter(None, [settings.series])]
    planned = given[keys].merge(published, how="left", on=keys).set_axis(given.index)
    codes, distinct = series_codes(given, settings)
    series = pd.Index(distinct)[codes]
    for name in (name for name in names if name in published):
        values = cells(given[name])
        is_new = ~np.isnan(values) & (values != cells(planned[name]))
        # The recent rows nearly always settle it, without a reading of the whole history.
        seen = _range(published, name, metadata).reindex(series)
        if (is_new & ~_is_within(values, seen)).any():
            seen = _training_range(ctx, loaded, name).reindex(series)
        doubtful = is_new & ~_is_within(values, seen)
        constant = doubtful & (seen["min"] == seen["max"]).to_numpy()
        outside = doubtful & (seen["min"] < seen["max"]).to_numpy() & (not is_text(given[name]))
        if constant.any():
            carries_over = features[name].flag and not features[name].static
            outcome = "its effect is that of other series" if carries_over else "the change was not made"
            warnings.append(f"`{name}` never varied{_of(series[constant], settings)} in training, so {outcome}.")
            given = given if carries_over else given.assign(**{name: given[name].mask(constant, planned[name])})
        if outside.any():
            first = outside.argmax()
            low, high = seen.iloc[first]
            warnings.append(
                f"`{name}` = {values[first]:g} lies outside all that training saw{_of(series[[first]], settings)}, "
                f"{low:g} to {high:g}, so the forecast is a guess{_more(series[outside])}."
            )
        if (unseen := doubtful & seen["min"].isna().to_numpy()).any():
            warnings.append(f"Training saw no `{name}`{_of(series[unseen], settings)}, so its effect is a guess.")
        for other in _collinear(published, name, series[is_new], metadata):
            if other not in names or np.array_equal(cells(given[other]), cells(planned[other]), equal_nan=True):
                warnings.append(
                    f"`{name}` has moved only together with `{other}`, so the model cannot tell their effects apart. "
                    "Change both."
                )
    return given, warnings


def _collinear(rows: pd.DataFrame, name: str, series: pd.Index, metadata: ModelMetadata) -> list[str]:
    """The other numeric features that move in step with this one, within these series' rows that have a target."""
    settings = metadata.settings
    codes, names = series_codes(rows, settings)
    own = is_known(rows, settings) & pd.Index(names).isin(series)[codes]
    values = rows.loc[own, [one for one in changeable(metadata) if one in rows and not is_text(rows[one])]]
    if name not in values:
        return []
    by_series = values.astype(float).groupby(codes[own])
    standardised = (values - by_series.transform("mean")) / by_series.transform("std")
    correlations = standardised.corr(min_periods=_FEWEST_ROWS_TO_CORRELATE)[name].drop(name)
    return list(correlations.index[correlations.abs() > _COLLINEAR])


def _is_within(values: np.ndarray, seen: pd.DataFrame) -> Mask:
    return np.asarray((values >= seen["min"].to_numpy()) & (values <= seen["max"].to_numpy()))


def _range(rows: pd.DataFrame, name: str, metadata: ModelMetadata) -> pd.DataFrame:
    """By series, a column's `min` and `max` in the rows that the version learned from. Text counts as its checksum."""
    settings, calendar = metadata.settings, metadata.settings.calendar
    last = calendar.number(metadata.fit_through or metadata.last_day or date.max)
    rows = rows[is_known(rows, settings) & (periods_of(rows, settings) <= last)]
    codes, names = series_codes(rows, settings)
    found = pd.Series(cells(rows[name]), dtype=float).groupby(codes).agg(["min", "max"])
    return found.set_axis(pd.Index(names)[found.index])


def _training_range(ctx: PipelineContext, loaded: LoadedVersion, name: str) -> pd.DataFrame:
    if (key := f"range of {name}") not in loaded.cache:
        metadata, settings = loaded.model.metadata, loaded.model.metadata.settings
        columns = list(dict.fromkeys(filter(None, [TIME, settings.series, settings.target, settings.available, name])))
        spans = ctx.spans(list(ctx.rows.counts(metadata.first_day, metadata.last_day)), silent)
        parts = pd.concat(_range(ctx.rows.read(*span, columns), name, metadata) for span in spans)
        loaded.cache[key] = parts.groupby(level=0).agg({"min": "min", "max": "max"})
    found: pd.DataFrame = loaded.cache[key]
    return found


def _of(series: pd.Index, settings: Settings) -> str:
    names = series.unique().tolist()
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return f" for {', '.join(names[:_MOST_NAMED])}{more}" if settings.series else ""


def _more(series: pd.Index) -> str:
    return f" there and for {series.nunique() - 1:,} more series" if series.nunique() > 1 else ""
