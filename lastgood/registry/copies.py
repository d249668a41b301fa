"""This worker's copies of versions: they save a download each day, and serve when the registry is down."""

import shutil
import tempfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from lastgood.registry import model_files
from lastgood.registry.interface import BrokenVersionError
from lastgood.registry.model_files import LibraryMismatchError
from lastgood.store.versions import VersionRef
from training.model import Model

KEPT = 12


@dataclass(frozen=True)
class Copies:
    folder: Path

    def read(self, ref: VersionRef) -> Model | None:
        """None if there is no sound copy. One that this installation's libraries cannot load raises, and is kept."""
        copy = self._path(ref)
        if not copy.is_dir():
            return None
        try:
            model = _read(copy)
        except LibraryMismatchError:
            raise
        except BrokenVersionError:
            shutil.rmtree(copy, ignore_errors=True)
            return None
        with suppress(OSError):
            copy.touch()
        return model

    def fetch(self, ref: VersionRef, download: Callable[[str], str]) -> Model:
        """Read what `download` puts into the folder that it is given, and keep it if it is a model."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            downloaded = Path(download(tempfile.mkdtemp(dir=scratch)))
            model = _read(downloaded)
            with suppress(OSError):  # This worker has the copy already.
                downloaded.rename(self._path(ref))
        with suppress(FileNotFoundError):  # Another process is tidying too.
            for unused in sorted(self.folder.iterdir(), key=lambda copy: copy.stat().st_mtime)[:-KEPT]:
                shutil.rmtree(unused, ignore_errors=True)
        return model

    def _path(self, ref: VersionRef) -> Path:
        return self.folder / f"{ref.version}-{quote(ref.run_id, safe='')}"


def _read(folder: Path) -> Model:
    try:
        return model_files.read(folder)
    except BrokenVersionError:
        raise
    except Exception as error:
        # Damaged files fail in as many ways as there are parsers between them and a model.
        raise BrokenVersionError(f"its files are not a sound model ({str(error).splitlines()[0][:200]})") from None
