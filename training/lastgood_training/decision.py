"""Which rows to act on, given a classifier's probabilities, and what acting on them achieves."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Mask, figure
from lastgood_core.booleans import LETTERS, TRUTHS
from lastgood_core.settings import UnusableRowsError
from lastgood_training.metrics import PROBABILITY, class_probabilities

COLUMNS = ["selected", "rank"]
FIGURES = ("selected", "precision", "recall", "lift", "cost")
_TRUTHS = TRUTHS | LETTERS[0] | LETTERS[1]
_MOST_NAMED = 10


@dataclass(frozen=True)
class DecisionRule:
    """Selects the `top` rows of a list by their probability of the class `positive`, or all from a `threshold` up."""

    positive: str
    top: int | None = None
    threshold: float | None = None
    false_positive: float | None = None
    false_negative: float | None = None
    """The costs of the two mistakes. They set the threshold that minimises the expected cost."""

    @property
    def cut_off(self) -> float | None:
        if self.false_positive and self.false_negative:
            return self.false_positive / (self.false_positive + self.false_negative)
        return self.threshold

    @property
    def in_words(self) -> str:
        if self.top:
            return f"the top {self.top:,} by the probability of `{self.positive}`"
        return f"those with a probability of `{self.positive}` of at least {self.cut_off:.3g}"

    def probabilities(self, predictions: pd.DataFrame) -> Floats:
        """Each row's probability of the positive class, spelled `1` or `1.0`, or NaN if its version lacks it."""
        columns = predictions.reindex(columns=[PROBABILITY + name for name in self._spellings]).astype(float)
        return np.asarray(np.fmax.reduce(columns.to_numpy(), axis=1))

    def is_positive(self, actual: pd.Series) -> Mask:
        return np.asarray(actual.isin(self._spellings))

    @property
    def _spellings(self) -> list[str]:
        return [self.positive, f"{self.positive}.0"]

    def apply(self, predictions: pd.DataFrame, share: float = 1.0) -> pd.DataFrame:
        """Add `rank`, by probability of the positive class, and `selected` to predictions. Earlier rows win ties.

        Rows that are only a `share` of their list, as a holdout's are, get that share of `top`.
        """
        chances = pd.Series(self.probabilities(predictions), index=predictions.index)
        ranks = chances.rank(method="first", ascending=False)
        selected = ranks <= max(round(self.top * share), 1) if self.top else chances >= self.cut_off
        return predictions.assign(selected=selected, rank=ranks.astype("Int64"))

    def achieved(self, decided: pd.DataFrame) -> dict[str, float]:
        """Compute precision, recall, lift and cost from rows with `selected` and, if labelled, `actual`.

        Labels often come mostly for the rows that were acted on, so the selected rows and the others are each
        weighted up to their full number (post-stratification).
        """
        selected, rows, labelled = int(decided["selected"].sum()), len(decided), decided[decided["actual"].notna()]
        positive, chosen = pd.Series(self.is_positive(labelled["actual"])), labelled["selected"].to_numpy(dtype=bool)
        found = np.float64(selected and selected * positive[chosen].mean())
        missed = np.float64(rows - selected and (rows - selected) * positive[~chosen].mean())
        with np.errstate(all="ignore"):
            figures = {"selected": selected, "precision": found / selected, "recall": found / (found + missed)}
            figures["lift"] = figures["recall"] * rows / selected
        if self.false_positive and self.false_negative:
            figures["cost"] = self.false_positive * (selected - found) + self.false_negative * missed
        return {name: float(value) for name, value in figures.items() if np.isfinite(value)}

    def losses(self, decided: pd.DataFrame) -> Floats:
        """Each row's cost: the threshold for a false positive, 1 minus it for a false negative, and otherwise 0. A rule
        that selects the `top` rows counts as having the threshold 0."""
        positive, selected = self.is_positive(decided["actual"]), decided["selected"].to_numpy(dtype=bool)
        cut_off = self.cut_off or 0.0
        return np.asarray(cut_off * (selected & ~positive) + (1 - cut_off) * (positive & ~selected))


def positive_class(holdout: pd.DataFrame, named: str | None, before: str | None = None) -> str:
    """The class to act on: the one `named` or, of two, the one that means true, the one used `before`, or the rarer."""
    classes: list[str] = [name.removesuffix(".0") for name in class_probabilities(holdout)[1]]
    truths: dict[bool | None, str] = {_TRUTHS.get(name.lower()): name for name in classes}
    truths = truths if len(classes) == 2 and truths.keys() == {True, False} else {}
    listed = ", ".join(classes[:_MOST_NAMED])
    if named is not None:
        if named.removesuffix(".0") in classes:
            return named.removesuffix(".0")
        if truths and named.lower() in _TRUTHS:
            return truths[_TRUTHS[named.lower()]]
        raise UnusableRowsError(f"`model.decision.positive` is {named!r}, and the classes are {listed}. Name one.")
    if len(classes) != 2:
        raise UnusableRowsError(f"The classes are {listed}. Name the one to act on as `model.decision.positive`.")
    if truths:
        return truths[True]
    if before in classes:
        return str(before)
    return str(min(classes, key=lambda name: DecisionRule(name).is_positive(holdout["actual"]).sum()))


def figures_in_words(figures: Mapping[str, float]) -> str:
    """A decision's figures as one phrase for a message.

    >>> figures_in_words({"selected": 250, "precision": 0.372, "recall": 0.531, "lift": 4.2, "rows": 2000})
    '250 selected, precision 37%, recall 53%, lift 4.2'
    """
    styles = {"selected": "{:,.0f} selected", "precision": "precision {:.0%}", "recall": "recall {:.0%}"}
    words = [
        style.format(figures[name]) for name, style in (styles | {"lift": "lift {:.1f}"}).items() if name in figures
    ]
    return ", ".join(words + ([f"cost {figure(figures['cost'])}"] if "cost" in figures else []))
