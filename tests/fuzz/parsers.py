"""One check for each of the project's parsers: any input gives a value or a clear refusal.

Where the standard library can read the input too, the value must be the same.
"""

import csv
import io
import json
import math
import re
import shutil
import tempfile
from contextlib import contextmanager, nullcontext, suppress
from datetime import UTC, date, datetime
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import yaml
from fastapi.testclient import TestClient

from lastgood.errors import LastgoodError, UsageError
from lastgood.pipeline.load import load
from lastgood.pipeline.source import Source
from lastgood.registry.client_settings import client_settings
from lastgood.serve.follower import Followers
from lastgood.serve.recorder import Recorder
from lastgood.serve.server import new_app
from lastgood.sources import formats, numbers, time_marks, times
from lastgood.sources.cells import Column
from tests.fuzz.mutation import TOKENS, mutated
from tests.support import live
from tests.support.homes import Project
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

TIMES = [
    *(
        "2024-03-31 02:30:00",
        "2024-10-27T02:30:00+01:00",
        "2024-01-13 04:00:00.000000Z",
        "13.01.2024 24:00",
        "20240113",
    ),
    *("1/13/24 5:07 PM", "Sat, 13th January 2024 at 17h05", "2024011317", "1705165200", "1705165200000", "45304.75"),
    *(
        "2024-W05",
        "Jan 2024",
        "2024Q1",
        "2024-01",
        "2024-10-27 02:00 CEST",
        "2024-11-03 01:00*",
        "2024-01-13",
        "02/03/04",
    ),
    *("2024-01-13 04:00-05:00", "13.01.2024 04:00 - 13.01.2024 05:00", "2024-01-13T04:00Z/PT1H", "0001-01-01"),
    *("9999-12-31 23:59:59", "1900-01-01", "2262-04-12"),
]
PARTS = ["1", "24", "25", "48", "5.0", "HE 7", "17:30", "2024", "0", ""]
FORMATS = [None] * 6 + ["excel", "%d/%m/%Y %H:%M", "%Y-%m-%d", "%Y-%m-%dT%H:%M:%S%z", "%Y%m%d", "%G-W%V-%u"]
ZONES = ["UTC", "Europe/Berlin", "America/New_York", "America/Sao_Paulo", "Australia/Lord_Howe", "Pacific/Apia"]
NUMBERS = [
    *("0", "-12.5", "1,234", "1.234,56", "1 234 567", "1'234.5", "12,34,567", "(5)", "5-", "€ 3,50", "US$1,000.00"),
    *("12 %", "1e-3", "\u22127", "-999", "007", "NA", "-", ".5", "1.7976931348623157e308", "-1e308"),
]
FILES = [
    'time,shop,cnt\n2024-01-01,"a, b",1\n2024-01-02,"two\nlines",2\n2024-01-03,c,3\nTotal,,6\n',
    "Sales report\r\n\r\ntime;shop;cnt\r\n;;pieces\r\n01.01.2024;ä;1,5\r\n02.01.2024;b;2,5\r\nSource: the tills\r\n",
    "time\tshop\tcnt\t\n2024-01-01\ta\n2024-01-02\tb\t2\t\n2024-01-03\tb\t2",
    "sep=|\ntime|cnt\n2024-01-01|1\ntime|cnt\n2024-01-02|2\n|3\n",
    '{"time": "2024-01-01", "cnt": 1}\n{"time": "2024-01-02", "cnt": null, "tags": [1, {"a": 2}]}\n',
    '{"rows": [{"time": "2024-01-01", "cnt": 1.5}, {"time": "2024-01-02", "shop": "a"}]}',
]
DURATIONS = ["36h", "14d", "13w", "18mo", "4q", "1 d", "0d", "15min", "1h", "1w", "1mo", "99999d", "2400q"]
VALUES = [None, True, 0, -1, 2.5, 1e308, -1e308, 10**30, "", [], {}, [1], *TIMES, *NUMBERS]


def _cells(rng, inputs):
    """A column of a few cells, most of them edits of one input, as a file's cells are alike."""
    usual = rng.choice(inputs)
    return [mutated(rng, usual if rng.random() < 0.9 else rng.choice(inputs), inputs) for _ in range(rng.randint(1, 8))]


