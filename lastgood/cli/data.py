"""Commands for a pipeline's data."""

import typer

app = typer.Typer()
