"""`model.estimator` on a forecast: it takes the place of the `forecast` recipe's learners, on the same inputs."""

from collections.abc import Mapping
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats
from lastgood_core.settings import Settings
from lastgood_training.encoding import decode, learn_feature
from lastgood_training.metadata import Feature, Stored
from lastgood_training.recipes.estimators import Estimator, new_estimator
from lastgood_training.recipes.forecast.features import public_holidays
from lastgood_training.recipes.forecast.fit import ForecastRecipe, fit_base
from lastgood_training.recipes.forecast.model import ForecastModel
from lastgood_training.recipes.forecast.panel import Inputs
from lastgood_training.threads import one_blas_thread
from lastgood_training.user_code import UserCodeError

_STATE_FILE = "table.json"
_LARGEST_DEPARTURE = 12


class TableState(Stored):
    """What is stored, beside the estimator, about the table and the target that it was fitted on."""

    constants: list[Feature]  # features that never varied, which an estimator may still ask for by name
    as_ratio: bool = False  # the target is a ratio to the base forecast, for losses that take no negative values


def feature_table(inputs: Inputs, features: list[Feature]) -> pd.DataFrame:
    """The table that the user's estimator gets for a forecast: the derived inputs, then the user's own features.
    `features` lists those that `inputs` holds, followed by those that were constant in training."""
    constants = [np.full(len(inputs.base), one.typical) for one in features[inputs.features.shape[1] :]]
    given, columns = decode([*inputs.features.T, *constants], features), {}
    basics = {"base_forecast": inputs.base, "base_error": inputs.scale, "periods_ahead": inputs.lead + 1}
    for name, values in (basics | inputs.named()).items():
        spelled = name if isinstance(name, str) else "_".join(name)
        while spelled in given or spelled in columns:  # A feature of the user's keeps its name.
            spelled += "_"
        columns[spelled] = values
    return pd.DataFrame(columns | given)


def _ratio_unit(inputs: Inputs) -> Floats:
    return np.asarray(np.abs(inputs.base) + inputs.scale)


@dataclass(frozen=True)
class EstimatorForecaster(ForecastModel):
    table: TableState
    estimator: Estimator

    @classmethod
    def around(cls, base: ForecastModel, table: TableState, estimator: Estimator) -> "EstimatorForecaster":
        return cls(**{one.name: getattr(base, one.name) for one in fields(base)}, table=table, estimator=estimator)

    def combine(self, inputs: Inputs) -> Floats:
        """Forecast from the inputs, as output × row: the user's estimator's prediction as both the median and the mean,
        then five measures of the likely error."""
        answer = self.estimator.predict(feature_table(inputs, [*self.state.features, *self.table.constants]))
        values = answer * _ratio_unit(inputs) if self.table.as_ratio else inputs.base + inputs.scale * answer
        values = np.where(inputs.scale > 0, values, inputs.base)
        combined = super().combine(inputs)
        combined[:2] = values
        return combined

    def save(self) -> dict[str, bytes]:
        return super().save() | self.estimator.save() | {_STATE_FILE: self.table.model_dump_json().encode()}


class EstimatorRecipe(ForecastRecipe):
    libraries = (*ForecastRecipe.libraries, "scikit-learn")

    def check(self, settings: Settings) -> None:
        new_estimator(settings)
        if settings.holidays:
            public_holidays(settings.holidays, range(0))

    def fit(self, rows: pd.DataFrame, settings: Settings) -> ForecastModel:
        """Fit the base forecast, and then the estimator to its errors, unless there are too few to learn from."""
        with one_blas_thread():
            base, examples = fit_base(rows, settings)
        if examples is None:
            return base
        inputs, varying = examples.inputs, {feature.name for feature in base.state.features}
        state = TableState(constants=[learn_feature(rows[name]) for name in settings.features if name not in varying])
        table = feature_table(inputs, [*base.state.features, *state.constants])
        departure = examples.departure.astype(float)
        try:
            target = departure.clip(-_LARGEST_DEPARTURE, _LARGEST_DEPARTURE)
            estimator = Estimator.fit(table, pd.Series(target), settings, arrays=False)
        except UserCodeError:
            if base.state.kind.negative:
                raise
            state = state.model_copy(update={"as_ratio": True})
            target = ((inputs.base + inputs.scale * departure) / _ratio_unit(inputs)).clip(0, _LARGEST_DEPARTURE)
            estimator = Estimator.fit(table, pd.Series(target), settings, arrays=False)
        return EstimatorForecaster.around(base, state, estimator)

    def load(self, files: Mapping[str, bytes], settings: Settings) -> ForecastModel:
        base = ForecastModel.load(files, settings)
        if _STATE_FILE not in files:
            return base
        state = TableState.model_validate_json(files[_STATE_FILE])
        return EstimatorForecaster.around(base, state, Estimator.load(files, settings))


RECIPE = EstimatorRecipe()
