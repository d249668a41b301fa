"""Small files that are read together must come out as they would one by one."""

import random

import pandas as pd
import pytest

from lastgood.ingest.stage import batch
from lastgood.sources import delimited
from lastgood.store.data.deliveries import load_records, load_shape
from tests.support.deliveries import HEADER, day, declare, published, put, take
from tests.support.homes import Project

FIRST_DAY = pd.Timestamp("2023-10-20")  # New York's clocks go back on the 17th day.
ODDITIES = [
    lambda text: text.replace("\n", "\r\n"),
    lambda text: "\ufeff" + text,
    lambda text: text.rstrip("\n"),
    lambda text: text[:-9],
    lambda text: text.replace("\n", "\n\n", 2),
    lambda text: "Rides\n" + text,
    lambda text: text + text,
    lambda text: text + "Total,,3,\n",
    lambda text: text.partition("\n")[0] + "\n",
    lambda text: text.replace(",", ";").replace(".", ","),
    lambda text: text.replace("temp", "Temp"),
    lambda text: text.replace(",temp,cnt", ",cnt,temp"),
    lambda text: text.replace("2023-", "2203-", 1),
    lambda text: text.replace(" 02:", " 01:"),
    lambda text: text.replace(":00,", ":00:00+02:00,"),
    lambda text: text.replace("fair", "très beau").encode("cp1252"),
    lambda text: text.encode("utf-16-le"),
    *(
        lambda text, cell=cell: text.replace("10.5", cell, 1)
        for cell in ("", "NA", "warm", "-9999", "-1", '"1,234"', '"10,5"', "1.234", "$5", "€5", "007", '"10.5')
    ),
    *(lambda text, cell=cell: text.replace("fair", cell, 1) for cell in ("", "5", '"a\nb"', "é", "a\rb", "a,b")),
]


def folder(seed):
    """Thirty days, a few of them odd, copied or delivered twice. Some folders spell the day first."""
    chance, files = random.Random(seed), []
    spelling = "%d/%m/%Y %H:%M" if seed % 4 == 3 else "%Y-%m-%d %H:%M"
    for number in range(30):
        hours = pd.date_range(FIRST_DAY + pd.Timedelta(days=number), periods=6, freq="h").strftime(spelling)
        files.append("time,temp,cnt,sky\n" + "".join(f"{hour},10.5,{chance.randrange(50)},fair\n" for hour in hours))
    for _ in range(2):
        files.insert(chance.randrange(30), chance.choice(files).replace("10.5", chance.choice(["10.5", "11"])))
    for oddity, place in zip(ODDITIES[seed % 9 :: 9], chance.sample(range(32), 4), strict=False):
        files[place] = oddity(files[place])
    return files


def rows_and_labels(seed):
    """Each day's rows, and then its labels. A few labels are wrong, come twice or have a further column."""
    chance, files = random.Random(seed), []
    for number in range(1, 16):
        ids = [f"c{number}-{row}" for row in range(4)]
        temps = [chance.choice(["-1.234", "0.5", "2"] * 12 + ["9999", "-999"]) for _ in ids]
        files.append(
            "id,time,temp\n" + "".join(f"{i},2024-01-{number:02},{t}\n" for i, t in zip(ids, temps, strict=True))
        )
        more = chance.choice(["2024-02-01", "seen"]) if number % 4 == seed else None
        labels = [[id, chance.choice(["yes", "no"] * 20 + [""]), more] for id in chance.choices(ids, k=2)]
        files.append("\n".join(",".join(row[: 2 + bool(more)]) for row in [["id", "cnt", "on"], *labels]) + "\n")
    return files


def outcome(root, files, settings):
    project = Project(root)
    declare(project, "data", **settings)
    for number, content in enumerate(files):
        put(project, f"{number:02}.csv", content, modified=1_700_000_000 + number)
    result = take(project)
    with project.ctx().store.read() as connection:
        records = [vars(record) | {"stamp": ""} for record in load_records(connection, "bike").values()]
        return published(project), result, records, load_shape(connection, "bike")


FORECAST = {"checks": [{"column": "temp", "min": 0}], "timezone": "America/New_York"}
CLASSES = {"key": "id", "model": {"task": "classification"}}
FOLDERS = [(folder(seed), FORECAST) for seed in range(9)] + [(rows_and_labels(seed), CLASSES) for seed in (1, 2, 5)]


@pytest.mark.parametrize(("files", "settings"), FOLDERS)
def test_rows_halts_and_warnings_are_those_of_reading_one_by_one(tmp_path, monkeypatch, files, settings):
    monkeypatch.setattr("lastgood.ingest.stager.BATCH_PARTS", 3)
    rows, *together = outcome(tmp_path / "together", files, settings)
    monkeypatch.setattr(batch, "FILE_BYTES", 0)
    expected, *one_by_one = outcome(tmp_path / "alone", files, settings)
    pd.testing.assert_frame_equal(rows, expected)
    assert together == one_by_one


def test_a_failed_check_names_its_own_file_and_line_though_files_were_read_together(project, monkeypatch):
    declare(project, "data", checks=[{"column": "cnt", "min": 0}])
    for number in range(1, 21):
        put(project, f"{number:02}.csv", HEADER + day(number) + f"2024-01-{number:02} 05:00,1,{-(number == 13)}\n")
    alone, blocks = [], delimited.blocks
    monkeypatch.setattr(delimited, "blocks", lambda file, wanted: alone.append(file) or blocks(file, wanted))
    result = take(project)
    assert len(alone) == 1
    assert (result.rows, len(result.halts)) == (19 * 3, 1)
    assert "data/13.csv, line 4" in result.halts[0]


def test_each_file_keeps_the_series_that_its_path_names(project):
    declare(project, "data", series="folder")
    for shop, sold in (("north", 1), ("south", 1), ("west", 3)):
        for number in (1, 2):
            put(project, f"{shop}/{number}.csv", HEADER + day(number, sold))
    take(project)
    assert published(project).groupby("folder")["cnt"].sum().to_dict() == {"north": 4, "south": 4, "west": 12}
