"""A TMVA net in the making, and the exact rewrites that fit our layers into it.

TMVA has one chain of layers, each with its own order of elements. Ours may rearrange elements
freely. `Net.order` follows where each of ours is, and only a layer that needs them elsewhere
moves any.
"""

import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva.vocabulary import BATCH_NORM_MATRICES
from lamella.primitives.window import Window, sliding_window

#: The weights of a dense layer that does nothing but move elements.
_LARGEST_REARRANGEMENT = 2**22


@dataclass
class Layer:
    tag: str
    attributes: dict[str, Any]
    matrices: dict[str, Buffer] = field(default_factory=dict)


class Net:
    def __init__(self, order: Buffer) -> None:
        self.layers: list[Layer] = []
        #: Shaped like our sample: the row-major position of each element in TMVA's last result.
        self.order = order
        #: The shape of TMVA's last result: a row, (steps, features) or an image.
        self.shape: Shape = (order.size,)
        self.input_shape: Shape = (1, 1, order.size)
        self.takes_images = False

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def append(self, layer: Layer, shape: Shape) -> Buffer:
        """Returns the positions in its result."""
        if not all(np.isfinite(values).all() for values in layer.matrices.values()):
            raise UnsupportedError("it holds numbers that are not finite")
        self.layers.append(layer)
        return self.start_from(shape)

    def start_from(self, shape: Shape) -> Buffer:
        self.shape = shape
        return np.arange(self.size).reshape(shape)

    def flatten(self) -> None:
        if len(self.shape) > 1:
            self._reshape((1, 1, self.size), flattening=1)
            self.shape = (self.size,)

    def arrange(self, wanted: Buffer) -> None:
        """Makes the last result the elements at the positions `wanted`, in that shape."""
        if not np.array_equal(wanted.ravel(), np.arange(self.size)):
            if wanted.size * self.size > _LARGEST_REARRANGEMENT:
                raise UnsupportedError("TMVA cannot rearrange so many elements for it")
            self.dense(np.equal.outer(wanted.ravel(), np.arange(self.size)), None, spread=False)
        if wanted.ndim == 1:
            self.flatten()
        elif wanted.shape != self.shape:
            shape = wanted.shape if wanted.ndim == 3 else (len(wanted), 1, wanted.shape[1])
            if self.layers:
                self.flatten()
                self._reshape(shape, flattening=0)
            else:
                self.input_shape, self.takes_images = shape, True
            self.shape = wanted.shape

    def dense(self, weight: Buffer, bias: Buffer | None, spread: bool = True) -> None:
        """`weight` has a column per element of ours, or without `spread` of TMVA's."""
        self.flatten()
        if spread:
            ours, weight = weight, np.zeros((len(weight), self.size))
            weight[:, self.order.ravel()] = ours
        attributes = {"Width": len(weight), "ActivationFunction": 0}
        layer = Layer("DenseLayer", attributes, _weights(weight, bias))
        self.order = self.append(layer, (len(weight),))

    def convolve(self, weight: Buffer, bias: Buffer | None, window: Window) -> None:
        """TMVA pads both sides alike, has no dilation, and wants strides that fit exactly.
        Zeros in a larger kernel make up for all three.
        """
        self._arrange_image(window)
        padding = np.maximum(window.before, window.after)
        kernel = np.add(window.input, 2 * padding) - np.multiply(window.stride, _less_one(window))
        wide = np.zeros((*weight.shape[:2], *kernel))
        starts = padding - window.before
        taps = zip(starts, window.kernel, window.dilation, strict=True)
        wide[:, :, *(slice(at, at + (n - 1) * step + 1, step) for at, n, step in taps)] = weight
        attributes = {
            "Depth": len(weight),
            **_window_attributes(tuple(kernel), window.stride),
            **dict(zip(("PaddingHeight", "PaddingWidth"), _planar(padding, 0), strict=True)),
            "ActivationFunction": 0,
        }
        layer = Layer("ConvLayer", attributes, _weights(wide.reshape(len(wide), -1), bias))
        self._append_image(layer, len(weight), window)

    def pointwise(self, weight: Buffer, bias: Buffer | None) -> None:
        """A dense layer on axis 1 of our sample, at each place."""
        if self.order.ndim == 1:
            self.dense(weight, bias)
            return
        space = self.order.shape[1:]
        if len(space) > 2:
            self.order = self.order.reshape(len(self.order), -1)
        window = sliding_window(self.order.shape[1:], 1)
        self.convolve(weight.reshape(weight.shape + window.kernel), bias, window)
        self.order = self.order.reshape(-1, *space)

    def max_pool(self, window: Window) -> None:
        covered = np.multiply(window.stride, _less_one(window)) + window.kernel
        if any(window.before) or (covered > window.input).any():
            raise UnsupportedError("TMVA's pooling has no padding and no ceil_mode")
        channels = len(self.order)
        if (covered < window.input).any():
            # TMVA refuses to leave cells unread, so a convolution drops them first.
            kernel = (window.input - covered + 1).tolist()
            keep = np.zeros((channels, channels, *kernel))
            keep.reshape(channels, channels, -1)[:, :, 0] = np.eye(channels)
            self.convolve(keep, None, sliding_window(window.input, kernel))
        self._arrange_image(window)
        layer = Layer("MaxPoolLayer", _window_attributes(window.kernel, window.stride))
        self._append_image(layer, channels, window)

    def affine(self, center: Any, gain: Any, shift: Any) -> None:
        """(x - center) * gain + shift, for arrays that broadcast over our sample."""
        terms = np.array([np.zeros(self.size), np.ones(self.size), np.zeros(self.size)])
        for row, values in zip(terms, (center, gain, shift), strict=True):
            row[self.order] = values
        if not np.isfinite(terms).all():
            raise UnsupportedError("it holds numbers that are not finite")
        units = terms.reshape(3, self.shape[0], -1)
        per_unit = (units == units[:, :, :1]).all()
        if per_unit and len(self.shape) == 3 and not self._ends_linear():
            self._append_identity()
        if per_unit and self._ends_linear():
            center, gain, shift = units[:, :, :1]
            matrices = self.layers[-1].matrices
            matrices["Weights"] = matrices["Weights"] * gain
            matrices["Biases"] = (matrices["Biases"] - center) * gain + shift
            return
        # TMVA's batch norm is sound on rows alone. It subtracts first, which keeps the digits.
        self.flatten()
        center, gain, shift = terms
        rounded = center.astype(np.float32)
        rows = np.array([rounded, np.ones(self.size), gain, shift + (rounded - center) * gain])
        matrices = dict(zip(BATCH_NORM_MATRICES, rows[:, None], strict=True))
        self.append(Layer("BatchNormLayer", {"Momentum": -1, "Epsilon": 0}, matrices), self.shape)

    def activate(self, number: int) -> None:
        if not self._ends_linear():
            self._append_identity()
        self.layers[-1].attributes["ActivationFunction"] = number

    def _ends_linear(self) -> bool:
        """Whether the last layer is linear, and so can take in a scale or an activation."""
        return bool(self.layers) and self.layers[-1].attributes.get("ActivationFunction") == 0

    def _append_identity(self) -> None:
        """A 1 x 1 convolution. Anything but an image is taken as one with a single channel."""
        order = self.order
        shape = self.shape if len(self.shape) == 3 else (1, 1, self.size)
        self.order = np.arange(self.size).reshape(shape)
        self.pointwise(np.eye(shape[0]), None)
        self.order = order

    def _arrange_image(self, window: Window) -> None:
        if window.rank > 2:
            raise UnsupportedError("TMVA has no 3-D layers")
        self.arrange(self.order.reshape(len(self.order), *_planar(self.order.shape[1:], 1)))

    def _append_image(self, layer: Layer, channels: int, window: Window) -> None:
        positions = self.append(layer, (channels, *_planar(window.output, 1)))
        self.order = positions.reshape(channels, *window.output)

    def _reshape(self, shape: Shape, flattening: int) -> None:
        attributes = dict(zip(("Depth", "Height", "Width"), shape, strict=True))
        self.layers.append(Layer("ReshapeLayer", attributes | {"Flattening": flattening}))


def _weights(weight: Buffer, bias: Buffer | None) -> dict[str, Buffer]:
    biases = np.zeros(len(weight)) if bias is None else bias
    return {"Weights": weight.astype(float), "Biases": biases.astype(float)[:, None]}


def _planar(values: Any, fill: int) -> Shape:
    """A signal is an image of one row."""
    return (fill, *map(int, values))[-2:]


def _less_one(window: Window) -> Buffer:
    return np.asarray(np.subtract(window.output, 1))


def _window_attributes(kernel: Shape, stride: Shape) -> dict[str, int]:
    names = ("FilterHeight", "FilterWidth", "StrideRows", "StrideCols")
    return dict(zip(names, (*_planar(kernel, 1), *_planar(stride, 1)), strict=True))
