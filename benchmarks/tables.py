"""Five real tables without a time: Lastgood's defaults, with the gate, against CatBoost's.

python -m benchmarks.tables [--tables ames credit_data]

The rows are shuffled, and both predict the first quarter from the rest. The loss is log loss for classes and MAE for
numbers. Both run on one thread in this process, so their times leave out imports.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import geometric_mean
from time import process_time

import pandas as pd
from catboost import CatBoostClassifier, CatBoostRegressor
from threadpoolctl import threadpool_limits

from benchmarks.horizon_lastgood import command, exported, warm_up
from benchmarks.measure import NAME, print_header, print_row, write_pipeline
from benchmarks.retrains import TABLES, table_rows
from lastgood_training.metrics import METRICS

# No default was chosen with these in view.
HELD_BACK = ("ames", "credit_data")


def by_lastgood(rows: pd.DataFrame, held: int, target: str, task: str) -> tuple[pd.DataFrame, float]:
    """The outputs for the first `held` rows, and the CPU seconds of the whole retrain."""
    with tempfile.TemporaryDirectory() as folder:
        home, model = Path(folder), {"target": target, "task": task, "features": list(rows.columns.drop(target))}
        write_pipeline(home, {"source": {"path": "rows.csv", "key": "id"}, "model": model})
        rows.assign(**{target: rows[target].mask(rows.index < held)}).to_csv(home / "rows.csv", index_label="id")
        warm_up(home)
        command(home, "ingest", NAME)
        start = process_time()
        trained = command(home, "train", NAME)
        seconds = process_time() - start
        if not trained["promoted"]:
            raise SystemExit(trained["reason"])
        command(home, "score", NAME)
        outputs = exported(home, "forecasts")
    return outputs.set_axis(outputs["id"].astype(int)).sort_index(), seconds


def by_catboost(rows: pd.DataFrame, held: int, target: str, task: str) -> tuple[pd.DataFrame, float]:
    """The same, with the CPU seconds of one fit."""
    inputs = rows.drop(columns=target)
    text = list(inputs.select_dtypes(exclude="number"))
    inputs[text] = inputs[text].astype("str").fillna("").astype(object)
    kind = CatBoostClassifier if task == "classification" else CatBoostRegressor
    model = kind(cat_features=text, thread_count=1, verbose=False, allow_writing_files=False)
    start = process_time()
    model.fit(inputs[held:], rows[target][held:].to_numpy())
    seconds = process_time() - start
    if task == "regression":
        return pd.DataFrame({"prediction": model.predict(inputs[:held])}), seconds
    return pd.DataFrame(model.predict_proba(inputs[:held]), columns=model.classes_).add_prefix("probability_"), seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tables", nargs="+", choices=TABLES, default=list(TABLES))
    names, ratios = parser.parse_args().tables, {}
    print_header("Table", "Lastgood's loss", "CatBoost's", "Ratio", "Retrain, CPU s", "CatBoost's fit", "Ratio")
    for name in names:
        (target, task), rows = TABLES[name], table_rows(name)
        held, metric = len(rows) // 4, METRICS["log_loss" if task == "classification" else "mae"]
        outputs, seconds = zip(*(run(rows, held, target, task) for run in (by_lastgood, by_catboost)), strict=True)
        ours, theirs = (metric.compute(one.assign(actual=rows[target][:held])) for one in outputs)
        ratios[name] = ours / theirs, seconds[0] / seconds[1]
        print_row(name, *(f"{one:.5g}" for one in (ours, theirs, ratios[name][0], *seconds, ratios[name][1])))

    print_header("Geometric mean over CatBoost's", "Loss", "CPU time")
    for title, group in (("All", names), ("Held back", HELD_BACK)):
        if chosen := [ratios[name] for name in group if name in ratios]:
            print_row(title, *(f"{geometric_mean(column):.3f}" for column in zip(*chosen, strict=True)))


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
