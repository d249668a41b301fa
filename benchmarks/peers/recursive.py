"""mlforecast: recursive LightGBM with L1 loss, on seasonal lags, rolling means, the calendar and the features.

It gives no quantiles. At the last origin it also validates as a retrain does: one fit before a holdout, forecasts from
several origins in the holdout, and then the fit on everything.
"""

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean
from mlforecast.target_transforms import LocalStandardScaler
from origins import Job, filled, forecast_each_origin, read_job, timed

COLUMNS = {"id_col": "series", "time_col": "time", "target_col": "target", "static_features": []}
HOLDOUT = pd.Timedelta(days=91)
HOLDOUT_ORIGINS = 4
# For each frequency: the lags, and the calendar's features.
INPUTS = {
    "30min": ([1, 2, 48, 96, 336, 672], ["hour", "minute", "dayofweek"]),
    "h": ([1, 2, 24, 48, 168, 336], ["hour", "dayofweek"]),
    "D": ([1, 2, 7, 14, 21, 28], ["dayofweek", "day", "month"]),
    "W-FRI": ([1, 2, 3, 4, 52], ["dayofyear", "month"]),
    "MS": ([1, 2, 3, 12, 24], ["month"]),
    "QS": ([1, 2, 4, 8], ["quarter"]),
}


def new_model(job: Job) -> MLForecast:
    lags, calendar = INPUTS[job.frequency]
    transforms = {season: [SeasonalRollingMean(season, 4, min_samples=1)] for season in job.seasons}
    transforms[1] = [RollingMean(season, min_samples=1) for season in job.seasons]
    return MLForecast(
        {"prediction": LGBMRegressor(n_estimators=300, learning_rate=0.05, objective="l1", n_jobs=1, verbose=-1)},
        freq=job.frequency,
        lags=lags,
        lag_transforms=transforms,
        date_features=calendar,
        target_transforms=[LocalStandardScaler()],
    )


def validate(job: Job, history: pd.DataFrame) -> None:
    """Holds out 91 days or a third of the history, whichever is less, but at least a horizon and a half."""
    times = history["time"].drop_duplicates()
    holdout = max(min((times > times.max() - HOLDOUT).sum(), len(times) // 3), job.horizon * 3 // 2)
    step = int(holdout - job.horizon) // (HOLDOUT_ORIGINS - 1)
    new_model(job).cross_validation(history, HOLDOUT_ORIGINS, job.horizon, step_size=step, refit=False, **COLUMNS)


def main() -> None:
    job = read_job()

    def forecast(history: pd.DataFrame, future: pd.DataFrame, costs: dict) -> pd.DataFrame:
        history, is_last = filled(history, max(job.seasons)), future["time"].min() == pd.Timestamp(job.last_origin)
        with timed(costs, "retrain" if is_last else "fit"):
            if is_last:
                validate(job, history)
            model = new_model(job).fit(history, **COLUMNS)
        with timed(costs, "forecast"):
            return model.predict(job.horizon, X_df=future if job.features else None)

    forecast_each_origin(job, forecast)


if __name__ == "__main__":
    main()
