"""A home: the folder that holds pipeline files and, on one machine, everything that Lastgood writes."""

import os
from dataclasses import dataclass
from pathlib import Path

from lastgood.errors import UsageError


@dataclass(frozen=True)
class Home:
    root: Path

    @classmethod
    def find(cls, given: Path | None = None) -> "Home":
        root = Path(given or os.environ.get("LASTGOOD_HOME") or ".").expanduser().resolve()
        if not root.is_dir():
            raise UsageError(f"The home {root} is not a folder. Check --home and LASTGOOD_HOME.")
        return cls(root)

    @property
    def pipelines(self) -> Path:
        return self.root / "pipelines"

    @property
    def credentials(self) -> Path:
        return self.root / "credentials.json"

    @property
    def state(self) -> Path:
        """The folder for databases, artifacts and locks. Only its owner can enter it, and git ignores it."""
        folder = self.root / ".lastgood"
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        return folder

    @property
    def database_url(self) -> str:
        return os.environ.get("LASTGOOD_DATABASE_URL") or f"sqlite:///{self.state / 'store.db'}"

    @property
    def local_tracking_uri(self) -> str:
        return f"sqlite:///{self.state / 'mlflow.db'}"

    @property
    def tracking_uri(self) -> str:
        return os.environ.get("MLFLOW_TRACKING_URI") or self.local_tracking_uri

    @property
    def has_mlflow_server(self) -> bool:
        return self.tracking_uri.startswith(("http:", "https:", "databricks"))

    @property
    def artifacts(self) -> Path:
        """Where experiments keep their files when MLflow is a database and not a server."""
        return self.state / "artifacts"


def bundled(folder: str) -> Path:
    """The `dags` or `pipelines` folder that ships with Lastgood: beside the package in a checkout, else inside it."""
    package = Path(__file__).parent
    in_checkout = (package.parent / "constraints.txt").is_file()
    return package.parent / folder if in_checkout else package / "bundled" / folder
