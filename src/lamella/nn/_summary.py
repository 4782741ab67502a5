"""A model's graph as a table of text."""

from collections.abc import Sequence

from lamella.autograd.variable import Variable
from lamella.nn._graph import Graph

_HEADINGS = ("layer", "type", "from", "output shape", "parameters")


def summarise(graph: Graph, parameters: Sequence[Variable]) -> str:
    rows = [(graph.name_of(item), "Input", "", str(item.data_shape), "") for item in graph.inputs]
    seen = set()
    for symbol in graph.calls:
        layer = symbol.layer
        count = sum(parameter.size for parameter in layer.parameters())
        size = "" if not count else "shared" if layer in seen else f"{count:,}"
        seen.add(layer)
        kind = type(layer).__name__ + (" (frozen)" if layer.frozen and count else "")
        parents = ", ".join(map(graph.name_of, symbol.parents))
        rows.append((graph.name_of(symbol), kind, parents, str(symbol.shape), size))

    widths = [max(map(len, column)) for column in zip(_HEADINGS, *rows, strict=True)]

    def line(cells: Sequence[str]) -> str:
        padded = [cell.ljust(width) for cell, width in zip(cells[:-1], widths, strict=False)]
        return "  ".join([*padded, cells[-1].rjust(widths[-1])]).rstrip()

    total = sum(parameter.size for parameter in parameters)
    trainable = sum(parameter.size for parameter in parameters if parameter.requires_grad)
    rule = "-" * len(line(_HEADINGS))
    footer = f"{total:,} parameters, {trainable:,} trainable"
    return "\n".join([line(_HEADINGS), rule, *map(line, rows), rule, footer])
