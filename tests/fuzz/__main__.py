"""Fuzzes one parser on new seeds: python -m tests.fuzz times --minutes 10"""

import argparse
import random
import sys

from tests.fuzz.mutation import fuzz
from tests.fuzz.parsers import PARSERS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("parser", choices=PARSERS)
parser.add_argument("--minutes", type=float, default=10, help="of CPU time")
parser.add_argument("--seed", type=int, default=random.randrange(10**9), help="the first one")
options = parser.parse_args()
with PARSERS[options.parser]() as check:
    done, failures = fuzz(check, options.seed, cpu_seconds=60 * options.minutes)
for failure in failures:
    print(f"Seed {failure.seed}:\n{failure.trace}")
print(f"{options.parser}: {done:,} inputs from seed {options.seed}, {len(failures)} kinds of failure.")
sys.exit(bool(failures))
