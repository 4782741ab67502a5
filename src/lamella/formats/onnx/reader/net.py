"""The model under construction."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import FLOAT32, Buffer, DType
from lamella.core.errors import FormatError, LamellaError
from lamella.formats import limits
from lamella.formats.importing import UNREADABLE, Builder
from lamella.formats.onnx.reader import tensors
from lamella.formats.onnx.reader.arrays import ArrayReader
from lamella.formats.onnx.reader.operation import Operation
from lamella.formats.onnx.reader.probing import Prober
from lamella.formats.onnx.reader.sharing import WeightSharing
from lamella.formats.onnx.reader.sizes import TRIALS, Size, fixed
from lamella.formats.onnx.reader.tensors import Group, Groups, Tensor, group_of, parts_of, size_of
from lamella.formats.refusals import FIX_LENGTHS, FreeLengthError
from lamella.nn.interface import SampleShape
from lamella.onnx.folding import Budget

#: `reader(net, operation)` gives its value, or a list of them.
Readers = dict[str, Callable[..., Any]]
_MOST_CALLS = 4 * limits.MAX_LAYERS


class Unresolved(nn.Layer):
    """Stands for what no layer computes. Later nodes may do without it, as a GELU does with its
    Erf. If it is still there at the end, the file is refused.
    """

    input_count = None

    def __init__(self, op: Operation, reason: str | FreeLengthError, shape: SampleShape) -> None:
        super().__init__()
        self.node, self.kind, self.reason = op.proto.name or op.proto.output[0], op.kind, reason
        self._shape = shape

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        return self._shape


class Net(Builder):
    def __init__(
        self,
        values: Mapping[str, Any],
        opset: int,
        array_reader: ArrayReader,
        budget: Budget,
        sharing: WeightSharing,
        thorough: bool,
    ) -> None:
        super().__init__(values)
        self.opset, self.array_reader, self.budget = opset, array_reader, budget
        self.sharing, self._thorough = sharing, thorough
        self.dtype: DType = FLOAT32
        self.prober = Prober()
        #: What a padded or broadcast Tensor was made from, for the nodes that can use that.
        self.origins: dict[Tensor, Any] = {}
        #: The Symbols that depend on weights. Constants that meet the others are not trained.
        self.learned: set[nn.Symbol] = set()
        #: What the first layers with weights have as their axis 1.
        self.first_channels: set[Group] = set()
        self._known: dict[Hashable, Any] = {}
        self._calls = 0

    def refuse(self, reason: str | LamellaError) -> None:
        super().refuse(reason)
        if not self._thorough:
            self._refusals.raise_if_any(UNREADABLE, FormatError)

    def add(self, layer: nn.Layer, *parents: nn.Symbol, **weights: Any) -> nn.Symbol:
        self._calls += 1
        limits.check_count("calls of layers", self._calls, _MOST_CALLS)
        if not layer.built:
            self.budget.charge(sum(np.size(array) for array in weights.values()))
            layer.astype(self.dtype)
        symbol = super().add(layer, *parents, **weights)
        if weights or not self.learned.isdisjoint(parents):
            self.learned.add(symbol)
        return symbol

    def shared(self, layer: nn.Layer, stored: Sequence[Any], *details: Any) -> Any:
        """This layer, or an equal one that an earlier node made from the same stored arrays."""
        details = tuple(x.tobytes() if isinstance(x, np.ndarray) else x for x in details)
        # The arrays are kept, so that no others take their ids.
        key = (*map(id, stored), repr(layer), details)
        return self._known.setdefault(key, (layer, stored))[0]

    def tied(self, y: Tensor, stored: Buffer) -> Tensor:
        """y, whose layer shares its weight with an earlier one of another bias or stride."""
        layer = y.symbol.layer
        first = self._known.setdefault((id(stored), layer.weight.shape), (layer.weight, stored))[0]
        if first is not layer.weight and np.array_equal(first.numpy(), layer.weight.numpy()):
            layer.weight = first
        return y

    def apply(self, layer: nn.Layer, x: Tensor, *others: Tensor, **weights: Any) -> Tensor:
        """x after a layer that keeps its shape."""
        if weights and x.symbol not in self.learned:
            self.first_channels.add(x.layout[0])
        return replace(x, symbol=self.add(layer, x.symbol, *(y.symbol for y in others), **weights))

    def apply_resizing(
        self, layer: nn.Layer, x: Tensor, places: Mapping[int, int], **weights: Any
    ) -> Tensor:
        """x after a layer that resizes some axes. `places` has those, by their ONNX axis."""
        y = self.apply(layer, x, **weights)
        shapes = [y.symbol.shape] * TRIALS
        if None in y.symbol.shape:
            shapes = [
                layer.output_shape(shape) for shape in zip(*map(size_of, x.layout), strict=True)
            ]
        sizes = [tuple(shape[place - 1] or 0 for shape in shapes) for place in places.values()]
        return resized(y, places, sizes)

    def unresolved(self, op: Operation, reason: str | FreeLengthError, x: Tensor) -> Tensor:
        shape = tuple(fixed(size_of(group)) for group in x.layout)
        return self.apply(Unresolved(op, reason, shape), x)

    def laid_out(self, x: Tensor, layout: Sequence[Group]) -> Tensor:
        """The same value, on a Symbol with these axes."""
        symbol, layout = x.symbol, tuple(layout) or ((),)
        if tensors.has_batch(parts_of(layout)):
            raise FormatError(tensors.MIXES_SAMPLES)
        for layer in tensors.moves(x.layout, layout):
            if (key := (symbol, repr(layer))) not in self._known:
                self._known[key] = self.add(layer, symbol)
            symbol = self._known[key]
        return replace(x, symbol=symbol, layout=layout)

    def exposed(self, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, dict[int, int]]:
        """x with these axes as axes of its Symbol, and the place of each."""
        layout, places = tensors.exposing(x, axes)
        return self.laid_out(x, layout), dict(zip(axes, places, strict=True))

    def exposed_as_space(self, x: Tensor, axes: Sequence[int]) -> tuple[Tensor, dict[int, int]]:
        """The same, for layers that leave axis 1 alone."""
        layout, places = tensors.exposing(x, axes)
        if 1 in places or fixed(size_of(layout[0])) is None:
            layout, places = ((), *layout), [place + 1 for place in places]
        return self.laid_out(x, layout), dict(zip(axes, places, strict=True))

    def aligned(
        self, xs: Sequence[Tensor], along: Sequence[int] = ()
    ) -> tuple[list[Tensor], dict[int, int]]:
        """Values of one rank in one layout, exposing `along` and the axes on which they differ."""

        def structure(group: Group) -> list[Any]:
            return [(part.size, part.is_batch) for part in group]

        lead = max(xs, key=lambda x: len(parts_of(x.axes)))
        differing = [
            axis
            for axis, group in enumerate(lead.axes)
            if axis in along or any(structure(x.axes[axis]) != structure(group) for x in xs)
        ]
        layout, found = tensors.exposing(lead, differing)
        places, results = dict(zip(differing, found, strict=True)), []
        for x in xs:
            alike = [axis for axis in range(lead.rank) if axis not in places]
            matching = {p: q for n in alike for p, q in zip(lead.axes[n], x.axes[n], strict=True)}
            its_layout = [tuple(matching.get(part, part) for part in group) for group in layout]
            for axis, place in places.items():
                its_layout[place - 1] = x.axes[axis]
            results.append(self.laid_out(x, its_layout))
        return results, places

    def reshaped(self, x: Tensor, sizes: Sequence[Size]) -> Tensor:
        limits.check_count("axes", len(sizes), limits.MAX_AXES)
        if (result := tensors.regrouped(x, sizes)) is not None:
            return result
        # The new axes cut across the parts, so those are fused on each side of the batch.
        parts = parts_of(x.axes)
        cut = next((n for n, part in enumerate(parts) if part.is_batch), 0)
        batch = tuple(part for part in parts if part.is_batch)
        sides = [parts[:cut], parts[cut + len(batch) :]]
        x = self.laid_out(x, [side for side in sides if side])
        before, after = (group_of(size_of(side)) for side in sides)
        layout: Groups = tuple(side for side in (before, after) if side) or ((),)
        result = tensors.regrouped(replace(x, layout=layout, axes=(before + batch + after,)), sizes)
        if result is None:
            raise FreeLengthError(
                f"it reshapes {x.shape} to {tuple(map(fixed, sizes))}, which mixes samples or "
                f"does not fit every length; in the second case, {FIX_LENGTHS}"
            )
        return result


def resized(x: Tensor, places: Mapping[int, int], sizes: Sequence[Size]) -> Tensor:
    """x with new sizes for exposed axes."""
    layout, axes = list(x.layout), list(x.axes)
    for (axis, place), size in zip(places.items(), sizes, strict=True):
        layout[place - 1] = axes[axis] = group_of(size)
    return replace(x, layout=tuple(layout), axes=tuple(axes))
