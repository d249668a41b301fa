"""The command `explain`."""

from typing import Annotated

import typer

from lastgood import steps
from lastgood.cli.call import Call, Name, option

app = typer.Typer()


@app.command()
def explain(
    context: typer.Context,
    name: Name,
    series: Annotated[str, option("--series", "S", "A series or a total. Default: the sum of all.")] = "",
    when: Annotated[str, option("--date", "DATE", "A day, or a time. Default: the newest forecast's first.")] = "",
    key: Annotated[str, option("--key", "K", "A row's key, with / between its columns.")] = "",
    level: Annotated[str, option("--level", "COLUMN", "What a total sums by, if a series has its name.")] = "",
) -> None:
    """Say why a forecast, or a row's prediction, is what it is.

    See docs/explanations.md.

    JSON: `output`, `value`, `base`, `contributions`, `details`, `version`, `previous` and `notes`.
    """
    call = Call.of(context)
    found = steps.explain.explain(call.ctx(name), steps.explain.Question(series, when, key, level))
    call.finish(found.as_json(), str(found))
