"""A stand-in that Dynamo traces in place of a function of PyTorch at which it would give up.

PyTorch's transformers read their mask to see whether it is causal. That breaks the graph inside
torch.nn, and then no layer is compiled. Eager code never calls the stand-in, and
for any other back end it is the original.
"""

from types import FunctionType
from typing import Any

import torch
from torch import nn


def register() -> None:
    original = nn.modules.transformer._detect_is_causal_mask
    # Dynamo knows functions by identity, so it does not replace this copy.
    detect = FunctionType(original.__code__, original.__globals__)

    @torch.compiler.substitute_in_graph(original)  # type: ignore[untyped-decorator]
    def stand_in(mask: Any, is_causal: Any = None, size: Any = None) -> Any:
        if mask is not None and mask.device.type == "cpu" and _may_skip_the_test():
            return is_causal is True
        return detect(mask, is_causal, size)


@torch.compiler.assume_constant_result  # type: ignore[untyped-decorator]
def _may_skip_the_test() -> bool:
    """Whether Dynamo is tracing for us, and the transformer's layers are sure to apply the mask.

    A layer of the user's own might heed only `is_causal`, and would then see the future.
    """
    try:
        output = torch._dynamo.symbolic_convert.InstructionTranslator.current_tx().output
        layers = output.current_tx.parent.symbolic_locals["self"].value.layers
        return _is_ours(output.compiler_fn) and all(map(_attends_as_pytorch_does, layers))
    except Exception:
        return False


def _is_ours(compiler: Any) -> bool:
    # Under DistributedDataParallel it is a method of what cuts the graph for the real one.
    inner = getattr(getattr(compiler, "__self__", None), "backend_compile_fn", compiler)
    return bool(inner._compiler_name == "lamella")


def _attends_as_pytorch_does(layer: Any) -> bool:
    return type(layer.self_attn) is nn.MultiheadAttention and any(
        all(
            getattr(layer, name).__func__ is getattr(kind, name)
            for name in ("forward", "_sa_block")
        )
        for kind in (nn.TransformerEncoderLayer, nn.TransformerDecoderLayer)
    )
