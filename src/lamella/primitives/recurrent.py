"""A recurrent cell run over whole sequences, and the picking of their last steps.

Sequences are (batch, features, time). A mask is boolean, (batch, time). Where it is false the
state is carried, the output is zero, and x is not read.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.core.execute import call, call_all
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives.matmul import product
from lamella.primitives.recurrent_cells import Cell
from lamella.primitives.recurrent_expansion import unrolled

#: The inputs of a Recurrence. All from BIAS on are optional, and absent states are zero.
X, WEIGHT, RECURRENT, BIAS, EXTRA, MASK, HIDDEN_STATE, CELL_STATE = range(8)
_DIFFERENTIABLE = (X, WEIGHT, RECURRENT, BIAS, EXTRA, HIDDEN_STATE, CELL_STATE)


@dataclass(frozen=True)
class _OverTime(Op):
    cell: Cell
    reverse: bool

    def times(self, count: int) -> range:
        return range(count)[:: -1 if self.reverse else 1]


def _rows(steps: Buffer) -> Buffer:
    times, batch, features = steps.shape
    return steps.reshape(times * batch, features)


def _driven(
    x: Buffer, weight: Buffer, bias: Buffer | None, mask: Buffer | None
) -> tuple[Buffer, Buffer, Buffer]:
    """Each (time, batch, ...): which steps are real, x at those, and x @ weight.T + bias."""
    real = (np.ones(x.shape[::2], bool) if mask is None else mask).T[..., None]
    steps = np.where(real, x.transpose(2, 0, 1), 0)
    return real, steps, product(steps, weight.T) + (0 if bias is None else bias)


@dataclass(frozen=True)
class Recurrence(_OverTime):
    """Gives the output sequence, the final states, and the trace.

    The trace is (time, batch, parts, hidden): the states before each step, and then what the cell
    keeps. It is zero at masked steps.
    """

    operands = ("x", "weight", "recurrent", "bias", "extra", "mask", "h", "c")
    #: Whether it gives the trace, without which there is no gradient.
    traced: bool
    #: Whether it gives the output sequence.
    sequence: bool = True

    needs_inputs = dict.fromkeys(_DIFFERENTIABLE, (X, WEIGHT, RECURRENT, BIAS, EXTRA, MASK))
    needs_outputs = (-1,)

    def infer(self, x: Spec, weight: Spec, recurrent: Spec, *others: Spec | None) -> Sequence[Spec]:
        (batch, _, time), hidden, cell = x.shape, recurrent.shape[1], self.cell
        shapes = [
            *[(batch, hidden, time)] * self.sequence,
            *[(batch, hidden)] * cell.state_count,
            *[(time, batch, cell.state_count + cell.kept_count, hidden)] * self.traced,
        ]
        return [Spec(shape, x.dtype) for shape in shapes]

    def flops(self, *specs: Any) -> int:
        x, weight, recurrent = specs[:BIAS]
        return int(2 * x.shape[0] * x.shape[2] * (weight.size + recurrent.size))

    def compute(self, out: Outputs, *inputs: Any) -> None:
        x, weight, recurrent, bias, extra, mask, *initial = inputs
        real, _, driven = _driven(x, weight, bias, mask)
        zero = np.zeros((len(x), recurrent.shape[1]), x.dtype)
        states = [zero if state is None else state for state in initial[: self.cell.state_count]]
        for t in self.times(x.shape[2]):
            step = self.cell.step(driven[t], states, recurrent, extra)
            if self.sequence:
                out[0][:, :, t] = np.where(real[t], step.states[0], 0)
            if self.traced:
                out[-1][t] = np.where(real[t], [*states, *step.kept], 0).swapaxes(0, 1)
            states = [np.where(real[t], *pair) for pair in zip(step.states, states, strict=True)]
        for target, state in zip(out[self.sequence :], states, strict=False):
            target[...] = state

    def gradient(self, step: Backward) -> Gradients:
        wanted = tuple(slot for slot in _DIFFERENTIABLE if step.wanted[slot])
        dy = step.grads[0] if self.sequence else None
        dh, dc = [*step.grads[self.sequence : -1], None][:2]
        saved = [step.inputs[slot] for slot in range(HIDDEN_STATE)]
        op = RecurrenceGradient(self.cell, self.reverse, wanted)
        results = dict(zip(wanted, call_all(op, *saved, dh, dc, dy, step.outputs[-1]), strict=True))
        return [results.get(slot) for slot in range(CELL_STATE + 1)]

    def expand(self, x: Array, *others: Any) -> Sequence[Array]:
        return unrolled(self.cell, self.times(x.shape[2]), x, *others)[not self.sequence :]


@dataclass(frozen=True)
class RecurrenceGradient(_OverTime):
    """Takes a Recurrence's inputs, with the final states' gradients in place of the initial states,
    and then the output's gradient and the trace. Absent gradients are zero.
    """

    operands = ("x", "weight", "recurrent", "bias", "extra", "mask", "dh", "dc", "dy", "trace")
    #: The inputs whose gradients it gives.
    wanted: tuple[int, ...]

    def infer(self, *specs: Any) -> Sequence[Spec]:
        x = specs[X]
        state = Spec((x.shape[0], specs[RECURRENT].shape[1]), x.dtype)
        return [state if slot >= HIDDEN_STATE else specs[slot] for slot in self.wanted]

    def flops(self, *specs: Any) -> int:
        x, weight, recurrent = specs[:BIAS]
        sizes = [specs[slot].size for slot in (WEIGHT, RECURRENT) if slot in self.wanted]
        sizes += [recurrent.size, weight.size if X in self.wanted else 0]
        return int(2 * x.shape[0] * x.shape[2] * sum(sizes))

    def compute(self, out: Outputs, *inputs: Any) -> None:
        x, weight, recurrent, bias, extra, mask, *final, dy, trace = inputs
        real, steps, driven = _driven(x, weight, bias, mask)
        count, zero = self.cell.state_count, np.zeros((len(x), recurrent.shape[1]), x.dtype)
        state_grads = [zero if grad is None else grad for grad in final[:count]]
        ddriven, drecurrent = np.empty_like(driven), np.zeros_like(recurrent)
        dextra = None if extra is None else np.zeros_like(extra)
        for t in reversed(self.times(x.shape[2])):
            grads = [
                state_grads[0] if dy is None else state_grads[0] + dy[:, :, t],
                *state_grads[1:],
            ]
            step = self.cell.step(driven[t], trace[t].swapaxes(0, 1)[:count], recurrent, extra)
            own = step.backward(*(np.where(real[t], grad, 0) for grad in grads))
            state_grads = [
                np.where(real[t], *pair) for pair in zip(own.states, state_grads, strict=True)
            ]
            ddriven[t] = own.driven
            drecurrent += own.recurrent
            if dextra is not None:
                dextra += own.extra
        results = {
            X: product(ddriven, weight).transpose(1, 2, 0),
            WEIGHT: product(_rows(ddriven).T, _rows(steps)),
            RECURRENT: drecurrent,
            BIAS: ddriven.sum((0, 1)),
            EXTRA: dextra,
            **dict(enumerate(state_grads, HIDDEN_STATE)),
        }
        for target, slot in zip(out, self.wanted, strict=True):
            target[...] = results[slot]


@dataclass(frozen=True)
class _AtEnds(Op):
    #: This many features, the last ones, are taken at the first real step instead.
    backward: int

    def picked(self, shape: Shape, mask: Buffer | None) -> Buffer:
        """True at the one step of each sample and feature that is taken."""
        real = np.ones((shape[0], shape[2]), bool) if mask is None else mask
        seen = real.cumsum(1)
        at_first = np.arange(shape[1]) >= shape[1] - self.backward
        wanted = np.where(at_first, 1, real.sum(1, keepdims=True))
        chosen: Buffer = real[:, None] & (seen[:, None] == wanted[..., None])
        return chosen.reshape(shape[:3] + (1,) * (len(shape) - 3))


class LastStep(_AtEnds):
    """Each sample's last real step, or zero if it has none."""

    operands = ("x", "mask")
    needs_inputs = {0: (1,)}

    def infer(self, x: Spec, mask: Spec | None) -> Sequence[Spec]:
        return [Spec(x.shape[:2] + x.shape[3:], x.dtype)]

    def compute(self, out: Outputs, x: Buffer, mask: Buffer | None) -> None:
        np.sum(x, 2, out=out[0], where=self.picked(x.shape, mask))

    def gradient(self, step: Backward) -> Gradients:
        op = LastStepGradient(self.backward, step.specs[0].shape[2])
        return [call(op, step.grad, step.inputs[1])]


@dataclass(frozen=True)
class LastStepGradient(_AtEnds):
    operands = ("grad", "mask")
    time: int
    needs_inputs = {0: (1,)}

    def infer(self, grad: Spec, mask: Spec | None) -> Sequence[Spec]:
        return [Spec((*grad.shape[:2], self.time, *grad.shape[2:]), grad.dtype)]

    def compute(self, out: Outputs, grad: Buffer, mask: Buffer | None) -> None:
        out[0][...] = np.where(self.picked(out[0].shape, mask), grad[:, :, None], 0)

    def gradient(self, step: Backward) -> Gradients:
        return [call(LastStep(self.backward), step.grad, step.inputs[1])]
