"""The interface that each kind of output, such as a file or a SQL table, implements."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

from lastgood.context import PipelineContext
from lastgood.outputs.feeds import Feed
from lastgood.pipeline.sections import OutputSection
from lastgood.store.predictions.output_cursors import Cursor


@dataclass(frozen=True)
class Output(ABC):
    ctx: PipelineContext
    section: OutputSection

    @property
    @abstractmethod
    def address(self) -> str:
        """Where it writes, without any password. An output whose address changes starts again from the beginning."""

    @abstractmethod
    def write(self, feed: Feed, after: Cursor) -> None:
        """Write what has changed since that cursor, or raise.

        It must be idempotent, since a crash may come before the cursor moves, and readers must never see a part of it.
        """
