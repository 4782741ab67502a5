"""LBANN's weights: named objects that a model owns, and that any of its layers may list."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core import checks, random
from lamella.core.dtypes import FLOAT32, Buffer, Shape
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.composing import Parameter
from lamella.formats.importing import Builder
from lamella.formats.lbann import dumps
from lamella.formats.lbann.description import Layer, numbers
from lamella.formats.protobuf import Message
from lamella.formats.refusals import UnsupportedError
from lamella.nn.interface import SampleShape, new_weight

_SCHEMES = [
    f"{family}_{law}" for family in ("glorot", "he", "lecun") for law in ("normal", "uniform")
]
_SUFFIX = "_initializer"


@dataclass(frozen=True)
class Slot:
    """What a layer needs in one place of its list of weights."""

    #: The Variable of our layer, and the end of the name that LBANN gives such weights.
    attribute: str
    suffix: str
    shape: Shape
    #: A scheme or a constant, for weights that the layer does not list.
    default: str | float
    fans: tuple[int, int] = (1, 1)
    #: A dense layer's weights are a matrix. All others are one column.
    matrix: bool = False

    @property
    def matrix_shape(self) -> tuple[int, int]:
        height = self.shape[0] if self.matrix else math.prod(self.shape)
        return height, math.prod(self.shape) // height


@dataclass(kw_only=True)
class Weights(Parameter):
    frozen: bool
    #: The fields that are written back, as plain data.
    kept: dict[str, Any] = field(default_factory=dict)


class WeightStore:
    def __init__(self, model: Message, folder: Path, dumped: Path | None) -> None:
        self._folder, self._dumped = folder, dumped
        self._declared: dict[str, Message] = {}
        for message in model.messages("weights"):
            if self._declared.setdefault(message.text("name"), message) is not message:
                raise FormatError(f"two weights are named {message.text('name')!r}")
        self.used: dict[str, Weights] = {}
        self._made = 0
        #: In a dry run all is checked and counted, but no weights are drawn.
        self.dry_run = True
        self._stored: dict[str, Buffer] = {}

    def end_dry_run(self) -> None:
        self.used, self._made, self.dry_run = {}, 0, False

    def get(self, name: str, listed: bool, slot: Slot, frozen: bool) -> Weights:
        limits.check_shape(f"the weights {name!r}", slot.shape)
        if listed and name not in self._declared:
            raise FormatError(f"it lists the weights {name!r}, which the model does not have")
        if (known := self.used.get(name)) is None:
            known = self.used[name] = self._new(name, listed, slot, frozen)
        elif known.values.shape != slot.matrix_shape:
            raise FormatError(f"it needs {name!r} as {slot.shape}, but another layer does not")
        elif known.frozen != frozen:
            raise FormatError(f"of the layers that share {name!r}, only some are frozen")
        else:
            self._count(slot)
        return known

    def _count(self, slot: Slot) -> None:
        self._made += math.prod(slot.shape)
        limits.check_count("weights without values", self._made, limits.MAX_UNSTORED_WEIGHTS)

    def _new(self, name: str, listed: bool, slot: Slot, frozen: bool) -> Weights:
        message = self._declared[name] if listed else Message("weights")
        # The older dialect has the initializer's block directly in the weights.
        holder = message.message("initializer") if "initializer" in message else message
        keys = [key for key in holder.fields if key.endswith(_SUFFIX)][:1]
        kind = keys[0].removesuffix(_SUFFIX) if keys else ""
        block = holder.message(keys[0] if keys else "")
        if name in self._stored:
            values = self._stored.pop(name)
        elif self._dumped is not None:
            values = self._stored[name] = dumps.read(self._dumped, name, slot.matrix_shape)
        else:
            values = self._initial(kind or (0.0 if listed else slot.default), block, slot)
            if unknown := block.unread():
                raise UnsupportedError(f"{name!r} has the unknown options {', '.join(unknown)}")
        trainable = "no_optimizer" not in message.message("optimizer")
        kept = message.plain(["optimizer", "datatype", "sharded", "sharding_strategy"])
        if keys and kind not in ("value", "numpy"):
            kept["initializer"] = holder.plain(keys)
        if unknown := [*message.unread(), *holder.unread()]:
            raise UnsupportedError(f"{name!r} has the unknown options {', '.join(unknown)}")
        return Weights(name, trainable, values, frozen=frozen, kept=kept)

    def _initial(self, kind: str | float, block: Message, slot: Slot) -> Buffer:
        shape = slot.matrix_shape
        if kind in ("value", "numpy"):
            values = self._listed_values(block) if kind == "value" else self._numpy(block)
            if values.size != math.prod(shape):
                raise FormatError(f"it needs weights {slot.shape}, but has {values.size:,} numbers")
            return np.array(values).reshape(shape, order="F" if kind == "value" else "C")
        self._count(slot)
        draw = self._sampler(kind, block, slot)
        return np.broadcast_to(FLOAT32.type(0), shape) if self.dry_run else draw()

    @staticmethod
    def _sampler(kind: str | float, block: Message, slot: Slot) -> Callable[[], Buffer]:
        shape = slot.matrix_shape
        if kind == "uniform":
            low, high = (checks.number(key, block.number(key), -math.inf) for key in ("min", "max"))
            return lambda: random.next_generator().uniform(low, high or float(not low), shape)
        if kind == "normal":
            mean, spread = block.number("mean"), block.number("standard_deviation")
            checks.number("standard_deviation", spread, 0)
            return lambda: random.next_generator().normal(mean, spread or float(not mean), shape)
        if kind == "constant":
            kind = checks.number("value", block.number("value"), -math.inf)
        if isinstance(kind, str) and kind not in _SCHEMES:
            raise UnsupportedError(f"the {kind} initializer is not supported")
        return lambda: new_weight(kind, shape, FLOAT32, slot.fans).numpy()

    @staticmethod
    def _listed_values(block: Message) -> Buffer:
        return np.array([*numbers(block, "values", float), *numbers(block, "values_d", float)])

    def _numpy(self, block: Message) -> Buffer:
        path = limits.side_file(self._folder, block.text("file"))
        try:  # A map, since the header could otherwise ask for any amount of memory.
            values: Buffer = np.lib.format.open_memmap(path, mode="r")
        except Exception as error:
            raise FormatError(f"{path.name} is not a whole .npy file ({error})") from None
        if values.dtype.kind not in "fiu":
            raise FormatError(f"{path.name} holds {values.dtype}, not numbers")
        return values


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
    """What the converters of one file share: its weights, and the layers that they have added."""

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
