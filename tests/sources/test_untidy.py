import bz2
import gzip
import io
import json
import zipfile
from datetime import date
from decimal import Decimal

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.sources import delimited, text
from tests.support.deliveries import HEADER, counts, day, declare, published, put, take
from tests.support.homes import Project

CLEAN = """time,station,sky,temp,cnt
2024-01-12 00:00,007,None,-1.5,1200
2024-01-12 00:00,Café,NA,2.25,3
2024-01-13 13:00,007,rain,1234.5,0
"""
FRAME = pd.read_csv(io.StringIO(CLEAN), dtype={"station": str}, keep_default_na=False, parse_dates=["time"])


def saved(write):
    content = io.BytesIO()
    write(content)
    return content.getvalue()


def zipped(content):
    with zipfile.ZipFile(content, "w") as archive:
        archive.writestr("rides.csv", CLEAN)


SPELLINGS = {
    "bom.csv": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "old-mac.csv": CLEAN.replace("\n", "\r"),
    "no-last-newline.csv": CLEAN.rstrip(),
    "windows.csv": CLEAN.encode("cp1252"),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "pipes.txt": CLEAN.replace(",", "|"),
    "german.csv": CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234").replace("1200", "1.200"),
    "thousands.csv": CLEAN.replace("1200", '"1,200"').replace("-1.5", "(1.5)"),
    "titled.csv": "Rides, January\n\n" + CLEAN.replace("\n2024-01-13", "\n,,,,\n\n2024-01-13") + ",,,,\n",
    "typed.csv": CLEAN.replace("time,station", "TIME ,Station").replace(",", ", ").replace("rain", '"rain"'),
    "joined.csv": CLEAN + CLEAN,
    "trailing-commas.csv": CLEAN.replace("\n", ",\n"),
    "packed.csv.gz": gzip.compress(CLEAN.encode()),
    "packed.tsv.bz2": bz2.compress(CLEAN.replace(",", "\t").encode()),
    "packed.zip": saved(zipped),
    "rides.parquet": saved(FRAME.to_parquet),
    "rides.xlsx": saved(lambda content: FRAME.to_excel(content, index=False, startrow=2, startcol=1)),
    "rides.jsonl": FRAME.to_json(orient="records", lines=True, date_format="iso"),
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_file_as_people_save_it_publishes_the_clean_rows(project, name):
    put(project, name, SPELLINGS[name])
    declare(project, f"data/{name}", series="station", features=["sky", "temp"])
    done = take(project)
    assert (done.halts, done.warnings) == ([], [])
    assert published(project).astype(object).to_dict("list") == FRAME.assign(
        time=FRAME["time"].dt.tz_localize("UTC")
    ).to_dict("list")


def test_the_untidy_washington_files_publish_the_same_rows(tmp_path, real_data):
    frames = {}
    for file in (real_data / "untidy").iterdir():
        project = Project(tmp_path / file.stem)
        declare(project, str(file), time=["dteday", "hr"], timezone="America/New_York", features=["hr", "temp"])
        assert take(project).halts == []
        frames[file.name] = published(project)
    assert len(frames) == 5
    assert len(frames["clean.csv"]) == 324
    for frame in frames.values():
        pd.testing.assert_frame_equal(frame, frames["clean.csv"])


@pytest.mark.parametrize(
    ("line", "named"),
    [
        (b"2024-01-02 05:00,10.5,12o\n", "line 6, column cnt: '12o' is not a number"),
        (b"2024-01-02 05:00,warm,1\n", "line 6, column temp: 'warm' is not a number"),
        (b"2024-01-02 05:00,10.5,inf\n", "line 6, column cnt: 'inf' is not a number"),
        (b"2024-01-02 05:00,10.5", "line 6, column cnt: the line is cut off"),
        (b"2024-01-02 05:00,10,5,1\n", "line 6, after column cnt: 4 cells"),
        (b"2024-01-02 05:00,10.5,1\x00\n", "line 6, column cnt: '1\\x00' holds a control character"),
        (b'2024-01-02 05:00,"10.5,1\n2024-01-02 06:00,1,1\n', "line 6, column 2: a quote that is not closed"),
    ],
)
def test_a_bad_cell_is_named_and_halts_only_its_day(project, line, named):
    put(project, "rides.csv", (HEADER + day(1) + day(2)).encode() + line)
    declare(project)
    [halt] = take(project).halts
    assert f"data/rides.csv, {named}" in halt
    assert counts(project) == {1: 1}


def test_a_stray_byte_is_named_and_garbles_no_other_accent(project):
    put(project, "rides.csv", CLEAN.encode().replace(b"rain", b"r\xffin"))
    declare(project, series="station", features=["sky"])
    assert "line 4, column sky" in take(project).halts[0]
    assert list(published(project)["station"]) == ["007", "Café"]


def test_another_code_page_is_read_once_it_is_named(project):
    put(project, "rides.csv", CLEAN.replace("Café", "서울역").encode("cp949"))
    declare(project, series="station", encoding="cp949")
    take(project)
    assert "서울역" in set(published(project)["station"])


def test_a_number_that_reads_two_ways_asks_for_the_decimal_mark(project):
    put(project, "rides.csv", "time;temp;cnt\n2024-01-01;5;1.200\n")
    declare(project)
    assert "`source.decimal`" in take(project).halts[0]
    declare(project, decimal=",")
    assert take(project).halts == []
    assert counts(project) == {1: 1200}


def test_na_among_numbers_is_empty_and_said_so(project):
    put(project, "rides.csv", HEADER + day(1) + "2024-01-01 05:00,NA,3\n")
    declare(project)
    assert "line 4, column temp: 'NA' is taken as empty" in take(project).warnings[0]
    assert published(project)["temp"].isna().tolist() == [False, False, True]


def test_a_code_among_numbers_is_not_stripped_of_its_zeros(project):
    put(project, "in/a.csv", "id,zip\na,90210\n")
    project.pipeline(source={"path": "data/in", "key": "id"})
    take(project)
    put(project, "in/b.csv", "id,zip\nb,02134\n")
    assert "`source.types`" in take(project).halts[0]
    project.pipeline(source={"path": "data/in", "key": "id", "types": {"zip": "text"}})
    take(project)
    assert list(published(project)["zip"]) == ["90210", "02134"]


def test_an_error_cell_in_a_workbook_is_named(project):
    with pd.ExcelWriter(project.root / "data/rides.xlsx", engine="xlsxwriter") as book:
        FRAME.to_excel(book, index=False)
        book.sheets["Sheet1"].write_formula("E4", "=1/0", None, "#DIV/0!")
        pd.DataFrame({"note": ["not this sheet"]}).to_excel(book, sheet_name="Notes")
    declare(project, "data/rides.xlsx", series="station")
    assert "row 4, column cnt: '#DIV/0!' is not a number" in take(project).halts[0]


def test_a_cut_off_json_line_is_named(project):
    put(project, "rides.jsonl", SPELLINGS["rides.jsonl"][:-20])
    declare(project, "data/rides.jsonl", series="station")
    assert "line 3, not one whole JSON object" in take(project).halts[0]


@pytest.mark.parametrize("name", ["packed.csv.gz", "packed.zip", "rides.parquet", "rides.xlsx"])
def test_a_cut_off_binary_file_halts(project, name):
    put(project, name, SPELLINGS[name][:-30])
    declare(project, f"data/{name}", series="station")
    assert f"data/{name} cannot be" in take(project).halts[0]


@given(st.lists(st.lists(st.text('ab ,"\né', max_size=6).map("x{}x".format), min_size=2, max_size=2), min_size=1))
def test_any_quoting_survives_being_cut_into_blocks(tmp_path_factory, rows):
    file = tmp_path_factory.getbasetemp() / "quoted.csv"
    pd.DataFrame(rows, columns=["a", "b"]).to_csv(file, index=False)
    with pytest.MonkeyPatch.context() as patch, file.open("rb") as stream:
        patch.setattr(text, "STRETCH_BYTES", 20)
        blocks = [block.read() for block in delimited.blocks(stream, {"a", "b"})]
    read = [[cells.columns[name].cell(row) for name in "ab"] for cells in blocks for row in range(len(cells.lines))]
    assert read == rows
    assert blocks[-1].lines[-1] == 1 + len(rows) + sum(cell.count("\n") for row in rows[:-1] for cell in row)


def test_a_column_of_only_none_or_na_waits_to_see_what_it_holds(project, either_store):
    declare(project, features=["event", "gust"])
    put(project, "rides.csv", "time,event,gust,cnt\n2024-01-01,None,NA,1\n")
    take(project)
    put(project, "rides.csv", "time,event,gust,cnt\n2024-01-02,Parade,7.5,1\n")
    take(project)
    assert published(project)[["event", "gust"]].fillna(-1).values.tolist() == [["None", -1], ["Parade", 7.5]]


def test_parquet_columns_of_any_type_are_kept(project):
    others = {"tags": [[1]], "price": [Decimal("1.50")], "blob": [b"\xff"], "open": [True], "id": [2**60 + 1]}
    pd.DataFrame({"time": [date(2024, 1, 1)], "temp": 1.5, "cnt": 1, **others}).to_parquet(project.root / "data/a.pq")
    declare(project, "data/a.pq")
    assert take(project).halts == []
    assert published(project)[list(others)].values.tolist() == [["[1]", 1.5, "ff", "true", str(2**60 + 1)]]


def test_a_line_cut_off_inside_its_date_halts_no_other_day(project):
    put(project, "rides.csv", HEADER + day(1) + day(12) + "2024-01-1")
    declare(project)
    assert "line 6, column temp: the line is cut off" in take(project).halts[0]
    assert counts(project) == {1: 1, 12: 1}


def test_json_records_may_lack_their_target_but_not_rename_it(project):
    def send(name, day, **more):
        put(project, name, json.dumps({"time": f"2024-01-0{day} 00:00", "temp": 3, **more}) + "\n")
        return take(project).halts

    declare(project, "data")
    assert not send("rides.jsonl", 1, cnt=5)
    assert not send("plan.jsonl", 2)
    for count in (5, 6):
        assert "has no column cnt" in send("rides.jsonl", 1, rides=count)[0]
    assert published(project)["cnt"].dropna().tolist() == [5]
