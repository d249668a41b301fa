"""Relays predictions to outputs as a transactional outbox: the stored issues are the log, and each output has a cursor.

The steps only store. Whatever they issued is written when the command or task ends, and a destination that is down
fails nothing: its cursor stays, people are told once, and a later command or task catches it up.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from lastgood import steps
from lastgood.alerts import notices
from lastgood.alerts.delivery import delivering
from lastgood.context import PipelineContext
from lastgood.errors import LastgoodError, UnavailableError
from lastgood.pipeline.sections import output_names
from lastgood.redaction import without_secrets
from lastgood.store.predictions.output_cursors import Cursor

NOTICE = "output_failed"
log = logging.getLogger(__name__)


class OutputError(LastgoodError):
    """An output could not be written, and people have been told."""


@contextmanager
def relaying(ctx: PipelineContext) -> Iterator[None]:
    """On the way out, also after an error, read `overrides`, write the outputs and then send the waiting messages."""
    with delivering(ctx), writing_outputs(ctx):
        yield


@contextmanager
def writing_outputs(ctx: PipelineContext) -> Iterator[None]:
    try:
        yield
    except Exception:
        _write_all(ctx)
        raise
    _write_all(ctx)


def write_output(ctx: PipelineContext, name: str) -> Cursor:
    """Bring the output of that name up to date, or raise `OutputError`."""
    # Deferred, so that a pipeline without outputs never waits for pandas, boto3 and Alembic.
    from lastgood.outputs.destinations import catch_up

    outputs = output_names(ctx.pipeline.outputs)
    if name not in outputs:
        raise LastgoodError(f"{ctx.pipeline.file} no longer has the output `{name}`.")
    try:
        cursor = catch_up(ctx, outputs[name])
    except Exception as error:
        # Drivers and file systems fail in any number of ways, and none of them may fail a forecast.
        reason = str(error) if isinstance(error, LastgoodError | OSError) else f"{type(error).__name__}: {error}"
        text = without_secrets(
            f"{ctx.name}: the output to {outputs[name].label} is behind. {reason.rstrip('.')}. "
            "The predictions are stored, and will be written when it works again."
        )
        notices.tell(ctx, NOTICE, name, text)
        raise OutputError(text) from None
    notices.clear(ctx, NOTICE, keep=outputs.keys() - {name})
    return cursor


def _write_all(ctx: PipelineContext) -> None:
    # If the store is down, the work itself has said so.
    with suppress(UnavailableError):
        if ctx.pipeline.overrides and (problem := steps.overrides.source.synchronise(ctx)):
            log.warning("%s", problem)
        names = output_names(ctx.pipeline.outputs)
        notices.clear(ctx, NOTICE, keep=names)
        for name in names:
            try:
                write_output(ctx, name)
            except OutputError as error:
                log.warning("%s", error)
