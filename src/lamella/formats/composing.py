"""What several frameworks have as one layer or one option, made of Lamella's layers."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, FormatError
from lamella.core.spelling import suggest
from lamella.formats.importing import Builder
from lamella.formats.refusals import UnsupportedError
from lamella.nn.interface import SampleShape

#: The alpha and the scale of `nn.SELU`.
SELU = (1.6732632423543772, 1.0507009873554805)


@dataclass
class Parameter:
    """Weights that a file knows by name, and that any number of layers may use."""

    name: str
    trainable: bool
    values: Buffer
    variable: Variable | None = None

    def attach(self, layer: nn.Layer, attribute: str) -> None:
        """The first layer brings the Variable. Later ones with the same values are tied to it."""
        own = getattr(layer, attribute)
        if self.variable is None:
            self.variable = own
        elif np.array_equal(own.numpy().ravel(), self.variable.numpy().ravel(), equal_nan=True):
            same = own.shape == self.variable.shape
            own = self.variable if same else self.variable.view(own.shape)
            setattr(layer, attribute, own)
        else:
            raise UnsupportedError(
                f"it shares {self.name!r} with a layer that arranges it otherwise"
            )
        if not self.trainable:
            own.requires_grad = False


def fixed_shape(shape: Sequence[int | None]) -> tuple[int, ...]:
    if None in shape:
        raise UnsupportedError(f"it needs fixed sizes, got {tuple(shape)}; pass input_shape=")
    return tuple(extent or 0 for extent in shape)


def reshaped(builder: Builder, x: nn.Symbol, shape: Sequence[Any]) -> nn.Symbol:
    return x if x.shape == tuple(shape) else builder.add(nn.Reshape(tuple(shape)), x)


def move_axis(builder: Builder, x: nn.Symbol, source: int, destination: int) -> nn.Symbol:
    """As `np.moveaxis`, with the batch as axis 0."""
    rank = len(x.shape) + 1
    order = [axis for axis in range(1, rank) if axis != source % rank]
    order.insert(destination % rank - 1, source % rank)
    if order == sorted(order):
        return x
    # Channels-last networks move their channels back and forth around every layer.
    if isinstance(x.layer, nn.Permute) and x.layer.name is None:
        before = x.layer.order
        if [before[axis - 1] for axis in order] == sorted(order):
            return x.parents[0]
    return builder.add(nn.Permute(tuple(order)), x)


def summed_pool(builder: Builder, x: nn.Symbol, kernel: Sequence[int], **options: Any) -> nn.Symbol:
    mean = builder.add(nn.AvgPool(tuple(kernel), count_padding=True, **options), x)
    return builder.add(nn.Rescale(math.prod(kernel)), mean)


def is_selu(alpha: float, scale: float) -> bool:
    """Whether these are its numbers, as far as float32 holds them."""
    return bool(np.allclose((alpha, scale), SELU, 2e-7, 0))


def merge_for(kind: type[nn.Layer], *parents: nn.Symbol) -> nn.Layer:
    """A sum that broadcasts nothing is a plain `Add`, as it would be in a model written here."""
    plain = kind is nn.BroadcastAdd and len({x.shape for x in parents}) == 1
    return nn.Add() if plain else kind()


def check_inputs(inputs: Sequence[Any], *counts: int) -> None:
    if len(inputs) not in counts:
        raise FormatError(f"it takes {' or '.join(map(str, counts))} inputs, got {len(inputs)}")


def unary(convert: Callable[..., Any]) -> Callable[..., Any]:
    """A converter `(context, settings, x)`, which then refuses any other number of inputs."""

    def checked(context: Any, settings: Any, *inputs: Any) -> Any:
        check_inputs(inputs, 1)
        return convert(context, settings, *inputs)

    return checked


def given_shapes(input_shape: Any, names: Sequence[str]) -> dict[str, SampleShape]:
    """A user's `input_shape`, which is one shape or a dict of them, by the name of its input."""
    if input_shape is None:
        return {}
    if not isinstance(input_shape, Mapping):
        if len(names) != 1:
            raise ArgumentError(f"input_shape must be a dict with the keys {list(names)}")
        input_shape = {names[0]: input_shape}
    if unknown := [name for name in input_shape if name not in names]:
        raise ArgumentError(f"input_shape names {unknown[0]!r}; {suggest(str(unknown[0]), names)}")
    return {
        name: tuple(
            None if extent is None else checks.integer("each extent of input_shape", extent, 1)
            for extent in (shape if checks.is_sequence(shape) else [shape])
        )
        for name, shape in input_shape.items()
        if shape is not None
    }
