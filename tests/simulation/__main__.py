"""Plays worlds one after another, and prints each failure as a short test. `make simulate` runs it."""

import argparse
import gc
import itertools
import logging
import os
import secrets
import signal
import sys
import time
import traceback
from collections import Counter
from contextlib import nullcontext

import tests.conftest  # It turns telemetry off, and clears the environment of real servers' addresses.
import tests.support.sql  # noqa: F401
from tests.simulation.scenario import STEPS, kinds, play
from tests.simulation.shrink import as_test, shrink
from tests.simulation.world import Violation
from tests.support.databases import running_postgres

HANG_SECONDS = 600


def parse():
    parser = argparse.ArgumentParser(prog="python -m tests.simulation", description=__doc__)
    parser.add_argument("--seeds", help="FIRST:END without END itself, FIRST: or one seed. Default: new ones.")
    parser.add_argument("--minutes", type=float, default=float("inf"), help="Start no world after this long.")
    parser.add_argument("--kind", action="append", choices=sorted(kinds()), help="Default: each in turn, by the seed.")
    parser.add_argument("--steps", type=int, default=STEPS, help="How many steps each world draws.")
    parser.add_argument("--postgres", action="store_true", help="Keep the store in a temporary Postgres.")
    parser.add_argument("--shrink", type=float, default=60, metavar="SECONDS", help="For each new failure. 0 is off.")
    parser.add_argument(
        "--verbose", action="store_true", help="Print each world's steps, and each failure's traceback."
    )
    return parser.parse_args()


def seeds_of(text):
    first, colon, end = (text or f"{secrets.randbelow(10**9)}:").partition(":")
    return itertools.count(int(first)) if colon and not end else range(int(first), int(end or int(first) + 1))


def failure_of(kind, seed, steps, postgres, played=None):
    signal.signal(signal.SIGALRM, _give_up)
    signal.alarm(HANG_SECONDS)
    try:
        play(kind, seed, steps, played, postgres)
    except Exception as error:
        return error
    finally:
        signal.alarm(0)
    return None


def _give_up(_number, frame):
    raise Violation("No command hangs", "".join(traceback.format_stack(frame)))


def name_of(error):
    """What two failures share if they are the same: the invariant, or the type of a crash and where it was raised."""
    if isinstance(error, Violation):
        return error.invariant
    ours = [frame for frame in traceback.extract_tb(error.__traceback__) if "site-packages" not in frame.filename]
    return f"{type(error).__name__} in {ours[-1].name}"


def report(kind, seed, played, error, postgres, seconds, verbose):
    def still_fails(steps):
        nonlocal error
        again = failure_of(kind, seed, steps, postgres)
        is_same = again is not None and name_of(again) == name_of(error)
        error = again if is_same else error
        return is_same

    steps = shrink(played, still_fails, seconds) if seconds else played
    if verbose or not isinstance(error, Violation):
        traceback.print_exception(error, file=sys.stdout)
    print(f"{error}\n\n{as_test(kind, seed, steps, name_of(error))}\n", flush=True)


def main():
    options, failures, costs = parse(), Counter(), []
    logging.disable()
    names = options.kind or sorted(kinds())
    deadline = time.monotonic() + 60 * options.minutes
    with running_postgres() if options.postgres else nullcontext() as postgres:
        for seed in itertools.takewhile(lambda _: time.monotonic() < deadline, seeds_of(options.seeds)):
            kind, played, before = names[seed % len(names)], [], sum(os.times()[:4])
            error = failure_of(kind, seed, options.steps, postgres, played)
            costs.append(sum(os.times()[:4]) - before)
            outcome = f"FAILED, {name_of(error)}" if error else "clean"
            print(f"--kind {kind} --seeds {seed}: {len(played)} steps, {costs[-1]:.1f} CPU s, {outcome}", flush=True)
            if options.verbose:
                print(*(f"    {name} {arguments or ''}" for name, arguments in played), sep="\n")
            if error:
                failures[name_of(error)] += 1
                seconds = options.shrink if failures[name_of(error)] == 1 else 0
                report(kind, seed, played, error, postgres, seconds, options.verbose)
            if len(costs) == 1:
                gc.collect()
                gc.freeze()
    warm = costs[1:] or costs or [0]
    print(f"{len(costs)} worlds, {failures.total()} failed, {sum(warm) / len(warm):.1f} CPU s a world after the first.")
    print(*(f"{count:5} {name}\n" for name, count in failures.most_common()), sep="", end="")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
