"""For formats that hold layers: a model as one flat list of calls, and a table of writers."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from lamella import nn
from lamella.core.errors import ArgumentError, StateError
from lamella.formats.refusals import Refusals, UnsupportedError
from lamella.nn.interface import Scaling, Transform, is_built_in

Entry = TypeVar("Entry")
# This many spreads from zero, rounding to float32 moves a value by a thousandth of a spread.
_LARGEST_OFFSET = 2**14


class FlatModel:
    """A model with its nested models opened up.

    Each call is a Symbol, with `layer`, `parents`, `shape` and `type`. A shared layer has several.
    """

    def __init__(self, model: nn.Model, target: str) -> None:
        graph = model.graph
        self.inputs: list[nn.Input] = graph.inputs
        #: In running order.
        self.calls: list[nn.Symbol] = []
        #: A unique name for each input and call: "block.conv_1", and "conv_1:2" for a second call.
        self.names: dict[nn.Symbol, str] = dict(zip(self.inputs, graph.input_names, strict=True))
        self.output_names: list[str] = graph.output_names
        #: What `predict` applies to each output: None, "softmax" (on axis 1) or "sigmoid".
        self.activations = model.activation_names()
        self._target, self._refusals = target, Refusals()
        self._taken = set(graph.input_names)
        if not _is_plain(model):
            self._refusals.add(model.name or "model", type(model).__name__, _OWN_CODE)
        self.outputs: list[nn.Symbol] = self._open(model, self.inputs, "")

    def named_outputs(self) -> Iterator[tuple[nn.Symbol, str, str | None]]:
        """Each output, with its name and its activation."""
        return zip(self.outputs, self.output_names, self.activations, strict=True)

    def refuse(self, call: nn.Symbol, reason: str) -> None:
        """Notes that the target cannot express this call or input. `finish` raises."""
        self._refusals.add(self.names[call], type(call.layer or call).__name__, reason)

    @contextmanager
    def writing(self, call: nn.Symbol) -> Iterator[None]:
        """Notes an `UnsupportedError` from within against this call, and goes on."""
        try:
            yield
        except UnsupportedError as error:
            self.refuse(call, str(error))

    def write(self, writers: Mapping[type, Callable[..., Any]], *context: Any) -> None:
        """Runs `writer(*context, call)` for each call in turn, and then `finish`."""
        for call in self.calls:
            with self.writing(call):
                entry_for(call.layer, writers)(*context, call)
        self.finish()

    def finish(self) -> None:
        """Raises one error that names all that was refused."""
        self._refusals.raise_if_any(f"{self._target} cannot express these layers", ArgumentError)

    def _open(self, model: nn.Model, inputs: Sequence[nn.Symbol], prefix: str) -> list[nn.Symbol]:
        graph = model.graph
        flat: dict[nn.Symbol, nn.Symbol] = dict(zip(graph.inputs, inputs, strict=True))
        for call in graph.calls:
            parents = [flat[parent] for parent in call.parents]
            flat[call] = self._call(call.layer, parents, call.type, prefix + graph.name_of(call))
        return [flat[output] for output in graph.outputs]

    def _call(
        self, layer: nn.Layer, parents: Sequence[nn.Symbol], given: nn.InputType, name: str
    ) -> nn.Symbol:
        if isinstance(layer, nn.TorchGraph | nn.OnnxGraph):
            what = "a model from PyTorch" if isinstance(layer, nn.TorchGraph) else "an ONNX graph"
            raise ArgumentError(
                f"{what} cannot be written as {self._target}; save it as .lamella, .onnx or .cpp"
            )
        if isinstance(layer, nn.Model) and _is_plain(layer):
            arranged = [
                self._arranged(parent, item, f"{name}.{layer.graph.name_of(item)}")
                for parent, item in zip(parents, layer.graph.inputs, strict=True)
            ]
            return self._open(layer, arranged, f"{name}.")[0]
        shape = tuple(layer.output_shape(*(parent.shape for parent in parents)))
        call = nn.Symbol(replace(given, shape=shape), layer, parents)
        unique, count = name, 1
        while unique in self._taken:
            count += 1
            unique = f"{name}:{count}"
        self._taken.add(unique)
        self.names[call] = unique
        self.calls.append(call)
        return call

    def _arranged(self, given: nn.Symbol, item: nn.Input, name: str) -> nn.Symbol:
        """What a nested model's Input makes of the value that it is given."""
        if not item.channels_last:
            return given
        rank = len(item.shape)
        return self._call(nn.Permute((rank, *range(1, rank))), [given], item.type, name)


def entry_for(layer: nn.Layer, table: Mapping[type, Entry]) -> Entry:
    """The entry of the layer's class, or of a base class whose `forward` it has kept."""
    for kind in type(layer).__mro__:
        if kind in table and getattr(kind, "forward", None) is type(layer).forward:
            return table[kind]
    built_in = is_built_in(type(layer).forward)
    raise UnsupportedError("there is no such layer" if built_in else _OWN_CODE)


def check_fitted(model: nn.Model) -> None:
    for name, layer in model.walk():
        if isinstance(layer, Transform) and not layer.fitted:
            raise StateError(
                f"layer {name[:-1]!r} ({type(layer).__name__}) is not fitted; "
                "train the model before exporting it"
            )


def has_large_offset(layer: nn.Layer) -> bool:
    """Whether it holds a transform that was fitted to values which float32 would spoil."""
    steps = [step for _, step in layer.walk() if isinstance(step, Transform) and step.fitted]
    return any(_offset_in_spreads(step) > _LARGEST_OFFSET for step in steps)


def _offset_in_spreads(step: Transform) -> float:
    if not isinstance(step, Scaling):
        return step.offset_in_spreads()
    center, spread = step.center.numpy(), abs(step.spread.numpy())
    with np.errstate(all="ignore"):
        # A constant column has been given a spread of 1, and loses nothing if float32 holds it.
        exact = (spread == 1) & (center.astype(np.float32) == center)
        return float(np.max(abs(center) / spread, where=~exact, initial=0))


_OWN_CODE = "it has a forward of its own, and code cannot be exported"


def _is_plain(model: nn.Model) -> bool:
    return type(model).forward is nn.Model.forward
