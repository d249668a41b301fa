"""Predictions of the candidate and of production for the same rows, which neither fit has seen."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from lastgood_training.arrays import Ints
from lastgood_training.calendar import DAY, day_number
from lastgood_training.candidate import Candidate
from lastgood_training.dataset import is_known, is_text, select, series_codes, spelled_classes, text_codes
from lastgood_training.encoding import numbers
from lastgood_training.fitting import Fitter, fit_key, fit_model, fitted_groups
from lastgood_training.gate.significance import FEWEST_PAIRS
from lastgood_training.grid import days_of, first_days, periods_of, wall_minutes
from lastgood_training.metadata import ModelMetadata
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.problems.rows import held_by_hash
from lastgood_training.recipes import recipe_of
from lastgood_training.recipes.base import Query
from lastgood_training.settings import TIME, Settings
from lastgood_training.table import TrainingTable
from lastgood_training.tasks import Classification

_PERIODS_FOR_SLICES = 28


@dataclass(frozen=True)
class Comparison:
    """Two frames with the same rows, as in a holdout. Their column `row` is a position in the table."""

    ours: pd.DataFrame
    theirs: pd.DataFrame
    which: str
    """Ends the phrase "on the 7 days" or "on the 200 rows"."""


@dataclass(frozen=True)
class NotCompared:
    sentence: str
    needless: bool = False
    """Whether there is nothing that a comparison could find. Otherwise it was needed, and could not be made."""


def why_incomparable(candidate: ModelMetadata, production: ModelMetadata, rows: pd.DataFrame) -> str | None:
    """Why production cannot be run on the candidate's rows, as a clause that follows "production"."""
    ours, theirs = candidate.settings, production.settings
    if quantity(candidate) != quantity(production):
        return "which predicts for other periods or rows"
    if not shared_leads(ours, theirs):
        return "which forecasts at none of its leads"
    newest = rows[days_of(rows, ours) == day_number(candidate.last_day)] if candidate.last_day else rows
    gone = [name for name in theirs.key if name not in rows]
    for feature in production.parts[0].features:
        column = (rows if feature.optional else newest).get(feature.name)
        retyped = column is not None and is_text(column) != (feature.categories is not None)
        if column is None or retyped or (feature.name not in ours.features and column.isna().all()):
            gone.append(feature.name)
    return f"whose columns are gone: {', '.join(gone)}" if gone else None


def quantity(metadata: ModelMetadata) -> tuple[object, ...]:
    settings = metadata.settings
    return settings.problem, settings.predicts, metadata.step_minutes, settings.period, settings.anchor


def same_settings(settings: Settings, production: ModelMetadata, rows: pd.DataFrame | TrainingTable) -> NotCompared:
    """For a candidate with production's settings, and too few new periods to compare the two on."""
    if continues(settings, production, rows):
        return with_newer_data(production)
    return NotCompared(f"It has production's settings, and there are too few new {settings.period}s to compare on.")


def with_newer_data(production: ModelMetadata) -> NotCompared:
    same = f"the settings and the rows up to {production.fit_through} are the same"
    return NotCompared(f"It is production with newer data: {same}.", needless=True)


def compare_rows(candidate: Candidate, production: TrainedModel, rows: pd.DataFrame) -> Comparison | NotCompared:
    settings = candidate.model.metadata.settings
    unseen = held_by_hash(rows, settings) & held_by_hash(rows, production.metadata.settings)
    if unseen.sum() < FEWEST_PAIRS:
        return NotCompared("Too few rows are in both holdouts to compare it with production.")
    query, target = problem_of(settings).query(rows, unseen), rows.loc[unseen, settings.target]

    def predicted(model: TrainedModel) -> pd.DataFrame:
        predictions = model.predict(rows, query)
        if settings.task == "classification":
            actual = spelled_classes(target, model.metadata.settings).array
            return Classification().outputs(predictions, None).assign(actual=actual, row=query.rows)
        return pd.DataFrame({"prediction": predictions.values, "actual": numbers(target), "row": query.rows})

    return Comparison(predicted(candidate.model), predicted(production), "that neither has seen")


