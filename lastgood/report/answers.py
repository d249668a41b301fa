"""The answers at the top of the page, and the series that do worst."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date
from typing import Literal

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.store import versions
from lastgood.store.incidents import Incident
from lastgood.store.ledger import Ledger
from lastgood.store.scores import DayScore
from lastgood_scoring.measures import Measures
from lastgood_training.arrays import figure
from lastgood_training.calendar import DAY
from lastgood_training.settings import TIME

SERIES_SHOWN = 10


@dataclass(frozen=True)
class Answer:
    headline: str
    details: list[str]
    tone: Literal["good", "watch", "bad", "plain"] = "plain"


@dataclass(frozen=True)
class SeriesRow:
    name: str
    mae: float
    actual: float
    predicted: float


def health(days: Sequence[DayScore], incidents: Sequence[Incident], waiting: Sequence[str], *, scored: bool) -> Answer:
    last = next((day for day in reversed(days) if day.mae is not None), None)
    details = []
    if last and last.mae is not None:
        limit = "" if last.limit is None else f"; limit {figure(last.limit)}"
        details.append(f"MAE {figure(last.mae)} on {last.day}{limit}.")
        month = [day for day in days if day.rows and day.day > last.day - 28 * DAY]
        share = sum(day.covered for day in month) / sum(day.rows for day in month)
        details.append(f"{share:.0%} of recent rows fell inside the 90% interval.")
    if unclosed := [incident for incident in incidents if incident.closed is None]:
        count = "An incident is open" if len(unclosed) == 1 else f"{len(unclosed)} incidents are open"
        return Answer(count, [f"Since {unclosed[0].opened}: {unclosed[0].cause.replace('_', ' ')}.", *details], "bad")
    if waiting:
        return Answer("Needs a person", details, "watch")
    if not scored:
        return Answer("Nothing needs a person", [], "good")
    if last is None:
        return Answer("Too early to say", ["No day has been scored yet."])
    return (
        Answer("Healthy, with a warning", details, "watch") if last.over_limit else Answer("Healthy", details, "good")
    )


def what_serves(ctx: PipelineContext, book: Ledger) -> Answer:
    if ctx.pipeline.model is None:
        return Answer("No model", ["This pipeline only takes in data."])
    if book.current is None:
        return Answer("Nothing yet", [f"Run `lastgood train {ctx.name}`."])
    details = [f"Production since {book.moves[-1].moved_at.astimezone(ctx.pipeline.zone):%Y-%m-%d %H:%M}."]
    if record := versions.get(ctx.store, ctx.name, book.current):
        if record.last_day:
            details.append(f"Trained through {record.last_day}.")
        details.append(f"Measured at {record.holdout_text}.")
    if book.held:
        return Answer(f"Version {book.current.version}, held", details, "watch")
    return Answer(f"Version {book.current.version}", details)


def what_comes(ctx: PipelineContext, forecast: pd.DataFrame, day: date | None) -> Answer:
    rows = forecast[forecast["day"] == day]
    if day is None or rows.empty:
        return Answer("No forecast yet", [f"The daily run issues one, and so does `lastgood forecast {ctx.name}`."])
    totals = rows.groupby(TIME)["prediction"].sum()
    series = rows["series"].nunique()
    over = f" over {series:,} series" if series > 1 else ""
    # A sum means nothing for a level that can be negative, such as a temperature.
    headline = f"{figure(totals.sum())} in all" if totals.min() >= 0 else f"{figure(totals.mean())} on average"
    details = [f"{ctx.settings.target}{over} on {day:%A} {day}, from version {rows['version'].iloc[0]}."]
    if len(totals) > 1:
        details.append(f"Peak of {figure(totals.max())} at {totals.idxmax():%H:%M}.")
    if not rows["with_features"].all():
        details.append("Made without some of the day's features.")
    if day < ctx.today:
        details.append("No later day has a forecast.")
    return Answer(headline, details)


def worst_series(measures: Measures) -> list[SeriesRow]:
    frame = pd.DataFrame({name: measures[name] for name in ("mae", "actual", "predicted")})
    worst = frame.groupby(pd.Series(measures.series, dtype="str")).mean().nlargest(SERIES_SHOWN, "mae")
    return [SeriesRow(*row) for row in worst.itertuples()]
