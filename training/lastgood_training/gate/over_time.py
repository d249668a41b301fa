"""Chooses how to compare the candidate with production where rows have a time, so that like meets like."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace

import numpy as np

from lastgood_core.arrays import Mask
from lastgood_training.dataset import is_known, select
from lastgood_training.gate.base import GateInput
from lastgood_training.gate.comparison import Comparison, NotCompared, continues
from lastgood_training.gate.significance import FEWEST_PAIRS
from lastgood_training.grid import periods_of
from lastgood_training.model import TrainedModel
from lastgood_training.recipes import recipe_of
from lastgood_training.stacking import fit_like
from lastgood_training.table import FINAL_DAY, TrainingTable

UNSEEN = "that neither has seen"
BEFORE_HOLDOUT = "of the holdout, both fitted before it"


@dataclass(frozen=True)
class ComparisonOverTime(ABC):
    """Compares a candidate with production fairly on data with times: either both are fitted up to the same day, or
    neither has seen the periods that they are compared on."""

    given: GateInput
    production: TrainedModel

    @classmethod
    def compare(cls, given: GateInput, production: TrainedModel) -> Comparison | NotCompared:
        self, settings, ours, theirs = cls(given, production), given.settings, given.metadata, production.metadata
        assert theirs.fit_through and ours.holdout_first and ours.last_day
        calendar, periods = settings.calendar, periods_of(given.recent, settings)
        cut_off, first, last = map(calendar.number, (theirs.fit_through, ours.holdout_first, ours.last_day))
        held = (periods >= first) & (periods <= last)
        unseen = held & (periods > cut_off)

        changed = settings != theirs.settings
        needed = self.periods_for_new_settings() if changed and cut_off >= first else FEWEST_PAIRS
        if len(np.unique(periods[unseen])) < needed:
            if given.adopted:
                return self.on_whole_holdout(held)
            if changed:
                return self.both_before_holdout()
            too_few = f"It has production's settings, and there are too few new {settings.period}s to compare on."
            return self.with_newer_data() or NotCompared(too_few)
        if cut_off < first or not recipe_of(settings).refits:
            return self.on_holdout(unseen)

        # Production has seen most of the holdout, and the holdout fit is months staler: so fit at production's cut-off.
        if needless := self.with_newer_data():
            return needless
        refitted = fit_like(ours, self.at_cut_off(), given.fitter)
        return self.against_production(refitted, unseen, f"after {theirs.fit_through}, both fitted up to then")

    def at_cut_off(self) -> TrainingTable:
        """The rows up to production's last period, without those whose labels have fallen due since its fit."""
        settings, theirs = self.given.settings, self.production.metadata
        assert theirs.fit_through
        table = self.given.table.until(settings.calendar.end(theirs.fit_through), settings)
        if FINAL_DAY not in table.rows:
            return table
        # Its last row does not say on which day it was trained, but the number of its labels does.
        final = table.rows[FINAL_DAY].to_numpy()
        learned = np.sort(final[is_known(table.rows, settings)])[: theirs.rows]
        return replace(table, rows=select(table.rows, final <= learned[-1])) if len(learned) else table

    def with_newer_data(self) -> NotCompared | None:
        """A result saying that no comparison is needed, if the candidate is production with newer rows. Else None."""
        if not continues(self.given.settings, self.production.metadata, self.at_cut_off()):
            return None
        same = f"the settings and the rows up to {self.production.metadata.fit_through} are the same"
        return NotCompared(f"It is production with newer data: {same}.", needless=True)

    @abstractmethod
    def periods_for_new_settings(self) -> int:
        """How many periods since production's fit it takes to judge a change of settings on them."""

    @abstractmethod
    def both_before_holdout(self) -> Comparison | NotCompared:
        """Compare the candidate's settings and production's on the holdout, both fitted before it."""

    @abstractmethod
    def on_holdout(self, unseen: Mask) -> Comparison | NotCompared:
        """Compare the candidate, as fitted before its holdout, with production on the rows that neither has seen."""

    @abstractmethod
    def on_whole_holdout(self, held: Mask) -> Comparison | NotCompared:
        """Compare the candidate, fitted before its holdout, with production on all of it, seen by production or not."""

    @abstractmethod
    def against_production(self, model: TrainedModel, unseen: Mask, which: str) -> Comparison | NotCompared:
        """Compare `model` with production on the `unseen` rows, which `which` describes."""
