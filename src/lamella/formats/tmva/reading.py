"""From a weight file to a model that takes rows of variables."""

import re
from collections import Counter
from collections.abc import Sequence
from functools import partial
from itertools import pairwise
from typing import Any
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import FormatError
from lamella.formats.importing import Builder, Converter, Node, warn
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva import document, reading_transforms, vocabulary
from lamella.formats.tmva.document import flag, integer, last, listed, real, text
from lamella.formats.tmva.vocabulary import (
    ACTIVATIONS,
    CELLS,
    INPUT,
    Cell,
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


def decode(content: bytes) -> nn.Model:
    """The model in the bytes of a weight file, or a FormatError."""
    setup = document.parse(content)
    method = setup.get("Method", "").partition("::")[0]
    if setup.tag != "MethodSetup":
        raise FormatError(f"it is XML of <{setup.tag[:80]}>, not TMVA's <MethodSetup>")
    if method != "DL":
        raise FormatError(f"it holds TMVA's method {method[:80]!r}, and only 'DL' can be read")
    variables, net = listed(last(setup, "Variables"), "Variable", "NVar"), last(setup, "Weights")
    targets = _optional(setup, "Targets", "Target", "NTrgt")
    transforms = _transformations(setup)
    layers = listed(net, None, "NetDepth")
    if not layers:
        raise FormatError("its net has no layers")
    shape = tuple(integer(net, f"Input{axis}") for axis in ("Depth", "Height", "Width"))
    if shape[0] * shape[1] * shape[2] != len(variables):
        raise FormatError(f"its net takes {shape}, but it has {len(variables)} variables")
    function = text(net, "OutputFunction", ("S", "M", "I"))

    notices: list[str] = []
    transform_reader = reading_transforms.TransformReader(variables, targets, notices)
    converters = _LayerReader(shape, layers, notices).converters()
    converters |= {"Transform": transform_reader.convert}
    first = nn.Input(len(variables))
    builder = Builder({INPUT: first})
    nodes = _chained([*transforms, *layers])
    # Absurd tables overflow, and are then refused as not finite.
    with np.errstate(all="ignore"):
        builder.convert(nodes, converters)
    x = as_row(builder.add, builder.values[nodes[-1].name])
    classes = _class_names(setup, function, x.type.size)
    if function == "S" and x.type.size > 1:
        x = builder.add(nn.Slice(1, 0, 1), x)  # The Reader looks at the first output alone.
    if function == "I" and targets and x.type.size != len(targets):
        raise FormatError(f"its net has {x.type.size} outputs for {len(targets)} targets")
    if transform_reader.target_step is not None:
        x = builder.add(nn.TargetScale(transform_reader.target_step), x)

    # Not through the builder: a sigmoid on TMVA's last layer is no output activation.
    first.name = INPUT
    model = nn.Model(first, x)
    model.output_activation = {"S": "sigmoid", "M": "softmax", "I": None}[function]
    model.feature_names, model.class_names = {INPUT: _column_names(variables)}, classes
    if targets:
        model.metadata["target_names"] = _column_names(targets)
    if model.carries_state():
        model.metadata["predict_batch_size"] = 1
    for notice in dict.fromkeys(notices):
        warn(notice)
    return model


def _optional(setup: Element, section: str, tag: str, counter: str) -> list[Element]:
    found = setup.find(section)
    return [] if found is None else listed(found, tag, counter)


def _transformations(setup: Element) -> list[Element]:
    section = setup.find("Transformations")
    if section is None:
        return []
    found, count = section.findall("Transform"), integer(section, "NTransformations", 0)
    # TMVA counts an identity, but does not write it.
    chain = setup.findtext("Options/Option[@name='VarTransform']", "")
    identities = len(re.findall(r"(?:^|[,+])\s*I", chain))
    if not count - identities <= len(found) <= count:
        raise FormatError(f"<Transformations> has NTransformations={count}, but holds {len(found)}")
    return found


def _chained(elements: list[Element]) -> list[Node]:
    nodes: list[Node] = []
    seen: Counter[str] = Counter()
    for element in elements:
        stem = element.tag.removesuffix("Layer").lower()
        seen[stem] += 1
        source = nodes[-1].name if nodes else INPUT
        nodes.append(Node(f"{stem}_{seen[stem]}", element.tag, [source], element))
    return nodes


def _column_names(variables: list[Element]) -> list[str]:
    """Their expressions. Those of an array's elements are all the same, and get their index."""
    expressions = [text(variable, "Expression") for variable in variables]
    counts, seen = Counter(expressions), Counter[str]()
    names = []
    for variable, expression in zip(variables, expressions, strict=True):
        in_array = counts[expression] > 1 or variable.get("Type", "").endswith("[]")
        names.append(f"{expression}[{seen[expression]}]" if in_array else expression)
        seen[expression] += 1
    return names


def _class_names(setup: Element, function: str, outputs: int) -> tuple[str, ...] | None:
    """In the order of labels: a binary net gives the probability of the second, its signal."""
    classes = _optional(setup, "Classes", "Class", "NClass")
    names = [text(item, "Name") for item in sorted(classes, key=lambda c: integer(c, "Index", 0))]
    if function == "M" and names and len(names) != outputs:
        raise FormatError(f"its net has {outputs} outputs for {len(names)} classes")
    if len(set(names)) != len(names):
        raise FormatError("two of its classes have the same name")
    if function == "S" and len(names) == 2:
        return tuple(names if names[1] == "Signal" else names[::-1])
    return tuple(names) if function == "M" and names else None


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
    return document.matrix(document.last(node.spec, tag), (rows, columns))


def _window(element: Element) -> tuple[Shape, Shape]:
    kernel = integer(element, "FilterHeight"), integer(element, "FilterWidth")
    return kernel, (integer(element, "StrideRows"), integer(element, "StrideCols"))


def _activated(builder: Builder, node: Node, x: nn.Symbol) -> nn.Symbol:
    number = integer(node.spec, "ActivationFunction", 0, len(ACTIVATIONS) - 1)
    return vocabulary.activated(builder.add, x, list(ACTIVATIONS)[number])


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
