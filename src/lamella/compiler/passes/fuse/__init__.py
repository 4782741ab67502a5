"""The pass that merges neighbouring calls, so that their values make one trip through memory."""

from lamella.compiler.passes.fuse import convolutions, losses, norms, pools, recurrences
from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Program
from lamella.core.devices import CUDA
from lamella.primitives import fused
from lamella.primitives.activation import ReLUGradient
from lamella.primitives.loss import LossGradient
from lamella.primitives.norm import Normalize, NormalizeGradient
from lamella.primitives.pool import MaxPool
from lamella.primitives.recurrent import LastStep

# The rules whose ops have kernels on the GPU too. The others fuse into our own convolutions.
_ON_ANY_DEVICE = (
    convolutions.fold_into_weights,
    norms.finish_normalize,
    norms.gate_norm_gradients,
    pools.gate_before_spreading,
    norms.add_after_relu,
    losses.join_loss,
    recurrences.take_final_state,
)


def fuse(program: Program) -> Program:
    edit = Rewriter(program)
    host_only = all(call.origin.device != CUDA for call in program.calls)
    # The order matters: each rule looks at what the ones before it have left.
    for kind, rule in (
        (Normalize, convolutions.fold_into_weights),
        (Normalize, norms.finish_normalize),
        (ReLUGradient, norms.gate_norm_gradients),
        (ReLUGradient, pools.gate_before_spreading),
        (MaxPool, pools.pool_normalized),
        (fused.FusedNormalize, norms.add_after_relu),
        (convolutions.CONVOLUTIONS, convolutions.finish_convolution),
        (fused.FusedNormalize, convolutions.normalize_on_reading),
        (NormalizeGradient | fused.GatedNormalizeGradient, norms.sum_while_writing),
        (fused.FusedConv, convolutions.join_separable),
        (LossGradient, losses.join_loss),
        (LastStep, recurrences.take_final_state),
    ):
        for call in edit.calls(kind) if host_only or rule in _ON_ANY_DEVICE else ():
            if edit.holds(call):
                rule(edit, call, call.op)
    return edit.result()
