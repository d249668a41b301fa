"""`validate` finds a file's mistakes before anything trains, and `schema` describes what a file may say."""

import json
import re
from pathlib import Path

import jsonschema
import pytest

from lastgood.pipeline.layers import parse
from lastgood.pipeline.schema import schema
from tests.support.homes import QUICK_MODEL, RIDES_SOURCE, rides
from tests.support.signups import QUICK_CLASSIFIER, SIGNUPS_SOURCE, signups

ROOT = Path(__file__).parents[2]
SECTIONS = {"extends", "source", "checks", "model", "gate", "alerts", "outputs", "overrides", "environments"}


@pytest.fixture
def home(project):
    project.deliver(rides("2024-03-01"))
    return project


def contents(root):
    return {path: path.is_file() and path.read_bytes() for path in root.rglob("*")}


@pytest.mark.slow
def test_a_sound_file_passes_and_nothing_is_written(home, monkeypatch):
    (home.root / "pipelines/mine.py").write_text("from sklearn.linear_model import Ridge\ndef make(): return Ridge()\n")
    outputs = [{"path": "out/{date}.csv"}, {"url": "sqlite:///out/plans.db", "table": "plan"}]
    model = QUICK_MODEL | {"estimator": "mine.py:make", "params": {}}
    home.pipeline(source=RIDES_SOURCE, model=model, outputs=outputs, alerts={"notify": ["${NOT_IN_CI}"]})
    monkeypatch.setenv("LASTGOOD_DATABASE_URL", f"sqlite:///{home.root}/store.db")
    before = contents(home.root)
    found = home.json("validate")
    assert found["errors"] == []
    assert ["NOT_IN_CI" in text for text in found["warnings"]] == [True]
    assert contents(home.root) == before


@pytest.mark.slow
def test_every_mistake_is_named_with_its_line_and_only_near_names_are_suggested(home):
    (home.root / "pipelines/_base.yaml").write_text("model:\n  target: ctn\n  features: [tmep, humidity]\n")
    home.pipeline(extends="_base.yaml", source=RIDES_SOURCE, model={"estimator": "nofile.py:make"})
    home.pipeline("sound", source=RIDES_SOURCE, model=QUICK_MODEL)
    outcome = home.run("--json", "validate", "--all")
    assert (outcome.code, outcome.json["failed"]) == (2, ["bike"])
    code, target, near, far = outcome.json["errors"]
    assert "needs pipelines/nofile.py" in code
    assert re.fullmatch(r"pipelines/_base.yaml, line 2: `model.target` .* Did you mean `cnt`\?", target)
    assert re.fullmatch(r"pipelines/_base.yaml, line 3: .* Did you mean `temp`\?", near)
    assert far.endswith("humidity, which data/rides.csv does not have.")


@pytest.mark.slow
@pytest.mark.parametrize(
    ("sections", "said"),
    [
        ({"outputs": [{"path": "data/rides.csv"}]}, "would change the source of bike"),
        ({"outputs": [{"path": "data/rides.csv/x.csv"}]}, "a file stands where its folder would"),
        ({"outputs": [{"path": "a.csv"}, {"path": "./a.csv"}]}, "Another output"),
        ({"outputs": [{"url": "nosuchdb://host/x", "table": "t"}]}, "driver"),
        ({"outputs": [{"path": "a.csv"}], "environments": {"staging": {}}}, "In staging: pipelines/bike.yaml, line"),
        ({"environments": {"staging": {"gat": False}}}, "Did you mean `gate`?"),
        ({"alerts": {"notify": ["nosuch://x"]}}, "not one that Apprise knows"),
        ({"source": RIDES_SOURCE | {"path": "data/ride.csv"}}, "Did you mean rides.csv?"),
        ({"source": RIDES_SOURCE | {"transform": "clean.sql"}}, "`source.transform` names"),
        ({"source": RIDES_SOURCE | {"join": {"w": {"path": "data/rides.csv", "time": "tmie"}}}}, "tmie"),
        ({"overrides": {"path": "data/none.csv"}}, "`overrides.path` names data/none.csv"),
        ({"checks": [{"column": "cnt", "max": -1}]}, "cnt"),
        ({"model": QUICK_MODEL | {"params": {"max_deep": 1}}}, "max_deep"),
        ({"model": QUICK_MODEL | {"candidates": [{"name": "a"}, {"name": "b", "features": ["tmep"]}]}}, "tmep"),
    ],
)
def test_a_mistake_exits_2(home, sections, said):
    home.pipeline(**{"source": RIDES_SOURCE, "model": QUICK_MODEL} | sections)
    outcome = home.run("--json", "validate", "bike")
    assert outcome.code == 2, outcome.text
    assert said in " ".join(outcome.json["errors"])


