"""`model.available`, through the command line, on simulated items that sell about 20 a day while they are in stock."""

import numpy as np
import pandas as pd
import pytest

MEAN = """
class Mean:
    def fit(self, rows):
        assert (rows["units"] > 0).all()

    def predict(self, history, future):
        return future["series"].map(history.groupby("series")["units"].mean())
"""


def items(last="2024-03-31"):
    """Item a is never in stock on Sundays, b is out for a third of the days, and all are out on 20 March."""
    random, days = np.random.default_rng(0), pd.date_range("2024-01-01", last)
    stocked = {"a": days.day_of_week < 6, "b": days.day % 3 > 0, "c": np.ones(len(days), dtype=bool)}
    rows = pd.concat(pd.DataFrame({"day": days, "item": name, "in_stock": one}) for name, one in stocked.items())
    rows = rows.sort_values(["day", "item"], ignore_index=True)
    rows["in_stock"] &= rows["day"] != "2024-03-20"
    return rows.assign(units=random.integers(18, 23, len(rows)) * rows["in_stock"])


def shop(project, rows, **model):
    project.deliver(rows)
    (project.root / "pipelines" / "own.py").write_text(MEAN)
    model = {"target": "units", "available": "in_stock", "horizon": "7d", "recipe": "own.py:Mean", **model}
    project.pipeline(source={"path": "data/rides.csv", "time": "day", "series": "item"}, model=model)
    return project.run("train", "bike", "--date", "2024-03-18")


@pytest.mark.slow
@pytest.mark.parametrize("blank", [False, True])
def test_rows_that_were_not_available_are_forecast_as_0_and_never_scored(bike, blank):
    rows = items()
    on_hand = np.where(rows["in_stock"], 30, -(rows.index % 2))
    given = rows.assign(units=rows["units"].where(rows["in_stock"])) if blank else rows.assign(in_stock=on_hand)
    assert shop(bike, given).code == 0
    bike.json("forecast", "bike", "--date", "2024-03-18")
    found = bike.export("forecasts").assign(day=lambda frame: pd.to_datetime(frame["time"].str[:10]))
    found = found.merge(rows, left_on=["day", "series"], right_on=["day", "item"])
    assert len(found) == 21
    assert (found.loc[~found["in_stock"], ["prediction", "lower", "upper", "mean"]] == 0).all(axis=None)
    assert found.loc[found["in_stock"], "prediction"].between(19, 21).all()

    for day, status, count in (("2024-03-20", "not_scored", 0), ("2024-03-21", "", 2), ("2024-03-22", "", 3)):
        assert bike.run("score", "bike", "--date", day).code == 0
        score = bike.export("scores").set_index("day").loc[day]
        assert score["rows"] == count
        assert score["status"] == status if status else score["mae"] < 3
    assert bike.export("incidents").empty


@pytest.mark.slow
@pytest.mark.parametrize("names", ["abc", "a"])
def test_with_no_rows_to_come_an_item_is_available_unless_it_never_is_on_that_weekday(bike, names):
    rows = items("2024-03-17")
    assert shop(bike, rows[rows["item"].isin(list(names))]).code == 0
    bike.json("forecast", "bike", "--date", "2024-03-18")
    found = bike.export("forecasts")
    closed = (found["series"] == "a") & found["time"].str.startswith("2024-03-24")
    assert found.loc[closed, "upper"].tolist() == [0]
    assert found.loc[~closed, "prediction"].between(19, 21).all()


def test_a_column_of_other_text_is_refused(bike):
    outcome = shop(bike, items().assign(in_stock="low"))
    assert outcome.code == 1
    assert "`model.available` must name a column of numbers, or of true and false" in outcome.text


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"available": "Units"}, "`available` names the `target`"),
        ({"features": ["x"], "past_features": ["X"]}, "`past_features` lists X"),
    ],
)
def test_settings_that_cannot_work_are_refused(bike, model, message):
    assert message in shop(bike, items(), **model).text
