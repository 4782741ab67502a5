"""Runs a user's own `autograd.Function`, of which Dynamo leaves two graphs.

Dynamo's way to run them is meant for tracing. It makes a class and two interpreters at each call,
keeps the saved tensors until the next garbage collection, and drops second derivatives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lamella.torch.tracing import target_name

_SETTINGS = {"non_differentiable_idx", "saved_for_backward_idx"}


def restore_functions(module: Any) -> bool:
    """Says whether there were any. Those in another form, as older PyTorch has it, are left."""
    changed = False
    for node in module.graph.nodes:
        if target_name(node) == "autograd_function_apply" and set(node.kwargs) == _SETTINGS:
            forward, backward = (getattr(module, body.target) for body in node.args[:2])
            halves = _Halves(_in_any_mode(forward), _in_any_mode(backward), **node.kwargs)
            node.target = _applying(halves, node.target, node.kwargs)
            node.kwargs, changed = {}, True
    return changed


@dataclass(frozen=True)
class _Halves:
    #: It gives the outputs, and all that `backward` takes after their gradients.
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    non_differentiable_idx: Sequence[int]
    saved_for_backward_idx: Sequence[int]


def _in_any_mode(body: Any) -> Callable[..., Any]:
    """Dynamo puts each half under no_grad, where autograd would choose the mode."""
    nodes = [node for node in body.graph.nodes if node.op.startswith("call")]
    ends = nodes[:1] + nodes[1:][-1:]
    if [(target_name(node), node.args) for node in ends] == [
        ("_set_grad_enabled", (False,)),
        ("_set_grad_enabled", (True,)),
    ]:
        for node in ends:
            body.graph.erase_node(node)
        body.recompile()
    function: Callable[..., Any] = body.forward
    return function


def _applying(halves: _Halves, original: Any, settings: Any) -> Callable[..., Any]:
    def custom_function(forward: Any, backward: Any, *args: Any) -> Any:
        if torch._C._are_functorch_transforms_active():
            return original(forward, backward, *args, **settings)
        return _Custom.apply(halves, *args)

    return custom_function


class _Custom(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(ctx: Any, halves: _Halves, *args: Any) -> Any:
        outputs, kept = halves.forward(*args)
        saved = halves.saved_for_backward_idx
        ctx.halves, ctx.kept = halves, [None if i in saved else x for i, x in enumerate(kept)]
        ctx.save_for_backward(*[kept[i] for i in saved])
        listed = outputs if isinstance(outputs, tuple | list) else [outputs]
        ctx.mark_non_differentiable(*[listed[i] for i in halves.non_differentiable_idx])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        kept = list(ctx.kept)
        for i, tensor in zip(ctx.halves.saved_for_backward_idx, ctx.saved_tensors, strict=True):
            kept[i] = tensor
        return None, *ctx.halves.backward(*gradients, *kept)
