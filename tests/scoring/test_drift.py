from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest

from lastgood_core.calendar import day_number
from lastgood_core.settings import Settings
from lastgood_scoring.drift import Samples, drift_findings, measure_drift, missing_rows
from lastgood_scoring.feature_faults import feature_findings
from lastgood_scoring.window import Window

FIRST, DAYS = date(2024, 1, 20), 43
LAST = FIRST + timedelta(days=DAYS - 1)
IMPORTANCE = {"income": 0.4, "plan": 0.2, "sex": 0.15, "month": 0.1, "joined": 0.1, "height": 0.05, "noise": 0.0}


def people(per_day=150, seed=0):
    random, count = np.random.default_rng(seed), DAYS * per_day
    days, sex = day_number(FIRST) + np.arange(DAYS).repeat(per_day), random.integers(1, 3, count)
    time = pd.to_datetime(days, unit="D")
    rows = {
        "income": np.where(random.random(count) < 0.05, np.nan, random.lognormal(10, 1, count)),
        "plan": random.choice(["free", "plus", "team"], count, p=[0.7, 0.2, 0.1]),
        "sex": sex.astype(float),
        "month": time.month_name(),
        "joined": time - pd.to_timedelta(random.integers(20, size=count), unit="D"),
        "height": random.normal(150 + 12 * sex, 8),
        "noise": random.normal(5, 1, count),
    }
    return pd.DataFrame(rows), days


def found(rows, days, day=LAST):
    findings = drift_findings(measure_drift(Samples.of(rows, days, {}), day, IMPORTANCE, []))
    return [(one.cause, *one.subjects) for one in findings]


@pytest.mark.parametrize("per_day", [1, 4, 30, 400])
def test_steady_rows_a_new_month_and_a_moving_date_are_not_drift(per_day):
    rows, days = people(per_day, seed=per_day)
    assert [found(rows, days, LAST - timedelta(days=back)) for back in range(8)] == [[]] * 8


@pytest.mark.parametrize(
    ("name", "fault", "cause"),
    [
        ("income", lambda column: column * 100, "feature_drift"),
        ("income", lambda column: column / 12, "feature_drift"),
        ("income", lambda column: 20_000.0, "feature_frozen"),
        ("income", lambda column: column.mask(column.index % 2 == 0), "feature_empty"),
        ("plan", lambda column: "", "feature_empty"),
        ("plan", lambda column: "free", "feature_frozen"),
        ("plan", lambda column: column.str.upper(), "new_categories"),
        ("plan", lambda column: column.replace({"free": "plus", "plus": "free"}), "codes_swapped"),
        ("sex", lambda column: 3 - column, "codes_swapped"),
        ("height", lambda column: column + 15, "distribution_shift"),
    ],
)
def test_a_fault_is_named_on_its_first_day(name, fault, cause):
    rows, days = people()
    rows.loc[days == days[-1], name] = fault(rows.loc[days == days[-1], name])
    assert found(rows, days) == [(cause, name)]


def findings_after_a_change(values, change, share=1.0):
    """The causes found on the four days from the one on which `change` reaches that share of `plan`'s rows."""
    (rows, days), random = people(), np.random.default_rng(1)
    plan = pd.Series(random.choice(values, len(rows), p=[0.6, 0.3, 0.1]), dtype=float)
    changed = (days >= days[-1] - 3) & (random.random(len(rows)) < share)
    rows["plan"] = plan.mask(changed, change(plan))
    return [found(rows, days, LAST - timedelta(days=back)) for back in (3, 2, 1, 0)]


@pytest.mark.parametrize(
    ("values", "step", "share"),
    [([3.5, 4.25, 5], 0.01, 1), ([3.5, 4.25, 5], -0.01, 0.5), ([0, 1, 2], 0.01, 1), ([199, 299, 499], 1, 1)],
)
def test_a_small_step_in_a_number_with_few_values_is_not_drift(values, step, share):
    assert findings_after_a_change(values, lambda plan: plan + step, share) == [[]] * 4


