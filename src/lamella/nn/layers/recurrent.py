"""The recurrent layers."""

from abc import abstractmethod
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, as_numbers, common_float
from lamella.core.errors import ArgumentError, ShapeError, StateError
from lamella.core.execute import feed, update
from lamella.core.op import Copy
from lamella.nn.initializers import DEFAULT, Init, checked_init, new_weight
from lamella.nn.layers.base import SingleInput
from lamella.nn.masks import Mask
from lamella.nn.mode import current_mode
from lamella.nn.symbol import SEQUENCE, SampleShape, Symbol
from lamella.ops.recurrent import gru_cell, lstm_cell, plain_cell, run_cell
from lamella.primitives.recurrent_activations import ActivationSetting
from lamella.primitives.recurrent_cells import Cell


class Recurrent(SingleInput):
    """What the recurrent layers share. They turn (features, time) into (hidden, time)."""

    wants = SEQUENCE
    needs_packed_steps = False
    fixed_settings = ("hidden", "has_bias", "peepholes", "reset_after", "reverse")

    def __init__(
        self,
        hidden: int,
        activation: ActivationSetting,
        bias: bool,
        reverse: bool,
        stateful: bool,
        init: Init,
        recurrent_init: Init | None,
        name: str | None,
    ) -> None:
        super().__init__(name=name)
        self.hidden = checks.integer("hidden", hidden, 1)
        self.activation = activation
        self.has_bias = checks.flag("bias", bias)
        self.reverse = checks.flag("reverse", reverse)
        self.stateful = checks.flag("stateful", stateful)
        if reverse and stateful:
            raise ArgumentError(
                "a reversed layer cannot be stateful: it ends at a sequence's start, so its state "
                "does not lead on to the next piece; use one of reverse and stateful"
            )
        self.init = checked_init(init)
        self.recurrent_init = None if recurrent_init is None else checked_init(recurrent_init)
        self._carried = _CarriedState()
        self.checked_cell()

    @abstractmethod
    def checked_cell(self) -> Cell:
        """The checked settings of one step."""

    def build(self, shape: SampleShape) -> None:
        features, hidden = self._features(shape), self.hidden
        units = self.checked_cell().gate_count * hidden
        self.weight = new_weight(self.init, (units, features), self.dtype, (features, hidden))
        init = self.init if self.recurrent_init is None else self.recurrent_init
        if self.recurrent_init is None and np.ndim(init):
            init = DEFAULT  # An array is `weight` alone.
        self.recurrent_weight = new_weight(init, (units, hidden), self.dtype, (hidden, hidden))
        self.bias = new_weight(0, (units,), self.dtype) if self.has_bias else None

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if self._features(shape) != self.weight.shape[1]:
            raise ShapeError(f"it was built for {self.weight.shape[1]} features, got shape {shape}")
        return (self.hidden, shape[1])

    def output_kind(self, *parents: Symbol) -> str | None:
        return SEQUENCE

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.passthrough()

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        self.output_shape(x.shape[1:])
        cell, states = self.checked_cell(), []
        carries = self.stateful and not current_mode().probing
        if carries:
            spec = Spec((len(x), self.hidden), common_float(x.dtype, self.weight.dtype))
            states = self._carried.initial(spec, cell.state_count)
        weights = (self.weight, self.recurrent_weight, self.bias, self._extra_weight())
        y, *final = run_cell(cell, x, weights, states, mask and mask.values, self.reverse)
        if carries:
            self._carried.keep(final)
        return y

    @property
    def carried_state(self) -> Any:
        """A copy of the next call's start: h, for an LSTM (h, c), or None after a reset."""
        states = self._carried.read()
        return states and (states[0] if len(states) == 1 else tuple(states))

    @carried_state.setter
    def carried_state(self, state: Any) -> None:
        if not self.stateful:
            raise StateError("only a layer with stateful=True carries a state")
        if state is None:
            self.reset_state()
            return
        count = self.checked_cell().state_count
        parts = checks.listed(state) if count > 1 else [state]
        arrays = [as_numbers(part, "the state").astype(self.dtype) for part in parts]
        shapes = [array.shape for array in arrays]
        if not shapes or shapes != [(*shapes[0][:1], self.hidden)] * count or not shapes[0][1:]:
            raise ShapeError(
                f"the state is {count} array(s) of shape (batch, {self.hidden}), got {shapes}"
            )
        self._carried.write(arrays)

    def _backward_features(self, shape: SampleShape, parents: Sequence[Symbol]) -> int:
        return self.hidden if self.reverse else 0

    def reset_own_state(self) -> None:
        self._carried.reset()

    def _extra_weight(self) -> Variable | None:
        return None

    @staticmethod
    def _features(shape: SampleShape) -> int:
        if len(shape) != 2 or not shape[0]:
            raise ShapeError(f"it wants (batch, features, time), got samples of shape {shape}")
        return shape[0]


