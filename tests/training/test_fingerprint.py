import re
from dataclasses import replace
from datetime import date

import pytest

from tests.support.simulated import SETTINGS, city
from training import recipe_code
from training.fit import fingerprint
from training.settings import Exclusion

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


@pytest.mark.parametrize(
    ("module", "old", "new", "changed"),
    [
        ("ensemble", '"trees": 0.47', '"trees": 0.5', [True, False]),
        ("members", "leaves = 24", "leaves = 31", [True, False]),
        ("intervals", "COVERAGE = 0.9", "COVERAGE = 0.8", [True, True]),
        ("intervals", "# ", "# Edited. ", [False, False]),
        ("intervals", '"""The ', '"""An edited docstring. The ', [False, False]),
    ],
)
def test_the_constants_of_the_recipe_in_use_count_and_comments_do_not(monkeypatch, module, old, new, changed):
    read = recipe_code._source
    assert old in read(module)
    before = [fingerprint(ROWS, settings) for settings in (SETTINGS, PLAIN)]
    monkeypatch.setattr(recipe_code, "_source", lambda name: read(name).replace(old, new if name == module else old))
    assert [
        fingerprint(ROWS, settings) != was for settings, was in zip((SETTINGS, PLAIN), before, strict=True)
    ] == changed
