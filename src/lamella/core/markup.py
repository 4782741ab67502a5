"""Tables in HTML, for notebooks. Whatever is text is escaped here."""

import html
from collections.abc import Container, Sequence

from lamella.core.notices import printable


def html_table(
    title: str,
    headings: Sequence[str],
    rows: Sequence[Sequence[str]],
    footer: str = "",
    right: Container[int] = (),
) -> str:
    """The columns in `right` are aligned to the right."""

    def line(tag: str, cells: Sequence[str]) -> str:
        sides = ("right" if column in right else "left" for column in range(len(cells)))
        styled = (
            f'<{tag} style="text-align: {side}">{_escaped(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(styled)}</tr>"

    head = f"<thead>{line('th', headings)}</thead>" if headings else ""
    body = "".join(line("td", row) for row in rows)
    end = f"<p>{_escaped(footer)}</p>" if footer else ""
    return (
        f"<div><p><b>{_escaped(title)}</b></p><table>{head}<tbody>{body}</tbody></table>{end}</div>"
    )


def _escaped(text: str) -> str:
    # Jupyter would set what lies between two dollar signs as a formula.
    return html.escape(printable(text)).replace("$", "<span>$</span>")
