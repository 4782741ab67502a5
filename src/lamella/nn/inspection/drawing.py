"""A model's graph as an SVG picture, from the inputs at the top to the outputs at the bottom."""

import html
from collections import defaultdict
from dataclasses import dataclass, field
from typing import Any

from lamella.nn.graph.graph import Graph
from lamella.nn.inspection.summary import shape_text
from lamella.nn.preprocessors.base import Preprocessor
from lamella.nn.symbol import Symbol

_HEIGHT, _ROW_GAP, _COLUMN_GAP, _MARGIN = 42, 24, 18, 12
# A monospaced font at 12 px is no wider than this.
_LETTER = 7.3
_LONGEST_LINE = 48


@dataclass(eq=False)
class _Box:
    """A call of a layer, or with no symbol the lane in which an edge passes a row."""

    row: int
    symbol: Symbol | None = None
    lines: tuple[str, ...] = ()
    above: list["_Box"] = field(default_factory=list)
    centre: float = 0

    @property
    def width(self) -> float:
        return max((len(line) * _LETTER + 20 for line in self.lines), default=0)

    @property
    def top(self) -> float:
        return _MARGIN + self.row * (_HEIGHT + _ROW_GAP)


def svg(model: Any) -> str:
    """A self-contained picture. Inserted layers are dashed, and frozen ones grey."""
    rows = _rows(model.graph)
    for row in rows:
        _spread(row)
    boxes = [box for row in rows for box in row]
    left = min(box.centre - box.width / 2 for box in boxes) - _MARGIN
    width = max(box.centre + box.width / 2 for box in boxes) + _MARGIN - left
    height = rows[-1][0].top + _HEIGHT + _MARGIN
    parts = [_edge(parent, box) for box in boxes for parent in box.above]
    parts += [_node(box) for box in boxes if box.symbol]
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="{left:.0f} 0 {width:.0f} {height:.0f}" '
        f'width="{width:.0f}" height="{height:.0f}" font-family="monospace" font-size="12" '
        f'text-anchor="middle">\n<rect x="{left:.0f}" width="100%" height="100%" fill="white"/>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _rows(graph: Graph) -> list[list[_Box]]:
    rows: dict[int, list[_Box]] = defaultdict(list)
    # The edges from one call share its lane, which reaches down to its lowest child.
    trails: dict[Symbol, list[_Box]] = {}
    for symbol in (*graph.inputs, *graph.calls):
        row = max((trails[parent][0].row + 1 for parent in symbol.parents), default=0)
        box = _Box(row, symbol, _label(graph, symbol))
        for parent in dict.fromkeys(symbol.parents):
            trail = trails[parent]
            while trail[-1].row < row - 1:
                trail.append(_Box(trail[-1].row + 1, above=[trail[-1]]))
                rows[trail[-1].row].append(trail[-1])
            box.above.append(trail[row - 1 - trail[0].row])
        trails[symbol] = [box]
        rows[row].append(box)
    return [rows[number] for number in range(len(rows))]


def _spread(row: list[_Box]) -> None:
    """Puts each box below its parents, and then moves neighbours apart."""
    wishes = {box: sum(other.centre for other in box.above) / (len(box.above) or 1) for box in row}
    row.sort(key=wishes.__getitem__)
    edge = float("-inf")
    for box in row:
        box.centre = max(wishes[box], edge + box.width / 2)
        edge = box.centre + box.width / 2 + _COLUMN_GAP
    # The layers stay in a straight column where they can, and the lanes give way.
    anchors = [box for box in row if box.symbol] or row
    shift = sum(box.centre - wishes[box] for box in anchors) / len(anchors)
    for box in row:
        box.centre -= shift


def _label(graph: Graph, symbol: Symbol) -> tuple[str, ...]:
    layer = symbol.layer
    count = sum(parameter.size for parameter in layer.existing_parameters()) if layer else 0
    lines = (
        f"{graph.name_of(symbol)}: {type(layer or symbol).__name__}",
        shape_text(symbol) + (f", {count:,} weights" if count else ""),
    )
    printable = ("".join(c if c.isprintable() else "?" for c in line) for line in lines)
    return tuple(
        line if len(line) <= _LONGEST_LINE else f"{line[: _LONGEST_LINE - 3]}..."
        for line in printable
    )


def _edge(parent: _Box, child: _Box) -> str:
    start, end = parent.top + _HEIGHT, child.top
    # Where a lane joins a layer it aims at the near side, so as not to cross the other edges.
    reach = child.width / 3 if len(child.above) > 1 else 0
    x = min(max(parent.centre, child.centre - reach), child.centre + reach)
    middle = (start + end) / 2
    path = (
        f"M{parent.centre:.0f} {start} C{parent.centre:.0f} {middle} {x:.0f} {middle} {x:.0f} {end}"
    )
    ending = "m-4 -6 l4 6 l4 -6" if child.symbol else f"v{_HEIGHT}"
    return f'<path d="{path} {ending}" fill="none" stroke="#57606a"/>'


def _node(box: _Box) -> str:
    assert box.symbol is not None
    layer = box.symbol.layer
    if layer is None:
        fill = "#dafbe1"
    elif layer.existing_parameters():
        fill = "#d0d7de" if layer.frozen else "#ddf4ff"
    else:
        fill = "#fff8c5" if isinstance(layer, Preprocessor) else "#f6f8fa"
    dashes = ' stroke-dasharray="4 3"' if getattr(layer, "inserted", False) else ""
    first, second = map(html.escape, box.lines)
    return (
        f'<g><rect x="{box.centre - box.width / 2:.0f}" y="{box.top}" width="{box.width:.0f}" '
        f'height="{_HEIGHT}" rx="6" fill="{fill}" stroke="#57606a"{dashes}/>'
        f'<text x="{box.centre:.0f}" y="{box.top + 17}" font-weight="bold">{first}</text>'
        f'<text x="{box.centre:.0f}" y="{box.top + 33}" fill="#424a53">{second}</text></g>'
    )
