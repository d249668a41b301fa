"""Times as grid operators, meters and spreadsheets write them. Expected moments come from pandas' own calendar."""

from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

from lastgood.pipeline.source import Source
from lastgood.sources import time_marks, times
from lastgood.sources.cells import Column
from tests.support.deliveries import declare, published, put, take

BERLIN = "Europe/Berlin"


def around_changes(step="1h", zone=BERLIN):
    days = ["2024-03-30", "2024-10-26"] if zone == BERLIN else ["2024-03-09", "2024-11-02"]
    ends = [str(pd.Timestamp(day) + pd.Timedelta("3D")) for day in days]
    first, second = (
        pd.date_range(*span, freq=step, tz=zone, inclusive="left") for span in zip(days, ends, strict=True)
    )
    return first.append(second)


def wall(moments):
    return moments.tz_localize(None)


def ending_at_24(moments, step):
    ends = wall(moments) + pd.Timedelta(step)
    return [f"{start:%d.%m.%Y} {end:%H:%M}".replace("00:00", "24:00") for start, end in zip(moments, ends, strict=True)]


def between(starts, ends, mark):
    return [f"{start}{mark}{end}" for start, end in zip(starts, ends, strict=True)]


def numbered(moments, step):
    return (moments - moments.normalize()) // pd.Timedelta(step) + 1


LAYOUTS = {
    "24:00": lambda t, step: {"time": ending_at_24(t, step)},
    "as the clock shows": lambda t, step: {"Interval End": wall(t + pd.Timedelta(step))},
    "last minute": lambda t, step: {"end_time": wall(t) + pd.Timedelta(step) - pd.Timedelta("1min")},
    "end with offset": lambda t, step: {"period_end": t + pd.Timedelta(step)},
    "start and end": lambda t, step: {"end": wall(t + pd.Timedelta(step)), "start": wall(t)},
    "interval": lambda t, step: {"MTU": between(wall(t), wall(t) + pd.Timedelta(step), " - ")},
    "abbreviations": lambda t, step: {
        "MTU": between(*(one.strftime("%d/%m/%Y %H:%M (%Z)") for one in (t, t + pd.Timedelta(step))), " - ")
    },
    "hours apart": lambda t, step: {
        "day": t.date,
        "hours": between(t.strftime("%H:%M"), (wall(t) + pd.Timedelta(step)).strftime("%H:%M"), "-"),
    },
    "numbered": lambda t, step: {"date": t.date, "period": numbered(t, step)},
    "digits": lambda t, step: {"stamp": t.strftime("%Y%m%d%H" if step == "1h" else "%Y%m%d%H%M")},
    "serial": lambda t, step: {"Date": np.round((wall(t) - pd.Timestamp("1899-12-30")) / pd.Timedelta("1D"), 4)},
    "parts": lambda t, step: {"year": t.year, "month": t.month, "day": t.day, "hour": t.hour, "minute": t.minute},
    "utc": lambda t, step: {"Time (UTC)": wall(t.tz_convert("UTC"))},
}


@pytest.mark.parametrize(
    ("layout", "step"), [*((name, "15min") for name in LAYOUTS), ("numbered", "1h"), ("digits", "1h")]
)
def test_init_and_ingest_store_each_row_at_its_start(project, layout, step):
    moments = around_changes(step)
    project.deliver(pd.DataFrame(LAYOUTS[layout](moments, step)).assign(load=np.arange(len(moments)) + 0.5))
    proposal = project.json("init", "data/rides.csv", "--target", "load", "--timezone", BERLIN)
    assert (proposal["frequency"], proposal["series"], proposal["features"]) == (step, None, [])
    assert take(project, "rides").halts == []
    assert list(project.ctx("rides").rows.read().sort_values("load")["time"]) == list(moments)


def test_hour_ending_needs_no_setting_and_its_dst_flag_holds_in_any_order(project):
    moments = around_changes(zone="America/Chicago")
    cells = [f"{t:%m/%d/%Y} {t.hour + 1:02}:00{' DST' * t.to_pydatetime().fold}" for t in moments]
    project.deliver(pd.DataFrame({"Hour Ending": cells, "cnt": range(len(cells))})[::-1])
    declare(project, time="Hour Ending", time_format="%m/%d/%Y %H:%M", timezone="America/Chicago", features=[])
    assert take(project).halts == []
    assert list(published(project).sort_values("cnt")["time"]) == list(moments)


@pytest.mark.parametrize("rows", ["1,5\n2,6\n3,0\n4,7\n", "1,5\n2,\n3,6\n4,7\n", "1,5\n3,6\n4,7\n"])
def test_springs_placeholder_may_be_either_of_the_hours_that_end_at_the_change(project, rows):
    put(project, "rides.csv", "day,hour,cnt\n" + "".join(f"2024-03-31,{row}\n" for row in rows.split()))
    declare(project, time=["day", "hour"], time_marks="end", frequency="1h", timezone=BERLIN, features=[])
    assert take(project).halts == []
    frame = published(project)
    assert dict(zip(frame["time"].dt.hour, frame["cnt"], strict=True)) == {0: 5, 1: 6, 3: 7}


