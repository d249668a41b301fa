"""Proposes the settings of a new pipeline from a sample of its rows, with the reasons."""

import json
import re
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path

import pandas as pd

from lastgood.errors import UsageError
from lastgood.init import features, shapes, time_columns
from lastgood.init.axes import Clock, find_clocks, find_key, find_series, read_clock, widened
from lastgood.init.choice import Choice, UndecidedError
from lastgood.init.due_dates import find_due_date
from lastgood.init.horizon import horizon_for
from lastgood.init.missing import is_safe_everywhere
from lastgood.init.sample import MOSTLY, Sample, find_target, is_row_id, looks_like_a_date, share_matching, take_sample
from lastgood.pipeline.source import SERIES, Source
from lastgood.redaction import without_values
from lastgood_core.settings import TIME, Settings, TaskName, fold
from lastgood_training.absent import is_sparse
from lastgood_training.dataset import labels

FEW_VALUES = 12
FEWEST_FLAGS = 30
"""With fewer values, a count may be only 0 and 1 by chance."""
NEAR_ZERO = 0.25
"""As a share of the median."""
OPPOSITES = {"1": "0", "yes": "no", "y": "n", "true": "false"}
MARKS_NOTES = {
    "end": "The times name each interval's end, and its row is stored at its start. If not, give --time-marks start.",
    "period": "The periods are counted from 1 at local midnight.",
}


@dataclass(frozen=True)
class InitOptions:
    """The options of `lastgood init` that are not part of the `source` section."""

    target: str | None = None
    features: list[str] | None = None
    task: TaskName | None = None
    timed: bool = True
    horizon: str | None = None
    time_marks: str | None = None
    is_retry: bool = False
    """Whether a first proposal halted. More is then read, and a key or series is widened until no row repeats."""


@dataclass
class Proposal:
    """The settings that `init` proposes, with its reasons and notes. Columns are spelled as in the data."""

    target: str = ""
    task: TaskName = "regression"
    time: list[str] = field(default_factory=list)
    frequency: str | None = None
    time_format: str | None = None
    time_marks: str | None = None
    absent: str | None = None
    utc_offset: str | None = None
    missing: list[str] | dict[str, list[str]] = field(default_factory=list)
    series: str | list[str] | None = None
    layout: str | None = None
    aggregate: dict[str, str] = field(default_factory=dict)
    types: dict[str, str] = field(default_factory=dict)
    horizon: str | None = None
    delay: str | None = None
    label_due: str | None = None
    default_label: str | None = None
    recipe: str | None = None
    reasons: dict[str, str] = field(default_factory=dict)
    """Why `horizon` and `delay` are what they are."""
    key: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    past_features: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    choices: list[Choice] = field(default_factory=list)
    halts: list[str] = field(default_factory=list)
    """What ingest will hold back. These quote cells, so they stay out of the pipeline file."""


