"""Column names. The store knows a column by its folded name, so letter case and spacing never matter."""

from collections.abc import Iterator

from lastgood.pipeline.file import Pipeline
from lastgood_core.settings import ALL, fold

BUILT_IN_SLICES = ("series", "hour", "weekday", "lead")


def quoted(name: str) -> str:
    """The name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def mentions(pipeline: Pipeline) -> Iterator[tuple[str, str]]:
    """Each key of the pipeline file that names a column, with the column as spelled there."""
    source, model = pipeline.source, pipeline.model
    if model:
        yield "model.target", model.target
        yield from (("model.features", name) for name in model.features)
        yield from (("model.past_features", name) for name in model.past_features)
        yield from (("model.available", name) for name in [model.available] if name)
    yield from (("source.series", name) for name in source.series_parts or source.series_columns)
    yield from (("source.key", name) for name in source.row_key)
    yield from (("source.time", name) for name in source.time)
    yield from (("source.label_due", name) for name in [source.label_due] if name)
    for joined, join in source.join.items():
        yield from ((f"source.join.{joined}.on", name) for name in join.on)
    for number, check in enumerate(pipeline.checks, 1):
        yield from ((f"checks[{number}].column", name) for name in check.column)
    if not source.transform:
        yield from (("source.types", name) for name in source.types)
        yield from (("source.missing", name) for name in source.missing if isinstance(source.missing, dict))
    if model:
        yield from (("model.totals", name) for name in model.totals if name != ALL)
        yield from (("gate.slices", name) for name in pipeline.gate.slices if name not in BUILT_IN_SLICES)


def spellings(pipeline: Pipeline) -> dict[str, str]:
    """Map the case-folded name of each column in the pipeline file to one spelling used there, the model's first."""
    return {fold(name): name for _, name in reversed(list(mentions(pipeline)))}
