"""An ONNX graph as plain data, which is also its form in a layer's settings and in files."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from lamella.core.errors import ArgumentError

DEEPEST = 8
#: The attributes that hold graphs.
BODIES = ("body", "then_branch", "else_branch")


class Node(NamedTuple):
    kind: str
    #: An input that is left out, or an output that nothing reads, is "".
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    attributes: Mapping[str, Any]
    name: str

    @property
    def bodies(self) -> list["Graph"]:
        return [self.attributes[key] for key in BODIES if key in self.attributes]


class Graph(NamedTuple):
    """Its nodes are in running order, and may also read the values of the graphs around it."""

    inputs: tuple[str, ...]
    nodes: tuple[Node, ...]
    outputs: tuple[str, ...]

    def all_nodes(self) -> Iterator[Node]:
        for node in self.nodes:
            yield node
            for body in node.bodies:
                yield from body.all_nodes()

    def as_setting(self) -> tuple[Any, ...]:
        def plain(attributes: Mapping[str, Any]) -> dict[str, Any]:
            return {k: v.as_setting() if k in BODIES else v for k, v in attributes.items()}

        nodes = tuple((*node[:3], plain(node.attributes), node.name) for node in self.nodes)
        return self.inputs, nodes, self.outputs


def parsed(setting: Any, outer: Collection[str], depth: int = 0) -> Graph:
    """It may be damaged. `outer` has the names of the values that it may read from outside."""
    match setting:
        case (inputs, tuple(listed), outputs) if depth <= DEEPEST and _are_names(inputs, outputs):
            known = {"", *outer, *inputs}
        case _:
            raise ArgumentError(f"{setting!r:.80} is no graph")
    nodes = tuple(_node(item, known, depth) for item in listed)
    if missing := [name for name in outputs if not name or name not in known]:
        raise ArgumentError(f"its output {missing[0]!r:.80} is missing")
    return Graph(inputs, nodes, outputs)


def _node(item: Any, known: set[str], depth: int) -> Node:
    """Adds its outputs to the values that are known."""
    match item:
        case (str(kind), inputs, outputs, dict(given), str(name)) if _are_names(inputs, outputs):
            label = f"{name!r:.80} ({kind:.80})"
        case _:
            raise ArgumentError(f"{item!r:.80} is no node")
    if missing := [value for value in inputs if value not in known]:
        raise ArgumentError(f"{label} reads {missing[0]!r:.80}, which nothing before it gives")
    if repeated := [value for value in outputs if value and value in known and not depth]:
        raise ArgumentError(f"two nodes give {repeated[0]!r:.80}")
    attributes = {
        key: parsed(value, known, depth + 1) if key in BODIES else _attribute(label, value)
        for key, value in given.items()
    }
    known.update(outputs)
    return Node(kind, inputs, outputs, attributes, name)


def _attribute(label: str, value: Any) -> Any:
    items = value if type(value) is tuple else [value]
    if not isinstance(value, np.ndarray) and any(type(x) not in (int, float, str) for x in items):
        raise ArgumentError(f"{label} takes no attribute such as {value!r:.80}")
    return value


def _are_names(*groups: Any) -> bool:
    return all(type(group) is tuple and all(type(x) is str for x in group) for group in groups)
