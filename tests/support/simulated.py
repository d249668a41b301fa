"""Small simulated tables, as the store publishes them."""

from dataclasses import replace
from datetime import date

import numpy as np
import pandas as pd

from lastgood_core.settings import Settings
from lastgood_training.fitting import fit, fit_key
from lastgood_training.problems import problem_of

SETTINGS = Settings("rides", ("temp", "sky"))
_fits = {}


def cached_fit(rows, settings):
    key = fit_key(rows, settings)
    if key not in _fits:
        _fits[key] = fit(rows, settings)
    return _fits[key]


def failing_fit(rows, settings):
    """The default recipe, with forecasts that are far too high."""
    fitted = cached_fit(rows, settings)
    return fitted if settings.recipe == "naive" else replace(fitted, model=TooHigh(fitted.model))


class TooHigh:
    def __init__(self, model):
        self.model, self.lookback_days = model, model.lookback_days

    def predict(self, rows, query):
        predictions = self.model.predict(rows, query)
        return replace(predictions, values=3 * predictions.values)


def forecast(model, rows, first, last):
    return problem_of(model.metadata.settings).forecast(
        model, rows, model.metadata.settings.calendar.periods(first, last)
    )


def predict(model, rows):
    return problem_of(model.metadata.settings).predict(model, rows)


def city(days=84, step="h", zone="UTC", size=100.0, seed=0):
    """From Monday 2024-01-01: commuter peaks on weekdays, more rides when it is warm, half as many in rain."""
    random = np.random.default_rng(seed)
    start = pd.Timestamp("2024-01-01")
    time = pd.date_range(start, start + pd.Timedelta(days=days), freq=step, tz=zone, inclusive="left", unit="us")
    hour, day = np.asarray(time.hour + time.minute / 60), (time.tz_localize(None) - start).days.to_numpy()
    temp = (12 + random.normal(0, 4, days)[day] - 3 * np.cos(hour / 24 * 2 * np.pi)).round(1)
    rain = (random.random((days, 4)) < 0.15)[day, (hour // 6).astype(int)]
    peaks = 3 * np.exp(-((hour - 8) ** 2) / 3) + 3 * np.exp(-((hour - 17) ** 2) / 4)
    shape = 0.2 + np.where(time.day_of_week < 5, peaks, 2 * np.exp(-((hour - 14) ** 2) / 20))
    rides = random.poisson(size * shape * np.exp((temp - 12) / 20) * np.where(rain, 0.5, 1)).astype(float)
    return pd.DataFrame({"time": time, "temp": temp, "sky": np.where(rain, "rain", "dry"), "rides": rides})


def stations(sizes, days=42):
    each = [city(days, size=size, seed=seed).assign(station=name) for seed, (name, size) in enumerate(sizes.items())]
    return pd.concat(each).sort_values(["time", "station"], ignore_index=True).astype({"station": "category"})


def flowers(count=600, seed=0):
    random = np.random.default_rng(seed)
    noise = random.normal(0, 1, (count, 3))
    kind = np.arange(count) % 3
    columns = {
        "id": [f"F{number}" for number in range(count)],
        "petal": 3 + 2 * kind + 0.6 * noise[:, 0],
        "stem": 40 - 5 * kind + 6 * noise[:, 1],
        "month": np.where(noise[:, 2] + kind > 1, "June", "May"),
        "kind": np.array(["damask", "gallica", "tea"])[kind],
    }
    return pd.DataFrame(columns)


def on(rows, first: date, last: date | None = None):
    return rows["time"].dt.date.between(first, last or first)


def before(rows, day: date):
    return rows[rows["time"].dt.date < day]


def error(forecasts, rows, series=None):
    actuals = rows.assign(series=rows[series].astype(str) if series else "")
    both = forecasts.merge(actuals, on=["time", "series"])
    return (both["prediction"] - both["rides"]).abs().mean()
