from datetime import date

import numpy as np
import pandas as pd
import pytest

from lastgood.examples import churn, retail
from lastgood.examples.roses import roses
from lastgood.init import sample
from tests.support.deliveries import HEADER, put
from tests.support.homes import rides


def test_init_leaves_out_washingtons_id_and_leaks(project, real_data):
    proposal = project.json("init", real_data / "washington/hour.csv")
    assert (proposal["time"], proposal["frequency"], proposal["target"]) == (["dteday", "hr"], "1h", "cnt")
    assert list(proposal["left_out"]) == ["instant", "casual", "registered"]


def test_init_reads_seoul_and_its_file_ingests_cleanly(project, real_data):
    proposal = project.json("init", real_data / "seoul/SeoulBikeData.csv", "--name", "seoul")
    assert (proposal["time"], proposal["target"]) == (["Date", "Hour"], "Rented Bike Count")
    assert len(proposal["features"]) == 11
    assert project.json("ingest", "seoul") == {
        "rows": 8760,
        "changed": 8760,
        "replaced": 0,
        "warnings": [],
        "halts": [],
        "joins": {},
        "matches": [],
    }


def test_init_finds_series_and_what_gives_the_target_away(project):
    frame = rides(last="2024-01-10", stations=["01", "02", "03"]).rename(columns={"temp": "temp: #1, [C]"})
    frame["price"] = np.random.default_rng(0).uniform(1, 9, len(frame)).round(2)
    project.deliver(frame.assign(revenue=frame["cnt"] * frame["price"], doubled=frame["cnt"] * 2, city="x"))
    outcome = project.run("init", "data/rides.csv")
    assert outcome.out.endswith("train rides\n")
    pipeline = project.ctx("rides").pipeline
    assert (pipeline.source.series, pipeline.model.features) == ("station", ("hr", "weekday", "temp: #1, [C]"))
    assert "Left out: doubled, as it gives cnt away" in (project.root / "pipelines/rides.yaml").read_text()
    assert project.json("ingest", "rides")["rows"] == 720


def test_init_proposes_classification_for_a_text_target(project):
    project.deliver(roses(200), "data/roses.csv")
    proposal = project.json("init", "data/roses.csv", "--target", "Cultivar")
    assert (proposal["task"], proposal["key"], len(proposal["features"])) == ("classification", ["rose_id"], 5)
    assert project.json("ingest", "roses")["rows"] == 200


@pytest.mark.parametrize(
    ("content", "flags", "said"),
    [
        ("time,a,b\n2024-01-01,1.5,2.5\n2024-01-02,2,4\n", [], "Give --target with one of: a, b"),
        (HEADER + "01/02/2024,1,1\n", [], "Give --time-format"),
        (HEADER + "2024-01-01,1,1\n", ["--target", "cont"], "Did you mean `cnt`?"),
        (HEADER + "2024-01-01,1,1\n", ["--timezone", "Paris"], "Europe/Paris"),
    ],
)
def test_init_asks_for_what_it_cannot_know(project, content, flags, said):
    put(project, "rides.csv", content)
    outcome = project.run("init", "data/rides.csv", *flags)
    assert outcome.code == 2
    assert said in outcome.err
    assert not list(project.home.pipelines.iterdir())


def test_init_replaces_a_pipeline_file_only_when_forced(project):
    project.deliver(rides(last="2024-01-03"))
    (project.home.pipelines / "rides.yaml").write_text("mine")
    assert project.run("init", "data/rides.csv").code == 2
    assert (project.home.pipelines / "rides.yaml").read_text() == "mine"
    assert project.run("init", "data/rides.csv", "--force").code == 0


def test_init_finds_several_series_columns_and_learns_from_their_attributes(project):
    project.deliver(retail.sales(date(2024, 1, 1), date(2024, 6, 1)), "data/sales.csv")
    proposal = project.json("init", "data/sales.csv", "--timezone", "Europe/Oslo")
    assert (proposal["series"], proposal["target"], proposal["horizon"]) == (["store", "item"], "units", None)
    assert proposal["features"] == ["store", "item", "category", "price", "promotion"]
    assert "# holidays: NO" in (project.root / "pipelines/sales.yaml").read_text()

    project.json("init", "data/sales.csv", "--series", "item,store", "--horizon", "28d", "--force")
    settings = project.ctx("sales").settings
    assert (settings.series_columns, settings.horizon) == (("item", "store"), 28)
    assert project.json("ingest", "sales")["rows"] == 153 * 18


@pytest.mark.parametrize(
    ("step", "count", "spelling", "frequency", "horizon"),
    [
        ("W-FRI", 120, {"week": "%Y-%m-%d"}, "1w", "13w"),
        ("ME", 72, {"month": "%Y-%m-%d"}, "1mo", "12mo"),
        ("MS", 30, {"month": "%b %Y"}, "1mo", "6mo"),
        ("MS", 72, {"year": "%Y", "month": "%-m"}, "1mo", "12mo"),
        ("QS", 24, {"quarter": "%Y-%m"}, "1q", "4q"),
    ],
)
def test_init_finds_coarse_frequencies_and_a_horizon(project, step, count, spelling, frequency, horizon):
    times = pd.date_range("2018-01-01", periods=count, freq=step)
    project.deliver(
        pd.DataFrame({name: times.strftime(one) for name, one in spelling.items()}).assign(cnt=range(count))
    )
    proposal = project.json("init", "data/rides.csv", "--target", "cnt")
    assert (proposal["frequency"], proposal["horizon"]) == (frequency, horizon)
    assert project.json("ingest", "rides")["rows"] == count
    assert list(project.ctx("rides").rows.revisions()) == list(times.date)


def notices(days=20):
    return pd.concat([churn.notices(date(2024, 1, 1 + day), 30) for day in range(days)], ignore_index=True)


@pytest.mark.parametrize(("target", "task"), [("churned", "classification"), ("tenure_months", "regression")])
def test_init_proposes_timed_rows_and_their_delay(project, monkeypatch, target, task):
    monkeypatch.setattr(sample, "MOST_CELLS", 500)
    rows = notices()
    rows[target] = rows[target].where(rows["sent_at"] < "2024-01-14")
    for day, some in rows.groupby(rows["sent_at"].dt.day):
        project.deliver(some, f"data/{day:02}.csv")
    proposal = project.json("init", "data", "--target", target)
    assert [proposal[name] for name in ("time", "key", "task", "delay")] == [["sent_at"], ["notice_id"], task, "7d"]
    assert project.ctx("data").settings.problem == "timed_rows"
    assert project.json("ingest", "data")["rows"] == 600


def test_init_finds_labels_in_files_of_their_own(project):
    rows = notices()
    project.deliver(rows.drop(columns="churned"), "data/notices.csv")
    project.deliver(rows[rows["sent_at"] < "2024-01-16"][["notice_id", "churned"]], "data/outcomes.csv")
    proposal = project.json("init", "data")
    assert [proposal[name] for name in ("target", "key", "delay")] == ["churned", ["notice_id"], "5d"]


def test_init_keys_daily_snapshots_by_owner_and_time_and_says_when_it_drops_the_time(project):
    rows = notices().drop(columns="notice_id")
    rows = rows.assign(sent_at=rows["sent_at"].dt.date, churned=(rows["churned"] == "yes").astype(int))
    project.deliver(rows.assign(customer_id=rows.index % 30))
    proposal = project.json("init", "data/rides.csv")
    assert (proposal["key"], proposal["task"]) == (["customer_id", "sent_at"], "classification")
    project.deliver(rows)
    assert "the time is not used" in project.run("init", "data/rides.csv", "--force").out
