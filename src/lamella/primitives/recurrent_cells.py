"""One time step of each recurrent cell, and its gradient, in NumPy.

All arrays here are (batch, features). `driven` is x @ weight.T + bias. `extra` is the one weight
that only some cells have: an LSTM's peepholes, or the recurrent bias of a GRU.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer, Shape
from lamella.primitives.matmul import product
from lamella.primitives.recurrent_activations import SIGMOID, TANH, Activation


class StepGradients(NamedTuple):
    driven: Buffer
    states: Sequence[Buffer]
    recurrent: Buffer
    extra: Buffer | None = None


class Step(NamedTuple):
    #: The new states, of which the first is also the output.
    states: Sequence[Buffer]
    #: What a kernel keeps so that backward need not multiply again.
    kept: Sequence[Buffer]
    #: Takes the gradients of the new states.
    backward: Callable[..., StepGradients]


@dataclass(frozen=True)
class Cell(ABC):
    activation: Activation = TANH

    gate_count: ClassVar[int]
    kept_count: ClassVar[int]
    state_count: ClassVar[int] = 1

    def extra_shape(self, hidden: int) -> Shape | None:
        return None

    @abstractmethod
    def step(
        self, driven: Buffer, states: Sequence[Buffer], recurrent: Buffer, extra: Buffer | None
    ) -> Step: ...


@dataclass(frozen=True)
class PlainCell(Cell):
    gate_count = 1
    kept_count = 1

    def step(
        self, driven: Buffer, states: Sequence[Buffer], recurrent: Buffer, extra: Buffer | None
    ) -> Step:
        (h,) = states
        total = driven + product(h, recurrent.T)

        def backward(dh: Buffer) -> StepGradients:
            grad = self.activation.backward(dh, total)
            return StepGradients(grad, [product(grad, recurrent)], product(grad.T, h))

        new_h = self.activation(total)
        return Step([new_h], [new_h], backward)


@dataclass(frozen=True)
class LSTMCell(Cell):
    gate_activation: Activation = SIGMOID
    cell_activation: Activation = TANH

    gate_count = 4
    kept_count = 4
    state_count = 2

    def extra_shape(self, hidden: int) -> Shape:
        return (3, hidden)

    def step(
        self, driven: Buffer, states: Sequence[Buffer], recurrent: Buffer, extra: Buffer | None
    ) -> Step:
        (h, c), gate = states, self.gate_activation
        to_i, to_f, to_g, to_o = np.split(driven + product(h, recurrent.T), 4, axis=1)
        if extra is not None:
            to_i, to_f = to_i + extra[0] * c, to_f + extra[1] * c
        i, f, g = gate(to_i), gate(to_f), self.activation(to_g)
        new_c = f * c + i * g
        if extra is not None:
            to_o = to_o + extra[2] * new_c
        o, shown = gate(to_o), self.cell_activation(new_c)

        def backward(dh: Buffer, dc: Buffer) -> StepGradients:
            do = gate.backward(dh * shown, to_o)
            dc = dc + self.cell_activation.backward(dh * o, new_c)
            if extra is not None:
                dc = dc + do * extra[2]
            di, df = gate.backward(dc * g, to_i), gate.backward(dc * c, to_f)
            grad = np.hstack([di, df, self.activation.backward(dc * i, to_g), do])
            dc, peepholes = dc * f, None
            if extra is not None:
                dc = dc + di * extra[0] + df * extra[1]
                peepholes = np.sum([di * c, df * c, do * new_c], axis=1)
            return StepGradients(
                grad, [product(grad, recurrent), dc], product(grad.T, h), peepholes
            )

        return Step([o * shown, new_c], [i, f, g, o], backward)


@dataclass(frozen=True)
class GRUCell(Cell):
    gate_activation: Activation = SIGMOID
    #: Whether the reset gate acts after the recurrent product, or on the state before it.
    reset_after: bool = True

    gate_count = 3
    kept_count = 4

    def extra_shape(self, hidden: int) -> Shape | None:
        return (hidden,) if self.reset_after else None

    def step(
        self, driven: Buffer, states: Sequence[Buffer], recurrent: Buffer, extra: Buffer | None
    ) -> Step:
        (h,), gate = states, self.gate_activation
        gates = 2 * h.shape[1]
        for_gates, for_n = recurrent[:gates], recurrent[gates:]
        to_r, to_z = np.split(driven[:, :gates] + product(h, for_gates.T), 2, axis=1)
        r, z = gate(to_r), gate(to_z)
        source = h if self.reset_after else r * h
        mixed = product(source, for_n.T) + (0 if extra is None else extra)
        to_n = driven[:, gates:] + (r * mixed if self.reset_after else mixed)
        n = self.activation(to_n)

        def backward(dh: Buffer) -> StepGradients:
            dn = self.activation.backward(dh * (1 - z), to_n)
            dmixed = dn * r if self.reset_after else dn
            dsource = product(dmixed, for_n)
            dr = gate.backward(dn * mixed if self.reset_after else dsource * h, to_r)
            dgates = np.hstack([dr, gate.backward(dh * (h - n), to_z)])
            return StepGradients(
                np.hstack([dgates, dn]),
                [
                    dh * z
                    + product(dgates, for_gates)
                    + (dsource if self.reset_after else dsource * r)
                ],
                np.vstack([product(dgates.T, h), product(dmixed.T, source)]),
                None if extra is None else dmixed.sum(0),
            )

        kept = [r, z, n, mixed if self.reset_after else source]
        return Step([n + z * (h - n)], kept, backward)
