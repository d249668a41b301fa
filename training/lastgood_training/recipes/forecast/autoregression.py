"""The autoregression among the local forecasts of data that is daily or finer."""

import numpy as np

from lastgood_core.arrays import Floats, Ints, decay


def autoregression(past: Floats, at: Ints, lead: Ints) -> tuple[Floats, Floats]:
    """Forecast by a ridge autoregression of day-to-day changes, fitted for each origin and iterated forward.

    `past` is origin × day (newest first) × time of day. Each forecast has its origin in `at` and its days ahead, from
    0, in `lead`. Returns forecast × time of day, and each origin's in-sample mean absolute error.
    """
    origins, length, slots = past.shape
    lags = 8

    def regressors(values: Floats, days: int) -> Floats:
        back = [values[:, day : day + days] for day in range(lags)]
        change = back[0] - back[1]
        late = np.broadcast_to(change[:, :, -1:], change.shape)
        week = sum(back[:7]) / 7
        columns = [change, late, back[6] - back[7], back[6] - back[0], week - back[0], back[0] - back[7]]
        columns.append(np.broadcast_to(change.mean(axis=2, keepdims=True), change.shape))
        if slots > 1:
            hours = np.arange(slots, dtype=np.float32) * (24 / slots)
            columns += [late * decay(hours, 3), late * decay(hours, 12), change * decay(hours, 6)]
        return np.stack(columns, axis=1).reshape(origins, len(columns), -1)

    unit = np.abs(np.diff(past, axis=1)).mean(axis=(1, 2), keepdims=True) + np.float32(1e-20)
    values = (past - past[:, :1].mean(axis=2, keepdims=True)) / unit
    table = regressors(values[:, 1:], length - lags)
    changes = (values[:, :-lags] - values[:, 1 : 1 - lags]).reshape(origins, 1, -1)
    weights = recency = decay(np.arange(length - lags), length / 3).repeat(slots)
    for _ in range(2):
        weighted = table * weights
        gram = (weighted @ table.transpose(0, 2, 1)).astype(float)
        gram += np.eye(table.shape[1]) * (0.003 * gram.diagonal(axis1=1, axis2=2)[:, None] + 1e-6)
        slopes = np.linalg.solve(gram, weighted @ changes.transpose(0, 2, 1)).astype(np.float32).transpose(0, 2, 1)
        errors = np.abs(changes - slopes @ table)
        weights = recency / (errors + 0.5 * errors.mean(axis=2, keepdims=True) + 1e-6)

    low, high = values.min(axis=(1, 2), keepdims=True), values.max(axis=(1, 2), keepdims=True)
    state, forecasts = values[:, :lags], np.empty((len(at), slots), dtype=np.float32)
    for step in range(int(lead.max()) + 1):
        following = (state[:, :1] + slopes @ regressors(state, 1)).clip(1.5 * low - high / 2, 1.5 * high - low / 2)
        state = np.concatenate([following, state[:, :-1]], axis=1)
        forecasts[lead == step] = following[at[lead == step], 0]
    forecasts = past[at, 0] + (forecasts - values[at, 0]) * unit[at, 0]
    return forecasts, (errors @ recency / recency.sum()) * unit[:, 0]
