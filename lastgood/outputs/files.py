"""Files on disk and objects in S3, in any format that `export` writes. Each is replaced whole."""

import tempfile
from pathlib import Path

from lastgood import export, protected_files
from lastgood.outputs.base import Output
from lastgood.outputs.feeds import Feed
from lastgood.outputs.ownership import DATE, address_of, claim, claim_file
from lastgood.sources import s3
from lastgood.store.predictions.output_cursors import Cursor


class FileOutput(Output):
    @property
    def address(self) -> str:
        return address_of(self.ctx.pipeline, self.section)

    def write(self, feed: Feed, after: Cursor) -> None:
        address = self.address
        days = {address.replace(DATE, day.isoformat()): day for day in feed.dates(after)} if DATE in address else None
        paths = [address] if days is None else list(days)
        for path in paths:
            protected_files.refuse(path, self._use_of(path))
        claim(self.ctx, self.section)
        for path in paths:
            claim_file(self.ctx, path)
            self._replace(path, feed.current() if days is None else [feed.of_date(days[path])])

    def _use_of(self, path: str) -> str | None:
        if path.startswith("s3://"):
            return protected_files.use_of_object(self.ctx.home, path)
        # The folder first, since the check asks whether a source's listing reaches it.
        self._file(path).parent.mkdir(parents=True, exist_ok=True)
        return protected_files.use_of(self.ctx.home, self._file(path))

    def _file(self, path: str) -> Path:
        return self.ctx.home.root / Path(path).expanduser()

    def _replace(self, address: str, frames: export.Pieces) -> None:
        if not address.startswith("s3://"):
            export.write_file(frames, self._file(address))
            return
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / f"output{Path(address).suffix}"
            export.write_file(frames, file)
            with file.open("rb") as content:
                s3.upload(content, address)
