"""The gate's quality checks. Each gives its figures and a sentence for the operator."""

from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from training.candidate import Candidate
from training.fit import Fitter, fit
from training.model import Model


@dataclass(frozen=True)
class Check:
    name: str
    passed: bool
    sentence: str
    figures: dict[str, float] = field(default_factory=dict)


def judge(candidate: Candidate, production: Model | None, rows: pd.DataFrame, fitter: Fitter = fit) -> list[Check]:
    if candidate.model.description.settings.task == "classification":
        return []
    actual = candidate.holdout["actual"]
    constant = float(np.abs(actual - actual.median()).mean())
    mae = candidate.model.description.metrics["holdout_mae"]
    sentence = f"Its holdout MAE is {mae:.3g}, against {constant:.3g} for a constant guess."
    return [Check("beats_constant", mae < 0.95 * constant, sentence, {"mae": mae, "constant_mae": constant})]
