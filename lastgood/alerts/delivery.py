"""Sends what waits in the store. A channel that is down loses nothing and fails no work."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from lastgood.alerts.channels import Channel, channels_of
from lastgood.errors import UnavailableError, UsageError
from lastgood.pipeline.environment import expand
from lastgood.store import messages
from lastgood.store.messages import Message, Waiting

if TYPE_CHECKING:
    from lastgood.site import Site

HEARTBEAT_SECONDS = 10

log = logging.getLogger(__name__)


@contextmanager
def delivering(site: Site) -> Iterator[None]:
    """Send waiting messages on the way out, also after an error."""
    try:
        yield
    except Exception:
        deliver(site)
        raise
    deliver(site)


def deliver(site: Site) -> None:
    channels = channels_of(site.pipeline)
    try:
        if not (channels and messages.waiting(site.store, site.name)):
            return
        with site.store.lock(f"delivery:{site.name}"):
            queue = messages.waiting(site.store, site.name)
            for channel in channels:
                _send_in_order(site, channel, queue)
            for waiting in queue:
                if not any(_owed(channel, waiting) for channel in channels):
                    messages.finish(site.store, waiting.id, site.now())
    except UnavailableError as error:
        log.warning("%s: messages go on waiting. %s", site.name, error)


def undelivered(site: Site) -> list[str]:
    """A sentence for each channel that failed to take its messages."""
    channels = channels_of(site.pipeline)
    queue = messages.waiting(site.store, site.name) if channels else []
    lines = []
    for channel in channels:
        owed = [waiting for waiting in queue if _owed(channel, waiting)]
        if owed and (failure := owed[0].tried.get(channel.id)):
            count = "1 message waits" if len(owed) == 1 else f"{len(owed)} messages wait"
            lines.append(f"{count} for {channel.label} of `alerts.notify`. {failure}")
    return lines


def send_test(site: Site) -> dict[str, str | None]:
    """Send straight to each channel, past the store. Gives why each failed, or None."""
    body = f"This is a test from Lastgood. Incidents of {site.name} will reach this channel."
    message = Message("test", "notice", f"{site.name}: test message", body)
    return {channel.label: channel.send(site.name, message) for channel in channels_of(site.pipeline)}


def heartbeat(site: Site) -> None:
    """Call `alerts.heartbeat`, so that whoever listens there notices when the daily runs stop."""
    if not site.pipeline.alerts.heartbeat:
        return
    import requests

    try:
        requests.get(expand(site.pipeline.alerts.heartbeat), timeout=HEARTBEAT_SECONDS, stream=True).raise_for_status()
    except UsageError as error:
        log.warning("%s: no heartbeat was sent. %s", site.name, error)
    except (requests.RequestException, ValueError) as error:
        # The error's own text holds the URL.
        log.warning("%s: the call to `alerts.heartbeat` failed (%s).", site.name, type(error).__name__)


def _owed(channel: Channel, waiting: Waiting) -> bool:
    return channel.wants(waiting.message) and not waiting.reached(channel.id)


def _send_in_order(site: Site, channel: Channel, queue: list[Waiting]) -> None:
    """Stops at the first failure: a closing never overtakes its opening, and a dead channel costs one wait."""
    for waiting in queue:
        if _owed(channel, waiting):
            failure = waiting.tried[channel.id] = channel.send(site.name, waiting.message)
            messages.record_attempt(site.store, waiting.id, channel.id, failure, site.now())
            if failure:
                log.warning("%s: a message waits for %s. %s", site.name, channel.label, failure)
                return
