"""Finds how to call a foreign model on the published rows, and how to read its answer, by trying it on some."""

import re
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date
from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from lastgood_core.arrays import Floats
from lastgood_core.booleans import TRUTHS
from lastgood_core.catalog import ADOPTED_RECIPES
from lastgood_core.settings import TIME, Settings, UnusableRowsError, fold
from lastgood_training.dataset import is_text, labels
from lastgood_training.recipes.adopted import AdoptedModel, Contract, ForeignModel, Input, probabilities_in
from lastgood_training.recipes.imputation import Imputer

# Enough to see a class that is one row in a thousand.
_ROWS_TO_TRY = 20_000
# In standard errors: how clearly a code must go with a class to stand for it.
_CLEAR_MATCH = 3
# An input's commonest values are tried with spaces, each in a few rows, and filled up to each width of a CHAR column.
_VALUES_TO_PAD, _ROWS_TO_PAD, _WIDEST_PADDING = 10, 5, 64
_UNKNOWN_TEXT = "lastgood-unknown"


@dataclass(frozen=True)
class Hints:
    """What the user tells `adopt` about a model, where it cannot be found out."""

    trained_through: date | None = None
    """The last day of the rows that it learned from."""
    output: Sequence[str] = ()
    """The column of its answer that holds the prediction, or those that hold the probabilities."""
    classes: Sequence[str] = ()
    """The target's values that its codes stand for, in their order."""


def match_inputs(
    foreign: ForeignModel, settings: Settings, time_names: Sequence[str], published: Collection[str]
) -> dict[str, str]:
    """Map each of the model's inputs to a published column, or refuse. `time_names` are the source's time columns."""
    if not foreign.names:
        if not settings.features or len(foreign.dtypes) not in (0, len(settings.features)):
            count = f"{len(foreign.dtypes)} " if foreign.dtypes else ""
            raise UnusableRowsError(f"It does not name its {count}inputs. List them in `model.features`, in its order.")
        return {name: name for name in settings.features}
    columns = {fold(time_names[0]): TIME} if len(time_names) == 1 else {}
    columns = {fold(name): name for name in (*published, *settings.columns)} | columns
    late = {settings.target, *settings.past_features}
    found = {name: columns.get(fold(name)) for name in foreign.names}
    needed = {name: column for name, column in found.items() if name not in foreign.optional}
    if missing := [name for name, column in needed.items() if column is None]:
        raise UnusableRowsError(
            f"It takes columns that the source lacks: {', '.join(missing)}. Make them in `source.transform`."
        )
    if early := [name for name, column in needed.items() if column in late]:
        raise UnusableRowsError(f"It takes {', '.join(early)}, which is not known yet when a prediction is made.")
    return {name: column for name, column in found.items() if column and column not in late}


def settings_for(settings: Settings, columns: Mapping[str, str]) -> Settings:
    """The pipeline's settings for an adopted model: its input `columns` as features, and no training options."""
    features = tuple(dict.fromkeys(column for column in columns.values() if column != TIME))
    return replace(
        settings,
        recipe=ADOPTED_RECIPES[settings.problem],
        features=features,
        metric=settings.metric_name,
        past_features=(),
        estimator=None,
        params={},
        prepare=None,
        members=(),
        shards=1,
    )


def examine(
    foreign: ForeignModel, columns: Mapping[str, str], rows: pd.DataFrame, settings: Settings, hints: Hints
) -> AdoptedModel:
    """Try the foreign model on the rows to find how to call it and read its answer, and return it with that contract.
    All `rows` have a target. Raises UnusableRowsError if it cannot predict them."""
    if unnamed := [name for name, known in foreign.categories.items() if known.values.empty]:
        raise UnusableRowsError(
            f"It knows the categories of {', '.join(unnamed)} only by their codes, as XGBoost before 3.1 does. "
            "Log it inside a pyfunc that gives each category its code, and adopt that."
        )
    some = rows.sample(min(len(rows), _ROWS_TO_TRY), random_state=0)
    declared = dict(zip(foreign.names or columns, foreign.dtypes, strict=False))
    inputs = [_input(name, rows[column], declared.get(name)) for name, column in columns.items()]
    contract = Contract(inputs=inputs, names_inputs=bool(foreign.names) and not foreign.array_dtype)
    model = _that_answers(AdoptedModel(settings, contract, foreign), some)
    answer, is_named = model.answer(some)
    read = _columns_to_read(answer, settings, hints.output)
    model = _with(model, answer_columns=list(answer) if is_named else [], read_columns=read)
    _refuse_padded_text(model, some)
    if settings.task == "classification":
        known = sorted(labels(rows[settings.target].drop_duplicates()))
        model = _as_classifier(model, some, answer[read], known, hints.classes)
    elif foreign.labels:
        raise UnusableRowsError("It is a classifier. Set `model.task: classification`.")
    model = _with(model, inputs=[_without_needless_fill(model, one, some.head(2)) for one in model.contract.inputs])
    return _with(model, imputer=Imputer.learn(rows, settings)) if settings.recipe_spec.forecasts else model


