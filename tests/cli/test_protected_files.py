"""No command writes its output over, or among, what Lastgood reads."""

import pytest

from tests.support.homes import QUICK_MODEL, RIDES_SOURCE

CALLS = [
    ("export", "bike", "data", "--out"),
    ("report", "bike", "--out"),
    ("replay", "bike", "--from", "2024-03-03", "--to", "2024-03-03", "--report"),
]


@pytest.fixture
def home(bike):
    for folder in ("drops/2024", "parts/a"):
        (bike.root / folder).mkdir(parents=True)
    for file in ("shops.csv", "shop.db", "far.csv"):
        (bike.root / file).write_text("mine")
    (bike.root / "link.csv").symlink_to(bike.root / "data/rides.csv")
    (bike.root / "drops/near.csv").symlink_to(bike.root / "far.csv")
    bike.pipeline("folder", source={"path": "drops/", "transform": "t.sql", "lookups": {"shops": "shops.csv"}})
    bike.pipeline("broken", source={"path": "parts/**/day-*.csv"}, modle={})
    bike.pipeline("database", source={"url": "sqlite:///shop.db", "table": "sales"})
    return bike


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("data/rides.csv", "the source of bike"),
        ("drops/../data/rides.csv", "the source of bike"),
        ("link.csv", "the source of bike"),
        ("drops/2024/new.csv", "the source of folder"),
        ("far.csv", "the source of folder"),
        ("parts/a/day-9.csv", "the source of broken"),
        ("parts/day-9.csv", "the source of broken"),
        ("shop.db", "the source of database"),
        ("shops.csv", "a lookup of folder"),
        ("pipelines/bike.yaml", "pipeline files"),
        (".lastgood/mlflow.db", "Lastgood's own files"),
        ("credentials.json", "Lastgood's own files"),
    ],
)
def test_an_input_is_refused_and_left_as_it_was(home, file, use):
    path = home.root / file
    before = path.exists() and path.read_bytes()
    for call in CALLS:
        outcome = home.run(*call, path)
        assert (outcome.code, use in outcome.err) == (2, True)
    assert (path.exists() and path.read_bytes()) == before


@pytest.mark.parametrize("file", ["data/out.csv", "parts/a/out.csv", "out.csv"])
def test_a_file_beside_the_inputs_is_written_and_written_again(home, file):
    for _ in range(2):
        home.json(*CALLS[0], home.root / file)
    assert (home.root / file).is_file()


def test_a_home_that_is_its_own_source_takes_a_report_but_no_table(bike):
    bike.pipeline(source={**RIDES_SOURCE, "path": "."}, model=QUICK_MODEL)
    assert bike.run(*CALLS[0], bike.root / "out.csv").code == 2
    assert bike.run(*CALLS[1], bike.root / "report.html").code == 0
