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
        """Where this output writes, without any password. When that changes, everything is written again."""

    @abstractmethod
    def write(self, feed: Feed, after: Cursor) -> None:
        """Write to this output the feed's rows that have changed since the cursor `after`, or raise.

        It must be idempotent, since a crash may come before the cursor moves, and readers must never see a part of it.
        """
