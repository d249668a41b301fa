"""The audit phase of write-audit-publish: finds what halts staged rows, and what only warns once they are published."""

from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import UTC, date, datetime

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.merge import merging, redelivered
from lastgood.ingest.merge.check_scope import scope_of
from lastgood.ingest.merge.checks import Checker, CheckFailure
from lastgood.ingest.merge.draft import Draft
from lastgood.ingest.plan import Entry, Fault
from lastgood.ingest.publish import wording
from lastgood.ingest.stage.rows import SHOWN, worth_showing
from lastgood.pipeline.source import Join
from lastgood.sources.cells import place_of
from lastgood.store.data.deliveries import Record, load_shape
from lastgood.store.data.failed_checks import FailedRows
from lastgood.store.packed import DAY, DELIVERY, LINE, UNDATED
from lastgood_core.calendar import as_date, day_number

FEWEST_RIVAL_KEYS = 5
NEARLY_ALL = 0.8


@dataclass(frozen=True)
class CheckWarning:
    key: str
    text: str
    check: int
    delivery: str | None = None


def find_halts(draft: Draft, today: date, listed: list[Record]) -> None:
    """Run every halting check on the staged rows, and add the faults to the plan's entries. `listed` holds the known
    deliveries that are still in the source."""
    checker = Checker(draft.pipeline, "halt", scope_of(draft))
    if any(draft.accepted().values()):
        checker.try_out(draft.schema)
        Checker(draft.pipeline, "warn", checker.scope).try_out(draft.schema)
    _halt_far_days(draft)
    _halt_future_actuals(draft, today)
    refuses_duplicates = draft.pipeline.source.duplicates == "refuse"
    may_repeat = refuses_duplicates and not draft.pipeline.source.aggregate  # Sums have one row for each key.
    for table in draft.all_staged() if may_repeat or checker.checks else ():
        if may_repeat:
            _halt_disagreements(draft, table)
        _halt_rows(draft, checker, checker.of_rows(_standing(draft, table) if checker.checks else table))
    may_revise = draft.layout.takes_labels or isinstance(draft.pipeline.source, Join)
    if refuses_duplicates and draft.layout.keyed_by_time and not may_revise:
        _halt_rivals(draft, listed)
    if draft.layout.takes_labels and None in draft.layout.inputs.values():
        _halt_changed_inputs(draft, today)
    _halt_rows(draft, checker, checker.of_uniqueness(batch.new for batch in draft.merged(whole=True)))
    for failure in checker.of_counts(batch.new for batch in draft.merged(whole=True)):
        text = f" would leave the table with {failure.problem} (check {failure.check} in {draft.pipeline.file})"
        for entry in draft.plan.entries:
            if entry.accepted_days:
                entry.faults.append(Fault(text, whole=True))
            elif not entry.faults and not draft.published_rows:
                # One without rows is at fault only while the table is empty, so it is judged again every time.
                entry.faults.append(Fault(text, whole=True))
                entry.record.rules = ""
            else:
                continue
            draft.plan.halted_rows.append(FailedRows(checker.checks[failure.check].rule, entry.record.number, 0, 0))


def count_warned_rows(draft: Draft, days: Collection[int]) -> tuple[set[int], list[FailedRows]]:
    """Count the published rows that fail a warning check, and return the days that were counted and the counts.

    Those are the days given or, since a row's uniqueness depends on every other, all of them.
    """
    checker = Checker(draft.pipeline, "warn", scope_of(draft))
    counted = set(days)
    if any(check.unique for check in checker.checks.values()):
        counted |= draft.published_rows.keys()
    found = checker.counted(checker.of_uniqueness(draft.published(counted)))
    for table in draft.published(counted) if checker.checks else ():
        found += checker.counted(checker.of_rows(table))
    return counted, found


def find_warnings(draft: Draft) -> list[CheckWarning]:
    """Run the warning checks on the days that the publish changed, and on the table as a whole."""
    pipeline, checker = draft.pipeline, Checker(draft.pipeline, "warn", scope_of(draft))
    if not checker.checks:
        return []
    changed = draft.all_staged(only=set(draft.plan.changed_days), with_labels=True)
    failures = [failure for table in changed for failure in checker.of_rows(_standing(draft, table))]
    failures += checker.of_uniqueness(batch.new for batch in draft.merged(whole=True))
    found: dict[tuple[int, str], list[str]] = {}
    for failure in failures:
        for entry, rows in _by_delivery(draft, failure.rows):
            texts = found.setdefault((failure.check, entry.record.name), [])
            texts += [
                wording.offence(pipeline, failure, rows, row, entry.unit) for row in range(min(len(rows), SHOWN + 1))
            ]
    warnings = []
    for (check, name), texts in found.items():
        text = f"{pipeline.name}: {wording.sentences(name, texts)}"
        warnings.append(CheckWarning(f"{name} check {check}{texts[0][:80]}{texts[-1][:80]}", text, check, name))
    for failure in checker.of_counts(batch.new for batch in draft.merged(whole=True)):
        text = f"{pipeline.name}: the table has {failure.problem} (check {failure.check} in {pipeline.file})."
        warnings.append(CheckWarning(f"check {failure.check}", text, failure.check))
    return warnings


