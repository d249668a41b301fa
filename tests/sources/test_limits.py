import gzip
import json
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import xlsxwriter

from tests.support.deliveries import HEADER, day, declare, put

# One capped process takes every oversized delivery, since its imports cost more than all the refusals.
CAPPED = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2 * 10**9, 2 * 10**9))
resource.setrlimit(resource.RLIMIT_CPU, (20, 20))
from lastgood.cli.main import main
main()
"""


def test_deliveries_past_the_limits_are_refused_quickly_and_the_good_one_gets_in(project):
    put(project, "in/good.csv", HEADER + day(1))
    put(project, "in/bomb.csv.gz", gzip.compress(b"0" * 10**7) * 1000)
    put(project, "in/wide.csv", HEADER.strip() + "".join(f",c{number}" for number in range(50_000)) + "\n")
    put(project, "in/wide.jsonl", json.dumps(dict.fromkeys(range(5_000), 1)))
    put(project, "in/long.csv", HEADER + day(2) * 100 + "x" * 5_000_000)
    put(project, "in/deep.jsonl", "[" * 500_000)
    with xlsxwriter.Workbook(project.root / "data/in/corner.xlsx") as book:
        sheet = book.add_worksheet()
        sheet.write_row("A1", ["time", "temp", "cnt"])
        sheet.write("XFD1048576", 1)
    with pq.ParquetWriter(project.root / "data/in/nulls.parquet", pa.schema({"cnt": pa.null()})) as writer:
        writer.write_table(pa.table({"cnt": pa.nulls(10**8)}), row_group_size=10**8)
    declare(project, "data/in")
    command = [sys.executable, "-c", CAPPED, "--home", project.root, "--json", "ingest", "bike"]
    run = subprocess.run(command, capture_output=True, text=True)
    assert run.stdout, (run.returncode, run.stderr)
    result = json.loads(run.stdout)
    assert (run.returncode, result["rows"], len(result["halts"])) == (1, 2, 7)
    assert sum("limit" in halt for halt in result["halts"]) == 6
