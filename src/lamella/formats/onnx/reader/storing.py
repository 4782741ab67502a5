"""A file's graph as plain data, with its stored arrays sorted into weights and constants."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from onnx import AttributeProto

from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import FormatError
from lamella.formats.onnx.reader.arrays import ArrayReader
from lamella.formats.onnx.reader.operation import (
    Operation,
    attribute_value,
    captured_names,
    graphs_of,
    in_running_order,
    kind_of,
)
from lamella.formats.onnx.reader.sharing import WeightSharing
from lamella.onnx.folding import FOLDS
from lamella.onnx.graph import BODIES, Graph, Node

#: The inputs that are a layer's weights, whatever they hold.
_WEIGHTS: dict[str, Sequence[int]] = {
    **dict.fromkeys(("Conv", "ConvTranspose", "BatchNormalization", "GroupNormalization"), (1, 2)),
    **dict.fromkeys(("InstanceNormalization", "LayerNormalization"), (1, 2)),
    **dict.fromkeys(("RNN", "LSTM", "GRU"), (1, 2, 3, 7)),
    **dict.fromkeys(("PRelu", "RMSNormalization"), (1,)),
    "Gemm": (0, 1, 2),
    "MatMul": (0, 1),
}
_STATISTICS = (3, 4)
#: For the operators through which a gradient does not reach all inputs, those that it reaches.
_REACHED: dict[str, Sequence[int]] = {
    **dict.fromkeys(("CastLike", "Clip", "Dropout", "Mod", "Pad"), (0,)),
    **dict.fromkeys(("Resize", "RotaryEmbedding", "Upsample"), (0,)),
    **dict.fromkeys(("ArgMax", "ArgMin", "Ceil", "EyeLike", "Floor", "Hardmax", "OneHot"), ()),
    **dict.fromkeys(("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"), ()),
    **dict.fromkeys(("IsInf", "IsNaN", "NonZero", "Range", "Round", "Shape", "Sign", "Size"), ()),
}
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "Pow", "Sum", "Max", "Min")
_FLOAT_CODES = (1, 10, 11, 16)
#: Numbers so large hide scores from a softmax.
_HIDING = 1e4


class Storing:
    """`dtype` is the type of the weights."""

    def __init__(self, proto: Any, opset: int, reader: ArrayReader, dtype: DType) -> None:
        self._opset, self._reader, self._dtype = opset, reader, dtype
        self._sharing, self._taken = WeightSharing(proto), _computed_names(proto.graph)
        self.weights: dict[str, Buffer] = {}
        #: Batch norms keep these up to date, but no optimizer does.
        self.statistics: dict[str, Buffer] = {}
        self.constants: dict[str, Buffer] = {}
        self._names: dict[tuple[int, int], str] = {}
        #: The values that depend on weights, and those that depend on nothing but stored arrays.
        self._learned: set[str] = set()
        self._stored: set[str] = set()
        #: The arrays of Constant nodes, by their ids.
        self._written: dict[int, Buffer] = {}

    def graph(self, proto: Any, inputs: Iterable[str], arrays: Mapping[str, Buffer]) -> Graph:
        """`arrays` are the stored ones that it can read. Nodes that nothing needs are left out."""
        outputs = [item.name for item in proto.output]
        needed, read, reached = _needed(in_running_order(proto), outputs)
        known, nodes = dict(arrays), []
        for node in needed:
            kind, name = kind_of(node), node.output[0]
            if kind == "Constant":
                known[name] = FOLDS[kind](Operation(node, [], self._opset, self._reader))
                self._written[id(known[name])] = known[name]
            elif kind == "Identity" and node.input[0] in known:
                known[name] = known[node.input[0]].view()  # It may stand for another weight.
                if id(known[node.input[0]]) in self._written:
                    self._written[id(known[name])] = known[name]
            else:
                nodes.append(self._node(node, known, read, not reached.isdisjoint(node.output)))
        ends = [self._name(x, known[x], self.constants) if x in known else x for x in outputs]
        return Graph(tuple(inputs), tuple(nodes), tuple(ends))

    def _node(self, node: Any, known: Mapping[str, Buffer], read: set[str], reached: bool) -> Node:
        kind, inputs = kind_of(node), list(node.input)
        arrays = self._sharing.separated(node, [known.get(name) for name in inputs])
        for slot, name in enumerate(node.input):
            if name not in known:
                continue
            home = self.constants
            if arrays[slot].dtype == self._dtype:
                if kind == "BatchNormalization" and slot in _STATISTICS:
                    home = self.statistics
                elif reached and self._is_weight(node, slot, known):
                    home = self.weights
            inputs[slot] = self._name(
                name, known[name] if home is self.constants else arrays[slot], home
            )
        attributes = {item.name: self._attribute(item, known) for item in node.attribute}
        if kind not in ("Shape", "Size") and (
            any(x in self._learned or x in self.weights for x in inputs)
            or {*BODIES} & {*attributes}
        ):
            self._learned.update(filter(None, node.output))
        if all(not x or x in known or x in self._stored for x in node.input):
            self._stored.update(node.output)
        outputs = tuple(name if name in read else "" for name in node.output)
        return Node(kind, tuple(inputs), outputs, attributes, node.name or max(node.output))

    def _is_weight(self, node: Any, slot: int, known: Mapping[str, Buffer]) -> bool:
        kind, name = node.op_type, node.input[slot]
        array, others = known[name], [x for n, x in enumerate(node.input) if n != slot]
        if not array.size:
            return False
        # Exporters make up names of another form for plain numbers, and for a norm's idle weights.
        is_named = ("." in name and "/" not in name) or "bias" in name.lower()
        is_written, low, high = id(array) in self._written, array.min(), array.max()
        if slot in _WEIGHTS.get(kind, ()):
            is_made_up = is_written or (kind == "InstanceNormalization" and not is_named)
            return not (is_made_up and low == high)
        if is_written or slot not in _reached_slots(node) or not -_HIDING < low <= high < _HIDING:
            return False
        if kind in _ARITHMETIC and not any(
            x in self._learned or x in self._stored or x in known for x in others
        ):
            return False  # It scales or shifts the raw input.
        if array.size == 1:
            return is_named
        if low < high and _is_table_of_positions(kind, array.flat[0], low, high):
            return False
        is_mask = (low, high) == (0, 1) and ((array == 0) | (array == 1)).all()
        return not (is_mask or (kind, slot) in (("Div", 1), ("Pow", 1)))

    def _name(self, wanted: str, array: Buffer, home: dict[str, Buffer]) -> str:
        """One stored array may be several weights, and a constant too."""
        if (key := (id(array), id(home))) not in self._names:
            name = wanted
            while name in self._taken:
                name = f"{name}_{len(self._taken)}"
            self._taken.add(name)
            self._names[key], home[name] = name, array
        return self._names[key]

    def _attribute(self, attribute: Any, known: Mapping[str, Buffer]) -> Any:
        value = attribute_value(attribute, self._reader)
        if (attribute.type == AttributeProto.GRAPH) != (attribute.name in BODIES):
            raise FormatError(f"the attribute {attribute.name:.80} is not supported")
        if attribute.name not in BODIES:
            return tuple(value) if isinstance(value, list) else value
        inputs = [item.name for item in value.input]
        own = {*inputs, *(name for node in value.node for name in node.output)}
        outer = {name: known[name] for name in _read_names(value) - own if name in known}
        self._learned.update(inputs)
        inner = {item.name: self._reader.read(item) for item in value.initializer}
        return self.graph(value, inputs, outer | inner)


def _is_table_of_positions(kind: str, first: float, low: float, high: float) -> bool:
    """Angles, or their sines and cosines, as in a rotary embedding. Position 0 gives them away."""
    if kind in ("Sin", "Cos"):
        return first == 0
    # An embedding's row for padding is 0 too. And sin(1) is 0.84.
    return first in ((1,) if kind == "Gather" else (0, 1)) and low >= -1 and 0.8 < high <= 1


def _reached_slots(node: Any) -> Sequence[int]:
    if node.op_type == "Cast":
        return [0] * any(item.name == "to" and item.i in _FLOAT_CODES for item in node.attribute)
    return _REACHED.get(node.op_type, range(len(node.input)))


def _needed(nodes: Sequence[Any], outputs: Iterable[str]) -> tuple[list[Any], set[str], set[str]]:
    """The nodes that lead to the outputs, all that is read, and all that a gradient reaches."""
    needed, read, reached = [], {*outputs}, {*outputs}
    for node in reversed(nodes):
        if not read.isdisjoint(filter(None, node.output)):
            needed.append(node)
            read.update(node.input, captured := captured_names(node))
            if not reached.isdisjoint(filter(None, node.output)):
                slots = _reached_slots(node)
                reached.update((x for n, x in enumerate(node.input) if n in slots), captured)
    return needed[::-1], read, reached


def _read_names(graph: Any) -> set[str]:
    read = {name for node in graph.node for name in (*node.input, *captured_names(node))}
    return read | {item.name for item in graph.output}


def _computed_names(graph: Any) -> set[str]:
    """Those of the values that are no stored arrays, here and in inner graphs."""
    stored = {item.name for item in graph.initializer}
    names = {"", *(item.name for item in graph.input if item.name not in stored)}
    for node in graph.node:
        if node.op_type == "Constant" or (node.op_type == "Identity" and {*node.input} <= stored):
            stored.update(node.output)
        else:
            names.update(node.output)
        for inner in graphs_of(node):
            names |= _computed_names(inner)
    return names
