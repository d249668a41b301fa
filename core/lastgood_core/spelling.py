"""Suggests the name that someone meant, when one is near enough to be a slip."""

from collections.abc import Iterable
from difflib import SequenceMatcher

# One wrong letter in three passes, and two words that merely share half of their letters do not.
LEAST_LIKENESS = 0.66


def nearest(word: str, choices: Iterable[str]) -> str | None:
    """The choice that is most like the word, or None if none is near.

    >>> nearest("untis", ["units", "price"]), nearest("revenue", ["units", "price"])
    ('units', None)
    """

    def likeness(choice: str) -> float:
        # The second term ignores order, so that two swapped letters count for little.
        matcher = SequenceMatcher(a=word.lower(), b=choice.lower())
        return (2 * matcher.ratio() + matcher.quick_ratio()) / 3

    best = max(choices, key=likeness, default=None)
    return best if best is not None and likeness(best) >= LEAST_LIKENESS else None


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A suggestion of the nearest choice to append to a message, with its leading space, or "" if none is near."""
    guess = nearest(word, choices)
    return f" Did you mean `{guess}`?" if guess else ""
