"""Files on disk and objects in S3, in any format that `export` writes. Each is replaced whole."""

import tempfile
from pathlib import Path

from lastgood import export, protected_files
from lastgood.errors import LastgoodError
from lastgood.outputs.base import Output
from lastgood.outputs.feeds import Feed
from lastgood.pipeline.file import expand
from lastgood.sources import s3

DATE = "{date}"


class FileOutput(Output):
    @property
    def address(self) -> str:
        return expand(self.section.path).replace("{name}", self.ctx.name)

    def write(self, feed: Feed, after: int) -> None:
        address = self.address
        replace = self._replace_object if address.startswith("s3://") else self._replace_file
        if DATE not in address:
            replace(address, feed.current())
            return
        for day in feed.dates(after):
            replace(address.replace(DATE, day.isoformat()), [feed.of_date(day)])

    def _replace_file(self, path: str, frames: export.Pieces) -> None:
        file = self.ctx.home.root / Path(path).expanduser()
        # The folder first, since the check asks whether a source's listing reaches it.
        file.parent.mkdir(parents=True, exist_ok=True)
        refuse_input(path, protected_files.use_of(self.ctx.home, file))
        export.write_file(frames, file)

    def _replace_object(self, address: str, frames: export.Pieces) -> None:
        refuse_input(address, protected_files.use_of_object(self.ctx.home, address))
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder) / f"output{Path(address).suffix}"
            export.write_file(frames, file)
            with file.open("rb") as content:
                s3.upload(content, address)


def refuse_input(place: str, use: str | None) -> None:
    if use:
        raise LastgoodError(f"Writing {place} would change {use}. Name a place that Lastgood does not read.")
