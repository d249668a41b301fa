"""`extends`, `environments` and `${NAME:-default}`, as a pipeline file is read."""

import pytest

from lastgood.alerts.channels import channels_of
from lastgood.errors import UsageError
from lastgood.pipeline.file import expand
from lastgood.pipeline.load import load, load_all

BASE = """\
source:
  time: date
  timezone: Europe/Berlin
model:
  target: units
  features: [price, promo]
  horizon: 14d
  estimator: sklearn.tree.DecisionTreeRegressor
  params: {max_depth: 3, min_samples_leaf: 5}
environments:
  staging: {model: {holdout_days: 7}}
"""
SHOP = "extends: _base.yaml\nsource:\n  path: shop.csv\n"
SECRET = "s3cr3t-Value-77"


def read(project, shop=SHOP, base=BASE, environment="production", **others):
    for name, text in {"shop": shop, "_base": base, **others}.items():
        (project.home.pipelines / f"{name}.yaml").write_text(text)
    return load(project.home.in_environment(environment), "shop")


def refusal(project, *texts, **options):
    with pytest.raises(UsageError) as caught:
        read(project, *texts, **options)
    return str(caught.value)


def test_sections_merge_lists_are_replaced_and_null_removes_a_key(project):
    shop = read(project, SHOP + "model: {features: [price], horizon: null, params: {max_depth: null}}\n")
    assert (shop.source.path, shop.source.timezone, shop.model.features) == ("shop.csv", "Europe/Berlin", ("price",))
    assert shop.model.params == {"max_depth": None, "min_samples_leaf": 5}
    assert "horizon" not in shop.model.model_fields_set
    assert load_all(project.home) == ([shop], {})


def test_later_files_win_and_the_environment_wins_over_all(project):
    shop = "extends: [_a.yaml, _b.yaml]\nsource: {path: x.csv}\nmodel: {holdout_days: 30}\n"
    others = {"_a": "extends: _base.yaml\nmodel: {horizon: 7d, lead: 1d}\n"}
    others["_b"] = "extends: _base.yaml\nmodel: {lead: 2d}\n"
    model = read(project, shop, **others).model
    assert (model.horizon, model.lead, model.holdout_days) == ("7d", "2d", 30)
    assert read(project, shop, environment="staging").model.holdout_days == 7


@pytest.mark.parametrize(
    ("shop", "base", "environment", "said"),
    [
        (SHOP, BASE.replace("features", "featrues"), "production", "_base.yaml, line 6: `model.featrues` is not a key"),
        (SHOP + "  timezone: Mars\n", BASE, "production", "shop.yaml, line 4: `source.timezone`"),
        (SHOP, BASE.replace("days: 7", "days: x"), "staging", "_base.yaml, line 11: `model.holdout_days` must be"),
        (SHOP + "model: {lead: 1d}", BASE.replace("promo", "units"), "production", "_base.yaml, line 6: `model`: "),
        (SHOP, BASE + "\tgate: true\n", "production", "_base.yaml, line 12"),
        (SHOP, BASE + "checks:\n  - min_rows: 1\n  - min_rows: x\n", "production", "_base.yaml, line 14: `checks[2]"),
        (SHOP, "extends: shop.yaml\n", "production", "_base.yaml, line 1: `extends` names shop.yaml, which leads back"),
        ("extends: _bass.yaml\n", BASE, "production", "shop.yaml, line 1: `extends` names _bass.yaml"),
        (
            "extend: _base.yaml\n",
            BASE,
            "production",
            "shop.yaml, line 1: `extend` is not a key. Did you mean `extends`",
        ),
        (SHOP + "  sheet: ${NO_SUCH}\n", BASE, "production", "shop.yaml, line 4: `source.sheet` uses ${NO_SUCH}"),
        (SHOP + "  key: [${KEY}]\n", BASE, "production", "shop.yaml, line 4: did not find expected ',' or ']'. Within"),
        (SHOP + "environments: [staging]\n", BASE, "production", "shop.yaml, line 4: `environments` holds"),
        (SHOP, BASE, "stagign", "shop.yaml: LASTGOOD_ENV is stagign"),
    ],
)
def test_a_mistake_names_the_file_and_line_that_made_it(project, shop, base, environment, said):
    assert refusal(project, shop, base, environment=environment).startswith(f"pipelines/{said}")


