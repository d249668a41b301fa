"""Gives each output file one writer: the first pipeline to write it, for as long as its pipeline file names it.

A place is a file's or object's address, with links resolved, and may hold `{date}`.
"""

import glob
import os
import re
from contextlib import suppress
from pathlib import Path

from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UsageError
from lastgood.home import Home
from lastgood.pipeline import load
from lastgood.pipeline.file import Pipeline, expand
from lastgood.pipeline.sections import OutputSection
from lastgood.sources import s3
from lastgood.store.predictions import output_claims, output_cursors

DATE = "{date}"


def address_of(pipeline: Pipeline, section: OutputSection) -> str:
    return expand(section.path).replace("{name}", pipeline.qualified_name)


def claim(ctx: PipelineContext, section: OutputSection) -> None:
    """Record this pipeline as the only writer of the output's path. Raises if another writer or its files are there."""
    home = ctx.home
    place = place_of(home, address_of(ctx.pipeline, section))
    if (first := next(iter(outputs_at(home, ctx.pipeline, place)), section)) != section:
        raise LastgoodError(f"The output to {first.path} writes the same file. Give each a path of its own.")
    with ctx.store.lock("output claims"):
        claims = output_claims.read(ctx.store)
        owners = {name for other, name in claims.items() if overlap(place, other)} - {ctx.name}
        if claims.get(place) == ctx.name:
            return
        is_new = not _has_written(ctx, ctx.pipeline, section)
        others, broken = load.load_all(home)
        rivals = owners & broken.keys()
        for other in (one for one in others if one.name != ctx.name):
            outputs = outputs_at(home, other, place)
            if any(other.name in owners or (is_new and _has_written(ctx, other, one)) for one in outputs):
                rivals.add(other.name)
        if rivals:
            raise LastgoodError(f"The pipeline {min(rivals)} writes there. Name another path, or put {{name}} in it.")
        if is_new:
            _refuse_foreign_files(ctx, place)
        else:
            output_claims.add_files(ctx.store, _existing(home, place))
        output_claims.save(ctx.store, place, ctx.name, [other for other in claims if overlap(place, other)])


def claim_file(ctx: PipelineContext, address: str) -> None:
    """Record an output file as this home's before its first write. Raises if a file from elsewhere is there."""
    place = place_of(ctx.home, address)
    if not output_claims.has_file(ctx.store, place):
        _refuse_foreign_files(ctx, place)
        output_claims.add_files(ctx.store, [place])


def _refuse_foreign_files(ctx: PipelineContext, place: str) -> None:
    for file in _existing(ctx.home, place):
        if not output_claims.has_file(ctx.store, file):
            raise LastgoodError(f"{file} exists, and this home did not write it. Move it, or name another path.")


def _has_written(ctx: PipelineContext, pipeline: Pipeline, section: OutputSection) -> bool:
    """Whether this output has written anything, going by its cursor, since 0.2.0 recorded no claims."""
    key = output_cursors.key_of(pipeline, address_of(pipeline, section))
    return output_cursors.read(ctx.store, pipeline.name, key).position > 0


def outputs_at(home: Home, pipeline: Pipeline, place: str) -> list[OutputSection]:
    """The pipeline's file outputs whose resolved path overlaps `place`, a path that may hold `{date}`.

    An output whose path needs an unset environment variable is left out.
    """
    found = []
    for section in (one for one in pipeline.outputs if one.path):
        with suppress(UsageError):
            found += [section] if overlap(place, place_of(home, address_of(pipeline, section))) else []
    return found


def place_of(home: Home, address: str) -> str:
    """Resolve an address to a real path, relative if it is within the home so that it survives a move. S3's stay."""
    if address.startswith("s3://"):
        return address
    return os.path.realpath(home.root / Path(address).expanduser()).removeprefix(f"{home.root.resolve()}/")


def overlap(one: str, other: str) -> bool:
    return one == other or _covers(one, other) or _covers(other, one)


def _covers(place: str, file: str) -> bool:
    return bool(re.fullmatch(r"\d{4}-\d\d-\d\d".join(map(re.escape, place.split(DATE))), file))


def _existing(home: Home, place: str) -> list[str]:
    if place.startswith("s3://"):
        found = s3.addresses_from(place.partition(DATE)[0])
    else:
        found = glob.glob(glob.escape(place).replace(DATE, "*"), root_dir=home.root, include_hidden=True)  # noqa: PTH207
    return sorted(file for file in found if _covers(place, file))
