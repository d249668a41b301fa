"""Addresses of the two UIs as a browser reaches them, for task links and messages."""

import json
import os
from dataclasses import asdict, dataclass
from urllib.parse import quote

from lastgood.home import Home


@dataclass(frozen=True)
class Links:
    airflow: str = "http://127.0.0.1:8080"
    mlflow: str = "http://127.0.0.1:5000"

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

    def dag_run(self, dag_id: str, run_id: str) -> str:
        return f"{self.airflow}/dags/{quote(dag_id)}/runs/{quote(run_id, safe='')}"
