"""For timed rows: predictions of the candidate's settings and of production's, for rows that neither fit has seen."""

import numpy as np
import pandas as pd

from lastgood_training.arrays import Mask
from lastgood_training.calendar import day_number
from lastgood_training.candidate import Candidate
from lastgood_training.dataset import labels, select
from lastgood_training.encoding import numbers
from lastgood_training.fitting import Fitter, fit_model
from lastgood_training.gate.comparison import Comparison, NotCompared, continues, same_settings, with_newer_data
from lastgood_training.gate.significance import FEWEST_PAIRS
from lastgood_training.grid import days_of
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of
from lastgood_training.problems.timed_rows import at_most
from lastgood_training.recipes import recipe_of
from lastgood_training.settings import TIME

_DAYS_FOR_NEW_SETTINGS = 28


def compare_timed_rows(
    candidate: Candidate, production: TrainedModel, rows: pd.DataFrame, fitter: Fitter
) -> Comparison | NotCompared:
    """The served fit has seen every row, so the candidate's settings are fitted again on fewer."""
    ours, theirs = candidate.model.metadata, production.metadata
    assert ours.fit_through and ours.holdout_first and theirs.fit_through
    settings, days = ours.settings, days_of(rows, ours.settings)
    cut_off, first = day_number(theirs.fit_through), day_number(ours.holdout_first)
    unseen, changed = (days >= first) & (days > cut_off), settings != theirs.settings

    def compared(model: TrainedModel, rival: TrainedModel, chosen: Mask, which: str) -> Comparison:
        return Comparison(predicted(model, rows, chosen), predicted(rival, rows, chosen), which)

    needed = _DAYS_FOR_NEW_SETTINGS if changed and cut_off >= first else FEWEST_PAIRS
    enough = len(np.unique(days[unseen])) >= needed
    if not enough and not changed:
        return same_settings(settings, theirs, rows)
    refits = recipe_of(settings).refits
    if enough and not refits:
        return compared(candidate.model, production, unseen, "that neither has seen")
    if enough and continues(settings, theirs, rows):
        return with_newer_data(theirs)
    if enough and cut_off >= first:
        refitted = fit_model(select(rows, days <= cut_off), settings, fitter)
        return compared(refitted, production, unseen, f"after {theirs.fit_through}, both fitted up to then")
    before = select(rows, ~problem_of(settings).split(rows).rows)
    measured = fit_model(before, settings, fitter) if refits else candidate.model
    rival = production if cut_off < first else fit_model(before, theirs.settings, fitter)
    return compared(measured, rival, days >= first, "of the holdout, both fitted before it")


def predicted(model: TrainedModel, rows: pd.DataFrame, chosen: Mask) -> pd.DataFrame:
    """The model's outputs for the chosen rows, with their `time`, `actual` and position as `row`."""
    settings, chosen = model.metadata.settings, at_most(chosen)
    target = rows[settings.target][chosen]
    actual = labels(target).array if settings.task == "classification" else numbers(target)
    facts = {TIME: rows[TIME].array[chosen], "actual": actual, "row": np.flatnonzero(chosen)}
    return problem_of(settings).answer(model, rows, chosen).assign(**facts)
