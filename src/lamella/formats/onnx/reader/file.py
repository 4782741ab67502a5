"""A parsed file, which can be converted several times, each on other assumptions."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import Any

import onnx
from google.protobuf.message import DecodeError

from lamella import nn
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.catalog import Classes
from lamella.formats.importing import UNREADABLE, Node
from lamella.formats.onnx import conventions, description
from lamella.formats.onnx.reader import recurrent
from lamella.formats.onnx.reader.arrays import ArrayReader
from lamella.formats.onnx.reader.inputs import Inputs, has_channels_last
from lamella.formats.onnx.reader.net import Net, Unresolved
from lamella.formats.onnx.reader.nodes import CONVERTERS, needed_nodes
from lamella.formats.onnx.reader.operation import Missing, graphs_of
from lamella.formats.onnx.reader.sharing import WeightSharing
from lamella.formats.onnx.reader.simplifying import simplified
from lamella.formats.onnx.reader.sizes import Size
from lamella.formats.onnx.reader.tensors import Tensor, has_batch, without_batch
from lamella.formats.refusals import Refusals
from lamella.nn.interface import ordered_calls
from lamella.onnx.folding import Budget

_OLDEST_OPSET = 7
_FIRST_WITH_OPSETS = 3
_DEEPEST_GRAPH = 8
# Most of a file's nodes can be constants and arithmetic on shapes.
_MOST_NODES = 10 * limits.MAX_LAYERS


class File:
    def __init__(self, path: Path, batch_axis: int | None, thorough: bool) -> None:
        """If `thorough`, a failure to make layers names all that is in the way, at more cost."""
        self._thorough = thorough
        content = limits.read_model(path)
        try:
            self.proto = onnx.ModelProto.FromString(content)
        except DecodeError:
            raise FormatError("it is an ONNX file that is truncated or damaged") from None
        graph = self._graph = self.proto.graph
        versions = [
            item.version for item in self.proto.opset_import if item.domain in ("", "ai.onnx")
        ]
        if not versions and graph.output and self.proto.ir_version < _FIRST_WITH_OPSETS:
            versions = [1]
        elif not versions and self.proto.opset_import:  # Its nodes will be refused by name.
            versions = [_OLDEST_OPSET]
        if not versions or not graph.output:
            raise FormatError("it is truncated or damaged: it has no graph, or no operator set")
        if graph.sparse_initializer:
            raise FormatError("it holds sparse arrays, which are not supported; store them dense")
        self.opset, self.batch_axis = versions[0], batch_axis
        if self.opset < _OLDEST_OPSET:
            raise FormatError(
                f"it uses operator set {self.opset}, and the oldest that is read is "
                f"{_OLDEST_OPSET}; onnx.version_converter brings it up to date"
            )
        limits.check_count("nodes", _count_nodes(graph, 0), _MOST_NODES)
        limits.check_count("arrays", len(graph.initializer), limits.MAX_LAYERS)
        limits.check_count("inputs", len(graph.input), limits.MAX_LAYERS)
        limits.check_count("outputs", len(graph.output), limits.MAX_LAYERS)
        self._folder, reader = path.parent, ArrayReader(path.parent)
        self.arrays = {item.name: reader.read(item) for item in graph.initializer}
        self.stored_numbers = len(content) + sum(array.size for array in self.arrays.values())
        _drop_outdated_marks(graph, self.arrays)
        self._nodes = needed_nodes(graph)
        self.all_inputs = free = [item for item in graph.input if item.name not in self.arrays]
        self.lengths = _length_inputs({item.name for item in free}, self._nodes)
        self.inputs = [item for item in free if item.name not in self.lengths]

    def array_reader(self) -> ArrayReader:
        return ArrayReader(self._folder)

    def has_only_layers(self) -> bool:
        """Whether there is a reader of layers for each kind of node in it."""
        return all(node.kind in CONVERTERS for node in self._nodes)

    def described_model(self, classes: Classes) -> nn.Model | None:
        """The model that Lamella wrote it from, or None. See `description.model_in`."""
        return description.model_in(self.proto, self.arrays, classes)

    def metadata(self, key: str) -> Any:
        entries = {item.key: item.value for item in self.proto.metadata_props}
        try:
            return limits.parse_json(key, entries[key].encode())
        except (KeyError, FormatError):  # Other programs may use the key in their own way.
            return None

    def model(self, declared: Inputs, lengths: Mapping[str, list[Size]]) -> nn.Model:
        net, given, ends = self._converted(declared, lengths, ())
        channels = net.first_channels
        if moved := [name for name, x in given.items() if has_channels_last(x, channels)]:
            net, given, ends = self._converted(declared, lengths, moved)
        starts: dict[str, Any] = {name: x.symbol for name, x in given.items()}
        outputs = simplified(list(starts.values()), list(ends.values()))
        refusals = Refusals()
        for call in ordered_calls(list(starts.values()), outputs):
            if isinstance(call.layer, Unresolved):
                refusals.add(call.layer.node, call.layer.kind, call.layer.reason)
        refusals.raise_if_any(UNREADABLE, FormatError)
        model = net.model(starts, dict(zip(ends, outputs, strict=True)))
        return model.astype(FLOAT64) if net.dtype == FLOAT64 else model

    def _converted(
        self, declared: Inputs, lengths: Mapping[str, list[Size]], channels_last: Collection[str]
    ) -> tuple[Net, dict[str, Tensor], dict[str, nn.Symbol]]:
        recurs = any(node.kind in (*recurrent.LAYERS, "Loop") for node in self._nodes)
        starts = {
            name: item.tensor(lengths[name], name in channels_last, recurs)
            for name, item in declared.items()
        }
        values = {
            "": None,
            **self.arrays,
            **dict.fromkeys(self.lengths, recurrent.LENGTHS),
            **starts,
        }
        reader, budget = self.array_reader(), Budget(self.stored_numbers)
        net = Net(values, self.opset, reader, budget, WeightSharing(self.proto), self._thorough)
        if any(item.code == onnx.TensorProto.DOUBLE for item in declared.values()):
            net.dtype = FLOAT64
        net.convert(self._nodes, CONVERTERS, most=_MOST_NODES)
        ends = {item.name: self._output(net, item.name) for item in self._graph.output}
        return net, starts, ends

    def _output(self, net: Net, name: str) -> nn.Symbol:
        """The output with its batch first, and with a final activation still last."""
        y = net.values.get(name)
        if not isinstance(y, Tensor):
            what = f"is {y.what}, which no layer gives" if isinstance(y, Missing) else "is constant"
            raise FormatError(f"its output {name!r} {'is missing' if y is None else what}")
        batch = [axis for axis, group in enumerate(y.axes) if has_batch(group)]
        if not batch and self.batch_axis is not None:  # It has size 1.
            batch = [n for n in (self.batch_axis, 0, 1, 2) if y.axes[n : n + 1] == ((),)][:1]
        if any(without_batch(y.axes[axis]) for axis in batch):
            raise FormatError(f"its output {name!r} has several rows for each sample")
        layout = [group for axis, group in enumerate(y.axes) if axis not in batch]
        layer = y.symbol.layer
        last: nn.Layer | None = None
        if isinstance(layer, nn.Sigmoid):
            last = nn.Sigmoid()
        elif isinstance(layer, nn.Softmax) and layout[:1] == [y.layout[layer.axis - 1]]:
            last = nn.Softmax()
        symbol = net.laid_out(replace(y, symbol=y.symbol.parents[0]) if last else y, layout).symbol
        symbol = symbol if layout else net.add(nn.Reshape(()), symbol)
        return net.add(last, symbol) if last else symbol


def _drop_outdated_marks(graph: Any, arrays: Mapping[str, Buffer]) -> None:
    """A transform whose numbers someone has changed is read from its nodes."""
    checksum = cache(lambda name: conventions.checksum_of(arrays[name]))
    for node in graph.node:
        if node.doc_string.startswith(conventions.TRANSFORM_MARK):
            stored = conventions.parse_transform(node.doc_string).get("checksums", {})
            if any(name in arrays and checksum(name) != x for name, x in stored.items()):
                node.doc_string = ""


def _count_nodes(graph: Any, depth: int) -> int:
    limits.check_count("graphs inside each other", depth, _DEEPEST_GRAPH)
    if len(graph.node) > _MOST_NODES:
        return len(graph.node)
    inner = (inner for node in graph.node for inner in graphs_of(node))
    return len(graph.node) + sum(_count_nodes(item, depth + 1) for item in inner)


def _length_inputs(names: set[str], nodes: list[Node]) -> set[str]:
    """The inputs that recurrent layers read as the lengths of their sequences."""
    casts = {
        node.outputs[0]: node.inputs[0] for node in nodes if node.kind == "Cast" and node.inputs
    }
    position = slice(recurrent.LENGTHS_POSITION, recurrent.LENGTHS_POSITION + 1)
    read = {
        name for node in nodes if node.kind in recurrent.LAYERS for name in node.inputs[position]
    }
    for _ in range(2):
        read |= {casts[name] for name in read & casts.keys()}
    return names & read
