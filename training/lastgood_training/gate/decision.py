"""What `model.decision` achieves with the candidate, and whether it clearly achieves less than with production."""

from collections.abc import Mapping
from datetime import date

import numpy as np
import pandas as pd

from lastgood_core.settings import TIME
from lastgood_training.decision import DecisionRule, figures_in_words
from lastgood_training.gate.base import CheckResult, GateInput, result
from lastgood_training.gate.comparison import Comparison

# A decision is worse if it loses this share more than production's, by so many standard errors (1%, one-sided).
_MARGIN, _STANDARD_ERRORS = 0.05, 2.33
ListSizes = Mapping[date | None, int]
"""The number of rows that `top` chooses among on each day, or under None for a table without a time."""


def decide_sample(rule: DecisionRule, sample: pd.DataFrame, sizes: ListSizes) -> pd.DataFrame:
    """Add `selected` and `rank` to a sample of predictions, such as a holdout. `sizes` gives each day's full number of
    rows, so that a top-N rule selects the same share of the sample as it would of the whole day."""
    sample = sample.reset_index(drop=True)
    lists = sample.groupby(sample[TIME].dt.date) if TIME in sample else [(None, sample)]
    return pd.concat(rule.apply(rows, len(rows) / (sizes.get(day) or len(rows))) for day, rows in lists).sort_index()


def decision_is_no_worse(given: GateInput, rule: DecisionRule, sizes: ListSizes) -> CheckResult:
    holdout = decide_sample(rule, given.candidate.holdout, sizes)
    figures = rule.achieved(holdout)
    sentence = f"Acting on {rule.in_words} gives, on the holdout's {len(holdout):,} rows: {figures_in_words(figures)}."
    if given.production is None or not isinstance(comparison := given.comparison, Comparison):
        return result("decision", True, sentence, **figures)
    ours, theirs = (decide_sample(rule, one, sizes) for one in (comparison.ours, comparison.theirs))
    extra = rule.losses(ours) - rule.losses(theirs)
    is_worse = extra.sum() > max(_MARGIN * rule.losses(theirs).sum(), _STANDARD_ERRORS * np.sqrt(extra @ extra))
    own, rival = (figures_in_words(rule.achieved(one)) for one in (ours, theirs))
    sentence += (
        f" It is {'worse' if is_worse else 'no worse'} than production on the {len(ours):,} rows {comparison.which}: "
        f"{own}, against {rival}."
    )
    return given.unless_flattered(result("decision", not is_worse, sentence, **figures))
