"""Whether explanations find planted effects, and what they and `model.reasons` cost. All data is simulated.

python -m benchmarks.explanations

Times are CPU seconds in a warm process. An explanation's includes opening the pipeline and loading the version.
"""

import tempfile
import time
from collections.abc import Callable
from datetime import date, timedelta
from functools import partial
from pathlib import Path
from typing import Any

import holidays
import numpy as np
import pandas as pd

import lastgood
from benchmarks.measure import NAME, print_header, print_row, write_pipeline
from lastgood.api import PipelineClient
from lastgood_core.settings import Settings
from lastgood_training.candidate import train
from lastgood_training.explain.rows import RowExplainer
from lastgood_training.problems import problem_of
from tests.support import planted
from tests.support.simulated import city

ORIGIN = date(2024, 5, 20)
BATCH_ROWS, CHECKED_ROWS = 100_000, 500


def timed(work: Callable[[], Any]) -> tuple[Any, float]:
    start = time.process_time()
    return work(), time.process_time() - start


def forecaster(folder: Path, rows: pd.DataFrame, source: dict[str, object], **model: object) -> PipelineClient:
    """A pipeline with the default recipe, which has issued from ORIGIN and from the day before."""
    write_pipeline(folder, {"source": {"path": "rows.csv", "time": "time", **source}, "model": model})
    rows.to_csv(folder / "rows.csv", index=False)
    pipeline = lastgood.open_pipeline(NAME, folder)
    pipeline.train(ORIGIN - timedelta(days=2))
    pipeline.forecast(ORIGIN - timedelta(days=1))
    pipeline.forecast(ORIGIN)
    pipeline.explain()
    return pipeline


def planted_effects(folder: Path) -> None:
    days_off = holidays.country_holidays("US")
    rows = planted.sales(holidays=days_off)
    features = ["price", "promotion", "noise"]
    pipeline = forecaster(
        folder, rows, {"series": "shop"}, target="units", features=features, horizon="14d", holidays="US"
    )
    found, seconds = [], []
    for row in rows[(rows["time"] - pd.Timestamp(ORIGIN)).dt.days.between(0, 13)].itertuples():
        explanation, cost = timed(partial(pipeline.explain, row.shop, row.time.date()))
        truth = {
            "level": planted.LEVELS[row.shop],
            "day of week": planted.WEEKDAYS[row.time.day_of_week],
            "holidays": planted.HOLIDAY * (row.time in days_off),
            "promotion": planted.PROMOTION * row.promotion,
            "price": planted.PER_EURO * (row.price - planted.USUAL_PRICE),
            "noise": 0,
        }
        parts = explanation.contributions | {"level": explanation.base}
        found += [(name, abs(size), abs(parts[name] - size)) for name, size in truth.items() if size or name == "noise"]
        seconds.append(cost)
    print_header("Planted effect", "Cases", "Its mean size", "Mean error")
    for name, cases in pd.DataFrame(found).groupby(0, sort=False):
        print_row(name, len(cases), f"{cases[1].mean():.1f}", f"{cases[2].mean():.1f}")
    print_header("One explanation", "CPU s")
    print_row("A series and day, at most", f"{max(seconds):.2f}")
    print_row("The total", f"{timed(pipeline.explain)[1]:.2f}")


def hourly(folder: Path) -> None:
    rows, random = city(150), np.random.default_rng(0)
    rows = rows.assign(**{f"noise_{n}": random.normal(size=len(rows)).round(2) for n in range(6)})
    pipeline = forecaster(folder, rows, {}, target="rides", features=[*rows.columns.drop(["time", "rides"])])
    print_row("A day of hours, with 8 features", f"{timed(pipeline.explain)[1]:.2f}")


def reasons(target: str, idle_features: int) -> None:
    rows = planted.accounts(20_000, idle_features)
    task = "classification" if target == "left" else "regression"
    settings = Settings(target, (*rows.columns.drop(["id", "spend", "left"]),), "tabular", task, False, key=("id",))
    model, batch = train(rows, settings).model, planted.accounts(BATCH_ROWS, idle_features, seed=1).drop(columns=target)
    outputs, predicting = timed(lambda: problem_of(settings).predict(model, batch))
    explainer, preparing = timed(lambda: RowExplainer.of(model, rows))
    classes = explainer.explained_classes(outputs["prediction"])
    found, explaining = timed(lambda: explainer.reasons(batch, outputs, 3))
    exact = explainer.contributions(batch[:CHECKED_ROWS], classes[:CHECKED_ROWS])
    first = found["reason_1"][:CHECKED_ROWS].str.partition(" = ")[0]
    agreeing = (first == np.array(explainer.names)[np.abs(exact).argmax(axis=1)]).mean()
    costs = predicting, preparing + explaining, (preparing + explaining) / predicting
    print_row(f"{task}, {len(settings.features)} features", *(f"{one:.2f}" for one in costs), f"{agreeing:.0%}")


def main() -> None:
    for measure in (planted_effects, hourly):
        with tempfile.TemporaryDirectory() as folder:
            measure(Path(folder))
    print_header(f"{BATCH_ROWS:,} rows", "Predicting, CPU s", "3 reasons, CPU s", "Ratio", "First reason is explain's")
    for target in ("left", "spend"):
        for idle_features in (3, 27):
            reasons(target, idle_features)


if __name__ == "__main__":
    main()
