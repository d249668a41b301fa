"""Classifiers with late labels on two real streams: their error, its estimate, and how soon faults are caught.

python -m benchmarks.streams [--cases electricity employment million] [--dates 20] [--days N] [--retrain-weeks 1]

One clean replay is run. On each seeded date its store and registry are copied, and each fault is run from the copy.
`--days` cuts the replay short, and `--retrain-weeks` retrains less often than the default, to save time.
"""

import argparse
import random
import tempfile
import time
from calendar import SUNDAY
from collections import defaultdict
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.alerts import branch
from benchmarks.cases import real_data
from benchmarks.measure import NAME, print_header, print_row, write_pipeline
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.replay import in_memory, on_morning_of
from lastgood.steps.daily.runs import run_of
from lastgood.steps.daily.score import score
from lastgood.steps.ingest import ingest
from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.train.retrain import retrain
from lastgood.store.monitoring import incidents, scores
from lastgood_core.calendar import DAY
from lastgood_training.dataset import MemoryDataset
from lastgood_training.problems import problem_of

# A feature is important when it holds this share of production's importance.
IMPORTANT = 0.05
MOST_CODES = 30
RETRAINS_ON_FLIPPED_LABELS = 3


@dataclass(frozen=True)
class Stream:
    file: str
    target: str
    delay: str
    first: date
    last: date


STREAMS = {
    "electricity": Stream("streams/elec.csv.gz", "up", "7d", date(1998, 1, 4), date(1998, 12, 5)),
    "employment": Stream("streams/employment.csv.gz", "employed", "30d", date(2016, 1, 1), date(2018, 12, 31)),
}


def swap_commonest(column: pd.Series) -> pd.Series:
    one, other = column.value_counts().index[:2]
    return column.replace({one: other, other: one})


FAULTS = {
    "Rescaled by 10": lambda column: column * 10,
    "Frozen": lambda column: column.iloc[0],
    "Emptied": lambda column: np.nan,
    "Two commonest codes swapped": swap_commonest,
}


def published(folder: Path, path: str, target: str, delay: str, features: list[str]) -> PipelineContext:
    source = {"path": path, "time": "time", "key": "id", "delay": delay}
    write_pipeline(
        folder, {"source": source, "model": {"target": target, "features": features, "task": "classification"}}
    )
    ctx = PipelineContext.open(Home(folder), load(Home(folder), NAME))
    ingest(ctx)
    return ctx


def run(stream: Stream, folder: Path, dates: int, weeks: int) -> tuple[PipelineContext, dict[str, list[bool]]]:
    path = real_data(stream.file)
    features = [name for name in pd.read_csv(path, nrows=0) if name not in ("id", "time", stream.target)]
    ctx = in_memory(published(folder, path, stream.target, stream.delay, features), stream.last)
    days, chance, trials = ctx.calendar.periods(stream.first, stream.last), random.Random(0), defaultdict(list)
    starts = chance.sample(days[ctx.calendar.gap + 1 : -2], dates)
    retrain_days = [stream.first, *[day for day in days[1:] if day.weekday() == SUNDAY][weeks - 1 :: weeks]]
    for day in ctx.calendar.periods(stream.first, ctx.calendar.due_day(stream.last)):
        morning = on_morning_of(ctx, day)
        if day in starts:
            _try_faults(morning, chance, trials)
        _score_due(morning)
        if day in retrain_days:
            retrain(morning, day)
        if day <= stream.last:
            run_of(morning).issue(resolve_production(morning), day)
    return ctx, trials


def _score_due(ctx: PipelineContext) -> None:
    score(ctx, resolve_production(ctx), run_of(ctx).periods())


def _broken(clean: PipelineContext, first: date, last: date, name: str, fault) -> PipelineContext:
    rows = clean.rows.read(last=clean.today + 2 * DAY)
    hit = (rows["time"] >= str(first)) & (rows["time"] < str(last + DAY))
    rows.loc[hit, name] = fault(rows.loc[hit, name])
    return branch(clean, MemoryDataset(rows, clean.settings.target))


def _causes(ctx: PipelineContext, since: date) -> set[str]:
    return {one.cause for one in incidents.read(ctx.store, ctx.name) if one.opened >= since}


