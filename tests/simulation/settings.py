"""The half of the pipeline file that does not depend on the data: the gate, alerts, outputs and the team's own code."""

from copy import deepcopy
from dataclasses import dataclass

import sqlalchemy as sa
import yaml

from tests.simulation.home import IS_0_2

TREE = "sklearn.tree.DecisionTreeRegressor"
OWN_CODE = """\
from sklearn.tree import DecisionTreeRegressor


class Tree(DecisionTreeRegressor):
    def predict(self, X):
        predicted = super().predict(X)
        {body}


def make(**params):
    return Tree(**params)
"""
SOUND_BODIES = {"sound": "return predicted", "edited": "return predicted + 0.001"}
BODIES = SOUND_BODIES | {
    "constant": "return predicted * 0 + 1",
    "scaled": "return predicted * 3",
    "empty": "return predicted * float('nan')",
    "raises": "raise KeyError('humidity')",
}
OUTPUTS = {
    "file": {"path": "out/current.csv"},
    "dated": {"path": "out/{name}-{date}.csv"},
    "table": {"url": "sqlite:///out/warehouse.db", "table": "planned"},
}


@dataclass
class Settings:
    channel: str
    approval: bool
    on_incident: list
    outputs: list
    code: str | None
    """A key of `BODIES`. The code takes the place of a world's decision tree."""
    has_quantiles: bool = False
    warehouse: str | None = None
    """The address of a Postgres database for the table, in place of the SQLite file."""
    ensemble: bool = False
    """A world's estimator is blended with a second one, which for a tree is a smoother tree."""
    has_staging: bool = False
    """The source is in a file that the pipeline extends, and an environment that names its outputs runs beside it."""
    explains: bool = False
    """Rows get `model.reasons`, and a prediction is explained after each daily run."""

    @classmethod
    def draw(cls, random, channel):
        return cls(
            channel,
            approval=random.random() < 0.2,
            on_incident=random.choice([[], [], ["retrain"], ["rollback"], ["retrain", "rollback"]]),
            outputs=[name for name in OUTPUTS if random.random() < 0.4],
            code="sound" if random.random() < 0.3 else None,
            ensemble=random.random() < 0.15 and not IS_0_2,
            has_staging=random.random() < 0.1 and not IS_0_2,
            explains=random.random() < 0.2 and not IS_0_2,
        )

    def output(self, name):
        return OUTPUTS[name] | ({"url": self.warehouse} if self.warehouse and name == "table" else {})

    def connect(self, folder):
        """A transaction in the database of the SQL output."""
        url = self.warehouse or f"sqlite:///{folder}/warehouse.db"
        return sa.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sa.NullPool).begin()

    def write(self, world):
        sections = deepcopy(world.sections())
        model = sections["model"]
        if self.ensemble and "estimator" in model:
            leaf = 0.3 if "min_samples_leaf" in model.get("params", {}) else 3
            smoother = {"params": {"min_samples_leaf": leaf, "random_state": 0}} if model["estimator"] == TREE else {}
            model |= {"ensemble": True, "candidates": [{"name": "first"}, {"name": "second", **smoother}]}
        if self.code and model.get("estimator") == TREE:
            model["estimator"], code = "mine.py:make", OWN_CODE.format(body=BODIES[self.code])
            world.home.update("pipelines/mine.py", code)
        if self.explains and not world.is_forecast:
            model["reasons"] = 2
        if self.has_quantiles:
            model["quantiles"] = [0.1, 0.9]
        sections["gate"] = sections.get("gate", {}) | {"approval": self.approval}
        sections["alerts"] = sections.get("alerts", {}) | {"notify": [self.channel], "on_incident": self.on_incident}
        if self.has_staging:
            world.home.update(
                "pipelines/_shared.yaml", yaml.safe_dump({"source": sections.pop("source")}, sort_keys=False)
            )
            outputs = [self.output(name) for name in self.outputs if name != "dated"]
            staging = {"gate": False, "alerts": None, "outputs": outputs}
            sections |= {"extends": "${SHARED:-_shared.yaml}", "environments": {"staging": staging}}
        world.home.write_pipeline(sections | {"outputs": [self.output(name) for name in self.outputs]})
