"""Commands that show how a pipeline does."""

import typer

app = typer.Typer()
