"""Delta tables, written by deltalake itself, on disk and in S3."""

import json
import re
import struct
import sys
import zlib
from random import Random

import pandas as pd
import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake

from lastgood.sources import parquet, s3
from tests.sources.test_s3 import server  # noqa: F401
from tests.support.deliveries import counts, declare, published, take

LOG = {"features": (), "frequency": "1d", "aggregate": {"cnt": "sum"}}


def rides(*days, cnt=1):
    times = [pd.Timestamp(2024, 1, day, hour) for day in days for hour in (8, 23)]
    return pd.DataFrame({"time": times, "temp": 10.5, "cnt": cnt, "day": [one.day for one in times]})


class Table:
    def __init__(self, project, path="data/rides"):
        self.path, on_s3 = path, path.startswith("s3://")
        self.address = path if on_s3 else str(project.root / path)
        self.options = s3.settings_for_deltalake(path) if on_s3 else None

    def write(self, frame, mode="append", **options):
        write_deltalake(self.address, frame, mode=mode, storage_options=self.options, **options)

    @property
    def now(self):
        return DeltaTable(self.address, storage_options=self.options)


@pytest.fixture
def opened(monkeypatch):
    """Gains an entry whenever a data file is opened."""
    calls, whole_file = [], parquet.whole_file
    monkeypatch.setattr(parquet, "whole_file", lambda *given: calls.append(1) or whole_file(*given))
    return calls


@pytest.mark.slow
@pytest.mark.parametrize("path", ["data/rides", "s3://landing/lake/rides/"])
@pytest.mark.parametrize("source", [{}, LOG], ids=["readings", "log"])
def test_only_live_rows_count_and_only_new_files_are_read(project, request, opened, path, source):
    if path.startswith("s3"):
        request.getfixturevalue("server")
    table, each = Table(project, path), 2 if source else 1
    for day in (1, 2, 3):
        table.write(rides(day))
    declare(project, path, **source)
    take(project)
    assert (take(project).changed, len(opened)) == (0, 3)
    table.write(rides(4))
    take(project)
    assert (counts(project), len(opened)) == (dict.fromkeys([1, 2, 3, 4], each), 4)
    table.now.optimize.compact()
    assert take(project).changed == 0
    table.now.update({"cnt": "5"}, predicate="day < 3")
    table.now.delete("day = 3")
    table.write(rides(5))
    assert not take(project).halts
    assert {day: cnt for day, cnt in counts(project).items() if cnt} == {1: 5 * each, 2: 5 * each, 4: each, 5: each}
    table.now.delete("day = 1")
    take(project)
    assert counts(project)[1] == 5 * each


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(2))
def test_a_log_has_the_sums_of_its_table_after_any_changes(project, seed):
    random, table = Random(seed), Table(project)
    table.write(rides(1, 2).assign(shop="a b"), partition_by=["shop"])
    declare(project, table.path, series="shop", absent="zero", **LOG)
    for day in range(3, 9):
        table.write(rides(day, random.randint(2, day), cnt=day).assign(shop=random.choice(["a b", "c/d=1%"])))
        random.choice(
            [
                lambda: table.now.optimize.compact(),
                lambda: table.now.delete(f"cnt = {random.randint(2, day - 1)}"),  # noqa: B023
                lambda: table.now.update({"cnt": "cnt + 10"}, predicate=f"day <= {random.randint(1, day)}"),  # noqa: B023
            ]
        )()
        assert not take(project).halts
        got, wanted = published(project), pa.table(table.now.scan()).to_pandas()
        got = got[got["cnt"] > 0].set_index([got["time"].dt.day[got["cnt"] > 0], "shop"])["cnt"]
        assert got.to_dict() == wanted.groupby(["day", "shop"])["cnt"].sum().to_dict()


@pytest.mark.slow
@pytest.mark.parametrize(
    "source", [{}, {"strategy": "append"}, {"key": ["time", "shop"]}], ids=["plain", "append", "key"]
)
def test_a_log_keeps_the_sum_of_a_day_that_retention_cut_into(project, source):
    def sums_after(**options):
        assert not take(project, **options).halts
        rows = published(project)
        return rows.groupby(rows["time"].dt.day)["cnt"].sum().to_dict()

    table, late_opening = Table(project), rides(1, 2, 3).query("time.dt.hour > 8")
    table.write(pd.concat([rides(1, 2, 3).assign(shop="a"), late_opening.assign(shop="b")], ignore_index=True))
    declare(project, table.path, series="shop", absent="zero", trimmed="keep", **LOG, **source)
    assert sums_after() == {1: 3, 2: 3, 3: 3}
    table.now.delete("time < '2024-01-02 12:00:00'")
    assert sums_after() == {1: 3, 2: 3, 3: 3}
    table.write(rides(4).assign(shop="a"))
    assert sums_after() == {1: 3, 2: 3, 3: 3, 4: 2}
    table.now.restore(0)
    table.now.update({"cnt": "2"})
    assert sums_after() == {1: 6, 2: 6, 3: 6}
    table.now.delete("time < '2024-01-02 12:00:00'")
    assert sums_after() == {1: 6, 2: 6, 3: 6}
    assert sums_after(rebuild=True) == {2: 4, 3: 6}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("time", "change", "trimmed", "more"),
    [
        ("2024-01-02 01:00", lambda table: table.delete("cnt > 100"), "drop", {}),
        ("2024-01-01 01:00", lambda table: table.delete("shop = 'test' AND ride_id IN (7, 8)"), "drop", {}),
        (
            "2023-12-03 09:00",
            lambda table: table.update({"time": "'2024-01-03 09:00:00'"}, predicate="cnt > 1"),
            None,
            {3: 902},
        ),
        ("2023-12-03 09:00", lambda table: table.restore(0), None, {}),
        ("2004-01-03 09:00", lambda table: table.delete("time < '2010-01-01'"), None, {}),
        ("2024-01-01 01:00", lambda table: table.delete("ride_id = 7"), "keep", {1: 900}),
    ],
    ids=["by value", "by id", "redated", "restored", "halted", "retention by id"],
)
def test_the_earliest_events_go_if_they_were_not_deleted_or_trimmed_says_so(project, time, change, trimmed, more):
    table, sound = Table(project), rides(2, 3).assign(shop="test", ride_id=9)
    table.write(sound)
    table.write(sound[:1].assign(time=pd.Timestamp(time), cnt=900, ride_id=7))
    declare(project, table.path, series="shop", **LOG)
    take(project)
    change(table.now)
    table.write(rides(4).assign(shop="test", ride_id=10))
    if trimmed:
        assert "`source.trimmed`" in take(project).halts[0]
        assert sum(counts(project).values()) == 906
        declare(project, table.path, series="shop", trimmed=trimmed, **LOG)
    assert not take(project).halts
    assert counts(project) == {2: 2, 3: 2, 4: 2} | more
    assert len(published(project)) == len(counts(project))