def _standing(draft: Draft, table: pa.Table) -> pa.Table:
    """The staged table without the duplicate rows that `source.duplicates` sets aside."""
    rule = draft.pipeline.source.duplicates
    if rule == "refuse" or not draft.layout.key:
        return table
    return merging.without_duplicates(table, draft.layout, keep_first=rule == "first")


def _by_delivery(draft: Draft, rows: pa.Table) -> Iterator[tuple[Entry, pa.Table]]:
    numbers = set(rows[DELIVERY].unique().to_pylist())
    for entry in draft.plan.entries:
        if entry.record.number in numbers:
            yield entry, rows.filter(pc.equal(rows[DELIVERY], entry.record.number))


def _halt_rows(draft: Draft, checker: Checker, found: Iterable[CheckFailure]) -> None:
    """Add a fault to each delivery whose staged rows fail a check, which halts them, and count them in the plan."""
    failures = [failure.of_staged_rows() for failure in found]
    draft.plan.halted_rows += checker.counted(failures)
    for failure in failures:
        for entry, rows in _by_delivery(draft, failure.rows):
            days = rows[DAY].to_numpy()
            for row in worth_showing(days):
                text = wording.offence(draft.pipeline, failure, rows, row, entry.unit)
                entry.faults.append(Fault(text, int(days[row])))


def _halt_disagreements(draft: Draft, table: pa.Table) -> None:
    firsts, seconds = merging.disagreements(table, draft.layout)
    if not len(firsts):
        return
    pairs = table.take(seconds).append_column("First", table[LINE].take(firsts))
    for entry, rows in _by_delivery(draft, pairs):
        days = rows[DAY].to_numpy()
        for row in worth_showing(days):
            key = wording.cells_of(draft.pipeline, rows, row, draft.layout.key)
            lines = sorted(rows[name][row].as_py() for name in ("First", LINE))
            text = f" has two different rows for {key}"
            text += f" ({entry.unit}s {lines[0]} and {lines[1]})" if entry.unit else ""
            entry.faults.append(Fault(text, int(days[row])))


def _halt_future_actuals(draft: Draft, today: date) -> None:
    target = draft.layout.target
    if not draft.layout.time_parts or target not in draft.schema.names:
        return
    # The open period may have a running total, whichever of its days it is stamped with.
    last = day_number(draft.calendar.end(today))
    future = {day for entry in draft.plan.entries for day in entry.days if day > last}
    for table in draft.all_staged(only=future):
        for entry, rows in _by_delivery(draft, table.filter(table[target].is_valid())):
            # Time alone may end this halt, so it is judged again on every ingest.
            entry.record.rules = ""
            for row in worth_showing(rows[DAY].to_numpy()):
                day, cell = rows[DAY][row].as_py(), wording.cells_of(draft.pipeline, rows, row, [str(target)])
                place = place_of(entry.unit, rows[LINE][row].as_py())
                text = f"{place}: {cell} is an actual for {as_date(day)}, which has not come"
                entry.faults.append(
                    Fault(f"{text}. Check the date and `source.timezone`, or leave the cell empty", day)
                )


def _halt_changed_inputs(draft: Draft, today: date) -> None:
    """Halt the days on which a row is delivered again with other feature values, which may leak its outcome. If the
    change came with the row's label, only warn."""
    entries = {entry.record.number: entry for entry in draft.plan.entries if entry.accepted_days}
    if len(entries) + bool(draft.published_rows) < 2:
        return
    shape, found = load_shape(draft.connection, draft.pipeline.name)[1], []
    # A new key or transform takes the source as it is. A rebuild does not, or it would be a way around the halt.
    is_read_otherwise = draft.plan.afresh and not draft.reads_as_before
    for batch in draft.merged():
        stored = [] if is_read_otherwise else [batch.old, batch.old_overruled]
        versions = pa.concat_tables([*stored, batch.new, batch.new_overruled])
        found.append(redelivered.changed_inputs(versions, draft.layout, shape.position))
    if not found:
        return
    cells = pd.concat(found)
    # What changes before a row's day is known by then.
    cells = cells[cells["earlier_day"] <= day_number(today)]
    for (number, with_label), some in cells.groupby([DELIVERY, "with_label"]):
        entry, counts = entries[number], some["column"].value_counts().head(SHOWN)
        text = f" has known rows with other values of {', '.join(f'{name} ({n:,})' for name, n in counts.items())}"
        # By column, since `apply` for all would also let in what came with the labels.
        setting = ", ".join(f"{name}: apply" for name in counts.index)
        remedy = (
            f"If they are corrections, set `source.changed_features: {{{setting}}}` in {draft.pipeline.file}. "
            "Say `ignore` in place of `apply` for values that come after a row's time."
        )
        if with_label:
            entry.warnings["inputs"] = f"{text}. They came with a label, so the earlier values stand. {remedy}"
        else:
            # Other days get in, also from a folder: by the end of the halt an export may show their later state.
            days = np.unique(some[["day", "earlier_day"]]).tolist()
            entry.faults += [Fault(f"{text}, so their days were not published", day, remedy=remedy) for day in days]


