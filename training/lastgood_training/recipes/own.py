"""`recipe: file.py:Class`: the user's own class, behind the interface that the loop expects."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.settings import TIME, Settings
from lastgood_training import user_code
from lastgood_training.dataset import text_codes
from lastgood_training.intervals import quantile_name
from lastgood_training.metadata import Stored
from lastgood_training.recipes import origins, pickles
from lastgood_training.recipes.base import Predictions, Query
from lastgood_training.recipes.imputation import Imputer
from lastgood_training.user_code import UserCodeError

STATE_FILE = "state.json"
_LOOKBACK_DAYS = {"day": 400, "week": 1830, "month": 3660, "quarter": 3660}
_PROBABILITY = "probability_"


class OwnState(Stored):
    lookback_days: int = 0
    imputer: Imputer | None = None  # for a forecast
    classes: list[str] = []


@dataclass(frozen=True)
class OwnRowModel:
    settings: Settings
    state: OwnState
    fitted: Any

    @property
    def lookback_days(self) -> int:
        return self.state.lookback_days

    @classmethod
    def fit(cls, instance: Any, rows: pd.DataFrame, settings: Settings) -> "OwnRowModel":
        classes = text_codes(rows[settings.target])[1] if settings.task == "classification" else []
        with user_code.running(f"`fit` of {settings.recipe}"):
            instance.fit(rows.reset_index(drop=True).copy())
        return cls(settings, OwnState(classes=classes), instance)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        settings = self.settings
        columns = [name for name in settings.columns if name in rows and name != settings.target]
        asked = rows[columns].iloc[query.rows].reset_index(drop=True).copy()
        answer, came = self._answer(asked), np.ones(len(asked), dtype=bool)
        if self.state.classes:
            return Predictions(self._probabilities(answer), came, classes=self.state.classes)
        return self._predictions(answer, came)

    def save(self) -> dict[str, bytes]:
        return {STATE_FILE: self.state.model_dump_json().encode(), pickles.FILE: pickles.dumps(self.fitted)}

    def _answer(self, *frames: pd.DataFrame) -> pd.DataFrame:
        """Call the user's `predict` on `frames`, and return its checked output, aligned to the last frame's rows."""
        keys = [TIME, origins.SERIES] if len(frames) > 1 else self.settings.key
        identity, index = frames[-1].filter(keys), frames[-1].index
        with user_code.running(f"`predict` of {self.settings.recipe}"):
            answer = self.fitted.predict(*frames)
        if not isinstance(answer, pd.DataFrame):
            values = np.asarray(answer)
            if values.shape not in ((len(index),), (len(index), 1)):
                raise self._refusal(
                    f"must return one value for each of {len(index)} rows, not the shape {values.shape}"
                )
            own_index = answer.index if isinstance(answer, pd.Series) else None
            answer = pd.DataFrame({"prediction": values.ravel()}, index=own_index)
        if len(answer) != len(index):
            raise self._refusal(f"must return one row for each of {len(index)} rows, not {len(answer)}")
        places = origins.places_in(answer, identity, keys)
        if (places < 0).any():
            raise self._refusal(f"returned other values of `{'`, `'.join(answer.filter(keys))}` than it was asked for")
        return answer.iloc[places].set_axis(index)

    def _numbers(self, answer: pd.DataFrame, name: str) -> Floats:
        if name not in answer:
            raise self._refusal(f"returned a frame without the column `{name}`")
        values: Floats = pd.to_numeric(answer[name], errors="coerce").to_numpy(dtype=float, na_value=np.nan)
        if wrong := int((~np.isfinite(values)).sum()):
            raise self._refusal(f"gave no finite number as `{name}` for {wrong} of {len(values)} rows")
        return values

    def _predictions(self, answer: pd.DataFrame, came: np.ndarray) -> Predictions:
        """Read the user's answer as `Predictions`. The spread of its quantiles becomes the measure of difficulty."""
        values, wanted = self._numbers(answer, "prediction"), map(quantile_name, self.settings.quantiles)
        given = {name: self._numbers(answer, name) for name in answer.filter(regex=r"^q\d+(\.\d+)?$")}
        spread = np.ptp([values, *given.values()], axis=0)
        mean = self._numbers(answer, "mean") if "mean" in answer else None
        quantiles = {name: given[name] for name in wanted if name in given}
        return Predictions(values, came, [spread], mean=mean, quantiles=quantiles)

    def _probabilities(self, answer: pd.DataFrame) -> Floats:
        classes = self.state.classes
        if "prediction" not in answer or any(str(name).startswith(_PROBABILITY) for name in answer):
            shares = np.column_stack([self._numbers(answer, _PROBABILITY + name) for name in classes])
            if (shares < 0).any() or not np.allclose(shares.sum(axis=1), 1, atol=1e-3):
                raise self._refusal("gave probabilities that are negative or do not add up to 1")
            return shares
        labels = answer["prediction"].astype(str)
        codes = pd.Index(classes).get_indexer(labels)
        if (codes < 0).any():
            raise self._refusal(f"gave {labels[codes < 0].iloc[0]!r}, which is none of {', '.join(classes[:20])}")
        return np.asarray(np.eye(len(classes))[codes])

    def _refusal(self, problem: str) -> UserCodeError:
        return UserCodeError(f"`predict` of {self.settings.recipe} {problem}.")


