"""Running a recurrent layer in both directions, and taking what a sequence ends in."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.nn.layers.base import SingleInput
from lamella.nn.layers.recurrent import Recurrent
from lamella.nn.masks import Mask
from lamella.nn.symbol import MIXED_DIRECTIONS, SEQUENCE, InputType, SampleShape, Symbol

_MERGES: dict[str, Callable[[Variable, Variable], Variable]] = {
    "concat": lambda a, b: ops.concat([a, b], axis=1),
    "sum": lambda a, b: a + b,
    "multiply": lambda a, b: a * b,
    "average": lambda a, b: (a + b) * 0.5,
}


class Bidirectional(SingleInput):
    """`layer` as `forward_layer`, and a reversed one with weights of its own as `backward_layer`.

    `merge` joins their outputs at each step; "concat" puts the forward features first. With
    `last_step` it merges their two final states instead, and gives no sequence.
    """

    wants = SEQUENCE
    needs_packed_steps = False
    consumed_settings = ("layer",)

    def __init__(
        self,
        layer: Recurrent,
        merge: str = "concat",
        *,
        last_step: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        if not isinstance(layer, Recurrent):
            raise ArgumentTypeError(f"Bidirectional takes an RNN, LSTM or GRU, got {layer!r}")
        if layer.reverse or layer.stateful:
            raise ArgumentError(
                f"Bidirectional takes a layer without reverse or stateful, got {layer!r}"
            )
        self.merge = checks.choice("merge", merge, _MERGES)
        self.last_step = checks.flag("last_step", last_step)
        self.forward_layer = layer
        settings = copy.deepcopy(layer.config())
        settings["reverse"] = True
        self.backward_layer = type(layer)(**settings)
        layer.pass_settings_to([self.backward_layer])

    def build(self, shape: SampleShape) -> None:
        self.forward_layer.build_once([shape])
        self.backward_layer.build_once([shape])

    def output_shape(self, shape: SampleShape) -> SampleShape:
        time = self.forward_layer.output_shape(shape)[1]
        features = self.forward_layer.hidden * (2 if self.merge == "concat" else 1)
        return (features,) if self.last_step else (features, time)

    def output_kind(self, *parents: Symbol) -> str | None:
        return None if self.last_step else SEQUENCE

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return None if self.last_step else mask.passthrough()

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        onward, back = self.forward_layer(x, mask=mask), self.backward_layer(x, mask=mask)
        if self.last_step:
            onward = ops.last_step(onward, mask=mask and mask.values)
            back = ops.last_step(back, mask=mask and mask.values, backward=back.shape[1])
        return _MERGES[checks.choice("merge", self.merge, _MERGES)](onward, back)

    def _backward_features(self, shape: SampleShape, parents: Sequence[Symbol]) -> int:
        if self.last_step:
            return 0
        return self.backward_layer.hidden if self.merge == "concat" else MIXED_DIRECTIONS


class LastStep(SingleInput):
    """Each sample's last real step: (features, time) becomes (features,).

    A reversed layer ends at the first step, so the last `backward` features are taken there.
    "auto" counts those that come from a reversed or `Bidirectional` layer.
    `backward=0` takes the last step of all features, like `y[:, :, -1]`.
    """

    wants = SEQUENCE
    needs_packed_steps = False

    def __init__(self, *, backward: int | str = "auto", name: str | None = None) -> None:
        super().__init__(name=name)
        #: For "auto": the number as found in a graph, and that of the latest call outside one.
        self._counted: int | None = None
        self._latest = 0
        if isinstance(backward, str):
            self.backward: int | str = checks.choice("backward", backward, ["auto"])
        else:
            self.backward = checks.integer("backward", backward, 0)

    @property
    def backward_features(self) -> int:
        """`backward` as a number."""
        if not isinstance(self.backward, str):
            return self.backward
        return self._latest if self._counted is None else self._counted

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if len(shape) < 2:
            raise ShapeError(f"it wants (batch, features, time), got samples of shape {shape}")
        checks.integer("backward", self.backward_features, 0, shape[0])
        return (shape[0], *shape[2:])

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return None

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        return ops.last_step(x, mask=mask and mask.values, backward=self.backward_features)

    def connect(self, *parents: Any, name: str | None = None, hint: Symbol | None = None) -> Symbol:
        if self.backward == "auto" and len(parents) == 1 and isinstance(parents[0], Symbol):
            with self.naming_errors(name or self.name):
                count = _backward_features(parents[0].type)
            if self._counted not in (None, count):
                # Its earlier places, as in a model from which this one was edited, keep theirs.
                return LastStep(name=self.name).connect(*parents, name=name, hint=hint)
            self._counted = count
        return super().connect(*parents, name=name, hint=hint)

    def _expect(self, given: InputType) -> None:
        if self.backward == "auto" and self._counted is None:
            # Not a change of the layer, which would have its plans recorded again.
            vars(self)["_latest"] = _backward_features(given)


def _backward_features(given: InputType) -> int:
    if given.backward_features == MIXED_DIRECTIONS:
        raise ArgumentError(
            "a Bidirectional's merge has mixed two directions that end at different steps; "
            "for their final states use Bidirectional(..., last_step=True) in its place, "
            "and for the last step as it is, LastStep(backward=0)"
        )
    return given.backward_features
