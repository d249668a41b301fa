"""The candidate's holdout errors beside those that production stored of its own. Neither model is run."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.settings import TIME, Exclusion, Settings
from lastgood_training.gate.base import GateInput
from lastgood_training.gate.comparison import quantity, shared_leads
from lastgood_training.gate.significance import fit_noise, is_worse, losses, overlap
from lastgood_training.grid import first_days, periods_of
from lastgood_training.metadata import ModelMetadata
from lastgood_training.metrics import METRICS

# Two holdouts come from two fits, so they differ by more than two models on the same rows do.
_MARGIN = 0.1
_FEWEST_SHARED = {"day": 7, "week": 5, "month": 4, "quarter": 3}
_STANDARD_ERRORS = 1.645  # a one-sided test at 5%


@dataclass(frozen=True)
class StoredComparison:
    """The candidate's holdout error beside the one that production stored when it was trained."""

    label: str
    value: float
    production_value: float
    worse: bool
    """Whether the candidate is worse by a margin that matters, and beyond noise."""


def compare_stored(given: GateInput) -> StoredComparison | None:
    """Compare the two versions' own holdout errors, by period if those were stored. None if they are too unlike."""
    assert given.production is not None
    production, holdout = given.production.metadata, given.candidate.holdout
    # An adopted model's baseline may be a stand-in's, or come from rows that it learned.
    if given.adopted or quantity(given.metadata) != quantity(production):
        return None
    if production.holdout_days:
        shared = shared_holdout_errors(given)
        return shared and StoredComparison("MAE", shared[0].mean(), shared[1].mean(), has_more_error(given, *shared))
    name = next((name for name in ("mae", "log_loss") if f"holdout_{name}" in production.metrics), None)
    if name is None:
        return None
    ours, stored = losses(holdout, name), production.metrics[f"holdout_{name}"]
    standard_error = ours.std() * np.sqrt(1 / len(ours) + 1 / (production.holdout_rows or len(ours)))
    worse = ours.mean() - stored > max(_MARGIN * stored, _STANDARD_ERRORS * standard_error)
    return StoredComparison(METRICS[name].label, ours.mean(), stored, worse)


def has_more_error(given: GateInput, errors: Floats, rival_errors: Floats) -> bool:
    """Whether the candidate's errors by period are clearly above production's, by a margin and beyond noise."""
    settings, holdout = given.settings, given.candidate.holdout
    rows = len(errors) * len(holdout.drop_duplicates([TIME, "series"])) / len(given.metadata.holdout_by_day())
    return is_worse(errors, rival_errors, max(_MARGIN, fit_noise(rows, settings)), overlap(settings))


def shared_holdout_errors(given: GateInput) -> tuple[Floats, Floats] | None:
    """Each holdout's MAE by period, on the periods and leads that both have. None if they are too unlike."""
    assert given.production is not None
    candidate, production = given.metadata, given.production.metadata
    is_alike = quantity(candidate) == quantity(production) and shared_leads(candidate.settings, production.settings)
    if given.adopted or not is_alike:
        return None
    ours, theirs = _at_shared_leads(given, production), production.holdout_by_day()
    shared = ours.index.intersection(theirs.index)
    if len(shared) < _FEWEST_SHARED[candidate.settings.period] or not theirs.loc[shared, "level"].any():
        return None
    # A longer holdout has a staler fit, which is worse for that reason alone. A new time zone may add a day.
    if candidate.holdout_by_day().index[0] < theirs.index[0] - 1:
        return None
    ours, theirs = ours.loc[shared], theirs.loc[shared]
    # Other series have errors of another size. Targets restated in another unit get no such allowance.
    scale = (ours["level"] / theirs["level"]).median() if _series_mix(candidate) != _series_mix(production) else 1.0
    return ours["mae"].to_numpy(), theirs["mae"].to_numpy() * scale * _lead_factor(production, candidate.settings)


def _at_shared_leads(given: GateInput, production: ModelMetadata) -> pd.DataFrame:
    settings, holdout = given.settings, given.candidate.holdout
    leads = shared_leads(settings, production.settings)
    if len(leads) == settings.horizon:
        return given.metadata.holdout_by_day()
    holdout = holdout[holdout["lead"].isin(leads)]
    sizes = pd.DataFrame({"mae": holdout["prediction"] - holdout["actual"], "level": holdout["actual"]}).abs()
    return sizes.groupby(first_days(periods_of(holdout, settings), settings.calendar)).mean()


def _lead_factor(production: ModelMetadata, settings: Settings) -> float:
    """Production's MAE at the shared leads, as a share of its MAE over its whole horizon."""
    leads, by_lead = shared_leads(production.settings, settings), production.lead_mae[: production.settings.horizon]
    return sum(by_lead[lead - 1] for lead in leads) / len(leads) / (sum(by_lead) / len(by_lead)) if any(by_lead) else 1


def _series_mix(metadata: ModelMetadata) -> tuple[set[str], list[Exclusion], str | None]:
    settings = metadata.settings
    return metadata.live_series, [outage for outage in settings.exclude if outage.series], settings.available
