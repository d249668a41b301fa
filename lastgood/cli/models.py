"""Commands that train, forecast and move production."""

import typer

app = typer.Typer()
