"""Finds the column that says when each row's label is final, for `source.label_due`."""

from datetime import UTC, datetime
from itertools import product

import numpy as np

from lastgood.errors import UsageError
from lastgood.init.axes import Clock, read_clock
from lastgood.init.choice import Choice
from lastgood.init.sample import MOSTLY, Sample, looks_like_a_date
from lastgood.pipeline.source import Source
from lastgood.sources.times import NEVER
from lastgood_core.arrays import Ints
from lastgood_core.calendar import day_number

NONE = "none"
FEWEST_ROWS = 20
"""With fewer rows whose date is still to come, or has passed, their labels show nothing."""
FEWEST_PASSED = 0.2
"""A date that has passed for a smaller share of the rows may be a card's expiry, so those rows must have labels."""
FEWEST_WAITING = 1 / 3
"""The share of the open rows that have no label. The others may have had their outcome early."""
OPEN_AMONG_WAITING = 0.75
"""The share of the rows without a label that are open. It leaves room for an arrival that stands for a check-out."""


def find_due_date(sample: Sample, clock: Clock | None, target: str, source: Source) -> tuple[str | None, list[Choice]]:
    """Find the date column that says when each row's label is final: the latest that explains the missing labels.

    Returns its name or None, and a question for the user if some column might be it but none clearly is.
    """
    if source.label_due and source.label_due != NONE:
        if not clock:
            raise UsageError("--label-due is for rows that have a time and are predicted one by one.")
        return sample.spelled(sample.find("--label-due", source.label_due)), []
    if source.label_due or not clock:
        return None, []
    waiting, dates = sample.frame[target].isna().to_numpy(), _later_dates(sample, clock, target)
    # The file was exported just after its newest row or, if rows have stopped coming as in a closed cohort, today.
    exported = clock.days.max(), day_number(datetime.now(UTC).date()) - 1
    options: dict[str, None] = {}
    for name, day in product(sorted(dates, key=lambda name: -np.maximum(dates[name], clock.days).mean()), exported):
        is_open = dates[name] > day
        if min(is_open.sum(), (~is_open).sum()) < FEWEST_ROWS:
            continue
        is_telling = (~is_open).mean() >= FEWEST_PASSED or (~waiting)[~is_open].mean() >= MOSTLY
        if is_telling and waiting[is_open].mean() >= FEWEST_WAITING and is_open[waiting].mean() >= OPEN_AMONG_WAITING:
            return sample.spelled(name), []
        options[sample.spelled(name)] = None
    question = f"Is a row's {sample.spelled(target)} final only once one of its dates has passed?"
    return None, [Choice("--label-due", question, [NONE, *options])] if options else []


def _later_dates(sample: Sample, clock: Clock, target: str) -> dict[str, Ints]:
    """By name, the day numbers of each column of dates that mostly fall on or after the rows' own time."""
    found = {}
    for name in sample.frame:
        if name in (target, *clock.columns) or not looks_like_a_date(sample, name):
            continue
        try:
            # Ingest applies `source.time_format` to the rows' own time alone.
            other = read_clock(
                sample, [name], clock.source.model_copy(update={"time_format": None, "time_marks": None})
            )
        except UsageError:
            continue
        if other and not other.time_format and (other.days >= clock.days)[other.days != NEVER].mean() >= MOSTLY:
            found[name] = other.days
    return found
