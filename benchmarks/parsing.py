"""Parsing the DAG files with 100 pipelines, beside one.

python -m benchmarks.parsing [--runs 5]
"""

import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from benchmarks.measure import parser_for, print_side_by_side, run
from lastgood.home import bundled

PARSE = """
import sys, time
from airflow.dag_processing.dagbag import DagBag

started = time.perf_counter()
bag = DagBag(sys.argv[1])
print(time.perf_counter() - started)
assert len(bag.dags) == int(sys.argv[2]) and not bag.import_errors
"""


def main() -> None:
    runs = parser_for(__doc__, runs=5).parse_args().runs
    whole, alone = defaultdict(list), defaultdict(list)
    for count in [1, 100] * runs:
        with tempfile.TemporaryDirectory() as home:
            (Path(home) / "pipelines").mkdir()
            for number in range(count):
                shutil.copy(bundled("pipelines") / "bike.yaml", Path(home) / "pipelines" / f"city{number}.yaml")
            cost = run(sys.executable, "-c", PARSE, bundled("dags"), 2 * count, LASTGOOD_HOME=home, AIRFLOW_HOME=home)
        whole[str(count)].append(cost)
        alone[str(count)].append(replace(cost, seconds=float(cost.output.split()[-1])))
    print_side_by_side("Pipelines parsed by a new process", whole)
    print_side_by_side("Pipelines parsed, without importing Airflow", alone)


if __name__ == "__main__":
    main()
