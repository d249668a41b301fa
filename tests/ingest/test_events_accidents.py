"""Logs whose files are corrected, merged, rotated, late or missing. No doubt becomes a 0, and no event counts twice."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from lastgood.ingest.events.partial import Summer
from lastgood.steps.ingest import redo, undo
from lastgood.store import packed
from lastgood.store.data import event_sums
from tests.support.deliveries import declare, published, put, take

SUMS = {"frequency": "1d", "aggregate": {"cnt": "sum"}, "series": ["shop", "item"]}


def happenings():
    """January 2024, which starts on a Monday. Each shop sells tea every day, and jam on one in three."""
    random = np.random.default_rng(0)
    rows = [
        (pd.Timestamp(2024, 1, day, 8) + pd.Timedelta(minutes=minute), day, shop, item, random.integers(1, 99))
        for day in range(1, 30)
        for shop in "ab"
        for item, minute in [("tea", at) for at in (0, *random.integers(1, 600, 4), 600)]
        + [("jam", 70)] * (day % 3 == 1)
    ]
    return (
        pd.DataFrame(rows, columns=["time", "day", "shop", "item", "cnt"]).sort_values("time").reset_index(names="id")
    )


EVENTS = happenings()


def on(*days, shop="ab"):
    return EVENTS[EVENTS["day"].isin(days) & EVENTS["shop"].isin(list(shop))]


def send(project, name, *events):
    put(project, name, pd.concat(events).drop(columns="day").to_csv(index=False))


def declare_log(project, **source):
    declare(project, **{"path": "data", "features": (), **SUMS, **source})


def sums(rows):
    return rows.groupby([rows["time"].dt.day, "shop"], observed=True)["cnt"].sum().to_dict()


def found(project):
    return sums(project.ctx().rows.read())


def as_table(events):
    return events.groupby([events["time"].dt.normalize(), "day", "shop", "item"])["cnt"].sum().reset_index()


@pytest.mark.parametrize("kind", ["log", "table"])
def test_a_correction_says_nothing_of_the_days_between_its_own(project, kind):
    shaped = as_table if kind == "table" else pd.DataFrame
    declare_log(project, **({"aggregate": None, "absent": "zero"} if kind == "table" else {"strategy": "replace"}))
    for day in (1, 2, 4, 5):
        send(project, f"{day}.csv", shaped(on(day)))
    take(project)
    send(project, "fix.csv", shaped(on(1, 5, 6)))
    assert not take(project).halts
    assert found(project) == sums(on(1, 2, 4, 5, 6))


@pytest.mark.parametrize("place", [0, 5])
def test_a_stray_old_event_does_not_replace_its_day(project, place):
    declare_log(project, strategy="replace")
    send(project, "1.csv", on(1, 2, 3))
    take(project)
    send(project, "4.csv", on(1).iloc[[place]], on(4))
    assert "part of a day" in take(project).halts[0]
    assert found(project) == sums(on(1, 2, 3, 4))
    send(project, "whole.csv", on(1))
    assert not take(project).halts
    assert found(project) == sums(on(1, 2, 3, 4))


def test_a_lowered_sum_is_counted_without_a_model(project):
    project.pipeline(source={"path": "data", "time": "time", "strategy": "replace", **SUMS}, model=None)
    project.add_empty_store()
    send(project, "1.csv", on(2, 3))
    take(project)
    send(project, "fix.csv", on(2, shop="a").iloc[:2])
    result = take(project)
    assert result.replaced == 1
    assert "--undo" in result.warnings[0]


@pytest.mark.parametrize("strategy", [None, "append"])
@pytest.mark.parametrize(("shops", "removed_first"), [(["ab"], True), (["a", "b"], True), (["ab"], False)])
def test_files_that_are_merged_into_an_archive_count_once(project, strategy, shops, removed_first):
    declare_log(project, strategy=strategy, series=None if strategy else "shop")
    parts = {f"{day}{shop}.csv": on(day, shop=shop) for day in (1, 2, 3) for shop in shops}
    for name, events in parts.items():
        send(project, name, events)
    take(project)
    send(project, "archive/jan.csv", *parts.values())
    send(project, "4.csv", on(4))
    expected = on(1, 2, 3, 4)["cnt"].sum()
    if not removed_first:
        assert take(project).halts
        assert project.ctx().rows.read()["cnt"].sum() == expected
    for name in parts:
        (project.root / "data" / name).unlink()
    assert not take(project).halts
    assert project.ctx().rows.read()["cnt"].sum() == expected
    undo(project.ctx())
    assert project.ctx().rows.read()["cnt"].sum() == on(1, 2, 3)["cnt"].sum()


def test_an_archive_of_several_blocks_counts_once(project):
    declare_log(project, strategy="append")
    days = {day: pd.concat([on(day)] * 300) for day in (2, 3, 5)}
    for day, events in days.items():
        send(project, f"{day}.csv", events)
    take(project)
    for day in days:
        (project.root / f"data/{day}.csv").unlink()
    send(project, "archive.csv", *days.values())
    assert not take(project).halts
    assert found(project) == sums(pd.concat(days.values()))


@pytest.mark.parametrize("strategy", [None, "append"])
def test_a_file_that_is_completed_moved_and_started_afresh_counts_once(project, strategy):
    declare_log(project, strategy=strategy)
    send(project, "current.csv", on(1).iloc[:7])
    take(project)
    send(project, "archive/1.csv", on(1))
    send(project, "current.csv", on(2))
    assert not take(project).halts
    assert found(project) == sums(on(1, 2))


@pytest.mark.parametrize("source", [{}, {"strategy": "append"}, {"key": "id"}])
def test_a_file_that_loses_most_of_its_events_halts_until_it_may_replace(project, source):
    declare_log(project, **source)
    send(project, "2.csv", on(2))
    take(project)
    fewer = on(2).groupby("shop").nth([0, 3])
    send(project, "2.csv", fewer)
    assert "`replace`" in take(project).halts[0]
    assert found(project) == sums(on(2))
    declare_log(project, **source | {"strategy": "replace"})
    send(project, "3.csv", on(3))
    assert not take(project).halts
    assert found(project) == sums(pd.concat([fewer, on(3)]))


@pytest.mark.parametrize("kind", ["log", "table"])
def test_a_shop_that_is_late_after_a_shared_history_is_not_zero(project, kind):
    shaped = as_table if kind == "table" else pd.DataFrame
    declare_log(project, **({"aggregate": None, "absent": "zero"} if kind == "table" else {}))
    send(project, "0.csv", shaped(on(*range(1, 11))))
    for day in (11, 12, 13):
        send(project, f"a{day}.csv", shaped(on(day, shop="a")))
    take(project)
    expected = sums(on(*range(1, 11))) | sums(on(11, 12, 13, shop="a"))
    assert found(project) == expected
    send(project, "b13.csv", shaped(on(13, shop="b")))
    take(project)
    assert found(project) == expected | sums(on(13))


@pytest.mark.parametrize(("history", "series"), [(2, ["shop", "item"]), (4, "shop"), (10, ["shop", "item"])])
def test_a_late_shop_in_a_shared_file_has_no_rows_until_its_events_come_or_absent_says_zero(project, history, series):
    declare_log(project, series=series)
    early, late, back = range(1, history + 1), (history + 1, history + 2), history + 3
    send(project, "log.csv", on(*early), on(*late, shop="a"))
    take(project)
    expected = sums(on(*early)) | sums(on(*late, shop="a"))
    assert found(project) == expected
    send(project, "back.csv", on(back))
    assert not take(project).halts
    assert found(project) == expected | sums(on(back))
    declare_log(project, series=series, absent="zero")
    take(project)
    assert [found(project)[day, "b"] for day in late] == [0, 0]


def test_a_holiday_and_the_gaps_of_a_series_that_often_has_them_are_zero(project):
    declare_log(project, series="shop")
    open_days = set(range(1, 30)) - {20}
    send(project, "log.csv", on(*open_days, shop="a"), on(1, 3, 4, 7, 12, 13, 18, 23, 24, 29, shop="b"))
    take(project)
    # Nothing tells the first gap from a late delivery.
    assert found(project).keys() == {(day, shop) for day in range(1, 30) for shop in "ab"} - {(2, "b")}


def test_an_archive_of_two_shops_files_does_not_make_the_late_one_zero(project):
    declare_log(project, strategy="append")
    parts = {"a.csv": on(1, 2, 3, shop="a"), "b.csv": on(1, shop="b").iloc[[0, -1]]}
    for name, events in parts.items():
        send(project, name, events)
    take(project)
    for name in parts:
        (project.root / "data" / name).unlink()
    send(project, "archive.csv", pd.concat(parts.values()).sort_values("time"))
    assert not take(project).halts
    assert found(project) == sums(pd.concat(parts.values()))


@pytest.mark.parametrize("kind", ["log", "table"])
def test_a_slow_series_whose_files_come_only_with_events_is_zero_between_them_once_that_is_said(project, kind):
    shaped, days = as_table if kind == "table" else pd.DataFrame, (1, 3, 4, 9, 12, 13, 18, 21)
    events = on(*days, shop="a").groupby("day").head(1)
    for day, own in events.groupby("day"):
        send(project, f"{day:02}.csv", shaped(own))
    if kind == "log":
        declare_log(project)
        [halt] = take(project).halts
        assert "2024-01-02" in halt
        assert "source.absent: zero" in halt
    declare_log(project, absent="zero", **({"aggregate": None} if kind == "table" else {}))
    assert not take(project).halts
    assert found(project) == {(day, "a"): 0 for day in range(1, 22)} | sums(events)


def test_a_rolling_export_of_several_series_that_is_cut_within_a_day_keeps_its_sums(project):
    declare_log(project, strategy="append")
    for events in (on(1, 2, 3), on(1, 2, 3, 4)[1:], on(1, 2, 3, 4, 5)[1:]):
        send(project, "recent.csv", events)
        assert not take(project).halts
    assert found(project) == sums(on(1, 2, 3, 4, 5))


def test_a_corrected_file_of_one_date_is_not_appended_to_itself(project):
    declare_log(project, strategy="append", series="shop")
    events = on(2, shop="a").assign(time="2024-01-02")
    send(project, "2.csv", events)
    take(project)
    send(project, "2.csv", events.assign(cnt=events["cnt"] + 1))
    assert "count twice" in take(project).halts[0]
    assert found(project) == sums(on(2, shop="a"))


@pytest.mark.parametrize("fault", ["bad event", "overlap"])
def test_removing_a_halted_file_forgets_only_its_halted_days(project, fault):
    declare_log(project)
    events, expected = on(1, 2, 3).astype({"cnt": object}), sums(on(1, 3, 4))
    if fault == "overlap":
        send(project, "2.csv", on(2).iloc[1:-1])
        expected |= sums(on(2).iloc[1:-1])
        take(project)
    else:
        events.loc[on(2).index[0], "cnt"] = "x"
    send(project, "halted.csv", events)
    assert take(project).halts
    (project.root / "data/halted.csv").unlink()
    send(project, "4.csv", on(4))
    result = take(project)
    assert not result.halts
    assert "events for 2024-01-02 do not count" in " ".join(result.warnings)
    assert found(project) == expected
    if fault == "bad event":
        send(project, "mended.csv", on(1, 2, 3))
        assert not take(project).halts
        assert found(project) == sums(on(1, 2, 3, 4))


def test_a_days_correction_to_a_week_that_is_stored_as_one_sum_is_told_what_to_send(project):
    declare_log(project, frequency="1w", strategy="replace")
    send(project, "jan.csv", on(*range(1, 22)))
    take(project)
    ctx = project.ctx()
    summer, ([stored], _) = Summer(ctx.pipeline), event_sums.load(ctx.store, ctx.name)
    weeks = summer.as_cells(summer.by_period(packed.unpack([stored.content], summer.schema)))
    event_sums.save(ctx.store, ctx.name, [stored], [replace(stored, content=packed.pack(weeks), revision=0)], 1)
    send(project, "fix.csv", on(10).assign(cnt=1))
    assert (
        "Overwrite data/fix.csv with all events of its series from 2024-01-08 to 2024-01-14" in take(project).halts[0]
    )
    send(project, "fix.csv", on(8, 9), on(10).assign(cnt=1), on(11, 12, 13, 14))
    assert not take(project).halts
    assert found(project)[8, "a"] == on(8, 9, 11, 12, 13, 14, shop="a")["cnt"].sum() + len(on(10, shop="a"))


def test_a_week_that_lacks_daily_files_is_not_published_and_closed_sundays_are_not_missed(project):
    declare_log(project, frequency="1w", strategy="replace")
    for day in set(range(1, 23)) - {7, 14, 21, 10}:
        send(project, f"{day:02}.csv", on(day))
    [halt] = take(project).halts
    assert "2024-01-10" in halt
    weeks = {
        (first, shop): on(*range(first, first + 6), shop=shop)["cnt"].sum() for first in (1, 8, 15) for shop in "ab"
    }
    assert {key: value for key, value in found(project).items() if key[0] < 22} == {
        key: value for key, value in weeks.items() if key[0] != 8
    }
    send(project, "10.csv", on(10))
    send(project, "again.csv", on(2))
    assert not take(project).halts
    assert found(project).items() >= weeks.items()


def test_a_joins_missing_files_and_overlaps_name_its_own_settings(project):
    join = {"path": "data/log/", "time": "time", "on": ["shop"], "aggregate": {"n": "count"}, "windows": "7d"}
    put(project, "rides.csv", "time,shop,cnt\n2024-01-15,a,1\n")
    declare(project, series="shop", features=["o_n_7d"], join={"o": join})
    for day in (*range(1, 11), 13, 14):
        send(project, f"log/{day:02}.csv", on(day))
    [halt] = take(project).halts
    assert "2024-01-11" in halt
    assert "source.join.o.absent" in halt
    declare(project, series="shop", features=["o_n_7d"], join={"o": join | {"absent": "zero"}})
    send(project, "log/more.csv", on(3).iloc[4:6])
    [halt] = take(project).halts
    assert "source.join.o.strategy" in halt


def test_an_undone_day_of_a_growing_log_is_not_zero(project):
    declare_log(project)
    for last in (20, 21):
        send(project, "log.csv", on(*range(1, last + 1)))
        take(project)
    undo(project.ctx())
    send(project, "log.csv", on(*range(1, 23)))
    assert not take(project).halts
    assert found(project) == sums(on(*range(1, 21), 22))


def test_an_undone_day_that_is_partly_corrected_halts_until_it_is_redone(project):
    declare_log(project, absent="zero")
    send(project, "old.csv", on(*range(1, 22)))
    take(project)
    send(project, "day.csv", on(22, shop="a"), on(22, shop="b").assign(cnt=900))
    take(project)
    undo(project.ctx())
    send(project, "day.csv", on(22))
    send(project, "next.csv", on(23))
    [halt] = take(project).halts
    assert "day.csv has changed on 2024-01-22" in halt
    assert found(project) == sums(on(*range(1, 22), 23))
    assert not redo(project.ctx()).halts
    assert found(project) == sums(on(*range(1, 24)))


@pytest.mark.parametrize("strategy", [None, "append"])
def test_a_file_whose_date_is_corrected_counts_once(project, strategy):
    declare_log(project, strategy=strategy)
    send(project, "old.csv", on(*range(1, 22)))
    for events in (on(22).assign(time=on(22)["time"] - pd.Timedelta(days=10)), on(22)):
        take(project)
        send(project, "day.csv", events)
    if strategy:  # Without one, the overlap had kept the wrong date out.
        [halt] = take(project).halts
        assert "still count in the sums for 2024-01-12" in halt
        declare_log(project, strategy=strategy, trimmed="drop")
    assert not take(project).halts
    assert found(project) == sums(on(*range(1, 23)))


def test_a_week_in_which_the_log_begins_has_no_row_until_its_first_days_come(project):
    declare_log(project, frequency="1w")
    for name, days, first_week in (("late.csv", range(4, 30), 8), ("early.csv", range(1, 4), 1)):
        send(project, name, on(*days))
        assert not take(project).halts
        assert published(project)["time"].min().day == first_week


def test_a_late_event_does_not_make_the_rest_of_an_undone_day_zero(project):
    declare_log(project, absent="zero", strategy="append")
    for name, events in (("old.csv", on(*range(1, 21))), ("day.csv", on(21))):
        send(project, name, events)
        take(project)
    undo(project.ctx())
    late = on(21, shop="a").head(1).assign(cnt=7)
    send(project, "late.csv", late)
    send(project, "next.csv", on(22))
    take(project)
    assert found(project) == sums(pd.concat([on(*range(1, 21), 22), late]))


def test_a_week_that_lacks_an_undone_day_names_the_undo(project):
    declare_log(project, frequency="1w")
    for last in (24, 28):
        send(project, "log.csv", on(*range(1, last + 1)))
        take(project)
    undo(project.ctx())
    send(project, "log.csv", on(*range(1, 30)))
    [halt] = take(project).halts
    assert "`ingest --undo` took back the events of 2024-01-25 and 3 more" in halt


@pytest.mark.parametrize("was_sound", [True, False])
def test_a_day_with_a_bad_event_is_not_published_short_when_its_file_is_overwritten(project, was_sound):
    declare_log(project, strategy="append")
    for events in [on(*range(1, 21)), *[on(21)] * was_sound]:
        send(project, "today.csv", events)
        take(project)
    send(project, "today.csv", on(21).iloc[:-1], on(21).iloc[-1:].assign(cnt="see note"))
    assert "see note" in take(project).halts[0]
    send(project, "today.csv", on(22))
    take(project)
    assert found(project) == sums(on(*range(1, 21), *[21] * was_sound, 22))


@pytest.mark.parametrize("spellings", ["merge", "keep"])
def test_a_respelled_shop_halts_a_log_until_spellings_is_set(project, spellings):
    declare_log(project, series="shop", strategy="append")
    send(project, "1.csv", on(1, 2), on(3).iloc[:1])
    take(project)
    respelled = on(3, 4).iloc[1:].replace({"shop": {"a": "A"}})
    send(project, "2.csv", respelled)
    assert "source.spellings" in take(project).halts[0]
    declare_log(project, series="shop", strategy="append", spellings=spellings)
    assert not take(project).halts
    events = on(1, 2, 3, 4) if spellings == "merge" else pd.concat([on(1, 2), on(3).iloc[:1], respelled])
    assert {key: total for key, total in found(project).items() if total} == sums(events)
