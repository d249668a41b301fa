import os
import time

import pytest

from lastgood.stack.old_logs import remove_old_logs


def test_old_logs_go_with_the_folders_that_they_leave_empty(tmp_path):
    ages = {
        "dag_id=a/run_id=1/task_id=train/attempt=1.log": 91,
        "dag_id=a/run_id=2/task_id=train/attempt=1.log": 91,
        "dag_id=a/run_id=2/task_id=train/attempt=2.log": 89,
        "dag_processor/2020-01-01/train.py.log": 400,
        "notes.txt": 400,
    }
    for name, days in ages.items():
        (file := tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        file.touch()
        os.utime(file, (time.time() - days * 86_400,) * 2)
    remove_old_logs(tmp_path, 90)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        "attempt=2.log",
        "dag_id=a",
        "notes.txt",
        "run_id=2",
        "task_id=train",
    ]


@pytest.mark.parametrize("days", ["-1", "3 weeks", "1.5", "9" * 20])
def test_up_refuses_a_wrong_number_of_days(project, monkeypatch, days):
    monkeypatch.setenv("LASTGOOD_LOG_DAYS", days)
    outcome = project.run("up", "--airflow-port", 0, "--mlflow-port", 0)
    assert outcome.code == 2 and "LASTGOOD_LOG_DAYS must be a whole number" in outcome.err