@contextmanager
def _showing(*inputs):
    try:
        yield
    except Exception as error:
        error.add_note(f"The input: {inputs!r}")
        raise


def check_times(rng):
    cells = _cells(rng, TIMES)
    names = rng.choice([["t"]] * 4 + [["date", "hour"], ["year", "week"], ["date", "hour", "minute"]])
    parts = {name: [mutated(rng, rng.choice(PARTS), PARTS) for _ in cells] for name in names}
    parts[names[0]] = parts.get("year", cells)
    time_format = rng.choice(FORMATS)
    if time_format and rng.random() < 0.1:
        time_format = mutated(rng, time_format, FORMATS[6:])
    marks = rng.choice([None, None, "end", "period" if len(names) > 1 else None])
    keys = {"time": names, "timezone": rng.choice(ZONES), "time_format": time_format, "time_marks": marks}
    keys["frequency"] = rng.choice(["30min", "1h"] if marks == "period" else [None, "1h", "1d", "1w", "1mo", "1q"])
    columns = {name: Column.of(pa.array(values)) for name, values in parts.items()}
    with _showing(parts, keys), suppress(LastgoodError):
        source = Source(path="a.csv", **keys)
        read = time_marks.read(columns, source, time_marks.Spelling(), lambda: np.zeros(len(cells), bool))
        if len(names) > 1 or marks or time_format:
            return
        for cell, moment in zip(cells, read.times.moments[read.column.codes], strict=True):
            if re.fullmatch(r"20\d\d-\d\d-\d\dT\d\d:[0-5]\d:[0-5]\d\+0\d:00", cell, re.ASCII) and moment != times.NEVER:
                with suppress(ValueError):
                    assert moment == datetime.fromisoformat(cell).timestamp() * 10**6


def check_numbers(rng):
    cells, codes = _cells(rng, NUMBERS), _cells(rng, NUMBERS)[:1]
    with _showing(cells, codes):
        column = Column.of(pa.array(cells))
        readings = numbers.Readings.of(column)
        assert numbers.kind_of(column, readings, codes) in ("number", "text", "empty", "unsettled")
        assert len(numbers.sentinels(readings)) == len(readings.two_ways) == len(column.values)
        assert not np.isinf(readings.point).any() and not np.isinf(readings.comma).any()
        for cell, value in zip(cells, readings.point[column.codes], strict=True):
            if re.fullmatch(r"-?\d+(\.\d+)?(e-?\d{1,3})?", cell, re.ASCII):
                assert value == float(cell) if math.isfinite(float(cell)) else math.isnan(value)


def _read_file(content, name):
    with tempfile.TemporaryFile() as file:
        file.write(content)
        file.seek(0)
        with formats.open_blocks(file, name, Source(path=name, time="time"), {"time", "shop", "cnt"}) as blocks:
            return [block.read() for block in blocks]


def check_delimited(rng):
    original = rng.choice(FILES)
    content = mutated(rng, original, FILES).encode(rng.choice(["utf-8"] * 4 + ["utf-16", "cp1252"]), "replace")
    if rng.random() < 0.2:
        at = rng.randint(0, len(content))
        content = content[:at] + rng.choice([b"", rng.randbytes(2) + content[at:]])
    with _showing(content), suppress(LastgoodError):
        for cells in _read_file(content, "a.json" if original.startswith("{") else "a.csv"):
            assert all(len(column.codes) == len(cells.lines) for column in cells.columns.values())
            assert all(flaw.describe(int(row)) for flaw in cells.flaws for row in flaw.rows)
    # What the standard library wrote is read back cell for cell.
    letters = [token for token in TOKENS if token not in ("\0", "Total")]
    shops = [f"a{''.join(rng.choices(letters, k=rng.randint(0, 4)))}z" for _ in range(rng.randint(1, 5))]
    written = io.StringIO()
    rows = [[date(2024, 1, day), shop, 7 * day] for day, shop in enumerate(shops, 1)]
    csv.writer(written, delimiter=rng.choice(",;\t|")).writerows([["time", "shop", "cnt"], *rows])
    with _showing(written.getvalue()):
        [cells] = _read_file(written.getvalue().encode(), "a.csv")
        read = [cells.columns["shop"].cell(row) for row in range(len(cells.lines))]
        assert [re.sub(r"\r\n?", "\n", cell) for cell in read] == [re.sub(r"\r\n?", "\n", shop) for shop in shops]


