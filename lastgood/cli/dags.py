"""`dags`, which writes DAGs for an Airflow that does not have Lastgood, and `task`, which those DAGs call."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from lastgood.cli import lazy
from lastgood.cli.call import Call, output_file
from lastgood.errors import UsageError
from lastgood.home import bundled

app = typer.Typer()


@app.command()
def dags(
    context: typer.Context,
    out: Annotated[Path, typer.Option(metavar="DIR", help="Airflow's DAG folder, or a folder in it.")],
) -> None:
    """Write DAGs that import only Airflow, and run this installation.

    See docs/existing-airflow.md.

    JSON: `files`, `dags` and `variables`.
    """
    call = Call.of(context)
    sound, broken = lazy.load.load_all(call.home)
    if broken:
        raise UsageError(
            "\n".join([*broken.values(), "Nothing was written, since those pipelines would have no DAGs."])
        )
    if not sound:
        raise UsageError(f"There is no pipeline in {call.home.pipelines}. `lastgood init FILE` writes one.")
    folder = out.expanduser()
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is a file. Give a folder.")
    if folder.resolve() == bundled("dags").resolve():
        raise UsageError(f"{folder} holds the DAGs of `lastgood up`, which have the same names. Give another folder.")
    folder.mkdir(parents=True, exist_ok=True)
    file = output_file(folder / lazy.dag_file.file_name(call.home))
    plans = [plan for pipeline in sound for plan in lazy.dag_file.plans(pipeline)]
    lazy.dag_file.write(call.home, plans, file)
    ids = [plan.dag_id for plan in plans]
    variables = lazy.dag_file.required_variables(call.home)
    needs = [sys.executable, f"the home {call.home.root}", *(f"the variable {name}" for name in variables)]
    text = f"Wrote {file}, with {', '.join(ids)}.\nEach worker needs {', '.join(needs)}."
    if ignored := lazy.dag_file.ignored_variables(call.home):
        text += f"\nThe home keeps to its own databases, so the tasks ignore {' and '.join(ignored)}."
    call.finish({"files": [str(file.resolve())], "dags": ids, "variables": variables}, text)


@app.command(hidden=True)
def task(context: typer.Context) -> None:
    """Do a task of a DAG that `dags` wrote. Standard input has the facts of its run, as JSON."""
    from lastgood.cli.task import run_task  # It imports pandas and MLflow, which `--help` must not.

    run_task(Call.of(context), sys.stdin.read())