def test_an_empty_or_zero_row_in_the_skipped_hour_is_dropped_with_a_warning(project):
    put(
        project,
        "rides.csv",
        "time,cnt\n2023-03-26 02:00,\n2023-03-26 03:00,4\n2024-03-31 02:00,0\n2024-03-31 03:00,0\n",
    )
    declare(project, timezone=BERLIN, features=[])
    done = take(project)
    assert (done.halts, list(published(project)["cnt"])) == ([], [4, 0])
    assert "line 2, column time: '2023-03-26 02:00' never came" in done.warnings[0]


def test_a_period_beyond_the_end_of_its_day_is_named(project):
    put(project, "rides.csv", "date,Settlement Period,cnt\n2024-03-31,47,5\n2024-04-01,48,5\n")
    declare(project, time=["date", "Settlement Period"], timezone="Europe/London", features=[])
    assert "'2024-03-31 47' never came in Europe/London: that day has fewer periods" in take(project).halts[0]
    assert list(published(project)["time"]) == [pd.Timestamp("2024-04-01 23:30", tz="Europe/London")]


def test_a_delivery_of_one_row_is_read_as_the_earlier_ones_were(project):
    put(project, "in/a.csv", "time,cnt\n" + "".join(f"2024-01-13 0{hour}:00-0{hour + 1}:00,1\n" for hour in range(4)))
    declare(project, "data/in", features=[])
    take(project)
    put(project, "in/b.csv", "time,cnt\n2024-01-13 04:00-05:00,1\n")
    take(project)
    assert list(published(project)["time"].dt.hour) == [0, 1, 2, 3, 4]


def test_ends_that_do_not_show_their_step_ask_for_it_and_a_new_setting_moves_published_rows(project):
    put(project, "rides.csv", "time,cnt\n2024-01-13 04:00,1\n")
    declare(project, time_marks="end", features=[])
    assert "Set `source.frequency`" in take(project).halts[0]
    for marks, hour in (("start", 4), ("end", 3)):
        declare(project, time_marks=marks, frequency="1h", features=[])
        take(project)
        assert list(published(project)["time"].dt.hour) == [hour]


@pytest.mark.parametrize(
    ("cells", "settings", "start"),
    [
        ({"t": "2024-01-13"}, {"time_marks": "end", "frequency": "1w"}, "2024-01-07"),
        ({"t": "2024-01-13 00:00"}, {"time_marks": "end", "frequency": "1d"}, "2024-01-12"),
        ({"t": "2024-06-30"}, {"time_marks": "end", "frequency": "1q"}, "2024-04-01"),
        ({"t": "Feb 2024"}, {"time_marks": "end", "frequency": "1mo"}, "2024-02-01"),
        ({"t": "2024-01-13 04:00 - 05:00"}, {"time_marks": "end", "frequency": "1h"}, "2024-01-13 04:00"),
        ({"t": "2024-01-15/2024-01-21"}, {}, "2024-01-15"),
        ({"t": "Jan 15, 2024 - Jan 21, 2024"}, {}, "2024-01-15"),
        ({"t": "2024-01-13 04:00-05:00"}, {}, "2024-01-13 10:00"),
        ({"t": "2024-01-13 - 04:00"}, {"time_format": "%Y-%m-%d - %H:%M"}, "2024-01-13 04:00"),
        ({"t": "2024-07-13 04:00"}, {"utc_offset": 1}, "2024-07-13 05:00"),
        ({"t": "2024-07-13 04:00 CET"}, {}, None),
        ({"t": "2024-07-13 04:00 EST"}, {}, None),
        ({"t": "2024011304.0"}, {}, "2024-01-13 04:00"),
        ({"month": "3", "year": "2024"}, {}, "2024-03-01"),
        ({"year": "2024", "quarter": "3"}, {}, "2024-07-01"),
        ({"year": "2024", "week": "9"}, {}, "2024-02-26"),
        ({"day": "45304", "hour": "17"}, {"time_format": "excel"}, "2024-01-13 17:00"),
    ],
    ids=str,
)
def test_single_spellings(cells, settings, start):
    source = Source(path="x", time=list(cells), timezone=BERLIN, **settings)
    parts = {name: Column.of(pa.array([cell])) for name, cell in cells.items()}
    [found] = time_marks.read(parts, source, time_marks.Spelling(), lambda: np.zeros(1, bool)).times.moments
    assert found == (pd.Timestamp(start, tz=ZoneInfo(BERLIN)).value // 1000 if start else times.NEVER)
