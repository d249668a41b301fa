"""The level that a series is likely to have, and the series that are most like it.

The log level is a ridge regression on the series' attributes: its series columns, and the features that tell series
apart and hardly change within one. Cross-validation over the established series gives its error.
"""

import zlib
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from lastgood_core.arrays import Floats, Ints, Mask
from lastgood_core.settings import TIME, Settings
from lastgood_training.dataset import is_text

PEERS = 8  # Each costs a forecast, and more hardly steady their median.
_BETWEEN_SERIES = (
    0.8  # the share of a number's variance that makes it an attribute, as a price is and the weather is not
)
_FEWEST_AMOUNTS = 10  # A number with fewer values may be a code, so each value also gets an effect of its own.
_FURTHEST = 3.0  # A number's effect is extrapolated up to so many standard deviations.
_FOLDS = 10
_RIDGE = 0.3  # in series' worth of evidence
_FEWEST_SERIES, _UNKNOWN_SPREAD = 3, 0.7  # With fewer series, levels are taken to differ by a factor of about two.


@dataclass(frozen=True)
class Level:
    """Student's t distribution of the logarithm of a series' level."""

    centre: float
    spread: float
    freedom: float = 30.0

    def given(self, observed: float, variance: float) -> "Level":
        """The posterior after an observation of the log level, which weights the two by their precisions.

        Student's t is a mixture of normal distributions, and an observation that lies far out favours the wide ones.
        """
        surprise = (observed - self.centre) ** 2 / (self.spread**2 + variance)
        doubt = self.spread**2 * max((self.freedom + surprise) / (self.freedom + 1), 1)
        share = doubt / (doubt + variance)
        centre = self.centre + share * (observed - self.centre)
        return Level(centre, (doubt * (1 - share)) ** 0.5, self.freedom / (1 - share) ** 2)


def attributes_of(rows: pd.DataFrame, series: Ints, names: pd.Index, settings: Settings) -> pd.DataFrame:
    """Each series' attributes, one row for each of `names`: the columns that differ between series and hardly within
    one. The parts of a name such as `store/item` are added as numbered columns."""
    columns: dict[str | int, pd.Series] = {}
    others = {TIME, settings.series, settings.target, settings.available, *settings.past_features}
    for name in (name for name in settings.columns if name in rows and name not in others):
        column = rows[name].astype("str") if is_text(rows[name]) else rows[name].astype(float)
        groups = column.groupby(series)
        if is_text(column):
            if groups.nunique().max() == 1:
                columns[name] = groups.last()
        elif (column - groups.transform("mean")).var() < (1 - _BETWEEN_SERIES) * column.var():
            columns[name] = groups.mean()
    parts = pd.Series(names).str.split("/")
    for place, name in enumerate(settings.series_columns):
        if name not in columns:
            columns[place] = parts.str[place].where(parts.str.len() == len(settings.series_columns)).astype("str")
    return pd.DataFrame(columns, index=range(len(names)))


@dataclass(frozen=True)
class Peers:
    """A table's established series with their levels and attributes, which a cold series is estimated from."""

    members: Ints
    levels: Floats
    """The logarithm of each member's level."""
    codes: Ints
    """Series × attribute: the place of its value among the members' values, or -1."""
    amounts: Floats
    """Series × attribute: its standardised number, or NaN."""
    _fits: dict[bytes, tuple[Floats, float]] = field(default_factory=dict)

    @staticmethod
    def of(attributes: pd.DataFrame, members: Ints, levels: Floats) -> "Peers":
        codes, amounts = np.full(attributes.shape, -1), np.full(attributes.shape, np.nan)
        for place, (_, column) in enumerate(attributes.items()):
            values = pd.Index(column.iloc[members].dropna().unique())
            if is_text(column) or len(values) < min(_FEWEST_AMOUNTS, len(members) / 2):
                codes[:, place] = values.get_indexer(column)
            if not is_text(column) and len(values) > 1:
                scaled = np.log(column) if column.min() > 0 else column
                own = scaled.iloc[members]
                amounts[:, place] = ((scaled - own.mean()) / own.std()).clip(-_FURTHEST, _FURTHEST)
        return Peers(members, np.log(levels), codes, amounts)

    def level_of(self, series: int) -> Level:
        """Estimate a series' level by regression on the attributes that it shares with established series."""
        count = len(self.members)
        if count < _FEWEST_SERIES:
            return Level(float(self.levels.mean()), _UNKNOWN_SPREAD)
        usable = self.codes[series] >= 0, ~np.isnan(self.amounts[series])
        if (key := np.concatenate(usable).tobytes()) not in self._fits:
            self._fits[key] = self._regress(*usable)
        centres, spread = self._fits[key]
        return Level(float(centres[series]), spread, count - 1)

    def like(self, series: int, name: str, level: Level) -> Ints:
        """The established series most like this one, by attributes and then level. Its name seeds the tie-break."""
        distance = (self.codes[self.members] != self.codes[series])[:, self.codes[series] >= 0].sum(axis=1)
        distance = distance + np.nansum(np.abs(self.amounts[self.members] - self.amounts[series]), axis=1)
        distance += np.floor(np.abs(self.levels - level.centre))
        distance += np.random.default_rng(zlib.crc32(name.encode())).random(len(distance))
        return self.members[np.argsort(distance)[:PEERS]]

    def _regress(self, by_code: Mask, by_amount: Mask) -> tuple[Floats, float]:
        """Predict every series' log level by ridge regression on the categorical and numeric attributes in the masks.
        Return them and the cross-validated RMSE, or the established series' mean and spread if that is no worse."""
        from scipy import sparse  # Slow to import, and most forecasts have no new series.

        count, mean = len(self.members), self.levels.mean()
        plain = np.full(len(self.codes), mean), float(self.levels.std(ddof=1) * np.sqrt(1 + 1 / count))
        if not (by_code.any() or by_amount.any()):
            return plain
        each = np.arange(len(self.codes))
        blocks = [sparse.csr_array((np.ones(len(each)), (each, codes + 1))) for codes in self.codes.T[by_code]]
        amounts = np.column_stack([np.ones(len(each)), np.nan_to_num(self.amounts[:, by_amount])])
        table = sparse.hstack([*blocks, sparse.csr_array(amounts)], format="csr")
        own, fold, errors = table[self.members], np.random.default_rng(0).permutation(count) % _FOLDS, []

        def slopes(chosen: Mask) -> Floats:
            return np.asarray(sparse.linalg.lsqr(own[chosen], self.levels[chosen] - mean, damp=_RIDGE**0.5)[0])

        for left_out in (fold == one for one in np.unique(fold)):
            errors.append(self.levels[left_out] - mean - own[left_out] @ slopes(~left_out))
        spread = float(np.sqrt(np.mean(np.concatenate(errors) ** 2)))
        return (mean + table @ slopes(fold >= 0), spread) if spread < plain[1] else plain
