import subprocess
import sys

SCORE = """
import sys
from lastgood.cli.main import main

try:
    main()
finally:
    print(*sys.modules)
"""


def test_scoring_imports_nothing_that_only_training_or_parsing_needs(bike):
    bike.json("train", "bike", "--date", "2024-03-03")
    command = [sys.executable, "-c", SCORE, "--home", bike.root, "score", "bike", "--date", "2024-03-04"]
    printed = subprocess.check_output(command, text=True)
    assert "2024-03-04: " in printed
    assert {"matplotlib", "duckdb", "airflow", "lastgood.ingest.phases"}.isdisjoint(printed.split())
