"""A seeded mutation fuzzer: it edits sound inputs at random, and collects each distinct way in which a parser fails."""

import random
import time
import traceback
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from math import inf

SLOW_SECONDS = 5
"""No input here is over a few kilobytes, so a parser that takes this much CPU time on one has gone quadratic."""
TOKENS = [
    *"0123456789 ,.;:|/\\-+()[]{}%$€\"'`#*TZeE_\t\r\n\0",
    *("00", "24", "31", "60", "99", "0000", "9999", "1e308", "1e-400", "9" * 20, "9" * 400, "NaN", "inf", "null"),
    *("\u00a0", "\u2212", "\u2013", "\ufeff", "\u0663", "\uff11", "\u00b2", "\u0130", "\u017f", "\u212a", "\U0001f600"),
    *("\r\n", '""', " - ", " PM", " CET", "+14:00", "Q4", "W53", "Feb", "Total", "true", "\\ud800", "\\u0000"),
]


@dataclass(frozen=True)
class Failure:
    seed: int
    trace: str


def mutated(rng: random.Random, text: str, others: list[str]) -> str:
    """The text after a few insertions, deletions, repeats, and splices from the other inputs."""
    for _ in range(rng.choice([0, 1, 1, 1, 2, 2, 3, 6])):
        start = rng.randint(0, len(text))
        end = min(len(text), start + rng.choice([0, 1, 1, 2, 4, 12]))
        other = rng.choice(others)
        at = rng.randint(0, len(other))
        pieces = [
            "",
            rng.choice(TOKENS),
            rng.choice(TOKENS),
            str(rng.randrange(10)),
            other[at : at + rng.randint(1, 9)],
        ]
        text = text[:start] + rng.choice([*pieces, text[start:end] * rng.choice([2, 30])]) + text[end:]
    return text


def fuzz(check: Callable[[random.Random], None], first=0, inputs=inf, cpu_seconds=inf) -> tuple[int, list[Failure]]:
    """Call `check` with one seed after another. Return how many ran, and the first failure at each line of code."""
    failures, done = {}, 0
    deadline = time.process_time() + cpu_seconds
    while done < inputs and (before := time.process_time()) < deadline:
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("error", RuntimeWarning)  # NumPy only warns of an overflow.
                check(random.Random(first + done))
            assert time.process_time() - before < SLOW_SECONDS, "The input took too long."
        except Exception as error:
            ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "-packages" not in frame.filename]
            place = type(error), ours[-1].filename, ours[-1].lineno
            failures.setdefault(place, Failure(first + done, "".join(traceback.format_exception(error))))
        done += 1
    return done, list(failures.values())