def compare_forecasts(
    candidate: Candidate,
    production: TrainedModel,
    table: TrainingTable,
    rows: pd.DataFrame,
    fitter: Fitter,
    *,
    for_slices: bool,
) -> Comparison | NotCompared:
    """Compares like with like: two fits that end on the same day, or else two that saw none of the periods.

    Fits learn from `table`, and predict from `rows`.
    """
    ours, theirs = candidate.model.metadata, production.metadata
    assert theirs.fit_through and ours.holdout_first and ours.last_day
    settings, calendar = ours.settings, ours.settings.calendar
    periods, leads = periods_of(rows, settings), shared_leads(settings, theirs.settings)
    cut_off, first, last = map(calendar.number, (theirs.fit_through, ours.holdout_first, ours.last_day))
    since = (periods >= first) & (periods <= last) & (periods > cut_off)

    # New settings are judged over the whole horizon from several origins, and a slice needs more periods still.
    changed = settings != theirs.settings
    needed = max(leads[-1] + FEWEST_PAIRS - 1, _PERIODS_FOR_SLICES * for_slices) if changed else FEWEST_PAIRS
    if len(np.unique(periods[since])) < (FEWEST_PAIRS if cut_off < first else needed):
        if not changed:
            return same_settings(settings, theirs, table)
        before = table.for_settings(theirs.settings).until(ours.holdout_first - DAY, settings)
        rival = fit_model(
            replace(before, rows=select(before.rows, is_known(before.rows, settings))), theirs.settings, fitter
        )
        return _against(rival, candidate.holdout, rows, settings, "of the holdout, both fitted before it")

    if cut_off < first or not recipe_of(settings).refits:
        unseen = candidate.holdout[_origins(candidate.holdout, settings) > cut_off]
        return _against(production, unseen, rows, settings, "that neither has seen")

    # Production has seen most of the holdout, and the holdout fit is months staler: so fit at production's cut-off.
    if continues(settings, theirs, table):
        return with_newer_data(theirs)
    refitted = fit_model(table.until(calendar.end(theirs.fit_through), settings), settings, fitter)
    query = problem_of(settings).query(rows, since)
    series = pd.array(query.names, dtype="str").take(query.series)
    forecasts = pd.DataFrame(
        {
            TIME: rows[TIME].array.take(query.rows),
            "series": series,
            "lead": query.leads,
            "actual": numbers(rows[settings.target])[query.rows],
            "prediction": refitted.predict(rows, query).values,
            "scale": candidate.holdout.groupby("series")["scale"].first().reindex(series).to_numpy(),
        }
    )
    return _against(production, forecasts, rows, settings, f"after {theirs.fit_through}, both fitted up to then")


def continues(settings: Settings, production: ModelMetadata, rows: pd.DataFrame | TrainingTable) -> bool:
    """Whether these settings, on today's rows up to production's last period, would give production's own fit."""
    assert production.fit_through
    seen = TrainingTable.of(rows).until(settings.calendar.end(production.fit_through), settings)
    keys = {fit_key(some, settings) for _, some in fitted_groups(seen, settings)}
    return keys == {part.key for part in production.parts}


def shared_leads(settings: Settings, other: Settings) -> range:
    """The leads at which both forecast from equally old targets, numbered as `settings` numbers them."""
    shift = other.calendar.gap - settings.calendar.gap
    return range(max(1, 1 + shift), min(settings.horizon, other.horizon + shift) + 1)


def locate(forecasts: pd.DataFrame, rows: pd.DataFrame, settings: Settings) -> pd.DataFrame:
    """The forecasts whose time and series are still in the table, with their `row`."""
    if forecasts.empty:
        return forecasts.assign(row=0)
    near = np.flatnonzero(rows[TIME] >= forecasts[TIME].min())
    codes, names = series_codes(rows.iloc[near], settings)
    table = pd.DataFrame({TIME: _instants(rows)[near], "series": codes, "row": near})
    asked = pd.DataFrame({TIME: _instants(forecasts), "series": pd.Index(names).get_indexer(forecasts["series"])})
    positions = asked.merge(table.drop_duplicates([TIME, "series"]), how="left")["row"].fillna(-1).to_numpy(dtype=int)
    return forecasts.assign(row=positions)[positions >= 0].reset_index(drop=True)


def forecast_again(
    model: TrainedModel, forecasts: pd.DataFrame, rows: pd.DataFrame, settings: Settings
) -> pd.DataFrame:
    """Another model's predictions for located forecasts that were made with `settings`, from the same targets."""
    calendar, (codes, names) = settings.calendar, text_codes(forecasts["series"])
    query = Query(
        names,
        codes,
        wall_minutes(forecasts[TIME], settings.timezone),
        forecasts["row"].to_numpy(),
        first_days(_origins(forecasts, settings) - calendar.gap, calendar),
        forecasts["lead"].to_numpy(),
    )
    query = replace(query, leads=query.leads + calendar.gap - model.metadata.settings.calendar.gap)
    return forecasts.assign(prediction=model.predict(rows, query).values)


def _against(
    rival: TrainedModel, forecasts: pd.DataFrame, rows: pd.DataFrame, settings: Settings, which: str
) -> Comparison | NotCompared:
    leads = shared_leads(settings, rival.metadata.settings)
    shared = forecasts.loc[forecasts["lead"].isin(leads), [TIME, "series", "lead", "actual", "prediction", "scale"]]
    ours = locate(shared, rows, settings)
    if ours.empty:
        return NotCompared("It has no forecast that can be compared with one of production's.")
    if len(leads) < settings.horizon:
        which += ", at the leads that both have"
    return Comparison(ours, forecast_again(rival, ours, rows, settings), which)


def _origins(forecasts: pd.DataFrame, settings: Settings) -> Ints:
    return np.asarray(periods_of(forecasts, settings) - forecasts["lead"].to_numpy() + 1)


def _instants(frame: pd.DataFrame) -> Ints:
    return np.asarray(pd.DatetimeIndex(frame[TIME]).as_unit("us").asi8)
