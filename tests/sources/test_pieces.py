"""Files are hashed and cut into chunks by several threads, with the result that one pass in order would have."""

import csv
import io

import pytest
import xxhash

from lastgood.sources import delivery, text

ROWS = [[str(number), "two\nlines" if number % 7 == 0 else "a, b"] for number in range(200)]
CONTENT = "".join(f'{number},"{note}"\n' for number, note in ROWS)


@pytest.mark.parametrize("start", [0, 1001, 10**6])
def test_digests_are_those_of_the_start_and_of_the_whole(monkeypatch, start):
    monkeypatch.setattr(delivery, "PIECE_BYTES", 50)
    with delivery.file_of(CONTENT) as file:
        found = delivery.digests_of(file, start, "salt")
    first, whole = (xxhash.xxh3_128_hexdigest(f"salt{part}".encode()) for part in (CONTENT[:start], CONTENT))
    assert found == (first, whole, len(CONTENT))


def test_chunks_hold_whole_rows_and_know_their_first_lines(monkeypatch):
    monkeypatch.setattr(text, "STRETCH_BYTES", 25)
    rows, line = [], 1
    with delivery.file_of(CONTENT) as file:
        for chunk in text.chunks(file, 1):
            assert chunk.first_line == line
            line += chunk.content().count(b"\n")
            rows += csv.reader(io.StringIO(chunk.content().decode()), strict=True)
    assert rows == ROWS
