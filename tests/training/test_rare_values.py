"""Rare values share one code."""

import numpy as np
import pandas as pd

from lastgood_core.settings import Settings
from lastgood_training.encoding import encode, learn_feature
from lastgood_training.metadata import Feature, ModelMetadata, ShardProfile


def column(name="plan", **counts):
    return pd.Series(np.repeat(list(counts), list(counts.values())), name=name)


def test_rare_and_unseen_values_share_a_code_that_no_common_value_has():
    feature = learn_feature(column(free=50, team=5, ann=4, bob=1))
    free, team, *others = encode(pd.Series(["free", "team", "ann", "bob", "new"]), feature)
    assert len({free, team, *others}) == 3 and len(set(others)) == 1
    assert "ann" not in feature.model_dump_json()


def test_without_rare_values_an_unseen_one_counts_as_the_commonest():
    stored = Feature(name="plan", categories=["(rare)", "free"], typical=1)
    assert encode(pd.Series(["new"]), stored) == [1]
    assert encode(pd.Series(["new"]), learn_feature(column(free=5, team=50))) == [1]


def test_a_column_of_rare_values_still_varies_and_its_new_values_are_no_news():
    notes = pd.Series([f"note {row}" for row in range(1000)], name="note")
    features = [learn_feature(notes), learn_feature(column(free=998, ann=2))]
    settings = Settings(target="y", features=("note", "plan"))
    metadata = ModelMetadata(settings=settings, parts=[ShardProfile(key="", features=features)])
    assert features[0].varies
    assert metadata.closed_categories == {"plan": {"free"}}
