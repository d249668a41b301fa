"""Merges rows that share a key, and tells rows deleted as wrong from those that only left a rolling window."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lastgood.ingest.layout import Layout
from lastgood.ingest.plan import Entry
from lastgood.sources.times import SECOND
from lastgood.store.packed import DAY, DELIVERY, HELD, LINE, OWN_TYPES, POSITION, REPEAT, ROLE, STORED, UNDONE
from lastgood_core.arrays import Ints, Mask
from lastgood_core.settings import TIME

STRAY_DAYS = 7
MOST_GAINED_ROWS = 100_000
"""The rows searched for one whose date or series was corrected."""


@dataclass
class Change:
    """Tracks how a delivery differs from its previous content, to tell deleted rows from those that aged out. Call
    `note` for every batch before `withdrawn`."""

    entry: Entry
    layout: Layout
    period_days: int
    _stayed: list[pd.DataFrame] = field(default_factory=list)
    _gained: list[pa.Table] = field(default_factory=list)
    _days: set[int] = field(default_factory=set)
    _newest_held: float = -np.inf
    _newest_gained: float = -np.inf

    def note(self, table: pa.Table, held: Ints, stayed: Ints, gained: Ints) -> None:
        """Record, for one batch of a changed delivery, which rows of `table` it `held` before, which of those `stayed`,
        and which it `gained`."""
        ages = self._ages(table, stayed).assign(main=table[DAY].to_numpy()[stayed] >= self._main_start())
        self._stayed.append(ages.groupby(["series", "main"], as_index=False).min())
        self._days.update(np.unique(table[DAY].to_numpy()[held]).tolist())
        self._newest_held = max(self._newest_held, self._ages(table, held)["age"].max())
        self._newest_gained = max(self._newest_gained, self._ages(table, gained)["age"].max())
        self._gained.append(table.take(gained[: MOST_GAINED_ROWS - sum(map(len, self._gained))]))

    def withdrawn(self, table: pa.Table, rows: Ints, overruled_another: Mask) -> Mask:
        """Mark the dropped `rows` that were deleted as wrong. The others only left a rolling window, and stay."""
        advanced = self._newest_gained > self._newest_held
        if advanced and not self.layout.time_parts:
            return np.zeros(len(rows), bool)
        dropped, stayed, days = self._ages(table, rows), pd.concat(self._stayed), table[DAY].to_numpy()[rows]
        # A mistyped old date that stays in a moving window must not pass for the window's start.
        starts = (stayed[stayed["main"]] if advanced else stayed).groupby("series")["age"].min()
        start = starts.reindex(dropped["series"]).to_numpy(float)
        # A window of so many rows may start among rows of one time, but it moves only as the delivery gains rows.
        has_gained = self._newest_gained > -np.inf
        inside = dropped["age"].to_numpy() > start if has_gained else dropped["age"].to_numpy() >= start
        inside |= np.isnan(start) & (dropped["age"] >= starts.min()).to_numpy() & (not advanced)
        inside |= days > min((first for first, _ in self.entry.skipped), default=np.inf)
        if self.entry.corrected_from is not None:
            inside |= dropped["age"].to_numpy() >= self.entry.corrected_from
        if not self.layout.keyed_by_time:
            return np.asarray(inside)
        found, stray = table.take(rows), np.isin(days, self._stray_days())
        redated = pd.Series(self._came_back(found, [TIME, *self.layout.time_parts])).groupby(days).transform("all")
        mistyped = (redated.to_numpy() & (overruled_another | stray)) | (overruled_another & stray & (not advanced))
        series = self.layout.series
        renamed = self._came_back(found, [series, *self.layout.series_parts]) if series else False
        return np.asarray(inside | mistyped | renamed)

    def _ages(self, table: pa.Table, rows: Ints) -> pd.DataFrame:
        """Each row's series, and its time or else its place in the order of arrival."""
        age = table[TIME].take(rows).cast(pa.int64()).to_numpy() if self.layout.time_parts else rows
        series = table[self.layout.series].take(rows).to_numpy() if self.layout.series else np.zeros(len(rows))
        return pd.DataFrame({"series": series, "age": age})

    def _came_back(self, rows: pa.Table, but_for: list[str]) -> Mask:
        """Mark the dropped `rows` for which the delivery gained a row that is equal except in the columns `but_for`."""
        names = [name for name in rows.column_names if name not in (*OWN_TYPES, *but_for)]
        if not names:
            return np.zeros(len(rows), bool)
        both = pa.concat_tables([rows, *self._gained]).select(names)
        hashes = pd.util.hash_pandas_object(both.to_pandas(), index=False).to_numpy()
        return np.isin(hashes[: len(rows)], hashes[len(rows) :])

    def _wide_gaps(self, days: Ints) -> Ints:
        """The places after which `days` has a gap of over a week, two periods, and twice the delivery's usual one."""
        usual = np.diff(sorted(self.entry.held_days))
        step = max(self.period_days, np.median(usual) if len(usual) > 2 else 0)
        return np.flatnonzero(np.diff(days) > max(STRAY_DAYS, 2 * step))

    def _main_start(self) -> int:
        days = np.array(sorted(self.entry.held_days))
        return int(max(np.split(days, self._wide_gaps(days) + 1), key=lambda run: (len(run), run[0]))[0])

    def _stray_days(self) -> Ints:
        """The delivery's isolated days, which lie well apart from those before and after, as mistyped dates do."""
        days = np.array(sorted(self._days | self.entry.held_days))
        gaps = self._wide_gaps(days)
        return np.asarray(days[gaps[np.diff(gaps, prepend=-1) == 1]])


