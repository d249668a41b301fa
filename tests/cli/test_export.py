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


def test_a_folder_is_refused_before_the_work(bike):
    replay = ("replay", "bike", "--from", sunday(1), "--to", sunday(1), "--report")
    for call in (("export", "bike", "data", "--out"), ("report", "bike", "--out"), replay):
        outcome = bike.run(*call, bike.root / "data")
        assert (outcome.code, "is a folder" in outcome.err) == (2, True)


def test_a_table_in_many_pieces_reads_as_in_one(bike, monkeypatch):
    def exported():
        for suffix in READERS:
            bike.json("export", "bike", "data", "--out", bike.root / f"out.{suffix}")
        return [pd.DataFrame(bike.json("export", "bike", "data")["data"])] + [
            read(bike.root / f"out.{suffix}") for suffix, read in READERS.items()
        ]

    assert bike.json("export", "bike", "data") == {"data": []}
    bike.json("ingest", "bike")
    whole = exported()
    monkeypatch.setattr("lastgood_core.calendar.ROWS_PER_BATCH", 500)
    assert len(whole[0]) == len(rides())
    for one, many in zip(whole, exported(), strict=True):
        pd.testing.assert_frame_equal(one, many)
