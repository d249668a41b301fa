"""Formats the messages about invalid rows and halted deliveries."""

from collections import defaultdict
from datetime import datetime
from typing import Any

import pyarrow as pa

from lastgood.ingest.merge import merging
from lastgood.ingest.merge.checks import CheckFailure
from lastgood.ingest.plan import Entry
from lastgood.ingest.stage.rows import SHOWN
from lastgood.pipeline.file import Pipeline
from lastgood.sources.cells import place_of, spell
from lastgood.sources.delivery import DELTA_LOG
from lastgood.sources.names import spellings
from lastgood.store.packed import LINE
from lastgood_core.calendar import as_date
from lastgood_core.settings import TIME

DAYS_NAMED = 10


def cells_of(pipeline: Pipeline, table: pa.Table, row: int, columns: list[str]) -> str:
    spelled = spellings(pipeline)

    def cell(name: str, value: Any) -> str:
        if isinstance(value, datetime):
            moment = value.astimezone(pipeline.zone).strftime("%Y-%m-%d %H:%M:%S").removesuffix(":00")
            return moment if name == TIME else f"{spelled.get(name, name)} {moment}"
        shown = "(empty)" if value is None else repr(value[:40]) if isinstance(value, str) else spell(value)
        return f"{spelled.get(name, name)} {shown}"

    return ", ".join(cell(name, table[name][row].as_py()) for name in columns)


def offence(pipeline: Pipeline, failure: CheckFailure, rows: pa.Table, row: int, unit: str) -> str:
    """Describe a row that fails a check, by its line and cells, as text that follows the delivery's name."""
    place = place_of(unit, rows[LINE][row].as_py())
    cells = cells_of(pipeline, rows, row, merging.values_of(rows))
    return f"{place}: {cells} {failure.problem} (check {failure.check} in {pipeline.file})"


def halts_of(pipeline: Pipeline, entry: Entry) -> dict[str, str]:
    """The delivery's halt messages, by a key that stays the same while the halt lasts, so that each is sent once."""
    name = entry.record.name
    if entry.refused:
        texts = [fault.text for fault in entry.faults]
        return {f"{name} {entry.record.digest}": _message(pipeline, name, texts, "Nothing of it was published")}
    by_day: dict[int | None, list[str]] = defaultdict(list)
    halts = {}
    for fault in entry.faults:
        if fault.remedy:
            halts[f"{name} {fault.remedy[:80]}"] = f"{pipeline.name}: {name}{fault.text}.\n{fault.remedy}"
        else:
            by_day[fault.day].append(fault.text)
    if undated := by_day.pop(None, None):
        outcome = "That row was not published" if len(undated) == 1 else "Those rows were not published"
        halts[f"{name} {undated[-1][:80]}"] = _message(pipeline, name, undated, outcome)
    days = sorted(day for day in by_day if day is not None)
    if len(days) > DAYS_NAMED:
        # The newest days are named by themselves, since those are the ones that people have not heard of.
        early, days = days[:-2], days[-2:]
        outcome = f"{len(early):,} days from {as_date(early[0])} to {as_date(early[-1])} were not published"
        texts = [text for day in early[: SHOWN + 1] for text in by_day[day]]
        halts[f"{name} from {as_date(early[0])}"] = _message(pipeline, name, texts, outcome)
    for day in days:
        outcome = f"Its rows for {as_date(day)} were not published"
        halts[f"{name} {as_date(day)}"] = _message(pipeline, name, by_day[day], outcome)
    return halts


def sentences(name: str, texts: list[str]) -> str:
    name = name.removesuffix(f"/{DELTA_LOG}")
    lines = [name + text + ("" if text.endswith((".", "?")) else ".") for text in texts[:SHOWN]]
    return "\n".join(lines + ["There are more."] * (len(texts) > SHOWN))


def _message(pipeline: Pipeline, name: str, texts: list[str], outcome: str) -> str:
    remedy = "Correct it, and the next ingest takes it in."
    if any("two different rows" in text for text in texts):
        remedy = f"Remove one, or set `source.duplicates: last` in {pipeline.file}."
        setting = "series" if pipeline.timed and not pipeline.source.row_key else "key"
        remedy += f" If both are true, add the column that tells them apart to `source.{setting}`."
        if setting == "series" and not pipeline.source.aggregate:
            remedy += " If the rows are events, such as sales, add them up with `source.aggregate`."
    return f"{pipeline.name}: {sentences(name, texts)}\n{outcome}. {remedy}"
