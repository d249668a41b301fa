"""An adopted model gets published rows as its makers would have sent them, and so gives the answers that they get."""

import lightgbm
import mlflow
import numpy as np
import pandas as pd
import pytest
import xgboost
from mlflow.models import infer_signature
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder

from lastgood.registry import foreign
from lastgood_core.settings import Settings, UnusableRowsError
from lastgood_training.adoption import contract

pytestmark = pytest.mark.slow
RANDOM = np.random.default_rng(0)
THEIRS = pd.DataFrame(
    {
        "plan": pd.Series([" gold", " basic", " basic", "Free ", np.nan] * 60, dtype=object),
        "member": RANDOM.choice(["True", "False"], 300),
        "region": RANDOM.choice([10, 20, 35], 300).astype("int8"),
        "visits": RANDOM.integers(0, 9, 300),
    }
)
SPEND = THEIRS["plan"].str.len().fillna(0) + (THEIRS["member"] == "True") + THEIRS["region"] % 7 + THEIRS["visits"]
PUBLISHED = THEIRS.astype({"region": float, "visits": float}).assign(
    plan=THEIRS["plan"].str.strip().astype("str"), member=THEIRS["member"].str.lower(), spend=SPEND
)
CATEGORICAL = THEIRS.astype(dict.fromkeys(["plan", "member", "region"], "category"))


def adopted(flavour, model, folder, **options):
    options |= {} if flavour.FLAVOR_NAME == "xgboost" else {"serialization_format": "cloudpickle"}
    flavour.save_model(model, folder / "model", pip_requirements=[], **options)
    return predictor(folder)


def predictor(folder):
    settings = Settings(target="spend", features=tuple(THEIRS), timed=False)
    loaded = foreign.load(folder / "model")
    columns = contract.match_inputs(loaded, settings, (), list(PUBLISHED))
    found = contract.examine(loaded, columns, PUBLISHED, contract.settings_for(settings, columns), contract.Hints())
    return lambda rows: found.answer(rows)[0].iloc[:, 0].tolist()


@pytest.mark.parametrize("has_signature", [False, True])
@pytest.mark.parametrize("is_booster", [False, True])
@pytest.mark.parametrize("flavour", [mlflow.lightgbm, mlflow.xgboost])
def test_boosters_with_categoricals_of_text_and_of_integers(flavour, is_booster, has_signature, tmp_path):
    if flavour.FLAVOR_NAME == "lightgbm":
        booster = (fitted := lightgbm.LGBMRegressor(n_estimators=20, verbose=-1).fit(CATEGORICAL, SPEND)).booster_
    else:
        fitted = xgboost.XGBRegressor(n_estimators=20, enable_categorical=True).fit(CATEGORICAL, SPEND)
        booster = fitted.get_booster()
    signature = infer_signature(THEIRS) if has_signature else False
    predict = adopted(flavour, booster if is_booster else fitted, tmp_path, signature=signature)
    assert predict(PUBLISHED) == pytest.approx(fitted.predict(CATEGORICAL))
    assert predict(PUBLISHED[3:4]) == pytest.approx(fitted.predict(CATEGORICAL[3:4]))
    assert predict(PUBLISHED[4:5].assign(plan="new")) == pytest.approx(fitted.predict(CATEGORICAL[4:5]))


def test_xgboost_that_has_only_its_categories_codes_is_refused(tmp_path):
    codes = xgboost.DMatrix(
        np.zeros((300, 4)), SPEND, feature_names=list(THEIRS), feature_types=list("cccq"), enable_categorical=True
    )
    with pytest.raises(UnusableRowsError, match="plan, member, region only by their codes"):
        adopted(mlflow.xgboost, xgboost.train({}, codes, 1), tmp_path)


@pytest.mark.parametrize("has_signature", [False, True])
@pytest.mark.parametrize("imputers", [[], [SimpleImputer(strategy="most_frequent")]])
def test_a_pipeline_gets_its_own_spellings_and_empty_cells(imputers, has_signature, tmp_path):
    text = make_pipeline(*imputers, OneHotEncoder(handle_unknown="ignore"))
    encoder = make_column_transformer((text, ["plan", "member"]), remainder="passthrough")
    fitted = make_pipeline(encoder, LinearRegression()).fit(THEIRS, SPEND)
    predict = adopted(mlflow.sklearn, fitted, tmp_path, signature=infer_signature(THEIRS) if has_signature else False)
    assert predict(PUBLISHED) == pytest.approx(fitted.predict(THEIRS))
    assert predict(PUBLISHED.fillna({"plan": "N/A"})) == pytest.approx(fitted.predict(THEIRS))
    if not has_signature:
        assert predict(PUBLISHED.assign(visits=2.4)) == pytest.approx(fitted.predict(THEIRS.assign(visits=2.4)))


@pytest.mark.parametrize(("gold", "is_refused"), [("gold", False), (" gold", True), ("gold      ", True)])
def test_a_pyfunc_that_knows_text_only_with_spaces_is_refused(gold, is_refused, tmp_path):
    def spend(model_input):
        return model_input["plan"].map({gold: 5.0}).fillna(0) + model_input["visits"]

    mlflow.pyfunc.save_model(tmp_path / "model", python_model=spend, pip_requirements=[])
    if is_refused:
        with pytest.raises(UnusableRowsError, match=f"knows 'gold' of `plan` only as '{gold}'"):
            predictor(tmp_path)
    else:
        assert predictor(tmp_path)(PUBLISHED[:2].assign(visits=4.0)) == [9, 4]
