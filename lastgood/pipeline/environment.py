"""`${NAME}` in a pipeline file, so that secrets stay in the environment. Filled in where a value is used."""

import os
import re

from lastgood.errors import UsageError
from lastgood.redaction import remember

PLACEHOLDER = re.compile(r"\$\{(\w+)\}")


def expand(text: str) -> str:
    if missing := [name for name in PLACEHOLDER.findall(text) if not os.environ.get(name)]:
        raise UsageError(f"The pipeline file uses ${{{missing[0]}}}, which is not set in the environment.")
    expanded = PLACEHOLDER.sub(lambda match: os.environ[match[1]], text)
    remember(expanded)
    return expanded
