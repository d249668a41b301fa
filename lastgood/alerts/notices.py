"""Notices (problems other than incidents that need a person), and the transactional outbox.

A message is queued in the transaction that records its cause. `delivery` sends it after the work has freed its locks.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

from lastgood.home import Links
from lastgood.store.monitoring import messages, notices
from lastgood.store.monitoring.messages import Message
from lastgood.store.versions import ledger

if TYPE_CHECKING:
    import sqlalchemy as sa

    from lastgood.context import PipelineContext


_TITLES = {
    "registry": "MLflow cannot be reached",
    "halt": "ingest halted",
    "join_halt": "a joined source halted",
    "unmatched": "rows did not match",
    "check_warning": "a data check warned",
    "fallback": "an earlier version is serving",
    "output_failed": "an output is behind",
    "hold": "production is held",
    "challenger": "a challenger is waiting",
    "stale_production": "production is stale",
    "rejected_move": "a move of production was put back",
    "rejected_challenger": "a move of the challenger was put back",
    "foreign_model": "the registered model belongs to someone else",
    "settings_changed": "production predicts something else",
    "broken_file": "the pipeline file is broken",
    "overdue_run": "the daily run is overdue",
}
# By kind of notice, the console's view that says more than the pipeline's summary.
CONSOLE_VIEWS = dict.fromkeys(
    ("halt", "join_halt", "unmatched", "check_warning", "source_missing"), "data"
) | dict.fromkeys(
    ("hold", "challenger", "retrain_refused", "rejected_move", "alias_deleted", "stale_production"), "versions"
)
CONSOLE_VIEWS |= dict.fromkeys(("overrides_not_applied", "unused_overrides", "overrides_withdrawn"), "overrides")


def title_of(kind: str) -> str:
    return _TITLES.get(kind, kind.replace("_", " "))


def open_keys(ctx: PipelineContext, kind: str) -> set[str]:
    return notices.keys(ctx.store, ctx.name, kind)


def tell(ctx: PipelineContext, kind: str, key: str, text: str) -> None:
    """Record a notice, a problem that needs a person, and queue its alert, unless one of this kind and key is open."""
    if key in notices.keys(ctx.store, ctx.name, kind):
        return
    # Postgres refuses a NUL, and the text may quote a bad cell.
    text = text.replace("\0", "\\0")
    current = ledger.read(ctx.store, ctx.name).current
    version = current.version if current else None
    title = f"{ctx.name}: {title_of(kind)}"
    with ctx.store.write() as connection:
        if notices.add(connection, ctx.name, kind, key, text, ctx.now()):
            post(ctx, connection, Message(_topic(kind, key), "notice", title, text), version)


def clear(ctx: PipelineContext, kind: str, keep: Collection[str] = ()) -> None:
    """Delete the open notices of a kind, except those whose keys are in `keep`. A deleted one can alert again."""
    if ended := notices.keys(ctx.store, ctx.name, kind).difference(keep):
        with ctx.store.write() as connection:
            for key in ended:
                notices.remove(connection, ctx.name, kind, key)
                withdraw(ctx, connection, _topic(kind, key))


def replace(ctx: PipelineContext, kind: str, key: str, text: str) -> None:
    """Record a notice and queue its alert, unless it is open already, and end all other notices of its kind."""
    clear(ctx, kind, keep=[key])
    tell(ctx, kind, key, text)


def synchronise(ctx: PipelineContext, kinds: Collection[str], standing: Mapping[str, tuple[str, str]]) -> None:
    """Record the notices in `standing`, which gives a key and a text by kind, and end all others of these kinds."""
    recorded = notices.kinds(ctx.store, ctx.name)
    for kind in kinds:
        if kind in standing:
            replace(ctx, kind, *standing[kind])
        elif kind in recorded:
            clear(ctx, kind)


def _topic(kind: str, key: str) -> str:
    return f"{kind}:{key}"


def post(ctx: PipelineContext, connection: sa.Connection, message: Message, version: int | None) -> None:
    links, (kind, _, key) = Links.of(ctx.home), message.topic.partition(":")
    view = f"incidents/{key}" if kind == "incident" else CONSOLE_VIEWS.get(kind, "")
    lines = [message.body, f"Console: {links.console(ctx.name, view)}"]
    if ctx.home.environment:
        lines.insert(1, ctx.home.reminder)
    if ctx.caller.url:
        lines.append(f"Airflow run: {ctx.caller.url}")
    if version is not None:
        lines.append(f"MLflow version {version}: {links.version(ctx.name, version)}")
    messages.queue(connection, ctx.name, dataclasses.replace(message, body="\n".join(lines)), ctx.now())


def withdraw(ctx: PipelineContext, connection: sa.Connection, topic: str) -> None:
    """Drop a resolved topic's queued alerts if the pipeline has no channel, so that a later one gets no old news."""
    if not ctx.pipeline.alerts.notify:
        messages.withdraw(connection, ctx.name, topic, ctx.now())
