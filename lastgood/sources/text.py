"""Decodes text files to UTF-8, and cuts them into chunks of whole lines."""

import codecs
import io
import os
import re
import shutil
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import partial
from typing import BinaryIO

import numpy as np
import xxhash

from lastgood.errors import UnavailableError
from lastgood.sources import limits
from lastgood.sources.cells import UnreadableError
from lastgood.sources.prefetch import THREADS, prefetch

STRETCH_BYTES = 4_000_000
SMALLEST_STRETCH_BYTES = 65_536
SAMPLE_BYTES = 1_000_000
# These are read unasked. A guess at another code page could differ from one delivery to the next, so it must be named.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252"]
CODE_PAGES = [*(f"cp{number}" for number in range(1250, 1258)), "cp874", "cp932", "cp949", "gb18030", "big5"]
# How many times as likely as Windows-1252 another code page must be. A few accents fit several almost equally well.
CLEARLY_LIKELIER = 1.5
WORD = re.compile(rb"[A-Za-z\x80-\xff]+")
# Units and signs, such as °C, m³ and à, which say nothing of the language.
SIGN = re.compile(rb"[A-Za-z]?[\x80-\xbf\xd7\xe0][A-Za-z]?")


@dataclass(frozen=True)
class Chunk:
    """A range of whole lines in a text file, with a digest that shows whether it has changed."""

    file: BinaryIO
    start: int
    size: int
    first_line: int
    lines: int
    salt: str
    digest: str

    def content(self) -> bytes:
        content = os.pread(self.file.fileno(), self.size, self.start)
        if _digest(self.salt, content) != self.digest:
            raise UnavailableError("A file of the source changed while it was being read. Try again.")
        return content


@dataclass(frozen=True)
class _Scan:
    """A chunk of a text file, not yet given its line number, and whether it has an open quote or too long a line."""

    chunk: Chunk
    rest: bytes
    """The chunk's end, which completes the last row."""
    has_odd_quotes: bool
    before_long_line: int | None


def as_utf8(file: BinaryIO, encoding: str | None, cleanup: ExitStack) -> BinaryIO:
    """The file itself, or a copy, in UTF-8. Bytes that are not text become U+FFFD, which is reported as a bad cell."""
    sample = file.read(SAMPLE_BYTES)
    file.seek(0)
    encoding = "utf-8" if encoding and _is_utf8_instead(sample, encoding) else encoding or _encoding_of(sample)
    if encoding == "utf-8" and (b"\n" in sample or b"\r" not in sample) and not sample.startswith(codecs.BOM_UTF8):
        return file
    copy = cleanup.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
    text = io.TextIOWrapper(file, "utf-8-sig" if encoding == "utf-8" else encoding, errors="replace")
    shutil.copyfileobj(text, codecs.getwriter("utf-8")(copy))
    text.detach()
    copy.seek(0)
    return copy


def _encoding_of(sample: bytes) -> str:
    if sample.isascii() and b"\0" not in sample:
        return "utf-8"  # chardet may name a code page for ASCII, which would garble accents after the sample.
    import chardet  # It takes as long to load as a day's file does to ingest.

    found = chardet.detect(sample, max_bytes=SAMPLE_BYTES, include_encodings=ENCODINGS)["encoding"]
    encoding = codecs.lookup(found or "utf-8").name.removesuffix("-sig")
    if encoding != "cp1252" and (found or b"\0" in sample):
        return encoding
    # UTF-8 with a stray byte passes for Windows-1252, which would garble every other accent without a word.
    as_utf8 = sample.decode(errors="replace")
    invalid = as_utf8.count("\ufffd")
    valid = len(as_utf8) - len(as_utf8.encode("ascii", "ignore")) - invalid
    if valid < invalid:
        _refuse_other_code_pages(sample)
    return "utf-8" if valid else encoding


def _refuse_other_code_pages(sample: bytes) -> None:
    """Raise UnreadableError if the text is clearly likelier to be in another code page than cp1252. chardet is given
    only the distinct non-ASCII words, since digits and repeated rows make it guess much worse."""
    import chardet

    words = [word for word in dict.fromkeys(WORD.findall(sample)) if not word.isascii() and not SIGN.fullmatch(word)]
    if not words:
        return
    text = b" ".join(words[:2000])
    guesses = chardet.detect_all(text, ignore_threshold=True, include_encodings=CODE_PAGES)
    confidence = {codecs.lookup(name).name: one["confidence"] for one in guesses if (name := one["encoding"])}

    def differing(name: str) -> list[bytes]:
        return [word for word in words[:2000] if word.decode(name, "replace") != word.decode("cp1252", "replace")]

    western = max((value for name, value in confidence.items() if not differing(name)), default=0)
    best = max(confidence, key=confidence.__getitem__, default="cp1252")
    if confidence.get(best, 0) > CLEARLY_LIKELIER * western:
        word = differing(best)[0][:40]
        raise UnreadableError(
            f"is not UTF-8, and looks like {best}: it has {word.decode(best, 'replace')!r}, which in cp1252 (Western "
            f"European) is {word.decode('cp1252', 'replace')!r}. Set `source.encoding` to the right one "
            "(`--encoding` for `init`), or save the file as UTF-8."
        )


