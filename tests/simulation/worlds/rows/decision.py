"""What must hold of `model.decision` after a daily run. The world's last class is the one to act on."""

import math
from statistics import fmean

from tests.simulation.world import expect
from tests.simulation.worlds.rows.spelling import TRUTH

# The costs that worlds draw are 1 and 3.
BREAK_EVEN = 0.25


def check_decision(world, rows):
    lists, positive = {}, world.classes[-1]
    for (key, day), one in world.predictions.items():
        if world.is_timed and not one["rank"] and (key not in rows or world.log.undone):
            expect(one["selected"] == "False", "A row that is gone is not selected", one)
        elif world.is_timed or (key in rows and rows[key]["y"] is None):
            lists.setdefault(day, []).append(one)
        else:
            expect(one["selected"] == "False", "A row that has its target, or is gone, is not selected", one)

    def chance(one):
        words = {name.removeprefix("probability_"): one[name] for name in one if name.startswith("probability_")}
        return sum(float(value or 0) for word, value in words.items() if TRUTH.get(word, word) == positive)

    scores = {one["day"][:10]: one for one in world.home.export("scores").to_dict("records")}
    for day, listed in lists.items():
        chosen, chances = (
            [one for one in listed if one["selected"] == "True"],
            sorted(map(chance, listed), reverse=True),
        )
        threshold = world.decision.get("threshold", BREAK_EVEN)
        count = world.decision.get("top") or sum(one >= threshold for one in chances)
        is_right = sorted(map(chance, chosen), reverse=True) == chances[:count]
        expect(is_right, "The likeliest rows of a list are selected", f"{day}: {chosen} among {chances}")
        own = [rows[one["id"]] for one in chosen if one["id"] in rows]
        hits = [row["y"] == positive for row in own if row["y"] is not None and world.is_due(row)]
        if hits and len(own) == len(chosen) and scores.get(day, {}).get("precision"):
            is_right = math.isclose(float(scores[day]["precision"]), fmean(hits), abs_tol=1e-9)
            expect(is_right, "A day's precision equals an independent count", f"{scores[day]}, and {hits}")
