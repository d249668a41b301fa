"""The fast reader of plain events gives what the general reader gives, or leaves the block to it."""

from datetime import date
from decimal import Decimal
from random import Random

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from lastgood.ingest.events import plain
from lastgood.ingest.events.partial import Summer
from lastgood.ingest.plan import Entry
from lastgood.sources import text
from lastgood.store.data.deliveries import Record, Shape
from tests.support.deliveries import counts, declare, put, take

LOG = {"frequency": "1h", "aggregate": {"cnt": "sum"}, "features": ()}
SPELLINGS = ["{} {}:00", "{}T{}:30:15.25", "{}T{}:00:00Z", "{} {}:00:00-05:00", "{} {}+01", "{0} {1}:00-{1}:30", "{0}"]
ODD_CELLS = {
    "time": ["", "2024-03-31 02:30:00", "2024-10-27 02:30:00", "2024-03-30 24:00", "1700-01-01", "2999-01-01", "Total"],
    "shop": ["", " a ", "A", '"a,b"', "e\u0301", "a\xa0b", "a\x01", "007", "shop", "NA"],
    "cnt": ["", " 2", "NA", "nan", "inf", "1e39", "-9999", "1.234", '"1,234"', "5%", "+.5", "0x10", "1_0", "007"],
}


def read_both_ways(project, monkeypatch, name):
    """The sums, faults and warnings of each reader, and whether the fast one did without the general one."""
    summer, results, calls, events = Summer(project.ctx().pipeline), [], [], Summer._events
    for is_plain in (True, False):
        entry = Entry(Record(name, 0), None, by_day=True)
        with monkeypatch.context() as patch, (project.root / "data" / name).open("rb") as file:
            patch.setattr(plain, "suits", lambda _, is_plain=is_plain: is_plain)
            patch.setattr(Summer, "_events", lambda *given: calls.append(1) or events(*given))
            sums = summer.of_file(file, entry, Shape(), None)
        results.append((sorted(map(repr, sums.to_pylist())), entry.faults, entry.warnings))
    return *results, len(calls) == 1


@pytest.mark.slow
@pytest.mark.parametrize("key", [None, "time"])
def test_text_is_read_as_the_general_reader_reads_it(project, monkeypatch, key):
    declare(project, "data", series="shop", timezone="Europe/Berlin", key=key, **LOG)
    random, taken = Random(key), 0
    cases = [(spelling, "cnt", "1") for spelling in SPELLINGS]
    cases += [(random.choice(SPELLINGS[:3]), name, cell) for name, cells in ODD_CELLS.items() for cell in cells]
    for spelling, name, cell in random.sample(cases, 8) if key else cases:
        rows = [{"time": spelling.format("2024-03-31", f"0{hour}"), "shop": "a", "cnt": hour} for hour in (1, 3, 4, 5)]
        rows[random.randrange(4)][name] = cell
        put(project, "a.csv", "time,shop,cnt\n" + "".join("{time},{shop},{cnt}\r\n".format(**row) for row in rows))
        fast, general, was_fast = read_both_ways(project, monkeypatch, "a.csv")
        assert fast == general, rows
        taken += was_fast
    assert taken > (0 if key else 12)


@pytest.mark.parametrize(
    ("time", "shop", "cnt"),
    [
        (pa.array([date(2024, 3, 31)] * 2), [7, 8], pa.array([1.1, None], pa.float32())),
        (pa.array([17e8, 171e7]).cast("int64").cast(pa.timestamp("s", "Asia/Tokyo")), [1.0, 1.5], [Decimal("0.1")] * 2),
        (["2024-03-31 01:00", "2024-03-31"], pa.array(["a ", "a"]).dictionary_encode(), ["1.234", ""]),
    ],
)
def test_typed_columns_are_read_as_the_general_reader_reads_them(project, monkeypatch, time, shop, cnt):
    declare(project, "data", series="shop", timezone="Europe/Berlin", **LOG)
    pq.write_table(pa.table({"Time": time, "shop": shop, "cnt": cnt}), project.root / "data/a.parquet")
    fast, general, was_fast = read_both_ways(project, monkeypatch, "a.parquet")
    assert fast == general
    assert was_fast


def test_a_growing_file_is_parsed_only_where_it_has_changed(project, monkeypatch):
    monkeypatch.setattr(text, "STRETCH_BYTES", 30)
    declare(project, **LOG | {"frequency": "1d"})
    parsed, rows = [], plain.PlainReader.rows
    monkeypatch.setattr(plain.PlainReader, "rows", lambda *given: parsed.append(1) or rows(*given))
    for values in ([1, 2], [1, 2, 3], [1, 9, 3, 4]):
        events = (f"2024-01-0{day} {hour}:00,{cnt}\n" for day, cnt in enumerate(values, 1) for hour in (10, 20))
        put(project, "rides.csv", "time,cnt\n" + "".join(events))
        parsed.clear()
        take(project)
    assert (counts(project), len(parsed)) == ({1: 2, 2: 18, 3: 6, 4: 8}, 2)
