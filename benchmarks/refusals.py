"""How often the gate refuses a sound version or makes it wait, and how often it catches spoiled data.

python -m benchmarks.refusals [--parts tasks tables streams demos january christmas faults] [--cache DIR]

Each version is judged by the whole gate, against the one before. With --cache, no fit is made twice; empty the folder
when a recipe has changed.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import pandas as pd

from benchmarks import retrains
from benchmarks.fit_cache import caching_in
from benchmarks.measure import print_header, print_row
from benchmarks.retrains import Retrains
from lastgood_core.settings import Settings
from lastgood_training.candidate import Candidate, train
from lastgood_training.fitting import Fitter
from lastgood_training.gate import judge
from lastgood_training.gate.fallback import train_or_fall_back
from lastgood_training.model import TrainedModel

SOUND = (retrains.tasks, retrains.tables, retrains.streams, retrains.demos, retrains.january, retrains.christmas)
SPOILED_TASKS = ("washington", "prices", "pjm", "madrid", "bakery", "bicimad", "website")
SPOILED_DAYS = 5
FAULTS = {
    "Zeroed": lambda target: target.transform(lambda values: values * 0),
    "Times ten": lambda target: target.transform(lambda values: values * 10),
    "A tenth": lambda target: target.transform(lambda values: values / 10),
    "Shifted by 5 steps": lambda target: target.shift(5),
}


def _trained(rows: pd.DataFrame, settings: Settings, fitter: Fitter, production: TrainedModel | None) -> Candidate:
    return train_or_fall_back(rows, settings, fitter, lambda: production)


def held_up(case: Retrains, fitter: Fitter) -> Iterator[bool]:
    """Say for each version whether any check stopped it, and print why."""
    production = None
    for rows in case.tables:
        candidate = _trained(rows, case.settings, fitter, production)
        stopping = [check for check in judge(candidate, production, rows, fitter) if not check.passed]
        version = f"{case.name}, {candidate.model.metadata.last_day or len(rows)}"
        for check in stopping:
            print(f"<!-- {version}, {check.name}: {check.sentence} -->", flush=True)
        if candidate.model.metadata.settings.recipe != case.settings.recipe:
            print(f"<!-- {version}: it is seasonal naive. -->", flush=True)
        production = candidate.model
        yield bool(stopping)


def sound(title: str, cases: Iterable[Retrains], fitter: Fitter) -> None:
    verdicts = defaultdict(list)
    for case in cases:
        verdicts[case.name] += held_up(case, fitter)
    held_back = [one for name in retrains.HELD_BACK for one in verdicts.get(name, ())]
    totals = {"Those held back": held_back, "All": [one for each in verdicts.values() for one in each]}
    print_header(title, "Refused or held up")
    for name, each in (verdicts | totals).items():
        if each:
            print_row(name, f"{sum(each)} of {len(each)}")


def faults(fitter: Fitter) -> None:
    """Spoil the five days before a task's second and fourth origins. Judge with last week's version and with none."""
    print_header("Task", "Production", *(f"{name}, caught" for name in FAULTS))
    for case in retrains.tasks():
        if case.name not in SPOILED_TASKS:
            continue
        settings, caught = replace(case.settings, horizon=1), defaultdict(list)
        for table in case.tables[1:4:2]:
            last = table["time"].max()
            rows = table[table["time"] > last - pd.Timedelta(weeks=26)]
            production = train(rows[rows["time"] <= last - pd.Timedelta(weeks=1)], settings, fitter).model
            newest = rows["time"] > last - pd.Timedelta(days=SPOILED_DAYS)
            for name, spoil in FAULTS.items():
                spoiled = rows.assign(target=rows["target"].mask(newest, spoil(rows.groupby("series")["target"])))
                for which, rival in (("last week's", production), ("none", None)):
                    checks = judge(_trained(spoiled, settings, fitter, rival), rival, spoiled, fitter)
                    caught[which, name].append(not all(check.passed for check in checks))
        for which in ("last week's", "none"):
            print_row(case.name, which, *(f"{sum(caught[which, name])} of 2" for name in FAULTS))


def main() -> None:
    parts = {part.__name__: part for part in SOUND}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--parts", nargs="+", choices=[*parts, "faults"], default=[*parts, "faults"])
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        folder = options.cache or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in options.parts:
            if name in parts:
                sound(name.capitalize(), parts[name](), caching_in(folder))
            else:
                faults(caching_in(folder))


if __name__ == "__main__":
    main()
