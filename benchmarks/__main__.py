"""Runs the benchmarks in turn, each in its own process. Keep the machine otherwise idle.

python -m benchmarks [--runs 3]
"""

import subprocess
import sys

from benchmarks.measure import parser_for

BENCHMARKS = (
    "dags",
    "up",
    "parsing",
    "commands",
    "commands_features",
    "ingest_shapes",
    "aged",
    "console",
    "accuracy --cases washington",
    "horizons",
    "sums",
    "cold_starts",
    "tables",
    "own_model",
    "explanations",
    "streams",
    "refusals",
    "stations",
    "retail",
    "retail_daily",
    "ingest",
    "events",
    "windows",
    "serve",
    "fleet",
    "trials",
)
# The first two are short and keep their own, higher count of runs. The others are long and run once.
OWN_COUNT = (
    "explanations",
    "parsing",
    "aged",
    "horizons",
    "sums",
    "cold_starts",
    "tables",
    "streams",
    "refusals",
    "retail",
    "retail_daily",
    "commands_features",
    "ingest_shapes",
    "fleet",
    "trials",
)

runs, failed = parser_for(__doc__).parse_args().runs, []
for benchmark in BENCHMARKS:
    call = f"benchmarks.{benchmark}" + ("" if benchmark in OWN_COUNT else f" --runs {runs}")
    print(f"\n## python -m {call}", flush=True)
    if subprocess.run([sys.executable, "-m", *call.split()], check=False).returncode:
        failed.append(benchmark)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
