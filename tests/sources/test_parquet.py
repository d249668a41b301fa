import io

import pandas as pd
import pytest

from lastgood.sources import cells, parquet
from tests.support.deliveries import declare, published, take

HOURS = pd.date_range("2024-01-01", periods=24 * 20, freq="h")
ROWS = pd.DataFrame({"time": HOURS, "temp": 10.5, "cnt": range(len(HOURS))})


@pytest.fixture
def decoded(project, monkeypatch):
    """The row numbers of each block that is decoded. A block has at most 50 rows."""
    declare(project, "data/rides.parquet")
    monkeypatch.setattr(parquet, "BLOCK_CELLS", 150)
    found, from_table = [], cells.from_table
    monkeypatch.setattr(cells, "from_table", lambda table, rows: found.append(rows) or from_table(table, rows))
    return found


def deliver(project, rows, group):
    rows.to_parquet(project.root / "data/rides.parquet", row_group_size=group, index=False)
    return take(project)


@pytest.mark.parametrize("group", [7, 40, 110])
def test_a_grown_file_is_decoded_only_near_its_end(project, decoded, group):
    deliver(project, ROWS[:-24], group)
    decoded.clear()
    assert deliver(project, ROWS, group).changed == 24
    assert min(rows[0] for rows in decoded) > 400
    assert published(project)["cnt"].tolist() == ROWS["cnt"].tolist()


@pytest.mark.parametrize("group", [7, 110, 1000])
def test_corrections_and_deletions_in_old_row_groups_are_found(project, decoded, group):
    deliver(project, ROWS, group)
    corrected = ROWS.assign(cnt=ROWS["cnt"].replace(130, 7))
    assert deliver(project, corrected, group).changed == 1
    assert published(project)["cnt"].tolist() == corrected["cnt"].tolist()
    deliver(project, corrected.drop(300), group)
    assert published(project)["cnt"].tolist() == corrected["cnt"].drop(300).tolist()


@pytest.mark.parametrize("group", [7, 20, 70, 110])
def test_no_row_is_lost_where_categories_cross_row_groups(project, decoded, group):
    deliver(project, ROWS.assign(sky=pd.Categorical(["grey", "fair"] * 240)), group)
    rows = published(project)
    assert (rows["cnt"].tolist(), rows["sky"].tolist()) == (ROWS["cnt"].tolist(), ["grey", "fair"] * 240)


def test_a_bad_cell_is_named_by_its_row_in_the_whole_file(project, decoded):
    [halt] = deliver(project, ROWS.assign(cnt=ROWS["cnt"].astype(str).replace("333", "many")), 110).halts
    assert "rides.parquet, row 334, column cnt: 'many'" in halt


def test_the_same_bytes_under_another_type_are_another_block(tmp_path):
    def digest(unit):
        content = io.BytesIO()
        pd.DataFrame({"time": pd.Series([10**12]).astype(f"datetime64[{unit}]")}).to_parquet(content)
        (tmp_path / unit).write_bytes(content.getvalue())
        with (tmp_path / unit).open("rb") as file:
            return parquet.blocks(file)[0].digest

    assert digest("ms") != digest("us")


def test_a_file_without_rows_publishes_none(project, decoded):
    result = deliver(project, ROWS[:0], None)
    assert (result.rows, result.halts) == (0, [])