@dataclass(frozen=True)
class Axes:
    """How a sample's rows are identified: their time (`clock`), and series or key columns, and whether to forecast."""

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
    sample = take_sample(root, source, {fold(name) for name in named if name}, is_retry=options.is_retry)
    if options.timed:
        time_columns.refuse_mixed_periods(
            sample, [name for name in map(fold, source.time) if name in sample.frame] or list(sample.frame)[:1]
        )
    if not options.timed or options.task == "classification":
        return _propose(root, source, options, sample)
    wants_rows = bool(source.key or options.features or options.task or options.time_marks or source.label_due)
    finder = shapes.Finder(root, sample, source, options.target, bool(options.horizon), wants_rows)
    found = finder.find()
    try:
        proposal = _propose(root, found.source, replace(options, target=found.target), found.sample)
    except UndecidedError as error:
        if error.choice.flag != "--target" or not (count := finder.count_target()):
            raise
        question = f"{error.choice.question} `{count}` is the number of events in each period."
        answers = list(dict.fromkeys([*error.choice.answers, count]))
        raise UndecidedError(replace(error.choice, question=question, answers=answers)) from None
    types = proposal.types | found.proposed.get("types", {})
    if "aggregate" in found.proposed and not source.time:
        proposal.choices += _time_choice(sample, find_clocks(sample, source, [fold(proposal.target)]))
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
    if options.is_retry and axes.clock and not (source.key or source.series_columns):
        wider = widened(sample, axes.clock, axes.series if axes.is_forecast else axes.key, [target], axes.is_forecast)
        axes = replace(axes, series=wider) if axes.is_forecast else replace(axes, key=wider)
    if options.horizon and not axes.is_forecast:
        raise UsageError("--horizon is for forecasts, which need a time and a target that is a number.")
    proposal.target = sample.spelled(target)
    _propose_task(
        proposal, sample, target, options.task or ("regression" if options.horizon else None), axes.is_forecast
    )
    proposal.label_due, questions = find_due_date(sample, None if axes.is_forecast else axes.clock, target, source)
    proposal.choices += questions
    sample = _propose_default_label(proposal, sample, target, axes, options.task)
    if options.features is None:
        chosen = _choose_features(proposal, sample, axes, target)
    else:
        chosen = [sample.find("--features", name) for name in options.features]
    if not axes.is_forecast and not chosen:
        reasons = "".join(f" {name} is left out, as {reason}." for name, reason in proposal.left_out.items())
        raise UsageError(f"No column is left to learn from.{reasons} Give --time, or --features.")
    ids = (name for name in sample.frame if name != target and is_row_id(sample, name) and sample.frame[name].is_unique)
    key = axes.key if axes.clock or axes.key else list(islice(ids, 1))
    proposal.key, proposal.features = list(map(sample.spelled, key)), list(map(sample.spelled, chosen))
    used = [name for name in (target, *chosen, *map(fold, proposal.past_features)) if name not in axes.columns]
    proposal.types = {sample.spelled(name): kind for name in used if (kind := _type_to_declare(sample, name))}
    _propose_tidying(proposal, sample, source)
    if axes.clock:
        _propose_time(proposal, sample, axes.clock, options.time_marks, axes.is_forecast)
        if axes.is_forecast:
            _propose_forecast(proposal, axes.clock, list(map(sample.spelled, axes.series)), options.horizon)
            if not (source.absent or source.path == shapes.SUMS) and is_sparse(
                *_as_published(sample, axes, Settings(target))
            ):
                _propose_absent(proposal, sample.frame[target])
        else:
            proposal.recipe = "tabular"
            why = "The target is a class" if proposal.task == "classification" else "The rows form no regular series"
            proposal.notes.append(f"{why}, so each row is predicted from its own features, and followed over time.")
    return proposal


def _propose_task(proposal: Proposal, sample: Sample, target: str, given: TaskName | None, is_forecast: bool) -> None:
    values = sample.frame[target].dropna()
    if values.empty and not given:
        raise UsageError(f"{proposal.target} has no values. If they are yet to come, give --task.")
    has_two = len(values) >= FEWEST_FLAGS and values.nunique() == 2
    is_class = not is_forecast and (has_two or _is_class(sample, target))
    proposal.task = given or ("classification" if is_class else "regression")
    if given or len(values) < FEWEST_FLAGS or _is_class(sample, target) or (is_forecast and not has_two):
        return
    if 1 < values.nunique() <= FEW_VALUES and (values % 1 == 0).all():
        question = f"{proposal.target} has only {values.nunique()} values. Are they classes or amounts?"
        tasks = dict.fromkeys([proposal.task, "classification", "regression"])
        proposal.choices.append(Choice("--task", question, list(tasks)))


def _choose_features(proposal: Proposal, sample: Sample, axes: Axes, target: str) -> list[str]:
    """Return the features, and record why each other column is left out."""
    # Where several columns make a series, each is a static attribute that a model can learn from.
    attributes = axes.series if len(axes.series) > 1 else []
    taken = {*axes.columns, target} - set(attributes) | ({SERIES} if attributes else set())
    candidates = [name for name in sample.frame if name not in taken]
    reasons = {name: reason for name in candidates if (reason := features.useless(sample, name))}
    rest = [name for name in candidates if name not in (*reasons, *attributes)]
    reasons |= features.leaks(sample, *_as_published(sample, axes, Settings(target, tuple(rest), task=proposal.task)))
    if axes.clock and axes.is_forecast:
        rest = [name for name in rest if name not in reasons]
        reasons |= {name: "it is a time of day" for name in rest if _is_end_of_the_time(sample, name)}
        past = features.measured_beside(sample, axes.clock, axes.series, rest, target)
        proposal.past_features = list(map(sample.spelled, past))
        candidates = [name for name in candidates if name not in past]
    left_out = [name for name in candidates if name in reasons and name not in attributes]
    proposal.left_out = {sample.spelled(name): reasons[name] for name in left_out}
    return [name for name in candidates if name not in reasons]


def _as_published(sample: Sample, axes: Axes, settings: Settings) -> tuple[pd.DataFrame, Settings]:
    """The sample's rows with `time` and `series` columns as ingest would publish them, and the settings to match."""
    if not axes.clock:
        return sample.frame, replace(settings, timed=False)
    clock = axes.clock
    rows = sample.frame.assign(**{TIME: pd.to_datetime(clock.moments.astype("datetime64[us]"), utc=True)})
    if axes.series:
        rows[SERIES] = sample.frame.groupby(axes.series, dropna=False).ngroup().astype(str)
    settings = replace(settings, timezone=clock.source.timezone, series=SERIES if axes.series else None)
    return rows[rows[TIME].notna()], replace(settings, period=clock.period)


