"""Task logs hold no password, under a real scheduler."""

import json

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE

URL = "postgresql://ops:hun/ter@2x@127.0.0.1/shop"
CARELESS = f"""
def transform(delivery):
    print("connecting to {URL}")
    raise ConnectionError("no answer from {URL}")
"""


def test_task_logs_hold_no_password(dags):
    (dags.project.home.pipelines / "careless.py").write_text(CARELESS)
    dags.project.pipeline("daily", source={**RIDES_SOURCE, "transform": "careless.py"}, model=QUICK_MODEL)
    run, _ = dags.run("daily_train", date="2024-03-10")
    log = json.dumps(dags.airflow.log(run, "extract"))
    assert "connecting to postgresql://***@127.0.0.1/shop" in log
    assert "no answer from postgresql://***@127.0.0.1/shop" in log
    assert "hun/" not in log
