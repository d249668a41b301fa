"""Spark's INT96 times are instants in UTC."""

import pandas as pd
import pytest

from lastgood.errors import UsageError
from lastgood.ingest.events import plain
from lastgood.ingest.stage import int96
from lastgood.sources import parquet
from tests.support.deliveries import declare, published, take

HOURS = pd.date_range("2024-01-01 05:00", periods=96, freq="h")
SUMS = {"frequency": "1d", "aggregate": {"cnt": "sum"}}


def deliver(project, *days):
    for day in days:
        rows = pd.DataFrame({"time": HOURS, "cnt": range(96)})[24 * day : 24 * day + 24]
        rows.to_parquet(project.root / f"data/{day}.parquet", use_deprecated_int96_timestamps=True, store_schema=False)


def as_released(project, monkeypatch, source):
    declare(project, "data", features=[], timezone="America/New_York", **source)
    deliver(project, 0, 1, 2)
    with monkeypatch.context() as patch:
        patch.setattr(parquet, "_int96_columns", lambda _: [])
        patch.setattr(int96, "state_of", lambda *_: None)
        take(project)


@pytest.mark.parametrize(("source", "is_plain"), [({}, False), (SUMS, False), (SUMS, True)])
def test_times_that_were_read_as_local_are_put_right_by_the_next_ingest(project, monkeypatch, source, is_plain):
    monkeypatch.setattr(plain, "suits", lambda _: is_plain)
    as_released(project, monkeypatch, source)
    deliver(project, 3)
    assert take(project).halts == []
    expected = pd.Series(range(96), HOURS.tz_localize("UTC").tz_convert("America/New_York"))
    expected = expected.resample("D").sum() if source else expected
    assert published(project).set_index("time")["cnt"].to_dict() == expected.to_dict()
    assert take(project).changed == 0


def test_misread_rows_whose_file_is_gone_halt_the_ingest_and_stay(project, monkeypatch):
    as_released(project, monkeypatch, {})
    (project.root / "data/0.parquet").unlink()
    with pytest.raises(UsageError, match=r"INT96.* 24 published rows"):
        take(project)
    assert (len(published(project)), take(project, rebuild=True).rows) == (72, 48)