class OwnForecaster(OwnRowModel):
    """The user's fitted forecaster. Its `predict(history, future)` is called once for each origin, on copies."""

    @classmethod
    def fit(cls, instance: Any, rows: pd.DataFrame, settings: Settings) -> "OwnForecaster":
        with user_code.running(f"`fit` of {settings.recipe}"):
            instance.fit(origins.with_series(rows, settings))
            lookback = int(getattr(instance, "lookback_days", _LOOKBACK_DAYS[settings.period]))
        if not 0 <= lookback <= 36_500:
            raise UserCodeError(f"`lookback_days` of {settings.recipe} must be from 0 to 36500, not {lookback}.")
        return cls(settings, OwnState(lookback_days=lookback, imputer=Imputer.learn(rows, settings)), instance)

    def predict(self, rows: pd.DataFrame, query: Query) -> Predictions:
        settings, answers, came = self.settings, [], np.empty(len(query), dtype=bool)
        assert self.state.imputer is not None
        table, positions = origins.with_asked_rows(rows, query, settings)
        unknown = [settings.target, *settings.past_features]
        for origin in origins.origins_of(table, query, settings, self.lookback_days):
            asked, places = np.unique(positions[origin.entries], return_inverse=True)
            history = table.take(origin.history).reset_index(drop=True).copy()
            future = table.take(asked).drop(columns=unknown).reset_index(drop=True).copy()
            future, whole = origins.impute_future(future, history, self.state.imputer, settings, query.without_features)
            came[origin.entries] = whole[places]
            answers.append(self._answer(history, future).iloc[places].set_axis(origin.entries))
        return self._predictions(pd.concat(answers).sort_index(), came)


@dataclass(frozen=True)
class OwnRecipe:
    model: type[OwnRowModel]
    refits: bool
    make: type | None = None
    """The class, if a package holds it and no file of the user's does."""
    libraries = ("cloudpickle", "joblib")

    def check(self, settings: Settings) -> None:
        _new_instance(settings, self.make)

    def fit(self, rows: pd.DataFrame, settings: Settings) -> OwnRowModel:
        return self.model.fit(_new_instance(settings, self.make), rows, settings)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> OwnRowModel:
        state = OwnState.model_validate_json(files[STATE_FILE])
        return self.model(settings, state, pickles.loads(files[pickles.FILE], settings))


def _new_instance(settings: Settings, make: type | None) -> Any:
    instance = user_code.construct(
        make or user_code.resolve(settings.recipe, settings), settings.recipe, settings.params
    )
    if not all(callable(getattr(instance, method, None)) for method in ("fit", "predict")):
        raise UserCodeError(f"{settings.recipe} must be a class with the methods `fit` and `predict`.")
    return instance


FOR_ROWS = OwnRecipe(OwnRowModel, refits=False)
FOR_TIMED_ROWS = OwnRecipe(OwnRowModel, refits=True)
FOR_FORECASTS = OwnRecipe(OwnForecaster, refits=True)
BY_PROBLEM = {"rows": FOR_ROWS, "timed_rows": FOR_TIMED_ROWS, "forecast": FOR_FORECASTS}
