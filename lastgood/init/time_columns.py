"""Infers which columns may hold the time, and the settings that they need to be read."""

import re
from typing import Any

from lastgood.errors import UsageError
from lastgood.init.sample import MOSTLY, TIME_NAME, Sample, looks_like_a_date, number_format, share_matching
from lastgood.pipeline.source import HOUR_ENDING, SETTLEMENT_PERIOD, Source
from lastgood.sources import periods, times
from lastgood.sources.summaries import A_TIME

HOUR_NAME = rf"h|hh|hr|hour|hour_?of_?day|(opr|delivery)_?(hr|hour)|stunde|heure|hora|ora|uur|({HOUR_ENDING}).*"
PERIOD_NAME = r"period|interval|slot|half_?hour|quarter_?hour|viertelstunde|(^|_)(sp|tp|hh|isp|ptu|pte|block)$"
DAY_NAME = "day|dy|tag|jour|día|dia|dag|day_?of_?month|date"
END_NAME = (
    rf"{HOUR_ENDING}|(?<![a-z])(end(ing|e)?|bis)(?![a-z])|^to$"
    r"|(interval|period|week|time|date)end(ing)?$|^end(time|date)"
)
PERIOD_SPELLINGS = {
    "years": r"^(19|20)\d\d$",
    "quarters": r"(?i)^(\d{4}[-/ ]?q[1-4]|q[1-4][-/ ]?\d{4})$",
    "months": r"(?i)^(\d{4}[-/ ]?(m\d\d?|[a-z]{3,9})|\d{4}[-/]\d\d|[a-z]{3,9}[-/ ]\d{4})$",
}
PERIODS_IN_A_DAY = (24, 48, 96, 144, 288)


def candidates(sample: Sample, source: Source, besides: list[str]) -> list[list[str]]:
    """The lists of columns that may hold the time: dates, alone and with a time of day or a period's number."""
    names = [name for name in sample.frame if name not in besides]

    def named(pattern: str) -> list[str]:
        return [name for name in names if re.fullmatch(pattern, name)][:1]

    year = named(periods.YEAR_COLUMN)
    filled = [name for name in names if sample.frame[name].notna().mean() >= MOSTLY]
    days = [[name] for name in filled if looks_like_a_date(sample, name) or source.time_format]
    for prefix in (match[1] for name in names if (match := re.fullmatch(f"(|.*_)(?:{periods.YEAR_COLUMN})", name))):
        units = (periods.YEAR_COLUMN, periods.PERIOD_COLUMNS["M"], DAY_NAME)
        parts = [name for unit in units for name in named(f"{re.escape(prefix)}(?:{unit})")]
        if len(parts) == 3 and parts[2] in sample.numbers and sample.frame[parts[2]].max() <= 31:
            days.append(parts)
    hours = [[name] for name in names if re.fullmatch(HOUR_NAME, name) or is_time_of_day(sample, name)]
    hours += [[*hour, *minute] for hour in hours if (minute := named(times.MINUTE_COLUMN))]
    hours += [[name] for name in names if re.search(PERIOD_NAME, name) and _period_minutes(sample, name)]
    found = days + [[*day, *hour] for day in days for hour in hours if hour[0] not in day]
    coarse = [[*year, *part] for pattern in periods.PERIOD_COLUMNS.values() if year and (part := named(pattern))]
    return found + (coarse if source.time_format or not found else [])


def is_time_of_day(sample: Sample, name: str) -> bool:
    return share_matching(sample, name, r"^\d\d?(:\d\d|\pZ?[-\x{2013}]\pZ?\d\d?$|\pZ?[AaPp][Mm]$)") > MOSTLY


def settings_for(sample: Sample, columns: list[str], source: Source) -> dict[str, Any]:
    """Infer the `source` settings (`time`, `time_format` and so on) that parse these columns as the rows' time.

    Times are taken to mark an interval's start, unless a column numbers the day's periods.
    """
    settings: dict[str, Any] = {"time": tuple(columns), "time_marks": "start"}
    last = columns[-1]
    is_numbered = len(columns) > 1 and not re.fullmatch(times.MINUTE_COLUMN, last) and not _is_date_in_parts(columns)
    is_numbered &= not any(re.fullmatch(periods.YEAR_COLUMN, name) for name in columns) or len(columns) > 3
    minutes = _period_minutes(sample, last) if is_numbered and source.time_marks in (None, "period") else None
    # Hours from 1 to 24 are named by their end, unless the long day has 25 or the short day ends at 23.
    if minutes and (minutes < 60 or source.time_marks or _counts_hours(sample, columns)):
        settings |= {"time_marks": "period", "frequency": "1h" if minutes == 60 else f"{minutes}min"}
    alone = len(columns) == 1 or settings["time_marks"] == "period"
    found = number_format(sample, columns[0], is_time=bool(source.time))
    time_format = source.time_format or (found if alone or found == "excel" else None)
    if time_format and len(columns) == 2 and not alone and re.search("%d", time_format):
        time_format += "" if re.search("%[HI]", time_format) else _hour_format(sample, last)
    return settings | {"time_format": time_format}


