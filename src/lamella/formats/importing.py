"""What all readers share: from named nodes and a table of converters to a model."""

import inspect
import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import Shape
from lamella.core.errors import FileError, FormatError, LamellaError, MissingExtraError
from lamella.core.notices import printable_lines
from lamella.formats import limits
from lamella.formats.refusals import Refusals, UnsupportedError
from lamella.nn.interface import ordered_calls, weights_vetted

#: Heads the list of all that was refused.
UNREADABLE = "these layers cannot be read"
# Beside its stored weights, a layer may make a bias or statistics that the file leaves out.
_ALLOWANCE_PER_STORED_WEIGHT = 8


@dataclass(frozen=True)
class Node:
    """One layer of a file. `inputs` name model inputs, or what earlier nodes give."""

    name: str
    #: The key of its converter: the file's own word for this type of layer.
    kind: str
    inputs: Sequence[str]
    #: Whatever the parser hands to the converter.
    spec: Any = None
    #: What it gives, where that does not go by its own name. Several are returned as a sequence.
    outputs: Sequence[str] = ()


#: `converter(builder, node, *inputs)` gives the node's Symbol.
Converter = Callable[..., Any]


class Builder:
    """Runs the converters, which add layers through it."""

    def __init__(self, inputs: Mapping[str, Any]) -> None:
        #: What each name stands for so far.
        self.values: dict[str, Any] = dict(inputs)
        self._refusals = Refusals()
        self._names: set[str] = set()
        self._unstored = 0
        self._node = Node("", "", ())
        self._added: list[nn.Layer] = []

    def add(self, layer: nn.Layer, *parents: nn.Symbol, **weights: Any) -> nn.Symbol:
        """Calls `layer`, and sets its Variables by name: `add(layer, x, weight=w, bias=b)`.

        None is skipped. Shapes must be exact, and are compared before much memory is taken.
        """
        arrays = {key: np.asarray(item) for key, item in weights.items() if item is not None}
        stored = sum(array.size for array in arrays.values())

        def check_size(shape: Shape) -> None:
            size = math.prod(shape)
            self._unstored += 0 if arrays else size
            if arrays and size > _ALLOWANCE_PER_STORED_WEIGHT * stored:
                raise FormatError(f"it needs weights {shape}, but the file has {stored} numbers")
            if self._unstored > (most := limits.MAX_UNSTORED_WEIGHTS):
                raise FormatError(f"weights {shape} pass the limit of {most:,}")

        with weights_vetted(check_size):
            symbol = layer.connect(*parents)
        limits.check_shape("a sample of its result", symbol.shape)
        variables = layer.variables() if arrays else {}
        for key, array in arrays.items():
            if array.shape != variables[key].shape:
                raise FormatError(
                    f"its {key} must have shape {variables[key].shape}, "
                    f"but the file has {array.shape}"
                )
            variables[key].assign(array)
        self._added.append(layer)
        return symbol

    def refuse(self, reason: str | LamellaError) -> None:
        """Like raising `UnsupportedError`, for a converter that can still give the right shape."""
        self._refusals.add(self._node.name, self._node.kind, reason)

    def convert(
        self,
        nodes: Sequence[Node],
        converters: Mapping[str, Converter],
        most: int = limits.MAX_LAYERS,
    ) -> None:
        """Converts nodes that are in running order. One error names all that cannot be."""
        limits.check_count("layers", len(nodes), most)
        for item in self.values.values():
            if isinstance(item, nn.Input):
                limits.check_shape("a sample of its input", item.shape)
        unreliable: set[str] = set()  # The values that follow from a refused layer.
        for node in nodes:
            outputs = node.outputs or [node.name]
            if missing := [name for name in node.inputs if name not in self.values]:
                raise FormatError(
                    f"{node.name!r} ({node.kind}) reads {missing[0]!r}, which nothing before it "
                    "gives: a layer is missing, or the graph has a cycle"
                )
            if repeated := [name for name in outputs if name in self.values]:
                raise FormatError(f"two layers give {repeated[0]!r}")
            inputs = [self.values[name] for name in node.inputs]
            after_refusal = not unreliable.isdisjoint(node.inputs)
            results = self._convert(node, converters.get(node.kind), inputs, after_refusal)
            if results is None or after_refusal:
                unreliable.update(outputs)
            # The input stands in for a refused layer, so that those after it are looked at too.
            results = results or [inputs[0] if inputs else None] * len(outputs)
            self.values.update(zip(outputs, results, strict=False))
        self._refusals.raise_if_any(UNREADABLE, FormatError)

    def model(self, inputs: Mapping[str, nn.Input], outputs: Mapping[str, nn.Symbol]) -> nn.Model:
        """The model, whose final softmax or sigmoid has become its output activation."""
        if not inputs or not outputs:
            raise FormatError(f"it has no {'output' if inputs else 'input'}")
        ends, activations = zip(*map(_without_activation, outputs.values()), strict=True)
        symbols = list(ends)
        named: dict[Any, str] = {item: name for name, item in inputs.items()}
        if len(outputs) > 1:
            # Results go by layer name, so each output's last layer takes the name that it had.
            for position, (name, symbol) in enumerate(zip(outputs, ends, strict=True)):
                if symbol.layer is None or symbol.layer in named:
                    symbols[position] = nn.Identity().connect(symbol)
                named[symbols[position].layer] = name
        others = [call.layer for call in ordered_calls(list(inputs.values()), symbols)]
        named |= {layer: layer.name for layer in others if layer.name and layer not in named}
        self._names.clear()
        for item, name in named.items():
            item.name = self._free_name(name)
        model = nn.Model(list(inputs.values()), symbols)
        if any(activations):
            by_output = dict(zip(model.graph.output_names, activations, strict=True))
            model.output_activation = by_output if len(outputs) > 1 else activations[0]
        return model

    def _convert(
        self, node: Node, converter: Converter | None, inputs: list[Any], after_refusal: bool
    ) -> list[Any] | None:
        self._node, self._added = node, []
        try:
            if converter is None:
                raise UnsupportedError("this type is not supported")
            result = converter(self, node, *inputs)
        except (FileError, MissingExtraError, Warning):
            raise
        except Exception as error:
            # After a stand-in, shapes mean nothing, and so neither do errors about them.
            if isinstance(error, UnsupportedError) or not after_refusal:
                malformed = f"it is malformed ({error!r})"
                self.refuse(error if isinstance(error, LamellaError) else malformed)
            return None
        # The layer with the weights is the one that users will look for under this name.
        unnamed = [layer for layer in self._added if layer.name is None]
        if chosen := [layer for layer in unnamed if layer.parameters()][:1] or unnamed[-1:]:
            chosen[0].name = self._free_name(node.name)
        return list(result) if len(node.outputs) > 1 else [result]

    def _free_name(self, name: str) -> str:
        chosen = name.replace(".", "_") or "unnamed"
        while chosen in self._names:
            chosen = f"{chosen}_{len(self._names)}"
        self._names.add(chosen)
        return chosen


def _without_activation(symbol: nn.Symbol) -> tuple[nn.Symbol, str | None]:
    if isinstance(symbol.layer, nn.Sigmoid):
        return symbol.parents[0], "sigmoid"
    if isinstance(symbol.layer, nn.Softmax) and symbol.layer.axis in (1, -len(symbol.shape)):
        return symbol.parents[0], "softmax"
    return symbol, None


def warn(message: str) -> None:
    """It points at the call of `load` or `save`, however deep a format has gone since.

    Python shows a warning once for each place, so one that pointed in here would be shown for
    the first file alone.
    """
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("lamella.formats"):
        frame, level = frame.f_back, level + 1
    warnings.warn(printable_lines(message), stacklevel=level)
