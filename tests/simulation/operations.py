"""The steps that every kind of world shares: the schedule, an operator's commands, and the platform's accidents."""

import shutil
from datetime import timedelta
from pathlib import Path
from random import Random

from tests.simulation import failures, web
from tests.simulation.home import IS_0_2, NAME, environment
from tests.simulation.invariants import Invariants
from tests.simulation.releases import Releases
from tests.simulation.settings import BODIES, OUTPUTS, TREE, Settings
from tests.simulation.world import expect, step
from tests.simulation.worlds.rows import witness

# The commands that take in new data, and those that bring the ledger and the outputs up to date.
TAKING_IN = ("ingest", "train", "score", "forecast")
RUNS = ("train", "score", "forecast", "rollback", "resume", "promote", "approve", "reject")
# About how often each command commits or renames a file.
WRITES = {"train": 50, "score": 18, "forecast": 12, "ingest": 6, "rollback": 14, "promote": 14, "approve": 14}


def _a_version(operator, random):
    return random.choice(sorted(operator.known_versions) or [1])


def _if(condition, weight, otherwise=0.03):
    return lambda operator: weight if condition(operator) else otherwise


def _has_versions(operator):
    return len(operator.known_versions) > 1


def _has_served_two(operator):
    return len(set(operator.releases.served)) > 1


def _a_kill(operator, random):
    commands = ["train", "score", "score", "forecast", "ingest"]
    commands += ["rollback", "promote"] * 2 * _has_served_two(operator) + ["approve"] * 3 * operator.has_challenger
    return [command := random.choice(commands), random.randint(1, WRITES[command])]


