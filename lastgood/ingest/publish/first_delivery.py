"""The gate's check that a first version has not learned from a small part of what was delivered."""

from lastgood.context import PipelineContext
from lastgood.store.data.deliveries import load_records
from lastgood.store.data.published import Published
from lastgood.store.monitoring import notices
from lastgood_training.gate.base import CheckResult, result

# A few bad days leave a table that is like the whole. With more missing, the holdout says little about all of it.
MOST_HALTED_SHARE = 0.2


def check_halted_rows(ctx: PipelineContext) -> list[CheckResult]:
    """The promotion gate's check that at most a fifth of the delivered rows are held back by ingest halts. Empty if
    there is no open halt. The rows of a file that was halted whole are estimated from its size."""
    standing = notices.keys(ctx.store, ctx.name, "halt")
    with ctx.store.read() as connection:
        records = load_records(connection, ctx.name).values()
    halted = [record for record in records if standing.intersection(record.halts)]
    if not halted:
        return []
    published = Published(ctx.store, ctx.pipeline).count()
    rows_a_byte = published / max(sum(record.size for record in records if record.position), 1)
    rows = sum(record.halted if record.position else record.size * rows_a_byte for record in halted)
    share = rows / max(rows + published, 1)
    sentence = f"About {share:.0%} of the delivered rows are halted."
    if share > MOST_HALTED_SHARE:
        sentence += (
            f" Correct what `lastgood ingest {ctx.name}` names and train again, or serve a version that has learned "
            "from the rest with `lastgood promote NAME VERSION`."
        )
    return [result("halted_rows", share <= MOST_HALTED_SHARE, sentence, share=share)]
