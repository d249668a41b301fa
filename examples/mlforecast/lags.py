"""A recipe that wraps mlforecast. Put this file and demand.yaml in `pipelines/`."""

import pandas as pd
from lightgbm import LGBMRegressor
from mlforecast import MLForecast
from utilsforecast.preprocessing import fill_gaps

COLUMNS = {"id_col": "series", "time_col": "time"}


class Lags:
    lookback_days = 60

    def __init__(self, target, freq="h", lags=(24, 48, 168)):
        self.target, self.freq = target, freq
        model = LGBMRegressor(objective="l1", n_jobs=1, verbose=-1)
        self.forecaster = MLForecast({"prediction": model}, freq, lags=lags, date_features=["hour", "day_of_week"])

    def regular(self, rows):
        """mlforecast counts lags in rows, so it needs a row at every step. Its dates are in UTC."""
        rows = rows[["series", "time", self.target]].assign(time=rows["time"].dt.tz_convert(None))
        rows = fill_gaps(rows, self.freq, start="global", end="global", **COLUMNS)
        return rows.fillna({self.target: 0.0})

    def fit(self, history):
        self.forecaster.fit(self.regular(history), target_col=self.target, **COLUMNS)

    def predict(self, history, future):
        past, asked = self.regular(history), future.assign(time=future["time"].dt.tz_convert(None))
        steps = len(pd.date_range(past["time"].max(), asked["time"].max(), freq=self.freq)) - 1
        forecast = self.forecaster.predict(steps, new_df=past)
        return asked.merge(forecast, how="left", on=["series", "time"])["prediction"].fillna(0.0)
