"""What a version may keep of its training rows. More people can read a registry than can read the data."""

import re

# A value in fewer rows than this is rare: it is not stored, and shares one code with the other rare values. Five is a
# usual minimum cell count in statistical disclosure control, and fewer rows teach a model next to nothing of a value.
FEWEST_ROWS_OF_A_VALUE = 5
# The category that stands for all rare values.
RARE = "(rare)"


def without_cause(error: str) -> str:
    """A sentence to record in place of an error's text, which may quote rows. It keeps the place in the user's code.

    >>> without_cause("notes.py, line 3, in prepare: KeyError: 'Ann Lee'.")
    'The cause (notes.py, line 3, in prepare: KeyError) is in the output of the command or task.'
    """
    place = re.search(r"[\w./-]+\.py, line \d+, in [\w<>]+: \w+", error)
    return f"The cause{f' ({place[0]})' if place else ''} is in the output of the command or task."


def without_extremes(lightgbm_model: str) -> str:
    """Blank each input's minimum and maximum in LightGBM's text format. They are single rows' values, and unused.

    >>> without_extremes("feature_infos=[-3:91250.75] none -1:0:1")
    'feature_infos=[0:0] none -1:0:1'
    """
    return re.sub(r"(?m)^feature_infos=.*", lambda line: re.sub(r"\[\S+\]", "[0:0]", line[0]), lightgbm_model)
