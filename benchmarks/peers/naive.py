"""Seasonal naive: repeats the last of the longest season, with the usual normal intervals."""

from statistics import NormalDist

import numpy as np
import pandas as pd
from origins import QUANTILES, filled, forecast_each_origin, read_job


def main() -> None:
    job = read_job()
    season = max(job.seasons)
    cycle, phase = np.divmod(np.arange(job.horizon), season)

    def forecast(history: pd.DataFrame, future: pd.DataFrame, costs: dict) -> pd.DataFrame:
        targets = [target for _, target in filled(history, season).groupby("series")["target"]]
        point = np.concatenate([target.to_numpy()[-season:][phase] for target in targets])
        spread = np.concatenate([np.sqrt((target.diff(season) ** 2).mean() * (cycle + 1)) for target in targets])
        quantiles = {name: point + spread * NormalDist().inv_cdf(level) for name, level in QUANTILES.items()}
        return future[["series", "time"]].assign(prediction=point, **quantiles)

    forecast_each_origin(job, forecast)


if __name__ == "__main__":
    main()