@pytest.mark.parametrize(
    ("values", "change", "share", "cause"),
    [
        ([3.5, 4.25, 5], {3.5: 3.9}, 1, "new_categories"),
        ([3.5, 4.25, 5], {3.5: 4.26, 4.25: 3.51}, 1, "codes_swapped"),
        ([100, 200, 300], {100: 101}, 0.5, "new_categories"),
        ([1, 2, 999], {2: 3}, 1, "new_categories"),
        ([250.01, 250.02, 401.9], {250.01: 250.02, 250.02: 250.01}, 1, "codes_swapped"),
    ],
)
def test_new_and_swapped_codes_among_numbers_are_found(values, change, share, cause):
    assert findings_after_a_change(values, lambda plan: plan.replace(change), share)[0] == [(cause, "plan")]


def test_drift_that_the_model_ignores_is_measured_and_makes_no_finding():
    rows, days = people()
    rows.loc[days == days[-1], "noise"] *= 10
    drifts = measure_drift(Samples.of(rows, days, {}), LAST, IMPORTANCE, [])
    assert (drifts[-1].feature, drifts[-1].cause, drift_findings(drifts)) == ("noise", "feature_drift", [])


def test_another_population_opens_one_incident_however_many_features_and_days_it_moves():
    rows, days = people()
    moved, findings = days >= days[-1] - 2, []
    rows.loc[moved, ["income", "height", "noise"]] += [25_000, 15, 2]
    rows.loc[moved, "sex"] = 2.0
    for back in (2, 1, 0):
        drifts = measure_drift(Samples.of(rows, days, {}), LAST - timedelta(days=back), IMPORTANCE, findings)
        findings += drift_findings(drifts, findings)
    assert [one.opens for one in findings] == [True, False, False]
    assert {"height", "sex"} <= set(findings[0].subjects)


def test_a_day_without_rows_is_a_fault_only_if_its_weekday_has_them():
    rows, days = people()
    for absent, causes in ((days == days[-1], ["missing_rows"]), (days % 7 == days[-1] % 7, [])):
        samples = Samples.of(rows[~absent], days[~absent], {})
        assert [one.cause for one in missing_rows(samples, LAST, [])] == causes


def test_a_weekday_that_stops_is_reported_once_and_a_feed_that_stops_every_day():
    days = day_number(FIRST) + np.arange(DAYS).repeat(12)
    later = [LAST + timedelta(days=ahead) for ahead in range(1, 22)]
    for coming, reported in (([one for one in later if one.weekday() != 6], later[:1]), ([], later)):
        every = np.append(days, np.repeat([day_number(one) for one in coming], 12)).astype(int)
        samples, findings = Samples(every, []), []
        for day in later:
            findings += missing_rows(samples, day, findings)
        assert [one.day for one in findings] == reported
        assert sum("Every recent" in one.evidence for one in findings) == min(len(reported), 7)


def test_forecasts_are_checked_for_new_text_and_empty_cells_but_not_for_features_yet_to_come():
    random, time = np.random.default_rng(0), pd.date_range(FIRST, periods=DAYS * 24, freq="h", tz="UTC")
    sky, wind = random.choice(["clear", "cloudy"], len(time)), random.gamma(4, size=len(time))
    rows, last = pd.DataFrame({"time": time, "sky": sky, "wind": wind, "y": 1.0}), time.date == LAST

    def causes(changed, known=None):
        window = Window.of(changed, Settings("y", ("sky", "wind")), LAST, LAST)
        return {one.cause: one.subjects for one in feature_findings(window, [LAST], [], known)}

    broken = rows.assign(sky=rows["sky"].mask(last, rows["sky"].str.upper()), wind=rows["wind"].mask(last))
    assert causes(rows) == {}
    assert causes(broken) == {"new_categories": ("sky",), "feature_empty": ("wind",)}
    assert causes(broken.assign(y=rows["y"].mask(last)), {"sky": {"CLEAR", "CLOUDY"}}) == {}
