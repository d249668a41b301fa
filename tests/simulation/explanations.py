"""Checks that `explain` accounts for the exported number, and finds the effects that a world planted."""

import pytest

from lastgood.errors import LastgoodError
from tests.simulation.tables import days_of
from tests.simulation.world import expect


def check(operator):
    """On a forecast's first open row, or else the last row. A version that is damaged, or whose code is, may refuse."""
    world, current = operator.world, operator.home.export("forecasts")
    if current is None or current.empty:
        return
    ahead = current[days_of(current) >= str(world.today)] if world.is_forecast else current[:0]
    row = ahead.iloc[0] if len(ahead) else current.iloc[-1]
    if world.is_forecast:
        asked = {"series": row["series"], "date": row["time"]}
    else:
        asked = {"key": "/".join(row[world.key]) or len(current), "date": row.get("time")}
    is_sound = operator.invariants.data_is_sound and not (operator.releases.damaged or operator.outages)
    try:
        found = operator.home.client.explain(**asked)
    except LastgoodError as error:
        expect(not is_sound, "A current prediction can be explained", error)
        return
    issued, parts = float(row[found.output]), found.contributions
    expect(found.value == pytest.approx(issued), "The explained value is the issued one", f"{found}\n{row}")
    expect(found.base + sum(parts.values()) == pytest.approx(issued), "An explanation adds up", found)
    if found.previous:
        moved = found.previous.value + sum(found.previous.changes.values())
        expect(moved == pytest.approx(issued, rel=1e-4, abs=1e-8), "The changes since the last issue add up", found)
    if is_sound:
        expect("unexplained" not in parts, "With sound data all of a prediction is explained", found)
    if is_sound and world.is_forecast and operator.settings.code in (None, "sound") and not operator.settings.ensemble:
        for name, (size, tolerance) in world.effects(row["time"][:10], found).items():
            expect(abs(parts[name] - size) <= tolerance, "An explanation finds a planted effect", f"{size}: {found}")
    if is_sound and not world.is_forecast and any(parts.values()):
        first = row.get("reason_1", "")
        expect(first.startswith(f"{next(iter(parts))} = "), "A row's first reason is explain's", f"{first}: {found}")
