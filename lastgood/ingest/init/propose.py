"""Proposes a new pipeline file with its reasons, writes it into a home, and says what to do next."""

import json
import re
import shlex
import unicodedata
from dataclasses import dataclass, field, replace
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.ingest.init import address, shapes, time_columns
from lastgood.ingest.init.axes import Clock, delay_in_days, find_clock, find_key, find_series, read_clock
from lastgood.ingest.init.horizon import country_of, horizon_for
from lastgood.ingest.init.measured import measured_beside
from lastgood.ingest.init.missing import is_safe_everywhere
from lastgood.ingest.init.sample import Sample, find_target, is_row_id, left_out, share_matching, take_sample
from lastgood.pipeline import load
from lastgood.pipeline.file import Document
from lastgood.pipeline.load import NAME, pipeline_files
from lastgood.pipeline.source import SERIES, Source, check_path
from lastgood.sources.cells import spell
from lastgood.sources.delivery import PACKED, READABLE, WORKBOOKS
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
    return replace(proposal, **found.proposed, notes=[*filter(None, [found.note]), *proposal.notes])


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
    proposal.checks = _checks(sample, target, [name for name in features if name not in attributes], proposal.task)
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
        problem = problem or "No column holds dates"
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


def _checks(sample: Sample, target: str, features: list[str], task: str) -> list[str]:
    """Only a count below zero halts: a sample cannot tell what else is impossible."""
    checks, values, name = [], sample.frame[target].dropna(), _scalar(sample.spelled(target))
    if task == "regression" and target in sample.numbers and len(values):
        if ((values >= 0) & (values % 1 == 0)).all():
            checks.append(f"{{column: {name}, min: 0}}")
        if values.max() > 0:
            checks.append(f"{{column: {name}, max: {spell(float(f'{values.max() * 10:.1g}'))}, on_failure: warn}}")
    for column in [target, *features]:
        seen = sorted(sample.frame[column].dropna().unique())
        if column not in sample.numbers and 0 < len(seen) <= FEW_VALUES:
            checks.append(f"{{column: {_scalar(sample.spelled(column))}, allowed: {_list(seen)}, on_failure: warn}}")
    return checks


def render(source: Source, proposal: Proposal) -> str:
    lines = [*(f"# {_comment(note)}" for note in proposal.notes), "source:"]

    def add(key: str, value: str | list[str] | None, comment: str = "") -> None:
        if value:
            line = f"  {key}: {_list(value) if isinstance(value, list) else _scalar(value)}"
            lines.append(f"{line:<30} # {comment}" if comment else line)

    add("path", source.path, "a file, folder or glob, or s3://bucket/prefix")
    for key in ("url", "table", "query"):
        add(key, getattr(source, key))
    add("time", proposal.time)
    for key in ("time_format", "time_marks", "utc_offset"):
        add(key, getattr(proposal, key))
    if proposal.time or "timezone" in source.model_fields_set:
        add("timezone", source.timezone, "where days begin, and the clock of times with no offset")
    add("frequency", proposal.frequency)
    add(
        "series",
        proposal.series,
        f"one series for each {'combination' if isinstance(proposal.series, list) else 'value'}",
    )
    lines += _shape_lines(proposal)
    add("key", proposal.key, "a row sent again replaces itself")
    add("delay", proposal.delay, proposal.reasons.get("delay", ""))
    if isinstance(proposal.missing, dict):
        lines += ["  missing:", *(f"    {_scalar(name)}: {_list(codes)}" for name, codes in proposal.missing.items())]
    else:
        add("missing", proposal.missing, "codes for an empty number")
    for key in ("decimal", "encoding", "sheet"):
        add(key, getattr(source, key))
    if proposal.checks:
        lines += ["", "# A failed check halts the delivery, unless it says `on_failure: warn`.", "checks:"]
        lines += [f"  - {check}" for check in proposal.checks]
    lines += ["", "model:"]
    add("target", proposal.target)
    add("task", proposal.task if proposal.task == "classification" else None)
    add("recipe", proposal.recipe)
    add("horizon", proposal.horizon, proposal.reasons.get("horizon", ""))
    if proposal.time and not proposal.recipe:
        if not proposal.horizon:
            lines.append(f"{'  # horizon: 14d':<30} # without it, each forecast covers one day")
        if proposal.frequency not in ("1mo", "1q") and (country := country_of(source.timezone)):
            lines.append(f"{f'  # holidays: {_scalar(country)}':<30} # the time zone's country, if its holidays matter")
    lines.append("  # List only what is known when the prediction is made.")
    add("features", proposal.features)
    lines += [f"  # Left out: {_comment(f'{name}, as {reason}')}." for name, reason in proposal.left_out.items()]
    lines += ["", "# alerts:", '#   notify: ["${SLACK_URL}"]    # Apprise URLs; secrets come from the environment']
    return "\n".join(lines) + "\n"


def _shape_lines(proposal: Proposal) -> list[str]:
    lines = ["  series: []"] if proposal.layout and not proposal.series else []
    lines += [f"  layout: {proposal.layout}"] if proposal.layout else []
    for key in ("aggregate", "types"):
        if pairs := [f"{_scalar(name)}: {value}" for name, value in getattr(proposal, key).items()]:
            lines.append(f"  {key}: {{{', '.join(pairs)}}}")
    return lines


