"""Puts messages in the store, inside the transaction that records what they are about."""

from __future__ import annotations

from dataclasses import replace
from typing import TYPE_CHECKING

from lastgood.links import Links
from lastgood.store import messages
from lastgood.store.messages import Message

if TYPE_CHECKING:
    import sqlalchemy as sa

    from lastgood.site import Site


def post(site: Site, connection: sa.Connection, message: Message, version: int | None) -> None:
    lines = [message.body]
    if site.caller.url:
        lines.append(f"Airflow run: {site.caller.url}")
    if version is not None:
        lines.append(f"MLflow version {version}: {Links.of(site.home).version(site.name, version)}")
    messages.queue(connection, site.name, replace(message, body="\n".join(lines)), site.now())


def over(site: Site, connection: sa.Connection, topic: str) -> None:
    """With no channel yet, what has passed is dropped: the first channel to be added hears only of what stands."""
    if not site.pipeline.alerts.notify:
        messages.withdraw(connection, site.name, topic, site.now())
