"""What a comparison of the candidate with production gives, and when the two can be compared."""

from dataclasses import dataclass

import pandas as pd

from lastgood_core.calendar import day_number
from lastgood_core.settings import Settings
from lastgood_training.dataset import is_text
from lastgood_training.fitting import fit_key, fitted_groups
from lastgood_training.grid import days_of
from lastgood_training.metadata import ModelMetadata
from lastgood_training.problems import problem_of
from lastgood_training.table import TrainingTable

# An adopted model cannot be fitted again. Until enough new rows have come, it is met on those that it may have seen.
MAY_HAVE_SEEN = "of the holdout, which production may have learned from"


@dataclass(frozen=True)
class Comparison:
    """The candidate's predictions (`ours`) and production's (`theirs`). Column `row` is a position in the table."""

    ours: pd.DataFrame
    theirs: pd.DataFrame
    which: str
    """Words for the rows that were compared, which end a phrase such as "on the 7 days" or "on the 200 rows"."""


@dataclass(frozen=True)
class NotCompared:
    """Why the candidate was not compared with production."""

    sentence: str
    needless: bool = False
    """Whether there is nothing that a comparison could find. Otherwise it was needed, and could not be made."""


def why_incomparable(candidate: ModelMetadata, production: ModelMetadata, rows: pd.DataFrame) -> str | None:
    """Why the production model cannot be run on the candidate's rows, as a clause such as "whose columns are gone".
    None if it can."""
    ours, theirs = candidate.settings, production.settings
    if quantity(candidate) != quantity(production):
        return "which predicts for other periods or rows"
    if problem_of(ours).has_leads and not shared_leads(ours, theirs):
        return "which forecasts at none of its leads"
    newest = rows[days_of(rows, ours) == day_number(candidate.last_day)] if candidate.last_day else rows
    gone = [name for name in theirs.key if name not in rows]
    for feature in production.parts[0].features:
        column = (rows if feature.optional else newest).get(feature.name)
        retyped = column is not None and is_text(column) != (feature.categories is not None)
        if column is None or retyped or (feature.name not in ours.features and column.isna().all()):
            gone.append(feature.name)
    return f"whose columns are gone: {', '.join(gone)}" if gone else None


def quantity(metadata: ModelMetadata) -> tuple[object, ...]:
    settings = metadata.settings
    return settings.problem, metadata.step_minutes, settings.period, settings.anchor


def continues(settings: Settings, production: ModelMetadata, rows: pd.DataFrame | TrainingTable) -> bool:
    """Whether these settings, on today's rows up to production's last period, would give production's own fit."""
    assert production.fit_through
    seen = TrainingTable.of(rows).until(settings.calendar.end(production.fit_through), settings)
    keys = {fit_key(some, settings) for _, some in fitted_groups(seen, settings)}
    return keys == {part.key for part in production.parts}


def shared_leads(settings: Settings, other: Settings) -> range:
    """The leads at which both forecast from equally old targets, numbered as `settings` numbers them."""
    shift = other.calendar.gap - settings.calendar.gap
    return range(max(1, 1 + shift), min(settings.horizon, other.horizon + shift) + 1)