class RNN(Recurrent):
    """h = activation(weight @ x + recurrent_weight @ h + bias). It gives h at every step.

    `reverse` runs from the last step to the first; the output keeps the input's order. `stateful`
    starts each call from the state that the one before ended in, until `reset_state()`.
    `recurrent_init` is for `recurrent_weight`, which otherwise follows `init`.
    """

    def __init__(
        self,
        hidden: int,
        *,
        activation: ActivationSetting = "tanh",
        bias: bool = True,
        reverse: bool = False,
        stateful: bool = False,
        init: Init = DEFAULT,
        recurrent_init: Init | None = None,
        name: str | None = None,
    ) -> None:
        super().__init__(hidden, activation, bias, reverse, stateful, init, recurrent_init, name)

    def checked_cell(self) -> Cell:
        return plain_cell(self.activation)


class LSTM(Recurrent):
    """Long short-term memory, with the options of `RNN`. The weights' rows are gates i, f, g, o:

        c = gate(f) * c + gate(i) * activation(g)
        h = gate(o) * cell_activation(c)

    `cell_activation` defaults to `activation`. With `peepholes`, the rows of `peephole_weight`
    times c are added to i and f, and times the new c to o. The bias of f starts at 1.
    """

    def __init__(
        self,
        hidden: int,
        *,
        activation: ActivationSetting = "tanh",
        gate_activation: ActivationSetting = "sigmoid",
        cell_activation: ActivationSetting | None = None,
        peepholes: bool = False,
        bias: bool = True,
        reverse: bool = False,
        stateful: bool = False,
        init: Init = DEFAULT,
        recurrent_init: Init | None = None,
        name: str | None = None,
    ) -> None:
        self.gate_activation, self.cell_activation = gate_activation, cell_activation
        self.peepholes = checks.flag("peepholes", peepholes)
        super().__init__(hidden, activation, bias, reverse, stateful, init, recurrent_init, name)

    def checked_cell(self) -> Cell:
        return lstm_cell(self.activation, self.gate_activation, self.cell_activation)

    def build(self, shape: SampleShape) -> None:
        super().build(shape)
        if self.bias is not None:
            # A cell that starts by remembering lets gradients reach early steps.
            self.bias.assign(np.repeat([0, 1, 0, 0], self.hidden))
        peepholes = new_weight(0, (3, self.hidden), self.dtype) if self.peepholes else None
        self.peephole_weight = peepholes

    def _extra_weight(self) -> Variable | None:
        return self.peephole_weight


class GRU(Recurrent):
    """Gated recurrent unit, with the options of `RNN`. The weights' rows are gates r, z, n:

    n = activation(W_n x + b_n + gate(r) * (R_n h + recurrent_bias))    with `reset_after`
    n = activation(W_n x + b_n + R_n (gate(r) * h))                     without
    h = gate(z) * h + (1 - gate(z)) * n
    """

    def __init__(
        self,
        hidden: int,
        *,
        activation: ActivationSetting = "tanh",
        gate_activation: ActivationSetting = "sigmoid",
        reset_after: bool = True,
        bias: bool = True,
        reverse: bool = False,
        stateful: bool = False,
        init: Init = DEFAULT,
        recurrent_init: Init | None = None,
        name: str | None = None,
    ) -> None:
        self.gate_activation, self.reset_after = gate_activation, reset_after
        super().__init__(hidden, activation, bias, reverse, stateful, init, recurrent_init, name)

    def checked_cell(self) -> Cell:
        return gru_cell(self.activation, self.gate_activation, self.reset_after)

    def build(self, shape: SampleShape) -> None:
        super().build(shape)
        needed = self.has_bias and self.reset_after
        self.recurrent_bias = new_weight(0, (self.hidden,), self.dtype) if needed else None

    def _extra_weight(self) -> Variable | None:
        return self.recurrent_bias


class _CarriedState:
    """The state that a layer carries from one call to the next.

    A call is fed the states from the host, so a replay too sees a reset or another batch size.
    Recording a call, as `summary` does, therefore changes nothing.
    """

    def __init__(self) -> None:
        #: Where calls leave their states. Plans write there, so each size keeps its arrays.
        self._homes: dict[Spec, list[Array]] = {}
        self._current: list[Array] | None = None

    def initial(self, spec: Spec, count: int) -> list[Variable]:
        self._home(spec, count)
        return [Variable(feed(spec, partial(self._resume, spec, slot))) for slot in range(count)]

    def keep(self, states: Sequence[Variable]) -> None:
        for home, state in zip(self._homes[states[0].data.spec], states, strict=True):
            update(Copy(home.dtype), [state.data], [home])

    def read(self) -> list[Buffer] | None:
        return None if self._current is None else [home.read().copy() for home in self._current]

    def write(self, states: Sequence[Buffer]) -> None:
        self._current = self._home(Spec(states[0].shape, states[0].dtype), len(states))
        for home, state in zip(self._current, states, strict=True):
            home.assign(state)

    def reset(self) -> None:
        self._current = None

    def _home(self, spec: Spec, count: int) -> list[Array]:
        return self._homes.setdefault(spec, [Array.zeros(*spec) for _ in range(count)])

    def _resume(self, spec: Spec, slot: int) -> Buffer:
        if self._current is not self._homes[spec]:
            states = self.read() or [np.zeros(spec.shape)] * len(self._homes[spec])
            if states[0].shape != spec.shape:
                raise ShapeError(
                    f"a stateful layer carries the state of {len(states[0])} sequences, but got a "
                    f"batch of {spec.shape[0]}; keep the batch size, or call reset_state() first"
                )
            self.write([state.astype(spec.dtype) for state in states])
        return self._homes[spec][slot].read()
