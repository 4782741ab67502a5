"""Makes pages that are written for a checkout work in mkdocs, with what lies outside docs/."""

import os
import re
from pathlib import Path

from mkdocs.structure.files import File

ROOT = Path(__file__).resolve().parents[1]
DOCS = ROOT / "docs"
PAGES_AT_THE_ROOT = {
    "README.md": "index.md",
    "CHANGELOG.md": "CHANGELOG.md",
    "CONTRIBUTING.md": "CONTRIBUTING.md",
}
RELATIVE_LINK = re.compile(r"(?<=\]\()[\w./-]+(?=[#)])")
TABLE_ROW = re.compile(r"^\|.*", re.MULTILINE)
CODE = re.compile(r"(`+).+?\1")


def place(path):
    """A file's path within the site."""
    if path.is_relative_to(DOCS):
        return path.relative_to(DOCS).as_posix()
    name = path.relative_to(ROOT).as_posix()
    return PAGES_AT_THE_ROOT.get(name, name)


def on_files(files, config):
    for page in [*DOCS.rglob("*.md"), *(ROOT / name for name in PAGES_AT_THE_ROOT)]:
        links = RELATIVE_LINK.findall(page.read_text("utf-8"))
        for path in [page, *((page.parent / link).resolve() for link in links)]:
            if path.is_file() and place(path) not in files.src_uris:
                files.append(File.generated(config, place(path), abs_src_path=str(path)))
    return files


def on_page_markdown(markdown, page, **_):
    source = Path(page.file.abs_src_path).resolve()

    def moved(link):
        target = (source.parent / link[0]).resolve()
        if not target.is_file():
            return link[0]  # For mkdocs to report.
        return os.path.relpath(DOCS / place(target), (DOCS / place(source)).parent)

    return TABLE_ROW.sub(with_plain_bars, RELATIVE_LINK.sub(moved, markdown))


def with_plain_bars(row):
    """GitHub needs a backslash before a bar in a table's code, and mkdocs would print it."""
    return CODE.sub(lambda code: code[0].replace("\\|", "|"), row[0])
