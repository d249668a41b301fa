"""Which MLflow addresses are servers, and which are refused. None of them is contacted."""

from importlib.util import find_spec

import pytest

ARN = "arn:aws:sagemaker:eu-west-1:000000000000:mlflow-tracking-server/team"


@pytest.mark.parametrize(
    ("address", "is_server"),
    [
        (ARN, True),
        ("azureml://example.invalid/mlflow", True),
        ("HTTPS://example.invalid", True),
        ("postgresql+psycopg://example.invalid/mlflow", False),
        ("sqlite:///team.db", False),
        ("file:///mlruns", False),
        ("./mlruns", False),
    ],
)
def test_any_address_but_a_folders_or_a_databases_is_a_server(project, monkeypatch, address, is_server):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", address)
    assert project.home.has_mlflow_server == is_server


@pytest.mark.parametrize(
    ("setting", "address", "said"),
    [
        ("MLFLOW_TRACKING_URI", ARN, "install sagemaker-mlflow"),
        ("MLFLOW_TRACKING_URI", "databricks", "MLFLOW_TRACKING_URI names Databricks"),
        ("MLFLOW_TRACKING_URI", "databricks://profile", "MLFLOW_TRACKING_URI names Databricks"),
        ("MLFLOW_REGISTRY_URI", "databricks-uc", "MLFLOW_REGISTRY_URI names Databricks"),
    ],
)
def test_an_address_that_cannot_be_used_is_refused_with_the_cause(bike, monkeypatch, setting, address, said):
    assert find_spec("sagemaker_mlflow") is None, "with the plugin, this test would call AWS"
    monkeypatch.setenv(setting, address)
    for command, code in (("doctor", 1), ("status", 2), ("rollback", 2)):
        outcome = bike.run(command, "bike")
        assert (outcome.code, said in outcome.text) == (code, True), outcome.text
