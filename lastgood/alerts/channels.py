"""Sends one message to one channel through Apprise. A channel's URL is a secret, so nothing here repeats it."""

import hashlib
import logging
import threading
from dataclasses import dataclass
from typing import Any

from lastgood.errors import UsageError
from lastgood.home import qualified
from lastgood.pipeline.file import PLACEHOLDER, Pipeline, expand
from lastgood.store.monitoring.messages import Message

SEND_SECONDS = 20
PAGERDUTY_SUMMARY_LENGTH = 900

_TYPES = {"incident": "failure", "closed": "success", "notice": "warning", "warning": "warning"}
# Chat services read <!channel>, <url|text> and @everyone as commands, even when escaped.
_INERT_IN_CHAT = str.maketrans(
    {
        "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
        ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
        "@": "@\N{ZERO WIDTH SPACE}",
    }
)
_CHATS = ("Slack", "Discord", "Mattermost", "Rocket.Chat", "Google Chat")


@dataclass(frozen=True, repr=False)
class Channel:
    label: str
    url: str
    warnings: bool
    environment: str | None = None

    @property
    def id(self) -> str:
        """A digest of the URL before variables are expanded, so that a new secret leaves it the same channel."""
        return _digest(self.url)

    def wants(self, message: Message) -> bool:
        return self.warnings or message.level != "warning"

    def problem(self) -> str | None:
        """A message on what is wrong with the channel's URL, or None. It sends nothing."""
        try:
            self._service()
        except UsageError as error:
            return str(error)
        return None

    def send(self, pipeline: str, message: Message) -> str | None:
        """Send the message to this channel. Returns why that failed, or None."""
        try:
            service = self._service()
        except UsageError as error:
            return str(error)
        from apprise import Apprise

        body = message.body.translate(_INERT_IN_CHAT) if str(service.service_name) in _CHATS else message.body
        if str(service.service_name) == "Pager Duty":
            body = body[:PAGERDUTY_SUMMARY_LENGTH]
            if hasattr(service, "dedup"):
                # A closing message then resolves the page that its incident raised, and raises no second one.
                service.dedup = service.dedup or _digest(f"{qualified(pipeline, self.environment)} {message.topic}")
                service.action = service.action if "action=" in expand(self.url) else "map"
            elif message.level == "closed":
                return None  # The Apprise that Airflow 3.3 pins can only raise pages.
        title = f"[{self.environment}] {message.title}" if self.environment else message.title
        answers: list[bool] = []

        def notify() -> None:
            answers.append(bool(Apprise(service).notify(body, title, _TYPES[message.level], body_format="text")))

        # Apprise 1 limits each read, but not the whole call.
        sending = threading.Thread(target=notify, daemon=True)
        sending.start()
        sending.join(SEND_SECONDS)
        return None if any(answers) else f"The {service.service_name} service refused it or could not be reached."

    def _service(self) -> Any:
        url = expand(self.url).strip()
        from apprise import Apprise

        # Its log lines quote URLs and tokens.
        logging.getLogger("apprise").disabled = True
        try:
            service = Apprise.instantiate(url)
        except ValueError:
            service = None
        if service is None:
            raise UsageError("Its URL is not one that Apprise knows, such as slack://, mailto:// or json://.")
        return service


def channels_of(pipeline: Pipeline) -> list[Channel]:
    channels: dict[str, Channel] = {}
    for number, entry in enumerate(pipeline.alerts.notify, start=1):
        variable = f" (${{{whole[1]}}})" if (whole := PLACEHOLDER.fullmatch(entry.url)) else ""
        if entry.warnings or entry.url not in channels:
            channels[entry.url] = Channel(
                f"channel {number}{variable}", entry.url, entry.warnings, pipeline.environment
            )
    return list(channels.values())


def _digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
