"""Booleans, labels and categories that are spelled in more than one way."""

import pandas as pd
import pytest
import yaml

from lastgood.errors import UsageError
from lastgood.steps.ingest import redo, undo
from lastgood.store.data.deliveries import load_shape, save_shape
from tests.support.deliveries import declare, published, put, take


def declared(project, **source):
    declare(project, "data/in", key="id", features=["plan"], model={"task": "classification"}, **source)


def deliver(project, name, column, *cells):
    rows = pd.DataFrame(
        {"id": [f"{name}{at}" for at in range(len(cells))], "time": "2024-01-01", "plan": "a", "cnt": "b"}
    )
    put(project, f"in/{name}.csv", rows.assign(**{column: cells}).to_csv(index=False))
    return take(project)


@pytest.mark.parametrize("column", ["cnt", "plan"])
@pytest.mark.parametrize(
    ("first", "later", "expected"),
    [
        (["True", "False"], ["TRUE", "false", "1", "0"], ["True", "False"] * 3),
        (["yes", "yes", "YES", "no"], ["No ", "true"], ["yes", "yes", "yes", "no", "no", "yes"]),
        (["t", "f"], ["True", "F"], ["t", "f"] * 2),
        (["1", "0"], ["TRUE", "false"], [1, 0] * 2),
        (["no", "no", "1", "many"], ["0", "NO"], ["no", "no", "1", "many", "0", "no"]),
        (["F", "F"], ["N", "M"], ["F", "F", "N", "M"]),
    ],
)
def test_a_boolean_keeps_the_spelling_that_was_published_first(project, column, first, later, expected):
    declared(project)
    assert deliver(project, "a", column, *first).halts == deliver(project, "b", column, *later).halts == []
    assert published(project)[column].tolist() == expected


def test_a_declared_boolean_takes_any_spelling_and_nothing_else(project):
    declared(project, types={"plan": "boolean"})
    deliver(project, "a", "plan", "1", "FALSE", "Yes", "n", "NA")
    assert published(project)["plan"].fillna("").tolist() == ["true", "false", "true", "false", ""]
    assert "'2' is neither true nor false" in deliver(project, "b", "plan", "2").halts[0]


@pytest.mark.parametrize("column", ["cnt", "plan"])
@pytest.mark.parametrize(("setting", "last"), [("merge", "top tier"), ("keep", "Top  Tier")])
def test_other_respellings_halt_until_a_setting_decides(project, column, setting, last):
    declared(project)
    deliver(project, "a", column, "top tier", "low")
    [halt] = deliver(project, "b", column, "Top  Tier").halts
    assert "differs from 'top tier' only in letter case or spaces. Set `source.spellings`" in halt
    declared(project, spellings=setting)
    assert take(project).halts == []
    assert published(project)[column].tolist() == ["top tier", "low", last]


def test_spellings_are_found_in_a_store_that_has_no_record_of_them_and_outlive_a_rebuild(project):
    declared(project)
    deliver(project, "a", "plan", "True", "False")
    with project.ctx().store.write() as connection:
        revision, shape = load_shape(connection, "bike")
        shape.categories = {}
        save_shape(connection, "bike", revision, shape)
    deliver(project, "b", "plan", "false", "true")
    (project.root / "data/in/a.csv").unlink()
    take(project, rebuild=True)
    assert published(project)["plan"].tolist() == ["False", "True"]


def test_a_rebuild_is_no_way_around_the_halt_for_a_spelling(project):
    declared(project)
    deliver(project, "a", "plan", "gold", "free")
    assert deliver(project, "a", "plan", "GOLD", "FREE").halts
    with pytest.raises(UsageError, match="only in letter case"):
        take(project, rebuild=True)
    assert published(project)["plan"].tolist() == ["gold", "free"]


@pytest.mark.parametrize(("first", "later"), [(["yes", "no"], ["1", "0"]), ([1, 0], ["TRUE", "FALSE"])])
def test_booleans_keep_their_spelling_when_the_first_publish_is_undone(project, first, later):
    declared(project)
    deliver(project, "a", "cnt", *first)
    undo(project.ctx())
    deliver(project, "b", "cnt", *later)
    redo(project.ctx())
    assert published(project)["cnt"].tolist() == first * 2


def test_a_halted_delivery_settles_no_spelling(project):
    declared(project, checks=[{"column": "plan", "allowed": ["gold"]}])
    assert deliver(project, "a", "plan", "GOLD").halts
    assert deliver(project, "a", "plan", "gold", "gold").halts == []


def test_init_declares_booleans(project):
    labels = ["True", "FALSE", "False", "TRUE", "False"] * 12
    rows = pd.DataFrame({"size": range(0, 180, 3), "new": [True, False, False] * 20, "returned": labels})
    project.deliver(rows, "data/orders.csv")
    project.json("init", "data/orders.csv", "--target", "returned")
    source = yaml.safe_load((project.root / "pipelines/orders.yaml").read_text())["source"]
    assert source["types"] == {"returned": "boolean", "new": "boolean"}
    take(project, "orders")
    assert published(project, "orders")["returned"].value_counts().to_dict() == {"false": 36, "true": 24}
