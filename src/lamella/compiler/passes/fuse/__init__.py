"""The pass that merges neighbouring calls, so that their values make one trip through memory."""

from lamella.compiler.passes.fuse import (
    activations,
    bends,
    convolutions,
    few_channels,
    losses,
    norms,
    picks,
    pools,
    products,
    recurrences,
)
from lamella.compiler.passes.fuse.pieces import join_pieces
from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Program
from lamella.core.devices import CUDA
from lamella.primitives import fused
from lamella.primitives.activated import ActivatedGradient
from lamella.primitives.activation import ReLUGradient
from lamella.primitives.conv import ConvTranspose, ConvWeightGradient
from lamella.primitives.gather import ScatterAdd
from lamella.primitives.loss import LossGradient
from lamella.primitives.norm import Moments, Normalize, NormalizeGradient, NormalizeSums
from lamella.primitives.pool import MaxPool
from lamella.primitives.rectified import RectifiedGradient
from lamella.primitives.recurrent import LastStep
from lamella.primitives.sample_norm import GroupNorm, SampleNorm, SampleNormGradient

# Rules that fuse into our own convolutions and pools are for the host. The ops of the others have
# kernels on the GPU too.
_HOST_ONLY, _ANY_DEVICE = True, False
# The order matters: each rule looks at what the ones before it have left.
_RULES = (
    (Normalize, convolutions.fold_into_weights, _ANY_DEVICE),
    (ScatterAdd, picks.spread_picks, _HOST_ONLY),
    (Moments, norms.measure_parts, _HOST_ONLY),
    (Normalize, norms.finish_normalize, _ANY_DEVICE),
    (ReLUGradient, norms.gate_norm_gradients, _ANY_DEVICE),
    (Normalize, bends.bend_batch_norm, _HOST_ONLY),
    (GroupNorm, bends.bend_group_gradient, _HOST_ONLY),
    (ReLUGradient, pools.gate_before_spreading, _ANY_DEVICE),
    (MaxPool, pools.pool_normalized, _HOST_ONLY),
    (fused.FusedNormalize, norms.add_after_relu, _ANY_DEVICE),
    (ConvTranspose, few_channels.multiply_all_taps, _HOST_ONLY),
    (convolutions.CONVOLUTIONS, convolutions.finish_convolution, _HOST_ONLY),
    (fused.FusedNormalize, convolutions.normalize_on_reading, _HOST_ONLY),
    (NormalizeSums | SampleNormGradient, activations.activate_gradient, _HOST_ONLY),
    (Normalize | SampleNorm, activations.activate_norm, _HOST_ONLY),
    (NormalizeGradient | fused.GatedNormalizeGradient, norms.sum_while_writing, _HOST_ONLY),
    (SampleNormGradient | ActivatedGradient | RectifiedGradient, norms.finish_gradient, _HOST_ONLY),
    (fused.FusedConv, convolutions.join_separable, _HOST_ONLY),
    (fused.FusedConv | fused.GatedConv, products.dense_as_product, _HOST_ONLY),
    (ConvWeightGradient, products.weight_gradient_as_product, _HOST_ONLY),
    (ConvWeightGradient, few_channels.exchange_factors, _HOST_ONLY),
    (LossGradient, losses.join_loss, _ANY_DEVICE),
    (LastStep, recurrences.take_final_state, _ANY_DEVICE),
)


def fuse(program: Program) -> Program:
    edit = Rewriter(join_pieces(program))
    uses_gpu = any(call.origin.device == CUDA for call in program.calls)
    for kind, rule, host_only in _RULES:
        for call in () if host_only and uses_gpu else edit.calls(kind):
            if edit.holds(call):
                rule(edit, call, call.op)
    return edit.result()
