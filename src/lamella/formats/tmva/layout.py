"""The options that describe the net: `Layout`, `InputLayout` and `VarTransform`."""

import math
import re
from collections.abc import Callable, Collection, Sequence
from functools import partial

from lamella import nn
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError
from lamella.formats.tmva import fields, vocabulary
from lamella.formats.tmva.vocabulary import (
    ACTIVATIONS,
    CELLS,
    CURVE_SAMPLES,
    as_image,
    as_row,
    as_sequence,
)
from lamella.nn.interface import Transform

_FORMS = {
    "DENSE": "DENSE|width|ACTIVATION",
    "CONV": "CONV|filters|height|width|stride_h|stride_w|pad_h|pad_w|ACTIVATION",
    "MAXPOOL": "MAXPOOL|height|width|stride_h|stride_w",
    "RESHAPE": "RESHAPE|FLAT or RESHAPE|channels|height|width",
    "BNORM": "BNORM|momentum|epsilon",
    "RNN": "RNN|state|input|steps|remember|sequence",
    "LSTM": "LSTM|state|input|steps|remember|sequence",
    "GRU": "GRU|state|input|steps|remember|sequence|reset_after",
}
_LAYERS: dict[str, Callable[..., Transform]] = {
    "N": partial(nn.MinMax, -1, 1),
    "S": partial(nn.MinMax, -1, 1, keep_zero=True),
    "D": partial(nn.Decorrelate, keep_zero=True),
    "P": nn.PCA,
    "G": partial(nn.Gaussianize, CURVE_SAMPLES, even=True),
    "U": partial(nn.Uniformize, CURVE_SAMPLES, even=True),
}
_SPELLINGS = (
    "N Norm Normalise Normalize",
    "S Scale ScaleNorm",
    "D Deco Decorrelate",
    "P PCA",
    "G Gauss",
    "U Uniform",
    "I Ident Identity None",
)
_LETTERS = {name: names[0] for names in _SPELLINGS for name in names.split()}
_STEP = re.compile(r"\s*(\w+)\s*(?:\(([^()]*)\))?\s*(?:[,+]|$)")


def input_shape(text: str, variables: int) -> Shape:
    sizes = [fields.integer("each size", part, 0) for part in fields.parts(text, "|")]
    if not any(sizes):
        return (1, 1, variables)
    if len(sizes) > 3 or math.prod(sizes) != variables:
        raise ArgumentError(
            f"it must be C|H|W, steps|features or one number, whose product is the {variables} "
            f"variables; got {text!r}"
        )
    return ((1, 1, *sizes), (sizes[0], 1, sizes[-1]), tuple(sizes))[len(sizes) - 1]


def _add(layer: nn.Layer, x: nn.Symbol) -> nn.Symbol:
    return layer.connect(x)


