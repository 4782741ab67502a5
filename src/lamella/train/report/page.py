"""The report's HTML. Whatever is text is escaped here."""

import html
import math
from collections.abc import Iterable, Sequence

#: How each report begins, by which it is known for one.
START = (
    '<!DOCTYPE html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
    '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'; img-src data:\">\n"
)
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1f2328; background: #fff;
  max-width: 1120px; margin: 0 auto; padding: 24px 24px 64px; overflow-wrap: break-word }
h1 { font-size: 28px; margin: 8px 0 4px }
h2 { font-size: 20px; margin: 36px 0 12px; padding-bottom: 4px; border-bottom: 1px solid #d0d7de }
h3 { font-size: 16px; margin: 4px 0 8px }
p { color: #57606a; max-width: 75ch; margin: 8px 0 }
table { border-collapse: collapse; margin: 8px 0 12px; font-variant-numeric: tabular-nums }
th, td { padding: 4px 28px 4px 0; text-align: left; border-bottom: 1px solid #eaeef2 }
th { font-weight: 600; color: #57606a }
.warning { color: #b3400a; font-weight: 600 }
.plots { display: grid; grid-template-columns: repeat(auto-fill, minmax(320px, 1fr)); gap: 16px }
.plots + .plots { margin-top: 16px }
@media (min-width: 720px) { .wide { grid-column: span 2 } }
.plots svg { width: 100%; height: auto }
.columns { display: flex; flex-wrap: wrap; gap: 0 56px; align-items: flex-start }
.columns > div { flex: 1 1 420px; min-width: 0 }
.columns svg { max-width: 100%; height: auto }
.long { max-height: 520px; overflow: auto }
.long td:first-child, .settings td + td { overflow-wrap: anywhere }
.slices { display: grid; grid-template-columns: repeat(4, minmax(0, 1fr)); gap: 12px }
.slices figure { margin: 0 0 12px; color: #57606a; font-size: 14px }
.slices img { display: block; width: 100% }
.key { border-left: 16px solid; padding: 0 16px 0 6px; white-space: nowrap }
.net { max-height: 900px; overflow: auto }
@media print { .net, .long { max-height: none } svg, table { break-inside: avoid } }
"""


class Alarm(str):
    """A table cell that should catch the eye."""


def document(title: str, parts: Iterable[str]) -> str:
    return (
        START
        + f"{text('title', title)}\n<style>{_STYLE}</style>\n</head>\n<body>\n{text('h1', title)}\n"
        + "\n".join(parts)
        + "\n</body>\n</html>\n"
    )


def text(tag: str, content: str) -> str:
    look = ' class="warning"' if isinstance(content, Alarm) else ""
    return f"<{tag}{look}>{html.escape(content)}</{tag}>"


def block(parts: Iterable[str], look: str = "") -> str:
    return f'<div class="{look}">{"".join(parts)}</div>'


def table(headings: Sequence[str], rows: Iterable[Sequence[str | float]]) -> str:
    lines = [[text("th", heading) for heading in headings]]
    lines += [[text("td", cell(value)) for value in row] for row in rows]
    return f"<table>{''.join('<tr>' + ''.join(line) + '</tr>' for line in lines if line)}</table>"


def cell(value: str | float) -> str:
    if isinstance(value, str):
        return value
    if isinstance(value, int):
        return f"{value:,}"
    return "not defined" if math.isnan(value) else f"{value:#.4g}".rstrip(".")
