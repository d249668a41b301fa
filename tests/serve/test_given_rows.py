"""A row that is sent to `serve`, or given to the Python API, gets the daily run's prediction for it in a file."""

import json
import shutil

import mlflow
import numpy as np
import pandas as pd
import pytest

import lastgood
from lastgood.errors import LastgoodError
from lastgood.ingest.given.rows import RowReader
from lastgood.steps.ingest import ingest
from lastgood_core.settings import UnusableRowsError
from lastgood_training.metadata import ModelMetadata
from tests.serve.test_serve import serving
from tests.support.homes import Project
from tests.support.live import DAY, today

FEATURES = ["Net Amount", "joined", "first", "shop", "member"]
SOURCE = {"path": "data/", "time": ["day", "hour"], "time_marks": "end", "frequency": "1h", "key": "id", "delay": "2d"}
SOURCE |= {"timezone": "Europe/Berlin", "missing": [-9999, "-"], "types": {"joined": "date"}}
TREE = {"estimator": "sklearn.tree.DecisionTreeClassifier", "params": {"max_depth": 9, "random_state": 0}}


def orders(random, first, days, untidy=False):
    """Simulated orders as a German spreadsheet saves them. With `untidy`, each cell's spelling is drawn at random."""
    rows = []
    for number in range(days * 60):
        day, hour, amount = first + number // 60 * DAY, int(random.integers(1, 25)), round(random.uniform(0, 3000), 2)
        age, is_first, is_member = int(random.integers(400)), random.random() < 0.5, random.random() < 0.5
        shop = str(random.choice(["007", "7", "012"]))
        odds = amount / 700 + age / 100 + hour / 6 + 2 * is_first + 2 * is_member + 2 * (shop == "007") - 9

        def one_of(*spellings):
            return spellings[random.integers(len(spellings)) if untidy else 0]

        with_comma = f"{amount:.2f}".replace(".", ",")
        row = {"id": f"0{day:%m%d}{number}", "day": one_of(f"{day:%d.%m.%Y}", str(day), f"{day:%d %b %Y}")}
        row |= {
            "hour": one_of(hour, f"{hour:02}:00"),
            "joined": one_of(f"{day - age * DAY:%d.%m.%Y}", str(day - age * DAY)),
        }
        row["Net Amount"] = one_of(
            with_comma,
            f" {with_comma} €",
            f"{round(amount):,}".replace(",", "."),
            round(amount),
            -9999,
            "-",
            "NA",
            None,
        )
        row["first"] = one_of(str(is_first), is_first, str(is_first).upper(), int(is_first), None)
        row |= {"shop": one_of(shop, f" {shop}"), "member": one_of(int(is_member), is_member, str(is_member))}
        rows.append(row | ({} if untidy else {"returned": odds > random.logistic()}))
    return rows


@pytest.fixture(scope="module")
def shop(tmp_path_factory, empty_registry):
    """A trained home, the untidy rows of its last delivery, and the daily run's probabilities for them."""
    project, random = Project(tmp_path_factory.mktemp("given") / "home"), np.random.default_rng(0)
    shutil.copy(empty_registry, project.home.state / "mlflow.db")
    project.add_empty_store()
    model = {"target": "returned", "task": "classification", "features": FEATURES, **TREE}
    project.pipeline("orders", source=SOURCE, model=model, gate=False)
    pd.DataFrame(orders(random, today() - 42 * DAY, 39)).to_csv(project.root / "data/1.csv", sep=";", index=False)
    project.json("train", "orders")
    rows = orders(random, today() - 2 * DAY, 1, untidy=True)
    pd.DataFrame(rows, dtype=object).to_csv(project.root / "data/2.csv", sep=";", index=False)
    pipeline = lastgood.open_pipeline("orders", project.root)
    pipeline.score()
    daily = pipeline.table("forecasts").set_index("id")["probability_True"][[row["id"] for row in rows]]
    assert daily.nunique() > 5
    return project, rows, daily.tolist()


def test_serve_agrees_with_the_daily_run_on_each_row_alone_and_on_all_together(shop):
    project, rows, daily = shop
    with serving(project) as server:
        assert server.get("/ready").status_code == 200
        alone = [server.post("orders", [row]).json() for row in rows]
        together = server.post("orders", rows).json()
    assert [answer["rows"][0]["probability_True"] for answer in alone] == pytest.approx(daily)
    assert [row["probability_True"] for row in together["rows"]] == pytest.approx(daily)
    assert together["unseen"] == {}


