"""A retrain in one process: the work of each stage of `sequences.RETRAIN`, and its result."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import date
from itertools import count
from typing import Any

import pandas as pd

from lastgood.context import PipelineContext
from lastgood.display import Displayed
from lastgood.progress import Reporter
from lastgood.steps.ingest import take_in
from lastgood.steps.sequences import RETRAIN, Stage, run_stages
from lastgood.steps.train.candidates import contexts
from lastgood.steps.train.gate import Decision, gate, promote
from lastgood.steps.train.training import Trained, train
from lastgood_core.settings import Settings
from lastgood_training.fitting import Fitter, ShardFit, fit
from lastgood_training.gate.base import CheckResult


@dataclass(frozen=True)
class Retrain(Displayed):
    """The version that a retrain made, and the gate's verdict on it."""

    day: date
    trained: Trained
    checks: list[CheckResult]
    """The gate's checks, each with `passed` and a `sentence`."""
    decision: Decision
    """What became of the version, as an `outcome` and a `reason`."""
    halts: list[str]
    """A message for each halted delivery, whose rows the retrain went on without."""

    @property
    def version(self) -> int:
        """The version's number in the registry."""

        return self.trained.record.version

    @property
    def promoted(self) -> bool:
        """Whether it became production."""

        return self.decision.outcome == "promote"

    def __str__(self) -> str:
        record = self.trained.record
        through = f", trained through {record.last_day}" if record.last_day else ""
        checks = [f"  {check.label}  {check.sentence}" for check in self.checks]
        headline = f"version {record.version}{f' ({record.candidate})' if record.candidate else ''}"
        return "\n".join(
            [f"{headline}: {record.holdout_text}{through}.", *self.trained.notes, *checks, self.decision.reason]
        )

    def _displayed(self) -> str:
        return "\n".join([*self.halts, str(self)])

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


@dataclass
class RetrainJob:
    ctx: PipelineContext
    day: date
    fitter: Fitter = fit
    reporter: Reporter = field(default_factory=Reporter)

    halts: list[str] = field(init=False, default_factory=list)
    trained: Trained = field(init=False)
    checks: list[CheckResult] = field(init=False)
    decision: Decision = field(init=False)

    def run(self, stages: Sequence[Stage] = RETRAIN) -> Retrain:
        for error in run_stages(self, stages).values():
            raise error
        return Retrain(self.day, self.trained, self.checks, self.decision, self.halts)

    def extract(self) -> None:
        self.halts = take_in(self.ctx, self.reporter, read_all=True).halts

    def train(self) -> None:
        """Train the version. Progress counts the fits, which are nearly all of the work, and one more for the rest."""
        done, fits = count(1), self.ctx.settings.shards * (1 + max(len(contexts(self.ctx)), 1))

        def counting(rows: pd.DataFrame, settings: Settings) -> ShardFit:
            fitted = self.fitter(rows, settings)
            advance(min(next(done), fits), fits + 1)
            return fitted

        with self.reporter.progress(f"Training {self.ctx.name}") as advance:
            self.trained = train(self.ctx, self.day, counting)

    def gate(self) -> None:
        with self.reporter.progress(f"Judging {self.ctx.name}"):
            self.checks = gate(self.ctx, self.trained.record.ref, self.fitter)

    def promote(self) -> None:
        self.decision = promote(self.ctx, self.trained.record.ref)


def retrain(ctx: PipelineContext, day: date, fitter: Fitter = fit) -> Retrain:
    """Train, gate and promote on the rows that are published already, without an ingest."""
    return RetrainJob(ctx, day, fitter).run([stage for stage in RETRAIN if stage.name != "extract"])
