"""A simulated bike city, in the columns of the UCI Bike Sharing data set, whose feed follows today's date.

Everything is drawn relative to an anchor Sunday, so the demo tells the same story whenever it runs.
"""

import csv
import json
import math
import random
from collections.abc import Iterator
from datetime import UTC, date, datetime, time
from zoneinfo import ZoneInfo

from lastgood.examples.bundle import copy_pipeline
from lastgood.home import Home
from lastgood_core.calendar import DAY

ZONE = ZoneInfo("America/New_York")
COLUMNS = ("dteday", "hr", "season", "holiday", "workingday", "weathersit", "temp", "atemp", "hum", "windspeed", "cnt")
MARKER = "simulated-city.json"
HISTORY_DAYS = 210
# In days before the anchor.
STRIKE = 10
FEED_DOWN = 6
HOLIDAYS = (34, 97, 125, 188)


def today() -> date:
    return datetime.now(ZONE).date()


def write(home: Home) -> None:
    """Write the bike example into the home: its pipeline file, and simulated hourly rentals up to today."""
    copy_pipeline(home, "bike")
    (home.state / MARKER).write_text(json.dumps({"anchor": str(today() - today().isoweekday() * DAY)}))
    follow(home)


def anchor_of(home: Home) -> date:
    return date.fromisoformat(json.loads((home.state / MARKER).read_text())["anchor"])


def follow(home: Home, day: date | None = None) -> None:
    """Rewrite the bike example's simulated data as of `day`: rentals before it, and weather through the next day.

    It does nothing if the home has no such example, or the data was last written for that day.
    """
    marker, day = home.state / MARKER, day or today()
    city = json.loads(marker.read_text()) if marker.is_file() else None
    if city is None or city.get("written_on") == str(day):
        return
    anchor = anchor_of(home)
    draft = home.state / "simulated-city.csv"
    with draft.open("w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        for offset in range(-HISTORY_DAYS, (day - anchor).days + 2):
            ended = anchor + offset * DAY < day
            writer.writerows(row if ended else (*row[:-1], "") for row in _day(anchor, offset))
    (home.root / "data").mkdir(exist_ok=True)
    draft.replace(home.root / "data" / "hour.csv")
    marker.write_text(json.dumps({**city, "written_on": str(day)}))


def _day(anchor: date, offset: int) -> Iterator[tuple[object, ...]]:
    day, chance = anchor + offset * DAY, random.Random(f"day {offset}")
    holiday = -offset in HOLIDAYS
    working = day.weekday() < 5 and not holiday
    season = (offset // 91 + 2) % 4 + 1
    warmth = 0.5 + 0.2 * math.sin(offset * math.tau / 365 + 2) + chance.gauss(0, 0.05)
    shower = chance.randrange(24) if chance.random() < 0.3 else None
    cloudy, wind = chance.random() < 0.35, chance.uniform(0.05, 0.3)
    level = (1 + 0.3 * math.tanh(offset / 400)) * chance.gauss(1, 0.015) * (0.45 if -offset == STRIKE else 1)
    for hour in range(1 if -offset == FEED_DOWN else 24):
        raining = shower is not None and shower <= hour < shower + 5
        temp = warmth + 0.07 * math.sin((hour - 9) * math.tau / 24)
        humidity = 0.9 if raining else 0.55 + 0.1 * cloudy + chance.gauss(0, 0.04)
        mean = level * _habit(hour, working) * (0.4 + 1.2 * temp) * (0.5 if raining else 1 - 0.05 * cloudy)
        rentals = max(0, round(chance.gauss(mean, math.sqrt(mean) + 0.03 * mean)))
        weather = (round(value, 2) for value in (temp, temp - 0.1 * wind, humidity, wind))
        row = (day, hour, season, int(holiday), int(working), 3 if raining else 1 + cloudy, *weather, rentals)
        if _on_the_clock(day, hour):
            yield row


def _habit(hour: int, working: bool) -> float:
    def peak(at: float, width: float) -> float:
        return math.exp(-(((hour - at) / width) ** 2))

    if working:
        return 8 + 420 * peak(8, 1.3) + 170 * peak(13, 4) + 480 * peak(17.5, 2)
    return 15 + 400 * peak(14, 4.5)


def _on_the_clock(day: date, hour: int) -> bool:
    """Whether that local hour exists, which it does not when the clocks go forward."""
    return datetime.combine(day, time(hour), ZONE).astimezone(UTC).astimezone(ZONE).hour == hour
