"""`predict`'s function for a sample that has its true length, with masks or without."""

from collections.abc import Mapping, Sequence
from typing import Any

from lamella import nn
from lamella.core.array import Array
from lamella.core.devices import CPU
from lamella.core.dtypes import BOOL, Shape
from lamella.core.errors import ShapeError
from lamella.core.execute import call
from lamella.formats.inference import time_axis
from lamella.nn.interface import inference
from lamella.primitives.movement import Slice, SliceGradient, resized
from lamella.primitives.reduce import Broadcast

# Enough for the windows of most nets.
_SLOTS_IF_EMPTY = 32


def fixed_slots(model: nn.Model) -> dict[str, int]:
    """The inputs that were trained with masks but have a fixed length, and that length."""
    graph = model.graph
    return {
        name: slots
        for name, item in zip(graph.input_names, graph.inputs, strict=True)
        if name in model.masked_inputs and graph.lengths_declared
        if (slots := item.data_shape[time_axis(item) - 1])
    }


class SampleFunction:
    """An input that was trained with masks gets one if it is empty, or with `masked` always."""

    def __init__(self, model: nn.Model, *, masked: bool) -> None:
        self._model, self._masked, graph = model, masked, model.graph
        self._items = dict(zip(graph.input_names, graph.inputs, strict=True))
        self._slots = fixed_slots(model)

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        given, slots = dict(zip(self._items, arrays, strict=True)), {}
        for name in self._model.masked_inputs:
            length = given[name].shape[time_axis(self._items[name])]
            if self._masked or not length:
                slots[name] = self._slots_for(name, length)
        return self._run(given, slots)

    def _slots_for(self, name: str, length: int) -> int:
        item = self._items[name]
        usual = item.usual_shape[time_axis(item) - 1]
        return self._slots.get(name) or length or usual or _SLOTS_IF_EMPTY

    def _run(self, given: Mapping[str, Array], slots: Mapping[str, int]) -> Sequence[Array]:
        """With these inputs padded to so many steps, and masked."""
        padded, real = dict(given), []
        for name in filter(slots.__contains__, given):
            x, axis = given[name], time_axis(self._items[name])
            if x.shape[axis] > slots[name]:
                raise ShapeError(f"{name!r} has {slots[name]} slots, got the shape {x.shape[1:]}")
            mask = call(Broadcast((1, x.shape[axis])), Array.scalar(True, BOOL))
            if name in self._slots or not x.shape[axis]:
                mask = with_zeros(mask, (1, slots[name]))
                padded[name] = with_zeros(x, resized(x.spec, axis, slots[name]).shape)
            real.append(mask)
        masks: list[Any] = [name in slots or None for name in given]
        _, function = inference(self._model, masks, self._model.activation_names(), CPU)
        return function([*padded.values(), *real])


def corner(shape: Shape) -> Slice:
    return Slice((0,) * len(shape), (1,) * len(shape), shape)


def with_zeros(x: Array, shape: Shape) -> Array:
    """At the end of each axis."""
    return call(SliceGradient((corner(x.shape),), shape), x)
