import numpy as np
import pytest

from lastgood.examples.roses import roses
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
