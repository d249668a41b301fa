"""Writes the proposed pipeline file into a home, and says what to do next."""

import re
import shlex
import unicodedata
from pathlib import Path, PurePosixPath
from typing import Any

from pydantic import ValidationError

from lastgood.errors import UsageError
from lastgood.home import Home
from lastgood.ingest.init.propose import Proposal, Wishes, propose, render
from lastgood.pipeline import load
from lastgood.pipeline.file import Document
from lastgood.pipeline.load import NAME, pipeline_files
from lastgood.pipeline.source import Source, check_path


def write_pipeline(
    home: Home, file: str, name: str | None, given: dict[str, Any], wishes: Wishes, force: bool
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
        proposal = propose(home.root, source, wishes)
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
