"""Which version should serve, by the rules of docs/on-call.md, given all that people and retrains have done."""

from contextlib import suppress

from mlflow import MlflowClient
from mlflow.exceptions import MlflowException

from tests.simulation.home import NAME
from tests.simulation.world import expect

MOVES = ("rollback", "promote", "approve", "adopt")


class Releases:
    def __init__(self, home, settings):
        self.home, self.settings = home, settings
        self.mlflow = MlflowClient(*[home.project.home.tracking_uri] * 2)
        self.production = self.challenger = None
        self.is_held = False
        self.served, self.rolled_back, self.rejected = [], set(), set()
        self.damaged, self.deleted = set(), set()
        self.replaced = None
        """The version whose place a retrain took, as long as no person has chosen since."""
        self.is_settled = True
        """False from a move in MLflow or a kill until a run has dealt with it."""
        self.lacks_alias = self.was_renumbered = False

    def aliases(self):
        with suppress(MlflowException):
            return {alias: int(number) for alias, number in self.mlflow.get_registered_model(NAME).aliases.items()}
        return {}

    def versions(self):
        """By number, the run of each version in MLflow."""
        return {int(one.version): one.run_id for one in self.mlflow.search_model_versions(f"name = '{NAME}'")}

    def verdict(self, version):
        found = self.home.query("SELECT verdict FROM versions WHERE run_id = :run", run=self.versions().get(version))
        return found[0][0] if found else "unjudged"

    def after_command(self, command, target, code):
        """`target` is the version that the command named. `code` is its exit status, or None if it was killed."""
        status = self.home.status()
        if "error" in status:
            return
        now, seen = status["production"], f"{command} {target or ''} exited {code}: {self.production} -> {status}"
        if command in MOVES and (code == 0 or (code is None and now != self.production)):
            self._moved_by_hand(command, target, now, seen)
        elif now != self.production and not (self.lacks_alias and self.was_renumbered and now is None):
            self._moved_by_itself(command, now, seen)
        if command == "resume" and code == 0:
            self.is_held = False
        if command == "reject" and self.challenger and status["challenger"] != self.challenger:
            self.rejected.add(self.challenger)
        if code is None and command in ("resume", "promote"):
            self.is_held &= status["held"]
        expect(status["held"] == self.is_held, "A rollback holds production until a person ends the hold", seen)
        self.challenger = status["challenger"]

    def _moved_by_hand(self, command, target, now, seen):
        wanted = self.challenger if command == "approve" else target
        expect(now and now == (wanted or now), "A person's move puts the version that they chose in production", seen)
        if command != "rollback":
            self.is_held = False
        elif now != self.production:
            self._roll_back(now, seen)
        self._serve(now)

    def _moved_by_itself(self, command, now, seen):
        responses = self.settings.on_incident if command == "score" else []
        expect(now and not self.is_held and not self.lacks_alias, "Only a person moves a held or lost alias", seen)
        if "rollback" in responses and now in self.served and self.home.status()["held"]:
            self._roll_back(now, seen)
            self._serve(now)
            return
        expect(command == "train" or "retrain" in responses, "Only a retrain or a person moves production", seen)
        is_barred = now in self.rolled_back | self.rejected or self.settings.approval
        expect(self.verdict(now) == "passed" and not is_barred, "What serves passed the gate or was chosen", seen)
        before = self.production
        self._serve(now)
        self.replaced = before

    def _roll_back(self, now, seen):
        is_good = now in self.served and now not in self.rolled_back
        expect(is_good or self.was_renumbered, "A rollback leads to a version that served and stayed good", seen)
        self.rolled_back |= set(self.served[-1:]) - {now}
        self.is_held = True

    def _serve(self, version):
        self.production, self.replaced, self.lacks_alias = version, None, False
        self.served.append(version)
        self.rolled_back.discard(version)
        self.rejected.discard(version)

    def after_outside_move(self, alias, target):
        """`status` shows a move in MLflow as the next run will record it."""
        self.is_settled, status = False, self.home.status()
        if "error" in status:
            return
        now, seen = status["production"], f"{alias} to {target}: {self.production} -> {status}"
        verdict = "passed" if target in self.served else self.verdict(target)
        is_fit = verdict == "passed" or (verdict != "refused" and target == self.challenger)
        if status["challenger"] == target != self.challenger:
            may = verdict in ("passed", "needs_approval") and target not in self.rejected
            expect(may, "A move in MLflow makes no refused version the challenger", seen)
        if now != self.production:
            may = alias == "production" and now == target and is_fit and target not in self.rejected
            expect(may, "A move in MLflow serves only what passed the gate or was chosen", seen)
            if target != self.challenger and self.served and now < self.served[-1] and not self.was_renumbered:
                self.rolled_back.add(self.served[-1])
            if self.production:
                expect(status["held"] == (target != self.challenger), "A move in MLflow holds production", seen)
            self._serve(now)
        self.is_held, self.challenger = status["held"], status["challenger"]

    def after_deletion(self, alias=None, version=None):
        """Without arguments, the whole registered model is gone, and its numbers start again."""
        self.is_settled, is_whole = False, not (alias or version)
        if is_whole or alias == "production" or version == self.production:
            self.lacks_alias |= self.production is not None
            self.production = self.replaced = None
        if is_whole or alias == "challenger" or version == self.challenger:
            self.challenger = None
        if is_whole:
            self.served, self.rolled_back, self.rejected, self.damaged, self.deleted = [], set(), set(), set(), set()
            self.was_renumbered = True
        elif version:
            self.deleted.add(version)
