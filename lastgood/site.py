"""A pipeline together with the store, registry and clock that it runs on. Every step takes one."""

import getpass
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from typing import Protocol

import pandas as pd

from lastgood.home import Home
from lastgood.pipeline.file import Pipeline
from lastgood.registry.interface import Registry
from lastgood.store.database import Store


class Rows(Protocol):
    """The published table: read from the store, or held in memory by a replay."""

    def read(
        self, first: date | None = None, last: date | None = None, columns: Sequence[str] | None = None
    ) -> pd.DataFrame:
        """The rows of those days, by time and then series. Named columns that the table lacks are left out."""

    def last_target_day(self) -> date | None:
        """The newest day that has a target."""

    def revisions(self, first: date | None = None, last: date | None = None) -> dict[date, int]:
        """For each day whose rows were ever published, a number that grows whenever they change."""


@dataclass(frozen=True)
class Caller:
    """Who is at work, for the ledger and for messages: a person, or a DAG run with its address."""

    name: str
    url: str | None = None


@dataclass(frozen=True)
class Site:
    home: Home
    pipeline: Pipeline
    store: Store
    rows: Rows
    registry: Registry
    caller: Caller
    now: Callable[[], datetime] = field(default=lambda: datetime.now(UTC))

    @classmethod
    def open(cls, home: Home, pipeline: Pipeline, caller: Caller | None = None) -> "Site":
        from lastgood.registry.tracking import MlflowRegistry
        from lastgood.store.published import Published

        store = Store.open(home.database_url)
        registry = MlflowRegistry(home, pipeline.name)
        return cls(home, pipeline, store, Published(store, pipeline), registry, caller or Caller(getpass.getuser()))

    @property
    def name(self) -> str:
        return self.pipeline.name

    @property
    def today(self) -> date:
        return self.now().astimezone(self.pipeline.zone).date()