def _is_date_in_parts(columns: list[str]) -> bool:
    return len(columns) == 3 and bool(re.fullmatch(f"(.*_)?({DAY_NAME})", columns[-1]))


def refuse_mixed_periods(sample: Sample, names: list[str]) -> None:
    """Refuse a column that mixes years, quarters and months, as statistics offices' tables do."""
    for name in names:
        shares = {unit: share_matching(sample, name, spelling) for unit, spelling in PERIOD_SPELLINGS.items()}
        units = [unit for unit, share in shares.items() if share * len(sample.frame) > 1.5]
        if len(units) > 1 and sum(shares.values()) > 0.5:
            raise UsageError(
                f"{sample.spelled(name)} mixes {', '.join(units[:-1])} and {units[-1]}, and a series has one "
                f"frequency. Keep the header and the rows of the {units[-1]}, and take the other rows out."
            )


def _hour_format(sample: Sample, name: str) -> str:
    """The part to append to a date's format, such as " %H:%M", so that it reads this column of hours too."""
    units = {":%M": r"^\d\d?:\d\d", ":%S": r"^\d\d?:\d\d:\d\d", " %p": r"(?i) [ap]m$"}
    found = "".join(unit for unit, pattern in units.items() if share_matching(sample, name, pattern) > MOSTLY)
    return (" %I" if "%p" in found else " %H") + found


def _period_minutes(sample: Sample, name: str) -> int | None:
    """The length of a period in minutes, if the column numbers a day's periods from 1. Else None."""
    if name not in sample.numbers or (values := sample.frame[name].dropna()).min() != 1 or (values % 1).any():
        return None
    if re.search(SETTLEMENT_PERIOD, name) and values.max() <= 50:
        return 30
    fitting = (count for count in PERIODS_IN_A_DAY if count <= values.max() <= count * 25 // 24)
    return next((1440 // count for count in fitting if values.nunique() >= count), None)


def _counts_hours(sample: Sample, columns: list[str]) -> bool:
    *day, hour = columns
    days = sample.frame.groupby(day)[hour].agg(["max", "nunique"]).iloc[1:-1]
    short = days["max"][days["nunique"] == 23]
    return bool((short == 23).all() if len(short) else sample.frame[hour].max() == 25)


def names_ends(sample: Sample, columns: list[str]) -> bool:
    """Whether the times mark the ends of intervals: a column's name says so, or days run to 24:00 without 00:00."""
    if any(re.search(END_NAME, name) for name in columns):
        return True
    cells = times.joined([sample.cells.columns[name] for name in columns])
    if _is_date_in_parts(columns):
        return False
    at_hour = r"(\d[ T]|^\d{{8}}){}(:?00){{0,2}}$".format
    return bool(cells.matching(at_hour("24")).any() and not cells.matching(at_hour("00?")).any())


def named_offset(columns: list[str]) -> str | None:
    """The UTC offset, such as `+01:00`, stated in a column name such as `time_utc` or `time_(utc+1)`. Else None."""
    found = re.search(r"(?<![a-z])(?:utc|gmt)(?:_?([-+])(\d\d?)(?::?(\d\d))?)?(?![a-z])", " ".join(columns))
    return found and f"{found[1] or '+'}{int(found[2] or 0):02}:{found[3] or '00'}"


def why_unread(sample: Sample, besides: list[str]) -> str | None:
    """Say why a column that looks like a time could not be parsed as one. None if no column looks like a time."""
    names = [name for name in sample.frame if name not in besides]
    for name in names:
        share = share_matching(sample, name, A_TIME) if name not in sample.numbers else 0
        if share > 0.3 and sample.frame[name].str.contains(r"\d\D+\d|\d{4}").mean() > 0.3:
            wrong = "some are no real dates" if share > MOSTLY else f"only {share:.0%} of its rows hold one"
            return f"{sample.spelled(name)} looks like a time, but {wrong}"
    for name in names:
        if name in sample.numbers:
            is_like = sample.frame[name].between(19e6, 21e6).mean() + sample.frame[name].between(19e8, 21e8).mean()
        else:
            is_like = share_matching(sample, name, r"\d{4}")
        if re.search(TIME_NAME, name) and is_like > 0.5:
            cell = sample.cells.columns[name].cell(int(sample.frame[name].notna().argmax()))[:40]
            return f"{sample.spelled(name)} looks like a time, but {cell!r} is spelled in an unknown way"
    return None
