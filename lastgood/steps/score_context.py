"""What a day is held against: the rows around it, the days before it, and the version before its own."""

from contextlib import suppress
from datetime import date

import numpy as np

from lastgood.days import DAY
from lastgood.errors import LastgoodError
from lastgood.site import Site
from lastgood.steps import versions
from lastgood.steps.aliases import Serving
from lastgood.store import predictions, scores
from lastgood.store.ledger import LedgerEntry
from lastgood.store.scores import DayScore
from lastgood.store.versions import VersionRef
from scoring.findings import Finding
from scoring.measures import Measures, from_holdout, joined, match, measure, on_days
from scoring.record import YARDSTICK_DAYS, Record
from scoring.window import HISTORY_DAYS, Window
from training.check import figure
from training.errors import UnusableRowsError
from training.grid import as_date, day_number

# With this many days to compare with, the holdout is no longer fetched.
ENOUGH_DAYS = 28
JUST_BEFORE = 2 * DAY
# The previous version is worth a rollback when its error is at most this share of production's.
CLEARLY_BETTER = 0.75


def read_window(site: Site, first: date, last: date, *, features: bool = True) -> Window:
    settings = site.pipeline.settings
    columns = [name for name in settings.columns if features or name not in settings.features]
    return Window.of(site.rows.read(first - HISTORY_DAYS * DAY, last, columns), settings, first, last)


def read_record(site: Site, current: Serving, days: list[date], fresh: Measures) -> Record:
    """The days' fresh measures among the stored ones that they are compared with."""
    predicts = versions.predicts(site.pipeline.settings)
    before = scores.measured_days(site.store, site.name, predicts, days[0], YARDSTICK_DAYS)
    if len(before) < ENOUGH_DAYS and len(fresh.days):
        _borrow_holdout(site, current, days[-1])
        before = scores.measured_days(site.store, site.name, predicts, days[0], YARDSTICK_DAYS)
    stored = scores.read_measures(site.store, site.name, predicts, min(before, default=days[0]), days[-1])
    kept = on_days(stored, ~np.isin(stored.days, [day_number(day) for day in days]))
    return Record.of(joined(kept, fresh), site.pipeline.settings)


def about_versions(site: Site, current: Serving, finding: Finding, score: DayScore, window: Window) -> str:
    """Whether production changed just before the day, and whether the version before would have done better."""
    book = current.ledger
    move = next((move for move in reversed(book.moves) if move.after.run_id == score.run_id), None)
    if move is None or move.before is None:
        return f"Version {score.version} has no previous version to compare with."
    changed = _how_recent(site, move, score)
    previous = move.before.version
    if move.before.run_id in book.rolled_back:
        return f"{changed} The version before it, {previous}, was rolled back."
    errors = _errors_of_both(site, move.before, finding, window)
    if errors is None:
        return f"{changed} Version {previous}, which served before, could not be tried on this day."
    own, other, promised = errors
    figures = f"MAE {figure(other)} against {figure(own)}"
    if other >= CLEARLY_BETTER * own or (own <= promised and not finding.subjects):
        return f"{changed} The previous version, {previous}, would not have done clearly better ({figures})."
    way_back = f" To go back: `lastgood rollback {site.name} --to {previous}`." if book.current == move.after else ""
    return f"{changed} The previous version, {previous}, would have done better ({figures}).{way_back}"


def _borrow_holdout(site: Site, current: Serving, last: date) -> None:
    """A new pipeline has no scored days, so those of production's holdout stand in."""
    description = current.loaded.model.description
    grid, first = description.parts[0].grid, description.holdout_first
    if grid is None or first is None or first >= last:
        return
    predicts, run_id = versions.predicts(site.pipeline.settings), current.loaded.ref.run_id
    have = scores.measured_days(site.store, site.name, predicts, date.max, 10 * YARDSTICK_DAYS)
    if first in have:
        return
    # Without the registry the day is still scored, and the next run asks again.
    with suppress(LastgoodError):
        holdout = from_holdout(site.registry.holdout(current.loaded.record.run_id), site.pipeline.source.timezone, grid)
        measured = measure(holdout, grid, by_series=bool(site.pipeline.source.series))
        lacking = on_days(measured, ~np.isin(measured.days, [day_number(day) for day in have]))
        with site.store.write() as connection:
            scores.replace_measures(
                connection, site.name, predicts, run_id, set(map(as_date, lacking.days)), lacking, held_out=True
            )


def _how_recent(site: Site, move: LedgerEntry, score: DayScore) -> str:
    moved = move.moved_at.astimezone(site.pipeline.zone).date()
    if moved > score.day + DAY:
        return f"Version {score.version} became production on {moved}, and forecast this day afterwards."
    if moved >= score.day - JUST_BEFORE:
        return f"Production changed just before: version {score.version} took over on {moved}."
    return f"Production had not changed: version {score.version} has served since {moved}."


def _errors_of_both(site: Site, previous: VersionRef, finding: Finding, window: Window) -> tuple[float, ...] | None:
    """The MAE of the issued forecast and of the previous version's on the finding's series, and its holdout MAE."""
    from training.predict import forecast

    day = finding.day
    wanted = np.zeros((len(window.span), len(window.names)), dtype=bool)
    wanted[window.place(day)] = np.isin(window.names, finding.subjects) if finding.subjects else True
    try:
        loaded = versions.if_usable(site, previous)
        if loaded is None or loaded.record.saw(day):
            return None
        description = loaded.model.description
        rows = site.rows.read(day - description.lookback_days * DAY, day, description.settings.columns)
        other = match(window, forecast(loaded.model, rows, day, day), wanted)
    except (LastgoodError, UnusableRowsError):
        return None
    own = match(window, predictions.read_forecast(site.store, site.pipeline, day, day), wanted)
    if not (len(own.actual) and len(other.actual)):
        return None
    errors = (float(np.abs(rows.actual - rows.prediction).mean()) for rows in (own, other))
    return *errors, loaded.record.holdout_mae or 0
