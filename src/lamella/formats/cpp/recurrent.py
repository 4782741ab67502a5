"""A recurrent cell as plain loops, for those with peepholes or with unusual activations."""

from collections.abc import Callable
from typing import Any

from lamella.formats.cpp.nests import Nest, View
from lamella.primitives.recurrent import Recurrence
from lamella.primitives.recurrent_activations import Activation
from lamella.primitives.recurrent_cells import GRUCell, LSTMCell


def recurrence(nest: Nest, op: Recurrence, x: View, *others: Any) -> None:
    """The final states hold the running ones. Only a gradient would read the trace."""
    weight, recurrent, bias, extra, mask, first_h, first_c, *outputs = others
    sequence = outputs.pop(0) if op.sequence else None
    (batch, _, time), (rows, hidden) = x.shape, recurrent.shape
    states = outputs[: op.cell.state_count]
    with nest.over(batch) as (sample,):
        for state, first in zip(states, (first_h, first_c), strict=False):
            with nest.over(hidden) as (unit,):
                nest.add(f"{state[sample, unit]} = {first[sample, unit] if first else 0};")
        with nest.over(time) as (count,):
            step = f"{nest.text(time)} - 1 - {count}" if op.reverse else count
            real = mask[sample, step] if mask else "true"
            with nest.block(f"if ({real}) "):
                cell = _Step(nest, x, recurrent, extra, sample, states)
                nest.add(f"{x.type} driven[{rows}];")
                with nest.over(rows) as (row,):
                    total = cell.product(weight, row, lambda i: x[sample, i, step])
                    nest.add(f"driven[{row}] = {total} + {bias[(row,)] if bias else 0};")
                if isinstance(op.cell, LSTMCell):
                    cell.lstm(op.cell)
                elif isinstance(op.cell, GRUCell):
                    cell.gru(op.cell)
                else:
                    cell.plain(op.cell.activation)
            if sequence:
                with nest.over(hidden) as (unit,):
                    result = f"{real} ? {states[0][sample, unit]} : 0"
                    nest.add(f"{sequence[sample, unit, step]} = {result};")


class _Step:
    """Goes from `driven`, which is the input's share of each gate, to the new states."""

    def __init__(
        self,
        nest: Nest,
        x: View,
        recurrent: View,
        extra: View | None,
        sample: str,
        states: list[View],
    ) -> None:
        self._nest, self._x, self._recurrent, self._extra = nest, x, recurrent, extra
        self._sample, self._states, self._hidden = sample, states, recurrent.shape[1]

    def product(self, matrix: View, row: str, vector: Callable[[str], str]) -> str:
        total = self._nest.define(self._x.type, "0")
        with self._nest.over(matrix.shape[1]) as (i,):
            self._nest.add(f"{total} += {matrix[row, i]} * {vector(i)};")
        return total

    def plain(self, activation: Activation) -> None:
        self._add_hidden(1)
        with self._nest.over(self._hidden) as (unit,):
            self._nest.add(f"{self._h(unit)} = {self._applied(activation, f'driven[{unit}]')};")

    def lstm(self, cell: LSTMCell) -> None:
        self._add_hidden(4)
        with self._nest.over(self._hidden) as (unit,):
            c, extra = self._states[1][self._sample, unit], self._extra

            def gate(block: int, peephole: int) -> str:
                seen = f" + {extra[str(peephole), unit]} * {c}" if extra else ""
                return self._applied(cell.gate_activation, self._driven(block, unit) + seen)

            i, f, g = gate(0, 0), gate(1, 1), self._applied(cell.activation, self._driven(2, unit))
            self._nest.add(f"{c} = {f} * {c} + {i} * {g};")
            o, shown = gate(3, 2), self._applied(cell.cell_activation, c)
            self._nest.add(f"{self._h(unit)} = {o} * {shown};")

    def gru(self, cell: GRUCell) -> None:
        nest, hidden = self._nest, self._hidden
        self._add_hidden(2)
        with nest.over(2 * hidden) as (row,):
            nest.add(f"driven[{row}] = {self._applied(cell.gate_activation, f'driven[{row}]')};")
        with nest.over(hidden) as (unit,):
            source = self._h if cell.reset_after else lambda i: f"driven[{i}] * {self._h(i)}"
            mixed = self.product(self._recurrent, f"{2 * hidden} + {unit}", source)
            mixed = f"({mixed} + {self._extra[(unit,)]})" if self._extra else mixed
            factor = f"driven[{unit}] * " if cell.reset_after else ""
            nest.add(f"{self._driven(2, unit)} += {factor}{mixed};")
        with nest.over(hidden) as (unit,):
            new, h = self._applied(cell.activation, self._driven(2, unit)), self._h(unit)
            nest.add(f"{h} = {new} + {self._driven(1, unit)} * ({h} - {new});")

    def _h(self, unit: str) -> str:
        return self._states[0][self._sample, unit]

    def _driven(self, block: int, unit: str) -> str:
        return f"driven[{block * self._hidden} + {unit}]"

    def _add_hidden(self, blocks: int) -> None:
        with self._nest.over(blocks * self._hidden) as (row,):
            self._nest.add(f"driven[{row}] += {self.product(self._recurrent, row, self._h)};")

    def _applied(self, activation: Activation, value: str) -> str:
        result = self._nest.define(self._x.type, "0")
        with self._nest.block():
            (made,) = self._nest.evaluate(activation.op.expression((self._x.spec.dtype,)), value)
            self._nest.add(f"{result} = {made};")
        return result
