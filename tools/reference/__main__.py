"""`python -m tools.reference` writes the pages. With `--check`, it only exits 1 if any is stale."""

import sys

from tools.reference import pages, stale_pages

if "--check" not in sys.argv:
    for file, text in pages().items():
        file.write_text(text, encoding="utf-8")
elif stale := stale_pages():
    sys.exit(f"The code has changed since {', '.join(stale)} was generated. Run `make reference`.")
