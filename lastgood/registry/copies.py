"""This worker's cache of model versions. It saves a daily download, and serves when the registry is down."""

import re
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote

from lastgood.registry import foreign
from lastgood.registry.integrity import digest_of, verify
from lastgood.registry.interface import BrokenVersionError
from lastgood.registry.stored_code import load_verified
from lastgood.store.versions.version_records import VersionRef
from lastgood_training.libraries import install_hint, installed_version
from lastgood_training.model import TrainedModel
from lastgood_training.recipes.adopted import AdoptedMetadata
from lastgood_training.user_code import UserCodeError

KEPT = 12


class LibraryMismatchError(BrokenVersionError):
    """The version does not load, and libraries that saved it are missing or have changed. Its files may be sound."""


@dataclass(frozen=True)
class Copies:
    """A worker's local copies of one pipeline's versions, which are verified by digest."""

    folder: Path
    recorded_digest: Callable[[VersionRef], str | None]
    adopted_description: Callable[[VersionRef], AdoptedMetadata | None] = lambda ref: None

    def read(self, ref: VersionRef) -> TrainedModel | None:
        """Load a version from this worker's cache, or return None. A damaged copy is deleted and counts as missing.

        One that fails because of the installed libraries is kept, and raises LibraryMismatchError.
        """
        copy = self._path(ref)
        if not copy.is_dir():
            return None
        try:
            model = self._load(ref, copy)
        except LibraryMismatchError:
            raise
        except BrokenVersionError:
            shutil.rmtree(copy, ignore_errors=True)
            return None
        with suppress(OSError):
            copy.touch()
        return model

    def fetch(self, ref: VersionRef, download: Callable[[str], str | Path]) -> TrainedModel:
        """Load the version that `download` puts into the folder that it is given, and cache it if it loads."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self.folder) as scratch:
            downloaded = Path(download(tempfile.mkdtemp(dir=scratch)))
            if self.adopted_description(ref):
                model = self._load(ref, self._put_in_place(ref, downloaded))
            else:
                model = self._load(ref, downloaded)
                with suppress(OSError):  # This worker has the copy already.
                    downloaded.rename(self._path(ref))
        with suppress(FileNotFoundError):  # Another process is tidying too.
            for unused in sorted(self.folder.iterdir(), key=lambda copy: copy.stat().st_mtime)[:-KEPT]:
                shutil.rmtree(unused, ignore_errors=True)
        return model

    def remove(self, run_id: str) -> None:
        for copy in self.folder.glob(f"*-{quote(run_id, safe='')}"):
            shutil.rmtree(copy, ignore_errors=True)

    def _load(self, ref: VersionRef, folder: Path) -> TrainedModel:
        verify(folder, self.recorded_digest(ref))
        description = self.adopted_description(ref)
        with explaining_failure(folder):
            return foreign.load_adopted(description, folder) if description else load_verified(folder)

    def _put_in_place(self, ref: VersionRef, downloaded: Path) -> Path:
        """Verify an adopted model's download and move it into the cache, since it may read its files after loading."""
        copy, digest = self._path(ref), self.recorded_digest(ref)
        verify(downloaded, digest)
        if digest_of(copy) != digest:
            shutil.rmtree(copy, ignore_errors=True)
            with suppress(OSError):  # Another process was quicker.
                downloaded.rename(copy)
        return copy

    def _path(self, ref: VersionRef) -> Path:
        return self.folder / f"{ref.version}-{quote(ref.run_id, safe='')}"


@contextmanager
def explaining_failure(folder: Path) -> Iterator[None]:
    """Turn any error in loading a model's folder into a BrokenVersionError that names the likely cause."""
    try:
        yield
    except Exception as error:
        # Damaged files, and classes that changed between releases, fail in any number of ways.
        reason = str(error).partition("\n")[0][:300]
        if (differing := differing_libraries(folder)) and not isinstance(error, zipfile.BadZipFile):
            found = "; ".join(
                f"{name} {saved}, and {installed_version(name) or 'none'} is installed" for name, saved in differing
            )
            pins = " ".join(f"{name}=={saved}" for name, saved in differing)
            raise LibraryMismatchError(
                f"it was saved with {found}. Install {pins} again, or retrain ({reason.removesuffix('.')})"
            ) from error
        if isinstance(error, ModuleNotFoundError) and error.name:
            raise LibraryMismatchError(f"it needs the module {error.name}. {install_hint(error.name)}") from error
        if isinstance(error, UserCodeError):
            raise BrokenVersionError(reason) from None
        raise BrokenVersionError(f"its files are not a sound model ({reason})") from None


def differing_libraries(folder: Path) -> list[tuple[str, str]]:
    """The name and pinned version of each of a model's requirements, but MLflow, that is not installed as pinned."""
    file = folder / "requirements.txt"
    pinned = re.findall(r"(?m)^([\w.-]+)==(\S+)", file.read_text(errors="replace")) if file.is_file() else []
    return [(name, saved) for name, saved in pinned if name != "mlflow" and installed_version(name) != saved]
