"""Commands for a team's deployment."""

import typer

app = typer.Typer()
