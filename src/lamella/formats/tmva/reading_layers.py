"""The net of MethodDL, whose layers may be of many kinds."""

from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import FormatError
from lamella.formats.importing import Builder, Converter, Node
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva import document, vocabulary
from lamella.formats.tmva.document import flag, integer, last, listed, real, text
from lamella.formats.tmva.vocabulary import (
    CELLS,
    Cell,
    StoredNet,
    as_image,
    as_row,
    as_sequence,
)
from lamella.nn.interface import SampleShape

_BANDED = (
    "this TMVA model has a batch norm after a convolution or a pooling. TMVA's Reader applies "
    "its numbers to bands of pixels, not to channels, and so does this model, to give the same "
    "answers. TMVA trained it in yet another way, so consider training it again"
)
_STATEFUL = (
    "this TMVA model has RememberState=1, so each answer depends on the events before it. "
    "As the Reader does, predict takes them one at a time; reset_state() starts afresh"
)


def dl(setup: Element, notices: list[str]) -> StoredNet:
    net = last(setup, "Weights")
    layers = listed(net, None, "NetDepth")
    shape = tuple(integer(net, f"Input{axis}") for axis in ("Depth", "Height", "Width"))
    converters = _LayerReader(shape, layers, notices).converters()
    return StoredNet(shape, layers, converters, text(net, "OutputFunction", ("S", "M", "I")))


class _LayerReader:
    def __init__(self, input_shape: Shape, layers: Sequence[Element], notices: list[str]) -> None:
        self._input_shape, self._notices = input_shape, notices
        self._before = {layer: before.tag for before, layer in pairwise(layers)}

    def converters(self) -> dict[str, Converter]:
        return {
            "DenseLayer": self._dense,
            "ConvLayer": self._conv,
            "MaxPoolLayer": self._max_pool,
            "ReshapeLayer": self._reshape,
            "BatchNormLayer": self._batch_norm,
            **{f"{word}Layer": partial(self._recurrent, cell) for word, cell in CELLS.items()},
        }

    def _dense(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        x, width = as_row(builder.add, x), integer(node.spec, "Width")
        weight = _matrix(node, "Weights", width, x.type.size)
        bias = _matrix(node, "Biases", width, 1)[:, 0]
        return _activated(builder, node, builder.add(nn.Dense(width), x, weight=weight, bias=bias))

    def _conv(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        x, depth = self._image(builder, node, x), integer(node.spec, "Depth")
        kernel, stride = _window(node.spec)
        padding = [integer(node.spec, f"Padding{axis}", 0) for axis in ("Height", "Width")]
        weight = _matrix(node, "Weights", depth, (x.shape[0] or 0) * kernel[0] * kernel[1])
        y = builder.add(
            nn.Conv(depth, kernel, stride=stride, padding=tuple(padding)),
            x,
            weight=weight.reshape(depth, -1, *kernel),
            bias=_matrix(node, "Biases", depth, 1)[:, 0],
        )
        return _activated(builder, node, y)

    def _max_pool(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        kernel, stride = _window(node.spec)
        return builder.add(nn.MaxPool(kernel, stride=stride), self._image(builder, node, x))

    def _reshape(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        if integer(node.spec, "Flattening", 0, 1):
            return as_row(builder.add, x)
        if self._tmva_shape(node, x)[:-1] not in ((), (1, 1)):
            raise UnsupportedError("TMVA itself cannot unfold this, without RESHAPE|FLAT")
        shape = tuple(integer(node.spec, axis) for axis in ("Depth", "Height", "Width"))
        return as_image(builder.add, x, shape)

    def _batch_norm(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        before = self._before.get(node.spec)
        if before not in ("ConvLayer", "MaxPoolLayer"):
            if self._tmva_shape(node, x)[:-1] not in ((), (1, 1)):
                raise UnsupportedError("TMVA itself cannot run one here, without RESHAPE|FLAT")
            return _normalised(builder, node, as_row(builder.add, x))
        channels, height, width = (extent or 0 for extent in x.shape)
        if channels == 1 or height * width == 1:
            return _normalised(builder, node, x)
        # The Reader holds the image pixel by pixel, and cuts that into one piece per channel.
        self._notices.append(_BANDED)
        bands = builder.add(nn.Reshape((channels, -1)), builder.add(nn.Permute((2, 3, 1)), x))
        pixels = builder.add(nn.Reshape((height, width, -1)), _normalised(builder, node, bands))
        return builder.add(nn.Permute((3, 1, 2)), pixels)

    def _recurrent(self, cell: Cell, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        element, gates = node.spec, len(cell.biases)
        size, features = integer(element, "StateSize"), integer(element, "InputSize")
        steps, given = integer(element, "TimeSteps"), self._tmva_shape(node, x)
        if len(given) == 3 and given[0] != steps:
            raise UnsupportedError(f"TMVA itself needs the {steps} steps as the depth, got {given}")
        x = as_sequence(builder.add, x, steps, features)
        options: dict[str, Any] = {"stateful": flag(element, "RememberState")}
        if cell.layer is nn.GRU:
            options["reset_after"] = flag(element, "ResetGateAfter")
        if options["stateful"]:
            self._notices.append(_STATEFUL)

        def stacked(names: Sequence[str], columns: int) -> Buffer:
            return np.vstack([_matrix(node, name, size, columns) for name in names])

        y = builder.add(
            cell.layer(size, **options),
            x,
            weight=stacked(cell.weights[:gates], features),
            recurrent_weight=stacked(cell.weights[gates:], size),
            bias=stacked(cell.biases, 1)[:, 0],
        )
        vocabulary.keep_gru_writable(y.layer)
        return y if flag(element, "ReturnSequence") else builder.add(nn.LastStep(), y)

    def _tmva_shape(self, node: Node, x: nn.Symbol) -> SampleShape:
        """The first layer's input is still a row for us."""
        return x.shape if node.spec in self._before else self._input_shape

    def _image(self, builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
        if node.spec not in self._before:
            return as_image(builder.add, x, self._input_shape)
        if len(x.shape) != 3:
            raise FormatError("it needs an image, so a ReshapeLayer must come before it")
        return x


def _matrix(node: Node, tag: str, rows: int, columns: int) -> Buffer:
    return document.matrix(last(node.spec, tag), (rows, columns))


def _window(element: Element) -> tuple[Shape, Shape]:
    kernel = integer(element, "FilterHeight"), integer(element, "FilterWidth")
    return kernel, (integer(element, "StrideRows"), integer(element, "StrideCols"))


def _activated(builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
    return vocabulary.activated(builder.add, x, vocabulary.activation_of(node.spec))


def _normalised(builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
    momentum, eps = real(node.spec, "Momentum"), real(node.spec, "Epsilon")
    state = {
        name: _matrix(node, tag, 1, x.shape[0] or 0)[0]
        for tag, name in vocabulary.BATCH_NORM_MATRICES.items()
    }
    if (state["running_variance"] + eps <= 0).any():
        raise FormatError("it has a variance that is not positive, even with Epsilon")
    layer = vocabulary.batch_norm(momentum=None if momentum < 0 else min(momentum, 1), eps=eps)
    return builder.add(layer, x, **state)
