import pytest

from lastgood.errors import UsageError
from tests.support.deliveries import published, put, take


def declare(project, file, text):
    (project.root / "pipelines" / file).write_text(text)
    put(project, "names.csv", "code;name\n1;one\n")
    lookups = {"names": "data/names.csv"}
    project.pipeline(source={"path": "data/in", "key": "id", "transform": file, "lookups": lookups, "params": {"k": 2}})


def test_a_python_transform_gets_frames_and_params(project):
    put(project, "in/a.csv", "ID,Code,Cost\n007,1,2.5\n")
    code = "def transform(delivery, names, k):\n    return delivery.merge(names).assign(cost=delivery.cost * k)"
    declare(project, "t.py", code)
    take(project)
    assert published(project).to_dict("records") == [{"id": "007", "code": 1, "cost": 5, "name": "one"}]


def test_a_transform_that_fails_halts_and_names_its_line(project):
    put(project, "in/a.csv", "id\na\n")
    declare(project, "t.py", "def transform(delivery, names, k):\n    return delivery.cost")
    assert "fails in pipelines/t.py, line 2: AttributeError" in take(project).halts[0]


def test_rows_lost_in_a_join_are_reported(project):
    put(project, "in/a.csv", "id,code\na,1\nb,2\n")
    declare(project, "t.sql", "SELECT id, name FROM delivery JOIN names USING (code)")
    assert take(project).warnings == ["data/in/a.csv: pipelines/t.sql made 1 rows of its 2."]


def test_an_edited_transform_leaves_no_stale_column(project, either_store):
    put(project, "in/a.csv", "id,address\na,somewhere\n")
    declare(project, "t.sql", "SELECT * FROM delivery")
    take(project)
    declare(project, "t.sql", "SELECT id, $k AS k FROM delivery")
    take(project)
    assert published(project).to_dict("records") == [{"id": "a", "k": 2}]


@pytest.mark.parametrize(("file", "text"), [("t.sql", "SELEC 1"), ("t.py", "def transform(:"), ("t.py", "x = 1")])
def test_a_transform_that_cannot_run_is_a_mistake(project, file, text):
    put(project, "in/a.csv", "id\na\n")
    declare(project, file, text)
    with pytest.raises(UsageError, match=f"pipelines/{file}"):
        take(project)
