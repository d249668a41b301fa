"""Halted rows that make up much of what was delivered stop the first version."""

import numpy as np
import pandas as pd
import pytest

from lastgood.ingest.publish.first_delivery import check_halted_rows
from tests.support.deliveries import declare, take


def rides(bad, column="cnt"):
    days = pd.date_range("2024-01-01", periods=100)
    rows = pd.DataFrame({"time": days.astype(str), "temp": np.arange(100) % 9, "cnt": 50 + 3 * (np.arange(100) % 9)})
    rows["cnt"] += np.random.default_rng(0).integers(9, size=100)
    return rows.assign(**{column: rows[column].astype(object).mask(np.arange(100) % 10 >= 10 - bad, "?")})


@pytest.mark.parametrize(("bad", "column"), [(1, "cnt"), (4, "cnt"), (4, "time")])
def test_the_halted_share_of_one_file(project, bad, column):
    declare(project)
    project.deliver(rides(bad, column))
    take(project)
    [check] = check_halted_rows(project.ctx())
    assert check.figures["share"] == pytest.approx(bad / 10, abs=0.02)
    assert check.passed == (bad == 1)


def test_a_halted_file_stops_the_first_version_until_it_is_taken_away(project):
    declare(project, path="data", model={"recipe": "plain", "estimator": "sklearn.linear_model.LinearRegression"})
    project.deliver(rides(0)[50:], "data/2.csv")
    project.deliver(rides(1)[:50], "data/1.csv")
    assert "of the delivered rows are halted" in project.run("train", "bike", "--date", "2024-04-10").text
    assert project.json("status", "bike")["production"] is None
    (project.root / "data/1.csv").unlink()
    assert "Version 1 is production now" in project.run("train", "bike", "--date", "2024-04-10").text
