"""The ONNX graph under construction."""

import zlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from lamella import nn
from lamella.formats.exporting import FlatModel, entry_for
from lamella.formats.onnx.writer.precision import in_float64, is_transform
from lamella.formats.refusals import UnsupportedError
from lamella.nn.interface import SampleShape

#: `writer(graph, layer, *inputs)` gives the name of the result. `graph.call` is the call at hand.
Writer = Callable[..., str]
Writers = dict[type, Writer]
_ACTIVATIONS: dict[str | None, tuple[str, dict[str, int]]] = {
    None: ("Identity", {}),
    "softmax": ("Softmax", {"axis": 1}),
    "sigmoid": ("Sigmoid", {}),
}
# ONNX takes no integer for these, and a setting that was changed on a layer can be one.
_FLOAT_ATTRIBUTES = ("alpha", "beta", "bias", "epsilon", "gamma", "momentum")
END = np.iinfo(np.int64).max


class Graph:
    def __init__(self, flat: FlatModel, writers: Mapping[type, Writer], otherwise: Writer) -> None:
        """`otherwise` is for the layers that have no writer and are `plannable`."""
        self.flat, self._writers, self._otherwise = flat, writers, otherwise
        self.nodes: list[Any] = []
        self.initializers: list[Any] = []
        #: The name of the ONNX value of each Symbol.
        self.values: dict[nn.Symbol, str] = {}
        #: The Symbols whose values are doubles.
        self.doubles = in_float64(flat)
        self._constants: dict[Any, str] = {}
        self._taken = {*(flat.names[item] for item in flat.inputs), *flat.output_names}
        for item in flat.inputs:
            self.call: nn.Symbol = item
            name, rank = flat.names[item], len(item.shape)
            self.values[item] = self.channels_first(name, rank) if item.channels_last else name

    @property
    def shape(self) -> SampleShape:
        """A sample of the first input of the call at hand."""
        return self.call.parents[0].shape

    def write(self, calls: Sequence[nn.Symbol]) -> None:
        for call in calls:
            self.call, self.values[call] = call, ""
            with self.flat.writing(call):
                inputs = [self._as_input(parent) for parent in call.parents]
                self.values[call] = self._writer_of(call.layer)(self, call.layer, *inputs)

    def _writer_of(self, layer: nn.Layer) -> Writer:
        try:
            return entry_for(layer, self._writers)
        except UnsupportedError:
            if all(part.plannable for _, part in layer.walk()):
                return self._otherwise
            raise

    def type_of(self, symbol: nn.Symbol) -> int:
        return int(TensorProto.DOUBLE if symbol in self.doubles else TensorProto.FLOAT)

    def _as_input(self, parent: nn.Symbol) -> str:
        """Its value in the type of the call at hand. A transform takes either."""
        x, wanted = self.values[parent], self.type_of(self.call)
        fits = self.type_of(parent) == wanted or is_transform(self.call)
        return x if fits else self.op("Cast", x, to=wanted)

    def op(self, kind: str, *inputs: Any, **attributes: Any) -> str:
        """Adds a node. Numbers and arrays among its inputs become constants."""
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        name = self._new_name(kind)
        attributes |= {
            key: float(attributes[key]) for key in _FLOAT_ATTRIBUTES if key in attributes
        }
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def constant(self, values: Any, dtype: Any = None) -> str:
        """Unless told, whole numbers become int64 and the others float32."""
        array = np.asarray(values)
        kinds = {"b": np.bool_, "f": np.float32}
        array = array.astype(dtype or kinds.get(array.dtype.kind, np.int64))
        return self._initializer((array.dtype, array.shape, array.tobytes()), "constant", array)

    def weight(self, layer: nn.Layer, label: str, values: Any = None) -> str:
        """An attribute of a layer, or what was made of it. Uses of one Variable share it."""
        given = getattr(layer, label) if values is None else values
        if given is None:
            return ""
        array = np.asarray(given, np.float32)
        source = getattr(layer, "weight" if label == "transposed" else label, layer)
        # Tied layers can lay one Variable out in different ways.
        key = (id(source), label, array.shape, zlib.crc32(np.ascontiguousarray(array).data))
        return self._initializer(key, label, array)

    def transpose(self, x: str, order: Sequence[int]) -> str:
        return x if list(order) == sorted(order) else self.op("Transpose", x, perm=list(order))

    def channels_first(self, x: str, rank: int) -> str:
        """`rank` is that of a sample."""
        return self.transpose(x, [0, rank, *range(1, rank)])

    def channels_last(self, x: str, rank: int) -> str:
        return self.transpose(x, [0, *range(2, rank + 1), 1])

    def slice(self, x: str, axis: int, start: int, stop: int, step: int = 1) -> str:
        return self.op("Slice", x, [start], [stop], [axis], [step])

    def finished(self, name: str) -> Any:
        flat = self.flat
        inputs = [
            _value_info(flat.names[item], item.data_shape, self.type_of(item))
            for item in flat.inputs
        ]
        outputs = []
        for call, label, activation in flat.named_outputs():
            label = f"{label}:output" if any(item.name == label for item in inputs) else label
            kind, attributes = _ACTIVATIONS[activation]
            node = helper.make_node(kind, [self.values[call]], [label], label, **attributes)
            self.nodes.append(node)
            outputs.append(_value_info(label, call.shape, self.type_of(call)))
        return helper.make_graph(self.nodes, name, inputs, outputs, self.initializers)

    def _initializer(self, key: Any, label: str, array: Any) -> str:
        if key not in self._constants:
            self._constants[key] = self._new_name(label)
            self.initializers.append(numpy_helper.from_array(array, self._constants[key]))
        return self._constants[key]

    def _new_name(self, label: str) -> str:
        name = f"{self.flat.names[self.call]}/{label}"
        while name in self._taken:
            name = f"{name}_{len(self._taken)}"
        self._taken.add(name)
        return name


def _value_info(name: str, shape: SampleShape, code: int) -> Any:
    extents = [f"{name}_length_{axis}" if n is None else n for axis, n in enumerate(shape, 1)]
    return helper.make_tensor_value_info(name, code, ["batch", *extents])
