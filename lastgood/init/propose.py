"""Proposes the settings of a new pipeline from a sample of its rows, with the reasons."""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

from lastgood.errors import UsageError
from lastgood.init import shapes, time_columns
from lastgood.init.axes import Clock, delay_in_days, find_clock, find_key, find_series, read_clock
from lastgood.init.horizon import horizon_for
from lastgood.init.measured import measured_beside
from lastgood.init.missing import is_safe_everywhere
from lastgood.init.sample import Sample, find_target, is_row_id, left_out, share_matching, take_sample
from lastgood.pipeline.source import SERIES, Source
from lastgood.redaction import without_values
from lastgood.sources.cells import spell
from lastgood_training.settings import fold

FEW_VALUES = 12
FEWEST_FLAGS = 30
"""With fewer values, a count may be only 0 and 1 by chance."""
MARKS_NOTES = {
    "end": "The times name each interval's end, and its row is stored at its start. If not, give --time-marks start.",
    "period": "The periods are counted from 1 at local midnight.",
}


@dataclass(frozen=True)
class InitOptions:
    """What the flags say beyond the `source` section."""

    target: str | None = None
    features: list[str] | None = None
    task: str | None = None
    timed: bool = True
    horizon: str | None = None
    time_marks: str | None = None


@dataclass
class Proposal:
    """Columns are spelled as the data spells them."""

    target: str = ""
    task: str = "regression"
    time: list[str] = field(default_factory=list)
    frequency: str | None = None
    time_format: str | None = None
    time_marks: str | None = None
    utc_offset: str | None = None
    missing: list[str] | dict[str, list[str]] = field(default_factory=list)
    series: str | list[str] | None = None
    layout: str | None = None
    aggregate: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    horizon: str | None = None
    delay: str | None = None
    recipe: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    """Why `horizon` and `delay` are what they are."""
    key: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Axes:
    """By folded name. With a clock, the rows are either forecast or predicted one by one."""

    clock: Clock | None = None
    series: list[str] = field(default_factory=list)
    key: list[str] = field(default_factory=list)
    is_forecast: bool = False

    @property
    def columns(self) -> list[str]:
        return [*([*self.clock.columns, "time"] if self.clock else ()), *self.series, *self.key]


def propose(root: Path, source: Source, options: InitOptions) -> Proposal:
    source = source.model_copy(update={"time_marks": options.time_marks})
    named = [*source.time, *source.key, *source.series_columns, options.target, *(options.features or ())]
    sample = take_sample(root, source, {fold(name) for name in named if name})
    if not options.timed or options.task == "classification":
        return _propose(root, source, options, sample)
    wants_rows = bool(source.key or options.features or options.task or options.time_marks)
    found = shapes.Finder(root, sample, source, options.target, bool(options.horizon), wants_rows).find()
    proposal = _propose(root, found.source, replace(options, target=found.target), found.sample)
    types = proposal.types | found.proposed.get("types", {})
    return replace(
        proposal, **(found.proposed | {"types": types}), notes=[*filter(None, [found.note]), *proposal.notes]
    )


def _propose(root: Path, source: Source, options: InitOptions, sample: Sample) -> Proposal:
    proposal = Proposal()
    target = sample.find("--target", options.target) if options.target else sample.label
    if target and options.task == "regression" and target not in sample.numbers:
        raise UsageError(f"--task regression needs a target of numbers, and {sample.spelled(target)} holds text.")
    if target and not options.task:
        _refuse_numbers_with_units(sample, target)
    clock = _clock(sample, source, target, proposal) if options.timed else None
    axes = _axes(sample, source, options, clock, target, proposal)
    if not target:
        target = find_target(sample, [name for name in sample.frame if name not in axes.columns], axes.is_forecast)
        if axes.is_forecast and _is_class(sample, target):
            axes = _axes(sample, source, options, clock, target, proposal)
    # Where several columns make a series, each is a static attribute that a model can learn from.
    attributes = axes.series if len(axes.series) > 1 else []
    taken = {*axes.columns, target} - set(attributes) | ({SERIES} if attributes else set())
    candidates = [name for name in sample.frame if name not in taken]
    if options.features is None:
        reasons = left_out(sample, candidates, target)
        if axes.clock and axes.is_forecast:
            rest = [name for name in candidates if name not in (*reasons, *attributes)]
            reasons |= {name: "it is a time of day" for name in rest if _is_end_of_the_time(sample, name)}
            reasons |= measured_beside(sample, axes.clock, axes.series, rest, target)
        features = [name for name in candidates if name not in reasons]
    else:
        reasons, features = {}, [sample.find("--features", name) for name in options.features]
    if not axes.is_forecast and not features:
        raise UsageError("No column is left to learn from. Give --time, or --features.")
    if options.horizon and not axes.is_forecast:
        raise UsageError("--horizon is for forecasts, which need a time and a target that is a number.")
    ids = (name for name in candidates if is_row_id(sample, name) and sample.frame[name].is_unique)
    key = axes.key if axes.clock or axes.key else list(islice(ids, 1))
    is_class = _is_class(sample, target) if axes.clock and not axes.is_forecast else target not in sample.numbers
    proposal.target = sample.spelled(target)
    proposal.task = options.task or ("classification" if is_class else "regression")
    proposal.key, proposal.features = list(map(sample.spelled, key)), list(map(sample.spelled, features))
    proposal.left_out = {sample.spelled(name): reason for name, reason in reasons.items() if name not in attributes}
    booleans = [name for name in (target, *features) if name not in axes.columns and _is_boolean(sample, name)]
    proposal.types = {sample.spelled(name): "boolean" for name in booleans}
    proposal.checks = [] if target in booleans else _checks(sample, target, proposal.task)
    _propose_tidying(proposal, sample, source)
    if axes.clock:
        _propose_time(proposal, sample, axes.clock, options.time_marks, axes.is_forecast)
        if axes.is_forecast:
            _propose_forecast(proposal, axes.clock, list(map(sample.spelled, axes.series)), options.horizon)
        else:
            newest = sample if sample.is_whole else take_sample(root, source, list(sample.frame), newest=True)
            _propose_timed_rows(proposal, newest, source)
    return proposal


