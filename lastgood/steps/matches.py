"""Keeps the shares of rows that joins and files of labels matched, and tells people of those that need them."""

from collections.abc import Sequence
from dataclasses import replace

from lastgood.alerts import notices
from lastgood.context import PipelineContext
from lastgood.ingest import lazy
from lastgood.store.data import matches
from lastgood.store.data.deliveries import load_records, load_shape
from lastgood.store.data.matches import Match

NOTICE = "unmatched"


def record(ctx: PipelineContext, kind: str, found: Sequence[Match]) -> list[Match]:
    """Store the share of rows matched by each join or label file (`kind`), and send or clear notices of poor matches.

    Returns the stored matches of both kinds.
    """
    stored = matches.load(ctx.store, ctx.name)
    others = [match for match in stored if match.kind != kind]
    if set(stored) != {*others, *found}:
        matches.replace(ctx.store, ctx.name, kind, found)
    standing = {f"{one.kind} {one.name} {one.halts}": one.problem for one in (*others, *found) if one.problem}
    for key, text in standing.items():
        notices.tell(ctx, NOTICE, key, text)
    notices.clear(ctx, NOTICE, keep=standing)
    return [*others, *found]


def record_labels(ctx: PipelineContext) -> None:
    """Record the share of rows that each file of labels matches, measuring it again if the rows have changed."""
    found = [match for match in matches.load(ctx.store, ctx.name) if match.kind == "labels"]
    with ctx.store.read() as connection:
        revision = load_shape(connection, ctx.name)[0]
        has_files = len(load_records(connection, ctx.name)) > 1
        if not (ctx.pipeline.predicts_timed_rows and has_files):
            found = []
        elif not found or found[0].basis != str(revision):
            from lastgood.ingest.publish.label_matches import measure

            found = measure(connection, ctx.pipeline)
    record(ctx, "labels", found)


def record_joins(ctx: PipelineContext) -> list[Match]:
    """Record the share of rows that each join matches, measuring it again if rows or settings have changed.

    Returns the stored matches of joins and of label files.
    """
    found: list[Match] = []
    if joined := ctx.joined:
        stored = {match.basis: match for match in matches.load(ctx.store, ctx.name)}
        with ctx.store.read() as connection:
            revision = load_shape(connection, ctx.name)[0]
        for table in joined.tables:
            settings = table.source.frequency, table.source.windows, ctx.calendar.horizon, ctx.calendar.lead
            basis = repr((table.name, table.revision, revision, *settings))
            found.append(stored.get(basis) or replace(lazy.join_matches.measure(ctx, joined, table), basis=basis))
    return record(ctx, "join", found)