def groups(table: pa.Table, columns: Sequence[str], ordered: bool = False) -> Ints:
    """A number for each row, shared by rows that agree in those columns. `ordered` makes it sort as they do."""
    numbers, size = np.zeros(len(table), np.int64), 1
    for name in columns:
        if table[name].type == pa.null():
            continue
        encoded = table[name].combine_chunks().dictionary_encode(null_encoding="encode")
        codes = encoded.indices.to_numpy()
        if ordered:
            codes = pc.rank(encoded.dictionary).to_numpy().astype(np.int64)[codes] - 1
        if size * len(encoded.dictionary) > 2**62:
            numbers, size = pd.factorize(numbers, sort=ordered)[0], len(table)
        numbers, size = numbers * len(encoded.dictionary) + codes, size * len(encoded.dictionary)
    return numbers


def occurrences(numbers: Ints) -> Ints:
    """How many earlier rows have each row's number."""
    return np.asarray(pd.Series(numbers).groupby(numbers).cumcount())


def values_of(table: pa.Table) -> list[str]:
    return [name for name in table.column_names if name not in OWN_TYPES]


def with_repeated_hour(table: pa.Table, layout: Layout) -> pa.Table:
    """The table with a delivery's second row for a time in autumn's repeated hour moved to its second occurrence."""
    repeats = table[REPEAT].to_numpy()
    rows = np.flatnonzero(repeats)
    if not len(rows) or not layout.keyed_by_time:
        return table
    later = rows[occurrences(groups(table.take(rows), [DELIVERY, *layout.key])) > 0]
    moments = table[TIME].cast(pa.int64()).to_numpy().copy()
    moments[later] += repeats[later].astype(np.int64) * SECOND
    return table.set_column(table.column_names.index(TIME), TIME, pa.array(moments, table[TIME].type))


def disagreements(table: pa.Table, layout: Layout) -> tuple[Ints, Ints]:
    """Pairs of different rows that one delivery has for one key. An actual and an empty target do not disagree."""
    keys = groups(table, [DELIVERY, *layout.key]) * 2 + has_target(table, layout)
    if not layout.key or (np.diff(np.sort(keys)) > 0).all():
        return np.empty(0, np.int64), np.empty(0, np.int64)
    rows = np.flatnonzero(pd.Series(keys).duplicated(keep=False))
    keys, contents = keys[rows], groups(table.take(rows), values_of(table))
    _, firsts, group = np.unique(keys, return_index=True, return_inverse=True)
    differs = contents != contents[firsts[group]]
    return rows[firsts[group]][differs], rows[differs]


