"""Python floats that change between calls, such as a temperature that is annealed.

Dynamo passes each as a float64 tensor, which the graph reads with `item`.
"""

import operator
from typing import Any

import torch

_ARITHMETIC = {
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.neg),
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv),
    *(torch.add, torch.sub, torch.mul, torch.div),
    *("add", "sub", "mul", "div", "add_", "sub_", "mul_", "div_"),
}


def float_inputs(graph: Any) -> dict[int, Any]:
    """Their placeholders, by position."""
    return {
        position: node
        for position, node in enumerate(graph.find_nodes(op="placeholder"))
        if getattr(_example(node), "dtype", None) == torch.float64
        and not (_example(node).dim() or _example(node).requires_grad)
        and node.users
        and all(user.target == "item" for user in node.users)
    }


def keep_floats_as_tensors(graph: Any) -> bool:
    """Does so for those that only meet float32 tensors in arithmetic, so that one plan serves for
    all their values. Says whether there were any."""
    changed = False
    for placeholder in float_inputs(graph).values():
        items = list(placeholder.users)
        if (numbers := _numbers_from(items)) is None:
            continue
        for number in numbers:
            for user in [user for user in number.users if user not in numbers]:
                with graph.inserting_before(user):
                    user.replace_input_with(number, graph.call_method("float", (number,)))
        for item in items:
            item.replace_all_uses_with(placeholder)
            graph.erase_node(item)
        changed = True
    return changed


def _numbers_from(items: list[Any]) -> list[Any] | None:
    """The items and all numbers made of them. None if one is needed as a Python number."""
    numbers = list(items)
    for number in numbers:
        for user in number.users:
            if user.target not in _ARITHMETIC or user.kwargs or len(user.args) > 2:
                return None
            others = [_example(other) for other in user.all_input_nodes if other is not number]
            if isinstance(_example(user), torch.Tensor):
                if not others or getattr(others[0], "dtype", None) != torch.float32:
                    return None
            elif user.target.__name__.startswith("i"):
                return None
            elif user not in numbers:
                numbers.append(user)
    return numbers


def _example(node: Any) -> Any:
    return node.meta.get("example_value")
