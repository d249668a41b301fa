"""Another team's training script: it logs a model to MLflow and registers it, as their own code would."""

from contextlib import contextmanager

import mlflow
import pytest
from mlflow import MlflowClient


@contextmanager
def their_run(uri):
    """MLflow's fluent interface keeps its address and experiment in the process, so both are put back."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("MLFLOW_TRACKING_URI", uri)
        client = MlflowClient(uri, uri)
        found = client.get_experiment_by_name("theirs")
        folder = None if uri.startswith("http") else f"{uri.partition(':///')[2]}.files"
        experiment = found.experiment_id if found else client.create_experiment("theirs", folder)
        with mlflow.start_run(experiment_id=experiment):
            yield client


def register(uri, name, flavour, model, alias="production", **options):
    """Returns the version's number. Inferring the requirements would take seconds, so they are given."""
    options.setdefault("pip_requirements", [])
    if flavour in (mlflow.sklearn, mlflow.lightgbm):
        options.setdefault("serialization_format", "cloudpickle")
    with their_run(uri) as client:
        if flavour is mlflow.pyfunc:
            logged = flavour.log_model(name="model", python_model=model, registered_model_name=name, **options)
        else:
            logged = flavour.log_model(model, name="model", registered_model_name=name, **options)
        if alias:
            client.set_registered_model_alias(name, alias, logged.registered_model_version)
    return int(logged.registered_model_version)