@dataclass(frozen=True)
class Merger:
    """Merges stored and staged rows by key, and decides which row of each key is published."""

    layout: Layout
    entries: Mapping[int, Entry]
    """The deliveries that were read, by number."""
    changes: Mapping[int, Change]
    """How each delivery that may have dropped rows differs from its last content, by number."""
    keep_first: bool
    afresh: bool
    """Whether the table is rebuilt, so that only what the deliveries hold now is kept."""
    same_settings: bool = True
    """Whether the stored rows were read under the same key and transform as the staged ones."""
    halted: Sequence[int] = ()
    """The deliveries that were not read whole."""

    def note_changes(self, old: pa.Table, new: pa.Table) -> None:
        table = pa.concat_tables([old, new]).combine_chunks()
        keys, owners, is_new = (
            self._keys(table, len(old)),
            table[DELIVERY].to_numpy(),
            np.arange(len(table)) >= len(old),
        )
        held = np.asarray(table[HELD].fill_null(False))
        for number in self.changes.keys() & set(np.unique(owners).tolist()):
            before, now = np.flatnonzero((owners == number) & held), np.flatnonzero((owners == number) & is_new)
            stayed, gained = before[np.isin(keys[before], keys[now])], now[~np.isin(keys[now], keys[before])]
            self.changes[number].note(table, before, stayed, gained)

    def merge(self, old: pa.Table, new: pa.Table) -> tuple[pa.Table, pa.Table]:
        """Merge stored and staged rows by key. Return the winners, by time and series or arrival, and the overruled."""
        positions = self._each(new[DELIVERY].to_numpy(), "position")
        table = pa.concat_tables([old, with_state(new, positions, np.ones(len(new), bool))]).combine_chunks()
        keys, overruled = self._keys(table, len(old)), table.slice(0, 0)
        if len(old) or (positions == UNDONE).any() or not (np.diff(keys) > 0).all():
            order = np.argsort(keys, kind="stable")
            if len(old) or (positions == UNDONE).any() or not (np.diff(keys[order]) > 0).all():
                table, overruled = self._resolve(table, pd.factorize(keys, sort=True)[0], len(old))
            else:
                table = table.take(order)
        if self.layout.rows_can_move and len(table):
            table = table.sort_by([(n, "ascending") for n in (TIME, self.layout.series) if n in table.column_names])
        return table, overruled

    def _resolve(self, table: pa.Table, keys: Ints, stored: int) -> tuple[pa.Table, pa.Table]:
        """Pick the row to publish for each key, and return those and the losing rows that are kept as overruled. The
        first `stored` rows of `table` are from the store, and the rest are staged."""
        owners, actual = table[DELIVERY].to_numpy().astype(np.int64), has_target(table, self.layout)
        positions, held = table[POSITION].to_numpy().copy(), np.array(table[HELD])
        contents, lines = groups(table, compared_columns(table, self.layout)), table[LINE][stored:].to_numpy()
        slots = owners * len(table) + keys
        staged = stored + winners(slots[stored:], actual[stored:], -lines if self.keep_first else lines)
        keep = np.arange(len(table)) < stored
        keep[staged] = True

        # Compare each staged row with the last that its delivery, or the original of a copy, had for the key.
        latest = winners(slots[:stored], held[:stored], positions[:stored])
        originals = self._each(owners[staged], "original")
        found = pd.Index(slots[latest]).get_indexer(
            pd.Index(np.where(originals, originals, owners[staged]) * len(table) + keys[staged])
        )
        now, before = staged[found >= 0], latest[found[found >= 0]]
        same = (contents[now] == contents[before]) | (self._each(owners[now], "reread") > 0)
        inherits = same & ((self._each(owners[now], "returned") == 0) | (positions[before] == UNDONE))
        positions[now[inherits]] = positions[before[inherits]]
        replaced = (owners[now] == owners[before]) & (same | held[before])
        keep[before[replaced]] = False
        # A delivery that goes back to what an undo restored holds that row again, and may later withdraw it.
        if len(mended := now[(positions[before] == UNDONE) & ~inherits]):
            rows_by_content = pd.MultiIndex.from_arrays([slots, contents])
            keep[:stored] &= ~rows_by_content[:stored].isin(rows_by_content[mended]) | held[:stored]
        earlier = ~held & (positions != UNDONE) & self.layout.takes_labels
        if self.layout.keeps_earlier_rows:
            # An overwritten file leaves no other record of a row as it first came, and as it last came without a label.
            pairs = np.flatnonzero(replaced & ~same & (positions[before] != UNDONE))
            came, went = now[pairs], before[pairs]
            may_be_inputs = set(values_of(table)) - set(self.layout.outcome)  # Any may be made a feature later.
            changed = differ(table.take(came), table.take(went), may_be_inputs)
            kept = went[np.where(np.isin(slots[went], slots[earlier]), actual[came] & ~actual[went], changed)]
            keep[kept], held[kept] = True, False

        # What an undo restored stays for as long as the row that it took back is in the delivery.
        scope = slots if self.layout.key else owners
        restored = ~held & np.isin(scope, scope[staged[positions[staged] == UNDONE]])
        if self.afresh:
            # The delivery that showed a row before its label may be gone, and the row's inputs must outlast it.
            came_again = pd.Series(positions[staged]).groupby(keys[staged]).max().reindex(keys).to_numpy() > positions
            as_it_stood = np.where(np.isin(slots, slots[staged]), ~held, came_again) & (positions != UNDONE)
            # Once a halt ends, its delivery's undone and overruled rows must not look new.
            is_unread = np.isin(owners, self.halted) & ~np.isin(slots, slots[staged])
            outlasts = (as_it_stood & self.layout.keeps_earlier_rows | is_unread) & self.same_settings
            keep[:stored] &= (restored | outlasts)[:stored]
        elif self.changes:
            reread = [number for number, entry in self.entries.items() if entry.reread]
            is_replaced_whole = ~np.isin(owners, reread) & (not self.layout.key)
            absent = ~np.isin(slots, slots[staged]) & ~restored & (held | is_replaced_whole)
            active = positions != UNDONE
            contested = pd.Series(contents[active]).groupby(keys[active]).nunique().reindex(keys).to_numpy() > 1
            for number in self.changes.keys() & set(np.unique(owners[absent]).tolist()):
                change = self.changes[number]
                compared = np.isin(table[DAY].to_numpy(), list(change.entry.compared_days))
                rows = np.flatnonzero(absent & compared & (owners == number))
                held[rows] = False
                if len(rows):
                    keep[rows] = active[rows] & ~(
                        change.withdrawn(table, rows, contested[rows]) | (not self.layout.key)
                    )
                    keep[earlier & np.isin(slots, slots[rows[~keep[rows]]])] = False

        rows = np.flatnonzero(keep & (positions != UNDONE))
        if self.layout.keeps_earlier_rows:
            # An earlier row that is kept for its inputs does not bring back a label that its delivery has blanked.
            rows = rows[winners(slots[rows], positions[rows], held[rows])]
        standing = rows[winners(keys[rows], actual[rows], positions[rows], held[rows], -owners[rows])]
        keep[standing] = False
        losers, table = np.flatnonzero(keep), with_state(table, positions, held)
        losers = losers[np.lexsort((positions[losers], slots[losers]))]
        return table.take(standing if self.layout.key else np.sort(standing)), table.take(losers)

    def _each(self, owners: Ints, attribute: str) -> Ints:
        """Look up an attribute, such as `position`, of the entry of each row's delivery in `owners`, as integers."""
        values = np.zeros(max(self.entries, default=0) + 1, np.int32)
        values[list(self.entries)] = [getattr(entry, attribute) or 0 for entry in self.entries.values()]
        return np.asarray(values[owners])

    def _keys(self, table: pa.Table, stored: int) -> Ints:
        if self.layout.keyed_by_time:
            return groups(table, self.layout.key, ordered=True)
        keys = pd.factorize(groups(table, self.layout.key or [DELIVERY, *values_of(table)]))[0]
        # With no key, equal rows are so many rows, and a row matches only itself in its delivery's earlier content.
        return np.asarray(keys) if self.layout.key else numbered(keys, stored)


