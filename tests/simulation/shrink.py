"""Shrinks a failing scenario by delta debugging, and writes it as a plain test."""

import json
import re
import time


def shrink(steps, still_fails, seconds):
    """A sublist that still fails, from which no single step can be taken, or the shortest found in that time."""
    deadline, size = time.monotonic() + seconds, max(len(steps) // 2, 1)
    while True:
        has_shrunk = False
        # From the end, since later steps depend on earlier ones.
        for end in range(len(steps), 0, -size):
            if time.monotonic() > deadline:
                return steps
            shorter = steps[: max(end - size, 0)] + steps[end:]
            if shorter and still_fails(shorter):
                steps, has_shrunk = shorter, True
        if size == 1 and not has_shrunk:
            return steps
        size = max(size // 2, 1)


def as_test(kind, seed, steps, invariant):
    name = "_".join(re.findall("[a-z0-9]+", invariant.lower())[:10])
    lines = [f"        ({json.dumps(step)}, {arguments!r})," for step, arguments in steps]
    body = ["    steps = [", *lines, "    ]", f'    play("{kind}", {seed}, steps)']
    return "\n".join([f"def test_{name}_{seed}():", *body])
