"""Runs every speed benchmark in turn, each in its own process. Keep the machine otherwise idle."""

import subprocess
import sys

BENCHMARKS = ("commands", "dags", "up", "accuracy --cases washington --repeats 3", "ingest", "stations")

failed = []
for benchmark in BENCHMARKS:
    print(f"\n## python -m benchmarks.{benchmark}\n", flush=True)
    if subprocess.run([sys.executable, "-m", *f"benchmarks.{benchmark}".split()], check=False).returncode:
        failed.append(benchmark)
sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)
