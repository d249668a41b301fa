"""How often the alarm pages on clean data, and how soon and how rightly on a fault, beside the 1.25 rule alone.

python -m benchmarks.alerts [--cases washington seoul stations] [--dates 40] [--seed 0]

One clean replay is run. On the morning of each seeded date its store and registry are copied, and each fault is run
from the copy for two days through the same steps, a Sunday's retrain included. A fault in one station runs for three
days, and without the retrain, which would take most of the time.
"""

import argparse
import copy
import random
import tempfile
from calendar import SUNDAY
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

from benchmarks.cases import Case, seoul, stations, washington
from benchmarks.faults import Fault
from benchmarks.measure import NAME, write_pipeline
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.replay import fitting_ahead, in_memory, on_morning_of
from lastgood.steps.daily.runs import run_of
from lastgood.steps.daily.score import score
from lastgood.steps.ingest import ingest
from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.train.retrain import retrain
from lastgood.store.database import Store
from lastgood.store.monitoring import incidents, scores
from lastgood.store.monitoring.scores import DayScore
from lastgood_core.calendar import DAY
from lastgood_training.dataset import MemoryDataset
from lastgood_training.fitting import Fitter

CASES = {"washington": washington, "seoul": seoul, "stations": stations}


@dataclass(frozen=True)
class Trial:
    caught: bool
    right_cause: bool
    over_limit: bool


def run(case: Case, folder: Path, dates: int, seed: int) -> tuple[PipelineContext, dict[str, list[Trial]]]:
    write_pipeline(folder, case.document)
    real = PipelineContext.open(Home(folder), load(Home(folder), NAME))
    ingest(real)
    ctx, days, chance = in_memory(real, case.last), real.calendar.periods(case.first, case.last), random.Random(seed)
    possible = days[: -2 if ctx.pipeline.source.series else -1]
    starts = chance.sample(possible, min(dates, len(possible)))
    retrain_days = [day for day in days if day == case.first or day.weekday() == SUNDAY]
    names = sorted(set(ctx.rows.read()["station"])) if ctx.pipeline.source.series else [None]
    trials = defaultdict(list)
    with fitting_ahead(on_morning_of(ctx, case.last), retrain_days) as fitter:
        for day in days:
            if day in retrain_days:
                retrain(on_morning_of(ctx, day), day, fitter)
            for fault in case.faults if day in starts else ():
                trials[fault.name].append(_trial(ctx, fault, day, chance.choice(names), fitter))
            _live_through(ctx, day)
    return ctx, trials


def _live_through(ctx: PipelineContext, day: date) -> DayScore:
    serving = resolve_production(on_morning_of(ctx, day))
    run_of(on_morning_of(ctx, day)).issue(serving, day)
    return score(on_morning_of(ctx, day + DAY), serving, [day])[0]


def _trial(clean: PipelineContext, fault: Fault, start: date, station: str | None, fitter: Fitter) -> Trial:
    ctx = branch(clean, MemoryDataset(fault.applied(clean.rows.read(), start, station), clean.pipeline.settings.target))
    days = [_live_through(ctx, start)]
    if not station and (start + DAY).weekday() == SUNDAY:
        retrain(on_morning_of(ctx, start + DAY), start + DAY, fitter)
    days += [_live_through(ctx, start + later * DAY) for later in ((1, 2) if station else (1,))]
    opened = [one for one in incidents.read(ctx.store, ctx.name) if one.opened >= start]
    opened = [one for one in opened if one.cause != "missing_data" and (not station or station in one.series)]
    return Trial(bool(opened), bool(opened) and opened[0].cause == fault.cause, any(day.over_limit for day in days))


def branch(ctx: PipelineContext, rows: MemoryDataset) -> PipelineContext:
    store = Store.open("sqlite://")
    with ctx.store.read() as source, store.read() as target:
        source.connection.driver_connection.backup(target.connection.driver_connection)
    registry = copy.copy(ctx.registry)
    vars(registry).update({name: copy.copy(value) for name, value in vars(ctx.registry).items()})
    return replace(ctx, store=store, registry=registry, rows=rows)


def table(case: Case, ctx: PipelineContext, trials: dict[str, list[Trial]]) -> str:
    days = [day for day in scores.read(ctx.store, ctx.name) if day.is_scored]
    found = incidents.read(ctx.store, ctx.name)
    lines = [
        f"{case.title}. With no fault added: {len(found)} incidents; "
        f"{sum(day.over_limit for day in days)} of {len(days)} days over the limit.",
        *(f"- {one.opened} {one.cause}: {one.evidence}" for one in found),
        "",
        "| Fault | Trials | Incident | Right cause, of those | Over the limit |",
        "|---|---|---|---|---|",
    ]
    for name, some in trials.items():
        caught = sum(trial.caught for trial in some)
        right = sum(trial.right_cause for trial in some) / max(caught, 1)
        over = sum(trial.over_limit for trial in some) / len(some)
        lines.append(f"| {name} | {len(some)} | {caught / len(some):.0%} | {right:.0%} | {over:.0%} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--dates", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            case = CASES[name](Path(folder))
            print(table(case, *run(case, Path(folder), options.dates, options.seed)), end="\n\n", flush=True)


if __name__ == "__main__":
    main()
