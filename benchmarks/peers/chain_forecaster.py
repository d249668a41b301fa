"""mlforecast with LightGBM on the retail chain, set up as for M5. It knows nothing of Lastgood.

python chain_forecaster.py SALES_FOLDER PLANNED.parquet FORECAST.parquet

It writes the forecast, and prints the CPU seconds of the fit alone as JSON.
"""

import json
import sys
import time

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from mlforecast.lag_transforms import RollingMean, SeasonalRollingMean


def read(path: str) -> pd.DataFrame:
    """In the smallest types, so that 55 million rows fit in memory."""
    rows = pd.read_parquet(path)
    ids = rows["store"].cat.codes.astype("int32") * 1_000_000 + rows["item"].cat.codes.astype("int32")
    columns = {"price": rows["price"].astype("float32"), "promotion": rows["promotion"], "y": rows["units"]}
    return pd.DataFrame({"unique_id": ids, "ds": rows["date"].astype("datetime64[ns]"), **columns}, copy=False)


def main(sales: str, planned: str, out: str) -> None:
    model = MLForecast(
        {"prediction": LGBMRegressor(n_estimators=100, objective="l1", verbose=-1)},
        freq="D",
        lags=[1, 7, 14, 28],
        lag_transforms={1: [RollingMean(7), RollingMean(28), RollingMean(84)], 7: [SeasonalRollingMean(7, 4)]},
        date_features=["dayofweek", "day", "month"],
    )
    history, start = read(sales), time.process_time()
    model.fit(history, static_features=[])
    seconds, future = time.process_time() - start, read(planned).drop(columns="y")
    forecast = future.merge(model.predict(future["ds"].nunique(), X_df=future), how="left")
    pd.read_parquet(planned).assign(prediction=forecast["prediction"].to_numpy()).to_parquet(out)
    print(json.dumps({"seconds": seconds}))


if __name__ == "__main__":
    main(*sys.argv[1:])
