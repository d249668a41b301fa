"""What only the Python API returns: the scores of a daily run, and the plot of a forecast."""

from collections.abc import Iterable
from datetime import date
from html import escape
from typing import TYPE_CHECKING, Any

import pandas as pd

from lastgood.console.forecast import ForecastReader, Subject
from lastgood.context import PipelineContext
from lastgood.display import finish_time_plot, titled_axes
from lastgood.errors import LastgoodError, UsageError
from lastgood.redaction import without_secrets
from lastgood.store.monitoring.scores import DayScore
from lastgood_training.metrics import METRICS

if TYPE_CHECKING:
    from matplotlib.axes import Axes

SHOWN_COLUMNS = ["day", "status", "version", "metric", "value", "limit", "rows", "note"]
COLOURS = {"actual": "0.15", "forecast": "tab:blue", "second": "tab:cyan", "final": "tab:orange"}
MOST_MATCHES_NAMED = 5


class Scores(list[DayScore]):
    """A list with the score of each period of a daily run. It is empty for a table without a time."""

    halts: list[str]
    """A message for each halted delivery, whose rows the run went on without."""
    issued: str
    """A sentence on the predictions that the run issued."""
    earlier_incidents: list[DayScore]
    """The earlier periods of an incident that the run scored besides its own, as after a correction."""

    def __init__(
        self, scores: Iterable[DayScore], halts: list[str], issued: str, earlier_incidents: Iterable[DayScore] = ()
    ) -> None:
        super().__init__(scores)
        self.halts = halts
        self.issued = issued
        self.earlier_incidents = list(earlier_incidents)

    def to_frame(self) -> pd.DataFrame:
        """Return a row for each period, with the columns of `table("scores")`."""
        return pd.DataFrame([one.as_json() for one in self], columns=None if self else SHOWN_COLUMNS)

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Plot each period's metric against its limit, and mark the incidents."""
        if not self:
            raise UsageError("This run scored no period, so there is nothing to plot.")
        rows = self.to_frame().set_index("day")
        rows = rows.astype({"value": float, "limit": float}).set_axis(pd.to_datetime(rows.index))
        label = METRICS[self[-1].metric].label
        ax = titled_axes(ax, f"{label} of each period")
        ax.plot(rows["value"], ".-", label=label)
        ax.plot(rows["limit"], "--", color="0.5", label="limit")
        if len(incidents := rows[rows["status"] == "incident"]):
            ax.plot(incidents["value"], "o", color="tab:red", label="incident")
        return finish_time_plot(ax)

    def __str__(self) -> str:
        return "\n".join([*self.halts, *(one.sentence for one in (*self.earlier_incidents, *self)), self.issued])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(without_secrets(str(self)))

    def _repr_html_(self) -> str:
        halts = "".join(f"<p><b>Halted:</b> {escape(without_secrets(text))}</p>" for text in self.halts)
        earlier = "".join(f"<p>{escape(without_secrets(one.sentence))}</p>" for one in self.earlier_incidents)
        rows = self.to_frame()[SHOWN_COLUMNS].assign(note=[without_secrets(one.note) for one in self])
        table = rows.to_html(index=False, max_rows=pd.get_option("display.max_rows"), float_format="{:.4g}".format)
        return f"{halts}{earlier}{table if self else ''}<p>{escape(without_secrets(self.issued))}</p>"


def plot_forecast(
    ctx: PipelineContext, series: str, first: date | None, last: date | None, ax: "Axes | None"
) -> "Axes":
    """Draw the chart of the console's Forecast tab with Matplotlib."""
    if not ctx.pipeline.makes_forecasts:
        raise UsageError(f"{ctx.name} makes no forecasts to plot. `score(date, to).plot()` shows a model's errors.")
    reader = ForecastReader(ctx)
    chart = reader.curve(_subject(reader, series), *reader.range(first, last)).chart
    if chart is None:
        raise LastgoodError(f"{ctx.name} has neither actuals nor a forecast for those days.")
    times = pd.to_datetime(chart.x, unit="s", utc=True)
    values = {line.style: pd.Series(line.values, dtype=float).to_numpy() for line in chart.lines}
    ax = titled_axes(ax, chart.title)
    for line in chart.lines:
        if line.style == "lower":
            ax.fill_between(times, values["lower"], values["upper"], alpha=0.2, linewidth=0, label=line.label)
        elif line.style in COLOURS:
            ax.plot(times, values[line.style], ".-", color=COLOURS[line.style], lw=1.2, ms=2, label=line.label)
    return finish_time_plot(ax, chart.zone)


def _subject(reader: ForecastReader, series: str) -> Subject:
    if not series:
        return next(iter([*reader.totals, *map(Subject, reader.names)]), Subject())
    matches = reader.search(series)
    if len(exact := [one for one in matches if one.name == series] or matches) == 1:
        return exact[0]
    named = ", ".join(one.label for one in matches[:MOST_MATCHES_NAMED])
    found = f"matches {len(matches):,} series and totals, such as {named}" if matches else "is no series or total"
    raise UsageError(f"`{series[:100]}` {found}. Give the name of one.")
