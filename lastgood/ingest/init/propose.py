"""Proposes a new pipeline file with its reasons, writes it into a home, and says what to do next."""

import json
import re
import shlex
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.ingest.init.sample import (
    Clock,
    Sample,
    find_clock,
    find_series,
    find_target,
    is_row_id,
    left_out,
    read_clock,
    take_sample,
)
from lastgood.pipeline import load
from lastgood.pipeline.file import Document
from lastgood.pipeline.load import NAME, pipeline_files
from lastgood.pipeline.source import Source, check_path
from lastgood.sources.cells import spell
from lastgood_training.settings import fold

FEW_VALUES = 12


@dataclass(frozen=True)
class InitOptions:
    """What the flags say beyond the `source` section."""

    target: str | None = None
    features: list[str] | None = None
    task: str | None = None
    timed: bool = True


@dataclass
class Proposal:
    """Columns are spelled as the data spells them."""

    target: str = ""
    task: str = "regression"
    time: list[str] = field(default_factory=list)
    frequency: str | None = None
    series: str | None = None
    key: list[str] = field(default_factory=list)
    features: list[str] = field(default_factory=list)
    left_out: dict[str, str] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


def propose(root: Path, source: Source, options: InitOptions) -> Proposal:
    named = [*source.time, *source.key, source.series, options.target, *(options.features or ())]
    sample = take_sample(root, source, {fold(name) for name in named if name})
    proposal = Proposal()
    target = sample.find("--target", options.target) if options.target else None
    classifies = options.task == "classification" or (target is not None and target not in sample.numbers)
    clock, series = _axes(sample, source, target, proposal) if options.timed and not classifies else (None, None)
    key = [sample.find("--key", name) for name in source.key]
    taken = [*(clock.columns if clock else ()), series, *key]
    candidates = [name for name in sample.frame if name not in taken and not (clock and name == "time")]
    target = target or find_target(sample, candidates, timed=clock is not None)
    candidates = [name for name in candidates if name != target]
    if options.features is None:
        reasons = left_out(sample, candidates, target)
        features = [name for name in candidates if name not in reasons]
    else:
        reasons, features = {}, [sample.find("--features", name) for name in options.features]
    if not clock and not features:
        raise UsageError("No column is left to learn from. Give --time, or --features.")
    if not clock and not key:
        key = [name for name in candidates if is_row_id(sample, name) and sample.frame[name].is_unique][:1]
    proposal.target, proposal.series = sample.spelled(target), series and sample.spelled(series)
    proposal.task = options.task or ("regression" if target in sample.numbers else "classification")
    proposal.time = [sample.spelled(name) for name in clock.columns] if clock else []
    proposal.frequency = clock.frequency if clock else None
    proposal.key, proposal.features = list(map(sample.spelled, key)), list(map(sample.spelled, features))
    proposal.left_out = {sample.spelled(name): reason for name, reason in reasons.items()}
    proposal.checks = _checks(sample, target, features, proposal.task)
    return proposal


def _axes(sample: Sample, source: Source, target: str | None, proposal: Proposal) -> tuple[Clock | None, str | None]:
    if source.time:
        clock = read_clock(sample, [sample.find("--time", name) for name in source.time], source)
        if not clock:
            raise UsageError(f"{' and '.join(source.time)} cannot be read as a time. Give --time-format.")
    elif not (clock := find_clock(sample, source)):
        if source.series:
            raise UsageError("--series needs a time, and none was found. Give --time.")
        proposal.notes.append("No time column was found, so each row is predicted by itself. --time names one.")
        return None, None
    if source.series:
        return clock, sample.find("--series", source.series)
    if clock.is_key():
        return clock, None
    if series := find_series(sample, clock, besides=[target] if target else []):
        return clock, series
    problem = f"Many rows share each {' and '.join(map(sample.spelled, clock.columns))}, and no column tells them apart"
    if source.time:
        raise UsageError(f"{problem}. Give --series, or add the rows up to one for each time.")
    proposal.notes.append(f"{problem}, so each row is predicted by itself. To forecast totals, add the rows up first.")
    return None, None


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
    add("time", proposal.time)
    if proposal.time:
        add("time_format", source.time_format)
        add("timezone", source.timezone, "where days begin, and the clock of times with no offset")
        add("frequency", proposal.frequency)
    add("series", proposal.series, "one series for each value")
    add("key", proposal.key, "a row sent again replaces itself")
    for key in ("decimal", "encoding", "sheet"):
        add(key, getattr(source, key))
    if proposal.checks:
        lines += ["", "# A failed check halts the delivery, unless it says `on_failure: warn`.", "checks:"]
        lines += [f"  - {check}" for check in proposal.checks]
    lines += ["", "model:"]
    add("target", proposal.target)
    add("task", proposal.task if proposal.task == "classification" else None)
    lines.append("  # List only what is known when the prediction is made.")
    add("features", proposal.features)
    lines += [f"  # Left out: {_comment(f'{name}, as {reason}')}." for name, reason in proposal.left_out.items()]
    lines += ["", "# alerts:", '#   notify: ["${SLACK_URL}"]    # Apprise URLs; secrets come from the environment']
    return "\n".join(lines) + "\n"


def _scalar(text: str) -> str:
    if re.fullmatch(r"[^\W\d]([\w ./()%°-]*[\w)])?|\d+(min|h|d)", text) and text.lower() not in (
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
    try:
        path = _from_home(home, check_path(file))
    except ValueError as error:
        raise UsageError(f"`init` cannot read FILE: {error}.") from None
    name = name or _name_for(path)
    if not NAME.fullmatch(name):
        raise UsageError("--name takes up to 48 letters, digits, - and _.")
    twins = [twin for other, files in pipeline_files(home).items() if other.lower() == name.lower() for twin in files]
    if twins and not (force and twins[0].stem == name):
        raise UsageError(f"pipelines/{twins[0].name} exists. Give another --name, or --force to replace it.")
    try:
        source = Source(path=path, **given)
        proposal = propose(home.root, source, options)
        text = render(source, proposal)
        Document.model_validate(load.parse(text.encode()))
    except ValidationError as error:
        raise UsageError("\n".join(load.explain(error))) from None
    home.pipelines.mkdir(exist_ok=True)
    (twins[0] if twins else home.pipelines / f"{name}.yaml").write_text(text, encoding="utf-8")
    return name, proposal


def next_command(home: Home, name: str) -> str:
    elsewhere = f"--home {shlex.quote(str(home.root))} " if home != Home.find() else ""
    return f"lastgood {elsewhere}train {name}"


def summary(name: str, proposal: Proposal, timezone: str | None) -> list[str]:
    every = f", every {proposal.frequency}" if proposal.frequency else ""
    facts = {
        "time": " and ".join(proposal.time) + every,
        "series": proposal.series,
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
