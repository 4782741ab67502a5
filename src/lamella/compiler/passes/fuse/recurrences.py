"""The rule that takes a recurrent cell's final state in place of the last step of its output."""

from dataclasses import replace
from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call
from lamella.primitives.recurrent import LastStepGradient, Recurrence, RecurrenceGradient


def take_final_state(edit: Rewriter, last: Call, op: Any) -> None:
    """Neither the output sequence nor its gradient, which is nearly all zeros, is then stored."""
    sequence, mask = last["x"], last["mask"]
    cell = edit.producer(sequence, Recurrence)
    if cell is None or not edit.read_only_by(sequence, last):
        return
    recurrence: Any = cell.op
    _, final, *others = cell.outputs
    same_end = op.backward == (final.spec.shape[1] if recurrence.reverse else 0)
    # A sample with no real step ends in its initial state, but has zero as its last step.
    same_mask = cell["mask"] is mask and None in (mask, cell["h"])
    if not (same_end and same_mask and edit.read_only_by(final)):
        return
    shorter = replace(recurrence, sequence=False)
    edit.replace([cell, last], shorter, [*last.outputs, *others], **cell.named())
    for gradient in edit.readers(others[-1], RecurrenceGradient) if recurrence.traced else ():
        spread = edit.producer(gradient["dy"], LastStepGradient)
        if spread and gradient["dh"] is None and edit.read_only_by(spread.outputs[0], gradient):
            operands = gradient.named() | {"dh": spread["grad"], "dy": None}
            edit.replace([gradient, spread], gradient.op, gradient.outputs, **operands)
