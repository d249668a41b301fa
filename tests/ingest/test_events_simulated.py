"""Random events, cut into files in the ways that real logs come. The sums are right, or a halt names the setting."""

import itertools
import random
from collections import Counter, namedtuple

import pytest

from tests.support.deliveries import declare, put, take

Event = namedtuple("Event", "id day minute shop item units")
DAYS = range(1, 8)


def happenings(chance):
    """Each shop sells tea every day and jam on some."""
    numbers = itertools.count()
    return [
        Event(next(numbers), day, chance.randrange(8 * 60, 20 * 60), shop, item, chance.randint(1, 99))
        for day, shop in itertools.product(DAYS, "ab")
        for item in ["tea"] * chance.randint(3, 6) + ["jam"] * (chance.random() < 0.4)
    ]


def exports(chance, events, strategy, feeds):
    """For each day, the events that each feed sends. Some events are recorded late, and some exports fail."""
    recorded = {one: one.day + (chance.randint(1, 2) if chance.random() < 0.1 else 0) for one in events}
    for today in DAYS:
        sent = {}
        for feed in feeds:
            known = [one for one in events if one.shop in feed and recorded[one] <= today]
            if strategy == "append":
                sent[feed] = [one for one in known if recorded[one] == today]
            else:
                first = today - chance.choice([0, 2, 2, 9])
                sent[feed] = [one for one in known if one.day >= first]
        yield today, {feed: some for feed, some in sent.items() if chance.random() > 0.15}


def as_text(events, with_times):
    lines = (
        f"{one.id},2024-01-{one.day:02}{f' {one.minute // 60:02}:{one.minute % 60:02}' * with_times},"
        f"{one.shop},{one.item},{one.units}\n"
        for one in events
    )
    return "id,time,shop,item,cnt\n" + "".join(lines)


def merge_into_archive(project):
    files = sorted(project.root.glob("data/*_*.csv"))
    lines = {line for file in files for line in file.read_text().splitlines(keepends=True)[1:]}
    put(project, "archive.csv", as_text([], True) + "".join(sorted(lines)))
    for file in files:
        file.unlink()


@pytest.mark.parametrize("seed", [0, 1, 2, 4, 5, 8, 12, 19, 28, 45, 99, 100, 102])
def test_published_sums_are_true_or_a_halt_names_the_strategy(project, seed):
    chance = random.Random(seed)
    strategy, key, with_times = ["append", "replace"][seed % 2], "id" if seed % 3 == 2 else None, chance.random() < 0.6
    feeds, habit = chance.choice([["ab"], ["a", "b"]]), chance.choice(["new", "new", "overwrite", "grow"])
    source = {"series": ["shop", "item"], "frequency": "1d", "aggregate": {"cnt": "sum"}, "key": key, "features": ()}
    declare(project, path="data", **source)
    delivered, held, is_told = set(), {feed: [] for feed in feeds}, False
    for today, sent in exports(chance, happenings(chance), strategy, feeds):
        for file in sorted(project.root.glob("data/*_*.csv")):
            action = chance.choice(["keep", "keep", "archive", "rename", "copy"])
            if action in ("rename", "copy"):
                put(project, f"{today}{file.name}", file.read_text())
            if action in ("archive", "rename"):
                file.unlink()
        if habit == "new" and strategy == "append" and with_times and today == 5:
            merge_into_archive(project)
        for feed, events in sent.items():
            held[feed] = held[feed] + events if habit == "grow" and strategy == "append" else events
            put(project, f"{feed}_{today}.csv" if habit == "new" else f"{feed}.csv", as_text(held[feed], with_times))
            delivered.update(events)
        if not delivered:
            continue
        if halts := take(project).halts:
            assert not (is_told or key), halts
            assert len(halts) == 1
            assert "source.strategy" in halts[0]
            declare(project, path="data", strategy=strategy, **source)
            is_told = True
            assert not take(project).halts
        assert_true(project, delivered, feeds)


def assert_true(project, delivered, feeds):
    truth = Counter()
    for one in delivered:
        truth[one.day, one.shop, one.item] += one.units
    rows = project.ctx().rows.read()
    found = {(row.time.day, row.shop, row.item): row.cnt for row in rows.itertuples()}
    assert found == {cell: truth[cell] for cell in found}
    for feed in feeds:
        days = {one.day for one in delivered if one.shop in feed}
        # A feed's newest day may be held back as cut off.
        assert {cell for cell in truth if cell[1] in feed and cell[0] < max(days)} <= found.keys()
        assert all(min(days) <= day <= max(days) for day, shop, _ in found if shop in feed)
