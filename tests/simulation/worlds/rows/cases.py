"""The simulated facts: cases with their outcomes, and the orders and attributes of their customers."""

import math
from dataclasses import dataclass
from datetime import date, datetime, time, timedelta
from random import Random

DAY = timedelta(days=1)
CUSTOMERS = {"101": "retail", "102": "trade", "103": "public", "104": "retail", "105": "trade", "106": "public"}
PLANS = {"free": -0.6, "plus": 0.0, "gold": 0.6}
# No clock changes in these hours, so a local time names one instant.
HOURS = (0, *range(4, 24))
ORDER_WINDOW = 3 * DAY


@dataclass
class Case:
    """One row, as the system that it comes from has it."""

    values: dict
    """Its columns as they stand, without the target. `serial` is a feature that tells it from every other case."""
    label: object
    row_arrives: date
    label_arrives: date | None
    row_sent: bool = False
    label_sent: bool = False


def draw_values(random, number, day):
    """The columns of a case of that day. Each kind of feature is among them."""
    return {
        "id": number,
        "at": datetime.combine(day, time(random.choice(HOURS), random.randrange(60))),
        "customer": random.choice(list(CUSTOMERS)),
        "serial": round(random.random(), 9),
        "amount": round(random.uniform(20, 80), 2),
        "visits": None if random.random() < 0.1 else float(random.randrange(40)),
        "rate": random.choice([3.5, 4.25, 5.0]),
        "plan": random.choice(list(PLANS)),
        "member": random.random() < 0.5,
        "signup": day - random.randrange(1, 200) * DAY,
        "note": f"please ring caller{random.randrange(10**9):09}x about the bill",
        "status": random.choice(["new", "open"]),
        "due": day + random.randrange(7) * DAY,
    }


def draw_label(random, values, classes):
    """One of `classes`, or a number if there are none. The signal is strong enough to show in a holdout of 60 rows."""
    score = (values["amount"] - 50) / 6 + (values["rate"] - 4.25) + PLANS[values["plan"]] + values["member"] - 0.5
    score += random.gauss(0, 1.3)
    if not classes:
        return round(100 + 10 * score, 2)
    return classes[min(int(len(classes) / (1 + math.exp(-score / 2))), len(classes) - 1)]


def draw_orders(seed, day):
    """Every customer orders on every day, so that no silence needs explaining."""
    random = Random(f"orders {seed} {day}")
    return [
        {
            "id": f"{day} {customer} {number}",
            "at": datetime.combine(day, time(random.choice(HOURS), random.randrange(60), 30)),
            "customer": customer,
            "spent": float(random.randrange(1, 50)),
        }
        for customer in CUSTOMERS
        for number in range(random.randint(1, 3))
    ]


def orders_in_window(orders, at):
    """What a join with `windows` gives a row at that time, from its customer's orders."""
    spent = [order["spent"] for order in orders if at - ORDER_WINDOW <= order["at"] < at]
    return {"orders_spent_3d": sum(spent), "orders_n_3d": float(len(spent))}


def orders_of_day_before(orders, at):
    """What a join with `frequency: 1d` gives it: the sums of the last day that had ended."""
    spent = [order["spent"] for order in orders if order["at"].date() == at.date() - DAY]
    return {"spent": sum(spent), "n": float(len(spent))}
