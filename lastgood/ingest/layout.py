"""The role that a pipeline's settings give each column, by case-folded name."""

from collections.abc import Collection
from dataclasses import dataclass

from lastgood.errors import UsageError
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.source import SOURCE_SERIES, Join
from lastgood.sources.names import mentions
from lastgood_core.settings import TIME, fold


@dataclass(frozen=True)
class Layout:
    """The roles of a source's columns, such as time, series, key and target, by case-folded name."""

    time_parts: list[str]
    series: str | None
    series_parts: list[str]
    """The columns that are joined into `series`, if there are several."""
    key: list[str]
    """The columns that identify a row. Empty where rows have neither a time nor a `source.key`."""
    target: str | None
    named: set[str]
    """Columns whose values the pipeline uses: a bad cell in one halts."""
    kinds: dict[str, str]
    """The column types that the settings fix. The others are inferred from the first values."""
    features: set[str]
    takes_labels: bool
    """Whether labels may come in files of their own, as they may for rows that are predicted one by one over time."""
    booleans: set[str]
    """The columns that `source.types` calls boolean. They are stored as text."""
    identifying: set[str]
    """The columns that rows are matched by, whose values are never respelled, unless they name a series."""
    spellings: str
    """`source.spellings`, or else "ask"."""
    is_join: bool
    inputs: dict[str, str | None]
    """The features and what joins match by, which must not tell the outcome, each with its `changed_features`."""
    outcome: list[str]
    """The columns that come with a label: the target and, unless it is an input or in the key, `source.label_due`."""
    keeps_earlier_rows: bool
    """Whether a row that its delivery overwrites is kept, since its inputs may be needed as they stood."""

    @classmethod
    def of(cls, pipeline: Pipeline) -> "Layout":
        source, model = pipeline.source, pipeline.model
        parts, series = [fold(name) for name in source.time], fold(source.series) if source.series else None
        target = fold(model.target) if model else None
        joined = [fold(name) for name in source.series_parts]
        if joined and target == series:
            raise UsageError(f"{pipeline.file}: `series` is the name of each row's series. Use `{SOURCE_SERIES}`.")
        if parts and TIME in (series, target, *joined):
            raise UsageError(f"{pipeline.file}: `time` is the name of each row's time. Rename that column.")
        key = [fold(name) for name in source.row_key]
        if parts and (not key or set(parts) <= set(key)):
            key = [TIME, *filter(None, [series]), *(name for name in key if name not in (*parts, series, *joined))]
        features = {fold(name) for name in model.features} if model else set()
        on = [fold(name) for join in source.join.values() for name in join.on]
        kinds = {name: "text" for name in (*key, series, *on) if name and name not in features}
        kinds |= {fold(name): "number" for check in pipeline.checks if check.has_range for name in check.column}
        due = [fold(source.label_due)] if source.label_due else []
        kinds |= {name: "timestamp" for name in due if name not in (*features, *key, *parts)}
        booleans = {fold(name) for name, kind in source.types.items() if kind == "boolean"}
        kinds |= {fold(name): kind for name, kind in source.types.items()} | dict.fromkeys(booleans, "text")
        if series:
            kinds |= dict.fromkeys([series, *joined], "text")
        if model and target and model.task != "classification":
            kinds[target] = "number"
        if parts:
            kinds[TIME] = "timestamp"
        named = {fold(name) for where, name in mentions(pipeline) if where != "source.time"} - (set(parts) - features)
        checked = {fold(name) for check in pipeline.checks for name in check.column}
        is_join = isinstance(source, Join)
        inputs, said = sorted({*features, *on} - {*key, *parts, TIME}), source.changed_features
        rules = {fold(name): said[name] for name in said} if isinstance(said, dict) else dict.fromkeys(inputs, said)
        return cls(
            time_parts=parts,
            series=series,
            series_parts=joined,
            key=key,
            target=target,
            named=named | checked,
            kinds=kinds,
            features=features,
            takes_labels=pipeline.predicts_timed_rows,
            booleans=booleans,
            identifying={*key, *parts, *joined, *on},
            # A join does not know which of its columns are used, so it halts for none.
            spellings=source.spellings or ("keep" if is_join else "ask"),
            is_join=is_join,
            inputs={name: rules.get(name) for name in inputs},
            outcome=[*filter(None, [target]), *({*due} - {*features, *on, *key, *parts, TIME})],
            keeps_earlier_rows=pipeline.predicts_timed_rows and said != "apply",
        )

    def spelling_rules(self, columns: Collection[str]) -> dict[str, str]:
        """Return, by column, how to treat variant spellings of a value: "merge", "keep", "ask" or "boolean". Of
        `columns`, it covers the features, target and series, or in a join all that rows are not matched by. Columns
        declared boolean are always included."""
        used = (name for name in columns if self.is_join or name in self.features or name == self.target)
        rules = {name: self.spellings for name in used if name not in self.identifying}
        series = () if self.is_join else self.series_parts or (self.series,)
        rules |= {name: self.spellings for name in columns if name in series}
        return rules | {name: "boolean" for name in self.booleans if self.kinds[name] == "text"}

    @property
    def keyed_by_time(self) -> bool:
        """Whether the time is part of a row's key, so that a correction never moves a row to another day."""
        return bool(self.time_parts) and self.key[0] == TIME

    @property
    def rows_can_move(self) -> bool:
        """Whether rows have a time that is no part of their key, so that a correction may move one to another day."""
        return bool(self.time_parts) and not self.keyed_by_time

    @property
    def key_as_delivered(self) -> list[str]:
        """The columns of a delivery that the key is made from."""
        if not self.keyed_by_time:
            return self.key
        joined = self.series if self.series_parts else None
        return [*self.time_parts, *self.series_parts, *(name for name in self.key[1:] if name != joined)]
