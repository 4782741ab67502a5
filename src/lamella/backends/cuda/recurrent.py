"""Adapters for the recurrent cells: matrix products, and one fused kernel for each time step.

Sequences lie as (time, batch, features). Like its NumPy meaning, the gradient computes the gates
again from the traced states, and does so for all steps at once.
"""

from typing import Any

from lamella.backends.cuda.binding import adapts, launch, offer, real_type
from lamella.backends.cuda.map import mapping
from lamella.backends.cuda.matmul import Products
from lamella.backends.cuda.memory import Scratch, copying, zeroing
from lamella.backends.cuda.reduce import Partials, summing
from lamella.backends.cuda.structs import Struct
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import BOOL, Buffer
from lamella.primitives import expression as ex
from lamella.primitives.expression import Expression
from lamella.primitives.recurrent import EXTRA, MASK, RECURRENT, Recurrence, RecurrenceGradient, X
from lamella.primitives.recurrent_activations import FORMULAS
from lamella.primitives.recurrent_cells import GRUCell, LSTMCell, PlainCell

_TIME_FIRST = (2, 0, 1)
# In the order of `Kind` in kernels/recurrent.cu.
_KINDS = (PlainCell, LSTMCell, GRUCell)
# Where a GRU that resets before its last product traces what that product read.
_SOURCE_PART = 4


class _Sweep:
    """What both directions share: the sizes, and x @ weight.T for all steps."""

    def __init__(self, request: Request, op: Recurrence | RecurrenceGradient) -> None:
        specs, cell = request.inputs, op.cell
        self.real = real_type(*specs[:MASK], *specs[MASK + 1 :])
        self.batch, features, self.time = specs[X].shape
        self.width, self.hidden = specs[RECURRENT].shape
        self.times = op.times(self.time)
        self.resets_before = isinstance(cell, GRUCell) and not cell.reset_after
        #: The recurrent weight's rows that multiply the state itself.
        self.direct = self.width - self.resets_before * self.hidden
        kind = _KINDS.index(type(cell)) + self.resets_before
        parts = cell.state_count + cell.kept_count
        self.cell: Struct = (kind, cell.gate_count, parts, self.hidden, self.time)
        for role in ("activation", "gate_activation", "cell_activation"):
            name, numbers = getattr(cell, role, cell.activation)
            self.cell += (list(FORMULAS).index(name), *[*map(float, numbers), 0.0, 0.0][:2])
        self.scratch = Scratch()
        self.products = Products(self.scratch, request)
        self.driven = self.scratch.take((self.time, self.batch, self.width), self.real)
        self.spare_state = self.scratch.take((self.batch, self.hidden), self.real)
        self._real_steps = specs[MASK] and self.scratch.take(
            (self.batch, features, self.time), self.real, _TIME_FIRST
        )

    def drive(self, inputs: Any, memory: Any) -> tuple[list[BoundLaunch], Buffer]:
        """Also gives x as the matrix that was multiplied, in which masked steps are zero."""
        (x, weight), launches = inputs[:2], []
        if self._real_steps:
            given, x, mask = x, self._real_steps(memory), inputs[MASK][:, None]
            step, real = ex.operands([self.real, BOOL])
            zeroed = Expression.of([ex.where(real, step, 0)], [self.real, BOOL])
            launches.append(mapping(zeroed, [given, mask], [x], _TIME_FIRST))
        steps, driven = _rows(x.transpose(_TIME_FIRST)), _rows(self.driven(memory))
        return [*launches, self.products.of(memory, steps, weight.T, driven)], steps

    def launch(self, name: str, *arguments: Any) -> BoundLaunch:
        return launch(name, self.real, self.batch * self.hidden, self.cell, *arguments)


def _rows(steps: Buffer) -> Buffer:
    return steps.reshape(-1, steps.shape[-1])


def _at(sequence: Buffer | None, t: int) -> Buffer | None:
    return None if sequence is None else sequence[:, :, t]


def _starting(state: Buffer, given: Buffer | None) -> BoundLaunch:
    return zeroing(state) if given is None else copying(state, given)


