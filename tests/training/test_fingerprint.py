import re
from dataclasses import replace
from datetime import date

from lastgood_core.settings import Exclusion
from lastgood_training import fitting
from lastgood_training.fitting import fingerprint
from tests.support.simulated import SETTINGS, city

ROWS = city(3)
PLAIN = replace(SETTINGS, recipe="plain")


def test_the_order_of_params_does_not_count():
    one = fingerprint(ROWS, replace(SETTINGS, params={"max_iter": 5, "weights": {0: 1, "a": 2}}))
    assert one == fingerprint(ROWS, replace(SETTINGS, params={"weights": {"a": 2, 0: 1}, "max_iter": 5}))
    assert re.fullmatch("[0-9a-f]{16}", one)


def test_data_and_settings_count():
    outage = Exclusion(date(2020, 1, 1), date(2020, 1, 2))
    changes = [{}, {"params": {"max_iter": 5}}, {"holdout_days": 28}, {"exclude": (outage,)}, {"recipe": "plain"}]
    found = {fingerprint(ROWS, replace(SETTINGS, **change)) for change in changes}
    assert len(found | {fingerprint(ROWS.assign(rides=ROWS["rides"] + 1), SETTINGS)}) == 6


def test_a_changed_constant_of_the_recipe_counts(monkeypatch):
    before, source = fingerprint(ROWS, PLAIN), dict(fitting.package_source())
    assert b"COVERAGE = 0.9" in source["intervals.py"]
    source["intervals.py"] = source["intervals.py"].replace(b"COVERAGE = 0.9", b"COVERAGE = 0.8")
    monkeypatch.setattr(fitting, "package_source", lambda: source)
    assert fingerprint(ROWS, PLAIN) != before
