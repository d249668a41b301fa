"""How often a fault in one series among many opens an incident within three days, by the size of the series.

python -m benchmarks.among_many [--cases stations small-stations retail destinations carriers m5] [--seed 2] [--dates 7]

One version is trained and forecasts each day from the day before, with and without each fault. The alarm then judges
the measures directly, without a store. A series' forecast does not depend on the others' targets, so one forecast with
every series struck serves all the trials of a date. A trial strikes one series in twenty, and each is struck once.
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.cases import Case, departures, m5, retail, stations
from benchmarks.measure import NAME, write_pipeline
from lastgood.context import PipelineContext
from lastgood.home import Home
from lastgood.pipeline.load import load
from lastgood.replay import in_memory, on_morning_of
from lastgood.steps.ingest import ingest
from lastgood.steps.predict import predict_due
from lastgood.steps.release.aliases import resolve_production
from lastgood.steps.train.retrain import retrain
from lastgood_core.calendar import day_number
from lastgood_core.settings import TIME, Settings
from lastgood_scoring.detectors import judge_errors
from lastgood_scoring.episodes import episodes
from lastgood_scoring.findings import Finding
from lastgood_scoring.measures import Matched, from_holdout, joined, measure
from lastgood_scoring.record import MeasureHistory
from lastgood_training.dataset import MemoryDataset
from lastgood_training.metadata import Grid

CASES: dict[str, Callable[[Path, int], Case]] = {
    "stations": lambda folder, seed: stations(folder, seed, weeks=30),
    "small-stations": lambda folder, seed: stations(folder, seed + 1, size=0.25, weeks=30),
    "retail": retail,
    "destinations": lambda folder, _: departures(folder, "dest", "destinations"),
    "carriers": lambda folder, _: departures(folder, "carrier", "carriers"),
    "m5": lambda folder, _: m5(folder),
}
FAULTS = ("Targets halved", "Shifted 1 hour")
DAYS, GROUPS = 3, 20
SIZES = (10, 20, 40, 80, 160)
# The bound allows a false alarm on one of a trial's days this often: one a month among 200 series.
FALSE_ALARMS = DAYS / (30 * 200)


@dataclass(frozen=True)
class Forecasts:
    settings: Settings
    grid: Grid
    days: list[date]
    holdout: Matched
    clean: Matched
    faulty: dict[tuple[str, date], Matched]
    """By fault and first day: the trial's days, with every series struck."""

    def history(self, *parts: Matched) -> MeasureHistory:
        return MeasureHistory.of(joined(*(measure(part, self.grid, by_series=True) for part in parts)), self.settings)


def forecast(case: Case, folder: Path, dates: int) -> Forecasts:
    write_pipeline(folder, case.document)
    real = PipelineContext.open(Home(folder), load(Home(folder), NAME))
    ingest(real)
    ctx, days = in_memory(real, case.last), real.calendar.periods(case.first, case.last)
    settings, rows, morning = ctx.settings, ctx.rows.read(), on_morning_of(ctx, case.first)
    retrain(morning, case.first)
    loaded = resolve_production(morning).loaded
    grid = loaded.model.metadata.parts[0].grid

    def matched(rows: pd.DataFrame, days: list[date]) -> Matched:
        said = predict_due(ctx, loaded, days, 1, MemoryDataset(rows, settings.target))
        actuals = rows.rename(columns={settings.series: "series", settings.target: "actual"})
        return from_holdout(said.merge(actuals[[TIME, "series", "actual"]].dropna()), settings.timezone, grid)

    # The dates are evenly spaced, by a step that visits every weekday.
    step = (len(days) - DAYS) // dates
    step -= step % 7 == 0
    faulty = {
        (fault.name, days[first]): matched(fault.applied(rows, days[first]), days[first : first + DAYS])
        for fault in case.faults
        if fault.name in FAULTS
        for first in range(step, step * dates + 1, step)
    }
    holdout = from_holdout(ctx.registry.holdout(loaded.ref.run_id), settings.timezone, grid)
    return Forecasts(settings, grid, days, holdout, matched(rows, days), faulty)


