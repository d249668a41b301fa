"""How often the alarm for a lasting bias goes off with nothing added, and how soon it finds a bias that is.

python -m benchmarks.lead_bias [--cache FOLDER] [TASK ...]

Simulated totals come with a forecast that is right on average. A task of `benchmarks.horizons` is replayed over its
last year, with a retrain each month. A bias multiplies the forecasts at long leads from a seeded day on.
"""

import argparse
import pickle
import tempfile
from dataclasses import replace
from datetime import date
from pathlib import Path

import numpy as np

import lastgood
from benchmarks.horizon_tasks import tasks
from benchmarks.measure import NAME, write_pipeline
from lastgood import replay
from lastgood.context import PipelineContext
from lastgood.pipeline.load import load
from lastgood.steps.daily.long_leads import FIGURES
from lastgood.store.monitoring import incidents, scores
from lastgood_core.calendar import DAY, Calendar
from lastgood_scoring.bias import LongLead, bias_finding
from lastgood_scoring.findings import Finding

Case = tuple[Calendar, dict[date, LongLead], list[Finding]]
BIASES, TRIALS, PERIODS = (0.15, 0.3), 12, 365
# The calendar, and the standard deviations of each period's noise and of each step of the level, as shares of it.
SIMULATED = {
    "14 days, noise 10%": (Calendar(horizon=14), 0.1, 0.0),
    "14 days, noise 30%": (Calendar(horizon=14), 0.3, 0.0),
    "14 days, noise 5%, steps 2%": (Calendar(horizon=14), 0.05, 0.02),
    "28 days, noise 5%, steps 2%": (Calendar(horizon=28), 0.05, 0.02),
    "13 weeks, noise 5%, steps 2%": (Calendar(period="week", horizon=13), 0.05, 0.02),
}


def simulated(calendar: Calendar, noise: float, step: float, seed: int) -> Case:
    """The forecast is the true level at its origin."""
    random, lead = np.random.default_rng(seed), calendar.horizon
    level = np.exp(random.normal(-(step**2) / 2, step, PERIODS + lead).cumsum())
    actual = level[lead:] * random.normal(1, noise, PERIODS).clip(0)
    days = [calendar.shift(date(2024, 1, 1), number) for number in range(PERIODS)]
    return calendar, {day: LongLead(lead, level[at] - actual[at], actual[at]) for at, day in enumerate(days)}, []


def replayed(name: str, cache: Path) -> Case:
    if not (file := cache / f"{name}.pickle").exists():
        task, home = tasks()[name], cache / name
        model = {"target": "target", "features": task.features, "horizon": task.horizon, "schedule": "0 6 1 * *"}
        write_pipeline(home, {"source": {"path": task.file, "time": "time", "series": "series"}, "model": model})
        (client := lastgood.open_pipeline(NAME, home)).ingest()
        ctx = PipelineContext.open(client.home, load(client.home, NAME))
        last = ctx.rows.last_target_day()
        ctx = replay.replay(ctx, last - (PERIODS - 1) * DAY, last).ctx
        stored = scores.newest_figures(ctx.store, NAME, ctx.settings.predicts, FIGURES, date.min, last)
        history = {day: LongLead(lead, *values) for day, (lead, values) in stored.items()}
        others = [one for one in incidents.read_findings(ctx.store, NAME) if one.watch != "bias"]
        file.write_bytes(pickle.dumps((ctx.calendar, history, others)))
    return pickle.loads(file.read_bytes())


def openings(case: Case, days: list[date], *, first_only: bool = False) -> list[Finding]:
    calendar, history, others = case
    found: list[Finding] = []
    for day in days:
        if finding := bias_finding(history, day, [*others, *found[-1:]], calendar):
            found.append(finding)
            if first_only:
                break
    return [one for one in found if one.opens]


def delay(case: Case, bias: float, seed: int) -> int | None:
    """The periods from the first biased one to the incident. Even seeds forecast too much, and odd ones too little."""
    calendar, history, others = case
    days, factor = sorted(history), 1 + bias * (-1) ** seed
    start = np.random.default_rng(seed).integers(len(days) // 4, len(days) // 2)
    biased = {day: replace(one, excess=factor * (one.excess + one.size) - one.size) for day, one in history.items()}
    history = history | {day: biased[day] for day in days[start:]}
    found = openings((calendar, history, others), days[start : start + 91], first_only=True)
    return days.index(found[0].day) - start + 1 if found else None


def report(name: str, cases: list[Case]) -> None:
    opened = [one for case in cases for one in openings(case, sorted(case[1]))]
    line = f"{name}: {len(opened)} incidents in {sum(len(case[1]) for case in cases):,} periods"
    for bias in BIASES:
        delays = [found for seed in range(TRIALS) if (found := delay(cases[seed % len(cases)], bias, seed))]
        line += f"; {bias:.0%} caught {len(delays)} of {TRIALS}, median {np.median(delays or np.nan):.0f} periods"
    print(line, *(f"\n    {one.evidence}" for one in opened if len(cases) == 1), flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tasks", nargs="*", help="Default: the simulated totals.")
    parser.add_argument("--cache", type=Path)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for task_name in options.tasks:
            report(task_name, [replayed(task_name, options.cache or Path(folder))])
    for title, world in {} if options.tasks else SIMULATED.items():
        report(title, [simulated(*world, seed) for seed in range(TRIALS)])
