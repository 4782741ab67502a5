"""Keeps the hooks of weights from seeing a backward pass that eager PyTorch would not bring there.

A region is one node to autograd. So a pass from one head also comes to the weights of all others,
with no gradient, and autograd would call their hooks all the same.
"""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

import torch


@dataclass(frozen=True)
class _UnlessNone:
    hook: Callable[[Any], Any]

    def __call__(self, gradient: Any) -> Any:
        return None if gradient is None else self.hook(gradient)


def spare_hooks_behind(nodes: Iterable[Any]) -> None:
    """These nodes of autograd's graph are about to get no gradient from a region."""
    waiting = [node for node in nodes if node is not None]  # A view under no_grad has none.
    seen = {None, *waiting}
    while waiting:
        node = waiting.pop()
        sources = {source for source, _ in node.next_functions} - seen
        seen |= sources
        waiting += sources
        if (weight := getattr(node, "variable", None)) is not None:
            _spare_gradient_hooks(weight._backward_hooks or {})
            if weight._post_accumulate_grad_hooks:
                _spare_accumulation_hooks(node, weight._post_accumulate_grad_hooks)


def _spare_gradient_hooks(hooks: dict[int, Any]) -> None:
    for key, hook in hooks.items():
        # Those of `register_multi_grad_hook` count their calls, and know what None means.
        counts = getattr(hook, "__module__", None) == torch.autograd.graph.__name__
        if not (counts or isinstance(hook, _UnlessNone)):
            hooks[key] = _UnlessNone(hook)


def _spare_accumulation_hooks(node: Any, hooks: dict[int, Any]) -> None:
    """They are not told the gradient, so they are set aside while the node runs without one."""
    aside: dict[int, Any] = {}

    def before(gradients: tuple[Any, ...]) -> None:
        if gradients[0] is None:
            aside.update(hooks)
            hooks.clear()

    def after(*_: Any) -> None:
        hooks.update(aside)
        for handle in handles:
            handle.remove()

    handles = node.register_prehook(before), node.register_hook(after)
