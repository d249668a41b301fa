"""Excel and OpenDocument workbooks."""

import io
import os
import re
import zipfile
import zlib
from collections.abc import Collection
from typing import BinaryIO

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from lastgood.sources import cells, limits
from lastgood.sources.cells import Cells, UnreadableError
from lastgood_core.settings import fold

ERROR_CELL = re.compile(rb'(<c\b[^<>]*) t="e"')
CELL_ADDRESS = re.compile(rb"""[<:]c\s[^<>]*?\br=["']([A-Z]{1,3})(\d+)""")


def read(file: BinaryIO, sheet: str | None, wanted: Collection[str]) -> Cells:
    """Read the cells of the named sheet, or else of the one that has the pipeline's columns."""
    try:
        _refuse_past_limits(file)
        book = CalamineWorkbook.from_filelike(_with_errors_as_text(file))
        tables = {name: _rows(book, name) for name in _candidates(book, sheet)}
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, OSError, RuntimeError, ValueError) as error:
        raise UnreadableError(f"cannot be read as a workbook ({error}). Save it again.") from None
    headers = {name: cells.header_among(rows[: 2 * limits.TITLE_ROWS], wanted) for name, rows in tables.items() if rows}
    if not headers:
        raise UnreadableError("is empty: it has not even a header.")
    best = max(headers, key=lambda name: headers[name][0])
    merit, position = headers[best]
    if len(equals := [name for name in headers if headers[name][0] == merit]) > 1:
        raise UnreadableError(f"has such a table on the sheets {', '.join(equals)}. Name one in `source.sheet`.")
    rows = tables[best]
    lines = range(position + 2, len(rows) + 1)
    return cells.from_rows(rows[position], rows[position + 1 :], lines, unit="row", delimiter="")


def _candidates(book: CalamineWorkbook, sheet: str | None) -> list[str]:
    sheets = [found for found in book.sheets_metadata if found.typ == SheetTypeEnum.WorkSheet]
    if sheet is None:
        return [found.name for found in sheets if found.visible == SheetVisibleEnum.Visible]
    if named := [found.name for found in sheets if fold(found.name) == fold(sheet)]:
        return named
    raise UnreadableError(f"has no sheet {sheet!r} (`source.sheet`), but {', '.join(book.sheet_names)}.")


def _rows(book: CalamineWorkbook, sheet: str) -> list[list[str]]:
    rows = book.get_sheet_by_name(sheet, load_merged_cells=False).to_python(skip_empty_area=False)
    return [[_spell(value) for value in row] for row in rows]


def _spell(value: object) -> str:
    """A cell as text. A number with three decimals gains a 0, so that its point cannot pass for a thousands mark."""
    text = cells.spell(value)
    return f"{text}0" if isinstance(value, float) and text[-4:-3] == "." and "e" not in text else text


def _with_errors_as_text(file: BinaryIO) -> BinaryIO:
    """The workbook with error cells such as #DIV/0! turned into text, since Calamine would give them as empty."""
    if zipfile.is_zipfile(file):
        archive = zipfile.ZipFile(file)
        if any(b' t="e"' in archive.read(member) for member in _sheets(archive)):
            changed = io.BytesIO()
            with zipfile.ZipFile(changed, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as copy:
                for member in archive.namelist():
                    copy.writestr(member, ERROR_CELL.sub(rb'\1 t="str"', archive.read(member)))
            file = changed
    file.seek(0)
    return file


def _sheets(archive: zipfile.ZipFile) -> list[str]:
    return [member for member in archive.namelist() if "worksheets/" in member and member.endswith(".xml")]


def _refuse_past_limits(file: BinaryIO) -> None:
    """Refuse a workbook that unpacks too large or has a cell too far out, as Calamine lays a sheet out in full."""
    if not zipfile.is_zipfile(file):
        return
    archive = zipfile.ZipFile(file)
    most = min(limits.WORKBOOK_BYTES, limits.unpacked_bytes(os.fstat(file.fileno()).st_size))
    if sum(member.file_size for member in archive.infolist()) > most:
        raise UnreadableError(f"unpacks to over {most // 10**6:,} MB, the limit for its size. Save it as CSV.")
    for member in _sheets(archive):
        letters, rows = set(), 0
        for address in CELL_ADDRESS.finditer(archive.read(member)):
            letters.add(address[1])
            rows = max(rows, int(address[2]))
        if rows * max(map(_column_number, letters), default=0) > limits.WORKBOOK_CELLS:
            raise UnreadableError(f"has a sheet over the limit of {limits.WORKBOOK_CELLS:,} cells. Save it as CSV.")


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**place for place, letter in enumerate(reversed(letters)))
