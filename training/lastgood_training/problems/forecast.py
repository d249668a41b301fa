"""Forecasting: series on a regular grid of times, each period predicted from the targets known before it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import date
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask, fill_nan
from lastgood_core.calendar import DAY, Calendar, Duration, day_number
from lastgood_core.settings import TIME, Settings, UnusableRowsError
from lastgood_training import dataset, totals, windows
from lastgood_training.availability import OPENING_WEEKS
from lastgood_training.cold_start import history as cold
from lastgood_training.dataset import Dataset, has_target, is_available, require_columns, select, series_codes
from lastgood_training.encoding import numbers
from lastgood_training.grid import (
    DAY_MINUTES,
    days_of,
    first_dates,
    first_days,
    infer_grid,
    period_numbers,
    periods_of,
    slots_of,
    wall_minutes,
)
from lastgood_training.intervals import bounds, widening
from lastgood_training.metadata import Grid, Interval
from lastgood_training.model import TrainedModel
from lastgood_training.problems import due_times
from lastgood_training.problems.base import Holdout, Problem
from lastgood_training.problems.error_sums import ErrorSums, error_per_width
from lastgood_training.problems.forecast_outputs import forecast_outputs, mean_of, negative_series
from lastgood_training.problems.holdout_forecasts import forecast_again, locate, sample_forecasts
from lastgood_training.problems.importance import forecast_importance, importance_sample
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.imputation import irregular_features
from lastgood_training.table import TrainingTable
from lastgood_training.tasks import Regression

_FEWEST_PERIODS = {"day": 21, "week": 12, "month": 12, "quarter": 8}
_FEWEST_ORIGINS = {"day": 14, "week": 8, "month": 6, "quarter": 4}
_SCALE_PERIODS = 56
_BACKTEST_ENTRIES = 300_000
_MOST_LEADS_A_ROW = 7
_ROWS_WITHOUT_FEATURES = 100_000
_ROWS_WITH_LATE_TARGETS = 10_000
_ROWS_TO_REPEAT = 100_000
_COSTLY_ORIGINS = 16


class ForecastProblem(Problem):
    has_leads = True

    @property
    def calendar(self) -> Calendar:
        return self.settings.calendar

    @property
    def needed_columns(self) -> list[str]:
        return [*self.id_columns, *self.settings.features, *self.settings.past_features, self.settings.target]

    @property
    def id_columns(self) -> list[str]:
        return [name for name in (TIME, self.settings.series) if name]

    def split(self, rows: pd.DataFrame) -> Holdout:
        """Hold out the last periods: enough for the horizon from several origins, and at most the newer half."""
        settings, calendar, unit = self.settings, self.calendar, f"{self.calendar.period}s"
        windows.require_whole_periods(settings)
        periods = periods_of(rows, settings)
        distinct = np.unique(periods)
        fewest = settings.recipe_spec.fewest_periods or _FEWEST_PERIODS[calendar.period]
        if len(distinct) < fewest:
            span = " to ".join(str(calendar.first_day(one)) for one in distinct[[0, -1]]) if len(distinct) else ""
            raise UnusableRowsError(
                f"Training needs at least {fewest} {unit} with values for {settings.target}, "
                f"and there are {len(distinct)}{span and f' ({span})'}. Add {fewest - len(distinct)} more."
            )
        if calendar.period == "day" and (step := int(np.median(np.diff(distinct)))) > 28:
            raise UnusableRowsError(
                f"The rows are about {step} days apart. A forecast takes data by quarter, month, week, day or finer."
            )
        for_origins = calendar.horizon + _FEWEST_ORIGINS[calendar.period] - 1
        wanted = -(-settings.holdout_days // calendar.period_days)
        wanted = wanted if calendar.period == "day" and calendar.horizon == 1 else max(wanted, for_origins)
        last = int(distinct[-1])
        half = last - int(distinct[len(distinct) // 2]) + 1
        # Whole weeks, so that the fit before the holdout is one that an earlier weekly retrain made.
        length = min(wanted, half // 7 * 7 if calendar.period == "day" and half >= 7 else half)
        note = f"The history has only {len(distinct)} {unit}, so the holdout is {length} {unit}, not {wanted}."
        if length < calendar.horizon:
            note += " Errors and intervals at longer leads are extrapolated."
        first = calendar.first_day(last - length + 1)
        fit_through = self.fit_before(first, calendar.first_day(distinct[0]))
        return Holdout(periods > last - length, first, note if length < wanted else None, fit_through)

    def fit_before(self, origin: date, first_day: date) -> date:
        """The last day that a fit for forecasts from `origin` may see, given the settings' lead and delay.

        The gap takes at most half of the periods since `first_day`, so that a short history still has a fit.
        """
        calendar = self.calendar
        gap = min(calendar.gap, (calendar.number(origin) - calendar.number(first_day)) // 2)
        return calendar.shift(origin, -gap) - DAY

    def profile(self, rows: pd.DataFrame) -> dict[str, Any]:
        return {
            **due_times.profile(rows, self.settings),
            **cold.profile(rows, self.settings),
            "negative_series": negative_series(rows, self.settings),
            "irregular_features": irregular_features(rows, self.settings),
        }

    def occasions(self, rows: pd.DataFrame) -> Ints:
        return days_of(rows, self.settings)

    def identify(self, rows: pd.DataFrame, query: Query) -> dict[str, Any]:
        return super().identify(rows, query) | {"series": _names(query), "lead": query.leads}

    def query(self, rows: pd.DataFrame, chosen: Mask) -> Query:
        """Build a rolling-origin query from the first chosen period on, for the chosen rows within each horizon."""
        return self._rolling(rows, chosen, *self._origins(rows, chosen))

    def _origins(self, rows: pd.DataFrame, chosen: Mask) -> tuple[int, int]:
        """The first origin of a backtest, and the stride in periods between origins, which grows with the rows."""
        calendar, periods = self.calendar, periods_of(select(rows[[TIME]], chosen), self.settings)
        stride = -(-calendar.horizon // int(np.clip(_BACKTEST_ENTRIES // len(periods), 1, _MOST_LEADS_A_ROW)))
        # Else every origin would fall on one weekday.
        return int(periods.min()), stride - (stride > 1 and stride % calendar.season == 0)

    def _rolling(self, rows: pd.DataFrame, chosen: Mask, first: int, stride: int) -> Query:
        calendar, positions = self.calendar, np.flatnonzero(chosen)
        periods = periods_of(select(rows[[TIME]], chosen), self.settings)
        leads = ((periods - first) % stride)[:, None] + np.arange(1, calendar.horizon + 1, stride)
        origins = periods[:, None] - leads + 1
        places, columns = np.nonzero((leads <= calendar.horizon) & (origins >= first))
        known_before = first_days(origins[places, columns] - calendar.gap, calendar)
        return self._query(rows, positions[places], known_before, leads[places, columns])

    def _query(self, rows: pd.DataFrame, positions: Ints, known_before: Ints, leads: Ints) -> Query:
        some = rows[self.id_columns].iloc[positions]
        codes, names = series_codes(some, self.settings)
        return Query(names, codes, wall_minutes(some[TIME], self.settings.timezone), positions, known_before, leads)

    def to_measure(self, model: TrainedModel, rows: pd.DataFrame, query: Query) -> Query:
        return cold.without_borrowers(model.metadata, rows, query)

    def naive(self, model: TrainedModel, rows: pd.DataFrame, query: Query) -> Floats:
        return self.seasonal_naive(rows, query, model.metadata.grid)

    def seasonal_naive(self, rows: pd.DataFrame, query: Query, grid: Grid) -> Floats:
        """The seasonal naive forecast: the same time in the last known week or, for coarser data, year.

        Without a year of history it is the last known value.
        """
        calendar, settings = self.calendar, self.settings
        periods = period_numbers(query.minutes // DAY_MINUTES, calendar)
        known = period_numbers(query.known_before, calendar)
        seasonal = periods - calendar.season * ((periods - known) // calendar.season + 1)
        row_periods, first = periods_of(rows, settings), int(seasonal.min())
        near = (row_periods >= first) & (row_periods < known.max())
        some = select(rows, near)
        codes, names = series_codes(some, settings)
        series = pd.Index(query.names).get_indexer(names)[codes]
        # Series that were not asked for have the code -1, and fill a spare row.
        targets = np.full((len(query.names) + 1, int(known.max()) - first, grid.slots), np.nan)
        slots = slots_of(wall_minutes(some[TIME], settings.timezone), grid)
        targets[series, row_periods[near] - first, slots] = numbers(some[settings.target])
        at, last = (targets[query.series, one - first, slots_of(query.minutes, grid)] for one in (seasonal, known - 1))
        return at if calendar.period == "day" else fill_nan(at, last)

    def history_start(self, model: TrainedModel, origin: date) -> date:
        """The first day that a backtest from this origin on reads."""
        calendar = self.calendar
        for_scales = calendar.shift(origin, -max(_SCALE_PERIODS, 2 * calendar.season) - calendar.season)
        return min(self.span_to_read(model, [origin])[0], for_scales)

    def evaluate_holdout(
        self, model: TrainedModel, table: TrainingTable, holdout: Holdout
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        if table.groups is None:
            return self.evaluate(model, table.rows, holdout.rows)
        assert holdout.first_day is not None
        rows, others = table.recent(self.history_start(model, holdout.first_day))
        rows = dataset.known(rows, self.settings)
        return self.evaluate(model, rows, days_of(rows, self.settings) >= day_number(holdout.first_day), others)

    def repeat_holdout(
        self, model: TrainedModel, table: TrainingTable, holdout: Holdout, answers: pd.DataFrame
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        assert holdout.first_day is not None
        rows = dataset.known(table.recent(self.history_start(model, holdout.first_day))[0], self.settings)
        some = locate(sample_forecasts(answers, self.settings, _ROWS_TO_REPEAT), rows, self.settings)
        return some, forecast_again(model, some, rows, self.settings)

    def evaluate(
        self, model: TrainedModel, rows: pd.DataFrame, held: Mask, others: Iterable[pd.DataFrame] = ()
    ) -> tuple[pd.DataFrame, dict[str, Any]]:
        """Backtest on the `held` rows, and return the forecasts beside `actual`, and fields for the model's metadata.
        `others` are rows of further series, which count only in the metadata's errors and totals."""
        query, backtest = self.backtest(model, rows, held)
        answers, evaluation = Regression().evaluate(backtest)
        identity = {TIME: rows[TIME].array.take(query.rows), "series": _names(query)}
        answers = answers.assign(mean=mean_of(backtest.predictions), **identity)
        outputs = [name for name in answers if name != "actual"]
        answers = answers.assign(lead=query.leads, naive=backtest.naive, scale=self._scales(model, rows, held, query))
        interval, sums = evaluation["interval"], [ErrorSums.of(answers, rows, self.settings)]
        sums += self._sums_of(model, interval, others, *self._origins(rows, held))
        total = ErrorSums.joined(sums)
        if len(sums) > 1:
            evaluation |= {"metrics": evaluation["metrics"] | total.metrics(self.settings), "holdout_is_sample": True}
            interval = total.permitting(interval)
        lead_mae = total.mae_by_lead()
        error_growth, width_growth = self._growth(model, rows, query, backtest.predictions, interval)
        interval = interval.model_copy(
            update={
                "without_features": self._widening_without_features(model, rows, query, interval),
                "by_lead": [*interval.by_lead, *(interval.by_lead[-1] * width_growth).tolist()],
            }
        )
        return answers, evaluation | {
            "outputs": outputs,
            "measure_importance": partial(forecast_importance, model, *importance_sample(self.settings, rows, query)),
            "interval": interval,
            "error_per_width": error_per_width(answers, self.settings),
            "holdout_days": total.by_period(self.settings),
            "lead_mae": [*lead_mae.tolist(), *(lead_mae[-1] * error_growth).tolist()],
            **total.calibrate_sums(answers, self.settings),
        }

    def _sums_of(
        self, model: TrainedModel, interval: Interval, others: Iterable[pd.DataFrame], first: int, stride: int
    ) -> Iterator[ErrorSums]:
        for group in others:
            rows = dataset.known(group, self.settings)
            if (held := periods_of(rows, self.settings) >= first).any():
                query = self.to_measure(model, rows, self._rolling(rows, held, first, stride))
                predictions = model.predict(rows, query)
                answers = self.identify(rows, query) | {
                    "actual": numbers(rows[self.settings.target])[query.rows],
                    "prediction": predictions.values,
                    "mean": mean_of(predictions),
                }
                yield ErrorSums.of(pd.DataFrame(answers | bounds(interval, predictions)), rows, self.settings)

    def _scales(self, model: TrainedModel, rows: pd.DataFrame, held: Mask, query: Query) -> Floats:
        """For each entry, the MAE of seasonal naive on its series in the seasons before the holdout: MASE's unit."""
        periods = periods_of(rows, self.settings)
        recent = ~held & (periods >= periods[held].min() - max(_SCALE_PERIODS, 2 * self.calendar.season))
        one_step = ForecastProblem(replace(self.settings, horizon=1, lead=Duration(), delay=Duration()))
        past = one_step.query(rows, recent)
        errors = np.abs(one_step.naive(model, rows, past) - numbers(rows[self.settings.target])[past.rows])
        by_series = pd.Series(errors).groupby(past.series).mean().set_axis(past.names)
        return np.asarray(by_series.reindex(query.names).to_numpy()[query.series])

    def _widening_without_features(
        self, model: TrainedModel, rows: pd.DataFrame, query: Query, interval: Interval
    ) -> float:
        """Measure, on a sample of the series, how much wider the interval must be when features are imputed."""
        if not self.settings.features:
            return 1.0
        one_in = 1 + len(query) // _ROWS_WITHOUT_FEATURES
        some = query.take(np.flatnonzero(query.series % one_in == query.series[-1] % one_in))
        some = some.take(self._affordable(some))
        predictions = model.predict(rows, replace(some, without_features=True))
        return min(max(widening(interval, numbers(rows[self.settings.target])[some.rows], predictions), 1.0), 10.0)

    def _growth(
        self, model: TrainedModel, rows: pd.DataFrame, query: Query, predictions: Predictions, interval: Interval
    ) -> tuple[Floats, Floats]:
        """The factors on the error and on the interval's width at leads past those that the holdout measured.

        They are measured at the longest lead that late targets can bring about, and interpolated by a power law.
        """
        calendar, measured = self.calendar, int(query.leads.max())
        longest = calendar.horizon + calendar.most_late
        one_in = 1 + int((query.leads > 0.75 * measured).sum()) // _ROWS_WITH_LATE_TARGETS
        far = query.leads > 0.75 * measured
        places = np.flatnonzero(far & (query.series % one_in == query.series[far][-1] % one_in))
        places = places[self._affordable(query.take(places))]
        some, actual = query.take(places), numbers(rows[self.settings.target])[query.rows[places]]
        earlier = first_days(period_numbers(some.known_before, calendar) - (longest - measured), calendar)
        late = model.predict(rows, replace(some, known_before=earlier, leads=some.leads + longest - measured))
        on_time = np.abs(predictions.values[places] - actual).mean()
        factors = np.abs(late.values - actual).mean() / (on_time or np.inf), widening(interval, actual, late)
        leads = np.arange(measured + 1, longest + 1)
        share = np.log(leads / measured) / np.log(longest / measured)
        # The fit has seen some of the targets that this backtest withholds, so it understates the growth.
        least = (longest / measured) ** 0.05
        error, width = (np.clip(factor, least, 10) ** share for factor in factors)
        return error, width

    def _affordable(self, query: Query) -> Ints:
        """The positions of the query's forecasts to measure on: all or, for a model that must be called once for each
        origin, those of a few random origins."""
        settings, origins = self.settings, np.unique(query.known_before)
        if settings.prepare or settings.recipe_spec.predicts_by_origin:
            origins = np.random.default_rng(0).permutation(origins)[:_COSTLY_ORIGINS]
        return np.flatnonzero(np.isin(query.known_before, origins))

    def smoke_test_rows(self, model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
        """The last period's rows with their targets emptied, after as much history as the model reads."""
        assert model.metadata.last_day is not None
        days, target = days_of(rows, self.settings), self.settings.target
        age = day_number(self.calendar.start(model.metadata.last_day)) - days
        recent = (days <= day_number(model.metadata.last_day)) & (age <= model.metadata.lookback_days)
        return rows[recent].assign(**{target: rows[target][recent].where(age[recent] > 0)})

    def answer(self, model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
        """Forecast each chosen row from the targets that the table holds for earlier periods."""
        calendar, row_periods = self.calendar, periods_of(rows, self.settings)
        periods, filled = row_periods[chosen], np.unique(row_periods[~chosen])
        before = np.searchsorted(filled, periods)
        known = np.where(before > 0, np.append(filled, 0)[before - 1] + 1, periods - calendar.gap)
        leads = np.maximum(periods - known - calendar.gap + 1, 1)
        reach = len(model.metadata.lead_mae)
        if 0 < reach < leads[before == len(filled)].max(initial=0):
            raise UnusableRowsError(
                f"The targets end on {calendar.end(calendar.first_day(filled[-1]))}, and this model reaches no further "
                f"than {calendar.end(calendar.first_day(filled[-1] + calendar.gap + reach))} from there. "
                "Give newer targets, or train with a longer `model.horizon`."
            )
        leads = np.minimum(leads, reach) if reach else leads
        known = np.maximum(known, periods - calendar.gap - leads + 1)
        query = self._query(rows, np.flatnonzero(chosen), first_days(known, calendar), leads)
        identity = pd.DataFrame({TIME: rows[TIME].array[chosen], "series": _names(query)})
        return identity.join(forecast_outputs(model, rows, query))[model.metadata.outputs]

    def span_to_read(
        self, model: TrainedModel, origins: Sequence[date], horizon: int | None = None
    ) -> tuple[date, date]:
        calendar = self.calendar
        known = calendar.shift(calendar.known_before(origins[0]), -calendar.most_late)
        history = max(model.metadata.lookback_days, due_times.live_periods(model.metadata) * calendar.period_days)
        history = max(history, 7 * OPENING_WEEKS * bool(self.settings.available))
        return known - history * DAY, calendar.shift(origins[-1], horizon or calendar.horizon) - DAY

    def predict_due(
        self, model: TrainedModel, data: Dataset, origins: Sequence[date], horizon: int | None = None
    ) -> pd.DataFrame:
        rows = data.read(*self.span_to_read(model, origins, horizon), self.settings.columns)
        return self.forecast(model, rows, origins, horizon)

    def forecast(
        self,
        model: TrainedModel,
        rows: pd.DataFrame,
        origins: Sequence[date],
        horizon: int | None = None,
        series: Sequence[str] | None = None,
        replaced: list[str] | None = None,
        *,
        only_due: bool = False,
    ) -> pd.DataFrame:
        """Each origin's forecast, from the targets known when it is issued. One that they cannot reach is left out.

        Beside the outputs it has `origin`, `day` (the period), `lead`, `late` and the columns that `totals` sums by.
        With `series`, only those are forecast, and the model still sees the rows of all. With `only_due`, the rows are
        listed with empty outputs, and the model is not run.
        """
        require_columns(rows, self.needed_columns)
        settings, calendar = self.settings, self.calendar
        first, last = map(day_number, self.span_to_read(model, origins, horizon))
        days = days_of(rows, settings)
        rows = select(rows, (days >= first) & (days <= last))
        row_periods, available = periods_of(rows, settings), is_available(rows, settings)
        # A period in which nothing was available has no targets to wait for.
        filled = np.union1d(row_periods[has_target(rows, settings)], np.setdiff1d(row_periods, row_periods[available]))
        starts = np.array([calendar.number(origin) for origin in origins])
        allowed = np.array([calendar.number(calendar.known_before(origin)) for origin in origins])
        known = np.append(-(10**6), filled)[np.searchsorted(filled, allowed)] + 1
        late = allowed - known
        starts, known, late = (values[late <= calendar.most_late] for values in (starts, known, late))
        # No recipe is handed a target that not one of these origins knows.
        rows = dataset.withhold(rows, settings, row_periods >= known.max(initial=-(10**6)))
        due = due_times.due(model.metadata, rows, starts, known, horizon or calendar.horizon, replaced)
        due = due if series is None else due.of(series)
        leads = due.periods - starts[due.origins] + late[due.origins] + 1
        minutes = wall_minutes(due.times, settings.timezone)
        query = Query(due.names, due.series, minutes, due.rows, first_days(known, calendar)[due.origins], leads)
        frame = pd.DataFrame(
            {
                "origin": first_dates(starts[due.origins], calendar),
                "day": first_dates(due.periods, calendar),
                "lead": leads,
                "late": late[due.origins] + due.late,
                TIME: due.times,
                "series": _names(query),
            }
        )
        if frame.empty or only_due:
            outputs = ["prediction", "lower", "upper", "mean", "with_features", "cold_start"]
            return frame.reindex(columns=[*frame, *outputs])
        return frame.join(forecast_outputs(model, rows, query, due.late)).assign(
            **totals.groups_of(model.metadata, rows, frame["series"])
        )


def naive_mae(rows: pd.DataFrame, settings: Settings, periods: Sequence[date]) -> float | None:
    """The error of seasonal naive on these periods, each at the first lead, wherever it has a value to repeat."""
    problem, rows = ForecastProblem(replace(settings, horizon=1)), select(rows, is_available(rows, settings))
    chosen = np.isin(periods_of(rows, settings), list(map(settings.calendar.number, periods))) & has_target(
        rows, settings
    )
    if not chosen.any():
        return None
    query = problem.query(rows, chosen)
    errors = (
        problem.seasonal_naive(rows, query, infer_grid(rows, settings)) - numbers(rows[settings.target])[query.rows]
    )
    return None if np.isnan(errors).all() else float(np.nanmean(np.abs(errors)))


def _names(query: Query) -> Any:
    return pd.array(query.names, dtype="str").take(query.series)
