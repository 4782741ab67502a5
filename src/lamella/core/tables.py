"""Tables of text."""

from collections.abc import Container, Sequence

from lamella.core.notices import printable


def table(headings: Sequence[str], rows: Sequence[Sequence[str]], right: Container[int]) -> str:
    """Columns between two rules. Those in `right` are aligned to the right."""
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(headings, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        return "  ".join(
            cell.rjust(widths[column]) if column in right else cell.ljust(widths[column])
            for column, cell in enumerate(cells)
        ).rstrip()

    rule = "-" * len(line(headings))
    return "\n".join([line(headings), rule, *map(line, rows), rule])
