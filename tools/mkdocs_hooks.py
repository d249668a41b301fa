"""Copies the files outside docs/ that pages link to into the site, so that such links work there as on a git host."""

import re
from pathlib import Path

from mkdocs.structure.files import File

REPOSITORY = Path(__file__).parents[1]
OUTSIDE_LINK = re.compile(r"\]\(\.\./([^)#]+)[^)]*\)")


def address_of(path: str) -> str:
    """A browser shows a .txt file, and downloads most others, which suits only a notebook."""
    return f"repository/{path}" if path.endswith(".ipynb") else f"repository/{path}.txt"


def on_files(files, config):
    linked = {path for page in files.documentation_pages() for path in OUTSIDE_LINK.findall(page.content_string)}
    for path in sorted(linked):
        files.append(File.generated(config, address_of(path), content=(REPOSITORY / path).read_bytes()))


def on_page_markdown(markdown, **context):
    return OUTSIDE_LINK.sub(lambda link: f"]({address_of(link[1])})", markdown)
