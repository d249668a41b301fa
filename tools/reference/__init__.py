"""Generates the manual's reference pages from the code. They are committed, so that a git host shows them."""

import re
from pathlib import Path

from tools.reference import command_line, pipeline_file, python_api

DOCS = Path(__file__).parents[2] / "docs"
WRITERS = {"pipeline-file.md": pipeline_file, "cli.md": command_line, "python.md": python_api}


def pages() -> dict[Path, str]:
    """Return the text that each generated page should have."""
    texts = {}
    for name, writer in WRITERS.items():
        note = f"<!-- Do not edit: `make reference` generates this page from {writer.SOURCE}. -->"
        title, *rest = writer.blocks()
        body = "\n\n".join([title, note, *rest])
        # The code names a page by its path, which is also of use in `--help` and in an editor.
        texts[DOCS / name] = re.sub(r"(?<= )docs/([\w-]+\.md)(#[\w-]+)?", r"[\1](\1\2)", body) + "\n"
    return texts


def stale_pages() -> list[str]:
    return [file.name for file, text in pages().items() if not file.exists() or file.read_text("utf-8") != text]
