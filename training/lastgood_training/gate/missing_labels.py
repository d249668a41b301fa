"""The gate's `missing_labels` check: are the newest labels only those of the cases that end early (censoring)?

The holdout has the same bias as the rows before it, so no measure of error shows this.
"""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import as_date
from lastgood_training.dataset import has_target, is_known, is_text, labels, select
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.grid import days_of

# History is cut into about this many blocks of whole days, each with enough rows to measure a share.
_BLOCKS, _ROWS_A_BLOCK = 50, 100
# A block is incomplete under this part of the share of labels that the fullest tenth of the blocks has.
_COMPLETE = 0.9
_FEWEST_LABELS = 20
# A number is cut into this many bins of equal size.
_BINS = 5
# A shift must exceed chance and the complete blocks' own swings, in standard deviations of each, and be worth a look.
_BEYOND_CHANCE, _BEYOND_SWINGS, _SMALLEST_EFFECT = 4, 2.5, 0.1


def some_are_missing(given: GateInput) -> bool:
    return not has_target(given.table.rows, given.settings).all()


def missing_labels(given: GateInput) -> CheckResult:
    """Check for censoring: compare the labels of the newest, incomplete blocks of days with earlier blocks'."""
    settings, rows = given.settings, given.table.rows
    rows = select(rows, is_known(rows.assign(**{settings.target: 0.0}), settings))
    days, labelled = days_of(rows, settings), has_target(rows, settings)
    blocks = np.searchsorted(np.sort(days), days) // max(len(rows) // _BLOCKS, _ROWS_A_BLOCK)
    shares = pd.Series(labelled).groupby(blocks).mean()
    complete = shares.index[shares >= _COMPLETE * shares.quantile(0.9)]
    target, is_class = rows[settings.target][labelled], settings.task == "classification"
    values = pd.get_dummies(labels(target)) if is_class else target.rank(pct=True).to_frame()
    is_before, is_late = np.isin(blocks, complete), blocks > complete.max()
    swings = values[is_before[labelled]].groupby(blocks[labelled & is_before]).mean().std().fillna(0)
    for which, group in _groups(rows[list(settings.features)], days, is_late, labelled):
        before, late = values[(group & is_before)[labelled]], values[(group & is_late)[labelled]]
        if min(len(before), len(late)) < _FEWEST_LABELS:
            continue
        chance = _BEYOND_CHANCE * np.sqrt(1 / len(late) + 1 / len(before))
        # Drift moves the labels too, but it does not choose which rows go without one.
        limit = np.maximum(values.std() * max(chance, _SMALLEST_EFFECT), swings * (1 if which else _BEYOND_SWINGS))
        shift = late.mean() - before.mean()
        if (shift.abs() > limit).any():
            name, share = shift.idxmax(), 1 - labelled[group & is_late].mean()
            how = f"{late[name].mean():.0%} are {name!r}, against {before[name].mean():.0%} before"
            how = how if is_class else f"the values are {'higher' if shift[name] > 0 else 'lower'} than before"
            sentence = (
                f"From {as_date(days[is_late].min())} on, {share:.0%} of the rows{which} have no label although it is "
                f"due, and among the others {how}. If some outcomes are known sooner than others, name the column "
                "that says when each is final in `source.label_due`, or lengthen `source.delay`."
            )
            return result("missing_labels", False, sentence, unlabelled_share=share)
    sentence = f"{1 - labelled.mean():.1%} of the due rows have no label, and the newest labels show no bias from it."
    return result("missing_labels", True, sentence, unlabelled_share=1 - labelled.mean())


def _groups(features: pd.DataFrame, days: Ints, is_late: Mask, labelled: Mask) -> Iterator[tuple[str, Mask]]:
    """Yield (description, mask) for all rows, then for each feature's values whose newest rows lack extra labels."""
    if not is_late.any():
        return
    yield "", np.ones(len(features), bool)
    share = pd.Series(labelled[is_late], dtype=float).groupby(days[is_late]).transform("mean")
    counts = pd.DataFrame({"short": share - labelled[is_late], "variance": share * (1 - share)})
    for name, column in features.items():
        bins = pd.factorize(column if is_text(column) else np.ceil(column.rank(pct=True) * _BINS))[0]
        sums = counts.groupby(bins[is_late]).sum()
        lacking = sums["short"] > _BEYOND_CHANCE * np.sqrt(sums["variance"])
        if lacking.any():
            yield f" with some values of `{name}`", np.isin(bins, lacking.index[lacking])
