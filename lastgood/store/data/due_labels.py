"""The published rows under `source.label_due` and `source.default_label`, with their labels as they stand on a day."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from datetime import date

import numpy as np
import pandas as pd

from lastgood.errors import UsageError
from lastgood.pipeline.file import Pipeline
from lastgood.sources.cells import spell
from lastgood_core.arrays import Ints, Mask
from lastgood_core.calendar import as_date, day_number
from lastgood_core.settings import TIME, fold
from lastgood_training.dataset import Dataset, is_known, is_text, select
from lastgood_training.grid import days_of
from lastgood_training.metadata import ModelMetadata
from lastgood_training.table import FINAL_DAY

# So that a correction that postpones some labels does not cancel out in a day's revision.
_REVISION_STEP = 1009
# Labels have stopped when none came where this many were expected, which chance alone does once in 20,000 times.
_LABELS_TO_MISS = 10
# The newest cases, over whose days the present rate is measured: few, so that it follows a fall closely.
_RECENT_CASES = 10
# Cases may come in clusters, so the gap must also have this many times the rows of any earlier one.
_TIMES_LONGEST_GAP = 2


@dataclass(frozen=True)
class DueLabels:
    """The published rows, with `source.default_label` filled in on reading where a label is due and has not come."""

    delivered: Dataset
    pipeline: Pipeline
    today: Callable[[], date]
    only_due: bool = False
    """Leave out the rows whose labels are not yet due, as training must, and say when the others were final."""
    cache: dict[int, tuple[Ints, Ints]] = field(default_factory=dict, compare=False)
    """Each row's day and the day on which its label is final, by a hash of the table's revisions."""
    _stalls: dict[int, tuple[date, str] | None] = field(default_factory=dict, init=False, compare=False)

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        needed = None if columns is None else list(dict.fromkeys([*columns, *self._time_columns]))
        rows = self.delivered.read(first, last, needed)
        due, target = self.is_due(rows), self.pipeline.settings.target
        if self.pipeline.source.default_label is not None and (columns is None or target in columns):
            labels = rows.get(target, pd.Series(np.nan, rows.index))
            rows = rows.assign(**{target: self._with_default(labels, due & self._final_times(rows).notna().to_numpy())})
        rows = select(rows, due).reset_index(drop=True) if self.only_due else rows
        wanted = rows if columns is None else rows[[name for name in dict.fromkeys(columns) if name in rows]]
        if self.only_due and self.pipeline.source.label_due:
            return wanted.assign(**{FINAL_DAY: self._final_days(rows)})
        return wanted

    def is_due(self, rows: pd.DataFrame) -> Mask:
        """Mark the rows whose labels are due by today: they are final, and `source.delay` has passed since."""
        return self._final_days(rows) <= day_number(self._last_known)

    def as_trained(self, metadata: ModelMetadata) -> "DueLabels":
        """This dataset as a version saw it in training: only the rows whose labels were due by then.

        That day is worked out as the first on which as many labels were due as the version had.
        """
        columns = [*self._time_columns, metadata.settings.target]
        rows = replace(self, only_due=True).read(last=metadata.last_day, columns=columns)
        final = np.sort(self._final_days(rows)[is_known(rows, metadata.settings)])[: metadata.rows]
        day = self.pipeline.calendar_for("day", 0).due_day(as_date(final[-1])) if len(final) else self.today()
        return replace(self, today=lambda: day, only_due=True)

    def days_open_after(self, day: date) -> list[date]:
        """The days that have a row whose label is not final by the end of that day."""
        days, final = self._all_days()
        return list(map(as_date, np.unique(days[final > day_number(day)])))

    def last_final_day(self, first: date, last: date) -> date:
        """The day on which the last label of these days' rows is final."""
        rows = self.delivered.read(first, last, self._time_columns)
        return max(last, as_date(self._final_days(rows).max())) if len(rows) else last

    @property
    def stall(self) -> tuple[date, str] | None:
        """If labels seem to have stopped, as too many due rows lack one: the first such day, and a message."""
        if self.pipeline.source.default_label is None:
            return None
        if (state := hash((self._last_known, *self.delivered.revisions().items()))) not in self._stalls:
            self._stalls[state] = self._find_stall()
        return self._stalls[state]

    def _find_stall(self) -> tuple[date, str] | None:
        settings = self.pipeline.settings
        rows = self.delivered.read(last=self._last_known, columns=[*self._time_columns, settings.target])
        if settings.target not in rows or rows.empty:
            return None
        counted = is_known(rows.assign(**{settings.target: 0.0}), settings) & self._final_times(rows).notna().to_numpy()
        rows = select(rows, counted & self.is_due(rows))
        days, labels = days_of(rows, settings), rows[settings.target]
        labelled_days = np.unique(days[labels.notna()])
        if not len(labelled_days) or not (silent := days > labelled_days[-1]).any():
            return None
        filled, waits = self._with_default(labels, np.ones(len(rows), bool)), self._final_days(rows) - days
        # The newest due rows are those with short waits, and their rate may differ from the others'.
        cases = filled != filled[silent].iloc[0]
        usual = cases[~silent].groupby(waits[~silent]).mean().reindex(waits).fillna(0).to_numpy()
        # Cases may have become rarer, as out of season.
        recent = ~silent & (days >= np.sort(days[cases])[-_RECENT_CASES:].min(initial=labelled_days[-1]))
        expected = usual[silent].sum() * cases[recent].sum() / max(usual[recent].sum(), cases[recent].sum(), 1)
        gaps = np.bincount(np.searchsorted(labelled_days, days[~silent & ~np.isin(days, labelled_days)]))
        if expected < _LABELS_TO_MISS or silent.sum() <= _TIMES_LONGEST_GAP * gaps[1:].max(initial=0):
            return None
        first = as_date(days[silent].min())
        return first, (
            f"No label has come for the {silent.sum():,} due rows from {first} on, though about {expected:,.0f} would "
            "usually differ from `source.default_label`. Mend the feed of labels, or lengthen `source.delay`. "
            "If the default is right, deliver it as the label of one of the newest rows."
        )

    def last_target_day(self) -> date | None:
        defaulted = self.counts(last=self._last_known) if self.pipeline.source.default_label is not None else {}
        return max(filter(None, [self.delivered.last_target_day(), *defaulted]), default=None)

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """Each day's revision, which also changes whenever more of the day's labels fall due."""
        own = self.delivered.revisions(first, last)
        if not self.pipeline.source.label_due:
            return {day: revision + (day <= self._last_known) for day, revision in own.items()}
        days, final = self._all_days()
        due = pd.Series(days[final <= day_number(self._last_known)]).value_counts().to_dict()
        return {day: revision * _REVISION_STEP + due.get(day_number(day), 0) for day, revision in own.items()}

    def counts(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        return self.delivered.counts(first, last)

    @property
    def _last_known(self) -> date:
        return self.pipeline.calendar_for("day", 0).last_known(self.today())

    @property
    def _time_columns(self) -> list[str]:
        return [TIME, *filter(None, [self.pipeline.source.label_due])]

    def _all_days(self) -> tuple[Ints, Ints]:
        state = hash(tuple(self.delivered.revisions().items()))
        if (found := self.cache.get(state)) is None:
            rows = self.delivered.read(columns=self._time_columns)
            found = days_of(rows, self.pipeline.settings), self._final_days(rows)
            self.cache.clear()
            self.cache[state] = found
        return found

    def _final_days(self, rows: pd.DataFrame) -> Ints:
        """The day number on which each row's label is final: the later of its `source.label_due` and its own day."""
        own = rows[TIME].dt.tz_localize(None)
        days = (times.to_numpy().astype("datetime64[D]") for times in (own, self._final_times(rows).fillna(own)))
        return np.asarray(np.maximum(*days).astype(np.int64))

    def _final_times(self, rows: pd.DataFrame) -> pd.Series:
        """The local time at which each row's label is final: its `source.label_due`, or its time without that."""
        name = self._time_columns[-1]
        column = next((rows[one] for one in rows if fold(one) == fold(name)), pd.Series(np.nan, rows.index))
        try:
            return pd.to_datetime(column, format="ISO8601").dt.tz_localize(None)
        except ValueError:
            raise UsageError(
                f"{self.pipeline.file}: `source.label_due` names {name}, which was not read as dates. "
                f"Add `{name}: timestamp` to `source.types`."
            ) from None

    def _with_default(self, labels: pd.Series, due: Mask) -> pd.Series:
        default, lacking = self.pipeline.source.default_label, labels.isna() & due
        if not is_text(labels):
            if np.isfinite(number := pd.to_numeric(default, errors="coerce")):
                return labels.mask(lacking, float(number))
            if labels.notna().any():
                raise UsageError(f"{self.pipeline.file}: `source.default_label` must be a number, as the labels are.")
        return labels.astype("str").mask(lacking, spell(default))
