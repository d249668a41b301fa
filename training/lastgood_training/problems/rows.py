"""Rows without a time, each predicted from its own features."""

import hashlib
import json
import zlib
from collections import Counter
from collections.abc import Sequence
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Mask
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.dataset import Dataset, is_text, require_targets, select
from lastgood_training.model import TrainedModel
from lastgood_training.problems.base import Holdout, Problem
from lastgood_training.problems.importance import permutation_importance
from lastgood_training.recipes.base import Query
from lastgood_training.table import TrainingTable

FEWEST_ROWS = 30
_ONE_ROW_IN = 5
_SMOKE_TEST_ROWS = 200


class IndependentRows(Problem):
    """The base of the problems that predict each row from its own features, with or without a time."""

    def query(self, rows: pd.DataFrame, chosen: Mask) -> Query:
        return Query.of_rows(np.flatnonzero(chosen))

    def evaluate(self, model: TrainedModel, rows: pd.DataFrame, held: Mask) -> tuple[pd.DataFrame, dict[str, Any]]:
        answers, fields = super().evaluate(model, rows, held)
        return answers, fields | {"importance": permutation_importance(self, model, select(rows, held))}

    def smoke_test_rows(self, model: TrainedModel, rows: pd.DataFrame) -> pd.DataFrame:
        return rows.tail(_SMOKE_TEST_ROWS).assign(**{self.settings.target: None})


class RowsProblem(IndependentRows):
    def training_rows(self, data: Dataset, day: date) -> TrainingTable:
        return TrainingTable(require_targets(data.read(columns=self.settings.columns), self.settings))

    def split(self, rows: pd.DataFrame) -> Holdout:
        held = held_by_hash(rows, self.settings)
        if len(rows) < FEWEST_ROWS or held.all() or not held.any():
            raise UnusableRowsError(
                f"Training needs at least {FEWEST_ROWS} different rows with a value for {self.settings.target}, "
                f"and there are {len(rows.drop_duplicates())}. Add more."
            )
        return Holdout(held)

    def predict_due(
        self, model: TrainedModel, data: Dataset, origins: Sequence[date], horizon: int | None = None
    ) -> pd.DataFrame:
        """Predict every row that has no target. Each comes with its `inputs` as JSON, and an id in `series`."""
        rows = data.read(columns=self.settings.columns)
        outputs = self.predict(model, rows)
        inputs = rows.loc[outputs.index].drop(columns=self.settings.target, errors="ignore")
        records = json.loads(inputs.to_json(orient="records", double_precision=15, date_format="iso"))
        texts = list(map(json.dumps, records))
        frame = {"day": None, "time": None, "series": _identities(texts), "with_features": True, "inputs": texts}
        return pd.DataFrame(frame).join(outputs.reset_index(drop=True))


def held_by_hash(rows: pd.DataFrame, settings: Settings) -> Mask:
    """Mark about one row in five for the holdout, by a hash of its key, `split_by` columns or features, so that it
    stays on its side as the table grows."""
    columns = [rows[name] for name in settings.key or sorted(settings.split_by or settings.features)]
    cells = [(column.astype(str) if is_text(column) else column.astype(float)).tolist() for column in columns]
    hashes = [zlib.crc32("\0".join(map(str, row)).encode()) for row in zip(*cells, strict=True)]
    held: Mask = np.array(hashes or [1] * len(rows), dtype=np.int64) % _ONE_ROW_IN == 0
    return held


def _identities(inputs: list[str]) -> list[str]:
    """A hash of each row's inputs and of how many equal rows came before it."""
    seen: Counter[str] = Counter()
    identities = []
    for text in inputs:
        seen[text] += 1
        identities.append(hashlib.sha256(f"{seen[text]} {text}".encode()).hexdigest()[:24])
    return identities
