"""The rule that takes a recurrent cell's final state in place of the last step of its output."""

from dataclasses import replace
from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call
from lamella.primitives.recurrent import (
    HIDDEN_STATE,
    MASK,
    LastStepGradient,
    Recurrence,
    RecurrenceGradient,
)


def take_final_state(edit: Rewriter, last: Call, op: Any) -> None:
    """Neither the output sequence nor its gradient, which is nearly all zeros, is then stored."""
    sequence, mask = last.inputs
    cell = edit.producer(sequence, Recurrence)
    if cell is None or sequence is None or not edit.read_only_by(sequence, last):
        return
    recurrence: Any = cell.op
    _, final, *others = cell.outputs
    same_end = op.backward == (final.spec.shape[1] if recurrence.reverse else 0)
    # A sample with no real step ends in its initial state, but has zero as its last step.
    same_mask = cell.inputs[MASK] is mask and None in (mask, cell.inputs[HIDDEN_STATE])
    if not (same_end and same_mask and edit.read_only_by(final)):
        return
    shorter = replace(recurrence, sequence=False)
    edit.replace([cell, last], shorter, cell.inputs, [*last.outputs, *others])
    for gradient in edit.readers(others[-1], RecurrenceGradient) if recurrence.traced else ():
        *saved, dh, dc, dy, trace = gradient.inputs
        spread = edit.producer(dy, LastStepGradient)
        if spread and dh is None and edit.read_only_by(spread.outputs[0], gradient):
            inputs = [*saved, spread.inputs[0], dc, None, trace]
            edit.replace([gradient, spread], gradient.op, inputs, gradient.outputs)
