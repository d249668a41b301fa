"""The weekly run in one call, for the command line and the replay. The DAG takes the same steps as tasks."""

from dataclasses import asdict, dataclass
from datetime import date
from itertools import count
from typing import Any

import pandas as pd

from lastgood.progress import Progress, silent
from lastgood.site import Site
from lastgood.steps.gate import Verdict, gate
from lastgood.steps.promote import Decision, promote
from lastgood.steps.train import Trained, train
from training.fit import Fit, Fitter, fit
from training.settings import Settings


@dataclass(frozen=True)
class Retrain:
    day: date
    trained: Trained
    verdict: Verdict
    decision: Decision

    def as_json(self) -> dict[str, Any]:
        record = self.trained.record
        return {
            "day": self.day,
            "version": record.version,
            "holdout_mae": record.holdout_mae,
            **({"holdout_f1": record.holdout_f1} if record.holdout_f1 is not None else {}),
            "last_day": record.last_day,
            "promoted": self.decision.fate == "promote",
            "outcome": "promoted" if self.decision.fate == "promote" else self.decision.fate,
            "reason": self.decision.reason,
            "checks": [asdict(check) for check in self.verdict.checks],
            "notes": self.trained.notes,
        }


def retrain(site: Site, day: date, fitter: Fitter = fit, progress: Progress = silent) -> Retrain:
    """The fits are nearly all of the work, so progress counts them, and one more for all the rest."""
    settings, done = site.pipeline.settings, count(1)
    fits = settings.shards * (2 if settings.uses_history else 1)

    def counting(rows: pd.DataFrame, settings: Settings) -> Fit:
        fitted = fitter(rows, settings)
        progress(next(done), fits + 1)
        return fitted

    trained = train(site, day, counting)
    verdict = gate(site, trained.record.version, fitter)
    return Retrain(day, trained, verdict, promote(site, trained.record.version))
