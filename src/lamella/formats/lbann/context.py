"""What the converters of one file share: its weights, and the layers that they have added."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.dtypes import Shape
from lamella.core.errors import FormatError
from lamella.formats.importing import Builder
from lamella.formats.lbann.description import Layer
from lamella.formats.lbann.weights import Slot, WeightStore
from lamella.nn.interface import SampleShape


class _ShapeOnly(nn.Layer):
    """Gives the shape that a layer would, and takes no memory for its weights."""

    def __init__(self, layer: Any, shape: Shape) -> None:
        super().__init__()
        self.weight = layer.weight = Variable(shape=shape, requires_grad=True)
        self._rule = tuple if isinstance(layer, nn.BatchNorm) else layer.output_shape

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return self._rule(shape)


@dataclass
class Context:
    builder: Builder
    store: WeightStore
    #: The shape of the hint of the layer that is being converted.
    hint: Shape | None = None
    #: The layers of ours that it has become.
    added: list[nn.Layer] = field(default_factory=list)

    def add(self, layer: nn.Layer, *parents: nn.Symbol, **weights: Any) -> nn.Symbol:
        self.added.append(layer)
        return self.builder.add(layer, *parents, **weights)

    def add_weighted(
        self, spec: Layer, layer: nn.Layer, x: nn.Symbol, slots: Sequence[Slot]
    ) -> nn.Symbol:
        if len(spec.weights) > len(slots):
            raise FormatError(f"it takes {len(slots)} weights, and lists {len(spec.weights)}")
        found = {}
        for position, slot in enumerate(slots):
            listed = position < len(spec.weights)
            name = spec.weights[position] if listed else spec.name + slot.suffix
            found[slot] = self.store.get(name, listed, slot, spec.frozen)
        if self.store.dry_run:
            return self.add(_ShapeOnly(layer, slots[0].shape), x)
        values = {slot.attribute: item.values.reshape(slot.shape) for slot, item in found.items()}
        y = self.add(layer, x, **values)
        for slot, item in found.items():
            item.attach(layer, slot.attribute)
        if spec.frozen:
            layer.freeze()
        return y
