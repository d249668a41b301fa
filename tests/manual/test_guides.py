"""Follows the tutorial and the guides as a reader would.

Blocks of `sh`, `console` and `python` are run, and one of `yaml` that starts with its path is saved. A command must
succeed, unless its comment is `# exits 1`, and print the lines that are shown under it, give or take their numbers.
"""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pandas as pd
import pytest

pytestmark = pytest.mark.guides

DOCS = Path(__file__).parents[2] / "docs"
# These run until they are stopped, or need Docker. tests/stack and tests/team cover them.
NOT_RUN = ("lastgood up", "docker compose ")
# What the tutorial's `up` does at once, which the pages after it must allow for.
IN_PLACE_OF = {"lastgood up": "lastgood train bike"}


def script_of(pages):
    """The pages' blocks as one shell script, and the lines that it should print."""
    script, shown = ["set -ev"], []
    text = "".join((DOCS / page).read_text(encoding="utf-8") for page in pages)
    for language, block in re.findall(r"^```(\w*)\n(.*?)^```", text, re.DOTALL | re.MULTILINE):
        lines = block.splitlines()
        if language == "python":
            script.append(f"python <<'END'\n{block}END")
        elif language == "yaml" and block.startswith("# pipelines/"):
            script.append(f"mkdir -p pipelines\ncat > {lines[0][2:]} <<'END'\n{block}END")
        elif language == "sh":
            lines = [IN_PLACE_OF.get(line, line) for line in lines]
            script += [line for line in lines if not line.startswith(NOT_RUN)]
        elif language == "console":
            commands = [line[2:] for line in lines if line.startswith("$ ")]
            script += [re.sub(r"(.*)# exits 1$", r"test $(\1 >&2; echo $?) = 1", line) for line in commands]
            shown += [line for line in lines if not line.startswith("$ ") and line.strip() != "..."]
    return "\n".join(script), shown


def without_numbers(text):
    return re.sub(r"\d[\d.,]*\d|\d", "0", text)


def follow(folder, *pages):
    script, shown = script_of(pages)
    environment = {**os.environ, "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"}
    log = folder / "guide.log"
    with log.open("w") as out:
        done = subprocess.run(
            ["bash", "-c", script], cwd=folder, env=environment, stdin=subprocess.DEVNULL, stdout=out, stderr=out
        )
    printed = log.read_text()
    assert done.returncode == 0, printed
    assert [line for line in shown if without_numbers(line) not in without_numbers(printed)] == [], printed
    return printed


@pytest.fixture
def washington(tmp_path, real_data):
    (tmp_path / "data").mkdir()
    shutil.copyfile(real_data / "washington/hour.csv", tmp_path / "data/hour.csv")
    return tmp_path


def test_the_tutorial_and_the_guides_that_go_on_from_it(washington):
    printed = follow(washington, "tutorial.md", "on-call.md", "run-for-a-team.md")
    assert "Acknowledged the incident of 2012-10-2" in printed
    assert "Rolled back from version 2 to 1" in printed


def test_adopt_a_model(washington):
    assert "27 days: " in follow(washington, "adopt.md")


def test_plan_stock(tmp_path):
    follow(tmp_path, "plan-stock.md")
    orders = pd.read_csv(tmp_path / "lastgood-demo/retail/out/orders.csv").query("level == 'series'")
    assert len(orders) == 18 and (orders["final_q95"] > orders["final"]).all()


def test_bid_on_energy(tmp_path, real_data):
    (tmp_path / "data").mkdir()
    load = pd.read_csv(real_data / "horizons/victoria.csv.gz").rename(columns={"target": "demand"})
    load.drop(columns="series").to_csv(tmp_path / "data/load.csv", index=False)
    follow(tmp_path, "bid-on-energy.md")
    assert pd.read_csv(tmp_path / "out/bid-2014-01-21.csv")["q75"].count() == 48


def test_call_customers(tmp_path):
    follow(tmp_path, "call-customers.md")
    calls = pd.read_excel(tmp_path / "lastgood-demo/churn/calls.xlsx", engine="calamine")
    assert list(calls["rank"]) == list(range(1, 21)) and calls["reason_1"].notna().all()
