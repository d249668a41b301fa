"""The DAGs that `lastgood dags` writes, without an Airflow."""

import ast
import io
import json
from pathlib import Path
from unittest.mock import patch


def write(project):
    """The arguments of the file's call of `build`."""
    [file] = project.json("dags", "--out", project.root.parent / "dags")["files"]
    call = ast.parse(Path(file).read_text(encoding="utf-8")).body[-1].value
    return [ast.literal_eval(argument) for argument in call.args]


def do_task(project, dag_id, fires="2024-03-10T06:00Z", run_type="scheduled", written=None, failure="", **params):
    """As the DAG would have it done, but in this process."""
    installation, plans = written or write(project)
    facts = {
        "plan": next(plan for plan in plans if plan["dag_id"] == dag_id),
        "variables": installation["variables"],
        **{"run_id": f"{run_type}__{fires}", "run_type": run_type, "user": None},
        **{"logical_date": fires, "run_after": fires, "params": params, "failure": failure},
    }
    with patch("sys.stdin", io.StringIO(json.dumps(facts))):
        return project.run("task")
