"""mlforecast with LightGBM, in the best set-up found for it. This runs in .venv-peers and knows nothing of Lastgood.

python forecaster.py replay|fit FILE.parquet JOB_AS_JSON

It prints its MAE, and the seconds that the model work alone took, as JSON.
"""

import json
import sys
import time

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean

DAY = pd.Timedelta(days=1)


def new_model(loss: str) -> MLForecast:
    return MLForecast(
        {"prediction": LGBMRegressor(n_estimators=500, learning_rate=0.05, objective=loss, verbose=-1)},
        freq="h",
        lags=[24, 48, 168, 336],
        lag_transforms={
            24: [RollingMean(24), RollingMean(168), SeasonalRollingMean(24, 7)],
            168: [SeasonalRollingMean(168, 4)],
        },
        date_features=["hour", "dayofweek"],
    )


def read(file: str, job: dict) -> pd.DataFrame:
    table = pd.read_parquet(file)
    frame = table[job["features"]].set_axis([f"x{place}" for place in range(len(job["features"]))], axis=1)
    for name in frame.select_dtypes(exclude="number"):
        frame[name] = pd.factorize(frame[name])[0]
    frame["unique_id"] = table[job["series"]].astype("category") if job["series"] else "all"
    frame["ds"] = table["time"].dt.tz_localize(None).astype("datetime64[ns]")
    frame["y"] = table[job["target"]]
    return frame[frame["ds"] < pd.Timestamp(job["last"]) + DAY]


def without_gaps(frame: pd.DataFrame) -> pd.DataFrame:
    """mlforecast's lags count rows, so every hour needs one."""
    by_series = frame.groupby("unique_id", observed=True)
    return pd.concat(rows.set_index("ds").asfreq("h").fillna({"y": 0}).ffill() for _, rows in by_series).reset_index()


def error(predicted: pd.DataFrame, frame: pd.DataFrame) -> dict:
    """Over the rows that Lastgood scores: those of days with at least 20 hours."""
    both = frame.merge(predicted[["unique_id", "ds", "prediction"]])
    both = both[both.groupby(["unique_id", both["ds"].dt.date], observed=True)["y"].transform("size") >= 20]
    return {"mae": float((both["prediction"] - both["y"]).abs().mean()), "rows": len(both)}


def replay(frame: pd.DataFrame, job: dict) -> dict:
    """Day-ahead forecasts from `first`, a Sunday, refitted weekly."""
    days = (pd.Timestamp(job["last"]) - pd.Timestamp(job["first"])).days + 1
    whole, model, start = without_gaps(frame), new_model(job["loss"]), time.perf_counter()
    predicted = model.cross_validation(whole, n_windows=days, h=24, refit=7, static_features=[])
    return {"seconds": time.perf_counter() - start} | error(predicted, frame)


def fit(frame: pd.DataFrame, job: dict) -> dict:
    """One timed fit on the days before `first`, then day-ahead forecasts up to `last`."""
    past, future = frame[frame["ds"] < job["first"]], frame[frame["ds"] >= job["first"]]
    model, start = new_model(job["loss"]), time.perf_counter()
    model.fit(past, static_features=[])
    seconds, days = time.perf_counter() - start, []
    for _, day in future.groupby(future["ds"].dt.date):
        days.append(model.predict(24, X_df=day.drop(columns="y")))
        model.update(day)
    return {"seconds": seconds} | error(pd.concat(days), future)


if __name__ == "__main__":
    work, file, job = {"replay": replay, "fit": fit}[sys.argv[1]], sys.argv[2], json.loads(sys.argv[3])
    print(json.dumps(work(read(file, job), job)))