class Operator:
    def __init__(self, seed, world, webhook):
        self.world, self.home, self.webhook = world, world.home, webhook
        self.settings = Settings.draw(Random(f"settings {seed}"), webhook.url)
        self.releases = Releases(self.home, self.settings)
        self.known_versions, self.outages = set(), set()
        self.invariants = Invariants(self)

    @property
    def has_challenger(self):
        return self.releases.challenger is not None

    def run(self, command, *arguments, target=None):
        done = self.home.run(command, *arguments)
        is_misused = "Leave out the dates" in done.text
        if command in TAKING_IN and not is_misused and not {"--undo", "--redo", "--rebuild"} & set(arguments):
            self.world.took_in()
        before = self.releases.production
        self.releases.after_command(command, target, done.code)
        if self.releases.production != before and not done.code:
            self.invariants.after_move()
        if command in RUNS and not done.code and "mlflow" not in self.outages:
            self.releases.is_settled = True
        if command == "train" and not done.code:
            self.known_versions.add(done.json["version"])
        self.known_versions |= {self.releases.production, self.releases.challenger} - {None}
        self.invariants.after_command(command, done, is_run=command in RUNS)
        return done

    def _day(self, ahead):
        return self.world.today + timedelta(days=ahead)

    # The schedule.

    @step(5, accident=False)
    def next_day(self):
        self.skip_day()
        if self.settings.has_staging:
            self._run_staging()
        self.invariants.after_daily_run(self.run("score"))

    def _run_staging(self):
        """It retrains and scores before production does, in production's MLflow."""

        def of_production():
            self.home.forget()
            files = {file: file.read_bytes() for file in self.home.root.glob("out/*")}
            return files, self.home.status(), self.home.history(), len(self.webhook.titles)

        before = of_production()
        with environment(LASTGOOD_ENV="staging", MLFLOW_TRACKING_URI=self.home.project.home.tracking_uri):
            for command in ("train", "score"):
                self.home.project.run(command, NAME)
        # Staging's store has had none of production's undos, so the world cannot judge its fits.
        witness.FITS.clear()
        expect(of_production() == before, "Staging changes nothing of production's")

    @step(0.5)
    def skip_day(self):
        self.home.clock.move_to(self.world.next_run())
        self.home.forget()
        self.world.deliver()

    @step(0.2)
    def dead_scheduler(self):
        """The daily run does not come, and three hours later cron asks."""
        self.next_day()
        self.skip_day()
        self.wait(3)
        self.invariants.after_missed_run(self.run("status", "--check"))

    @step(0.5, accident=False, hours=[1, 4, 10, 16])
    def wait(self, hours):
        """It stays the same day."""
        today, before = self.world.today, self.home.now
        self.home.clock.tick(3600 * hours)
        if self.world.today != today:
            self.home.clock.move_to(before)
        self.home.forget()

    @step(1.2, accident=False)
    def ingest(self):
        self.run("ingest")

    @step(1.3, accident=False)
    def train(self):
        self.run("train")
        if self.settings.approval and not self.releases.served:
            self.approve()

    @step(0, accident=False)
    def adopt(self):
        done = self.run("adopt", *self.world.train_elsewhere())
        expect(not done.code, "A sound model is adopted", done.text)

    @step(0.3, accident=False)
    def score_again(self):
        self.run("score")

    # An operator's commands.

    @step(0.2, days=[1, 7])
    def train_for_the_past(self, days):
        self.run("train", "--date", self._day(-days))

    @step(0.3, days=[2, 3, 5], is_range=[True, False])
    def score_the_past(self, days, is_range):
        self.run("score", "--date", self._day(-days), *["--to", self._day(-2)] * is_range)

    @step(0.7, ahead=[1, 1, 0, -1, -3, 2])
    def forecast(self, ahead):
        self.run("forecast", "--date", self._day(ahead))

    @step(_if(_has_served_two, 3), to=lambda self, random: random.choice([None, None, _a_version(self, random)]))
    def rollback(self, to=None):
        self.run("rollback", *["--to", to] * bool(to), target=to)

    @step(_if(lambda self: self.releases.is_held, 1.5))
    def resume(self):
        self.run("resume")

    @step(_if(lambda self: _has_versions(self) or self.releases.lacks_alias, 1.5), version=_a_version)
    def promote(self, version):
        self.run("promote", version, target=version)

    @step(_if(lambda self: self.has_challenger, 2.5), accident=False)
    def approve(self):
        self.run("approve")

    @step(_if(lambda self: self.has_challenger, 1.5))
    def reject(self):
        self.run("reject")

    @step(_if(lambda self: self.home.status().get("needs_a_person"), 0.5), accident=False)
    def acknowledge(self):
        self.run("ack")
        self.invariants.was_acknowledged = True

    @step(0.4)
    def undo(self):
        if not self.run("ingest", "--undo").code:
            self.world.undone()

    @step(_if(lambda self: self.home.last_call == ("ingest", "--undo"), 3, 0.05))
    def redo(self):
        if not IS_0_2 and "error" not in self.run("ingest", "--redo").json:  # It also exits 1 on a halt.
            self.world.redone()

    @step(0.4)
    def rebuild(self):
        self.run("ingest", "--rebuild")
        self.world.rebuilt()

    @step(0.3, accident=False)
    def look(self):
        """Starts `serve`, and opens the console."""
        web.check(self)

    @step(0.3, accident=False, days_back=[0, 0, 1, 3])
    def change_the_unknown(self, days_back):
        self.invariants.check_look_ahead(self._day(-days_back))

    # Edits to the pipeline file.

    @step(0.6, change=["approval", "has_quantiles", "on_incident", *OUTPUTS])
    def change_setting(self, change):
        settings = self.settings
        if change in OUTPUTS:
            settings.outputs = sorted(set(settings.outputs) ^ {change})
            self.invariants.outputs_may_lag = True
        elif change == "on_incident":
            settings.on_incident = [] if settings.on_incident else ["retrain", "rollback"]
        elif change == "approval" or self.world.is_forecast:
            setattr(settings, change, not getattr(settings, change))

    @step(_if(lambda self: self.world.sections()["model"].get("estimator") == TREE, 0.6, 0), body=list(BODIES))
    def edit_code(self, body):
        """And retrains with it."""
        self.settings.code = body
        self.settings.write(self.world)
        self.run("train")

    # What people do in MLflow.

    def _may_use_mlflow(self, version=None):
        """Two changes between two runs count as one, which `Releases` does not model."""
        is_free = self.releases.is_settled and "mlflow" not in self.outages and "error" not in self.home.status()
        self.home.forget()
        return is_free and (version in self.releases.versions() if version else bool(self.releases.versions()))

    @step(_if(_has_versions, 1.5), alias=["production", "production", "challenger"], version=_a_version)
    def move_alias(self, alias, version):
        if self._may_use_mlflow(version):
            self.releases.mlflow.set_registered_model_alias(NAME, alias, str(version))
            was_good = version in set(self.releases.served) - self.releases.damaged - self.releases.rejected
            self.releases.after_outside_move(alias, version)
            if alias == "production" and was_good and self.invariants.data_is_sound:
                expect(self.releases.production == version, "A move in MLflow to a good version is followed", version)

    @step(0.2, alias=["production", "challenger"])
    def delete_alias(self, alias):
        if self._may_use_mlflow() and alias in self.releases.aliases():
            self.releases.mlflow.delete_registered_model_alias(NAME, alias)
            self.releases.after_deletion(alias=alias)

    @step(_if(_has_versions, 0.4, 0.05), version=_a_version)
    def delete_version(self, version):
        if self._may_use_mlflow(version):
            self.releases.mlflow.delete_model_version(NAME, str(version))
            self.releases.after_deletion(version=version)

    @step(0.07)
    def delete_model(self):
        if self._may_use_mlflow():
            self.releases.mlflow.delete_registered_model(NAME)
            self.releases.after_deletion()
            self.known_versions.clear()

    @step(_if(_has_versions, 0.4, 0.05), version=_a_version, has_copy=[True, False])
    def damage_version(self, version, has_copy):
        if self._may_use_mlflow(version):
            folder = self.releases.mlflow.get_model_version_download_uri(NAME, str(version))
            Path(folder.removeprefix("file://"), "description.json").write_text("{")
            self.releases.damaged.add(version)
            for copy in [] if has_copy else self.home.root.glob(f".lastgood/copies/{NAME}/{version}-*"):
                shutil.rmtree(copy)

    @step(0.25, command=["train", "score", "rollback", "promote"])
    def second_home(self, command):
        """A colleague's clone, with the team's registry and a store of its own."""
        if not self._may_use_mlflow():
            return
        before = self.releases.aliases(), self.releases.versions()
        with self.home.clone() as clone, environment(MLFLOW_TRACKING_URI=self.home.project.home.tracking_uri):
            done = clone.run(command, *[1] * (command == "promote"))
        after = self.releases.aliases(), self.releases.versions()
        expect(after == before, "A second home changes nothing in the registry", f"{before} -> {after}: {done.text}")

    # The platform.

    @step(lambda self: 0.05 if self.outages else 0.7, of=["mlflow", "outputs", "channel"])
    def outage(self, of):
        folder = self.home.root / "out"
        if of in self.outages or (of == "mlflow" and not self.releases.is_settled):
            return
        self.outages.add(of)
        self.home.forget()
        if of == "mlflow":
            failures.unreachable.add(str(self.home.project.home.mlflow_database))
        elif of == "channel":
            self.webhook.status = 503
        else:
            failures.close_connections()
            folder.rename(self.home.root / "unmounted")
            folder.touch()

    @step(_if(lambda self: self.outages, 4, 0))
    def recover(self):
        if "outputs" in self.outages:
            self.home.remove("out")
            self.home.rename("unmounted", "out")
            self.invariants.outputs_may_lag = True
        failures.unreachable.clear()
        self.webhook.status = 200
        self.invariants.messages_may_lag |= bool(self.outages)
        self.outages.clear()
        self.home.forget()

    @step(_if(lambda self: self.settings.outputs and self.world.is_forecast, 0.25, 0))
    def drop_outputs(self):
        """The next forecast fills them again."""
        if self.world.is_forecast and not self.outages:
            self.home.remove("out/current.csv")
            with self.settings.connect(self.home.root / "out") as connection:
                connection.exec_driver_sql("DROP TABLE IF EXISTS planned")
            self.invariants.outputs_were_dropped = True

    @step(_if(_has_served_two, 0.5), minutes=[-300, -5, 90])
    def roll_back_by_a_wrong_clock(self, minutes):
        now, today = self.home.now, self.world.today
        self.home.clock.tick(60 * minutes)
        if self.world.today == today:
            self.rollback()
        self.home.clock.move_to(now + timedelta(seconds=1))

    @step(1.2, at=_a_kill)
    def kill(self, at):
        """Kills a command at its nth write. The next ingest completes whatever it took in."""
        command, write = at
        target = min(self.known_versions, default=1) if command == "promote" else None
        if command == "score":
            self.skip_day()
        self.home.run_until_killed(write, command, *filter(None, [target]))
        self.home.clock.tick()
        self.home.forget()
        self.releases.after_command(command, target, None)
        self.releases.is_settled = False
        self.invariants.outputs_may_lag = self.invariants.messages_may_lag = True
        if command in TAKING_IN:
            self.run("ingest")
