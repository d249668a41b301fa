from datetime import date

import pytest

from lastgood.examples import retail


def test_the_simulated_chain_gets_28_days_with_quantiles_and_totals(bike):
    day = date(2024, 11, 10)
    retail.write(bike.home, day)
    assert bike.json("train", "retail", "--date", day)["promoted"]
    bike.json("forecast", "retail", "--date", day)
    table, totals = bike.export("forecasts", "retail"), bike.export("totals", "retail")
    assert len(table) == 28 * 3 * 6
    assert {"store", "item", "q10", "q90"} <= set(table)
    by_store = totals.query("level == 'store'").groupby("series")["mean"].sum()
    assert by_store.to_dict() == pytest.approx(table.groupby("store")["mean"].sum().to_dict())
    chain = totals.query("level == 'all'").set_index("time")["mean"]
    assert chain.idxmin().startswith(("2024-11-11", "2024-11-28"))  # Veterans Day and Thanksgiving.