def _with(model: AdoptedModel, **changes: object) -> AdoptedModel:
    return replace(model, contract=model.contract.model_copy(update=changes))


def _input(name: str, column: pd.Series, dtype: str | None) -> Input:
    """Describe an adopted model's input: its type, declared or inferred, and a typical value to fill empty cells."""
    if column.name == TIME:
        return Input(name=name, column=TIME, dtype=dtype or "datetime64[ns]")
    present = labels(column).dropna() if is_text(column) else column.dropna()
    distinct = present.drop_duplicates()
    values = pd.to_numeric(distinct, errors="coerce")
    is_whole, is_declared = bool((values % 1 == 0).all()), dtype is not None
    if dtype is None and values.hasnans:
        dtype = "bool" if distinct.str.lower().isin(["true", "false"]).all() else "object"
    elif dtype is None:
        dtype = "int64" if is_whole and not column.hasnans else "float64"
    elif "int" in dtype and not (is_whole or values.hasnans):
        raise UnusableRowsError(f"It takes whole numbers as `{name}`, and the source has fractions there.")
    typical = None
    if len(present):
        typical = present.mode().iloc[0] if is_text(column) else float(present.quantile(0.5, "lower"))
    return Input(name=name, column=str(column.name), dtype=dtype, is_declared=is_declared, fill=typical)


def _that_answers(model: AdoptedModel, rows: pd.DataFrame) -> AdoptedModel:
    """The model as it is if it predicts the rows, or else with its text inputs as categories. LightGBM and XGBoost take
    text only as pandas' categories, which no signature can declare."""
    inputs = model.contract.inputs
    try:
        model.answer(rows)
    except UnusableRowsError:
        categories = [one.model_copy(update={"dtype": "category"}) if one.dtype == "object" else one for one in inputs]
        with suppress(UnusableRowsError):
            (other := _with(model, inputs=categories)).answer(rows)
            return other
        raise
    return model


def _refuse_padded_text(model: AdoptedModel, rows: pd.DataFrame) -> None:
    """Raise UnusableRowsError if an adopted model recognises a text value only when padded with spaces, since published
    text is trimmed. Inputs whose training categories are known are not checked."""
    for one in model.contract.inputs:
        if one.dtype != "object" or fold(one.name) in model.foreign.categories:
            continue
        texts = labels(rows[one.column])
        for value in texts.value_counts().index[:_VALUES_TO_PAD]:
            if padded := _known_only_as(model, rows[texts == value].head(_ROWS_TO_PAD), one.column, value):
                raise UnusableRowsError(
                    f"It knows {value!r} of `{one.name}` only as {padded!r}, and published text is trimmed. Log it "
                    "inside a pyfunc that gives each value the spaces that it had in training, and adopt that."
                )


def _known_only_as(model: AdoptedModel, rows: pd.DataFrame, column: str, value: str) -> str | None:
    """The space-padded spelling of `value` that the model recognises, if it treats `value` itself as unknown text.
    Otherwise None. It is found by comparing predictions for `rows` with each spelling in `column`."""

    def answers(texts: list[str]) -> list[list[Any]]:
        given = pd.concat([rows] * len(texts), ignore_index=True).assign(**{column: np.repeat(texts, len(rows))})
        answer = model.answer(given)[0][model.contract.read_columns]
        return list(answer.round(9).astype(str).to_numpy().reshape(len(texts), -1).tolist())

    def padded(text: str) -> list[str]:
        return [f" {text}", f" {text} ", *map(text.ljust, range(len(text) + 1, _WIDEST_PADDING + 1))]

    with suppress(UnusableRowsError):  # A model that fails on unknown text takes no value for it silently.
        # One that reads a text's length or hash answers differently for each, and has no unknown text.
        unknown, *others = answers([value, _UNKNOWN_TEXT, *padded(_UNKNOWN_TEXT)])
        if all(other == unknown for other in others):
            tried = zip(padded(value), answers(padded(value)), strict=True)
            return next((text for text, answer in tried if answer != unknown), None)
    return None


def _without_needless_fill(model: AdoptedModel, one: Input, rows: pd.DataFrame) -> Input:
    """The input without its fill value, if the model gives an answer for an empty cell in it."""
    if one.fill is None:
        return one
    bare = one.model_copy(update={"fill": None})
    trial = _with(model, inputs=[bare if other is one else other for other in model.contract.inputs])
    with suppress(UnusableRowsError):
        answer = trial.answer(rows.assign(**{one.column: rows[one.column].mask([True] + [False] * (len(rows) - 1))}))[0]
        if answer[model.contract.read_columns].notna().all(axis=None):
            return bare
    return one


