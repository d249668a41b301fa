"""Writes a proposal into a home as a pipeline file, and says what to do next."""

import re
import shlex
import unicodedata
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.init import address
from lastgood.init.choice import Choice, UndecidedError
from lastgood.init.horizon import country_of
from lastgood.init.propose import InitOptions, Proposal, propose, yaml_list, yaml_scalar
from lastgood.init.trial import completed, try_ingest
from lastgood.pipeline import layers, load, schema
from lastgood.pipeline.file import Document
from lastgood.pipeline.load import NAME, pipeline_files
from lastgood.pipeline.source import Source, check_path
from lastgood.sources.delivery import PACKED, READABLE, WORKBOOKS

Ask = Callable[[Choice], str]


def render(source: Source, proposal: Proposal) -> str:
    notes = [*proposal.notes, *(choice.note for choice in proposal.choices)]
    lines = [schema.MODELINE, *(f"# {_comment(note)}" for note in notes), "source:"]

    def add(key: str, value: str | list[str] | None, comment: str = "") -> None:
        if value:
            line = f"  {key}: {yaml_list(value) if isinstance(value, list) else yaml_scalar(value)}"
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
    add("absent", source.absent or proposal.absent, "what a time with no row is: zero or unknown")
    add("delay", proposal.delay, proposal.reasons.get("delay", ""))
    add("label_due", proposal.label_due, "a row is learned from and scored once this date has passed")
    add("default_label", proposal.default_label, "what a row with no label is, once its label is due")
    if isinstance(proposal.missing, dict):
        lines += [
            "  missing:",
            *(f"    {yaml_scalar(name)}: {yaml_list(codes)}" for name, codes in proposal.missing.items()),
        ]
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
            lines.append(
                f"{f'  # holidays: {yaml_scalar(country)}':<30} # the time zone's country, if its holidays matter"
            )
    lines.append("  # List only what is known when the prediction is made.")
    add("features", proposal.features)
    add("past_features", proposal.past_features, "these seem to be measured beside the target, and known only as late")
    lines += [f"  # Left out: {_comment(f'{name}, as {reason}')}." for name, reason in proposal.left_out.items()]
    lines += ["", "# alerts:", '#   notify: ["${SLACK_URL}"]    # Apprise URLs; secrets come from the environment']
    return "\n".join(lines) + "\n"


def _shape_lines(proposal: Proposal) -> list[str]:
    lines = ["  series: []"] if proposal.layout and not proposal.series else []
    lines += [f"  layout: {proposal.layout}"] if proposal.layout else []
    for key in ("aggregate", "types"):
        if pairs := [f"{yaml_scalar(name)}: {value}" for name, value in getattr(proposal, key).items()]:
            lines.append(f"  {key}: {{{', '.join(pairs)}}}")
    return lines


def _comment(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def write_pipeline(
    home: Home, file: str, name: str | None, given: dict[str, Any], options: InitOptions, force: bool, ask: Ask | None
) -> tuple[str, Proposal]:
    """Do `lastgood init`: propose settings for the data in `file`, try them, and write the pipeline file.

    Returns its name and the proposal. `given` holds the `source` settings from flags, and `ask` prompts the user.
    """
    given = given | _place(home, file, given)
    name = name or _name_for(given.get("path") or given.get("table", "").rpartition(".")[2])
    if not NAME.fullmatch(name):
        raise UsageError("--name takes up to 48 letters, digits, - and _.")
    twins = [twin for other, files in pipeline_files(home).items() if other.lower() == name.lower() for twin in files]
    if twins and not (force and twins[0].stem == name):
        raise UsageError(f"pipelines/{twins[0].name} exists. Give another --name, or --force to replace it.")
    try:
        source, options, proposal = _settled(home, Source(**given), options, ask)
        proposal = _tried(home, name, source, options, proposal)
        if source.url:
            url, to_do = address.for_the_file(source.url, name)
            source = source.model_copy(update={"url": url})
            proposal.notes += [to_do] if to_do else []
        text = render(source, proposal)
        Document.model_validate(layers.parse(text.encode()))
    except ValidationError as error:
        raise UsageError("\n".join(load.explain(error))) from None
    home.pipelines.mkdir(exist_ok=True)
    (twins[0] if twins else home.pipelines / f"{name}.yaml").write_text(text, encoding="utf-8")
    schema.write_schema(home)
    return name, proposal


def _settled(home: Home, source: Source, options: InitOptions, ask: Ask | None) -> tuple[Source, InitOptions, Proposal]:
    """Make a proposal, asking each open question and proposing again with the answer as a flag, until none is left."""
    while True:
        try:
            proposal = propose(home.root, source, options)
            if not (ask and proposal.choices):
                return source, options, proposal
            choice = proposal.choices[0]
        except UndecidedError as error:
            if not (ask and error.choice.answers):
                raise
            choice = error.choice
        key, answer = choice.flag.lstrip("-").replace("-", "_"), ask(choice)
        if key in Source.model_fields:
            source = source.model_copy(update={key: tuple(answer.split(",")) if key == "time" else answer})
        else:
            options = replace(options, **{key: answer})  # type: ignore[arg-type]


def _tried(home: Home, name: str, source: Source, options: InitOptions, proposal: Proposal) -> Proposal:
    """Test the proposal by a trial ingest of the whole source, and return it with the trial's findings added.

    After a halt, a proposal from a larger sample is tried too, and wins if it publishes more rows.
    """
    trial = try_ingest(home, name, render(source, proposal))
    if trial.halts and (second := propose(home.root, source, replace(options, is_retry=True))) != proposal:
        again = try_ingest(home, name, render(source, second))
        if again.rows > trial.rows:
            proposal, trial = second, again
    return completed(proposal, trial)


def _place(home: Home, file: str, given: dict[str, Any]) -> dict[str, str]:
    """Turn `init`'s FILE argument into `source` settings: `path`, or `url` and perhaps `table` for a database."""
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
        "label_due": proposal.label_due,
        "key": ", ".join(proposal.key),
        "target": proposal.target + (" (classification)" if proposal.task == "classification" else ""),
        "features": ", ".join(proposal.features),
        "past only": ", ".join(proposal.past_features),
    }
    lines = [f"Wrote pipelines/{name}.yaml.", *(f"  {key:<9} {fact}" for key, fact in facts.items() if fact)]
    lines += [f"  left out  {column}: {reason}" for column, reason in proposal.left_out.items()]
    if proposal.time and not timezone:
        lines.append("Days are taken as UTC. If they are local days, set `source.timezone`.")
    lines += [*proposal.notes, *(choice.note for choice in proposal.choices)]
    if proposal.past_features:
        lines.append("If one of `model.past_features` is planned or forecast ahead, move it to `model.features`.")
    lines.append("Remove any feature that is not known when the prediction is made.")
    if proposal.halts:
        lines += ["Nothing was ingested yet, but a trial on the whole source held rows back:", *proposal.halts[:3]]
    return lines


def _from_home(home: Home, file: str) -> str:
    """Resolve a path that was typed for the current folder or the home, and spell it relative to the home."""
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
