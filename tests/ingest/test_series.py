"""Several `source.series` columns."""

import pytest

from tests.support.deliveries import declare, published, put, take

HEADER = "time,Store,item,cnt\n"


def declared(project, path="data/in", series=("Store", "item"), **model):
    declare(project, path, features=[], series=list(series), model=model)


def test_the_columns_are_kept_and_joined_into_the_key(project, either_store):
    declared(project)
    put(project, "in/a.csv", HEADER + "2024-01-01,01,tea,1\n2024-01-01,01,jam,2\n2024-01-01,2,tea,3\n")
    take(project)
    put(project, "in/b.csv", HEADER + "2024-01-01,01,jam,7\n")
    assert take(project).replaced == 1
    assert published(project).drop(columns="time").to_numpy().tolist() == [
        ["01/jam", "01", "jam", 7],
        ["01/tea", "01", "tea", 1],
        ["2/tea", "2", "tea", 3],
    ]
    assert list(project.export("data")) == ["time", "series", "Store", "item", "cnt"]


def test_two_combinations_with_one_name_halt_even_in_separate_ingests(project):
    declared(project)
    put(project, "in/a.csv", HEADER + "2024-01-01,a/b,c,1\n")
    assert take(project).halts == []
    put(project, "in/b.csv", HEADER + "2024-01-02,a/b,c,1\n2024-01-03,a,b/c,2\n")
    [halt] = take(project).halts
    assert "line 3, columns store and item: ['a', 'b/c'] and ['a/b', 'c'] would both be" in halt


@pytest.mark.parametrize(("series", "name"), [(("Store", "item"), "n/tea"), (("series", "item"), "gold/tea")])
def test_the_sources_own_series_column_is_kept(project, series, name):
    declared(project, series=series)
    put(project, "in/a.csv", "time,Store,item,Series,cnt\n2024-01-01,n,tea,gold,1\n")
    take(project)
    assert published(project)[["series", "source_series"]].to_numpy().tolist() == [[name, "gold"]]


def test_a_renamed_item_leaves_no_twin_and_an_empty_one_halts(project):
    declared(project, "data/rides.csv")
    for item in ("tae", "tea"):
        put(project, "rides.csv", HEADER + f"2024-01-01,n,{item},1\n2024-01-02,n,{item},2\n2024-01-03,n,,2\n")
        [halt] = take(project).halts
    assert "column item: the cell is empty" in halt
    assert published(project)["series"].tolist() == ["n/tea"] * 2


@pytest.mark.parametrize("key", ["model.totals", "gate.slices"])
def test_totals_and_slices_must_name_columns(project, key):
    sections = {"model": {"target": "cnt", "totals": ["all"]}, "gate": {"slices": ["lead", "series"]}}
    section, name = key.split(".")
    sections[section][name].append("stor")
    project.pipeline(source={"path": "data/in", "time": "time", "series": ["Store", "item"]}, **sections)
    put(project, "in/a.csv", HEADER + "2024-01-01,n,tea,1\n")
    outcome = project.run("ingest", "bike")
    assert (outcome.code, f"`{key}` names the column stor" in outcome.err) == (2, True)


def test_a_series_that_is_respelled_halts_until_it_is_merged(project):
    declare(project, "data/in", features=[], series="Store")
    put(project, "in/a.csv", HEADER + "2024-01-01,north,tea,1\n")
    take(project)
    put(project, "in/b.csv", HEADER + "2024-01-02,North,tea,2\n")
    [halt] = take(project).halts
    assert "'North' differs from 'north' only in letter case or spaces. Set `source.spellings`" in halt
    declare(project, "data/in", features=[], series="Store", spellings="merge")
    assert take(project).halts == []
    assert published(project)[["Store", "cnt"]].to_numpy().tolist() == [["north", 1], ["north", 2]]
