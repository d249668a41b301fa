"""The two ways in which shops report their sales."""

# ruff: noqa: RET503 (a step returns False only where it does nothing)

from datetime import time, timedelta

from tests.simulation.home import IS_0_2
from tests.simulation.world import step
from tests.simulation.worlds.forecasts.accidents import PLACES
from tests.simulation.worlds.forecasts.feed import Row
from tests.simulation.worlds.forecasts.windows import Windows

# The tills ring at these times on every day, so that no whole day looks cut short.
TILL_TIMES = (time(9, 10), time(13, 20), time(16, 5), time(19, 40))


class Readings(Windows):
    """A row for each shop and time."""

    kind = "readings"

    def happen(self, shop, period):
        price = self.price(shop, period) if self.plan == "column" else None
        return [
            Row(shop.name, period, slot, self.sold(shop, period, slot), price) for slot in self.periods.slots(period)
        ]


class Log(Windows):
    """A row for each sale, which the pipeline adds up."""

    kind = "log"
    is_log = True

    def __init__(self, seed, home):
        super().__init__(seed, home)
        self.has_dates_only = self.periods.frequency != "1h" and self.random.random() < 0.3
        self.options["aggregate"] = {"units": "sum"}
        way = self.random.choice([None, None, "key", "append", "replace"])
        if way == "key":
            self.options["key"] = "receipt"
        elif way and not IS_0_2:
            self.options["strategy"] = way
        if way == "append":
            self.window = 1
        elif self.layout == "window" and self.window > 1:
            self.may_overlap("replace")

    def happen(self, shop, period):
        rows = []
        for slot in self.periods.slots(period):
            moments = self._moments(period, slot)
            share, rest = divmod(self.sold(shop, period, slot), len(moments))
            for number, at in enumerate(moments):
                rows.append(Row(shop.name, period, slot, share + rest * (number == 0), at=at, number=number))
        return rows

    def _moments(self, period, slot):
        if self.periods.frequency == "1h":
            return [slot + timedelta(minutes=40)]
        clocks = TILL_TIMES[-1:] if self.periods.is_coarse else TILL_TIMES
        days = self.periods.days(period)
        return [day if self.has_dates_only else self.periods.instant(day, clock) for day in days for clock in clocks]

    @step(0.8, shop=PLACES, periods=[0, 0, 1, 3])
    def straggle(self, shop, periods):
        """A till was offline, and one of its sales comes with the next delivery."""
        sent = self.sent([self.newest - periods], self._shop(shop).name.lower())
        if not sent or not self.may_overlap("append"):
            return False
        row = sent[0]._replace(units=7, number=max(one.number for one in sent) + 100 + len(self.unsent))
        self.facts[row.series.lower(), row.period].append(row)
        self.unsent.append(row)


class OnlyIngested:
    """The pipeline is never trained, so that more accidents of deliveries meet in less time."""

    operator_steps = ("skip_day", "ingest", "undo", "redo", "rebuild")
    second_version_share = 0
    step_factor = 2

    @step(0, accident=False)
    def train(self):
        self.home.run("ingest")
        self.took_in()

    @step(5, accident=False)
    def next_day(self):
        self.home.clock.move_to(self.next_run())
        self.deliver()
        self.train()


class IngestedReadings(OnlyIngested, Readings):
    kind = "readings-ingested"


class IngestedLog(OnlyIngested, Log):
    kind = "log-ingested"
