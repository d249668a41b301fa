"""The warm-up of MLflow's client before `up` forks its workers."""

import pytest
import sqlalchemy as sa

from lastgood.registry.connection import Connection
from lastgood.registry.warm_up import warm_up


@pytest.mark.slow
def test_the_warm_up_runs_to_its_end_and_leaves_the_registry_as_it_was(project):
    home, statements = project.home, []
    with Connection(home).unguarded() as client:
        client.create_registered_model("theirs")
    before = home.mlflow_database.read_bytes()

    def note(_connection, _cursor, statement, *_):
        statements.append(statement)

    sa.event.listen(sa.Engine, "before_cursor_execute", note)
    warm_up(home)
    sa.event.remove(sa.Engine, "before_cursor_execute", note)

    assert any("FROM registered_models" in one for one in statements)
    assert home.mlflow_database.read_bytes() == before
    with Connection(home)() as client:
        assert [model.name for model in client.search_registered_models()] == ["theirs"]
