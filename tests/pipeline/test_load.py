from datetime import date

import pytest
from hypothesis import given
from hypothesis import strategies as st

from lastgood.errors import UsageError
from lastgood.pipeline.load import load, load_all
from lastgood_core.settings import Exclusion
from tests.support.homes import Project

SOURCE = "source:\n  path: data/hour.csv\n  time: [dteday, hr]\n"
LEAST = SOURCE + "model:\n  target: cnt\n"


def written(project, text, name="bike.yaml", encoding="utf-8"):
    (project.root / "pipelines" / name).write_text(text, encoding=encoding)
    return project.home


def test_path_time_and_target_are_enough(project):
    pipeline = load(written(project, LEAST), "bike")
    assert (pipeline.settings.recipe, pipeline.settings.holdout_days, pipeline.gate.enabled) == ("forecast", 91, True)
    assert (pipeline.source.timezone, pipeline.source.ready_by, pipeline.alerts.factor) == ("UTC", "06:00", 1.25)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        (LEAST + "  featrues: [temp]\n", "`model.featrues` is not a key. Did you mean `model.features`?"),
        (LEAST + "  timezone: UTC\n", "`model.timezone` is not a key. Did you mean `source.timezone`?"),
        (LEAST + "gat: false\n", "Did you mean `gate`?"),
        (
            LEAST + "  recipe: plane\n",
            "must be one of forecast, plain, tabular, pretrained, or file.py:Class. Did you mean `plain`?",
        ),
        (LEAST + "  holdout_days: many\n", "`model.holdout_days` must be a whole number."),
        (LEAST + "gate: [1]\n", "`gate`: it must be true, false or a section"),
        (LEAST + "  features: [cnt]\n", "gives the answer away"),
        (LEAST + "  exclude: [2012-10-30/2012-10-29]\n", "ends before it starts"),
        (LEAST + "  schedule: sundays\n", "`model.schedule`: 'sundays' is not a cron schedule"),
        (LEAST + "  estimator: Ridge\n", "is neither a class such as"),
        (LEAST + "  target: casual\n", "line 6: `target` is set twice"),
        (SOURCE + "  timezone: America/NewYork\n", "Did you mean America/New_York?"),
        (SOURCE + "model: {}\n", "`model.target` is missing."),
        (SOURCE + "\tseries: station\n", "line 4"),
        ("", "`source` is missing."),
        ("- a list\n", "must be a section"),
        ("source: !!python/object/apply:os.getcwd []\n", "line 1"),
    ],
)
def test_a_mistake_names_the_file_the_key_and_the_way_out(project, text, said):
    written(project, text)
    outcome = project.run("train", "bike")
    assert outcome.code == 2
    assert "pipelines/bike.yaml" in outcome.err
    assert said in outcome.err


def test_a_mistake_beside_a_secret_does_not_repeat_it(project):
    written(project, LEAST + "alerts:\n  notfy: [slack://hunter2]\n  factor: slack://hunter2\n")
    assert "hunter2" not in project.run("status", "bike").text


def test_yaml_retypes_nothing_that_people_mean_as_text(project):
    text = SOURCE + "  ready_by: 7:30\n  series: id\nmodel:\n  target: no\n  features: [on, 2024]\n"
    text += "  exclude: [2012-10-29, {days: 2012-11-01/2012-11-02, series: [0012, 7]}]\n  params: {tol: 1e-3}\n"
    pipeline = load(written(project, text), "bike")
    settings = pipeline.settings
    assert (pipeline.source.ready_by, settings.target, settings.features) == ("07:30", "no", ("on", "2024"))
    assert settings.params == {"tol": 0.001}
    assert settings.exclude == (
        Exclusion(date(2012, 10, 29), date(2012, 10, 29)),
        Exclusion(date(2012, 11, 1), date(2012, 11, 2), ("0012", "7")),
    )


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_file_saved_on_windows_reads_the_same(project, encoding):
    text = LEAST.replace("cnt", "Zähler")
    clean = load(written(project, text), "bike")
    assert load(written(project, text.replace("\n", "\r\n"), encoding=encoding), "bike") == clean


def unfolding(levels):
    lines = ["a0: &a0 [x, x, x, x, x, x, x, x, x]"]
    lines += [f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]" for n in range(1, levels)]
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("#" * 1_000_001, "1 MB"),
        ("source: " + "[" * 21, "20 levels"),
        ("source: " + "[" * 100_000, "nesting"),
        (unfolding(30), "100,000 values"),
    ],
    ids=["size", "nesting", "deep nesting", "aliases"],
)
def test_a_file_past_a_limit_is_refused(project, text, said):
    with pytest.raises(UsageError, match=said):
        load(written(project, text), "bike")


def test_a_broken_file_leaves_the_others_sound(project):
    written(project, LEAST)
    sound, broken = load_all(written(project, "source: 3", "cars.yml"))
    assert [pipeline.name for pipeline in sound] == ["bike"]
    assert "pipelines/cars.yml" in broken["cars"]


def test_an_unknown_pipeline_suggests_the_nearest(project):
    with pytest.raises(UsageError, match="Did you mean `bike`"):
        load(written(project, LEAST), "bikes")


KEYS = ["source:", "model:", " path: x", " time: ", " target: ", " exclude: ", "checks:", "alerts:", "<<: "]
MARKS = ["\n", "\n  ", "[", "]", "{", "}", "&a ", "*a", "1", "null", "- ", "? ", ": ", "!!int ", "\0", "x"]
WORDS = st.sampled_from(KEYS + MARKS)


@given(st.lists(WORDS, max_size=14), st.booleans())
def test_any_text_gives_a_pipeline_or_a_usage_error(tmp_path_factory, words, sound_start):
    home = written(Project(tmp_path_factory.mktemp("home")), LEAST * sound_start + "".join(words))
    sound, broken = load_all(home)
    assert len(sound) + len(broken) == 1
