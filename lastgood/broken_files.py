"""Notifies a pipeline's channels that its file is broken. Such a file has no DAG whose failure could do so."""

import re
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

import yaml

from lastgood import steps
from lastgood.errors import LastgoodError
from lastgood.home import Home
from lastgood.pipeline import layers
from lastgood.pipeline.file import Document, Pipeline
from lastgood.pipeline.load import pipeline_files
from lastgood.pipeline.sections import Alerts

ALERTS_SECTION = re.compile(rb"^alerts:.*?(?=^[^\s#]|\Z)", re.MULTILINE | re.DOTALL)


def tell_of_broken_files(home: Home, problems: Mapping[str, str]) -> None:
    """Send each pipeline's channels its entry of `problems`, which says why its file is invalid, once for each edit."""
    files = pipeline_files(home)
    for name, problem in problems.items():
        with suppress(LastgoodError, OSError):
            file = files[name][0]
            document = Document.model_validate({"source": {"path": file.name}, "alerts": _alerts_of(home, file)})
            if document.alerts.notify:
                pipeline = Pipeline(
                    name=name, file=f"pipelines/{file.name}", environment=home.environment, **dict(document)
                )
                steps.daily.health.tell_of_broken_file(home, pipeline, problem)


def _alerts_of(home: Home, file: Path) -> Alerts:
    """Read a broken pipeline file's `alerts.notify` channels, from the whole file or else its `alerts` section."""
    if values := layers.unvalidated(home, file):
        with suppress(ValueError, TypeError, KeyError):
            return Alerts(notify=values["alerts"]["notify"])
    # The file's `environments` may silence these channels, and cannot be read.
    if home.environment:
        return Alerts()
    with file.open("rb") as stream:
        content = stream.read(layers.MAX_BYTES)
    for text in ALERTS_SECTION.findall(content):
        with suppress(yaml.YAMLError, ValueError, TypeError, KeyError):
            return Alerts(notify=layers.parse(text)["alerts"]["notify"])
    return Alerts()
