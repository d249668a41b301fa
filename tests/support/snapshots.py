"""Runs a set-up command once in a test run. Later tests that start from the same files get a copy of what it left."""

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import pytest

from lastgood.registry.connection import prepare
from tests.support.databases import copy_database, database_named, is_empty

# A command's messages to these are not in its home.
RECEIVERS = {"webhook", "mailbox", "pager"}
UNOPENED_STATE = {".gitignore", "mlflow.db", "store.db"}
_test = None


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """A folder that all the workers of this test run share."""
    own = tmp_path_factory.getbasetemp()
    return own.parent if "PYTEST_XDIST_WORKER" in os.environ else own


@pytest.fixture(autouse=True)
def _allow_snapshots(request):
    global _test
    _test = request
    yield
    _test = None


def run_or_restore(project, *commands):
    """The last command's JSON. A test that could tell a copy from the real thing runs the commands."""
    store = os.environ.get("LASTGOOD_DATABASE_URL")
    if not (_is_plain_test() and _is_unopened(project, store)):
        return [project.json(*command) for command in commands][-1]
    # Each worker has a Postgres of its own.
    start = (_digest(project), datetime.now(UTC).date(), store and os.getpid())
    folder = _test.getfixturevalue("run_folder")
    snapshots = [folder / _name(start, commands[: index + 1]) for index in range(len(commands))]
    done = max((index + 1 for index, snapshot in enumerate(snapshots) if snapshot.is_dir()), default=0)
    result = _restore(project, store, snapshots[done - 1]) if done else None
    for command, snapshot in zip(commands[done:], snapshots[done:], strict=True):
        result = project.json(*command)
        _save(project, store, result, snapshot)
    return result


def _is_plain_test():
    """It listens for no messages, and has patched nothing so far."""
    if _test is None or RECEIVERS & set(_test.fixturenames):
        return False
    return not any(vars(_test.getfixturevalue("monkeypatch")).values())


def _is_unopened(project, store):
    if "MLFLOW_TRACKING_URI" in os.environ or {path.name for path in project.home.state.iterdir()} - UNOPENED_STATE:
        return False
    return store is None or ("either_store" in _test.fixturenames and is_empty(store))


def _digest(project):
    digest = hashlib.sha256()
    for path in sorted(project.root.rglob("*")):
        digest.update(str(path.relative_to(project.root)).encode() + (path.read_bytes() if path.is_file() else b""))
    return digest.hexdigest()


def _name(start, commands):
    return "snapshot_" + hashlib.sha256(repr((start, commands)).encode()).hexdigest()[:20]


def _save(project, store, result, snapshot):
    if store:
        copy_database(store, database_named(snapshot.name, beside=store))
    with tempfile.TemporaryDirectory(dir=snapshot.parent) as folder:
        draft = Path(folder, "snapshot")
        draft.mkdir()
        (draft / "result.json").write_text(json.dumps(result))
        # Closing a file drops this process's SQLite locks on it, so another process does the copying.
        subprocess.run(["cp", "-Rp", project.root, draft / "home"], check=True)
        with suppress(OSError):  # Another worker was first.
            draft.rename(snapshot)


def _restore(project, store, snapshot):
    if store:
        copy_database(database_named(snapshot.name, beside=store), store)
    shutil.copytree(snapshot / "home", project.root, dirs_exist_ok=True)
    prepare(project.home)
    return json.loads((snapshot / "result.json").read_text())
