"""The rule that joins a loss and its gradient."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call
from lamella.primitives import fused
from lamella.primitives.loss import LossSum


def join_loss(edit: Rewriter, gradient: Call, op: Any) -> None:
    for total in edit.readers(gradient["x"], LossSum):
        same = total.op == LossSum(op.kind) and total.named() == gradient.named(*LossSum.operands)
        if same and not edit.depends_on(gradient["grad"], total):
            fusion, outputs = fused.LossWithGradient(op.kind), [*gradient.outputs, *total.outputs]
            edit.replace([total, gradient], fusion, outputs, **gradient.named())
            return
