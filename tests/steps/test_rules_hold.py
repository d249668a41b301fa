"""Any order of retrains, reruns, operators' moves and crashes, checked against a plain statement of the rules."""

import shutil

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from lastgood.steps.release.aliases import reconcile_alias
from tests.support.crashes import killed_at
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, Project
from tests.support.registry import aliases, move_alias, sunday, train
from tests.support.steps import promote

WEEKS = st.integers(1, 7)
PICKS = st.integers(0, 99)


class Rules(RuleBasedStateMachine):
    def __init__(self, project):
        super().__init__()
        self.project = project
        self.week_of = {1: 1, 2: 2}
        self.production, self.challenger, self.held = 2, None, False
        self.rolled_back = set()
        self.served = [1, 2]

    def way_back(self):
        """The last version to have served, other than production, that was not rolled back or jumped over."""
        sound = [version for version in self.served if version not in {self.production, *self.rolled_back}]
        return sound[-1] if sound else None

    def pick(self, number):
        return sorted(self.week_of)[number % len(self.week_of)]

    def offered(self, version):
        """What the rules do with a version that has passed the gate."""
        week = self.week_of[version]
        if version in self.rolled_back or week <= self.week_of[self.production]:
            return
        waits = self.challenger and self.week_of[self.challenger] > week
        if self.held:
            self.challenger = self.challenger if waits else version
        else:
            self.production, self.challenger = version, self.challenger if waits else None
            self.served.append(version)

    def moved(self, version, *, held, rolls_back=False):
        if rolls_back:
            self.rolled_back.add(self.production)
        if rolls_back and version in self.served:
            del self.served[len(self.served) - 1 - self.served[::-1].index(version) :]
        self.served.append(version)
        self.rolled_back.discard(version)
        self.production, self.held = version, held
        if self.challenger == version:
            self.challenger = None

    @initialize(week=st.integers(3, 5))
    def a_third_version(self, week):
        self.retrain(week)

    @rule(week=WEEKS)
    def retrain(self, week):
        result = train(self.project, week)
        assert self.week_of.setdefault(result["version"], week) == week
        assert len(set(self.week_of.values())) == len(self.week_of), "a rerun made a second version"
        self.offered(result["version"])
        assert result["promoted"] == (self.production == result["version"])

    @rule(week=WEEKS, write=st.integers(1, 20))
    def retrain_that_crashes_and_is_retried(self, week, write):
        killed_at(write, self.project, "train", "bike", "--date", sunday(week))
        self.retrain(week)

    @rule(number=PICKS)
    def cleared_promote_task(self, number):
        promote(self.project.ctx(), self.pick(number))
        self.offered(self.pick(number))

    @rule(write=st.none() | st.integers(1, 4))
    def rollback_that_may_crash(self, write):
        killed = killed_at(write, self.project, "rollback", "bike") if write else None
        if not write:
            self.project.run("rollback", "bike")
        expected = self.way_back()
        # A killed rollback has either happened or not. One that ran to its end must have.
        if expected and not (killed and aliases(self.project)["production"] == self.production):
            self.moved(expected, held=True, rolls_back=True)

    @rule(number=PICKS)
    def outside_move(self, number):
        version = self.pick(number)
        if version != self.production:
            move_alias(self.project, version)
            to_challenger = version == self.challenger
            back = version < self.production and not to_challenger
            self.moved(version, held=not to_challenger, rolls_back=back)

    @rule(number=PICKS)
    def promote_by_hand(self, number):
        self.project.json("promote", "bike", self.pick(number))
        self.moved(self.pick(number), held=False)

    @rule()
    def resume(self):
        self.project.json("resume", "bike")
        self.held = False

    @invariant()
    def alias_ledger_and_rules_agree(self):
        status = self.project.json("status", "bike")
        assert (status["production"], status["challenger"], status["held"]) == (
            self.production,
            self.challenger,
            self.held,
        )
        assert aliases(self.project)["production"] == self.production
        assert self.project.json("history", "bike")["moves"][-1]["to"] == self.production
        # Those commands only looked. Two moves in MLflow with no run between them would be recorded as one.
        assert reconcile_alias(self.project.ctx()).ledger.held == self.held


def test_the_rules_hold_in_any_order(bike, tmp_path_factory):
    bike.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL, gate=False)
    train(bike, 1, 2)

    def fresh():
        return Rules(Project(shutil.copytree(bike.root, tmp_path_factory.mktemp("rules") / "home")))

    run_state_machine_as_test(fresh, settings=settings(max_examples=6, stateful_step_count=20))
