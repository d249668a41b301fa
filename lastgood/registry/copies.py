"""This worker's cache of model versions. It saves a daily download, and serves when the registry is down."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

from lastgood.registry.interface import BrokenVersionError
from lastgood.store.versions import VersionRef
from lastgood_training.model import TrainedModel

KEPT = 12


class LibraryMismatchError(BrokenVersionError):
    """The version does not load with the installed scikit-learn, and was saved by another. Its files may be sound."""


@dataclass(frozen=True)
class Copies:
    folder: Path

    def read(self, ref: VersionRef) -> TrainedModel | None:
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

    def fetch(self, ref: VersionRef, download: Callable[[str], str]) -> TrainedModel:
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


def _read(folder: Path) -> TrainedModel:
    try:
        return TrainedModel.load(folder)
    except Exception as error:
        # Damaged files, and classes that changed between releases, fail in any number of ways.
        saved, installed = _saved_with(folder), version("scikit-learn")
        if saved not in (None, installed) and not isinstance(error, zipfile.BadZipFile):
            raise LibraryMismatchError(
                f"it was saved with scikit-learn {saved}, and {installed} is installed. "
                f"Install scikit-learn=={saved} again, or retrain"
            ) from error
        reason = str(error).partition("\n")[0][:200]
        raise BrokenVersionError(f"its files are not a sound model ({reason})") from None


def _saved_with(folder: Path) -> str | None:
    """The release of scikit-learn that the version's requirements name."""
    file = folder / "requirements.txt"
    pinned = re.search(r"(?m)^scikit-learn==(\S+)", file.read_text(errors="replace")) if file.is_file() else None
    return pinned[1] if pinned else None
