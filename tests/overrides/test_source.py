"""Overrides from a file or a table."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime

import pandas as pd
import pytest

from tests.overrides.conftest import MODEL, OUTPUTS, SOURCE, finals, sales
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE

pytestmark = pytest.mark.slow
HEADER = "day,shop,item,value,factor,reason,by\n"
TEA, ALL = "2024-03-31,north,tea,1.5,,sold out,ana\n", "2024-03-31,,,,2,a fair,\n"


def read(home, content, name="plan.csv"):
    """The list of overrides, after the file has been given that content."""
    if content is not None:
        (home.root / "data" / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    home.pipeline(source=SOURCE, model=MODEL, outputs=OUTPUTS[:1], overrides={"path": f"data/{name}"})
    return home.json("override", "bike")


def written(home):
    return finals(pd.read_csv(home.root / "out" / "now.csv"))


def needs(home):
    return [text for text in home.run("--json", "status", "bike").json["needs_a_person"] if "override" in text]


def test_rows_are_recorded_once_however_the_file_is_saved_and_withdrawn_when_removed(shops):
    first = read(shops, HEADER + TEA + ALL)
    assert written(shops) == [20, 1.5, 120]
    assert [one["by"] for one in first["overrides"]] == ["ana", "data/plan.csv"]
    german = "Plan\r\n\r\nDay;Shop;Item;Value;Factor;Reason;By;Notes\r\n31.03.2024;;;;2;a fair;;\r\n"
    german += "31.03.2024; NORTH;tea;1,5;;sold out;ana;grün\r\n;;;;;;;\r\n"
    assert read(shops, german.encode("utf-16")) == first
    assert "Remove it there" in shops.run("override", "bike", "--withdraw", 1).err

    (shops.root / "data" / "plan.csv").write_text(HEADER + TEA)
    shops.json("ingest", "bike")
    assert written(shops) == [10, 1.5, 60]
    assert {one["state"] for one in read(shops, HEADER)["overrides"]} == {"withdrawn"}
    assert "the overrides of bike" in shops.run("export", "bike", "data", "--out", shops.root / "data/plan.csv").err


def test_a_file_means_the_same_however_it_was_edited_and_overrides_by_hand_apply_after_it(shops):
    header = "from,to,shop,item,value,factor,reason\n"
    closed, fair = "2024-03-31,,north,tea,0,,closed\n", "2024-03-30,2024-04-01,north,tea,,2,fiar\n"
    mended = fair.replace("fiar", "fair")
    for other in [fair, mended, fair.replace(",2,", ",3,"), fair.replace("04-01", "04-02"), "", fair]:
        assert read(shops, header + closed + other)["problem"] is None
        assert written(shops) == [10, 0, 60]
    shops.json("override", "bike", "--series", "north/tea", "--from", "2024-03-31", "--value", 5, "--reason", "open")
    assert read(shops, header + closed.replace("closed", "shut") + mended)["problem"] is None
    assert written(shops) == [10, 5, 60]
    assert "line 2: override" in read(shops, header + closed.replace(",0,", ",1,"))["problem"]


def test_a_bad_file_loses_nothing_and_tells_someone_until_it_is_mended(shops):
    read(shops, HEADER + TEA)
    for content, message in [
        ("", "is empty"),
        (HEADER + TEA.replace("1.5", "l.5"), "line 2: column value"),
        (HEADER + TEA.replace("north", "nrth"), "Did you mean `north`"),
        (HEADER + TEA[:24], "cut off"),
        (HEADER + ALL.replace(",2,", ",20%,"), "1.2 for 20% more"),
        (HEADER.replace("shop", "store") + TEA, "has no column `shop`"),
        ("from,until,factor,reason,series\n2024-03-31,2024-04-01,2,x,north/tea\n", "has no column `to`"),
        (HEADER + TEA.replace("2024-03-31", "04/05/2024"), "`overrides.time_format`"),
        (HEADER + TEA + ALL.replace("2024", "2023"), "line 3: 2023-03-31 had ended"),
        (None, "is not there"),
    ]:
        (shops.root / "data" / "plan.csv").unlink()
        assert message in read(shops, content)["problem"]
        assert written(shops) == [10, 1.5, 60]
    assert len(needs(shops)) == 1
    assert read(shops, HEADER + TEA)["problem"] is None
    assert not needs(shops)
    (shops.root / "data" / "plan.csv").write_text(HEADER + ALL.replace("2024", "2023") + TEA.replace("tea", "tee"))
    [warning] = shops.json("validate", "bike")["warnings"]
    assert "line 3: there is no item `tee`" in warning


def test_a_row_for_an_earlier_target_stops_applying_and_people_are_told_until_it_is_rewritten(shops):
    read(shops, HEADER + TEA)
    shops.deliver(sales().assign(euros=lambda rows: 2 * rows["sold"]))
    model, file = MODEL | {"target": "euros"}, shops.root / "data" / "plan.csv"
    shops.pipeline(source=SOURCE, model=model, outputs=OUTPUTS[:1], overrides={"path": "data/plan.csv"})
    file.write_text(HEADER + TEA + ALL)
    shops.json("ingest", "bike")
    assert "line 3: production forecasts another quantity" in shops.json("override", "bike")["problem"]
    assert "Retrain first" in shops.run("override", "bike", "--from", "2024-03-31", "--value", 1, "--reason", "x").err
    assert written(shops) == [10, 1.5, 60]

    shops.json("train", "bike")
    assert written(shops) == [40, 120, 240]
    [need] = needs(shops)
    assert "line 2: it was written for `sold`" in need
    file.write_text(HEADER + TEA.replace("1.5", "3") + ALL)
    assert shops.json("override", "bike")["problem"] is None
    assert written(shops) == [40, 3, 240] and not needs(shops)


def test_a_table_gives_overrides(shops):
    with closing(sqlite3.connect(shops.root / "planners.db", isolation_level=None)) as planners:
        planners.execute('CREATE TABLE changes (id, "from", "to", shop, item, value, reason)')
        planners.execute("INSERT INTO changes VALUES (1, '2024-03-31 00:00:00', '2024-04-01', NULL, 7.0, 7, 'few')")
        section = {"url": "sqlite:///planners.db", "table": "changes"}
        shops.pipeline(source=SOURCE, model=MODEL, outputs=OUTPUTS[:1], overrides=section)
        shops.json("forecast", "bike", "--date", "2024-03-30")
        assert written(shops) == [1, 30, 6]
        planners.execute("ALTER TABLE changes RENAME TO gone")
        assert "`overrides.table` cannot be read" in shops.json("override", "bike")["problem"]
        planners.execute("CREATE TABLE changes AS SELECT * FROM gone WHERE id > 1")
    assert shops.json("override", "bike")["problem"] is None
    assert written(shops) == [10, 30, 60]


def test_on_hourly_data_a_date_is_the_days_total_and_an_unclear_midnight_is_refused(bike, clock):
    clock.move_to(datetime(2024, 3, 30, 9, tzinfo=UTC))
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, overrides={"path": "data/plan.csv"})
    (file := bike.root / "data" / "plan.csv").write_text("time,value,reason\n2024-03-31 00:00:00,2400,a race\n")
    bike.json("train", "bike")
    assert "may mean the day or its first time" in bike.json("override", "bike")["problem"]
    file.write_text("time,value,reason\n2024-03-31,2400,a race\n")
    bike.json("forecast", "bike")
    rows = bike.export("forecasts")
    assert rows["final"].tolist() == pytest.approx((2400 * rows["mean"] / rows["mean"].sum()).tolist())
    bike.json("override", "bike", "--from", "2024-03-31 22:00", "--to", "2024-03-31", "--value", 3, "--reason", "shut")
    assert bike.export("forecasts")["final"].tolist() == pytest.approx([*rows["final"][:22], 3, 3])
    assert "has no row" in bike.run("override", "bike", "--from", "2024-03-31T08:30", "--value", 3, "--reason", "x").err