def numbered(numbers: Ints, split: int) -> Ints:
    """Give repeats of a number distinct ids, but its nth occurrence before `split` and its nth after the same id."""
    numbers = pd.factorize(numbers)[0]
    repeats = np.concatenate([occurrences(numbers[:split]), occurrences(numbers[split:])])
    return np.asarray(pd.factorize(numbers * len(numbers) + repeats)[0])


def among(table: pa.Table, others: pa.Table, own: Sequence[str] = STORED) -> Mask:
    """Mark the rows of `table` that equal a row of `others` in all data columns and the bookkeeping columns `own`. Each
    row of `others` matches at most one."""
    rows = numbered(groups(pa.concat_tables([table, others]), [*own, *values_of(table)]), len(table))
    return np.isin(rows[: len(table)], rows[len(table) :])


def redone(table: pa.Table, removed: pa.Table, added: pa.Table, layout: Layout) -> pa.Table:
    """Reverse what an undo did to these rows. A row that its delivery has changed or dropped since stays out.

    A timed row that has changed is kept behind its newer version, which may show the case after its outcome.
    """
    is_outdated = among(removed, added.filter(~among(added, table)), [DELIVERY, ROLE])
    kept, earlier = table.filter(~among(table, added)), removed.filter(is_outdated & layout.keeps_earlier_rows)
    if len(earlier):
        slots = groups(pa.concat_tables([earlier, kept.filter(kept[HELD])]), [DELIVERY, *layout.key])
        is_still_held = np.isin(slots[: len(earlier)], slots[len(earlier) :])
        earlier = earlier.filter(is_still_held & np.asarray(earlier[ROLE].is_null()))
        earlier = with_state(earlier, earlier[POSITION].to_numpy(), np.zeros(len(earlier), bool))
    return pa.concat_tables([kept, removed.filter(~is_outdated), earlier])


