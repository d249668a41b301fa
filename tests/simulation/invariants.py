"""What must hold of every pipeline, whatever it predicts."""

import re
from contextlib import suppress
from copy import deepcopy

import numpy as np
import pandas as pd
import sqlalchemy as sa

from lastgood.errors import LastgoodError
from tests.simulation import explanations
from tests.simulation.home import NAME
from tests.simulation.settings import SOUND_BODIES
from tests.simulation.tables import comparable, days_of, expect_same
from tests.simulation.world import expect

RAW_ERROR = re.compile(r"\[Errno|Traceback|\b[A-Z]\w+(Error|Exception)\b")
PREDICTED = "^(prediction|mean|lower|upper|probability.*)$"
# A version is far worse than the one before if its true error is this many times as large, on this many runs in a row.
FAR_WORSE, FAR_WORSE_RUNS = 5, 4


class Invariants:
    def __init__(self, operator):
        self.operator, self.world, self.home = operator, operator.world, operator.home
        self.releases, self.settings, self.messages = operator.releases, operator.settings, operator.webhook.messages
        self.outputs_may_lag = self.messages_may_lag = self.was_acknowledged = False
        self.data_is_sound = not self.world.starts_with_accident
        self.outputs_were_dropped = False
        self.far_worse_runs = 0
        self._messages_before_faults = 0
        self._ended = self._checked_history = None

    def after_command(self, command, done, is_run):
        error = done.json.get("error", "") if done.out.strip() else done.err
        is_ours = self.operator.outages or self.settings.code not in (None, *SOUND_BODIES) or self.releases.damaged
        expect(is_ours or not RAW_ERROR.search(error), "A refusal is in plain words", f"{command}: {error}")
        if is_run and not done.code:
            self.outputs_may_lag = self.messages_may_lag = self.home.has_unsent_records = False
        if self.home.last_call == ("train",) and self.data_is_sound and not (is_ours or self.releases.lacks_alias):
            expect(not done.code, "A retrain on sound data comes to a verdict", done.text)

    def after_move(self):
        self._check_issued_by_production("A move has production predict what today's run would", is_fresh=False)

    def _check_issued_by_production(self, invariant, is_fresh):
        """Not of timed rows, which keep their first prediction."""
        releases, current = self.releases, self.home.export("forecasts")
        if releases.damaged or current is None or current.empty or ("time" in current and not self.world.is_forecast):
            return
        with suppress(LastgoodError):
            predicted = self.home.client.predict()
            keys = [key for key in self.world.keys if key in current and key in predicted]
            wanted, stored = comparable(predicted, keys), comparable(current, keys)
            if is_fresh:
                expect_same(wanted, stored, invariant, is_part=True)
            due = {row[:-2] for row in wanted}
            others = [row for row in stored if keys and row[:-2] in due and row[-1] != str(releases.production)]
            expect(not others, invariant, f"{sorted(others)[:3]}, with production {releases.production}")

    def after_step(self, had_accident):
        status = self.home.status()
        if not had_accident:
            pages = [one for one in self.messages if "challenger" not in one["title"]]
            expect(not pages, "A world with no accident pages nobody", pages)
        if "error" in status:
            expect(had_accident, "A world with no accident has a status", status)
            return
        self._check_faults(status)
        if self.releases.is_settled and "mlflow" not in self.operator.outages:
            self._check_alias(status)
        if (current := self.home.export("forecasts")) is not None:
            self._check_predictions(current)
            self._check_outputs(current, status)

    def _check_faults(self, status):
        releases, outages, met = self.releases, self.operator.outages, list(self.world.faults())
        if releases.is_settled:
            met += ["the alias is gone"] * releases.lacks_alias + ["production is held"] * releases.is_held
        standing = met + ["MLflow is down"] * ("mlflow" in outages) + ["the alias is gone"] * releases.lacks_alias
        is_shown = status["needs_a_person"] or status.get("acknowledged", self.was_acknowledged)
        expect(
            not standing or (is_shown and status.get("tone") != "good"),
            "Nothing is green while a fault stands",
            f"{standing}: {status}",
        )
        if not outages and not self.messages_may_lag:
            stale = [text for text in status["needs_a_person"] if re.search("from copies|messages? waits? for", text)]
            expect(not stale, "The notice of an outage ends with it", stale)
        if not standing and not status["needs_a_person"] and not status.get("acknowledged"):
            self._messages_before_faults = len(self.messages)
        elif met and "channel" not in outages and not self.messages_may_lag and not self.was_acknowledged:
            expect(len(self.messages) > self._messages_before_faults, "Someone is told of a fault", f"{met}: {status}")

    def _check_alias(self, status):
        aliases = self.releases.aliases()
        found = {alias: (aliases.get(alias), status[alias]) for alias in ("production", "challenger")}
        expect(all(one == other for one, other in found.values()), "The aliases and status agree", found)
        if status["production"] and self._checked_history != self.releases.served:
            self._checked_history, moves = list(self.releases.served), self.home.history()["moves"]
            expect(moves and moves[-1]["to"] == status["production"], "The ledger ends with production", moves)

    def _check_predictions(self, current):
        if current.empty:
            return
        keys = [key for key in self.world.keys if key in current]
        is_open = pd.Series("time" not in current, current.index)
        if self.world.is_forecast:
            expect(not current.duplicated(keys).any(), "There is one current forecast for a time and series")
            days, today = days_of(current), str(self.world.today)
            is_open = days >= today
            # A period has certainly ended once a later one has begun.
            ended = comparable(current[days < max(days[days <= today], default="")], keys)
            if self._ended is not None and self._ended[0] == self.world.sections():
                now = comparable(current, keys)
                expect_same(self._ended[1], now, "An ended period's forecast never changes", is_part=True)
            self._ended = deepcopy(self.world.sections()), ended
        if self.releases.is_settled:
            withdrawn = current[is_open & current["version"].isin(map(str, self.releases.rolled_back))]
            expect(withdrawn.empty, "A rollback withdraws its version's open predictions", withdrawn)

    def _check_outputs(self, current, status):
        if (
            self.outputs_may_lag
            or self.outputs_were_dropped
            or self.home.has_unsent_records
            or not self.releases.is_settled
        ):
            return
        if re.search("the output to .* is behind", str(status)):
            expect("outputs" in self.operator.outages, "An output that works is not behind", status["needs_a_person"])
            return
        for name in self.settings.outputs:
            written = self._read_output(name)
            invariant = f"The {name} output holds the current predictions"
            if written is None or current.empty:
                expect(current.empty and (written is None or written.empty or name == "dated"), invariant, written)
                continue
            keys = [key for key in self.world.keys if key in current and key in written]
            holds, wanted = comparable(written, keys), comparable(current, keys)
            expect_same(
                holds, wanted, invariant, is_part=name == "dated" or (name == "file" and self.world.is_forecast)
            )
            if name == "file" and self.world.is_forecast:
                ahead = comparable(current[days_of(current) >= str(self.world.today)], keys)
                expect_same(ahead, holds, invariant, is_part=True)

    def _read_output(self, name):
        """Of dated files, the newest that has rows. None if there is nothing."""
        folder = self.home.root / ("unmounted" if "outputs" in self.operator.outages else "out")
        if name == "table":
            with (
                suppress(sa.exc.OperationalError, sa.exc.ProgrammingError),
                self.settings.connect(folder) as connection,
            ):
                rows = connection.exec_driver_sql("SELECT * FROM planned")
                return pd.DataFrame(rows.fetchall(), columns=list(rows.keys()))
            return None
        files = sorted(folder.glob("current.csv" if name == "file" else f"{NAME}-*.csv"), reverse=True)
        frames = (pd.read_csv(file, dtype=str, keep_default_na=False) for file in files if file.stat().st_size > 1)
        return next((frame for frame in frames if len(frame) or name == "file"), None)

    def after_daily_run(self, done):
        releases, issued = self.releases, done.json.get("forecast") or {}
        is_sound = releases.production and not releases.damaged and not self.operator.outages
        if is_sound and issued.get("version") and not done.json.get("responses"):
            expect(issued["version"] == releases.production, "The daily run predicts with production", done.json)
            self._check_issued_by_production("The daily run stores what production predicts", is_fresh=True)
        if self.data_is_sound and releases.production and not releases.damaged:
            expect(
                issued.get("version") or not self.world.is_forecast, "The last good version keeps serving", done.text
            )
            expect(not done.code, "A daily run on sound data succeeds", done.text)
        if self.settings.explains:
            explanations.check(self.operator)
        self.outputs_were_dropped &= not issued.get("version") or bool(self.operator.outages)
        errors = [
            self._error_of(one) for one in (releases.production, releases.replaced) if is_sound and releases.replaced
        ]
        is_far_worse = errors and None not in errors and errors[0] > FAR_WORSE * errors[1] > 0
        is_green = self.home.status().get("needs_a_person") == [] and not self.was_acknowledged
        self.far_worse_runs = self.far_worse_runs + 1 if is_far_worse and is_green else 0
        expect(self.far_worse_runs < FAR_WORSE_RUNS, "A far worse version does not serve unnoticed", errors)

    def _error_of(self, version):
        with suppress(LastgoodError):
            return self.world.error(self.home.client.predict(version=version))
        return None

    def after_missed_run(self, done):
        """Only a pipeline that has scored a period is known to have a daily run."""
        if done.json.get("days") and done.json.get("production") and not self.was_acknowledged:
            expect(done.code == 1, "A missed daily run fails status --check", done.json)

    def check_look_ahead(self, day):
        """Two copies of the home take in the source. In one of them, what `day` could not know has been changed."""
        if "mlflow" in self.operator.outages or not self.releases.production:
            return
        told, predicted = len(self.messages), []
        with suppress(LastgoodError):
            for is_changed in (True, False):
                with self.home.twin() as twin:
                    if (is_changed and not self.world.change_unknown(twin, day)) or twin.run("ingest").code:
                        break
                    predicted.append(twin.client.predict(date=day))
        del self.messages[told:]
        if len(predicted) == 2:
            changed, same = (frame.select_dtypes(np.number).filter(regex=PREDICTED) for frame in predicted)
            is_same = changed.shape == same.shape and np.allclose(changed, same, equal_nan=True)
            expect(is_same, "No prediction changes with facts that were not yet known", f"{day}:\n{predicted}")
