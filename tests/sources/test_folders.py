"""Hidden folders and the folders of Delta, Iceberg and Hudi tables, on disk and in S3."""

import pytest

from lastgood.errors import UsageError
from lastgood.sources.listing import list_path
from tests.sources.test_s3 import server, upload  # noqa: F401
from tests.support.deliveries import declare, put


@pytest.fixture(params=["data/", "s3://landing/"])
def listed(request, project):
    """Makes empty files, and returns the names that a path then lists."""
    start, on_disk = request.param, request.param == "data/"
    if not on_disk:
        request.getfixturevalue("server")

    def listed(files, path):
        for name in files:
            put(project, name, "") if on_disk else upload(name, "")
        return sorted(one.name.removeprefix(start) for one in list_path(project.root, start + path).deliveries)

    return listed


def test_hidden_folders_are_passed_over_unless_the_path_names_them(listed):
    data = ["_in/_day=1/a.csv", "_in/may/a.csv"]
    hidden = ["_in/_temporary/0/task_1/a.csv", "_in/may/_temporary/a.csv", "_in/.spark-staging-1/day=1/a.csv"]
    for path in ("_in", "_in/", "_in/**/*.csv", "_i*/**/*.csv"):
        assert listed(data + hidden, path) == data
    assert listed([], "_in/*/_temporary/*.csv") == listed([], "_in/may/_temporary") == [hidden[1]]


@pytest.mark.parametrize(
    ("log", "kind"),
    [("_delta_log/0.json", "Delta"), (".hoodie/hoodie.properties", "Hudi"), ("metadata/v1.metadata.json", "Iceberg")],
)
def test_a_table_that_keeps_dead_files_is_refused_from_above_and_from_within(listed, log, kind):
    files = [f"lake/t/{log}", "lake/t/data/day=1/a.parquet", "lake/plain/a.parquet", "lake/plain/metadata/b.json"]
    for path in ("lake", "lake/t", "lake/t/data/day=1/", "lake/*/data/*/*.parquet", "lake/t/data/day=1/a.parquet"):
        with pytest.raises(UsageError, match=f"lake/t is an? {kind} table"):
            listed(files, path)
    assert listed([], "lake/plain/*.parquet") == ["lake/plain/a.parquet"]


def test_ingest_refuses_a_link_into_a_delta_table(project):
    for name in ("t/_delta_log/0.json", "t/day=1/a.parquet"):
        put(project, name, "")
    (project.root / "link").symlink_to("data/t/day=1")
    declare(project, "link")
    outcome = project.run("ingest", "bike")
    assert outcome.code == 2 and "is a Delta table" in outcome.err
