import json
import os
import subprocess
import sys

from lastgood.home import bundled
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE

PARSE = """
import json, sys
opened = []
sys.addaudithook(lambda event, _: event in ("socket.connect", "sqlite3.connect") and opened.append(event))
from airflow.dag_processing.dagbag import DagBag
from lastgood.home import bundled

bag = DagBag(bundled("dags"))
print(json.dumps({
    "opened": opened,
    "modules": list(sys.modules),
    "errors": bag.import_errors,
    "dags": {
        name: {
            "cron": getattr(dag.timetable, "expression", None),
            "zone": str(getattr(dag.timetable, "timezone", None)),
            "described": bool(dag.description and "lastgood" in dag.tags and not dag.catchup),
            "patience": sorted({(task.retries, task.retry_delay.seconds) for task in dag.tasks}),
            "upstream": {task.task_id: sorted(task.upstream_task_ids) for task in dag.tasks},
            "timed_out": all(task.execution_timeout for task in dag.tasks),
        }
        for name, dag in bag.dags.items()
    },
}))
"""


def test_parsing_builds_the_dags_of_sound_pipelines_without_libraries_or_connections(project, tmp_path):
    in_seoul = {**RIDES_SOURCE, "timezone": "Asia/Seoul", "ready_by": "07:30"}
    project.pipeline(source=in_seoul, model=QUICK_MODEL, outputs=[{"path": "bike.csv"}])
    responding = {"outputs": [{"path": "own.csv"}], "alerts": {"on_incident": ["rollback"]}}
    project.pipeline("my_own", source=RIDES_SOURCE, model={**QUICK_MODEL, "schedule": "0 3 1 * *"}, **responding)
    project.pipeline("table", source={"path": "data/table.csv", "schedule": "15 * * * *"})
    project.pipeline("typo", source=RIDES_SOURCE, model={"targett": "cnt"})
    environment = {**os.environ, "LASTGOOD_HOME": str(project.root), "AIRFLOW_HOME": str(tmp_path / "airflow")}
    output = subprocess.run([sys.executable, "-c", PARSE], env=environment, capture_output=True, check=True).stdout
    parsed = json.loads(output.splitlines()[-1])

    assert parsed["dags"]["bike_score"]["upstream"]["output_csv"] == ["forecast", "score"]
    assert "roll_back" in parsed["dags"]["my_own_score"]["upstream"]["output_csv"]
    del parsed["dags"]["bike_outputs"], parsed["dags"]["my_own_outputs"]
    assert {name: (dag["cron"], dag["zone"]) for name, dag in parsed["dags"].items()} == {
        "bike_train": ("30 7 * * 0", "Asia/Seoul"),
        "bike_score": ("30 7 * * *", "Asia/Seoul"),
        "my_own_train": ("0 3 1 * *", "UTC"),
        "my_own_score": ("0 6 * * *", "UTC"),
        "table_ingest": ("15 * * * *", "UTC"),
    }
    for dag in parsed["dags"].values():
        assert (dag["described"], dag["patience"], dag["timed_out"]) == (True, [[2, 600]], True)
    [(file, error)] = parsed["errors"].items()
    assert file.endswith("broken_pipelines.py")
    assert "pipelines/typo.yaml" in error
    assert parsed["opened"] == []
    assert not {"mlflow", "pandas", "sklearn", "lastgood.store"} & set(parsed["modules"])


def test_a_broken_file_tells_its_channel_once_however_often_it_is_parsed(project, webhook):
    project.pipeline("typo", source=RIDES_SOURCE, model={"targett": "cnt"}, alerts={"notify": [webhook.url]})
    environment = {**os.environ, "LASTGOOD_HOME": str(project.root)}
    for _ in range(2):
        parse = [sys.executable, bundled("dags") / "broken_pipelines.py"]
        assert "pipelines/typo.yaml" in subprocess.run(parse, env=environment, capture_output=True, text=True).stderr
        [message] = webhook.messages
        assert "targett" in message["message"]
