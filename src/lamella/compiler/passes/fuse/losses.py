"""The rule that joins a loss and its gradient."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.primitives import fused
from lamella.primitives.loss import LossSum


def join_loss(edit: Rewriter, gradient: Call, op: Any) -> None:
    for total in edit.readers(gradient.reads[0], LossSum):
        same = total.op == LossSum(op.kind) and list(total.inputs) == list(gradient.inputs[:3])
        if same and not _depends_on(edit, gradient.reads[-1], total):
            outputs = [*gradient.outputs, *total.outputs]
            edit.replace(
                [total, gradient], fused.LossWithGradient(op.kind), gradient.inputs, outputs
            )
            return


def _depends_on(edit: Rewriter, value: Value, call: Call) -> bool:
    stack, seen = [value], set()
    while stack:
        maker = edit.producer(stack.pop(), object)
        if maker is not None and maker not in seen:
            seen.add(maker)
            stack += maker.reads
    return call in seen
