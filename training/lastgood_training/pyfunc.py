"""What `mlflow.pyfunc.load_model` and `mlflow models serve` run."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from mlflow.exceptions import MlflowException

from lastgood_core.booleans import WORDS, boolean_spellings
from lastgood_core.settings import TIME, Settings, UnusableRowsError, fold
from lastgood_training.model import TrainedModel
from lastgood_training.problems import problem_of


def required_columns(settings: Settings) -> list[str]:
    optional = {*_identifying(settings), settings.target} - {TIME, settings.series, *settings.features}
    return [name for name in settings.columns if name not in optional]


def _identifying(settings: Settings) -> set[str]:
    """The columns that only name, group or split rows."""
    return {*settings.key, *settings.totals, *settings.split_by}


@dataclass(frozen=True)
class ServedModel:
    model: TrainedModel

    def predict(self, model_input: Any, params: dict[str, Any] | None = None) -> pd.DataFrame:
        try:
            return predict_given(self.model, _as_frame(model_input))
        except UnusableRowsError as error:
            raise MlflowException.invalid_parameter_value(str(error)) from None


def predict_given(model: TrainedModel, given: pd.DataFrame) -> pd.DataFrame:
    """Convert a caller's frame to the model's column types, and predict the rows whose target is empty or absent. The
    result keeps those rows' index."""
    metadata = model.metadata
    rows = _as_published(given.reset_index(drop=True), metadata.settings, metadata.text_features)
    for name, known in metadata.categories.items():
        if name in rows and known and (spelled := boolean_spellings(sorted(known))):
            cells = rows[name]
            rows[name] = cells.where(cells.isin(known), cells.str.lower().map(spelled).fillna(cells)).astype("str")
    predicted = problem_of(metadata.settings).predict(model, rows)
    return predicted.set_axis(given.index[predicted.index])


def load(path: str) -> ServedModel:
    return ServedModel(TrainedModel.load(Path(path)))


def _as_frame(given: Any) -> pd.DataFrame:
    """Make a data frame of a frame, a list of records, a dictionary of columns, or one record."""
    try:
        given = _unwrapped(given)
        is_record = isinstance(given, dict) and not any(map(pd.api.types.is_list_like, given.values()))
        return pd.DataFrame([given] if is_record else given)
    except (ValueError, TypeError) as error:
        raise UnusableRowsError(f"The rows are not a table: {error}") from None


def _unwrapped(given: Any) -> Any:
    """Turn NumPy arrays of objects or of no dimensions into plain values, also inside lists and dictionaries. Other
    arrays stay as they are. MLflow's server wraps each cell of a request in such an array."""
    if isinstance(given, np.ndarray) and (given.dtype == object or not given.ndim):
        given = given.tolist()
    if isinstance(given, dict):
        return {name: _unwrapped(value) for name, value in given.items()}
    return list(map(_unwrapped, given)) if isinstance(given, list) else given


def _as_published(given: pd.DataFrame, settings: Settings, text_features: list[str]) -> pd.DataFrame:
    """Return only the model's columns of a request, with the types that they had in training, whatever CSV or JSON made
    of them. Raises UnusableRowsError if a required column is missing or any cannot be converted."""
    text = {settings.series, *text_features, *(_identifying(settings) - set(settings.features))}
    if settings.task == "classification":
        text.add(settings.target)
    given = given.rename(columns={fold(name): name for name in settings.columns if name not in given})
    if settings.series_columns and settings.series not in given and set(settings.series_columns) <= set(given):
        first, *others = (_text(given[name]).fillna("") for name in settings.series_columns)
        given = given.assign(**{str(settings.series): first.str.cat(others, sep="/")})
    history = [settings.target] if settings.problem == "forecast" and not settings.recipe_spec.features_only else []
    if missing := [name for name in (*required_columns(settings), *history) if name not in given]:
        raise UnusableRowsError(f"The rows have no column `{missing[0]}`.")
    rows = given.reindex(columns=settings.columns)
    for name in rows:
        if isinstance(rows[name].dtype, pd.CategoricalDtype):
            rows[name] = rows[name].astype(object)
        try:
            if name in settings.time_columns:
                rows[name] = _times(rows, settings)
            else:
                rows[name] = _text(rows[name]) if name in text else _numbers(rows[name])
        except (ValueError, TypeError) as error:
            raise UnusableRowsError(f"Column `{name}` cannot be read: {error}") from None
    return rows


def _numbers(values: pd.Series) -> pd.Series:
    if not pd.api.types.is_numeric_dtype(values):
        values = values.map(lambda cell: float(WORDS[word]) if (word := str(cell).lower()) in WORDS else cell)
    return pd.to_numeric(values).astype(float)


def _text(values: pd.Series) -> pd.Series:
    # A reader that meets an empty cell makes 12.0 of the id 12.
    return values.convert_dtypes().astype("str")


def _times(rows: pd.DataFrame, settings: Settings) -> pd.Series:
    given = rows[TIME]
    if given.isna().any():
        raise ValueError("it has empty cells")
    if given.empty or pd.Timestamp(given.iloc[0]).tzinfo:
        return pd.to_datetime(given, utc=True, format="ISO8601").dt.tz_convert(settings.timezone)
    wall_clock = pd.to_datetime(given, format="ISO8601")
    first_occurrence = ~rows.duplicated([TIME, settings.series] if settings.series else [TIME]).to_numpy()
    # Where the clocks skip midnight, a date stands for its day's first moment.
    skipped = "shift_forward" if (wall_clock == wall_clock.dt.normalize()).all() else "raise"
    return wall_clock.dt.tz_localize(settings.timezone, ambiguous=first_occurrence, nonexistent=skipped)