def _columns_to_read(answer: pd.DataFrame, settings: Settings, chosen: Sequence[str]) -> list[str]:
    if chosen and set(chosen) <= set(answer):
        return list(chosen)
    if not chosen:
        floats = answer.select_dtypes("float")
        if settings.task == "classification" and floats.shape[1] > 1 and np.allclose(floats.sum(axis=1), 1, atol=1e-3):
            return list(floats)
        usual = [name for name in answer if answer.shape[1] == 1 or fold(name) in ("prediction", fold(settings.target))]
        if len(usual) == 1:
            return usual
    raise UnusableRowsError(
        f"Its answer has the columns {', '.join(answer.columns[:20])}. Name the prediction's with `--output COLUMN`."
    )


def _as_classifier(
    model: AdoptedModel, rows: pd.DataFrame, answer: pd.DataFrame, known: list[str], given: Sequence[str]
) -> AdoptedModel:
    """The model with a contract that says whether it gives labels or probabilities, and for which classes. `known` are
    the target's classes, and `given` those that the user says the model's codes stand for."""
    foreign, first = model.foreign, answer.iloc[:, 0]
    gives, has_probabilities = "label", True
    if answer.shape[1] > 1 or (first.dtype.kind == "f" and (first % 1 != 0).any()):
        gives, shares = "probabilities", probabilities_in(answer)
        own = list(answer) if model.contract.answer_columns and answer.shape[1] > 1 else foreign.labels
        own = own or list(map(str, range(shares.shape[1])))
    elif foreign.predict_proba and foreign.labels:
        own, shares = foreign.labels, model.probabilities(rows)
    else:
        own, has_probabilities = foreign.labels or _all_labels(set(labels(first).dropna()), known), False
        shares = (labels(first).to_numpy()[:, None] == np.array(own)).astype(float)
    classes = _given_classes(own, known, given) if given else _by_name(own, known)
    classes = classes or _by_agreement(own, known, shares, labels(rows[model.settings.target]))
    certain = [] if has_probabilities else np.eye(len(own)).tolist()
    return _with(model, gives=gives, labels=own, classes=classes, label_shares=certain)


def _all_labels(seen: set[str], known: list[str]) -> list[str]:
    """Guess all of a classifier's labels from those `seen` in its answers, which may lack a rare class.
    They are the target's `known` classes or else their codes from 0, if either covers `seen`, and otherwise `seen`."""
    codes = list(map(str, range(len(known))))
    return next((labels for labels in (known, codes) if seen <= set(labels)), sorted(seen))


def _given_classes(own: list[str], known: list[str], given: Sequence[str]) -> list[str]:
    if (
        len(given) != len(own)
        or len(set(given)) < len(given)
        or not (set(known) <= set(given) or set(given) <= set(known))
    ):
        raise UnusableRowsError(
            f"`--classes` must name one class for each of {', '.join(own)}. The target has {', '.join(known)}."
        )
    return list(given)


def _by_name(own: list[str], known: list[str]) -> list[str] | None:
    """Match each of a model's `own` labels to a `known` class by name, as `Yes` or `probability_yes` to `yes`.
    Return the classes in the labels' order, or None if they do not pair off."""
    longest_first = sorted(known, key=len, reverse=True)
    found = [
        next((name for name in longest_first if re.search(rf"(^|_){re.escape(fold(name))}$", fold(label))), label)
        for label in own
    ]
    is_complete = len(set(found)) == len(own) and len(set(found) & set(known)) == min(len(own), len(known))
    return found if is_complete else None


def _by_agreement(own: list[str], known: list[str], shares: Floats, actual: pd.Series) -> list[str]:
    """The `known` class that each of a model's `own` labels stands for, by correlating its probabilities (`shares`)
    with the `actual` classes. Failing that, true and false are matched by spelling, or it raises UnusableRowsError."""
    if len(own) == len(known):
        is_class = (actual.to_numpy()[:, None] == np.array(known)).astype(float)
        with np.errstate(invalid="ignore", divide="ignore"):
            correlations = np.nan_to_num(np.corrcoef(shares, is_class, rowvar=False)[: len(own), len(own) :])
        codes, classes = linear_sum_assignment(correlations, maximize=True)
        if (correlations[codes, classes] * np.sqrt(len(actual)) > _CLEAR_MATCH).all():
            return [known[place] for place in classes]
        by_truth = {TRUTHS.get(name.lower()): name for name in known}
        if {TRUTHS.get(label.lower()) for label in own} == set(by_truth) == {True, False}:
            return [by_truth[TRUTHS[label.lower()]] for label in own]
    raise UnusableRowsError(
        f"Its classes are {', '.join(own[:20])}, and the target's are {', '.join(known[:20])}. "
        f"Say what each of its classes stands for, in that order, as in `--classes {','.join(known[:20])}`."
    )