@adapts(Recurrence)
def _forward(request: Request, op: Recurrence) -> Kernel:
    sweep = _Sweep(request, op)
    own_product = sweep.scratch.take((sweep.batch, sweep.width), sweep.real)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        _, _, recurrent, bias, extra, mask, *initial = inputs
        y = outputs[0] if op.sequence else None
        states = outputs[op.sequence :][: op.cell.state_count]
        h, c = states[0], [*states, None][1]
        driven, product = sweep.driven(memory), own_product(memory)
        source, direct = sweep.spare_state(memory), sweep.direct
        launches = [*sweep.drive(inputs, memory)[0], *map(_starting, states, initial)]
        multiply = sweep.products.of(memory, h, recurrent[:direct].T, product[:, :direct])
        for t in sweep.times:
            own, trace = (driven[t], product, bias), outputs[-1][t] if op.traced else None
            launches.append(multiply)
            if sweep.resets_before:
                launches += [
                    sweep.launch("reset_state", *own, h, source),
                    sweep.products.of(memory, source, recurrent[direct:].T, product[:, direct:]),
                ]
            launches.append(sweep.launch("cell_step", t, *own, extra, mask, h, c, _at(y, t), trace))
        return launches

    layouts = {0: _TIME_FIRST} if op.sequence else None
    forms = {X: _TIME_FIRST}
    return offer(request, bind, forms, layouts, scratch=sweep.scratch, name="cublas")


@adapts(RecurrenceGradient)
def _backward(request: Request, op: RecurrenceGradient) -> Kernel:
    sweep = _Sweep(request, op)
    scratch, real, batch, direct = sweep.scratch, sweep.real, sweep.batch, sweep.direct
    all_products = scratch.take((sweep.time, batch, sweep.width), real)
    own_state_grads = [
        scratch.take((batch, sweep.hidden), real) for _ in range(op.cell.state_count)
    ]
    extras = request.inputs[EXTRA].size if EXTRA in op.wanted else 1
    own_dextra = scratch.take((batch, extras), real)
    bias_sums = Partials(scratch, real, sweep.time * batch, sweep.width)
    extra_sums = Partials(scratch, real, batch, extras)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        _, weight, recurrent, bias, extra, mask, *final, dy, trace = inputs
        results = {Recurrence.operands[slot]: x for slot, x in zip(op.wanted, outputs, strict=True)}
        state_grads = [
            results[name] if name in results else piece(memory)
            for name, piece in zip(("h", "c"), own_state_grads, strict=False)
        ]
        dh, dc = state_grads[0], [*state_grads, None][1]
        dextra = own_dextra(memory) if "extra" in results else None
        driven, product = sweep.driven(memory), all_products(memory)
        traced = trace.reshape(-1, *trace.shape[2:])
        # Each is what a part of the recurrent weight multiplied, and which rows those are.
        factors = [(traced[:, 0], slice(direct))]
        if sweep.resets_before:
            factors.append((traced[:, _SOURCE_PART], slice(direct, None)))

        def multiply(a: Buffer, b: Buffer, c: Buffer, add: bool = False) -> BoundLaunch:
            return sweep.products.of(memory, a, b, c, add=add)

        launches, steps = sweep.drive(inputs, memory)
        launches += map(_starting, state_grads, final)
        launches += [] if dextra is None else [zeroing(dextra)]
        launches += [multiply(h, recurrent[rows].T, _rows(product)[:, rows]) for h, rows in factors]
        for t in reversed(sweep.times):
            own, grads = (t, driven[t], product[t], bias), (_at(dy, t), dh, dc, dextra)
            launches.append(sweep.launch("cell_gradient", *own, extra, mask, trace[t], *grads))
            if sweep.resets_before:
                dsource = sweep.spare_state(memory)
                launches += [
                    multiply(product[t][:, direct:], recurrent[direct:], dsource),
                    sweep.launch("reset_gradient", *own, mask, trace[t], dsource, dh),
                ]
            launches.append(multiply(product[t][:, :direct], recurrent[:direct], dh, add=True))

        # The two products now hold their gradients.
        ddriven, dproduct = _rows(driven), _rows(product)
        if "x" in results:
            launches.append(multiply(ddriven, weight, _rows(results["x"].transpose(_TIME_FIRST))))
        if "weight" in results:
            launches.append(multiply(ddriven.T, steps, results["weight"]))
        for h, rows in factors if "recurrent" in results else ():
            launches.append(multiply(dproduct[:, rows].T, h, results["recurrent"][rows]))
        if "bias" in results:
            launches += summing(bias_sums, memory, ddriven, [0], results["bias"])
        if dextra is not None:
            launches += summing(extra_sums, memory, dextra, [0], results["extra"])
        return launches

    forms = dict.fromkeys((X, len(request.inputs) - 2), _TIME_FIRST)
    layouts = {0: _TIME_FIRST} if X in op.wanted else None
    return offer(request, bind, forms, layouts, scratch=scratch, name="cublas")
