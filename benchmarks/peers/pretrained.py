"""Chronos-2 with no fitting, given the newest `context` steps and the features. Its prediction is its median."""

import pandas as pd
import torch
from chronos import Chronos2Pipeline
from origins import QUANTILES, forecast_each_origin, read_job, timed

# Its group attention is quadratic in the batch, so on a CPU small batches are quicker. The forecasts are the same.
BATCH_SIZE = 32


def main() -> None:
    job = read_job()
    torch.set_num_threads(1)
    model = Chronos2Pipeline.from_pretrained("amazon/chronos-2", device_map="cpu")

    def forecast(history: pd.DataFrame, future: pd.DataFrame, costs: dict) -> pd.DataFrame:
        with timed(costs, "forecast"):
            predicted = model.predict_df(
                history,
                future_df=future if job.features else None,
                id_column="series",
                timestamp_column="time",
                prediction_length=job.horizon,
                quantile_levels=list(QUANTILES.values()),
                context_length=job.context,
                batch_size=BATCH_SIZE,
            )
        quantiles = {name: predicted[str(level)] for name, level in QUANTILES.items()}
        return predicted[["series", "time"]].assign(prediction=quantiles["q50"], **quantiles)

    forecast_each_origin(job, forecast)


if __name__ == "__main__":
    main()