def _scalar(text: str) -> str:
    if re.fullmatch(r"[^\W\d]([\w ./()%°-]*[\w)])?|\d+(min|h|d|w|mo|q)", text) and text.lower() not in (
        "null",
        "true",
        "false",
    ):
        return text
    return json.dumps(text, ensure_ascii=not text.isprintable())


def _list(texts: list[str]) -> str:
    return f"[{', '.join(map(_scalar, texts))}]"


def _comment(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def write_pipeline(
    home: Home, file: str, name: str | None, given: dict[str, Any], options: InitOptions, force: bool
) -> tuple[str, Proposal]:
    """`given` holds the `source` keys that flags set. Returns the pipeline's name."""
    given = given | _place(home, file, given)
    name = name or _name_for(given.get("path") or given.get("table", "").rpartition(".")[2])
    if not NAME.fullmatch(name):
        raise UsageError("--name takes up to 48 letters, digits, - and _.")
    twins = [twin for other, files in pipeline_files(home).items() if other.lower() == name.lower() for twin in files]
    if twins and not (force and twins[0].stem == name):
        raise UsageError(f"pipelines/{twins[0].name} exists. Give another --name, or --force to replace it.")
    try:
        source = Source(**given)
        proposal = propose(home.root, source, options)
        if source.url:
            url, to_do = address.for_the_file(source.url, name)
            source = source.model_copy(update={"url": url})
            proposal.notes += [to_do] if to_do else []
        text = render(source, proposal)
        Document.model_validate(load.parse(text.encode()))
    except ValidationError as error:
        raise UsageError("\n".join(load.explain(error))) from None
    home.pipelines.mkdir(exist_ok=True)
    (twins[0] if twins else home.pipelines / f"{name}.yaml").write_text(text, encoding="utf-8")
    return name, proposal


def _place(home: Home, file: str, given: dict[str, Any]) -> dict[str, str]:
    """The `source` keys that say where the rows are."""
    has_rows = given.keys() & {"table", "query"}
    if not address.is_address(file) and file.lower().endswith(address.SQLITE_FILES):
        file = f"sqlite:///{_from_home(home, file)}"
    if address.is_address(file):
        if for_files := given.keys() & {"encoding", "sheet"}:
            raise UsageError(f"--{min(for_files)} is for files, and FILE is a database.")
        return {"url": file} if has_rows else {"url": file, "table": address.only_table(home.root, file)}
    if has_rows:
        raise UsageError(f"--{min(has_rows)} is for a database, and FILE is no address such as postgresql://host/name.")
    if "sheet" in given and PurePosixPath(file.lower()).suffix in READABLE - WORKBOOKS - PACKED:
        raise UsageError("--sheet is for a workbook, and FILE is none.")
    try:
        return {"path": _from_home(home, check_path(file))}
    except ValueError as error:
        raise UsageError(f"`init` cannot read FILE: {error}.") from None


def next_command(home: Home, name: str) -> str:
    elsewhere = f"--home {shlex.quote(str(home.root))} " if home != Home.find() else ""
    return f"lastgood {elsewhere}train {name}"


def summary(name: str, proposal: Proposal, timezone: str | None) -> list[str]:
    every = f", every {proposal.frequency}" if proposal.frequency else ""
    facts = {
        "time": " and ".join(proposal.time) + every,
        "series": ", ".join(proposal.series) if isinstance(proposal.series, list) else proposal.series,
        "horizon": proposal.horizon,
        "delay": proposal.delay,
        "key": ", ".join(proposal.key),
        "target": proposal.target + (" (classification)" if proposal.task == "classification" else ""),
        "features": ", ".join(proposal.features),
    }
    lines = [f"Wrote pipelines/{name}.yaml.", *(f"  {key:<9} {fact}" for key, fact in facts.items() if fact)]
    lines += [f"  left out  {column}: {reason}" for column, reason in proposal.left_out.items()]
    if proposal.time and not timezone:
        lines.append("Days are taken as UTC. If they are local days, set `source.timezone`.")
    return [*lines, *proposal.notes, "Remove any feature that is not known when the prediction is made."]


def _from_home(home: Home, file: str) -> str:
    """A path as typed in the current folder, or failing that in the home."""
    if file.startswith("s3://"):
        return file
    typed = Path(file).expanduser()
    fixed = Path(re.split(r"[*?[]", str(typed))[0] + "x").parent if re.search(r"[*?[]", file) else typed
    place = typed.resolve() if fixed.exists() and not (home.root / fixed).exists() else home.root / typed
    return str(place.relative_to(home.root) if place.is_relative_to(home.root) else place)


def _name_for(path: str) -> str:
    stems = [part.split(".")[0] for part in PurePosixPath(path).parts if not re.search(r"[*?[]", part)]
    letters = unicodedata.normalize("NFKD", stems[-1] if stems else "").encode("ascii", "ignore").decode()
    return re.sub(r"[^a-z0-9]+", "_", letters.lower()).strip("_")[:48] or "data"
