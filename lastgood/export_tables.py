"""The names of the tables that `export` writes, apart from its code so that the command line starts without pandas."""

from typing import Literal

Table = Literal[
    "data", "forecasts", "selected", "issues", "accuracy", "totals", "windows", "leads", "scores", "drift", "incidents"
]
