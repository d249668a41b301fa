"""The `lastgood` command: gathers the commands and turns errors into exit statuses."""

import json
import logging
import sys
from contextlib import redirect_stderr
from pathlib import Path
from typing import Annotated

import typer

from lastgood.cli import dags, daily, data, explain, files, models, overrides, serve, stack, status, team
from lastgood.cli.call import CURRENT, Call
from lastgood.cli.start_up import reduce_garbage_collection
from lastgood.errors import LastgoodError, UsageError
from lastgood.redaction import redacted, without_secrets

EPILOG = """Dates are YYYY-MM-DD in the pipeline's time zone. For weekly, monthly and quarterly data, any day names
its period. Options that write a file refuse one that Lastgood reads, or a place in a source's folder or glob.

With `--json`, standard output is one JSON object, which holds `error` if the command failed, and text for people goes
to standard error. Versions are integers. With `--all` in place of NAME, the JSON of `train`, `score` and `try` holds
`pipelines`, with each one's result or `error`, and the names that `failed`.

Long work shows its progress on standard error: a bar on a terminal, and elsewhere a line at most every ten seconds.

\b
Exit status  Meaning
0            Done. A refused version and an alert are done.
1            The work could not be done.
2            The call or the pipeline file is wrong.

\b
Variable                         Sets
`LASTGOOD_HOME`                  The home. Default: the current folder.
`LASTGOOD_ENV`                   The environment. Default: `production`.
`LASTGOOD_DATABASE_URL`          The store, as `postgresql://...` or `sqlite:///...`. Default: SQLite in the home.
`MLFLOW_TRACKING_URI`            The registry: a server or a `sqlite:` address. Default: SQLite in the home.
`MLFLOW_TRACKING_USERNAME`       The registry's login, with `MLFLOW_TRACKING_PASSWORD`.
`LASTGOOD_AIRFLOW_DATABASE_URL`  Airflow's database under `up`. Default: SQLite in the home.
`LASTGOOD_AIRFLOW_URL`           Airflow's address in links. Default: where `up` last ran.
`LASTGOOD_MLFLOW_URL`            MLflow's address in links. Default: where `up` last ran.
`LASTGOOD_LOG_DAYS`              The days for which Airflow's logs are kept, or 0 for ever. Default: 90.
`LASTGOOD_SERVE_TOKEN`           The secret that `serve` asks of its callers.
`AWS_*`                          S3, as boto3 reads them.

With the package sagemaker-mlflow, the registry may be an `arn:`. Databricks is refused.
"""

app = typer.Typer(no_args_is_help=True, add_completion=False, rich_markup_mode=None, pretty_exceptions_enable=False)
for commands in (stack, dags, data, files, models, daily, explain, overrides, serve, status, team):
    app.add_typer(commands.app)


@app.callback(epilog=EPILOG)
def lastgood(
    context: typer.Context,
    home: Annotated[
        Path | None,
        typer.Option(metavar="DIR", help="The folder that holds pipelines/. Default: LASTGOOD_HOME, else this one."),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="Print the result as one JSON object.")] = False,
) -> None:
    """Keeps a scheduled model in production. Whatever fails, the last good version keeps serving.

    A home needs only `pipelines/NAME.yaml` and the data. Commands work on it whether or not `up` runs. `--home` and
    `--json` may also follow the command.
    """
    context.obj = Call(home, as_json)
    CURRENT.set(context.obj)


def main() -> None:
    reduce_garbage_collection()
    # For good, so that log lines, warnings and the traceback of a crash pass through it too.
    sys.stderr = redacted(sys.stderr)
    logging.basicConfig(format="%(message)s")
    # Its notes on each retry only repeat, less clearly, the error that follows.
    logging.getLogger("urllib3").setLevel(logging.ERROR)
    run(sys.argv[1:])


def run(arguments: list[str]) -> None:
    arguments = _shared_options_first(arguments)
    try:
        with redirect_stderr(redacted(sys.stderr)):
            app(arguments, prog_name="lastgood")
    except (LastgoodError, OSError) as error:
        message = without_secrets(str(error))
        print(message, file=sys.stderr)
        if "--json" in arguments:
            print(json.dumps({"error": message}))
        sys.exit(2 if isinstance(error, UsageError) else 1)


def _shared_options_first(arguments: list[str]) -> list[str]:
    """Move --home and --json in front of the command, since people tend to type them after it."""
    shared, rest = [], []
    words = iter(arguments)
    for word in words:
        if word == "--json" or word.startswith("--home="):
            shared.append(word)
        elif word == "--home":
            shared += [word, next(words, "")]
        else:
            rest.append(word)
    return shared + rest
