from datetime import UTC, date, datetime

import pandas as pd
import sqlalchemy as sa

from lastgood.store import forecasts
from tests.support.deliveries import declare

NOW = datetime(2024, 11, 2, tzinfo=UTC)
NAMES = ["", "NULL", "\\.", 'a,"b"\nc', "é'); DROP TABLE forecasts; --"]


def test_a_forecast_comes_back_as_it_was_issued_and_only_a_changed_one_is_issued_again(project, either_store):
    declare(project, timezone="America/New_York")
    site = project.site()
    time = pd.date_range("2024-11-03", periods=25, freq="h", tz=site.pipeline.zone, unit="us").repeat(len(NAMES))
    frame = pd.DataFrame({"day": date(2024, 11, 3), "time": time, "series": NAMES * 25})
    frame = frame.assign(prediction=frame.index / 7, lower=-1e-300, upper=1e22, with_features=frame.index % 2 == 0)
    for issued in (frame.assign(lower=0.0), frame, frame):
        forecasts.save(site.store, site.pipeline, 1, issued, NOW)

    back = forecasts.read(site.store, site.pipeline).sort_values("prediction", ignore_index=True)
    pd.testing.assert_frame_equal(back[list(frame)], frame)
    with site.store.read() as connection:
        assert connection.scalar(sa.select(sa.func.count()).select_from(forecasts.issues)) == 2
        at_first_hour = sa.select(sa.func.count()).where(forecasts.table.c.time == time[0].to_pydatetime())
        assert connection.scalar(at_first_hour) == 2 * len(NAMES)
