"""A few hundred fixed seeds for each parser, and the inputs on which longer runs have found faults."""

import pytest

from tests.fuzz.mutation import fuzz
from tests.fuzz.parsers import PARSERS, bodies
from tests.support.deliveries import HEADER, day, declare, published, put


def failures_of(check, inputs):
    return "\n".join(f"Seed {failure.seed}:\n{failure.trace}" for failure in fuzz(check, inputs=inputs)[1])


@pytest.mark.parametrize("name", ["times", "numbers", "delimited", "durations"])
def test_any_input_gives_a_value_or_a_refusal(name):
    with PARSERS[name]() as check:
        assert not failures_of(check, 150)


@pytest.mark.slow
def test_any_request_gets_an_answer_or_a_refusal(empty_registry):
    with bodies(empty_registry) as check:
        assert not failures_of(check, 300)


def test_a_number_that_no_model_can_hold_halts_its_day_until_it_is_listed_as_missing(project):
    declare(project)
    put(project, "rides.csv", HEADER + day(1) + day(2).replace("10.5", "-3.4028235e38", 1))
    assert "too large for a model" in project.run("ingest", "bike").text
    assert len(published(project)) == 2
    declare(project, missing=["-3.4028235e38"])
    project.json("ingest", "bike")
    assert published(project)["temp"].isna().tolist() == [False, False, True, False]


def test_a_delay_of_centuries_is_refused_by_name(project):
    declare(project, delay="99994q")
    outcome = project.run("ingest", "bike")
    assert outcome.code == 2 and "source.delay" in outcome.text and "a hundred years" in outcome.text


@pytest.mark.parametrize("wrapped", ["[%s]", "%s\n"])
def test_half_an_emoji_in_a_json_key_costs_no_row(project, wrapped):
    declare(project, path="data/rides.json")
    put(project, "rides.json", wrapped % '{"time": "2024-01-01 00:00", "temp": 1, "cnt": 7, "note \\ud83d": "a"}')
    project.json("ingest", "bike")
    assert published(project)["cnt"].tolist() == [7]
