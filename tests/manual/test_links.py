"""The pages as a git host renders them. `make docs` checks them as the site does."""

import re
from functools import cache
from pathlib import Path

from markdown_it import MarkdownIt

ROOT = Path(__file__).parents[2]
DOCS = sorted((ROOT / "docs").glob("*.md"))
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *DOCS]


@cache
def rendered(page):
    return MarkdownIt().enable("table").render(page.read_text(encoding="utf-8"))


def anchors(page):
    headings = re.findall(r"<h\d>(.*?)</h\d>", rendered(page))
    return {re.sub(r"<.*?>|&\w+;|[^\w -]", "", text).lower().replace(" ", "-") for text in headings}


def links(page):
    return [link for link in re.findall(r'(?:href|src)="(.*?)"', rendered(page)) if "://" not in link]


def leads_somewhere(link, folder, page=None):
    path, _, anchor = link.partition("#")
    target = (folder / path).resolve() if path else page
    return target.is_relative_to(ROOT) and target.exists() and (not anchor or anchor in anchors(target))


def test_every_link_and_anchor_leads_somewhere():
    found = [(page, link) for page in PAGES for link in links(page)]
    assert len(found) > 100
    assert [f"{page.name}: {link}" for page, link in found if not leads_somewhere(link, page.parent, page)] == []


def test_every_page_and_picture_can_be_reached():
    index, navigation = links(ROOT / "docs/README.md"), re.findall(r"[\w-]+\.md", (ROOT / "mkdocs.yml").read_text())
    assert {page.name for page in DOCS} == {"README.md", *filter(lambda link: link.endswith(".md"), index)}
    assert {page.name for page in DOCS} == set(navigation)
    shown = {(page.parent / link).resolve() for page in PAGES for link in links(page)}
    assert set((ROOT / "docs").rglob("*.png")) <= shown


def test_no_page_has_syntax_that_only_the_site_renders():
    site_only = re.compile(r"^(?:<p>)?(?:!!! |\?\?\? |=== &quot;|::: |--8&lt;--)", re.MULTILINE)
    assert [page.name for page in DOCS if site_only.search(rendered(page))] == []