@pytest.mark.slow
def test_without_the_data_only_columns_go_unchecked(project):
    project.pipeline(source=RIDES_SOURCE, model=QUICK_MODEL)
    assert [project.run("validate", *flag).code for flag in (["--no-data"], [], ["bkie"])] == [0, 2, 2]


@pytest.mark.slow
def test_the_class_to_act_on_must_be_one_of_the_targets(project):
    project.deliver(signups(per_day=20), "data/signups.csv")
    for positive, code in (("yes", 0), ("gone", 2)):
        project.pipeline(source=SIGNUPS_SOURCE, model=QUICK_CLASSIFIER | {"decision": {"top": 5, "positive": positive}})
        outcome = project.run("--json", "validate")
        assert outcome.code == code
    assert "`model.decision.positive` is 'gone', and the classes are 0, 1" in outcome.json["errors"][0]


def test_every_setting_has_a_description():
    whole = schema()
    sections = {"": whole, **whole["$defs"]}.items()
    bare = [f"{name}.{key}" for name, one in sections for key, it in one["properties"].items() if not it["description"]]
    assert bare == [], "Describe them in lastgood/pipeline/descriptions.yaml."


def test_the_schema_accepts_every_pipeline_file_in_the_repository_and_its_docs():
    texts = {
        str(file): file.read_text()
        for folder in ("pipelines", "examples", "team")
        for file in (ROOT / folder).rglob("*.yaml")
    }
    for page in [ROOT / "README.md", *(ROOT / "docs").rglob("*.md")]:
        blocks = re.findall(r"```ya?ml\n(.*?)```", page.read_text(), re.DOTALL)
        texts |= {f"{page.name} {number}": text for number, text in enumerate(blocks)}
    files = {name: parse(text.encode()) for name, text in texts.items()}
    files = {name: file for name, file in files.items() if SECTIONS.intersection(map(str, file))}
    validator = jsonschema.Draft202012Validator(schema())
    assert len(files) > 15
    assert [(name, error.message) for name, file in files.items() for error in validator.iter_errors(file)] == []


@pytest.mark.parametrize(
    ("text", "is_valid"),
    [
        ("{gate: false, model: {features: temp, exclude: 2012-10-29, shards: '${N:-2}', horizon: null}}", True),
        ("{gate: {approval: true}, alerts: {notify: '${URL}'}, outputs: {path: a.csv}}", True),
        ("{model: {featrues: [a]}}", False),
        ("{model: {task: ranking}}", False),
        ("{model: {holdout_days: many}}", False),
        ("{model: {candidates: [{name: a, target: b}]}}", False),
        ("{environments: {staging: {source: {pth: a}}}}", False),
    ],
)
def test_the_schema_takes_short_forms_and_no_mistakes(text, is_valid):
    assert jsonschema.Draft202012Validator(schema()).is_valid(parse(text.encode())) == is_valid


@pytest.mark.slow
def test_init_names_a_schema_that_is_there(home):
    home.json("init", "data/rides.csv", "--target", "cnt")
    content = (home.root / "pipelines/rides.yaml").read_text()
    named = re.match(r"# yaml-language-server: \$schema=(\S+)\n", content)[1]
    written = json.loads((home.root / "pipelines" / named).read_text())
    assert written == home.json("schema")
    jsonschema.validate(parse(content.encode()), written)
