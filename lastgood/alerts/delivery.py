"""Relays the transactional outbox to the channels. A channel that is down loses no message and fails no task."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lastgood.alerts.channels import Channel, channels_of
from lastgood.errors import UnavailableError
from lastgood.store.monitoring import messages
from lastgood.store.monitoring.messages import Message, Waiting

if TYPE_CHECKING:
    from lastgood.context import PipelineContext


log = logging.getLogger(__name__)


@contextmanager
def delivering(ctx: PipelineContext) -> Iterator[None]:
    """Send the pipeline's queued alerts when the `with` block ends, also after an error."""
    try:
        yield
    except Exception:
        deliver(ctx)
        raise
    deliver(ctx)


def deliver(ctx: PipelineContext) -> None:
    channels = channels_of(ctx.pipeline)
    try:
        if not (channels and messages.waiting(ctx.store, ctx.name)):
            return
        with ctx.store.lock(f"delivery:{ctx.name}"):
            queue = messages.waiting(ctx.store, ctx.name)
            for channel in channels:
                _send_in_order(ctx, channel, queue)
            for waiting in queue:
                if not any(_owed(channel, waiting) for channel in channels):
                    messages.finish(ctx.store, waiting.id, ctx.now())
    except UnavailableError as error:
        log.warning("%s: messages go on waiting. %s", ctx.name, error)


def undelivered(ctx: PipelineContext) -> list[str]:
    """A sentence for each channel that failed to take its messages."""
    channels = channels_of(ctx.pipeline)
    queue = messages.waiting(ctx.store, ctx.name) if channels else []
    lines = []
    for channel in channels:
        owed = [waiting for waiting in queue if _owed(channel, waiting)]
        if owed and (failure := owed[0].tried.get(channel.id)):
            count = "1 message waits" if len(owed) == 1 else f"{len(owed)} messages wait"
            lines.append(f"{count} for {channel.label} of `alerts.notify`. {failure}")
    return lines


def send_test(ctx: PipelineContext) -> dict[str, str | None]:
    """Send a test message straight to each channel, past the outbox. Returns why each failed, or None."""
    body = f"This is a test from Lastgood. Incidents of {ctx.name} will reach this channel."
    message = Message("test", "notice", f"{ctx.name}: test message", body)
    return {channel.label: channel.send(ctx.name, message) for channel in channels_of(ctx.pipeline)}


def _owed(channel: Channel, waiting: Waiting) -> bool:
    return channel.wants(waiting.message) and not waiting.reached(channel.id)


def _send_in_order(ctx: PipelineContext, channel: Channel, queue: list[Waiting]) -> None:
    """Send a channel its messages up to the first failure, so that order is kept and a dead channel costs one wait."""
    for waiting in queue:
        if _owed(channel, waiting):
            failure = waiting.tried[channel.id] = channel.send(ctx.name, waiting.message)
            messages.record_attempt(ctx.store, waiting.id, channel.id, failure, ctx.now())
            if failure:
                log.warning("%s: a message waits for %s. %s", ctx.name, channel.label, failure)
                return
