"""Target encoding: a category becomes the mean target of its rows, shrunk towards the mean of all rows."""

import numpy as np

from lastgood_core.arrays import Floats, Ints
from lastgood_core.privacy import FEWEST_ROWS_OF_A_VALUE
from lastgood_training.metadata import Stored

# The mean of all rows counts as this many rows of each category.
_PRIOR_ROWS = 10.0
_FOLDS = 5


class TargetEncoding(Stored):
    means: dict[int, list[list[float]]] = {}  # by the place of each encoded input: category × target

    @classmethod
    def cross_fit(
        cls, inputs: Floats, targets: Floats, weights: Floats, levels: dict[int, int]
    ) -> tuple["TargetEncoding", Floats]:
        """The encoding for new rows, and these rows' inputs, each encoded from the other folds' targets.

        A row's own target would give its answer away. `targets` is row × target, and `levels` has the number of
        categories at each place to encode.
        """
        folds = np.random.default_rng(0).permutation(len(inputs)) % _FOLDS
        prior = np.average(targets, axis=0, weights=weights)
        means, encoded = {}, []
        for place, count in levels.items():
            codes = inputs[:, place].astype(np.intp)
            sizes = _sums(folds, codes, count, weights)[..., None]
            sums = np.stack([_sums(folds, codes, count, weights * one) for one in (targets - prior).T], axis=-1)
            out_of_fold = (sums.sum(axis=0) - sums) / (sizes.sum(axis=0) - sizes + _PRIOR_ROWS)
            encoded.append(out_of_fold[folds, codes])
            # A fit may see only some of a category's rows, and the mean of a few would disclose their targets.
            common = np.bincount(codes, minlength=count)[:, None] >= FEWEST_ROWS_OF_A_VALUE
            means[place] = (common * sums.sum(axis=0) / (sizes.sum(axis=0) + _PRIOR_ROWS)).tolist()
        encoding = cls(means=means)
        return encoding, encoding._replacing(inputs, encoded)

    def apply(self, inputs: Floats) -> Floats:
        encoded = [np.array(means)[inputs[:, place].astype(np.intp)] for place, means in self.means.items()]
        return self._replacing(inputs, encoded)

    def _replacing(self, inputs: Floats, encoded: list[Floats]) -> Floats:
        """The inputs without their target-encoded categorical columns, and with the `encoded` columns appended."""
        if not encoded:
            return inputs
        return np.concatenate([np.delete(inputs, list(self.means), axis=1), *encoded], axis=1, dtype=np.float32)


def _sums(folds: Ints, codes: Ints, count: int, values: Floats) -> Floats:
    """The sum of `values` by fold × category."""
    return np.bincount(folds * count + codes, values, _FOLDS * count).reshape(_FOLDS, count).astype(float)
