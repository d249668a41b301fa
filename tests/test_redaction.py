"""No password reaches a person or a log, whichever slip put it in the text."""

import subprocess
import sys

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.alerts import notices
from lastgood.console.report import render
from lastgood.errors import UsageError
from lastgood.redaction import without_secrets
from lastgood.store.monitoring import messages
from lastgood.store.monitoring import notices as stored
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides

URL = "postgresql://ops:hun/ter@2x@127.0.0.1/shop"


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (f"No file at {URL}.", "No file at postgresql://***@127.0.0.1/shop."),
        ("/home/postgresql:/ops:hunter2@db/shop", "/home/postgresql:/***@db/shop"),
        ("https://me@corp.example:a/b@mlflow/", "https://***@mlflow/"),
        ("`slack://T0/B0/hunter2` is set twice", "`slack://***` is set twice"),
        ("https://hooks.slack.com/services/T0/hunter2 failed", "https://hooks.slack.com/*** failed"),
        ("host=db password='hunter 2' user=ops", "host=db password=*** user=ops"),
        ("https://s3/a?X-Amz-Signature=abc&b=1", "https://s3/a?X-Amz-Signature=***&b=1"),
    ],
)
def test_a_secret_is_masked_and_the_rest_stays(text, shown):
    assert without_secrets(text) == without_secrets(shown) == shown


@pytest.mark.parametrize(
    "text",
    [
        "models:/bike@production",
        "s3://bucket/rides@2024.csv",
        "http://127.0.0.1:5000/#/models/bike/versions/2",
        "sqlite:////home/me@corp/store.db",
        "such as slack://, mailto:// or json://.",
        "lastgood train bike",
    ],
)
def test_ordinary_text_stays(text, monkeypatch):
    monkeypatch.setenv("STORE_PASSWORD", "lastgood")
    assert without_secrets(text) == text


@given(st.text("XYZ019/@:?#%&=!$'", min_size=1), st.sampled_from(["http", "postgresql+psycopg"]))
def test_a_password_of_any_characters_is_masked_in_a_url(password, scheme):
    assert without_secrets(f"at {scheme}://ops:{password}@db/shop now") == f"at {scheme}://***@db/shop now"


def test_pieces_of_a_password_that_a_driver_misread_are_masked(monkeypatch):
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", "postgresql://ops:Hunter@Two/x9@db/store")
    assert without_secrets("host 'two', database \"x9@db/store\"") == "host '***', database \"***@db/store\""
    assert str(UsageError("login with Hunter@Two/x9 refused")) == "login with *** refused"


@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"source": {"path": URL}}, "`source.url"),
        ({"source": {"path": "s3://key:hun/ter@bucket/rides"}}, "AWS_SECRET_ACCESS_KEY"),
        ({"source": {**RIDES_SOURCE, "transform": "t.sql", "lookups": {"shops": URL}}}, "`source.lookups.shops`"),
        ({"alerts": {"notify": [{"slack://hun/ter": None, "warnings": True}]}}, "`url:` is missing"),
        ({"alerts": {"notify": {"slack://hun/ter": {"warnings": True}}}}, "`url:` is missing"),
        ({"alerts": {"https://beat.example/hun/ter": None}}, "`alerts` has a value where a key belongs"),
    ],
)
def test_a_slip_in_the_pipeline_file_is_refused_and_not_quoted(project, sections, said):
    project.pipeline(**{"source": RIDES_SOURCE, **sections})
    outcome = project.run("--json", "ingest", "bike")
    assert (outcome.code, said in outcome.json["error"], "hun/" in outcome.text) == (2, True, False)


@pytest.mark.parametrize(
    "call", [("init", URL), (URL,), ("status", URL), ("status", "bike", URL), ("train", "bike", "--date", URL)]
)
def test_a_url_typed_in_the_wrong_place_is_not_quoted(project, call):
    outcome = project.run("--json", *call)
    assert (outcome.code, "hun" in outcome.text, "ter@" in outcome.text) == (2, False, False)
    assert not list(project.home.pipelines.iterdir())


def test_a_crash_and_a_log_line_show_no_password(project):
    crash = (
        "import logging, sys\nfrom lastgood.cli import main\n"
        "def run(arguments):\n    logging.warning('using %s', arguments[0])\n    raise RuntimeError(arguments[0])\n"
        "main.run = run\nmain.main()"
    )
    printed = subprocess.run([sys.executable, "-c", crash, URL], capture_output=True, text=True, check=False).stderr
    assert "Traceback" in printed
    assert printed.count("postgresql://***@127.0.0.1/shop") == printed.count("postgresql:") == 2


def test_notices_messages_and_the_report_hold_no_password(bike):
    ctx = bike.ctx()
    notices.tell(ctx, "fallback", "one", f"Could not read {URL}")
    with ctx.store.read() as connection:
        texts = [connection.scalar(table.select().with_only_columns(table.c[name])) for table, name in TEXT_COLUMNS]
    for text in (*texts, render(ctx), bike.run("status", "bike").text):
        assert "Could not read postgresql://***@127.0.0.1/shop" in text


TEXT_COLUMNS = [(stored.table, "text"), (messages.table, "body")]


def test_exported_data_is_not_masked(bike):
    bike.deliver(rides(last="2024-01-01", stations=[URL]))
    bike.pipeline(source={**RIDES_SOURCE, "series": "station"}, model=QUICK_MODEL)
    bike.json("ingest", "bike")
    assert set(bike.export("data")["station"]) == {URL}
    assert {row["station"] for row in bike.json("export", "bike", "data")["data"]} == {URL}
