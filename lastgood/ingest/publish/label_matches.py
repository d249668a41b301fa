"""Measures the share of each file's labels that have found their rows."""

from collections import Counter

import numpy as np
import pyarrow as pa
import sqlalchemy as sa

from lastgood.ingest.merge import labels
from lastgood.ingest.merge.draft import Draft
from lastgood.ingest.plan import Plan
from lastgood.pipeline.file import Pipeline
from lastgood.store.data.deliveries import load_records, load_shape
from lastgood.store.data.matches import Match
from lastgood.store.packed import DAY, DELIVERY, LABEL, POSITION, UNDATED, UNDONE

# Labels may come daily, so only the newest files are listed, and as many of those that need a person.
FILES_SHOWN = 5
# Some labels come before their rows, or are for rows older than the table. Most of a file should not.
FEWEST_MATCHED = 0.5


def measure(connection: sa.Connection, pipeline: Pipeline) -> list[Match]:
    revision, shape = load_shape(connection, pipeline.name)
    draft = Draft(connection, pipeline, "", Plan(revision, "", shape))
    key, given, waiting, examples = draft.layout.key, Counter[int](), Counter[int](), dict[int, str]()
    for rows, overruled in draft.keys_beside_overruled():
        own = overruled.filter(labels.has_role(overruled, LABEL) & (overruled[POSITION].to_numpy() != UNDONE))
        if not len(own):
            continue
        found = own[DAY].to_numpy() != UNDATED if draft.layout.rows_can_move else labels.places(own, rows, key) >= 0
        owners = own[DELIVERY].to_numpy()
        given.update(dict(zip(*np.unique(owners, return_counts=True), strict=True)))
        for number, first, count in zip(*np.unique(owners[~found], return_index=True, return_counts=True), strict=True):
            waiting[number] += count
            examples[number] = _key(own.filter(~found), key, first)
    names = {record.number: record.name for record in load_records(connection, pipeline.name).values()}
    matches = []
    for number in sorted(given.keys() & names.keys(), reverse=True):
        rows_given, matched = int(given[number]), int(given[number] - waiting[number])
        problem = ""
        if matched < FEWEST_MATCHED * rows_given and draft.published_rows:
            known = _key(next(draft.published({max(draft.published_rows)})), key, 0)
            problem = (
                f"{pipeline.name}: only {matched:,} of the {rows_given:,} labels in {names[number]} match a row. It "
                f"has the key {examples[number]}, and the rows have {known}. Spell them alike, or deliver their rows."
            )
        matches.append(Match("labels", names[number], rows_given, matched, problem=problem, basis=str(revision)))
    return list(dict.fromkeys([*matches[:FILES_SHOWN], *[one for one in matches if one.problem][:FILES_SHOWN]]))


def _key(table: pa.Table, key: list[str], row: int) -> str:
    return repr("/".join(str(table[name][row]) for name in key))
