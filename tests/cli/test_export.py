import pandas as pd
import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.registry import sunday, train

READERS = {
    "csv": pd.read_csv,
    "tsv": lambda file: pd.read_csv(file, sep="\t"),
    "parquet": pd.read_parquet,
    "xlsx": lambda file: pd.read_excel(file, engine="calamine"),
    "json": pd.read_json,
    "jsonl": lambda file: pd.read_json(file, lines=True),
}
NASTY = ['=HYPERLINK("x")', "+cmd", "-2+3", "@SUM(1)", "{=1+1}"]


def test_every_format_holds_every_row_in_time_order(bike):
    bike.json("ingest", "bike")
    for suffix, read in READERS.items():
        file = bike.root / f"out.{suffix}"
        assert bike.json("export", "bike", "data", "--out", file)["rows"] == len(rides())
        written = read(file)
        assert written[["temp", "cnt"]].to_numpy().tolist() == rides()[["temp", "cnt"]].to_numpy().tolist()
        assert pd.to_datetime(written["time"], utc=True).dt.tz_localize(None).tolist() == rides()["time"].tolist()


def test_forecasts_and_scores_have_their_columns_even_when_empty(bike):
    wanted = {
        "forecasts": {"time", "series", "prediction", "lower", "upper", "version"},
        "scores": {"day", "version", "mae", "limit", "status"},
        "incidents": {"opened", "cause"},
    }
    assert all(columns <= set(bike.export(table)) for table, columns in wanted.items())
    train(bike, 1)
    score = bike.json("score", "bike", "--date", sunday(1))
    assert all(columns <= set(bike.export(table)) for table, columns in wanted.items())
    assert bike.export("scores")["mae"].tolist() == [pytest.approx(score["mae"])]


def test_text_never_becomes_a_formula(bike):
    bike.deliver(rides(last="2024-01-01", stations=[*NASTY, "-5"]).rename(columns={"temp": "=temp"}))
    bike.pipeline(source={**RIDES_SOURCE, "series": "station"}, model={**QUICK_MODEL, "features": ["=temp"]})
    bike.json("ingest", "bike")
    exported = bike.export("data")
    assert set(exported["station"]) == {*(f"'{text}" for text in NASTY[:4]), "{=1+1}", "-5"}
    assert "'=temp" in exported
    bike.json("export", "bike", "data", "--out", bike.root / "out.xlsx")
    assert set(READERS["xlsx"](bike.root / "out.xlsx")["station"]) == {*NASTY, "-5"}


@pytest.mark.parametrize("file", ["out.docx", "nowhere/out.csv"])
def test_a_file_that_cannot_be_written_is_a_wrong_call(bike, file):
    assert bike.run("export", "bike", "data", "--out", bike.root / file).code == 2