def judged(history: MeasureHistory, days: list[date], earlier: list[Finding]) -> list[Finding]:
    found: list[Finding] = []
    for day in days:
        found += judge_errors(history, day, [*earlier, *found])
    return found


def trials(forecasts: Forecasts, history: MeasureHistory, clean: list[Finding]) -> dict[str, pd.DataFrame]:
    """By fault, a row for each date and series of `SIZES[0]` or more a day: its size, and whether it was caught."""
    sizes = np.nanmean(history["actual"] * history["rows"], axis=0)
    columns = [column for column in np.argsort(sizes) if column and sizes[column] >= SIZES[0]]
    results = defaultdict(list)
    for (fault, start), matched in forecasts.faulty.items():
        days, faulty = forecasts.days[forecasts.days.index(start) :][:DAYS], forecasts.history(matched)
        sound, earlier = history.up_to(day_number(days[-1])), [one for one in clean if one.day < start]
        for group in range(min(GROUPS, len(columns))):
            struck, values = columns[group::GROUPS], sound.values.copy()
            values[:, -DAYS:, struck] = faulty.values[:, :, struck]
            found = judged(replace(sound, values=values), days, earlier)
            named = {name for finding in found if finding.opens for name in finding.subjects}
            results[fault] += [(sizes[column], history.names[column] in named) for column in struck]
    return {fault: pd.DataFrame(rows, columns=["size", "caught"]) for fault, rows in results.items()}


def best_possible(forecasts: Forecasts, fault: str, size: float) -> float:
    """The Neyman-Pearson bound: the power of the likelihood ratio test on Poisson counts of the average pattern.

    That test knows the true rates, the fault and its first day. Its false alarms are found by importance sampling.
    """

    def by_slot(matched: Matched) -> pd.Series:
        return pd.Series(matched.actual).groupby([matched.days, matched.slots]).sum() + 1e-6

    clean, random, powers = by_slot(forecasts.clean), np.random.default_rng(0), []
    scale = size * len(forecasts.days) / clean.sum()
    for (name, _), matched in forecasts.faulty.items():
        if name == fault:
            broken = by_slot(matched) * scale
            sound = clean[broken.index] * scale
            counts = random.poisson(broken, (20_000, len(broken)))
            llr = np.sort(counts @ np.log(broken / sound).to_numpy() - (broken - sound).sum())[::-1]
            powers.append((np.exp(-llr).cumsum() / len(llr) <= FALSE_ALARMS).mean())
    return float(np.mean(powers))


def report(forecasts: Forecasts) -> str:
    history = forecasts.history(forecasts.holdout, forecasts.clean)
    clean = judged(history, forecasts.days, [])
    incidents = [episode.first for episode in episodes(clean, set(forecasts.days))]
    lines = [f"With no fault added: {len(incidents)} incidents in {len(forecasts.days)} days."]
    lines += [f"- {one.cause}: {one.evidence}" for one in incidents]
    for fault, results in trials(forecasts, history, clean).items():
        lines += ["", f"{fault}: {results['caught'].mean():.1%} of {len(results):,} caught.", ""]
        lines += ["| A day, from | Trials | Caught | Bound at the least size | At the mean size |", "|---" * 5 + "|"]
        for band, some in results.groupby(np.digitize(results["size"], SIZES) - 1):
            least, mean = (best_possible(forecasts, fault, size) for size in (SIZES[band], some["size"].mean()))
            lines.append(f"| {SIZES[band]} | {len(some)} | {some['caught'].mean():.0%} | {least:.0%} | {mean:.0%} |")
    return "\n".join(lines)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--dates", type=int, default=7)
    parser.add_argument("--seed", type=int, default=2)
    options = parser.parse_args()
    for name in options.cases:
        with tempfile.TemporaryDirectory() as folder:
            case = CASES[name](Path(folder), options.seed)
            print(f"{case.title}. {report(forecast(case, Path(folder), options.dates))}", end="\n\n", flush=True)


if __name__ == "__main__":
    main()
