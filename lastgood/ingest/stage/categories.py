"""Keeps one spelling for each label and category, so that `True` and `TRUE` do not become two."""

import re
from collections import Counter
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import sqlalchemy as sa

from lastgood.ingest.layout import Layout
from lastgood.ingest.merge.draft import contents_of
from lastgood.pipeline.file import Pipeline
from lastgood.sources.cells import Column
from lastgood.store import packed
from lastgood.store.data.deliveries import Shape
from lastgood.store.data.published import published_days
from lastgood_core.arrays import Floats, Ints
from lastgood_core.booleans import NO_VALUE, TRUTHS, WORDS, boolean_spellings
from lastgood_core.calendar import day_number

MOST_CATEGORIES = 1_000
"""As many as a model tells apart. A column with more holds ids or free text, and is left as it is spelled."""
FLAGS = ["1", "0"]
"""What is known of a column of numbers that has held nothing else."""
DAYS_AT_ONCE = 30
ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d")


@dataclass(frozen=True)
class Categories:
    """The known values of each column of labels or categories, by which new cells are respelled."""

    rules: dict[str, str] = field(default_factory=dict)
    """Each column's rule for other spellings, from `Layout.spelling_rules`."""
    known: dict[str, list[str] | None] = field(default_factory=dict)
    """Each column's known values, as in `Shape.categories`. It gains the values that are met."""

    def applies_to(self, name: str) -> bool:
        return name in self.rules and self.known.get(name, []) is not None

    def respell(self, name: str, values: pa.Array, counts: Ints) -> tuple[pa.Array, dict[int, str]]:
        """Return a column's distinct values in their published spellings, and an error text by position for each that
        is refused, which becomes null. New values are added to the column's known ones."""
        rule, known = self.rules[name], list(self.known.get(name) or ())
        if rule != "boolean" and len(values) > 2 * MOST_CATEGORIES:
            self.known[name] = None
            return values, {}
        cells: list[str | None] = values.to_pylist()
        commonest_first = {int(at): cell for at in np.argsort(-counts, kind="stable") if (cell := cells[at])}
        arriving = list(commonest_first.values())
        if rule == "boolean" and arriving and not known:
            known = ["yes", "no"] if arriving[0].lower() in ("yes", "no") else ["true", "false"]
        booleans = boolean_spellings(known, arriving, declared=rule == "boolean")
        exact, twins = set(known), {_folded(value): value for value in reversed(known)}
        problems = {}
        for at, cell in commonest_first.items():
            twin = booleans.get(cell.lower()) or twins.get(_folded(cell), cell)
            is_boolean = cell.lower() in booleans or cell.lower() in WORDS
            if rule == "boolean" and cell.lower() not in booleans:
                cells[at] = None
                if cell.lower() not in NO_VALUE:
                    problems[at] = "is neither true nor false"
            elif rule in ("boolean", "merge") or (is_boolean and cell not in exact):
                cells[at] = twin
            elif rule == "ask" and twin != cell and cell not in exact:
                cells[at] = None
                problems[at] = (
                    f"differs from {twin[:40]!r} only in letter case or spaces. Set `source.spellings` to `merge` "
                    "if such values are the same, or to `keep` if they are not"
                )
            if (spelled := cells[at]) and spelled not in exact:
                known.append(spelled)
                exact.add(spelled)
                twins.setdefault(_folded(spelled), spelled)
        self.known[name] = _if_categories(known)
        return pa.array(cells, pa.string()), problems

    def kind_of_booleans(self, name: str, column: Column) -> str | None:
        """If the column has held only booleans and still does, its type: "number" for 0 and 1, else "text". Or None."""
        known = self.known.get(name) if name in self.rules else None
        if not known or not boolean_spellings(known):
            return None
        if not {cell.lower() for cell in column.values.to_pylist()} <= TRUTHS.keys() | NO_VALUE:
            return None
        return "number" if known == FLAGS else "text"

    def with_digits(self, name: str, column: Column) -> Column:
        """In a column of numbers that has only been 0 or 1, spell true as 1 and false as 0."""
        is_word = column.matching(f"(?i)^({'|'.join(WORDS)})$")
        if not is_word.any():
            return column
        cells = [cell.lower() for cell in column.values.to_pylist()]
        if not self.known.get(name) and not set(cells) <= TRUTHS.keys() | NO_VALUE:
            return column
        digits = pa.array(["1" if WORDS.get(cell) else "0" for cell in cells])
        return Column(pc.if_else(is_word, digits, column.values), column.codes)

    def note_numbers(self, name: str, distinct: Floats) -> None:
        if len(distinct):
            self.known[name] = FLAGS if np.isin(distinct, (0, 1)).all() else None


def published_categories(connection: sa.Connection, pipeline: Pipeline, shape: Shape) -> dict[str, list[str] | None]:
    """Return `shape.categories`, with the columns that it lacks found from the published rows, commonest first."""
    layout = Layout.of(pipeline)
    rules = layout.spelling_rules(shape.kinds)
    # A table whose first publish was undone has no kinds, but still its spellings.
    wanted = rules.keys() or shape.categories.keys() - layout.kinds.keys()
    found = {name: values for name, values in shape.categories.items() if name in wanted}
    kinds = {name: kind for name, kind in shape.kinds.items() if name in rules and name not in found}
    kinds = {name: kind for name, kind in kinds.items() if layout.kinds.get(name, kind) == kind in ("text", "number")}
    if not kinds:
        return found
    counts: dict[str, Counter[str | float]] = {name: Counter() for name in kinds}
    ours = sa.select(published_days.c.day).where(published_days.c.pipeline == pipeline.name)
    days = sorted(map(day_number, connection.scalars(ours)))
    for start in range(0, len(days), DAYS_AT_ONCE):
        contents = contents_of(connection, pipeline.name, days[start : start + DAYS_AT_ONCE])
        table = packed.unpack(contents, packed.schema_of(kinds))
        for name in table.column_names:
            values, rows = pc.value_counts(table[name].drop_null()).flatten()
            counts[name].update(dict(zip(values[: MOST_CATEGORIES + 1].to_pylist(), rows.to_numpy(), strict=False)))
            seen = [value for value, _ in counts[name].most_common()]
            if kinds[name] == "number":
                Categories(rules, found).note_numbers(name, np.array(seen))
            else:
                found[name] = _if_categories(list(map(str, seen)))
            if found.get(name, []) is None:
                del kinds[name]
        if not kinds:
            break
    return found


def for_a_new_table(known: dict[str, list[str] | None], only_booleans: bool) -> dict[str, list[str] | None]:
    """The known category spellings, by column, to keep when the table is rebuilt, since trained models use them."""
    kept: dict[str, list[str] | None] = {}
    for name, values in known.items():
        booleans = boolean_spellings(values or ())
        if values and (booleans or not only_booleans):
            kept[name] = list(dict.fromkeys(booleans.values())) or values
    return kept


def _folded(value: str) -> str:
    return "".join(value.casefold().split())


def _if_categories(values: list[str]) -> list[str] | None:
    are_dates = bool(values) and all(map(ISO_DATE.match, values))
    return None if are_dates or len(values) > MOST_CATEGORIES else values
