"""A worker's cache of the sums of a Delta table's blocks, so that such a log is read only where it is new."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import feather

from lastgood.ingest.plan import Entry
from lastgood.sources.cells import Block


@dataclass(frozen=True)
class KeptBlocks:
    folder: Path
    settings: str
    """A digest of all settings under which events are summed."""

    def keep_only(self, blocks: Sequence[Block]) -> None:
        for file in set(self.folder.glob("*")) - set(map(self._file_of, blocks)):
            file.unlink(missing_ok=True)

    def sums(self, block: Block, add_up: Callable[[Block], pa.Table], entry: Entry) -> pa.Table:
        """The block's sums, from the cache or else from `add_up`. One that adds a fault to `entry` is not kept."""
        file, faults = self._file_of(block), len(entry.faults)
        with suppress(OSError, pa.ArrowInvalid):  # Not there, or cut off by a crash.
            return feather.read_table(file)
        sums = add_up(block)
        if block.digest and len(entry.faults) == faults:
            self.folder.mkdir(parents=True, exist_ok=True)
            feather.write_feather(sums, file)
        return sums

    def _file_of(self, block: Block) -> Path:
        return self.folder / hashlib.sha256(f"{self.settings} {block.digest}".encode()).hexdigest()[:32]