def with_state(table: pa.Table, positions: Ints, held: Mask) -> pa.Table:
    table = table.set_column(table.column_names.index(POSITION), POSITION, pa.array(positions, pa.int32()))
    return table.set_column(table.column_names.index(HELD), HELD, pa.array(held, pa.bool_()))


def compared_columns(table: pa.Table, layout: Layout) -> list[str]:
    """The columns in which a change makes a row new: the time and those in use, or all if there is no target."""
    return [name for name in values_of(table) if not layout.target or name in (TIME, *layout.named)]


def replaced_actuals(old: pa.Table, new: pa.Table, layout: Layout) -> int:
    """How many actuals have another value now, or are gone."""
    if not len(old) or not layout.key or layout.target not in old.column_names:
        return 0
    pairs = groups(pa.concat_tables([old, new]), [*layout.key, str(layout.target)])
    return int((has_target(old, layout) & ~np.isin(pairs[: len(old)], pairs[len(old) :])).sum())


def lowered_sums(old: pa.Table, new: pa.Table, layout: Layout, names: Sequence[str]) -> int:
    """How many rows of a log's sums are lower now in one of those columns, where a row that is gone counts as 0."""
    if not len(old) or not (names := [name for name in names if name in old.column_names]):
        return 0
    keys = groups(pa.concat_tables([old, new]), layout.key)
    now = new.select(names).to_pandas().set_axis(keys[len(old) :]).reindex(keys[: len(old)]).fillna(0)
    return int((now.to_numpy() < old.select(names).to_pandas().to_numpy()).any(axis=1).sum())


def differences(old: pa.Table, new: pa.Table) -> int:
    """How many rows are new, changed or gone. A row that came and one that went count together as one change."""
    if not len(old) or not len(new):
        return len(old) + len(new)
    contents = groups(pa.concat_tables([old, new]), values_of(new))
    before, after = pd.Series(contents[: len(old)]), pd.Series(contents[len(old) :])
    return int(max((~after.isin(before)).sum(), (~before.isin(after)).sum(), abs(len(new) - len(old))))


def differ(one: pa.Table, other: pa.Table, columns: Iterable[str]) -> Mask:
    """Which rows differ from the other table's row at the same place, in any of those columns that they have."""
    contents = groups(pa.concat_tables([one, other]), [name for name in columns if name in one.column_names])
    return np.asarray(contents[: len(one)] != contents[len(one) :])


def has_target(table: pa.Table, layout: Layout) -> Mask:
    if layout.target not in table.column_names:
        return np.zeros(len(table), bool)
    return np.asarray(table[layout.target].is_valid())


def without_duplicates(table: pa.Table, layout: Layout, keep_first: bool) -> pa.Table:
    """The table with one row for each key and delivery: the first or last, preferring one that has a target."""
    keys, lines = groups(table, [DELIVERY, *layout.key]), table[LINE].to_numpy()
    return table.take(np.sort(winners(keys, has_target(table, layout), -lines if keep_first else lines)))


def winners(keys: Ints, *merits: Ints | Mask) -> Ints:
    """The position of each key's best row, in key order: the highest in the first of `merits`, then in the next."""
    order = np.lexsort((*reversed(merits), keys))
    return order[np.append(np.diff(keys[order]) > 0, True)] if len(order) else order
