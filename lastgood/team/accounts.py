"""Gives a new MLflow server its accounts: `pipelines` may change models and move aliases, and `viewer` only read.

docker-compose.yaml runs it as MLflow's admin at every start, which also applies a changed password.
"""

import os

from mlflow.server.auth.client import AuthServiceClient

from lastgood.registry.connection import ignoring

PIPELINES = "pipelines"
WORKSPACE = "default"
EXISTS = "RESOURCE_ALREADY_EXISTS"


def provide(server: AuthServiceClient, pipelines_password: str, viewer_password: str) -> None:
    for user, password in ((PIPELINES, pipelines_password), ("viewer", viewer_password)):
        with ignoring(EXISTS):
            server.create_user(user, password)
        server.update_user_password(user, password)
    # MLflow lets whoever created a model manage it. The role also covers those that a person created.
    with ignoring(EXISTS):
        server.create_role(WORKSPACE, PIPELINES, "Trains, promotes, rolls back and prunes.")
    role = next(role.id for role in server.list_roles(WORKSPACE) if role.name == PIPELINES)
    for resource in ("experiment", "registered_model"):
        with ignoring(EXISTS):
            server.add_role_permission(role, resource, "*", "MANAGE")
    with ignoring(EXISTS):
        server.assign_role(PIPELINES, role)


if __name__ == "__main__":
    client = AuthServiceClient(os.environ["MLFLOW_TRACKING_URI"])
    provide(client, os.environ["PIPELINES_PASSWORD"], os.environ["VIEWER_PASSWORD"])