def test_only_a_name_that_is_near_is_suggested(project):
    assert refusal(project, SHOP + "  colour: red\n").endswith("`source.colour` is not a key.")
    assert "Did you mean" not in refusal(project, SHOP + "  absent: interpolate\n")
    assert refusal(project, environment="stage").endswith("Did you mean `staging`?")


def test_any_text_reads_the_environment(project, monkeypatch):
    shop = """\
extends: ${BASE_FILE:-_base.yaml}
source:
  path: ${SALES:-data}/${LASTGOOD_ENV}/*.csv
  sheet: ${SHEET:-}
  missing: ["$${literal}", "${CODE:-007}"]
model:
  shards: ${SHARDS:-1}
  params: {max_depth: "${DEPTH:-4}", criterion: "${CRITERION:-poisson}"}
gate: ${GATE:-true}
outputs: {path: "${OUT:-out/{name}.csv}"}
"""
    default = read(project, shop)
    assert (default.source.path, default.source.sheet) == ("data/production/*.csv", None)
    assert (default.source.missing, default.outputs[0].path) == (("${literal}", "007"), "out/{name}.csv")
    assert default.model.params == {"max_depth": 4, "min_samples_leaf": 5, "criterion": "poisson"}
    for name, value in {"SALES": "a: b #${SHARDS}", "DEPTH": "9", "GATE": "false", "SHARDS": ""}.items():
        monkeypatch.setenv(name, value)
    given = read(project, shop, environment="staging")
    assert (given.source.path, given.model.params["max_depth"]) == ("a: b #${SHARDS}/staging/*.csv", 9)
    assert (given.gate.enabled, given.model.shards) == (False, 1)


def test_a_secret_is_read_when_it_is_used_and_is_never_quoted(project, monkeypatch):
    shop = read(project, SHOP + f'alerts: {{notify: ["${{HOOK:-json://127.0.0.1/{SECRET}}}", "${{SPARE:-}}"]}}\n')
    (channel,) = channels_of(shop)
    assert (channel.label, expand(channel.url)) == ("channel 1 (${HOOK})", f"json://127.0.0.1/{SECRET}")
    monkeypatch.setenv("ZONE", "Nowhere/Private")
    assert "the value of ${ZONE} is not a time zone" in refusal(project, SHOP + "  timezone: ${ZONE}\n")


@pytest.mark.parametrize(("key", "variable"), [("salt", "VENDOR_KEY"), ("password", "VENDOR")])
def test_a_secret_cannot_become_one_of_a_versions_settings(project, monkeypatch, key, variable):
    monkeypatch.setenv(variable, SECRET)
    said = refusal(project, SHOP + f'model: {{params: {{{key}: "${{{variable}}}"}}}}\n')
    assert "seems to be a secret" in said
    assert SECRET not in said


def test_a_secret_cannot_become_part_of_a_check(project, monkeypatch):
    monkeypatch.setenv("VENDOR_KEY", SECRET)
    said = refusal(project, SHOP + """checks: [{sql: "vendor <> '${VENDOR_KEY}'"}]\n""")
    assert "seems to be a secret" in said
    assert SECRET not in said


def test_another_environment_does_not_send_productions_heartbeat(project):
    shop = SHOP + "alerts: {heartbeat: 'http://127.0.0.1/beat'}\n"
    assert read(project, shop).alerts.heartbeat == "http://127.0.0.1/beat"
    assert read(project, shop, environment="staging").alerts.heartbeat is None
    own = shop.replace("beat'", "${LASTGOOD_ENV}'")
    assert read(project, own, environment="staging").alerts.heartbeat == "http://127.0.0.1/staging"