def _refuse_numbers_with_units(sample: Sample, target: str) -> None:
    """Refuse a target of numbers with units, such as "3.5 kg", since each would be a class of its own."""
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
    elif clocks := find_clocks(sample, source, besides):
        clock = clocks[0]
        proposal.choices += _time_choice(sample, clocks)
    else:
        clock = None
        problem = time_columns.why_unread(sample, besides)
        flags = {"--series": source.series, "--time-format": source.time_format, "--time-marks": source.time_marks}
        if flag := next((flag for flag, value in flags.items() if value), None):
            raise UsageError(f"{flag} needs a time, and {problem or 'no column reads as one'}. Give --time.")
        if problem and "timezone" in source.model_fields_set:
            raise UsageError(f"{problem}. Give --time and --time-format, or --no-time.")
        problem = without_values(problem or "No column holds dates")
        proposal.notes.append(f"{problem}, so each row is predicted by itself. --time names a time column.")
    return clock


def _time_choice(sample: Sample, clocks: list[Clock]) -> list[Choice]:
    """A list of one question, on which column is the rows' time, or an empty list if there is only one candidate."""
    partial = [name for name in sample.frame if 0 < sample.frame[name].notna().mean() < MOSTLY]
    options = [clock.columns for clock in clocks] + [[name] for name in partial if looks_like_a_date(sample, name)]
    answers = [",".join(map(sample.spelled, columns)) for columns in options]
    return [Choice("--time", "Which date is each row's own?", answers)] if len(answers) > 1 else []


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
        "give them an id and name it with --key. To forecast a number's daily sums, give --horizon."
    )
    return Axes()


def _is_class(sample: Sample, target: str) -> bool:
    values = sample.frame[target].dropna()
    return target not in sample.numbers or (len(values) >= FEWEST_FLAGS and set(values.unique()) == {0, 1})


def _propose_default_label(proposal: Proposal, sample: Sample, target: str, axes: Axes, task: str | None) -> Sample:
    """If timed rows have only one label, such as "yes", and otherwise none, set its opposite as the proposal's default.

    Returns the sample, with empty labels filled in if a default was set.
    """
    column = sample.frame[target]
    if not axes.clock or axes.is_forecast or task == "regression" or column.nunique() != 1 or column.notna().all():
        return sample
    only = labels(column).dropna().iloc[0]
    if only.lower() in OPPOSITES.values():
        return sample
    default = "0" if target in sample.numbers else OPPOSITES.get(only.lower(), "other")
    proposal.task, proposal.default_label = "classification", default
    proposal.notes.append(
        f"Every label is {only!r}, so a row that has none once `source.delay` has passed counts as {default!r}. "
        "Make the delay as long as such a label can take to come."
    )
    return replace(sample, frame=sample.frame.fillna({target: 0 if target in sample.numbers else default}))


def _propose_forecast(proposal: Proposal, clock: Clock, series: list[str], horizon: str | None) -> None:
    proposal.frequency = proposal.frequency or clock.frequency
    proposal.series = series if len(series) > 1 else next(iter(series), None)
    proposal.horizon, reason = (horizon, "how much each forecast covers") if horizon else horizon_for(clock)
    proposal.reasons |= {"horizon": reason} if reason else {}


def _propose_absent(proposal: Proposal, values: pd.Series) -> None:
    """Propose `source.absent`: zero if the values come close to 0, as sales do, and otherwise unknown."""
    is_near_zero = 0 < values.min() <= max(1, NEAR_ZERO * values.median())
    answers = ["zero", "unknown"] if is_near_zero else ["unknown", "zero"]
    question = f"Many times have no row, and {proposal.target} is never 0. Is it zero at those times, or unknown?"
    proposal.absent = answers[0]
    proposal.choices.append(Choice("--absent", question, answers))


def _type_to_declare(sample: Sample, name: str) -> str | None:
    """The column's entry for `source.types`: boolean, text for codes that are mostly numbers, or None."""
    if name in sample.numbers:
        return None
    values = sample.frame[name].dropna().unique()
    words = {str(value).lower() for value in values[: FEW_VALUES + 1]}
    if words == {"true", "false"} or (words == {"yes", "no"} and len(values) > len(words)):
        return "boolean"
    return "text" if share_matching(sample, name, r"^-?[\d.,]+$", filled=True) > 0.5 else None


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
