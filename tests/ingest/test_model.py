"""Random histories of deliveries, against a plain model of "Which row stands" in docs/sources.md."""

import os
import random
from dataclasses import dataclass, replace
from itertools import count

import pytest

from lastgood.sources import text
from lastgood.steps.ingest import ingest, undo
from tests.support.deliveries import declare, published, put

SEEDS = int(os.environ.get("LASTGOOD_TEST_SEEDS", "3"))
UNDONE = -1


@dataclass(frozen=True)
class Row:
    file: str
    key: tuple[int, str]
    cells: tuple[int, int | None]
    position: int
    held: bool = True

    @property
    def identity(self):
        return replace(self, held=True)


class Model:
    def __init__(self):
        self.rows, self.read, self.contents, self.first, self.publishes = [], {}, {}, {}, []
        self.positions = count(1)

    def table(self):
        ranked = sorted(self.rows, key=lambda row: (row.cells[1] is not None, row.position, row.held))
        return {row.key: row.cells for row in ranked if row.position != UNDONE}

    def ingest(self, files, rebuild):
        """`files` is in order of modification."""
        before, table = list(self.rows), self.table()
        positions = {name: next(self.positions) for name in files}
        self.contents = {content: (name, self.first[name]) for content, (name, _) in self.contents.items()}
        for name in sorted(files, key=lambda name: name not in self.read):
            if rebuild or self.read.get(name) != files[name]:
                self.take(before, name, files[name], positions[name], rebuild)
        if rebuild:
            self.rows = [row for row in self.rows if row.file in files]
        if self.table() != table:
            self.publishes = [*self.publishes, before][-10:]

    def take(self, before, name, content, position, rebuild):
        fingerprint, source = tuple(sorted(content.items())), name
        if name not in self.read and fingerprint in self.contents:
            source, position = self.contents[fingerprint]
        self.contents.setdefault(fingerprint, (name, position))
        self.first.setdefault(name, position)
        mine, new = [row for row in before if row.file == name], []
        for key, cells in content.items():
            earlier = [row for row in before if (row.file, row.key) == (source, key)]
            last = max(earlier, key=lambda row: (row.held, row.position), default=None)
            same = last is not None and last.cells == cells
            new.append(Row(name, key, cells, last.position if same else position))
            if last in mine and (same or last.held):
                mine.remove(last)
        undone = {row.key for row in new if row.position == UNDONE}
        for row in mine:
            if not row.held and (not rebuild or row.key in undone):
                new.append(row)
            elif not rebuild and row.position != UNDONE and not self.is_withdrawn(row.key, self.read[name], content):
                new.append(replace(row, held=False))
        self.rows = [row for row in self.rows if row.file != name] + new
        self.read[name] = dict(content)

    @staticmethod
    def is_withdrawn(key, then, now):
        day, series = key
        stayed = [other for other in then if other in now]
        if same_series := [other for other, its in stayed if its == series]:
            return min(same_series) < day
        return any(other <= day for other, _ in stayed) and max(now)[0] <= max(then)[0]

    def undo(self):
        then = self.publishes.pop()
        held = {row.identity for row in self.rows if row.held}
        known = {(row.key, row.cells, row.position) for row in then}
        came = held - {row.identity for row in then}
        rows = [replace(row, held=row.identity in held) for row in then]
        rows += [row if (row.key, row.cells, row.position) in known else replace(row, position=UNDONE) for row in came]
        self.rows = [row for row in rows if row.held or row.position != UNDONE]


def edit(rng, content, stations, numbers):
    """No two rows are ever alike, so none passes for another with a corrected date."""
    key = rng.choice(sorted(content))
    action = rng.choice(["append", "append", "correct", "blank", "remove", "roll", "touch"])
    if action in ("append", "roll"):
        day = min(max(content)[0] + 1, 8)
        content.update({(day, station): (next(numbers), next(numbers)) for station in stations})
    if action in ("correct", "blank"):
        content[key] = (next(numbers), next(numbers) if action == "correct" else None)
    for gone in {"remove": [key], "roll": [k for k in content if k[0] == min(content)[0]]}.get(action, []):
        if len(content) > 1:
            del content[gone]


@pytest.mark.parametrize("seed", range(SEEDS))
@pytest.mark.parametrize("path", ["data/in", "data/in/0.csv"])
def test_any_history_gives_the_table_that_the_rules_say(project, monkeypatch, path, seed):
    monkeypatch.setattr(text, "STRETCH_BYTES", 30)
    rng, model, files, numbers = random.Random(seed), Model(), {}, count(1)
    is_folder = path == "data/in"
    stations = "ab" if is_folder else "a"
    declare(project, path, series="station", duplicates="last")
    ctx = project.ctx()

    def save(name, content, step):
        files.pop(name, None)
        files[name] = content
        lines = [f"2024-01-0{d},{s},{temp},{cnt or ''}\n" for (d, s), (temp, cnt) in sorted(content.items())]
        put(project, f"in/{name}", "time,station,temp,cnt\n" + "".join(lines), modified=step + 1)

    for step in range(45):
        action = rng.choice(["edit"] * 5 + ["ingest"] * 4 + ["undo", "rebuild"] + ["new", "copy"] * is_folder)
        if action == "new" or not files:
            keys = {(rng.randint(1, 5), rng.choice(stations)) for _ in range(5)}
            save(f"{step}.csv", {key: (next(numbers), next(numbers)) for key in sorted(keys)}, step)
        elif action == "copy":
            save(f"{step}.csv", dict(files[rng.choice(sorted(files))]), step)
        elif action == "edit":
            edit(rng, files[name := rng.choice(sorted(files))], stations, numbers)
            save(name, files[name], step)
        elif action != "undo" or model.publishes:
            before = model.table()
            done = undo(ctx) if action == "undo" else ingest(ctx, rebuild=action == "rebuild")
            model.undo() if action == "undo" else model.ingest(files, action == "rebuild")
            frame, expected = ctx.rows.read().fillna({"cnt": 0}), model.table()
            found = {(row.time.day, row.station): (row.temp, row.cnt or None) for row in frame.itertuples()}
            assert (found, len(frame), done.halts) == (expected, len(expected), []), (step, action)
            replaced = [key for key, (_, cnt) in before.items() if cnt and expected.get(key, (0, 0))[1] != cnt]
            assert action == "undo" or done.replaced == len(replaced)
    published(project)
