"""Commands that score days and reach people."""

import typer

app = typer.Typer()
