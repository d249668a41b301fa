"""A worker's cache of each block's sums, so that a Delta table or a growing file is parsed only where it is new."""

import hashlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
from pyarrow import feather

from lastgood.sources.cells import Block


@dataclass(frozen=True)
class KeptBlocks:
    """A cache on disk of each block's sums, by the block's digest and the settings."""

    folder: Path
    settings: str
    """A digest of all settings under which events are summed, and the values that the file's path gives them."""

    def keep_only(self, blocks: Sequence[Block]) -> None:
        for file in set(self.folder.glob("*")) - set(map(self._file_of, blocks)):
            file.unlink(missing_ok=True)

    def get(self, block: Block) -> pa.Table | None:
        try:
            return feather.read_table(self._file_of(block))
        except (OSError, pa.ArrowInvalid):  # Not there, or cut off by a crash.
            self._file_of(block).unlink(missing_ok=True)
            return None

    def put(self, block: Block, sums: pa.Table) -> None:
        """Cache the sums of a fault-free block on disk, unless it has no digest or is cached already."""
        if block.digest and not (file := self._file_of(block)).exists():
            self.folder.mkdir(parents=True, exist_ok=True)
            feather.write_feather(sums, file)

    def _file_of(self, block: Block) -> Path:
        return self.folder / hashlib.sha256(f"{self.settings} {block.digest}".encode()).hexdigest()[:32]
