"""Spellings of true and false. A column keeps booleans as text, each spelled as it was first published."""

from collections.abc import Sequence

WORDS = {"true": True, "false": False, "yes": True, "no": False}
TRUTHS = WORDS | {"1": True, "0": False, "1.0": True, "0.0": False}
# A letter may stand for much else, such as F for female, so it counts only beside its partner and nothing more.
LETTERS = ({"t": True, "f": False}, {"y": True, "n": False})
NO_VALUE = {"", "na", "n/a", "#n/a", "nan", "null", "none", "\\n", "<na>"}


def boolean_spellings(known: Sequence[str], new: Sequence[str] = (), declared: bool = False) -> dict[str, str]:
    """Map each way of writing true or false, in lower case, to the column's own spelling of it.

    `known` are the values that the column has published, and `new` those that arrive. The result is empty if they
    are not booleans, unless the column is `declared` to be one.

    >>> boolean_spellings(["False", "True"])["0"], boolean_spellings(["no", "maybe"])
    ('False', {})
    """
    values = [value for value in (*known, *new) if value.lower() not in NO_VALUE]
    published = {value.lower() for value in known} - NO_VALUE
    words = published if len(published) > 1 else {value.lower() for value in values}
    truths = dict(TRUTHS)
    for letters in LETTERS:
        if declared or words == letters.keys():
            truths |= letters
    if not declared and not words <= truths.keys():
        return {}
    first = {truths[value.lower()]: value for value in reversed(values) if value.lower() in truths}
    return {word: first[truth] for word, truth in truths.items() if truth in first}
