"""Puts messages in the store, inside the transaction that records what they are about."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from lastgood.links import Links
from lastgood.store import messages
from lastgood.store.messages import Message

if TYPE_CHECKING:
    import sqlalchemy as sa

    from lastgood.context import PipelineContext


def post(ctx: PipelineContext, connection: sa.Connection, message: Message, version: int | None) -> None:
    lines = [message.body]
    if ctx.caller.url:
        lines.append(f"Airflow run: {ctx.caller.url}")
    if version is not None:
        lines.append(f"MLflow version {version}: {Links.of(ctx.home).version(ctx.name, version)}")
    messages.queue(connection, ctx.name, replace(message, body="\n".join(lines)), ctx.now())


def over(ctx: PipelineContext, connection: sa.Connection, topic: str) -> None:
    """With no channel yet, what has passed is dropped: the first channel to be added hears only of what stands."""
    if not ctx.pipeline.alerts.notify:
        messages.withdraw(connection, ctx.name, topic, ctx.now())
