"""What a retrain costs beyond the fits of the user's own estimator, on Washington.

python -m benchmarks.own_model [--runs 3]

Retrains run in one process that has its imports, as a task does under `lastgood up`. Each is for a new week, with a
version in production, and includes the holdout, the registry, the gate and the promotion. The first is not counted.
"""

import sys
import tempfile
import time
from datetime import date, timedelta
from pathlib import Path
from statistics import median

from benchmarks.cases import washington
from benchmarks.measure import NAME, lastgood, parser_for, print_header, print_row, write_pipeline
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.steps.train.retrain import retrain

FIRST_DAY = date(2012, 11, 4)
CODE = """
import time
from lightgbm import LGBMRegressor
from benchmarks.own_model import FITS

class Timed(LGBMRegressor):
    def fit(self, X, y):
        start = time.perf_counter(), time.process_time()
        super().fit(X, y)
        FITS.append((time.perf_counter() - start[0], time.process_time() - start[1]))
        return self

def make():
    return Timed(objective="l1", n_jobs=1, verbose=-1)

def prepare(rows):
    return rows.assign(muggy=rows["temp"] * rows["hum"], week_ago=rows["cnt"].shift(168))
"""
CASES = {
    "estimator": {},
    "estimator, recipe: plain": {"recipe": "plain", "features": ["yr", "hr", "workingday", "temp", "hum"]},
    "estimator and prepare": {"prepare": "mine.py:prepare"},
}
FITS: list[tuple[float, float]] = []


def measure(folder: Path, model: dict[str, object], runs: int) -> list[float]:
    """The medians of the retrain's seconds, the fits', the rest's, the rest's on the CPU, and the holdout MAE."""
    document = washington(folder).document
    write_pipeline(folder, document | {"model": document["model"] | {"estimator": "mine.py:make"} | model})
    (folder / "pipelines" / "mine.py").write_text(CODE)
    lastgood(folder, f"ingest {NAME}")
    results = []
    for week in range(runs + 1):
        FITS.clear()
        start = time.perf_counter(), time.process_time()
        done = retrain(PipelineContext.open(Home(folder), load(Home(folder), NAME)), FIRST_DAY + timedelta(weeks=week))
        wall, cpu = time.perf_counter() - start[0], time.process_time() - start[1]
        fits, fits_cpu = map(sum, zip(*FITS, strict=True))
        results.append((wall, fits, wall - fits, cpu - fits_cpu, done.trained.record.holdout_mae))
    return [median(column) for column in zip(*results[1:], strict=True)]


def main() -> None:
    sys.modules["benchmarks.own_model"] = sys.modules[__name__]  # The estimator reports to this very module.
    runs = parser_for(__doc__).parse_args().runs
    print_header("Washington", "Retrain, s", "Its fits, s", "The rest, s", "The rest, CPU s", "Holdout MAE")
    for title, model in CASES.items():
        with tempfile.TemporaryDirectory() as folder:
            print_row(title, *(f"{figure:.2f}" for figure in measure(Path(folder), model, runs)))


if __name__ == "__main__":
    main()
