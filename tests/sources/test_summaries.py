"""Short lines, rows that are not data, and codes for an empty number."""

import pytest

from lastgood.pipeline.source import Source
from lastgood.sources.formats import open_blocks
from tests.support.deliveries import HEADER, declare, published, put, take

ROWS = "".join(f"2024-01-{day},{day}.5,{day}\n" for day in range(13, 18))
UNTIMED = "name,size,price\na,1,10\nb,2,20\nc,3,30\n"


def read(tmp_path, content):
    """The lines that are kept, and those of them that have a flaw."""
    (file := tmp_path / "a.csv").write_text(content)
    with file.open("rb") as stream, open_blocks(stream, "a.csv", Source(path="a.csv"), {"time", "name"}) as [block]:
        cells = block.read()
    return list(cells.lines), [cells.lines[row] for flaw in cells.flaws for row in flaw.rows]


@pytest.mark.parametrize(
    ("content", "first", "last"),
    [
        (HEADER + ROWS + "Total,,75\n", 2, 6),
        (HEADER + ROWS + "Grand Total:,77.5\n", 2, 6),
        (HEADER + ROWS + ",,75\n", 2, 6),
        (HEADER + ",77.5,75,Grand total\n" + ROWS, 3, 7),
        (HEADER + "yyyy-mm-dd,°C,bikes\n" + ROWS, 3, 7),
        (HEADER + ",[m3/s]\n" + ROWS + "Sum,,75\n\nSource: the city\nAll rights reserved\n", 3, 7),
        (HEADER + ",-,-\n" + ROWS, 3, 7),
        (UNTIMED + "Total,6,60\n", 2, 4),
        (UNTIMED.replace("price\n", "price\n,cm,EUR\n"), 3, 5),
        (UNTIMED + "Total,4,15\n", 2, 5),
        (UNTIMED.replace("price\n", "price\nz,NA,?\n"), 2, 5),
        (HEADER + ROWS + ",,18\n", 2, 7),
        ("time,shop,cnt\n2024-01-13,a,1\n2024-01-13,Total,1\n", 2, 3),
    ],
)
def test_only_units_totals_and_notes_are_left_out(tmp_path, content, first, last):
    assert read(tmp_path, content) == (list(range(first, last + 1)), [])


@pytest.mark.parametrize(
    ("content", "cut"),
    [
        ("time,temp,cnt,notes\n" + ROWS, []),
        ("time,temp,cnt,notes\n" + ROWS.rstrip(), []),
        ("time,temp,cnt,notes\n" + ROWS.replace(",14\n", ",14,parade\n"), []),
        (HEADER + ROWS + "2024-01-18,1\n2024-01-19,2\n", []),
        (HEADER + ROWS + "2024-01-18,1\n2024-01-19,2", [8]),
        (HEADER + ROWS.replace("14.5,", ""), [3]),
        ("time,temp,cnt,notes\n" + ROWS + "2024-01-18,1", [7]),
    ],
)
def test_a_short_line_is_cut_off_unless_the_file_leaves_out_empty_cells(tmp_path, content, cut):
    assert read(tmp_path, content)[1] == cut


def test_short_lines_warn_only_of_a_column_that_matters(project):
    put(project, "rides.csv", "time,temp,cnt,notes\n" + ROWS)
    declare(project)
    assert (take(project).warnings, list(published(project)["cnt"])) == ([], [13, 14, 15, 16, 17])
    put(project, "rides.csv", "time,temp,cnt,notes\n" + ROWS + "2024-01-18,1\n2024-01-19,2\n")
    assert "line 7 ends before column cnt" in take(project).warnings[0]


@pytest.mark.parametrize(
    ("header", "halts"), [("time,cnt,temp", True), ("time,temp,cnt", False), ("time,temp,notes,cnt", False)]
)
def test_the_only_line_of_a_file_may_not_end_before_a_feature(project, header, halts):
    declare(project, path="data")
    put(project, "1.csv", HEADER + ROWS)
    put(project, "2.csv", f"{header}\n2024-01-18,1\n")
    assert ["line 2, column temp: the line ends" in halt for halt in take(project).halts] == [True] * halts
    assert len(published(project)) == 6 - halts


def test_a_code_is_pointed_out_and_is_empty_once_it_is_listed(project):
    put(project, "rides.csv", HEADER + ROWS + "2024-01-18,-9999.0,999\n2024-01-19,.,1\n")
    declare(project)
    done = take(project)
    assert "line 7, column temp: '-9999.0' is taken as a number" in done.warnings[0]
    assert "list it in `source.missing`" in done.halts[0]
    for missing, empty in (([-9999, ".", 999], [2, 1]), ({"Temp": [-9999, ".", 999]}, [2, 0])):
        declare(project, missing=missing)
        assert take(project).halts == []
        assert list(published(project)[["temp", "cnt"]].isna().sum()) == empty
