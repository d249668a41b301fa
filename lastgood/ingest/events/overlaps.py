"""What counts where readings of a log overlap: two contents of one file, or two files.

A cell is a reading's sum for one step, of at most a day, and series or, with `source.key`, one event.
"""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.events.partial import Summer
from lastgood.sources.delivery import is_delta_table
from lastgood.sources.times import DAY

FEWEST_REPEATED_EVENTS = 3
"""Two tills may well have one or two events with the same times and values."""

SPANS = """
SELECT number, min(first) AS begins, max(last) AS ends, min(step) AS first_step, max(step) AS last_step
FROM sums GROUP BY ALL
"""
PAIRS = """
WITH reach AS (
    -- A file speaks for the days on which it has events, and a query for those between them too.
    FROM spans JOIN (SELECT DISTINCT step, day FROM sums) ON step BETWEEN first_step AND last_step
    WHERE {is_query} OR (number, day) IN (SELECT (number, day) FROM sums)
), covers AS (
    -- Of the files that cover a step whole, the last is enough. This keeps cumulative exports from making n² pairs.
    SELECT *, step IN (first_step, last_step) AS is_edge
    FROM reach JOIN (SELECT DISTINCT number{series} FROM sums) USING (number) JOIN files USING (number)
    QUALIFY is_edge OR rank = max(rank) OVER (PARTITION BY is_edge, if({replaces}, 0, position), step{series})
)
SELECT a.cell, a.number AS earlier, b.number AS later, step{series}, a.first, a.last, a.events, a.is_listed,
    a.first <= b.ends AND a.last >= b.begins AS meets,
    {replaces} OR (a.position = b.position AND a.is_superseded) AS is_replaced,
    b.ends > a.ends AND (b.last_step > a.step OR b.ends - a.first >= {day}) AS goes_on,
    goes_on AND a.first < b.begins AS is_cut,
    -- Lastgood 0.2 kept a week or a month as one cell, whose days cannot be replaced singly.
    meets AND NOT goes_on AND greatest(b.begins - a.first, a.last - b.ends) > {day} AS is_indivisible,
    b.rank = max(b.rank) OVER (PARTITION BY a.cell) AS is_final,
    a.position = b.position OR {rewritten} AS is_rewritten
FROM (FROM sums JOIN files USING (number) JOIN spans USING (number)) AS a JOIN covers AS b USING (step{series})
WHERE a.rank < b.rank AND a.origin = b.origin
    -- What a file has left behind meets its later contents only where they have the same cell.
    AND (a.position <> b.position OR a.is_superseded OR {shares_cell})
"""
REWRITTEN = "a.name = b.name AND b.is_listed AND a.position <> b.position AND b.ends <= a.ends"
"""A file was overwritten with nothing newer, which may be late events or what is left after a correction."""
REPEATS = """
WITH near AS (
    SELECT later, is_replaced, is_listed, sums.* FROM pairs JOIN sums USING (cell) WHERE meets
), merged AS (
    SELECT later, {by} FROM (SELECT later, {by}, {totals} FROM near GROUP BY ALL) AS a
    SEMI JOIN sums AS b ON b.number = later AND {equal}
), marked AS (
    SELECT *, (later, {by}) IN (SELECT (later, {by}) FROM merged) OR (later, cell) IN (
        SELECT (later, cell) FROM near AS a SEMI JOIN sums AS b ON b.number = later AND {equal}
    ) AS repeats
    FROM near
), judged AS (
    SELECT *, bool_and(repeats) OVER (PARTITION BY number, later) AS all_repeat FROM marked
)
SELECT cell, step, number AS earlier, later, is_listed, is_replaced,
    bool_or(repeats AND first < last AND events >= {fewest}) OVER pair
        OR sum(events * (repeats AND first > day)::INT) OVER pair >= greatest({fewest}, sum(events) OVER pair / 2)
        AS some_repeat,
    all_repeat AND sum(events * all_repeat::INT) OVER whole >= {fewest}
        AND sum(all_repeat::INT * (1 + (first > day)::INT)) OVER whole > 1 AS is_repeated
FROM judged WINDOW whole AS (PARTITION BY later), pair AS (PARTITION BY number, later)
"""
"""Whether a later file repeats an earlier one's cells, singly or merged. One cell of bare dates may do so by chance."""
NEWEST_AND_HISTORY = """
SELECT sums.* FROM sums JOIN files USING (number)
WHERE is_listed OR first < ALL (SELECT begins FROM spans JOIN files USING (number) WHERE is_listed)
"""
"""Of a table's versions: the newest, and the cells that began before it, which were deleted to save space."""
WITHOUT_TAILS = """
SELECT b.* EXCLUDE (position) FROM (SELECT sums.*, position FROM sums JOIN files USING (number)) AS b
ANTI JOIN (FROM sums JOIN files USING (number) WHERE NOT is_superseded) AS a
    ON a.position = b.position AND {same} AND a.first < b.first AND a.last = b.last
"""
"""Where a file now begins within a cell, the whole cell that it has left behind counts, and not what remains of it."""


