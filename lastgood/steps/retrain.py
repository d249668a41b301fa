"""The weekly run in one call, for the command line and the replay. The DAG takes the same steps as tasks."""

from dataclasses import dataclass
from datetime import date
from itertools import count
from typing import Any

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.progress import Progress, silent
from lastgood.steps.candidates import contexts
from lastgood.steps.gate import Decision, gate, promote
from lastgood.steps.train import Trained, train
from lastgood_training.fitting import Fitter, ShardFit, fit
from lastgood_training.gate.base import CheckResult
from lastgood_training.settings import Settings


@dataclass(frozen=True)
class Retrain:
    day: date
    trained: Trained
    checks: list[CheckResult]
    decision: Decision

    @property
    def version(self) -> int:
        return self.trained.record.version

    @property
    def promoted(self) -> bool:
        return self.decision.outcome == "promote"

    def __str__(self) -> str:
        record = self.trained.record
        through = f", trained through {record.last_day}" if record.last_day else ""
        checks = [f"  {check.label}  {check.sentence}" for check in self.checks]
        headline = f"version {record.version}{f' ({record.candidate})' if record.candidate else ''}"
        return "\n".join(
            [f"{headline}: {record.holdout_text}{through}.", *self.trained.notes, *checks, self.decision.reason]
        )

    def as_json(self) -> dict[str, Any]:
        record = self.trained.record
        return {
            "day": self.day,
            "version": record.version,
            "metric": record.metric,
            "holdout": record.holdout,
            "candidate": record.candidate,
            "holdout_mae": record.holdout_mae,
            **({"holdout_f1": record.holdout_f1} if record.holdout_f1 is not None else {}),
            "last_day": record.last_day,
            "promoted": self.promoted,
            "outcome": "promoted" if self.promoted else self.decision.outcome,
            "reason": self.decision.reason,
            "checks": [check.as_json() for check in self.checks],
            "notes": self.trained.notes,
        }


def retrain(ctx: PipelineContext, day: date, fitter: Fitter = fit, progress: Progress = silent) -> Retrain:
    """The fits are nearly all of the work, so progress counts them, and one more for all the rest."""
    done, fits = count(1), ctx.settings.shards * (1 + max(len(contexts(ctx)), 1))

    def counting(rows: pd.DataFrame, settings: Settings) -> ShardFit:
        fitted = fitter(rows, settings)
        progress(min(next(done), fits), fits + 1)
        return fitted

    trained = train(ctx, day, counting)
    checks = gate(ctx, trained.record.ref, fitter)
    return Retrain(day, trained, checks, promote(ctx, trained.record.ref))