def _try_faults(clean: PipelineContext, chance: random.Random, trials: dict[str, list[bool]]) -> None:
    start, serving, target = clean.today, resolve_production(clean), clean.settings.target
    important = [name for name, share in serving.loaded.model.metadata.importance.items() if share >= IMPORTANT]
    recent = clean.rows.read(start - 28 * DAY, start)
    codes = [name for name in important if recent[name].nunique() <= MOST_CODES]
    for title, fault in FAULTS.items():
        if names := codes if fault is swap_commonest else important:
            ctx = _broken(clean, start, start + DAY, name := chance.choice(names), fault)
            run_of(on_morning_of(ctx, start + 2 * DAY)).issue(serving, start + 2 * DAY)
            trials[title].append(caught := bool(_causes(ctx, start)))
            if not caught:
                print(f"Missed: {title.lower()}, {name}, {start}", flush=True)
    due = clean.calendar.to_score(start)
    _score_due(ctx := _broken(clean, due, due, target, lambda labels: 1 - labels))
    trials["Labels flipped, caught on the day that they arrive"].append("labels_flipped" in _causes(ctx, due))
    if len(refused := trials["A week of flipped labels, retrain refused"]) < RETRAINS_ON_FLIPPED_LABELS:
        ctx = _broken(clean, due - 6 * DAY, due, target, lambda labels: 1 - labels)
        refused.append(retrain(ctx, start).decision.outcome == "refused")


def report(stream: Stream, ctx: PipelineContext, trials: dict[str, list[bool]]) -> None:
    scored = [one for one in scores.read(ctx.store, ctx.name, stream.first, stream.last) if one.is_scored]
    overall, days = run_of(ctx).overall(scored), pd.DataFrame([one.as_json() for one in scored])
    days["margin"] = (days["estimated_accuracy_high"] - days["estimated_accuracy_low"]) / 2
    weighted = days[["accuracy", "estimated_accuracy", "margin"]].mul(days["rows"], axis=0)
    months = weighted.assign(rows=days["rows"], margin=weighted["margin"] ** 2)
    months = months.groupby([f"{day:%Y-%m}" for day in days["day"]]).sum()
    misses = (months["accuracy"] - months["estimated_accuracy"]).abs()
    found = [one for one in incidents.read(ctx.store, ctx.name) if one.opened >= stream.first]
    print_header(f"{stream.file}, {stream.first} to {stream.last}", "Value")
    print_row("Log loss", f"{overall['log_loss']:.4f}")
    print_row("ROC AUC", f"{overall['roc_auc']:.3f}")
    print_row("Monthly accuracy, mean miss of the estimate", f"{(misses / months['rows']).mean():.4f}")
    print_row(
        "Months inside the 90% band of accuracy", f"{(misses <= np.sqrt(months['margin'])).sum()} of {len(months)}"
    )
    for name in ("accuracy", "log_loss"):
        inside = days[name].between(days[f"estimated_{name}_low"], days[f"estimated_{name}_high"])
        print_row(f"Days inside the 90% band of {name}", f"{inside.mean():.1%}")
    print_row("Incidents with no fault added", f"{len(found)} in {len(days)} days")
    for title, caught in trials.items():
        print_row(title, f"{sum(caught)} of {len(caught)}")
    print("", *(f"- {one.opened} {one.cause}: {one.evidence}" for one in found), sep="\n")


def million(folder: Path) -> None:
    """One day of a million rows, drawn from Employment, after ten weeks of its own."""
    rows = pd.read_csv(real_data(STREAMS["employment"].file), parse_dates=["time"])
    day = date(2015, 3, 12)
    new = rows.sample(1_000_000, replace=True, random_state=0).assign(time=pd.Timestamp(day), employed=np.nan)
    rows = pd.concat([rows[rows["time"] < str(day)], new])
    rows.assign(id=np.arange(len(rows))).to_parquet(folder / "rows.parquet", index=False)
    features = [name for name in rows if name not in ("id", "time", "employed")]
    ctx = published(folder, "rows.parquet", "employed", "0d", features)
    retrain(on_morning_of(ctx, day - DAY), day - DAY)
    serving = resolve_production(ctx)
    run_of(on_morning_of(ctx, day)).issue(serving, day - DAY)
    run_of(on_morning_of(ctx, day)).score(serving, [day - DAY], ctx.revisions())
    model, start = serving.loaded.model, time.process_time()
    fresh = ctx.rows.read(day, day)
    model.fits[0].predict(fresh, problem_of(ctx.settings).query(fresh, np.ones(len(fresh), dtype=bool)))
    bare, start = time.process_time() - start, time.process_time()
    issued = run_of(on_morning_of(ctx, day + DAY)).issue(serving, None)
    whole = time.process_time() - start
    print_header(f"{len(issued.rows):,} new rows", "CPU s", "Ratio")
    print_row("Read, and given to the bare estimator", f"{bare:.2f}", "1.00")
    print_row("Predicted, checked and stored", f"{whole:.2f}", f"{whole / bare:.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=[*STREAMS, "million"], default=[*STREAMS, "million"])
    parser.add_argument("--dates", type=int, default=20)
    parser.add_argument("--days", type=int)
    parser.add_argument("--retrain-weeks", type=int, default=1)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            if stream := STREAMS.get(name):
                last = min(stream.last, stream.first + (options.days - 1) * DAY) if options.days else stream.last
                stream = replace(stream, last=last)
                report(stream, *run(stream, Path(folder), options.dates, options.retrain_weeks))
            else:
                million(Path(folder))


if __name__ == "__main__":
    main()