@contextmanager
def durations():
    """A duration that the pipeline file accepts must also work as an offset from today."""

    def check(rng):
        def one(usual):
            return mutated(rng, rng.choice(DURATIONS), DURATIONS) if rng.random() < 0.3 else usual

        source = {"path": "a.csv", "time": "t", "frequency": one("1d"), "delay": one("0d")}
        model = {"target": "y", "horizon": one("7d"), "lead": one("0d")}
        if rng.random() < 0.3:
            windows = {"path": "b.csv", "time": "t", "on": "id", "aggregate": {"n": "count"}, "windows": [one("7d")]}
            source |= {"key": "id", "join": {"orders": windows}}
        text = yaml.safe_dump({"source": source, "model": model})
        (project.home.pipelines / "p.yaml").write_text(mutated(rng, text, DURATIONS) if rng.random() < 0.3 else text)
        with _showing((project.home.pipelines / "p.yaml").read_text()):
            try:
                pipeline = load(project.home, "p")
                calendar = pipeline.settings.calendar
            except UsageError:
                return
            origin = calendar.origin_on(today := date(2024, 5, 15))
            assert calendar.known_before(origin) <= origin < calendar.shift(origin, calendar.horizon)
            assert abs(origin.year - today.year) < 110 and calendar.gap >= 0

    with tempfile.TemporaryDirectory() as folder:
        project = Project(Path(folder))
        yield check


@contextmanager
def _server(empty_registry):
    """`serve`'s app in this process, for a forecast and a classifier."""
    with tempfile.TemporaryDirectory() as folder:
        project, today = Project(Path(folder)), datetime.now(UTC).date()
        if empty_registry:
            shutil.copy(empty_registry, project.home.state / "mlflow.db")
        live.declare(project)
        live.deliver(project)
        project.deliver(signups(today - 40 * live.DAY, days=38, per_day=20), SIGNUPS_SOURCE["path"])
        project.pipeline("churn", source=SIGNUPS_SOURCE, model=QUICK_CLASSIFIER)
        for name in ("bike", "churn"):
            project.json("train", name)
        project.json("forecast", "bike")
        followers = Followers(project.home)
        with client_settings(), Recorder() as recorder:
            followers.start()
            try:
                with TestClient(new_app(followers, recorder, ""), base_url="http://127.0.0.1") as client:
                    yield client
            finally:
                followers.stop()


@contextmanager
def bodies(empty_registry=None):
    now = f"{live.today()}T08:00"
    sound = {
        "bike": {"time": now, "station": "north", "temp": 12.5},
        "churn": {"id": 10**6, "time": now, "usage": 2.5, "plan": "free", "shoe_size": 41},
    }

    def check(rng):
        name = rng.choice(["bike", "churn", "churn"])
        rows = [dict(sound[name]) for _ in range(rng.choice([1, 1, 2]))]
        for row in rows:
            column = rng.choice(list(row))
            row[column] = rng.choice([rng.choice(VALUES), mutated(rng, str(row[column]), TIMES)])
        body = json.dumps({"rows": rows})
        body = mutated(rng, body, [body]) if rng.random() < 0.4 else body
        query = {rng.choice(["from", "to", "series"]): mutated(rng, rng.choice(TIMES), TIMES)}
        with _showing(name, body, query):
            if rng.random() < 0.1:
                reply = client.get(f"/{name}/forecast", params=query)
            else:
                reply = client.post(f"/{name}/predict", content=body.encode())
            assert reply.status_code < 500, reply.text
            if reply.is_success:
                assert all(row["prediction"] is not None for row in reply.json()["rows"])
            else:
                assert reply.json()["error"]

    with _server(empty_registry) as client:
        yield check


PARSERS = {
    "times": partial(nullcontext, check_times),
    "numbers": partial(nullcontext, check_numbers),
    "delimited": partial(nullcontext, check_delimited),
    "durations": durations,
    "bodies": bodies,
}