def _is_utf8_instead(sample: bytes, named: str) -> bool:
    """Whether the sample is UTF-8 although a one-byte code page was `named`, since folders often mix the two."""
    if sample.startswith(codecs.BOM_UTF8):
        return True
    try:
        codecs.getincrementaldecoder("utf-8")().decode(sample, final=len(sample) < SAMPLE_BYTES)
    except UnicodeDecodeError:
        return False
    return not sample.isascii() and len(bytes(range(256)).decode(named, "replace")) == 256


def chunks(file: BinaryIO, first_line: int, salt: str = "", quoted: bool = True) -> list[Chunk]:
    """Cut the rest of the file into at least one chunk, each ending at the end of a line that is outside quotes."""
    found: list[Chunk] = []
    end = os.fstat(file.fileno()).st_size

    def scanned(start: int, size: int, rest: bytes) -> _Scan:
        content = os.pread(file.fileno(), size, start)
        quotes = (_count(content, b'"') if b'"' in content else 0) + rest.count(b'"')
        lines = _count(content, b"\n") + rest.count(b"\n") + ((rest or content)[-1:] not in (b"\n", b""))
        chunk = Chunk(file, start, size + len(rest), 0, lines, salt, _digest(salt, content, rest))
        return _Scan(chunk, rest, quoted and quotes % 2 == 1, _lines_before_long_one(content, rest))

    def scans() -> Iterator[Callable[[], _Scan]]:
        """Yield for each remaining chunk of the file a function that scans it. Cuts at line ends, ignoring quotes."""
        while True:
            start = file.tell()
            size = min(STRETCH_BYTES, _stretch_size(end - start), max(end - start, 0))
            file.seek(start + size)
            yield partial(scanned, start, size, file.readline(limits.LINE_BYTES + 1))
            if file.tell() >= end:
                return

    # Every ingest of a growing file passes over all of it here, so chunks are scanned ahead in threads.
    while not found or file.tell() < end:
        for result in prefetch(scans(), THREADS if end > STRETCH_BYTES else 0):
            scan = result()
            if is_in_quotes := scan.has_odd_quotes:
                file.seek(scan.chunk.start + scan.chunk.size)
                rest = scan.rest + _rest_of_quotes(file, limits.LINE_BYTES - len(scan.rest))
                scan = scanned(scan.chunk.start, scan.chunk.size - len(scan.rest), rest)
            if scan.before_long_line is not None:
                line = first_line + scan.before_long_line
                raise UnreadableError(f"has a line over the limit of {limits.LINE_BYTES:,} bytes (line {line}).")
            found.append(replace(scan.chunk, first_line=first_line))
            first_line += scan.chunk.lines
            if is_in_quotes:  # The chunks ahead were cut from the wrong place.
                break
    return found


def _stretch_size(remaining: int) -> int:
    """The next chunk's size in bytes. It halves towards the end, so that new rows change only small last chunks."""
    return max(1 << remaining.bit_length() >> 1, SMALLEST_STRETCH_BYTES)


def _count(content: bytes, byte: bytes) -> int:
    """Count a byte in the content, several times as fast as `bytes.count`."""
    array = np.frombuffer(content, np.uint8)
    return sum(int(np.count_nonzero(array[at : at + 65_536] == ord(byte))) for at in range(0, len(array), 65_536))


def _lines_before_long_one(content: bytes, rest: bytes) -> int | None:
    """How many lines of `content` precede the first over the length limit, or None. `rest` ends its last line."""
    start = 0
    while (end := content.rfind(b"\n", start, start + limits.LINE_BYTES)) >= 0:
        start = end + 1
    is_long = len(content) - start + len(rest.partition(b"\n")[0]) > limits.LINE_BYTES
    return content.count(b"\n", 0, start) if is_long else None


def _rest_of_quotes(file: BinaryIO, most: int) -> bytes:
    """Read on to the end of the line that closes an open quote, or until over `most` bytes are read."""
    rest = bytearray()
    while len(rest) <= most and (line := file.readline(limits.LINE_BYTES + 1)):
        rest += line
        if line.count(b'"') % 2:
            break
    return bytes(rest)


def _digest(salt: str, *parts: bytes) -> str:
    digest = xxhash.xxh3_128(salt.encode())
    for part in parts:
        digest.update(part)
    return digest.hexdigest()