@dataclass(frozen=True)
class Dispute:
    """A time step in which two event files, or two contents of one, may hold the same events."""

    step: int
    earlier: int
    later: int


def add_up(summer: Summer, sums: pa.Table, files: pa.Table) -> tuple[pa.Table, list[Dispute]]:
    """The sums of all files by step and series, and the steps that `source.strategy` does not settle."""
    source, by = summer.source, ", ".join(["step", *summer.series])
    replaces = source.strategy == "replace" or bool(source.url)
    steps, places = np.unique(sums["step"].to_numpy(), return_inverse=True)
    sums = sums.append_column("day", pa.array(summer.instants(summer.wall_clock(steps) // DAY * DAY)[places]))
    if not (summer.key or pc.all(files["is_superseded"], min_count=0).as_py()):
        sums = summer.query(WITHOUT_TAILS.format(same=_same_cell(summer)), sums=sums, files=files)
    summer.database.register("sums", sums.append_column("cell", pa.array(np.arange(len(sums)))))
    summer.database.register("spans", summer.query(SPANS, files=files))
    standing = "FROM sums"
    unsettled: list[str] = []
    if len(files) > 1 and all(map(is_delta_table, files["name"].to_pylist())):
        # A deletion may cut into a step, whose earlier sum is the whole one.
        earliest = f"QUALIFY row_number() OVER (PARTITION BY {by} ORDER BY first, rank DESC) = 1"
        standing = NEWEST_AND_HISTORY + ("" if summer.key else earliest)
    elif len(files) > 1 and (replaces or not summer.key):
        standing, unsettled = _settle(summer, replaces)
    elif len(files) > 1 and not source.strategy:
        about, keys = "(FROM files JOIN spans USING (number))", ", ".join(summer.key)
        rewritten = f"SELECT a.number, b.number AS later, b.begins, b.ends FROM {about} a JOIN {about} b ON {REWRITTEN}"
        unsettled = [
            f"SELECT step, number AS earlier, later FROM sums JOIN ({rewritten}) USING (number) "
            f"LEFT JOIN (SELECT DISTINCT number AS later, {keys}, true AS is_held FROM sums) USING (later, {keys}) "
            "WHERE first BETWEEN begins AND ends "
            "QUALIFY is_held IS NULL AND bool_or(is_held) OVER (PARTITION BY number, later)"
        ]
    disputes = summer.query(f"SELECT DISTINCT * FROM ({' UNION '.join(unsettled)}) ORDER BY ALL") if unsettled else None
    if summer.key:
        line = "line" if source.duplicates == "first" else "line DESC"
        order = f"PARTITION BY origin, {', '.join(summer.key)} ORDER BY rank DESC, {line}"
        standing = f"FROM ({standing}) JOIN files USING (number) QUALIFY row_number() OVER ({order}) = 1"
    added = summer.added(standing, sums)
    return added, [Dispute(**row) for row in disputes.to_pylist()] if disputes else []


def _settle(summer: Summer, replaces: bool) -> tuple[str, list[str]]:
    """Build the SQL that selects the sums that count where files overlap, and a query for each kind of dispute."""
    source, by = summer.source, ", ".join(["step", *summer.series])
    series, is_query = "".join(f", {name}" for name in summer.series), bool(source.url)
    shares_cell = "false" if summer.key else f"(b.number, {by}) IN (SELECT (number, {by}) FROM sums)"
    pairs = PAIRS.format(
        replaces=replaces, is_query=is_query, day=DAY, series=series, rewritten=REWRITTEN, shares_cell=shares_cell
    )
    summer.database.register("pairs", summer.query(pairs))
    dropped, disputed = "SELECT cell FROM pairs WHERE is_replaced AND NOT is_cut", "SELECT step, earlier, later"
    # A window that has moved on may begin within a step. The earlier sum stands if it ends with the same event.
    cut = (
        f"FROM (FROM pairs ANTI JOIN ({dropped}) USING (cell)) AS a JOIN sums AS b USING ({by}) "
        "WHERE is_replaced AND meets AND b.number = later"
    )
    differs = "b.last > a.last" if summer.key else "b.last <> a.last OR b.events > a.events"
    unsettled = [f"{disputed} {cut} AND ({differs})"]
    if not replaces:
        repeats = REPEATS.format(by=by, totals=summer.totals, equal=_equal(summer), fewest=FEWEST_REPEATED_EVENTS)
        summer.database.register("repeats", summer.query(repeats))
        dropped += " UNION SELECT cell FROM repeats WHERE is_repeated AND NOT is_listed"  # They have only moved.
        doubt = "is_rewritten" if source.strategy else "true"
        unsettled += [
            f"{disputed} FROM pairs ANTI JOIN ({dropped}) USING (cell) WHERE meets AND NOT is_replaced AND {doubt}",
            f"{disputed} FROM repeats ANTI JOIN ({dropped}) USING (cell) "
            "WHERE (is_repeated OR some_repeat) AND NOT is_replaced",
        ]
    elif not is_query:
        # An export of later days that has under half of the events that it would replace may have a few stray ones.
        own = f"SELECT number AS later, {by}, sum(events) AS own FROM sums GROUP BY ALL"
        passed = "FROM pairs WHERE goes_on AND is_final AND NOT is_cut"
        old = f"SELECT earlier, later, {by}, sum(events) AS old {passed} GROUP BY ALL"
        unsettled += [
            f"{disputed} FROM ({old}) LEFT JOIN ({own}) USING (later, {by}) "
            "WINDOW pair AS (PARTITION BY earlier, later) "
            "QUALIFY sum(old) OVER pair > 2 * sum(coalesce(own, 0)) OVER pair",
            f"{disputed} FROM pairs WHERE is_indivisible AND is_final",
        ]
    return f"FROM sums ANTI JOIN ({dropped} UNION SELECT b.cell {cut}) USING (cell)", unsettled


def revise(summer: Summer, old: pa.Table, new: pa.Table) -> pa.Table | None:
    """If an event file's `new` sums revise its `old` ones, return those dropped from its start. Else None.

    They do if they repeat most of the old events in their time span. Otherwise the content is a new delivery.
    """
    if not len(old) or not len(new):
        return None
    begins, ends = pc.min(new["first"]).as_py(), pc.max(new["last"]).as_py()
    goes_on = ends > pc.max(old["last"]).as_py()
    # Events that have only a date all share their times, which then tell nothing.
    has_times = bool((summer.wall_clock(old["first"].to_numpy()) % DAY).any())
    if summer.key:
        repeats, in_span = "true", "true"
    else:
        grown = "a.first = b.first AND a.first < a.last AND b.events >= a.events"
        corrected = "(a.first = b.first OR a.last = b.last) AND 2 * b.events >= a.events"
        repeats = f"({_equal(summer)}) OR ({has_times} AND {grown if goes_on else corrected})"
        in_span = f"first >= {begins} AND first <= {ends}" if goes_on else "true"
    same = _same_cell(summer)
    repeated = f"FROM (FROM earlier WHERE {in_span}) AS a SEMI JOIN later AS b ON {same} AND ({repeats})"
    most = f"2 * sum(events) > (SELECT sum(events) FROM earlier WHERE {in_span})"
    sql = f"SELECT {most} AS is_revised, min(step) AS start FROM ({repeated})"
    [found] = summer.query(sql, earlier=old, later=new).to_pylist()
    if not found["is_revised"]:
        return None
    if not goes_on and pc.min(old["first"]) == pc.max(old["last"]):
        return old.slice(0, 0)  # A file of one date has no start to lose.
    if not (goes_on or has_times) and _events(new, at=begins) < _events(old, at=begins) and _events(new) < _events(old):
        return None  # Without times, a day's events cannot be split into those that went and those that stayed.
    if summer.key:
        return without_cells(summer, old.filter(pc.less_equal(old["first"], begins)), new)
    # A cut may fall among events of one time.
    tail = f"FROM later AS b WHERE {same} AND b.first > a.first AND b.last = a.last AND b.events < a.events"
    left = f"first < {begins} OR (first = {begins} AND EXISTS ({tail}))"
    return summer.query(f"FROM earlier AS a WHERE {left} OR ({goes_on} AND step < {found['start']})")


def before_start(summer: Summer, old: pa.Table, new: pa.Table) -> pa.Table:
    """The rows of `old` sums that begin before the first event in `new`, except events whose key `new` still has."""
    earlier = old.filter(pc.less(old["first"], pc.min(new["first"])))
    return without_cells(summer, earlier, new) if summer.key and len(earlier) else earlier


def without_cells(summer: Summer, sums: pa.Table, others: pa.Table) -> pa.Table:
    """The rows of `sums` that `others` lacks, matched by time step and series, or by `source.key` if it is set."""
    return summer.query(f"FROM earlier AS a ANTI JOIN later AS b ON {_same_cell(summer)}", earlier=sums, later=others)


def has_only_moved(summer: Summer, old: pa.Table, new: pa.Table) -> bool:
    """Whether a file has nothing later and the same totals as before, so that only its events' times have changed."""
    totals = [f"(SELECT {summer.totals} FROM {name})" for name in ("earlier", "later")]
    values = "".join(f" AND abs(a.v{n} - b.v{n}) <= 1e-12 * abs(a.v{n})" for n in range(len(summer.measures)))
    sql = f"FROM {totals[0]} AS a SEMI JOIN {totals[1]} AS b ON a.events = b.events AND b.last <= a.last{values}"
    return not summer.key and bool(len(summer.query(sql, earlier=old, later=new)))


def is_redated(summer: Summer, old: pa.Table, new: pa.Table) -> bool:
    """Whether a file has the same sums as before, of events at the same times of day, and only their dates differ."""
    sides = []
    for sums in (old, new):
        first, last = (summer.wall_clock(sums[end].to_numpy()) % DAY for end in ("first", "last"))
        # Events that have only a date may repeat by chance.
        if not (first < last).any():
            return False
        undated = {"step": np.zeros_like(first), "first": first, "last": last}
        sides.append(pa.table({name: sums[name] for name in sums.column_names} | undated))
    differing = f"FROM earlier AS a ANTI JOIN later AS b ON {_equal(summer)}"
    return len(old) == len(new) and not len(summer.query(differing, earlier=sides[0], later=sides[1]))


def has_rolled(old: pa.Table, left: pa.Table, new: pa.Table) -> bool:
    """Whether an event file has changed from `old` to `new` sums as a rolling window does: it has gained later events,
    or has only lost whole time steps. `left` has the sums that it dropped from its start."""
    if pc.max(new["last"]).as_py() > pc.max(old["last"]).as_py():
        return True
    is_cut = pc.max(left["step"]).as_py() >= pc.min(new["step"]).as_py()
    return not is_cut and _events(new) <= _events(old) - _events(left)


def _events(sums: pa.Table, at: int | None = None) -> int:
    """The number of events in the sums, or only in the rows whose first event is `at` this time."""
    cells = sums if at is None else sums.filter(pc.equal(sums["first"], at))
    return int(cells["events"].to_numpy().sum())


def without_undone(summer: Summer, new: pa.Table, undone: pa.Table, replaced: pa.Table) -> pa.Table:
    """The `new` sums without the rows that equal an `undone` one. Their earlier rows in `replaced` are put back."""
    same = _equal(summer)
    taken_back = f"FROM later AS a SEMI JOIN undone AS b ON {same}"
    restored = f"FROM earlier SEMI JOIN ({taken_back}) USING ({', '.join(identity(summer))})"
    sql = f"FROM later AS a ANTI JOIN undone AS b ON {same} UNION ALL {restored}"
    return summer.query(sql, later=new, undone=undone, earlier=replaced)


def identity(summer: Summer) -> list[str]:
    """The columns that identify a row of one file's sums: the event's key if there is one, or else step and series."""
    return list(summer.key) or ["step", *summer.series]


def _same_cell(summer: Summer) -> str:
    """The SQL condition that the rows of sums `a` and `b` have the same event key, or else time step and series."""
    return " AND ".join(f"a.{name} = b.{name}" for name in identity(summer))


def _content(summer: Summer, table: str) -> list[str]:
    """SQL expressions for the values by which two sums are compared, rounded since the order of adding varies."""
    names = [name for name in summer.schema.names if name not in ("line", "detail")]
    return [f"printf('%.12g', {table}.{name})" if name.startswith("v") else f"{table}.{name}" for name in names]


def _equal(summer: Summer) -> str:
    """The SQL condition that the rows of sums `a` and `b` hold the same events."""
    pairs = zip(_content(summer, "a"), _content(summer, "b"), strict=True)
    return " AND ".join(f"{a} IS NOT DISTINCT FROM {b}" for a, b in pairs)
