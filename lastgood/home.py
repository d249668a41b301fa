"""A home (the folder of pipeline files and, on one machine, all that Lastgood writes) and the URLs of its UIs."""

import json
import os
from dataclasses import asdict, dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from lastgood.errors import UsageError

# MLflow opens it with the plugin in `registry.moved_home`.
MOVED_SCHEME = "lastgood"
# The addresses that MLflow's client opens itself.
SERVERLESS_SCHEMES = ("file", "sqlite", "postgresql", "mysql", "mssql", MOVED_SCHEME)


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
    def mlflow_database(self) -> Path:
        return self.state / "mlflow.db"

    @property
    def local_tracking_uri(self) -> str:
        has_moved = any(place != str(self.artifacts) for place in self.artifact_places)
        return f"{MOVED_SCHEME if has_moved else 'sqlite'}:///{self.mlflow_database}"

    @property
    def tracking_uri(self) -> str:
        given = os.environ.get("MLFLOW_TRACKING_URI")
        scheme, _, file = (given or "").partition(":///")
        # However it is spelt, a copy's own database must not lead to the original's files.
        is_ours = scheme in ("sqlite", MOVED_SCHEME) and Path(file).resolve() == self.mlflow_database.resolve()
        return given if given and not is_ours else self.local_tracking_uri

    @property
    def has_mlflow_server(self) -> bool:
        """Any address but a folder's or a database's is a server's, which places the artifacts itself."""
        scheme = urlsplit(self.tracking_uri).scheme.partition("+")[0]
        # A single letter is a Windows drive.
        return len(scheme) > 1 and scheme not in SERVERLESS_SCHEMES

    @property
    def artifacts(self) -> Path:
        """Where experiments keep their files when MLflow is a database and not a server."""
        return self.state / "artifacts"

    @property
    def artifact_places(self) -> list[str]:
        """Each path that `artifacts` has had while in use. MLflow's database may hold any of them."""
        file = self.state / "artifacts-path"
        return file.read_text(encoding="utf-8").splitlines() if file.is_file() else []

    def remember_artifact_place(self) -> None:
        if str(self.artifacts) not in (places := self.artifact_places):
            draft = self.state / "artifacts-path.draft"
            draft.write_text("\n".join([*places, str(self.artifacts)]), encoding="utf-8")
            draft.replace(self.state / "artifacts-path")


def bundled(folder: str) -> Path:
    """The `dags` or `pipelines` folder that ships with Lastgood: beside the package in a checkout, else inside it."""
    package = Path(__file__).parent
    in_checkout = (package.parent / "constraints.txt").is_file()
    return package.parent / folder if in_checkout else package / "bundled" / folder


@dataclass(frozen=True)
class Links:
    airflow: str = "http://127.0.0.1:8080"
    mlflow: str = "http://127.0.0.1:5001"

    @classmethod
    def of(cls, home: Home) -> "Links":
        """The environment's addresses, else those that `up` last used on this home."""
        file = home.state / "links.json"
        last = cls(**json.loads(file.read_text())) if file.is_file() else cls()
        return cls(
            airflow=os.environ.get("LASTGOOD_AIRFLOW_URL", last.airflow).rstrip("/"),
            mlflow=os.environ.get("LASTGOOD_MLFLOW_URL", last.mlflow).rstrip("/"),
        )

    def remember(self, home: Home) -> None:
        (home.state / "links.json").write_text(json.dumps(asdict(self)))

    def version(self, pipeline: str, version: int) -> str:
        return f"{self.mlflow}/#/models/{quote(pipeline)}/versions/{version}"

    def run(self, run_id: str) -> str:
        return f"{self.mlflow}/#/runs/{quote(run_id)}"

    def runs(self, experiment_id: str) -> str:
        """In MLflow's view for model training. Without the query, a first visit gets its GenAI view."""
        return f"{self.mlflow}/#/experiments/{quote(experiment_id)}/runs?workflowType=machine_learning"

    def console(self, pipeline: str, view: str = "") -> str:
        return f"{self.airflow}/lastgood/{quote(pipeline)}/{view}".rstrip("/")

    def dag_run(self, dag_id: str, run_id: str) -> str:
        return f"{self.airflow}/dags/{quote(dag_id)}/runs/{quote(run_id, safe='')}"


def split_dag_id(dag_id: str) -> tuple[str, str]:
    """The pipeline's name, and `train`, `score` or `ingest`."""
    name, _, kind = dag_id.rpartition("_")
    return name, kind
