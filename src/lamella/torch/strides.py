"""The ops whose CPU kernels lay out their results otherwise than fake tensors foretell."""

from collections.abc import Sequence
from typing import Any

import torch
from torch._prims_common import suggest_memory_format

# Their results are channels-last if their inputs are, and else contiguous.
_KEEP_THE_FORMAT = {
    *("batch_norm", "native_batch_norm", "_native_batch_norm_legit", "channel_shuffle"),
    *("max_unpool2d", "reflection_pad2d", "reflection_pad3d"),
    *("replication_pad2d", "replication_pad3d"),
}
_POINTWISE = {"copysign", "div", "floor_divide", "xlogy"}


def with_real_strides(op: Any, args: Sequence[Any], result: Any) -> Any:
    name = op.overloadpacket.__name__
    if op.namespace != "aten" or "out" in op._overloadname:
        return result
    if name in _KEEP_THE_FORMAT or (name == "pad" and args[2:3] in [("reflect",), ("replicate",)]):
        several = isinstance(result, tuple)
        first, *others = result if several else (result,)
        first = first.contiguous(memory_format=suggest_memory_format(args[0]))
        return (first, *others) if several else first
    if name in _POINTWISE and op is not torch.ops.aten.div.Tensor:
        product = torch.mul(*[x if isinstance(x, torch.Tensor) else 1 for x in args[:2]])
        return result.new_empty_strided(result.shape, product.stride())
    return result.contiguous() if name == "nll_loss_nd" else result