def _halt_rivals(draft: Draft, listed: list[Record]) -> None:
    """Halt a new delivery that has mostly the same keys as another but different values, since it is likely a separate
    series rather than a correction."""
    entries = {entry.record.number: entry for entry in draft.plan.entries if entry.accepted_days}
    new = {number: entry for number, entry in entries.items() if not entry.record.position and not entry.original}
    sizes = {record.number: record.rows for record in listed} | {n: sum(e.days.values()) for n, e in entries.items()}
    if not new or len(sizes) < 2:
        return
    names = {record.number: record.name for record in (*listed, *(entry.record for entry in entries.values()))}
    meeting = Counter([*draft.published_rows, *(day for entry in entries.values() for day in entry.days)])
    days = {day for entry in new.values() for day in entry.days if meeting[day] > 1}
    days -= _days_of_running_totals(draft, listed) if draft.calendar.period != "day" else set()
    shared: Counter[tuple[int, int]] = Counter()
    telling, differing = shared.copy(), shared.copy()
    for table in draft.side_by_side(days):
        target = draft.layout.target if draft.layout.target in table.column_names else None
        table = table.filter(table[target].is_valid()) if target else table
        rows = pd.DataFrame({"key": merging.groups(table, draft.layout.key), "owner": table[DELIVERY].to_numpy()})
        rows["value"] = table[target].to_numpy() if target else merging.groups(table, merging.values_of(table)) + 1
        rows["position"] = rows["owner"].map({number: entry.position for number, entry in new.items()}).fillna(0)
        rows = rows[rows["owner"].isin(sizes)].drop_duplicates(["key", "owner"], keep="last")
        rows = rows.sort_values(["key", "position", "owner"])
        rows = rows.join(rows.shift().add_prefix("other_"))
        rows = rows[(rows["key"] == rows["other_key"]) & (rows["position"] > 0)]
        # Two shops agree on the hours in which both are closed.
        closed = (rows["value"] == 0) & (rows["other_value"] == 0)
        for counter, some in (
            (shared, rows),
            (telling, rows[~closed]),
            (differing, rows[rows["value"] != rows["other_value"]]),
        ):
            counter.update(some.value_counts(["owner", "other_owner"]).to_dict())
    for (number, other), keys in shared.items():
        smaller, larger = sorted((sizes[number], sizes[other]))
        same_keys = keys >= max(NEARLY_ALL * smaller, larger / 2)
        if same_keys and differing[number, other] >= max(NEARLY_ALL * telling[number, other], FEWEST_RIVAL_KEYS):
            text = (
                f" disagrees with {names[other]} on {differing[number, other]:,} of the {keys:,} rows that both have. "
                "If each is a series of its own, give them a column that says which, and name it in `source.series`. "
                f"If it is a correction, remove {names[other]}, or set `source.duplicates: last`"
            )
            new[number].faults.append(Fault(text, whole=True))
            new[number].record.rules = ""


def _days_of_running_totals(draft: Draft, listed: list[Record]) -> set[int]:
    """The days whose values may be partial totals: each delivery's last, if it was written within that day's period."""
    calendar, days = draft.calendar, set()
    for record in listed:
        written = calendar.day_of(datetime.fromtimestamp(record.modified / 1e9, UTC))
        if record.span and calendar.start(as_date(record.span[1])) == calendar.start(written):
            days.add(record.span[1])
    return days


def _halt_far_days(draft: Draft) -> None:
    """Halt the rows over `source.max_gap_days` from the others, since a mistyped year would stretch every series."""
    gap = draft.pipeline.source.max_gap_days
    rows = Counter({} if draft.plan.afresh else draft.published_rows)
    for entry in draft.plan.entries:
        rows.update(entry.days)
    del rows[UNDATED]
    days = np.array(sorted(rows))
    stretches = np.split(days, np.flatnonzero(np.diff(days) > gap) + 1)
    if len(stretches) < 2:
        return
    main = max(stretches, key=lambda stretch: (len(stretch), stretch[0]))
    far = {day for day in rows if not main[0] <= day <= main[-1]}
    advice = (
        f"over {gap:,} days from the other rows, which run from {as_date(int(main[0]))} to {as_date(int(main[-1]))}"
    )
    for table in draft.all_staged(only=far):
        for entry, found in _by_delivery(draft, table):
            for row in worth_showing(found[DAY].to_numpy()):
                day, column = found[DAY][row].as_py(), " and ".join(draft.pipeline.source.time)
                text = f"{place_of(entry.unit, found[LINE][row].as_py())}, column {column}: {as_date(day)} is {advice}"
                entry.faults.append(Fault(f"{text}. If the year is right, raise `source.max_gap_days`", day))