def test_the_api_agrees_on_the_sources_rows_and_on_the_published_ones(shop):
    project, rows, daily = shop
    pipeline = lastgood.open_pipeline("orders", project.root)
    published = pipeline.table("data").set_index("id", drop=False).loc[[row["id"] for row in rows]]
    as_json = pd.DataFrame(json.loads(published.to_json(orient="records", date_format="iso")))
    for given in (pd.DataFrame(rows), published, as_json):
        assert pipeline.predict(given)["probability_True"].tolist() == pytest.approx(daily)
    assert pipeline.predict(published.assign(shop="99")).attrs["unseen"] == {"shop": ["99"]}
    with pytest.raises(LastgoodError, match="Row 1, column joined: 'soon' is not a date"):
        pipeline.predict(published.assign(joined="soon"))


def test_stock_mlflow_takes_booleans(shop):
    project, rows, daily = shop
    published = lastgood.open_pipeline("orders", project.root).table("data").set_index("id", drop=False)
    published = published.loc[[row["id"] for row in rows]]
    [description] = project.home.state.glob("artifacts/**/description.json")
    model = mlflow.pyfunc.load_model(str(description.parent))
    for spelled in ({"True": True, "False": False}, {"True": "TRUE", "False": "0"}):
        given = published.assign(first=published["first"].map(spelled), member=published["member"] == 1)
        assert model.predict(given)["probability_True"].tolist() == pytest.approx(daily)


def reader_of(project, content, features, **source):
    project.add_empty_store()
    (project.root / "data/a.csv").write_text(content)
    model = {"target": "y", "features": features, "recipe": "tabular"}
    project.pipeline(source={"path": "data/", "key": "id", **source}, model=model)
    ingest(ctx := project.ctx())
    text = [name for name, kind in source.get("types", {}).items() if kind != "number"]
    return RowReader.open(ctx, ModelMetadata(settings=ctx.settings, text_features=text))


def test_what_the_source_has_not_settled_is_refused(project):
    reader = reader_of(project, "id,x,since,y\na,1,2024-01-01,2\n", ["x", "since"], types={"since": "date"})
    for column, cell, reason in (("x", "1,234", "thousands or decimals"), ("since", "1/2/2024", "year first")):
        with pytest.raises(UnusableRowsError, match=reason):
            reader.read({column: [cell]}, [column])


@pytest.mark.parametrize(
    ("columns", "given", "transformed", "expected"),
    [
        ("cents / 100 AS x", {"cents": [250, "50"]}, None, [2.5, 0.5]),
        ("cents / 100 AS x", {"x": [2.5, 0.5]}, None, [2.5, 0.5]),
        ("x", {"x": [2.5, 0.5]}, None, [2.5, 0.5]),
        ("2 * x AS x", {"x": [1, 2]}, False, [2, 4]),
        ("2 * x AS x", {"x": [1, 2]}, True, [1, 2]),
        ("2 * x AS x", {"x": [1, 2]}, None, None),
    ],
)
def test_rows_go_through_the_transform_once(project, columns, given, transformed, expected):
    (project.home.pipelines / "t.sql").write_text(f"SELECT _line, id, y, {columns} FROM delivery ORDER BY _line DESC")
    reader = reader_of(project, f"id,{'cents' if 'cents' in columns else 'x'},y\na,1,2\n", ["x"], transform="t.sql")
    if expected is None:
        with pytest.raises(UnusableRowsError, match="Set `transformed`"):
            reader.after_transform(given, transformed)
    else:
        assert reader.read(reader.after_transform(given, transformed), ["x"])["x"].tolist() == expected


@pytest.mark.parametrize(("spelling", "types"), [("%d/%m/%Y", {}), ("%Y-%m-%d", {}), ("%Y-%m-%d", {"since": "text"})])
def test_a_feature_of_dates_is_read_in_any_spelling_without_being_declared(bike, spelling, types):
    since = pd.date_range("2020-01-01", periods=600)
    rows = pd.DataFrame({"id": range(600), "since": since.strftime(spelling), "left": since >= "2021-02-15"})
    bike.deliver(rows, "data/members.csv")
    model = {"target": "left", "task": "classification", "recipe": "tabular", "features": ["since"], **TREE}
    bike.pipeline("members", source={"path": "data/members.csv", "key": "id", "types": types}, model=model, gate=False)
    pipeline = lastgood.open_pipeline("members", bike.root)
    pipeline.train()
    asked = ["2021-02-14", "14 Feb 2021", "14.02.2021", "2021-02-16", "16 Feb 2021", "16/02/2021"]
    assert pipeline.predict(pd.DataFrame({"since": asked}))["probability_True"].round().tolist() == [0] * 3 + [1] * 3
    with pytest.raises(LastgoodError, match="'soon' is not a date"):
        pipeline.predict(pd.DataFrame({"since": ["soon"]}))