def _refuse_numbers_with_units(sample: Sample, target: str) -> None:
    """As text, each such number would be a class of its own."""
    values = sample.frame[target].dropna()
    is_text = target not in sample.numbers and values.nunique() > FEW_VALUES
    if is_text and share_matching(sample, target, r"^-?\d+[.,]\d+ ?\D+$") > 0.5:
        raise UsageError(
            f"{sample.spelled(target)} holds text such as {values.iloc[0][:40]!r}. Take the unit out of its cells, "
            "or give --task classification."
        )


def _is_end_of_the_time(sample: Sample, name: str) -> bool:
    return bool(re.search(time_columns.END_NAME, name)) and time_columns.is_time_of_day(sample, name)


def _propose_time(proposal: Proposal, sample: Sample, clock: Clock, stated: str | None, is_forecast: bool) -> None:
    proposal.time, proposal.time_format = list(map(sample.spelled, clock.columns)), clock.time_format
    marks, proposal.utc_offset = clock.source.marks, clock.source.utc_offset
    # The end of a contract or a trip is an instant, and no interval's end.
    if stated or marks == "period" or (marks == "end" and is_forecast):
        proposal.time_marks, proposal.frequency = marks, clock.source.frequency
        proposal.notes += [MARKS_NOTES[marks]] if marks in MARKS_NOTES and not stated else []
    if proposal.utc_offset:
        proposal.notes.append(f"By their column's name, times with no offset are read as UTC{proposal.utc_offset}.")


def _propose_tidying(proposal: Proposal, sample: Sample, source: Source) -> None:
    by_column = {sample.spelled(name): codes for name, codes in sample.codes.items()}
    codes = sorted({code for some in by_column.values() for code in some})
    lowest = float(sample.frame[sample.numbers].min().fillna(0).min()) if sample.numbers else 0
    is_shared = all(is_safe_everywhere(code, lowest) for code in codes)
    proposal.missing = list(source.missing) or (codes if is_shared else by_column)
    for code in codes:
        columns = ", ".join(name for name, some in by_column.items() if code in some)[:200]
        doubt = "If it is a real value, take it out of `source.missing`"
        doubt = doubt if re.search(r"\d", code) else "If it means zero, write 0 in the data"
        proposal.notes.append(f"{code!r} in {columns} is taken as a code for an empty cell. {doubt}.")
    for kind in dict.fromkeys(sample.cells.summaries.values()):
        line = min(line for line, found in sample.cells.summaries.items() if found == kind)
        proposal.notes.append(f"Line {line} holds {kind}. Such lines are left out.")


def _clock(sample: Sample, source: Source, target: str | None, proposal: Proposal) -> Clock | None:
    besides = [target] if target else []
    if source.time:
        if not (clock := read_clock(sample, [sample.find("--time", name) for name in source.time], source)):
            raise UsageError(f"{' and '.join(source.time)} cannot be read as a time. Give --time-format.")
    elif not (clock := find_clock(sample, source, besides)):
        problem = time_columns.why_unread(sample, besides)
        flags = {"--series": source.series, "--time-format": source.time_format, "--time-marks": source.time_marks}
        if flag := next((flag for flag, value in flags.items() if value), None):
            raise UsageError(f"{flag} needs a time, and {problem or 'no column reads as one'}. Give --time.")
        if problem and "timezone" in source.model_fields_set:
            raise UsageError(f"{problem}. Give --time and --time-format, or --no-time.")
        problem = without_values(problem or "No column holds dates")
        proposal.notes.append(f"{problem}, so each row is predicted by itself. --time names a time column.")
    return clock


