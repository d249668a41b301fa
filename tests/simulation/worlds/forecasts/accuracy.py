"""What must hold of `export issues` and `export accuracy` after a daily run."""

from math import isclose
from statistics import fmean

from tests.simulation.world import expect


def check_accuracy(world, current):
    misses, in_force = {}, {}
    for row in world.home.export("issues").to_dict("records"):
        key = world.series_of(row), world.periods.slot_of(row["time"])
        if row["current"] == "True":
            in_force[key] = row["prediction"]
        if row["scored"] == "True":
            is_right = key in world.targets and isclose(float(row["actual"]), world.targets[key], abs_tol=1e-6)
            expect(is_right, "An issue stands beside its own actual", f"{row}, not {world.targets.get(key)}")
            misses.setdefault((key[0], row["lead"]), []).append(float(row["mean"]) - world.targets[key])
    is_same = in_force == {key: row["prediction"] for key, row in current.items()}
    expect(is_same, "The current issues are the forecasts", f"{len(in_force)} rows and {len(current)}")
    biases = {}
    for row in world.home.export("accuracy").to_dict("records"):
        biases.setdefault((world.series_of(row), row["lead"]), []).extend([float(row["bias"])] * int(row["rows"]))
    for key, own in misses.items():
        found = biases.get(key, [])
        is_right = len(found) == len(own) and isclose(fmean(found), fmean(own), abs_tol=1e-6)
        expect(is_right, "A bias equals an independent sum", f"{key}: {found[:1]}, not {fmean(own)}")
