import os
import re
import subprocess
import zipfile

import pandas as pd
import pytest

from lastgood.demo import run
from lastgood.errors import LastgoodError, UsageError
from lastgood.stack.local import sole_use
from tests.support.airflow import LASTGOOD
from tests.support.homes import Project


def demo(folder, *arguments):
    team = folder / "team.db"
    environment = {
        **os.environ,
        "LASTGOOD_DATABASE_URL": f"sqlite:///{team}",
        "MLFLOW_TRACKING_URI": f"sqlite:///{team}",
    }
    done = subprocess.run([LASTGOOD, "demo", *arguments], cwd=folder, env=environment, capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    assert not team.exists()
    return done.stdout


def test_the_demo_tells_the_whole_story_on_one_screen(tmp_path):
    text = demo(tmp_path)
    story = [
        "simulated",
        "version 1, .* promoted",
        "version 2, .* promoted",
        "all clear",
        "ALERT",
        "NOT SCORED. Only 1 of 2[345] hours",
        "FAILED. Version 2 goes on serving",
        "REFUSED. Version 2 goes on serving",
        "Rolled back from version 2 to 1",
        "HELD. Version 1 goes on serving",
        "The hold is over",
        "version 4, .* promoted",
        "Version 4 has forecast",
        "--home lastgood-demo/bike up",
    ]
    assert re.search(r"[\s\S]*".join(story), text), text
    assert len(text.splitlines()) <= 32
    status = Project(tmp_path / "lastgood-demo" / "bike").json("status", "bike")
    assert (status["production"], status["held"]) == (4, False)
    assert Project(tmp_path / "lastgood-demo" / "bike").export("scores")["mae"].count() >= 27


@pytest.mark.slow
def test_the_retail_demo_ends_in_an_order_an_explanation_and_an_override(tmp_path):
    text = demo(tmp_path, "--example", "retail")
    assert re.search("lastgood explain.*level.*Override 2 is recorded.*version 2.*promoted", text, re.DOTALL), text
    order, mean, by_day = map(
        int, re.search(r"(\d+) units of.*?demand of\s+(\d+).*?order\s+(\d+)", text, re.S).groups()
    )
    assert mean < order < by_day
    project = Project(tmp_path / "lastgood-demo" / "retail")
    orders = pd.read_csv(project.root / "out" / "orders.csv").query("window == '14d' and level == 'series'")
    assert orders.query("abs(final - mean) > 1e-6")["series"].tolist() == ["austin/coffee"]
    assert project.export("leads", "retail")["lead"].tolist() == list(range(1, 29))


@pytest.mark.parametrize(
    ("example", "story"),
    [
        ("bookings", "WARNING.*no asset event.*HALTED.*XTS.*corrected +2 rows"),
        ("roses", "promoted.*gave 30 roses"),
        (
            "churn",
            r"promoted.*estimated.*1\. N[\d-]+ +\d+% likely.*?: \w+ = .*INCIDENT.*logins_30d.*is closed.*version 2",
        ),
    ],
)
def test_the_other_examples_run_from_the_demo(tmp_path, example, story):
    text = demo(tmp_path, "--example", example)
    assert re.search(story, text, re.DOTALL), text


def test_running_it_again_starts_afresh(project):
    (run.new_home(project.home, "bike").state / "store.db").touch()
    assert not (run.new_home(project.home, "bike").state / "store.db").exists()


def test_a_folder_that_the_demo_did_not_make_is_left_alone(project):
    mine = Project(project.root / "lastgood-demo" / "bike")
    outcome = project.run("demo")
    assert (outcome.code, "was not made by the demo" in outcome.err) == (1, True)
    assert mine.home.pipelines.is_dir()


def test_a_demo_home_is_not_emptied_under_a_running_up(project):
    home = run.new_home(project.home, "bike")
    with sole_use(home), pytest.raises(LastgoodError, match="Stop it first"):
        run.new_home(project.home, "bike")
    assert home.pipelines.is_dir()


def test_the_washington_file_may_be_given_bare_or_in_its_archive(project):
    bare, archive, other = (project.root / name for name in ("hour.csv", "uci.zip", "other.zip"))
    bare.write_bytes(b"dteday,hr\n")
    for file, member in ((archive, "hour.csv"), (other, "day.csv")):
        with zipfile.ZipFile(file, "w") as packed:
            packed.write(bare, member)
    assert run.washington(project.home, bare) == run.washington(project.home, archive) == b"dteday,hr\n"
    with pytest.raises(UsageError, match="holds no hour"):
        run.washington(project.home, other)


def test_a_download_that_fails_its_checksum_is_not_used(project, webhook, monkeypatch):
    monkeypatch.setattr(run, "UCI_URL", f"http://{webhook.address}/bike.zip")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    outcome = project.run("demo", "--uci")
    assert (outcome.code, "did not match its checksum" in outcome.err) == (1, True)


@pytest.mark.parametrize("arguments", [["hour.csv"], ["--uci", "missing.csv"], ["--uci", "--example", "roses"]])
def test_a_wrong_call_starts_nothing(project, arguments):
    assert project.run("demo", *arguments).code == 2
    assert not (project.root / "lastgood-demo").exists()
