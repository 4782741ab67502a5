"""Runs a user's own `autograd.Function`, of which Dynamo leaves two graphs.

Dynamo's way to run them is meant for tracing. It makes a class and two interpreters at each call,
keeps the saved tensors until the next garbage collection, and drops second derivatives.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch

from lamella.torch.tracing import target_name

_SETTINGS = {"non_differentiable_idx", "saved_for_backward_idx", "dirty_idx", "args_tensor_mask"}


def restore_functions(module: Any) -> bool:
    """Says whether there were any. Those in a form that we do not know are left."""
    changed = False
    for node in module.graph.nodes:
        if target_name(node) == "autograd_function_apply" and set(node.kwargs) <= _SETTINGS:
            forward, backward = (getattr(module, body.target) for body in node.args[:2])
            halves = _Halves(_in_any_mode(forward), _in_any_mode(backward), **node.kwargs)
            node.target = _applying(halves, node.target, node.kwargs)
            node.kwargs, changed = {}, True
    return changed


@dataclass(frozen=True)
class _Halves:
    """The settings have Dynamo's names, and not every release of PyTorch gives all."""

    #: It gives the outputs, and all that `backward` takes after their gradients.
    forward: Callable[..., Any]
    backward: Callable[..., Any]
    non_differentiable_idx: Sequence[int]
    dirty_idx: Sequence[int] = ()
    saved_for_backward_idx: Sequence[int] | None = None
    #: Where this is given, each half first takes a context, which it does not use.
    args_tensor_mask: Sequence[bool] | None = None

    @property
    def context(self) -> tuple[None, ...]:
        return () if self.args_tensor_mask is None else (None,)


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
        outputs, kept = halves.forward(*halves.context, *args)
        saved = halves.saved_for_backward_idx
        if saved is None:
            saved = [i for i, x in enumerate(kept) if isinstance(x, torch.Tensor)]
        ctx.halves, ctx.saved = halves, saved
        ctx.kept = [None if i in saved else x for i, x in enumerate(kept)]
        ctx.save_for_backward(*[kept[i] for i in saved])
        listed = outputs if isinstance(outputs, tuple | list) else [outputs]
        ctx.mark_dirty(*[listed[i] for i in halves.dirty_idx])
        ctx.mark_non_differentiable(*[listed[i] for i in halves.non_differentiable_idx])
        return outputs

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> Any:
        kept = list(ctx.kept)
        for i, tensor in zip(ctx.saved, ctx.saved_tensors, strict=True):
            kept[i] = tensor
        found = ctx.halves.backward(*ctx.halves.context, *gradients, *kept)
        given = (None, *found) if isinstance(found, tuple | list) else (None, found)
        # Tensors that the function only captured may have no place among them.
        return *given, *[None] * (len(ctx.needs_input_grad) - len(given))
