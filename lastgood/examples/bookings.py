"""Simulated hotel bookings: a file for each hour, beside files of clients and hotels."""

from datetime import date, timedelta

import numpy as np
import pandas as pd

from lastgood.examples.bundle import copy_pipeline, deliver
from lastgood.home import Home

CLIENTS = 40
CITIES = ["London", "Leeds", "Bath", "Paris", "Lyon", "Porto"]
DATE_SPELLINGS = ["%Y-%m-%d", "%Y/%m/%d", "%d/%m/%Y", "%d %b %Y"]
HOURS = 6
QUIET_HOUR = 3


def write(home: Home) -> None:
    """Write the hotel bookings example, a file for each of six hours. One has no rows, and one an unknown client."""
    copy_pipeline(home, "bookings")
    deliver(home, "data/clients.csv", clients())
    deliver(home, "data/hotels.csv", hotels())
    for hour in range(HOURS):
        rows = bookings(hour, count=0 if hour == QUIET_HOUR else 25)
        if hour == HOURS - 1:
            rows.loc[0, "client_id"] = CLIENTS + 1
        deliver(home, f"data/bookings/hour-{hour:02}.csv", rows)


def clients(count: int = CLIENTS) -> pd.DataFrame:
    ids = np.arange(1, count + 1)
    names = [f"Client {number}" for number in ids]
    return pd.DataFrame({"client_id": ids, "name": names, "type": np.where(ids % 4, "standard", "business")})


def hotels() -> pd.DataFrame:
    rows = [(number, f"Hotel {number}", f"{number} Sample Street", city) for number, city in enumerate(CITIES, 1)]
    return pd.DataFrame(rows, columns=["hotel_id", "name", "address", "city"])


def bookings(hour: int, count: int = 25) -> pd.DataFrame:
    random = np.random.default_rng(hour)
    days = [date(2025, 6, 1) + timedelta(days=int(ahead)) for ahead in random.integers(0, 90, count)]
    hotel = random.integers(1, len(CITIES) + 1, count)
    return pd.DataFrame(
        {
            "booking_id": [f"B{hour:04}-{number:03}" for number in range(count)],
            "booking_date": [day.strftime(random.choice(DATE_SPELLINGS)) for day in days],
            "client_id": random.integers(1, CLIENTS + 1, count),
            "hotel_id": hotel,
            "room_type": random.choice(["single", "double", "suite"], count),
            "cost": random.uniform(60, 400, count).round(2),
            "currency": np.where(hotel <= 3, "GBP", "EUR"),
        }
    )