def _axes(
    sample: Sample, source: Source, options: InitOptions, clock: Clock | None, target: str | None, proposal: Proposal
) -> Axes:
    key, besides = [sample.find("--key", name) for name in source.key], [target] if target else []
    series = [sample.find("--series", name) for name in source.series_columns]
    if not clock:
        return Axes(key=key)
    wants_forecast = bool(series or options.horizon)
    is_number = target is None or target in sample.numbers
    may_be_class = target is not None and _is_class(sample, target) and not (wants_forecast or options.task)
    if is_number and not may_be_class and options.task != "classification" and not sample.label:
        if not series and (clock.is_regular or wants_forecast) and not clock.is_key():
            series = find_series(sample, clock, besides)
        if series or (clock.is_key() and (clock.is_regular or wants_forecast)):
            return Axes(clock, series, key, is_forecast=True)
    if series and key:
        raise UsageError("These rows are predicted one by one, so --series would only be their key. Leave out one.")
    if key := key or ([*series, *clock.columns] if series else find_key(sample, clock, besides)):
        return Axes(clock, key=key)
    time, repeats = " and ".join(map(sample.spelled, clock.columns)), len(sample.frame) - len(clock.distinct)
    problem = f"{repeats:,} of {len(sample.frame):,} rows repeat another's {time} or have none, and there is no id"
    if source.time or source.time_format or source.time_marks or options.horizon:
        raise UsageError(f"{problem}. Give --series or --key, or add the rows up to one for each time.")
    proposal.notes.append(
        f"{problem}, so the time is not used and each row is predicted by itself. To follow the rows over time, "
        "give them an id and name it with --key. To forecast totals, add the rows up first."
    )
    return Axes()


def _is_class(sample: Sample, target: str) -> bool:
    values = sample.frame[target].dropna()
    return target not in sample.numbers or (len(values) >= FEWEST_FLAGS and set(values.unique()) == {0, 1})


def _propose_forecast(proposal: Proposal, clock: Clock, series: list[str], horizon: str | None) -> None:
    proposal.frequency = proposal.frequency or clock.frequency
    proposal.series = series if len(series) > 1 else next(iter(series), None)
    proposal.horizon, reason = (horizon, "how much each forecast covers") if horizon else horizon_for(clock)
    proposal.reasons |= {"horizon": reason} if reason else {}


def _propose_timed_rows(proposal: Proposal, newest: Sample, source: Source) -> None:
    proposal.recipe = "tabular"
    why = "The target is a class" if proposal.task == "classification" else "The rows form no regular series"
    proposal.notes.append(f"{why}, so each row is predicted from its own features, and followed over time.")
    columns, target = list(map(fold, proposal.time)), fold(proposal.target)
    clock = read_clock(newest, columns, source) if set(newest.frame) >= {*columns, target} else None
    if days := clock and delay_in_days(clock, newest.frame[target]):
        proposal.delay = f"{days}d"
        proposal.reasons["delay"] = f"the rows of the newest {days} days have no label yet"
    else:
        proposal.notes.append("The data does not show that labels come late. If they do, set `source.delay`.")


def _is_boolean(sample: Sample, name: str) -> bool:
    """Whether it holds only true and false, or only yes and no in more than one letter case."""
    values = sample.frame[name].dropna().unique()
    words = {str(value).lower() for value in values[: FEW_VALUES + 1]}
    return words == {"true", "false"} or (words == {"yes", "no"} and len(values) > len(words))


def _checks(sample: Sample, target: str, task: str) -> list[str]:
    """Only a count below zero halts: a sample cannot tell what else is impossible."""
    checks, values, name = [], sample.frame[target].dropna(), yaml_scalar(sample.spelled(target))
    if task == "regression" and target in sample.numbers and len(values):
        if ((values >= 0) & (values % 1 == 0)).all():
            checks.append(f"{{column: {name}, min: 0}}")
        if values.max() > 0:
            checks.append(f"{{column: {name}, max: {spell(float(f'{values.max() * 10:.1g}'))}, on_failure: warn}}")
    # A feature's values may be people's names, so only the classes are written into the file.
    if target not in sample.numbers and 0 < len(classes := sorted(values.unique())) <= FEW_VALUES:
        checks.append(f"{{column: {name}, allowed: {yaml_list(classes)}, on_failure: warn}}")
    return checks


def yaml_scalar(text: str) -> str:
    if re.fullmatch(r"[^\W\d]([\w ./()%°-]*[\w)])?|\d+(min|h|d|w|mo|q)", text) and text.lower() not in (
        "null",
        "true",
        "false",
    ):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def yaml_list(texts: list[str]) -> str:
    return f"[{', '.join(map(yaml_scalar, texts))}]"
