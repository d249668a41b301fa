"""Decides which source each check runs on: the main one, or the join that has its columns."""

import re
from collections.abc import Iterable

from lastgood.errors import UsageError
from lastgood.ingest.merge.checks import Checker, Scope
from lastgood.ingest.merge.draft import Draft
from lastgood.pipeline.file import Pipeline
from lastgood.pipeline.sections import Check
from lastgood.store import packed
from lastgood.store.data.deliveries import load_shape
from lastgood_core.settings import fold


def scope_of(draft: Draft) -> Scope:
    pipeline = draft.pipeline
    if draft.layout.is_join:
        return _of_join(pipeline, draft.plan.kinds)
    own, scope = {*draft.plan.kinds, *draft.plan.shape.seen}, {}
    kinds = {name: load_shape(draft.connection, pipeline.joined(name).name)[1].kinds for name in pipeline.source.join}
    joined = {column for known in kinds.values() for column in known} - own
    windows = {made for name, join in pipeline.source.join.items() for made in join.window_columns(name).values()}
    taken = {number for name, known in kinds.items() for number in _of_join(pipeline.joined(name), known)}
    # A join that has not been read yet may have any column.
    is_unread = not all(kinds.values())
    for number, check in enumerate(pipeline.checks, 1):
        columns = tuple(name for name in check.column if fold(name) in own or not (is_unread or fold(name) in joined))
        foreign = _named(check, joined | windows)
        if foreign and (number not in taken or foreign & windows or (columns and _needs_one_table(check))):
            raise UsageError(
                f"{pipeline.file}: `checks[{number}]` names {min(foreign)}, which comes from a join. Such a check "
                "runs on the join's own rows, so it must be valid there. It can name no window or other source."
            )
        is_elsewhere = foreign or (is_unread and not _runs(pipeline, number, columns, draft.plan.kinds))
        if not (_needs_one_table(check) and (is_elsewhere or columns != check.column)):
            scope[number] = columns
    return scope


def _of_join(join: Pipeline, kinds: dict[str, str]) -> Scope:
    """The checks that run on a joined table, as check number to columns: those on its values, not only on its keys."""
    source, scope = join.source, {}
    keys = {*map(fold, (*source.time, *source.key, *source.series_columns)), "time", "series"}
    for number, check in enumerate(join.checks, 1):
        usable = kinds.keys() if _needs_one_table(check) else kinds.keys() - keys
        columns = tuple(name for name in check.column if fold(name) in usable)
        fits = not _needs_one_table(check) or (columns == check.column and _runs(join, number, columns, kinds))
        if fits and _named(check, kinds.keys() - keys):
            scope[number] = columns
    return scope


def _needs_one_table(check: Check) -> bool:
    """Whether the check needs all its columns in one table. Otherwise each of them is judged by itself."""
    return bool(check.sql or check.where or check.unique)


def _named(check: Check, columns: Iterable[str]) -> set[str]:
    """Those of the columns that the check names, outside the quoted text of its SQL."""
    sql = re.sub(r"'[^']*'", "", f"{check.sql or ''} {check.where or ''}")
    listed = set(map(fold, check.column))
    return {name for name in columns if name in listed or re.search(rf"(?i)(?<!\w){re.escape(name)}(?!\w)", sql)}


def _runs(pipeline: Pipeline, number: int, columns: tuple[str, ...], kinds: dict[str, str]) -> bool:
    try:
        Checker(pipeline, pipeline.checks[number - 1].on_failure, {number: columns}).try_out(packed.schema_of(kinds))
    except UsageError:
        return False
    return True