@pytest.mark.slow
def test_a_column_that_was_added_later_is_empty_in_older_files(project):
    table = Table(project)
    table.write(rides(1).drop(columns="temp"))
    table.write(rides(2), schema_mode="merge")
    declare(project, table.path)
    take(project)
    assert published(project)["temp"].fillna(0).tolist() == [0, 0, 10.5, 10.5]


@pytest.mark.slow
def test_mapped_columns_and_deletion_vectors_are_honoured(project):
    """As Databricks writes them by default. The log is written here, from the Delta protocol."""
    folder = project.root / "data/rides"
    (folder / "_delta_log").mkdir(parents=True)
    rows = rides(1, 2, 3).assign(time=lambda frame: frame["time"].astype(str), cnt=range(6))
    rows[["time", "temp", "cnt"]].rename(columns="col-{}".format).to_parquet(folder / "a.parquet", index=False)
    kinds = {"time": "string", "temp": "double", "cnt": "long", "shop": "string"}
    mapping = [
        {"delta.columnMapping.id": number, "delta.columnMapping.physicalName": f"col-{name}"}
        for number, name in enumerate(kinds, 1)
    ]
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": own}
        for (name, kind), own in zip(kinds.items(), mapping, strict=True)
    ]
    # A portable 64-bit roaring bitmap of rows 2 and 3.
    bitmap = struct.pack("<IQI IIHHI HH", 1681511377, 1, 0, 12346, 1, 0, 1, 16, 2, 3)
    (folder / "vector.bin").write_bytes(
        struct.pack(">BI", 1, len(bitmap)) + bitmap + struct.pack(">I", zlib.crc32(bitmap))
    )
    vector = {"storageType": "p", "pathOrInlineDv": (folder / "vector.bin").as_uri(), "offset": 1}
    features = ["columnMapping", "deletionVectors"]
    actions = {
        "protocol": {
            "minReaderVersion": 3,
            "minWriterVersion": 7,
            "readerFeatures": features,
            "writerFeatures": features,
        },
        "metaData": {
            "id": "rides",
            "format": {"provider": "parquet", "options": {}},
            "schemaString": json.dumps({"type": "struct", "fields": fields}),
            "partitionColumns": ["shop"],
            "configuration": {"delta.columnMapping.mode": "name", "delta.columnMapping.maxColumnId": "4"},
        },
        "add": {
            "path": "a.parquet",
            "partitionValues": {"col-shop": "north"},
            "size": (folder / "a.parquet").stat().st_size,
            "modificationTime": 1,
            "dataChange": True,
            "stats": json.dumps({"numRecords": 6}),
            "deletionVector": vector | {"sizeInBytes": len(bitmap), "cardinality": 2},
        },
    }
    log = "".join(json.dumps({kind: action}) + "\n" for kind, action in actions.items())
    (folder / f"_delta_log/{0:020}.json").write_text(log)
    declare(project, "data/rides", series="shop")
    assert not take(project).halts
    assert published(project)[["shop", "cnt"]].to_numpy().tolist() == [["north", cnt] for cnt in (0, 1, 4, 5)]


@pytest.mark.slow
def test_a_halt_names_a_row_by_its_data_file_or_its_key(project):
    table = Table(project)
    table.write(rides(1, 2).astype({"cnt": str}))
    declare(project, table.path, checks=[{"column": "temp", "max": 50}])
    take(project)
    table.write(rides(3).assign(cnt=["1", "many"]))
    table.write(rides(4).assign(cnt="1", temp=[99.0, 1.0]))
    table.write(pd.concat([rides(5, cnt="1"), rides(5, cnt="2")], ignore_index=True))
    said = "\n".join(take(project).halts)
    row, file = re.search(r"data/rides, row (\d+) of (\S+), column cnt", said).groups()
    assert pd.read_parquet(f"{table.address}/{file}")["cnt"][int(row) - 1] == "many"
    assert "data/rides: 2024-01-04 08:00, temp 99" in said
    assert "data/rides has two different rows for 2024-01-05 08:00." in said


def test_a_damaged_log_halts_and_a_missing_package_is_named(project, monkeypatch):
    (log := project.root / "data/rides/_delta_log").mkdir(parents=True)
    (log / f"{0:020}.json").write_text('{"commitInfo": {}}\n')
    declare(project, "data/rides")
    with monkeypatch.context() as without:
        without.setitem(sys.modules, "deltalake", None)
        assert "lastgood[delta]" in project.run("ingest", "bike").err
    done = project.run("ingest", "bike")
    assert done.code == 1 and "cannot be read as a Delta table's log" in done.out + done.err
