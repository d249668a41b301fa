"""Column names. The store knows a column by its folded name, so letter case and spacing never matter."""

from collections.abc import Iterator

from lastgood.pipeline.file import Pipeline
from lastgood_training.settings import fold


def quoted(name: str) -> str:
    """The name as an SQL identifier."""
    return '"' + name.replace('"', '""') + '"'


def mentions(pipeline: Pipeline) -> Iterator[tuple[str, str]]:
    """Each key of the pipeline file that names a column, with the column as spelled there."""
    source, model = pipeline.source, pipeline.model
    if model:
        yield "model.target", model.target
        yield from (("model.features", name) for name in model.features)
    if source.series:
        yield "source.series", source.series
    yield from (("source.key", name) for name in source.key)
    yield from (("source.time", name) for name in source.time)
    for number, check in enumerate(pipeline.checks, 1):
        yield from ((f"checks[{number}].column", name) for name in check.column)
    if not source.transform:
        yield from (("source.types", name) for name in source.types)


def spellings(pipeline: Pipeline) -> dict[str, str]:
    """The pipeline file's first spelling of each column that it names."""
    return {fold(name): name for _, name in reversed(list(mentions(pipeline)))}
