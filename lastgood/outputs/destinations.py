"""Brings one output up to date. Each kind of destination is a module, and a line in `KINDS`."""

from dataclasses import replace

from lastgood.context import PipelineContext
from lastgood.outputs.base import Output
from lastgood.outputs.environments import refuse_production_output
from lastgood.outputs.feeds import FEEDS
from lastgood.outputs.files import FileOutput
from lastgood.outputs.tables import TableOutput
from lastgood.pipeline.sections import OutputSection
from lastgood.store.predictions import output_cursors
from lastgood.store.predictions.output_cursors import Cursor

KINDS: dict[str, type[Output]] = {"file": FileOutput, "table": TableOutput}


def cursor_of(ctx: PipelineContext, section: OutputSection) -> Cursor:
    return output_cursors.read(ctx.store, ctx.name, _key_of(ctx, section))


def _key_of(ctx: PipelineContext, section: OutputSection) -> str:
    address = KINDS[section.kind](ctx, section).address
    return output_cursors.key_of(ctx.pipeline, address + FEEDS[section.what](ctx).shape)


def catch_up(ctx: PipelineContext, section: OutputSection) -> Cursor:
    """Write what was issued or withdrawn since the output's cursor, and then move the cursor."""
    refuse_production_output(ctx.home, ctx.pipeline, section)
    output = KINDS[section.kind](ctx, section)
    key = _key_of(ctx, section)
    with ctx.store.lock(f"output:{ctx.name}:{key}"):
        before = output_cursors.read(ctx.store, ctx.name, key)
        cursor = output_cursors.end(ctx.store, ctx.pipeline, before)
        if cursor.position and cursor != before:
            if output_cursors.changed(ctx.store, ctx.pipeline, before):
                output.write(FEEDS[section.what](ctx), before)
                cursor = replace(cursor, written_at=ctx.now())
            output_cursors.save(ctx.store, ctx.name, key, cursor)
    return cursor
