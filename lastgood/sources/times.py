"""Dates and times as people spell them. Nothing is guessed: a date that reads two ways needs evidence or a format."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from dateutil.parser import parserinfo

from lastgood.errors import UsageError
from lastgood.sources import intervals, periods
from lastgood.sources.cells import Column, UnreadableError
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import day_number

SECOND = 10**6
DAY = 86_400 * SECOND
EXCEL_1970 = 25_569
NEVER = np.iinfo(np.int64).min
"""NaT, as a number."""

_PART = r"(?:\d{1,4}(?:st|nd|rd|th)?|[a-z]{3,9})"
SPELLING = (
    r"(?i)^(?:(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*\.?,? )?"
    rf"(?P<date>\d{{8}}|{_PART}[-/., ]+{_PART}[-/., ]+(?:\d{{4}}|\d\d?))\.?"
    r"(?:(?:,? +(?:at )?|[T_])(?P<hour>\d\d?)(?:[:.h]?(?P<minute>\d\d)(?:[:.]?(?P<second>\d\d(?:[.,]\d+)?))?)?"
    r"\pZ?(?P<half>[ap]\.?m\.?)?)?"
    r" ?(?P<utc>Z|UTC|GMT)?(?:(?P<sign>[-+])(?P<hours>[01]?\d)(?::?(?P<minutes>[0-5]\d))?)?$"
)
# A date and its hour, minute or second in digits alone. Ten digits that start with 1 are seconds since 1970.
COMPACT = r"^(?:(20\d{6})(\d\d)|((?:19|20)\d{6}):?(\d{4}|\d{6}))$"
# A flag for autumn's repeated hour, or the zone's abbreviation.
SUFFIX = r"^(?P<time>.*\d(?::\d\d|[ T]\d\d?)(?: ?[AaPp][Mm])?) ?\(?(?P<suffix>[*X]|[A-Z]{1,3}T)\)?$"
END_OF_DAY = r"([ T]|^\d{8})24((?::?00){0,2})$"
MINUTE_COLUMN = "minute|min"
ISO_TIME = r"^(19|20)\d\d-\d\d-\d\d[ T]\d\d:\d\d:\d\d(\.\d{1,6})?Z?$"
"""How programs and typed columns spell a time. Arrow reads it many times faster than any spelling is parsed."""
AS_FLOAT = r"^(\d{6,14})\.0( .*)?$"
FLAGS = ["DST", "*", "X"]
MONTHS = parserinfo()


class AmbiguousError(UnreadableError):
    """A spelling reads two ways. Rows that come later may still settle it."""

    formats: tuple[str, ...] = ()
    """For a date, the values of `source.time_format` that read it with the day first and with the month first."""


@dataclass(frozen=True)
class WallClock:
    """The parsed wall-clock time of each distinct cell, in microseconds, before it is placed in a zone."""

    clock: Ints
    offset: Ints
    """The offset from UTC, where the cell gives one."""
    is_flagged: Mask
    """Whether the cell is marked as the second occurrence of autumn's repeated hour."""
    is_start: Mask
    """Whether the cell spells out an interval, of which `clock` is the start."""
    order: str | None = None
    unspaced_intervals: bool = False

    @classmethod
    def of(cls, clock: Ints, order: str | None = None) -> "WallClock":
        return cls(clock, np.full(len(clock), NEVER), np.zeros(len(clock), bool), np.zeros(len(clock), bool), order)


@dataclass(frozen=True)
class Times:
    """The parsed times of a column's distinct cells: microseconds since 1970 in UTC, and local days since 1970."""

    moments: Ints
    days: Ints
    repeats: Ints
    """In autumn's repeated hour, the seconds from the first occurrence to the second."""
    skipped: Mask
    """Wall-clock times that spring's change leaves out."""
    order: str | None


