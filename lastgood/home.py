"""A home (the folder of pipeline files and, on one machine, all that Lastgood writes) and the URLs of its UIs."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import quote, urlsplit

from lastgood.errors import UsageError

# MLflow opens it with the plugin in `registry.moved_home`.
MOVED_SCHEME = "lastgood"
# The addresses that MLflow's client opens itself.
SERVERLESS_SCHEMES = ("file", "sqlite", "postgresql", "mysql", "mssql", MOVED_SCHEME)
ENVIRONMENT_VARIABLE = "LASTGOOD_ENV"
PRODUCTION = "production"
# It becomes part of the names of folders, DAGs and a Postgres schema.
ENVIRONMENT_NAME = re.compile(r"[a-z][a-z0-9_-]{0,31}")
ENVIRONMENT_RULE = "an environment's name is up to 32 small letters, digits, - and _, and starts with a letter"
# In the store's address, the Postgres schema of an environment's tables. No driver takes it, so none can overlook it.
SCHEMA_OPTION = "lastgood_schema"
STATE = ".lastgood"


def qualified(name: str, environment: str | None) -> str:
    """A name with its environment in front, as in `staging.NAME`, or NAME alone in production."""
    return f"{environment}.{name}" if environment else name


@dataclass(frozen=True)
class Home:
    root: Path
    environment: str | None = None
    """The environment's name, such as staging. None in production."""

    @classmethod
    def find(cls, given: Path | None = None) -> "Home":
        root = Path(given or os.environ.get("LASTGOOD_HOME") or ".").expanduser().resolve()
        if not root.is_dir():
            raise UsageError(f"The home {root} is not a folder. Check --home and LASTGOOD_HOME.")
        environment = os.environ.get(ENVIRONMENT_VARIABLE) or PRODUCTION
        if not ENVIRONMENT_NAME.fullmatch(environment):
            raise UsageError(f"{ENVIRONMENT_VARIABLE} is {environment!r}, but {ENVIRONMENT_RULE}.")
        return cls(root).in_environment(environment)

    @classmethod
    def with_state(cls, folder: Path) -> "Home":
        """The home, and environment, that keeps its databases and artifacts in this folder: the inverse of `state`."""
        return (
            cls(folder.parents[2], folder.name) if folder.parent.match(f"{STATE}/environments") else cls(folder.parent)
        )

    def in_environment(self, name: str) -> "Home":
        return Home(self.root, None if name == PRODUCTION else name)

    @property
    def production(self) -> "Home":
        return Home(self.root)

    @property
    def reminder(self) -> str:
        """A sentence that names the environment, for text whose reader might run its commands on production."""
        return f"This is {self.environment}: run its commands with {ENVIRONMENT_VARIABLE}={self.environment}."

    def qualified(self, name: str) -> str:
        return qualified(name, self.environment)

    @property
    def pipelines(self) -> Path:
        return self.root / "pipelines"

    @property
    def credentials(self) -> Path:
        return self.root / "credentials.json"

    @property
    def state(self) -> Path:
        """The folder for databases, artifacts and locks. Only its owner can enter it, and git ignores it."""
        folder = self.root / STATE
        if not folder.is_dir():
            folder.mkdir(mode=0o700, exist_ok=True)
            (folder / ".gitignore").write_text("*\n")
        if self.environment:
            folder = folder / "environments" / self.environment
            folder.mkdir(parents=True, exist_ok=True)
        return folder

    @property
    def database_url(self) -> str:
        """The store's URL: `LASTGOOD_DATABASE_URL`, or else a SQLite file in the home's state folder.

        Outside production, the variable's URL is changed to name that environment's own SQLite file or Postgres schema.
        """
        given = os.environ.get("LASTGOOD_DATABASE_URL")
        if not given or not self.environment:
            return given or f"sqlite:///{self.state / 'store.db'}"
        place, mark, options = given.partition("?")
        if given.startswith("sqlite"):
            return f"{place}.{self.environment}{mark}{options}" if place.partition(":///")[2] else given
        return f"{given}{'&' if mark else '?'}{SCHEMA_OPTION}=lastgood_{self.environment}"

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
        """Whether the tracking URI names a server, which places artifacts itself, and not a folder or database."""
        scheme = urlsplit(self.tracking_uri).scheme.partition("+")[0]
        # A single letter is a Windows drive.
        return len(scheme) > 1 and scheme not in SERVERLESS_SCHEMES

    @property
    def artifacts(self) -> Path:
        """Where experiments keep their files when MLflow is a database and not a server."""
        return self.state / "artifacts"

    @property
    def artifact_places(self) -> list[str]:
        """Each path that the home's MLflow artifacts folder has had, as the home was moved or copied.

        MLflow's database may refer to any of them.
        """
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
    environment: str | None = None

    @classmethod
    def of(cls, home: Home) -> "Links":
        """The UIs' addresses from the environment variables, or else those that `up` last used on this home."""
        file = home.state / "links.json"
        last = cls(**json.loads(file.read_text())) if file.is_file() else cls()
        return cls(
            airflow=os.environ.get("LASTGOOD_AIRFLOW_URL", last.airflow).rstrip("/"),
            mlflow=os.environ.get("LASTGOOD_MLFLOW_URL", last.mlflow).rstrip("/"),
            environment=home.environment,
        )

    def remember(self, home: Home) -> None:
        (home.state / "links.json").write_text(json.dumps({"airflow": self.airflow, "mlflow": self.mlflow}))

    def version(self, pipeline: str, version: int) -> str:
        return f"{self.mlflow}/#/models/{quote(qualified(pipeline, self.environment))}/versions/{version}"

    def run(self, run_id: str) -> str:
        return f"{self.mlflow}/#/runs/{quote(run_id)}"

    def runs(self, experiment_id: str) -> str:
        """The URL of an experiment's runs in MLflow's view for model training, and not its default GenAI view."""
        return f"{self.mlflow}/#/experiments/{quote(experiment_id)}/runs?workflowType=machine_learning"

    def console(self, pipeline: str, view: str = "") -> str:
        return f"{self.airflow}/lastgood/{quote(pipeline)}/{view}".rstrip("/")

    def dag_run(self, dag_id: str, run_id: str) -> str:
        return f"{self.airflow}/dags/{quote(dag_id)}/runs/{quote(run_id, safe='')}"


def split_dag_id(dag_id: str) -> tuple[str, str]:
    """Split a DAG id into the pipeline's name, without its environment, and the kind: `train`, `score` or `ingest`."""
    name, _, kind = dag_id.rpartition("_")
    return name.rpartition(".")[2], kind
