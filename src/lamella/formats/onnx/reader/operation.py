"""One node of a file: its attributes, and the values of its inputs."""

import graphlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from lamella.core.errors import FormatError
from lamella.core.notices import abridged
from lamella.formats.onnx.reader.arrays import ArrayReader
from lamella.formats.onnx.reader.sizes import Varying
from lamella.formats.refusals import needs_fixed_lengths
from lamella.onnx import operation


@dataclass(frozen=True)
class Missing:
    """A result that no layer gives. It is an error only if something reads it."""

    what: str


class Operation(operation.Operation):
    def __init__(self, proto: Any, inputs: Sequence[Any], opset: int, reader: ArrayReader) -> None:
        attributes, count = {item.name: item for item in proto.attribute}, len(proto.input)
        super().__init__(kind_of(proto), inputs[:count], attributes, len(proto.output), opset)
        self.proto, self._reader = proto, reader
        #: The values of the outer graph that its own graphs read.
        self.captured = dict(zip(captured_names(proto), inputs[count:], strict=False))

    def _decoded(self, attribute: Any) -> Any:
        return attribute_value(attribute, self._reader)

    def _as_constant(self, value: Any, name: str) -> Any:
        if isinstance(value, Varying):
            raise needs_fixed_lengths(f"its {name} depends on a free size")
        return super()._as_constant(value, name)


def attribute_value(attribute: Any, reader: ArrayReader) -> Any:
    value = helper.get_attribute_value(attribute)
    if attribute.type == AttributeProto.TENSOR:
        return reader.read(value)
    return [*map(_plain, value)] if isinstance(value, list) else _plain(value)


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    # The shortest decimal that is this float32: 0.9, and not 0.8999999761581421.
    return float(str(np.float32(value))) if isinstance(value, float) else value


def kind_of(proto: Any) -> str:
    return str(
        proto.op_type if proto.domain in ("", "ai.onnx") else f"{proto.domain}.{proto.op_type}"
    )


def captured_names(proto: Any) -> list[str]:
    found: dict[str, None] = {}
    for graph in graphs_of(proto):
        inner = {"", *(item.name for item in (*graph.input, *graph.initializer))}
        inner.update(name for node in graph.node for name in node.output)
        read = [name for node in graph.node for name in (*node.input, *captured_names(node))]
        read += [item.name for item in graph.output]
        found.update(dict.fromkeys(name for name in read if name not in inner))
    return list(found)


def in_running_order(graph: Any) -> list[Any]:
    """Its nodes. ONNX asks for this order, but runtimes do not, and some exporters ignore it."""
    nodes = list(graph.node)
    makers = {name: at for at, node in enumerate(nodes) for name in node.output if name}
    parents = {
        at: [makers[name] for name in (*node.input, *captured_names(node)) if name in makers]
        for at, node in enumerate(nodes)
    }
    if all(parent < at for at, found in parents.items() for parent in found):
        return nodes
    try:
        return [nodes[at] for at in graphlib.TopologicalSorter(parents).static_order()]
    except graphlib.CycleError as error:
        names = [repr(nodes[at].name or max(nodes[at].output)) for at in error.args[1]]
        raise FormatError(f"its nodes form a cycle: {abridged(names, 10, ' -> ')}") from None


def graphs_of(proto: Any) -> Iterator[Any]:
    return (item.g for item in proto.attribute if item.type == AttributeProto.GRAPH)
