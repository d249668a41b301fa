"""The error and coverage of new series: each third of a chain's stores is hidden from training in turn.

LASTGOOD_TEST_DATA=DIR python -m benchmarks.cold_starts
"""

import numpy as np
import pandas as pd

from benchmarks.horizon_tasks import tasks
from lastgood_core.settings import Settings
from lastgood_training.candidate import train
from lastgood_training.problems.forecast import ForecastProblem

FOLDS = 3
# By task: the origin, the days of training, the calendar, and the days of history that the hidden stores are given.
CASES = {
    "rossmann": ("2015-05-04", 500, {"horizon": 28}, (0, 3, 10)),
    "walmart": ("2012-05-04", 999, {"horizon": 13, "period": "week", "anchor": 4}, (0, 7)),
}


def main() -> None:
    print("| Hidden stores | Days of history | Inside the 90% interval | WAPE |\n|---|---|---|---|")
    for name, (day, span, calendar, ages) in CASES.items():
        task, origin = tasks()[name], pd.Timestamp(day, tz="UTC")
        rows = task.table.assign(time=task.table["time"].dt.tz_localize("UTC")).sort_values(["time", "series"])
        settings = Settings("target", tuple(task.features), series="series", **calendar)
        stores, ago = np.random.default_rng(0).permutation(sorted(set(rows["series"]))), (origin - rows["time"]).dt.days
        found = []
        for fold in range(FOLDS):
            hidden = rows["series"].isin(stores[fold::FOLDS])
            model = train(rows[~hidden & ago.between(1, span)], settings).model
            for age in ages:
                forecast = ForecastProblem(settings).forecast(model, rows[~hidden | (ago <= age)], [origin.date()])
                found.append(forecast.merge(rows[hidden & (rows["target"] > 0)]).assign(age=age))
        for age, some in pd.concat(found).groupby("age"):
            inside = some["target"].between(some["lower"], some["upper"]).mean()
            wape = (some["target"] - some["prediction"]).abs().sum() / some["target"].sum()
            print(f"| {name.title()} | {age} | {inside:.0%} | {wape:.2f} |", flush=True)


if __name__ == "__main__":
    main()
