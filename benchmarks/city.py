"""A simulated city of hourly stations."""

from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.csv

FIRST = date(2020, 5, 8)


def day(number: int) -> date:
    return FIRST + timedelta(number)


def document(path: str) -> dict:
    return {
        "source": {"path": path, "time": "time", "series": "station"},
        "checks": [{"column": "rides", "min": 0}],
        "model": {"target": "rides", "features": ["temp", "rain", "holiday"]},
    }


def simulate(stations: int, days: int, seed: int = 0) -> pd.DataFrame:
    """Stations differ in size, peaks and taste for good weather, and drift; the whole city has good and bad days."""
    random = np.random.default_rng(seed)
    time = pd.date_range(FIRST, periods=days * 24, freq="h")
    hour = time.hour.to_numpy()[:, None]
    spells = pd.Series(random.normal(0, 6, days)).ewm(alpha=0.4).mean().to_numpy().repeat(24)
    temp = 13 - 10 * np.cos(time.day_of_year.to_numpy() / 58.1) - 3 * np.cos((hour[:, 0] - 3) / 3.82) + spells
    rain = (random.random(days * 4) < 0.1).repeat(6) * random.exponential(1, len(time))
    holiday = (random.random(days) < 0.03).repeat(24)
    morning, peak = random.uniform(0.1, 0.9, stations), random.normal(8, 0.6, stations)
    commute = morning * np.exp(-((hour - peak) ** 2) / 3) + (1 - morning) * np.exp(-((hour - peak - 9.5) ** 2) / 4)
    leisure = np.exp(-((hour - 14) ** 2) / 30) * random.lognormal(0, 0.5, stations)
    working = ((time.day_of_week < 5) & ~holiday)[:, None]
    rate = 0.05 + np.where(working, 4 * commute + leisure, 1.8 * leisure)
    rate *= ((0.5 + temp.clip(0, 24) / 24) / (1 + rain))[:, None] ** random.uniform(0.6, 1.4, stations)
    drift = random.normal(0, 0.015, (days, stations)).cumsum(axis=0) + random.normal(0, 0.06, (days, 1))
    rate *= np.exp(drift).repeat(24, axis=0) * random.lognormal(1.3, 0.9, stations)
    city = pd.DataFrame({"time": time, "temp": temp.round(1), "rain": rain.round(1), "holiday": holiday.astype(int)})
    names = pd.Categorical.from_codes(np.tile(np.arange(stations), len(time)), [f"S{n:04}" for n in range(stations)])
    return city.iloc[np.arange(len(time)).repeat(stations)].assign(station=names, rides=random.poisson(rate).ravel())


def deliver(rows: pd.DataFrame, days: range, file: Path) -> None:
    """Adds the rows of those days to a CSV file."""
    start, stop = rows["time"].searchsorted([pd.Timestamp(day(days.start)), pd.Timestamp(day(days.stop))])
    table = pa.Table.from_pandas(rows.iloc[start:stop].astype({"time": "datetime64[s]"}), preserve_index=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    with file.open("ab") as stream:
        options = pyarrow.csv.WriteOptions(include_header=not stream.tell(), quoting_style="none")
        pyarrow.csv.write_csv(table, stream, options)
