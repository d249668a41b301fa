"""statsforecast, with no features: MSTL for long seasons, and otherwise the mean of Theta and ETS."""

import pandas as pd
from origins import QUANTILES, filled, forecast_each_origin, read_job, timed
from statsforecast import StatsForecast
from statsforecast.models import MSTL, AutoETS, Theta

LONGEST_ETS_SEASON = 24
# MSTL's seasonal smoother forgets older cycles, and its time grows with the history.
MSTL_CYCLES = 12


def interval_end(level: float) -> tuple[str, int]:
    """statsforecast gives a quantile as the low or high end of a central interval."""
    return "lo" if level < 0.5 else "hi", round(abs(200 * level - 100))


def main() -> None:
    job = read_job()
    season = max(job.seasons)
    ends = {name: interval_end(level) for name, level in QUANTILES.items() if name != "q50"}
    levels = sorted({width for _, width in ends.values()})

    def forecast(history: pd.DataFrame, future: pd.DataFrame, costs: dict) -> pd.DataFrame:
        history = filled(history, season)[["series", "time", "target"]]
        if season <= LONGEST_ETS_SEASON:
            models = [Theta(season_length=season), AutoETS(season_length=season)]
        elif history.groupby("series").size().min() >= 2 * season:
            models, history = [MSTL(season_length=job.seasons)], history.groupby("series").tail(MSTL_CYCLES * season)
        else:
            models = [Theta(), AutoETS()]
        with timed(costs, "fit and forecast"):
            predicted = StatsForecast(models, job.frequency).forecast(
                h=job.horizon, df=history, level=levels, id_col="series", time_col="time", target_col="target"
            )

        def mean(suffix: str) -> pd.Series:
            return predicted[[model.alias + suffix for model in models]].mean(axis=1)

        quantiles = {name: mean(f"-{side}-{width}") for name, (side, width) in ends.items()}
        return predicted[["series", "time"]].assign(prediction=mean(""), q50=mean(""), **quantiles)

    forecast_each_origin(job, forecast)


if __name__ == "__main__":
    main()
