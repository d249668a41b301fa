"""What the plots of a holdout draw and say."""

import numpy as np
import pandas as pd
import pytest

from lastgood.registry.plots import _confusion_matrix, caption, totals_by_time
from lastgood_core.settings import Settings
from lastgood_training.metadata import Grid, ModelMetadata, ShardProfile

HOURLY = ModelMetadata(
    settings=Settings(target="rides"), parts=[ShardProfile(key="", features=[], grid=Grid(step_minutes=60))]
)


def test_missing_rows_are_gaps_and_a_series_that_starts_late_makes_none():
    hours = {"a": [0, 1, 2, 3, 7, 8], "b": [1, 3, 7, 8]}
    start = pd.Timestamp("2024-03-01", tz="Europe/Paris")
    rows = [(name, start + pd.Timedelta(hours=hour), 10.0, 9.0) for name in hours for hour in hours[name]]
    totals = totals_by_time(pd.DataFrame(rows, columns=["series", "time", "actual", "prediction"]), HOURLY)
    assert totals.index.hour.tolist() == [0, 1, 2, 3, 4, 7, 8]
    np.testing.assert_array_equal(totals["actual"], [10, 20, np.nan, 20, np.nan, 20, 20])


def test_the_caption_says_whether_all_series_are_summed():
    assert "rides, the sum of all 3 series" in caption(3, HOURLY)
    assert "the sum of a sample of 3 series" in caption(3, HOURLY.model_copy(update={"holdout_is_sample": True}))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("predicted", "counts"), [("bb", [[2]]), ("ab", [[0, 0], [1, 1]])])
def test_the_confusion_matrix_of_a_holdout_with_one_class_warns_of_nothing(predicted, counts):
    figure = _confusion_matrix(pd.DataFrame({"actual": "b", "prediction": list(predicted)}))
    assert figure.axes[0].images[0].get_array().tolist() == counts
