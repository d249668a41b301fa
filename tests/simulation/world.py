"""What a kind of world implements: the truth about one pipeline's data, and the accidents that can befall it."""

from datetime import UTC, datetime, time, timedelta
from random import Random
from typing import NamedTuple
from zoneinfo import ZoneInfo


class Step(NamedTuple):
    """A method of the world or of the operator, with arguments that JSON can hold."""

    name: str
    arguments: dict


class Violation(AssertionError):
    """A broken invariant. Shrinking keeps a shorter scenario only if it breaks the same one."""

    def __init__(self, invariant, evidence=""):
        super().__init__(f"{invariant}: {evidence}")
        self.invariant = invariant


def expect(condition, invariant, evidence=""):
    """`invariant` is fixed text, and `evidence` says what was seen."""
    if not condition:
        raise Violation(invariant, evidence)


def step(weight=1.0, accident=True, **draws):
    """Makes a method a step. `draws` has, for each argument, a list to choose from or a function of (self, random).

    A step takes all its chance from its arguments, and does nothing where it makes no sense, so that any part of a
    scenario is a scenario. One that did nothing may return False, and then is not counted as an accident. After an
    accident the pipeline may page people. `weight` is a number, or a function of self.
    """

    def mark(method):
        method.weight, method.is_accident, method.draws = weight, accident, draws
        return method

    return mark


class World:
    """One pipeline's data, drawn from a seed. It knows every fact, and when each became known.

    A subclass draws its settings in `__init__`, from `self.random`, and writes nothing there. Its steps write
    deliveries through `self.home` and run no command that takes in data: the operator's steps do, and then call
    `took_in`. Expected values never come from the product's code.
    """

    kind = None
    """Its name on the command line."""
    zone = "UTC"
    ready_by = time(6)
    start = datetime(2024, 3, 4, 6, 5, tzinfo=UTC)
    """When the pipeline is set up. The history is delivered by then."""
    is_forecast = True
    starts_with_accident = False
    """Set where the pipeline is wrong from its first day, so that it may page people."""
    step_factor = 1
    """A world whose steps are cheap draws this many times as many."""
    second_version_share = 0.25
    """The share of worlds that retrain on their second day, so that there is something to roll back to."""
    first_step = "train"
    """How it gets its first version. For `adopt`, it has a method `train_elsewhere`, which returns the options."""
    operator_steps = None
    """The names of the operator's steps that it takes, if not all."""
    keys = ("time",)
    """The columns that identify a row of `export NAME forecasts`."""

    def __init__(self, seed, home):
        self.home, self.random = home, Random(f"{self.kind} {seed}")

    @property
    def today(self):
        return self.home.now.astimezone(ZoneInfo(self.zone)).date()

    def sections(self):
        """The pipeline file's `source`, `model` and `checks`, as they stand. The file is written after every step."""
        raise NotImplementedError

    def next_run(self):
        """The time of the first daily run after `home.now`. Coarse data may skip to the next period's."""
        zone = ZoneInfo(self.zone)
        day = self.home.now.astimezone(zone).date() + timedelta(days=1)
        return datetime.combine(day, self.ready_by, zone).astimezone(UTC) + timedelta(minutes=5)

    def deliver(self):
        """Writes what is due by `home.now`: the history at first, and later what each morning brings."""
        raise NotImplementedError

    def took_in(self):
        """A command has just taken in the source as it stands."""

    def undone(self):
        """`ingest --undo` has just succeeded."""

    def redone(self):
        """`ingest --redo` has just succeeded."""

    def rebuilt(self):
        """`ingest --rebuild` has just run. `home.last` says how it ended."""

    def check(self):
        """The world's own invariants, such as the published table and the scores. Called after each step that ran a
        command."""

    def faults(self):
        """Words for each fault that a command has met and that still stands. While there is one, nothing is green."""
        return []

    def error(self, predictions):
        """The mean loss, against the truth, of a frame of `PipelineClient.predict`. None if it cannot be told."""

    def effects(self, day, explanation):
        """By feature, its true contribution to that day's forecast and the tolerance, if the world can tell."""
        return {}

    def request(self):
        """Rows to post to serve's `/predict` whenever the operator looks at it. None if there are none."""

    def change_unknown(self, twin, day):
        """Changes, in the files of the home `twin` alone, facts that the run for `day` could not know.

        `day` is the `date` of `PipelineClient.predict`, today or a few days back. Returns whether it changed any.
        """
        return False
