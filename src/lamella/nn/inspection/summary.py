"""A model's graph as a table of text."""

from collections.abc import Sequence
from typing import Any

from lamella.autograd.variable import Variable
from lamella.core.markup import html_table
from lamella.core.tables import table
from lamella.nn.symbol import Symbol
from lamella.parallel.inspection import fitted_layout, layer_rows

_HEADINGS = ("layer", "type", "from", "output shape", "parameters")


def summarise(graph: Any, parameters: Sequence[Variable]) -> str:
    return f"{table(_HEADINGS, _rows(graph), right=[4])}\n{_totals(parameters)}"


def summarise_in_html(title: str, graph: Any, parameters: Sequence[Variable]) -> str:
    return html_table(title, _HEADINGS, _rows(graph), _totals(parameters), right=[4])


def _rows(graph: Any) -> Sequence[Sequence[str]]:
    rows = [(graph.name_of(item), "Input", "", str(item.data_shape), "") for item in graph.inputs]
    seen = set()
    for symbol in graph.calls:
        layer = symbol.layer
        count = sum(parameter.size for parameter in layer.existing_parameters())
        size = "" if not count else "shared" if layer in seen else f"{count:,}"
        seen.add(layer)
        kind = type(layer).__name__ + (" (frozen)" if layer.frozen and count else "")
        kind += " (inserted)" if getattr(layer, "inserted", False) else ""
        parents = ", ".join(map(graph.name_of, symbol.parents))
        rows.append((graph.name_of(symbol), kind, parents, shape_text(symbol), size))
        if layer.lends_names:
            rows += _rows_within(layer)
    return rows


def _rows_within(outer: Any) -> list[tuple[str, str, str, str, str]]:
    """The modules from PyTorch that have weights of their own."""
    rows, seen = [], set(map(id, outer.own_parameters()))
    for path, layer in list(outer.walk())[1:]:
        if weights := layer.own_parameters():
            count = sum(weight.size for weight in weights if id(weight) not in seen)
            seen.update(map(id, weights))
            frozen = "" if any(weight.requires_grad for weight in weights) else " (frozen)"
            size = f"{count:,}" if count else "shared"
            rows.append((f"  {path[:-1]}", f"{layer.kind}{frozen}", "", "", size))
    return rows


def _totals(parameters: Sequence[Variable]) -> str:
    total = sum(parameter.size for parameter in parameters)
    trainable = sum(parameter.size for parameter in parameters if parameter.requires_grad)
    return f"{total:,} parameters, {trainable:,} trainable"


def describe_split(model: Any, parallel: Any, ranks: int | None, batch_size: int) -> str:
    layout = fitted_layout(parallel, model, ranks)
    headings = ("layer", "ranks", "split", f"largest share of a batch of {batch_size}", "")
    return table(headings, layer_rows(model, layout, batch_size), right=[])


def shape_text(symbol: Symbol) -> str:
    if symbol.type.results:
        return f"{len(symbol.type.results)} results"
    return f"{symbol.shape}{' per step' if symbol.type.merged else ''}"


def megabytes(count: int) -> str:
    return f"{count / 1e6:,.{1 if count >= 1e6 else 3}f} MB"
