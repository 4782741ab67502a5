"""One node of a file: its attributes, and the values of its inputs."""

import copy
import graphlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from onnx import AttributeProto, helper

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.notices import abridged
from lamella.formats import limits
from lamella.formats.onnx.reader.arrays import ArrayReader
from lamella.formats.onnx.reader.sizes import Varying
from lamella.formats.refusals import UnsupportedError, needs_fixed_lengths


@dataclass(frozen=True)
class Missing:
    """A result that no layer gives. It is an error only if something reads it."""

    what: str


class Operation:
    def __init__(self, proto: Any, inputs: Sequence[Any], opset: int, reader: ArrayReader) -> None:
        self.proto, self.kind, self.opset, self._reader = proto, kind_of(proto), opset, reader
        self.inputs = list(inputs[: len(proto.input)])
        #: The values of the outer graph that its own graphs read.
        self.captured = dict(zip(captured_names(proto), inputs[len(proto.input) :], strict=False))
        self._attributes = {item.name: item for item in proto.attribute}
        self._unread = set(self._attributes)

    def input(self, position: int) -> Any:
        return self.inputs[position] if position < len(self.inputs) else None

    def with_inputs(self, inputs: Iterable[Any]) -> "Operation":
        other = copy.copy(self)
        other.inputs = list(inputs)
        return other

    def get(self, name: str, default: Any = None) -> Any:
        """An attribute."""
        self._unread.discard(name)
        if name not in self._attributes:
            return default
        attribute = self._attributes[name]
        value = helper.get_attribute_value(attribute)
        if attribute.type == AttributeProto.TENSOR:
            return self._reader.read(value)
        return [*map(_plain, value)] if isinstance(value, list) else _plain(value)

    def choice(self, name: str, *allowed: Any) -> Any:
        """An attribute that must have one of these values. The first is its default."""
        if (value := self.get(name, allowed[0])) not in allowed:
            raise UnsupportedError(f"{name}={value!r} is not supported")
        return value

    def skip(self, *names: str) -> None:
        self._unread.difference_update(names)

    def check_all_read(self) -> None:
        if self._unread:
            raise UnsupportedError(f"the attribute {min(self._unread)} is not supported")

    def argument(self, position: int, name: str, default: Any = None) -> Any:
        """What is an input in newer versions of ONNX, and was an attribute before."""
        given = self.input(position)
        return self.get(name, default) if given is None else given

    def constant(self, position: int, name: str, default: Any = None) -> Any:
        """An argument that must be known when the file is read, as an array."""
        value = self.argument(position, name, default)
        if isinstance(value, Varying):
            raise needs_fixed_lengths(f"its {name} depends on a free size")
        if not isinstance(value, np.ndarray | list | int | float | None):
            raise FormatError(f"its {name} must be a constant, but depends on the model's input")
        return None if value is None else np.asarray(value)

    def weight(self, position: int, name: str) -> Buffer:
        if (value := self.constant(position, name)) is None:
            raise FormatError(f"it has no {name}")
        return np.asarray(value)

    def axes(self, position: int, rank: int, name: str = "axes") -> tuple[int, ...] | None:
        given = self.constant(position, name)
        if given is None:
            return None
        limits.check_count("axes", given.size, limits.MAX_AXES)
        return checks.axes(given.reshape(-1).tolist(), rank)

    def axis(self, default: int, rank: int) -> int:
        return checks.axis(self.get("axis", default), rank)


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
