"""The `serve` command."""

import json
import os
from typing import Annotated

import typer

from lastgood.cli import lazy
from lastgood.cli.call import Call

app = typer.Typer()


@app.command()
def serve(
    context: typer.Context,
    port: Annotated[int, typer.Option(min=0, max=65535, metavar="N", help="The port; 0 takes a free one.")] = 8100,
    host: Annotated[
        str, typer.Option(metavar="ADDRESS", help="Anything but loopback needs LASTGOOD_SERVE_TOKEN.")
    ] = "127.0.0.1",
) -> None:
    """Serve forecasts and predictions over HTTP, following `production`.

    See docs/outputs.md.

    JSON: `url`.
    """
    call = Call.of(context)
    token = os.environ.get(lazy.access.TOKEN_VARIABLE, "").strip()
    with lazy.access.listen(host, port, token) as listener:
        url = lazy.access.url_of(listener)
        ready = json.dumps({"url": url}) if call.as_json else f"Serving at {url}. {url}/docs describes the API."
        lazy.server.run(call.home, listener, token, on_ready=lambda: print(ready, flush=True))
