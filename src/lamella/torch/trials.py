"""Compares Lamella with a release of PyTorch that is newer than any that it was tested with.

A release that renames something fails aloud. These trials are for what would change silently: how a
region's gradients arrive, and what an op gives at ties, at kinks and at edges.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from lamella.torch.compiled_graph import CompiledGraph

# Stand-ins for two images full of ties and kinks, a weight for their channels, and a filter.
X, Y, W, F = _OPERANDS = "<x>", "<y>", "<w>", "<f>"
_SHAPES = (2, 2, 5, 5), (2, 2, 5, 5), (2,), (2, 2, 3, 3)
_VALUES = 0.0, 1.0, -3.0, 0.5, 6.0, 0.0, -1.0, 3.0, -0.5, 1.0, 6.0

Case = tuple[Any, ...]
#: Each is an op and its arguments, under a word that is in the names of that op's relatives.
_CASES: dict[str, Sequence[Case]] = {
    **{
        name: [(name, X)]
        for name in (
            *("abs", "elu", "gelu", "hardshrink", "hardsigmoid", "hardswish", "hardtanh", "relu"),
            *("leaky_relu", "relu6", "round", "softplus", "softshrink", "amax", "amin", "var"),
        )
    },
    **{name: [(name, X, Y)] for name in ("maximum", "minimum", "mse_loss", "smooth_l1_loss")},
    "clamp": [("clamp", X, -1, 1), ("clamp", X, Y), ("clamp_min", X, 0), ("clamp_max", X, 0)],
    "clip": [("clip", X, -1, 1)],
    "max": [("max", X), ("max", X, 2)],
    "min": [("min", X), ("min", X, 2)],
    "prelu": [("prelu", X, W)],
    "threshold": [("threshold", X, 1, 2)],
    "softmax": [("softmax", X, 1), ("log_softmax", X, 1)],
    "vector_norm": [("linalg_vector_norm", X, 2, [1])],
    "conv": [("conv2d", X, F, W, [2], [1])],
    "max_pool": [("max_pool2d", X, [2], [2], [1], [1], True)],
    "avg_pool": [("avg_pool2d", X, [2], [2], [1], True), ("adaptive_avg_pool2d", X, [3, 2])],
    "upsample": [
        ("upsample_bilinear2d", X, [7, 3], False, None),
        ("upsample_nearest2d", X, [7, 3], None),
    ],
    "batch_norm": [("batch_norm", X, W, None, None, None, True, 0.1, 0.1, False)],
    "group_norm": [("group_norm", X, 1, W)],
    "layer_norm": [("layer_norm", X, [5])],
    "rms_norm": [("rms_norm", X, [5])],
    "attention": [("scaled_dot_product_attention", X, Y, X, None, 0.0, True)],
}


def changed_ops() -> set[str]:
    """The words of the cases that differ. It raises if regions do not work at all."""
    if not _agree([("mul", X, Y)], must_run=True)[0]:
        raise ArithmeticError("a trial step gave wrong numbers")
    words, cases = zip(*[(word, case) for word in _CASES for case in _CASES[word]], strict=True)
    return {word for word, agrees in zip(words, _agree(cases), strict=True) if not agrees}


def _agree(cases: Sequence[Case], must_run: bool = False) -> list[bool]:
    """They are one graph, which is quicker to plan. Each has operands of its own."""
    code, results = torch.fx.Graph(), []
    inputs = [
        {name: code.placeholder(f"{name[1]}{n}") for name in _OPERANDS if name in case}
        for n, case in enumerate(cases)
    ]
    for (name, *args), own in zip(cases, inputs, strict=True):
        given = [own[arg] if isinstance(arg, str) else arg for arg in args]
        results.append(code.call_function(getattr(torch.ops.aten, name), tuple(given)))
    code.output(tuple(results))
    module = torch.fx.GraphModule({}, code)
    expected, graph = _observed(module, inputs), CompiledGraph(module, take_all=True)
    found = _observed(graph.run, inputs)
    for chosen, _ in graph.specialisations.values():
        if chosen.failures and must_run:  # Otherwise just that op stays in PyTorch.
            raise RuntimeError(chosen.failures[0])
    return [all(map(_is_close, *both)) for both in zip(found, expected, strict=True)]


def _observed(function: Callable[..., Any], inputs: Sequence[Any]) -> list[list[Tensor]]:
    """For each case its result, and its gradients from both kinds of backward pass."""
    operands = [list(map(_operand, names)) for names in inputs]
    flat = [x for own in operands for x in own]
    results = [y if isinstance(y, Tensor) else y[0] for y in function(*flat)]
    seeds = [_filled(y.shape, 5) + 4 for y in results]
    asked = iter(torch.autograd.grad(results, flat, seeds, retain_graph=True))
    torch.autograd.backward(results, seeds)
    return [
        [y, *(next(asked) for _ in own), *(x.grad for x in own)]
        for y, own in zip(results, operands, strict=True)
    ]


def _operand(name: str) -> Tensor:
    number = _OPERANDS.index(name)
    return _filled(_SHAPES[number], number + 1).requires_grad_()


def _filled(shape: Sequence[int], step: int) -> Tensor:
    values = [_VALUES[(n + 1) * step % len(_VALUES)] for n in range(torch.Size(shape).numel())]
    return torch.tensor(values, dtype=torch.float32, device="cpu").reshape(shape)


def _is_close(found: Tensor, expected: Tensor) -> bool:
    if found.shape != expected.shape:
        return False
    return bool((found - expected).abs().max() <= 1e-4 * (1 + expected.abs().max()))
