"""The weekly run in one call, for the command line and the replay. The DAG takes the same steps as tasks."""

from dataclasses import asdict, dataclass
from datetime import date
from typing import Any

from lastgood.site import Site
from lastgood.steps.gate import Verdict, gate
from lastgood.steps.promote import Decision, promote
from lastgood.steps.train import Trained, train
from training.fit import Fitter, fit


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


def retrain(site: Site, day: date, fitter: Fitter = fit) -> Retrain:
    trained = train(site, day, fitter)
    verdict = gate(site, trained.record.version, fitter)
    return Retrain(day, trained, verdict, promote(site, trained.record.version))
