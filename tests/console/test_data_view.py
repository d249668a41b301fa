import re

import numpy as np
import pandas as pd

from lastgood.steps.ingest import undo
from tests.support.console import Console
from tests.support.deliveries import HEADER, day, declare, put, take


def marks(console):
    """By each check's number, its mark."""
    rows = re.findall(r'<td class="short">(\d+)</td>(.*?)</tr>', console.get("bike/data").part("checks"), re.DOTALL)
    return {int(number): mark for number, row in rows for mark in re.findall(r'class="tag[^>]*>([^<]*)', row)}


def test_each_check_that_a_delivery_breaks_has_its_count_until_the_delivery_is_taken_away(project, monkeypatch):
    checks = [
        {"column": "paid_in", "allowed": ["GBP"]},
        {"column": ["guest", "hotel"], "not_null": True},
        {"column": "cost", "min": 0},
        {"column": "cost", "max": 1000},
    ]
    project.pipeline(source={"path": "data/", "key": "id"}, checks=checks)
    project.add_empty_store()
    ids = np.arange(500)
    rows = pd.DataFrame({"id": ids, "paid_in": "XTS", "cost": np.where(ids < 7, -1, 10)})
    project.deliver(
        rows.assign(guest=np.where(ids < 120, None, "g"), hotel=np.where(ids < 30, None, "h")), "data/a.csv"
    )
    take(project)
    console = Console(project, monkeypatch)
    assert marks(console) == {1: "500 rows fail", 2: "120 rows fail", 3: "7 rows fail"}
    (project.root / "data/a.csv").unlink()
    take(project)
    assert (marks(console), 'id="halts"' in console.get("bike/data").html) == ({}, False)


def test_a_warning_stands_for_as_long_as_its_rows_do(project, either_store, monkeypatch):
    check = {"column": "cnt", "max": 5, "on_failure": "warn"}
    project.pipeline(source={"path": "data/", "time": "time", "duplicates": "last"}, checks=[check])
    console = Console(project, monkeypatch)

    def after(name, rows):
        put(project, name, HEADER + rows)
        take(project)
        return marks(console), [text for text in project.json("status", "bike")["needs_a_person"] if "over 5" in text]

    marked, [warning] = after("a.csv", day(1, cnt=6, hours=3))
    assert marked == {1: "3 rows fail"}
    assert after("b.csv", day(2)) == ({1: "3 rows fail"}, [warning])
    assert after("corrected.csv", day(1, hours=3)) == ({}, [])
    undo(project.ctx())
    assert marks(console) == {1: "3 rows fail"}


def test_a_warning_outlasts_the_growth_of_its_file(project, monkeypatch):
    declare(project, checks=[{"column": "cnt", "max": 5, "on_failure": "warn"}])
    for rows in (day(1, cnt=6), day(1, cnt=6) + day(2), day(1, cnt=6) + day(2) + day(3, cnt=7, hours=1)):
        put(project, "rides.csv", HEADER + rows)
        take(project)
    console = Console(project, monkeypatch)
    assert marks(console) == {1: "3 rows fail"}
    assert "cnt 7 is over 5" in console.get("bike/data").text("halts")


def test_a_file_of_labels_has_the_days_that_it_labels(project, monkeypatch):
    declare(project, "data/in", key="id", model={"recipe": "tabular"})
    console = Console(project, monkeypatch)
    for name, content in {
        "rows": "id,time,temp\na,2024-01-01,1\nb,2024-01-02,2\nc,2024-01-03,3\n",
        "labels": "id,cnt\nb,1\nc,0\n",
        "early": "id,cnt\nd,1\n",
    }.items():
        put(project, f"in/{name}.csv", content)
        take(project)

    def days(name):
        row = re.search(rf"{name}.csv.*?data-label=\"Modified", console.get("bike/data").html, re.DOTALL)[0]
        return re.findall(r"\d{4}-\d\d-\d\d", row)

    assert (days("labels"), days("early")) == (["2024-01-02", "2024-01-03"], [])
    put(project, "in/more.csv", "id,time,temp\nd,2024-01-05,1\n")
    take(project)
    assert days("early") == ["2024-01-05"]