def joined(parts: list[Column]) -> Column:
    """Join date and time columns into one text column, with a space between. A date loses a trailing midnight, an hour
    such as 5.0 or HE5 becomes 5, and a blank in any but the first column becomes "(empty)"."""
    whole = parts[0]
    for part in parts[1:]:
        codes, pairs = pd.factorize(whole.codes.astype(np.int64) * len(part.values) + part.codes)
        # Spreadsheets and databases give a date as its midnight, and an hour as 5.0.
        left = pc.replace_substring_regex(whole.values, r"[ T]0?0:00(:00(\.0+)?)?( AM)?$", "")
        right = pc.replace_substring_regex(part.values, r"^(\d+)[.,]0$|^HE ?(\d+)$", r"\1\2")
        right = pc.if_else(part.blank, "(empty)", right)
        both = left.take(pairs // len(part.values)), right.take(pairs % len(part.values))
        whole = Column(pc.binary_join_element_wise(*both, " "), codes)
    return whole


def looks_like_one(cell: str) -> bool:
    return bool(pc.match_substring_regex(cell, f"{SPELLING}|{periods.SPELLING}").as_py())


def parse(column: Column, zone: ZoneInfo, time_format: str | None = None, order: str | None = None) -> Times:
    """Parse a column's distinct cells as times in the zone. `order` is earlier rows' date order, such as "dmy"."""
    return localize(wall_clock(column.values, zone, time_format, order), zone)


def wall_clock(
    cells: pa.Array, zone: ZoneInfo, time_format: str | None, order: str | None, unspaced_intervals: bool = False
) -> WallClock:
    if pa.types.is_timestamp(cells.type):
        return replace(WallClock.of(cells.cast(pa.int64()).to_numpy(), order), offset=np.zeros(len(cells), np.int64))
    if not time_format and len(cells) and pc.match_substring_regex(cells, ISO_TIME).true_count == len(cells):
        is_utc, no = cells[0].as_py().endswith("Z"), np.zeros(len(cells), bool)
        with suppress(pa.ArrowInvalid):  # As when only some end in Z.
            clock = np.array(cells.cast(pa.timestamp("us", "UTC" if is_utc else None)).cast(pa.int64()))
            return WallClock(clock, np.full(len(cells), 0 if is_utc else NEVER), no, no, order, unspaced_intervals)
    # A column of numbers with an empty cell is often saved as floats.
    if pc.match_substring_regex(cells, AS_FLOAT).true_count and "%f" not in (time_format or ""):
        cells = pc.replace_substring_regex(cells, AS_FLOAT, r"\1\2")
    clock, offset = np.full(len(cells), NEVER), np.full(len(cells), NEVER)
    if time_format:
        clock = _formatted(cells, time_format)
        offset[:] = 0 if re.search("%[zZ]", time_format) else NEVER
    # What the format reads as it stands has no end or suffix to take off.
    starts, unspaced_intervals = intervals.starts(pc.if_else(clock == NEVER, cells, ""), unspaced_intervals)
    is_start = (clock == NEVER) & np.asarray(pc.not_equal(starts, cells))
    values, is_flagged, named_offset = _without_suffix(starts, zone)
    if time_format and (rest := clock == NEVER).any():
        clock[rest] = _formatted(values.filter(rest), time_format)
    if (rest := clock == NEVER).any():
        unread = values.filter(rest) if time_format else periods.as_first_days(values)
        if pc.match_substring_regex(unread, COMPACT).true_count:
            unread = pc.replace_substring_regex(unread, COMPACT, r"\1\3T\2\4")
        clock[rest], offset[rest], order = _spelled(unread, order, ask=not time_format)
    # Beyond these years pandas cannot place a wall-clock time. They are refused later, as mistyped.
    known = (clock > -250 * 365 * DAY) & (clock < 7000 * 365 * DAY)
    if (named := known & (named_offset != NEVER)).any():
        # CET in July may mean summer time or not, so an abbreviation counts only while it is in force.
        offset[named] = named_offset[named]
        known[named] = local_clock(clock[named] - offset[named], zone) == clock[named]
    return WallClock(np.where(known, clock, NEVER), offset, is_flagged, is_start, order, unspaced_intervals)


def localize(wall: WallClock, zone: ZoneInfo) -> Times:
    known = wall.clock != NEVER
    clock = np.where(known, wall.clock, 0)
    index = pd.DatetimeIndex(clock.astype("datetime64[us]"))
    first, second = (
        index.tz_localize(zone, ambiguous=np.full(len(index), summer), nonexistent="shift_forward").asi8
        for summer in (True, False)
    )
    naive = known & (wall.offset == NEVER)
    moments = np.where(naive, np.minimum(first, second), clock - np.where(wall.offset == NEVER, 0, wall.offset))
    repeats = np.where(naive, np.abs(second - first) // SECOND, 0)
    # Where other hours have it too, "DST" stands for summer time, and the order of the rows decides.
    if (repeats[wall.is_flagged] > 0).all():
        moments, repeats = moments + wall.is_flagged * repeats * SECOND, np.where(wall.is_flagged, 0, repeats)
    local = local_clock(moments, zone)
    return Times(
        moments=np.where(known, moments, NEVER),
        days=np.where(known, local // DAY, NEVER),
        repeats=repeats,
        skipped=naive & (local != clock) & (clock % DAY != 0),
        order=wall.order,
    )


def local_clock(moments: Ints, zone: ZoneInfo) -> Ints:
    return np.array(
        pd.DatetimeIndex(moments.astype("datetime64[us]"), tz="UTC").tz_convert(zone).tz_localize(None).asi8
    )


def _without_suffix(values: pa.Array, zone: ZoneInfo) -> tuple[pa.Array, Mask, Ints]:
    """Strip a trailing zone abbreviation, or a flag for autumn's repeated hour (DST, * or X), from times as text.
    Return the text, a mask of those flagged, and each abbreviation's UTC offset in microseconds (NaT if none)."""
    offset = np.full(len(values), NEVER)
    if not pc.match_substring_regex(values, SUFFIX).true_count:
        return values, np.zeros(len(values), bool), offset
    bare, suffix = (part.fill_null("") for part in pc.extract_regex(values, SUFFIX).flatten())
    for month in (1, 7):
        moment = datetime(datetime.now(UTC).year, month, 1, tzinfo=zone)
        if moment.tzname() != "GMT":
            offset[np.asarray(pc.equal(suffix, moment.tzname()))] = pd.Timedelta(moment.utcoffset() or 0).value // 1000
    is_flagged = np.asarray(pc.is_in(suffix, pa.array(FLAGS)))
    return pc.if_else(is_flagged | (offset != NEVER), bare, values), is_flagged, offset


def _formatted(values: pa.Array, time_format: str) -> Ints:
    if time_format == "excel":
        return _from_serials(values)
    # strptime knows no 24:00.
    is_24 = pc.match_substring_regex(values, END_OF_DAY if "%H" in time_format else "^$")
    clock = _strptime(values, time_format)
    if (late := np.asarray(is_24) & (clock == NEVER)).any():
        midnight = _strptime(pc.replace_substring_regex(values.filter(late), END_OF_DAY, r"\100\2"), time_format)
        clock[late] = np.where((midnight == NEVER) | (midnight % DAY != 0), NEVER, midnight + DAY)
    return clock


def _strptime(values: pa.Array, time_format: str) -> Ints:
    try:
        parsed = pd.to_datetime(values.to_pylist(), format=time_format, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise UsageError(f"`source.time_format` is not a format such as %d/%m/%Y %H:%M ({error}).") from None
    return np.array(parsed.as_unit("us").asi8)


def _from_serials(values: pa.Array) -> Ints:
    """Convert Excel's serial dates, with any time of day, to microseconds since 1970. They are rounded to the minute if
    the most precise has three or four decimals, and otherwise to the second."""
    found = pc.extract_regex(
        values, r"^(?P<d>\d{1,6}(?:[.,]\d+)?)(?: (?P<h>[01]?\d|2[0-4])(?::(?P<m>[0-5]\d)(?::00)?)?)?$"
    )
    serials, *parts = (pc.replace_substring(part, ",", ".") for part in found.flatten())
    three, five = (pc.match_substring_regex(serials, rf"\.\d{{{count}}}").true_count for count in (3, 5))
    unit = 60 if three and not five else 1
    days, hours, minutes = (
        pc.utf8_lpad(part, 1, "0").cast(pa.float64()).to_numpy(zero_copy_only=False) for part in (serials, *parts)
    )
    seconds = np.round((days - EXCEL_1970) * 86_400 / unit) * unit + hours * 3600 + minutes * 60
    return np.where(np.isnan(seconds), NEVER, np.nan_to_num(seconds).astype(np.int64) * SECOND)


def _spelled(values: pa.Array, order: str | None, ask: bool) -> tuple[Ints, Ints, str | None]:
    """Parse times as text into wall-clock microseconds, any UTC offsets, and the date order, such as "dmy". With `ask`,
    the order is inferred, and AmbiguousError raised if it cannot be. Without, dates that need one stay unparsed."""
    found = pc.extract_regex(values, SPELLING)
    part = {field.name: array.fill_null("") for field, array in zip(found.type, found.flatten(), strict=True)}
    given = {name: np.asarray(pc.not_equal(array, "")) for name, array in part.items()}
    hour, minute, second, hours, minutes = (
        pc.if_else(given[name], pc.replace_substring(part[name], ",", "."), "0").cast(pa.float64()).to_numpy()
        for name in ("hour", "minute", "second", "hours", "minutes")
    )
    sound = (minute < 60) & (second < 60) & (hour * 3600 + minute * 60 + second <= 86_400)
    sound &= (~given["half"] | (hour <= 12)) & (given["hour"] | ~given["sign"])
    afternoon = np.asarray(pc.starts_with(part["half"], "p", ignore_case=True))
    hour = np.where(given["half"], hour % 12 + 12 * afternoon, hour)
    dates = Column.of(part["date"])
    units = {"hour": " %I" if given["half"].any() else " %H", "minute": ":%M", "second": ":%S", "half": " %p"}
    time_of_day = "".join(unit for name, unit in units.items() if given[name].any())
    days, order = _days(dates.values.to_pylist(), order, ask, time_of_day)
    sound &= days[dates.codes] != NEVER
    within_day = np.round((hour * 3600 + minute * 60 + second) * SECOND).astype(np.int64)
    clock = np.where(sound, np.where(sound, days[dates.codes], 0) * DAY + within_day, NEVER)
    east = np.where(np.asarray(pc.equal(part["sign"], "-")), -1, 1) * (hours * 60 + minutes).astype(np.int64)
    offset = np.where(given["utc"] | given["sign"], east * 60 * SECOND, NEVER)
    for digits, unit in ((r"^1\d{9}$", SECOND), (r"^1\d{12}$", 1000)):
        since_1970 = np.asarray(pc.match_substring_regex(values, digits))
        clock[since_1970], offset[since_1970] = values.filter(since_1970).cast(pa.int64()).to_numpy() * unit, 0
    return clock, offset, order


def _days(spellings: list[str], order: str | None, ask: bool, time_of_day: str) -> tuple[Ints, str | None]:
    readings = [_readings(spelling) for spelling in spellings]
    votes = Counter(next(iter(ways)) for ways in readings if len(ways) == 1 and "any" not in ways)
    leaders = votes.most_common(2)
    if ask and leaders and (len(leaders) == 1 or leaders[0][1] > leaders[1][1]):
        # One stray date must not overturn an order that the other dates fit and earlier rows have settled.
        fitting = sum(order in ways for ways in readings)
        order = order if leaders[0][1] == 1 and fitting > 1 else leaders[0][0]
    days = np.full(len(spellings), NEVER)
    for position, ways in enumerate(readings):
        chosen = ways.get("any", ways.get(order or "")) if ask else ways.get("any")
        if chosen is None and ask and not order and ways:
            if len(choices := sorted(set(ways.values()))) > 1:
                raise _question(spellings[position], choices, time_of_day)
            chosen = choices[0]
        if chosen is not None:
            days[position] = day_number(chosen)
    return days, order


def _question(spelling: str, choices: list[date], time_of_day: str) -> AmbiguousError:
    first, second = (f"{day.day} {day:%B %Y}" for day in choices[:2])
    shape = re.sub(r"\d+", "{}", spelling) + time_of_day
    year = "%Y" if re.search(r"\d{4}", spelling) else "%y"
    day_first, month_first = shape.format("%d", "%m", year), shape.format("%m", "%d", year)
    error = AmbiguousError(
        f"has the date {spelling}, which may be {first} or {second}. "
        f'Set `source.time_format`, such as "{day_first}" for the day first or "{month_first}" for the month.'
    )
    error.formats = (day_first, month_first)
    return error


@lru_cache(maxsize=50_000)
def _readings(spelling: str) -> dict[str, date]:
    """The possible dates of a spelling, by order such as "dmy", or under "any" if the spelling leaves no choice."""
    parts = re.findall(r"\d+|[a-z]{3,}", spelling.lower())
    if len(parts) == 1:
        parts = [spelling[:4], spelling[4:6], spelling[6:]]
    if len(parts) != 3:
        return {}
    if len(parts[0]) == 4 and parts[0].isdigit():
        orders = {"any": "ymd"}
    elif not (parts[0] + parts[1]).isdigit():
        orders = {"any": "dmy" if parts[0].isdigit() else "mdy"}
    else:
        orders = {"dmy": "dmy", "mdy": "mdy"} | ({"ymd": "ymd"} if re.fullmatch(r"\d\d-\d\d-\d\d", spelling) else {})
    ways = {}
    for name, order in orders.items():
        year, month, day = (parts[order.index(letter)] for letter in "ymd")
        with suppress(ValueError):
            century = 0 if len(year) > 2 else 2000 if int(year) < 69 else 1900
            ways[name] = date(century + int(year), MONTHS.month(month) or int(month), int(day))
    return ways