class Layout:
    """Calls the layers of a `Layout` string. Those at `dropout_at` get a dropout before them."""

    def __init__(self, shape: Shape, outputs: int, init: str, dropout_at: Collection[int]) -> None:
        self._shape, self._outputs, self._init, self._dropout_at = shape, outputs, init, dropout_at
        self.dropouts: dict[int, nn.Dropout] = {}

    def connect(self, text: str, x: nn.Symbol) -> nn.Symbol:
        for position, layer in enumerate(fields.parts(text, ",")):
            with fields.within(f"layer {position + 1} ({layer})"):
                x = self._layer(fields.parts(layer, "|") or [layer], x, position)
        x = as_row(_add, x)
        if x.shape != (self._outputs,) or not text.strip(", "):
            raise ArgumentError(
                f"it must end in {self._outputs} output(s), as DENSE|0|LINEAR does, "
                f"but it gives {x.shape[0]}"
            )
        return x

    def _layer(self, words: Sequence[str], x: nn.Symbol, position: int) -> nn.Symbol:
        kind, *rest = words
        if kind == "DENSE" or kind not in _FORMS:
            return self._dense([word for word in words if word != "DENSE"], x, position)
        if kind == "CONV":
            named = len(rest) == 8
            activation = fields.choice("activation", rest.pop(), ACTIVATIONS) if named else "TANH"
            filters, *sizes = _sizes(kind, rest, 7, 7)
            kernel, stride, padding = zip(sizes[::2], sizes[1::2], strict=True)
            conv = nn.Conv(filters, kernel, stride=stride, padding=padding, init=self._init)
            return vocabulary.activated(_add, _add(conv, self._image(x)), activation)
        if kind == "MAXPOOL":
            sizes = _sizes(kind, rest, 4, 4)
            return _add(nn.MaxPool(tuple(sizes[:2]), stride=tuple(sizes[2:])), self._image(x))
        if kind == "RESHAPE":
            if rest and rest[-1].isalpha():
                fields.choice("way to reshape", rest[-1], ["FLAT"])
                return as_row(_add, x)
            return as_image(_add, x, tuple(_sizes(kind, rest, 3, 3)))
        if kind == "BNORM":
            return self._batch_norm(rest, x)
        return self._recurrent(kind, rest, x)

    def _dense(self, words: Sequence[str], x: nn.Symbol, position: int) -> nn.Symbol:
        """Its fields come in any order."""
        names = [word for word in words if word.isidentifier() and word not in ("N", "n")]
        for name in names:
            fields.choice("layer or activation", name, [*_FORMS, *ACTIVATIONS])
        widths = [word for word in words if word not in names]
        if len(names) > 1 or len(widths) > 1 or not set(names) <= set(ACTIVATIONS):
            raise ArgumentError(f"the form is {_FORMS['DENSE']}")
        width = fields.formula(widths[0], math.prod(self._shape)) if widths else 0
        x = as_row(_add, x)
        if position in self._dropout_at:
            x = _add(self.dropouts.setdefault(position, nn.Dropout(0)), x)
        x = _add(nn.Dense(width or self._outputs, init=self._init), x)
        return vocabulary.activated(_add, x, names[0] if names else "TANH")

    def _batch_norm(self, words: Sequence[str], x: nn.Symbol) -> nn.Symbol:
        if len(words) > 2:
            raise ArgumentError(f"the form is {_FORMS['BNORM']}")
        momentum = fields.number("the momentum", words[0], -math.inf, 1) if words else -1
        eps = fields.number("epsilon", words[1]) if words[1:] else 1e-4
        layer = vocabulary.batch_norm(momentum=None if momentum < 0 else momentum, eps=eps)
        return _add(layer, x)

    def _recurrent(self, kind: str, words: Sequence[str], x: nn.Symbol) -> nn.Symbol:
        size, features, steps, *flags = _sizes(kind, words, 3, 6 if kind == "GRU" else 5)
        if max(flags, default=0) > 1:
            raise ArgumentError(f"the flags are 0 or 1, in {_FORMS[kind]}")
        remember, sequence, reset_after = map(bool, [*flags, 0, 0, 0][:3])
        if remember:
            raise ArgumentError(
                "remember=1 carries the state on to unrelated events, which makes answers depend "
                "on their order; set it to 0"
            )
        options = {"reset_after": reset_after} if kind == "GRU" else {}
        layer = CELLS[kind].layer(size, init=self._init, **options)  # type: ignore[arg-type]
        x = _add(layer, as_sequence(_add, x, steps, features))
        vocabulary.keep_gru_writable(layer)
        return x if sequence else _add(nn.LastStep(), x)

    def _image(self, x: nn.Symbol) -> nn.Symbol:
        if len(x.shape) == 3:
            return x
        if x.shape != (math.prod(self._shape),):
            raise ArgumentError("it needs an image, so put RESHAPE|channels|height|width before it")
        return as_image(_add, x, self._shape)


def _sizes(kind: str, words: Sequence[str], least: int, most: int) -> list[int]:
    if not least <= len(words) <= most:
        raise ArgumentError(f"the form is {_FORMS[kind]}")
    return [fields.integer(f"each number of {_FORMS[kind]}", word, 0) for word in words]


def transforms(
    text: str, variables: Sequence[str], targets: int
) -> tuple[list[Transform], list[Transform]]:
    """The layers for the variables, and the steps for the targets."""
    of_variables: list[Transform] = []
    of_targets: list[Transform] = []
    position = 0
    while position < len(text):
        if not (step := _STEP.match(text, position)):
            raise ArgumentError(f"the form is N,D(x0,x2), but it has {text[position:]!r}")
        position, name = step.end(), step[1].removesuffix("_AllClasses")
        if "_" in name:
            raise ArgumentError(
                f"{name} is fitted to one class, which TMVA's Reader does not use either; "
                f"write {name.partition('_')[0]}"
            )
        letter = _LETTERS[fields.choice("transformation", name, _LETTERS)]
        if letter == "I":
            continue
        selection = fields.parts(step[2] or "", ",") or ["_V_", "_T_"][: 1 + (letter in "NSU")]
        columns, target_columns = _selected(selection, variables, targets)
        if columns:
            of_variables.append(_LAYERS[letter](columns=_unless_all(columns, len(variables))))
        if target_columns:
            # The inverse of a rank is flat beyond the data, where a net would get no gradient.
            make = _LAYERS["N" if letter in "GU" else letter]
            of_targets.append(make(columns=_unless_all(target_columns, targets)))
    return of_variables, of_targets


def _selected(
    selection: Sequence[str], variables: Sequence[str], targets: int
) -> tuple[set[int], set[int]]:
    counts = {"V": len(variables), "T": targets}
    chosen: dict[str, set[int]] = {"V": set(), "T": set()}
    for item in selection:
        if keyword := re.fullmatch(r"_([VT])(\d*)_", item):
            kind, index = keyword.groups()
            one = [fields.integer(item, index, 0, counts[kind] - 1)] if index else None
            chosen[kind].update(one or range(counts[kind]))
        else:
            elements = [at for at, name in enumerate(variables) if name.startswith(f"{item}[")]
            chosen["V"].update(
                elements or [variables.index(fields.choice("variable", item, variables))]
            )
    return chosen["V"], chosen["T"]


def _unless_all(columns: set[int], count: int) -> tuple[int, ...] | None:
    return None if len(columns) == count else tuple(sorted(columns))
