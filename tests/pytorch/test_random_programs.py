"""Random programs with their derivatives, eager and compiled, against PyTorch in float64."""

from functools import cache

import numpy as np
import programs
import pytest
import torch
from torch.nn import functional


def _index(x, key):
    """PyTorch takes no negative steps, so those axes are flipped first."""
    parts, axis = [], 0
    for part in key:
        if isinstance(part, slice) and (part.step or 1) < 0:
            x = x.flip(axis)
            parts.append(slice(x.shape[axis] - 1 - part.start, None, -part.step))
        else:
            parts.append(torch.tensor(part) if isinstance(part, np.ndarray) else part)
        axis += part is not None
    return x[tuple(parts)]


def _segments(reduce):
    def function(x, ids, count):
        rows = [x[torch.tensor(ids == segment)] for segment in range(count)]
        return torch.stack([reduce(each, 0) if len(each) else each.sum(0) for each in rows])

    return function


def _standardised(x, axes):
    centred = x - x.mean(axes, keepdim=True)
    return centred / (centred.square().mean(axes, keepdim=True) + 0.1).sqrt()


def _affine(x, scale, shift):
    return (x.movedim(1, -1) * scale + shift).movedim(-1, 1)


def _grad(y, x, delta=None):
    delta = torch.ones_like(y) if delta is None else delta
    (result,) = torch.autograd.grad(y, x, delta, create_graph=True, materialize_grads=True)
    return result if result.requires_grad else result.detach().requires_grad_()


_MEANINGS = {
    **programs.COMMON,
    **{
        name: getattr(functional, name, None) or getattr(torch, name)
        for name in (*programs.SMOOTH, *programs.BOUNDED, *programs.POSITIVE, *programs.CORNERED)
    },
    **{
        name: getattr(torch, name)
        for name in (
            *("maximum", "minimum", "atan2", "softmax", "log_softmax", "cumsum", "roll"),
            *("broadcast_to", "sum", "mean"),
        )
    },
    "max": torch.amax,
    "min": torch.amin,
    "transpose": torch.permute,
    "dense": functional.linear,
    "take_along_axis": lambda x, indices, axis: x.gather(axis, torch.tensor(indices)),
    "segment_sum": _segments(torch.sum),
    "segment_mean": _segments(torch.mean),
    "segment_max": _segments(torch.amax),
    "index": _index,
    "where": lambda test, a, b: torch.where(test > 0, a, b),
    "concat": lambda a, b, axis: torch.cat([a, b], axis),
    "einsum": lambda a, b, formula: torch.einsum(formula, a, b),
    "top_k": lambda x, k, axis: x.topk(k, axis).values,
    "layer_norm": lambda x, scale, shift: _standardised(x, [-1]) * scale + shift,
    "batch_norm": lambda x, *weights: _affine(_standardised(x, [0, *range(2, x.ndim)]), *weights),
    "group_norm": lambda x, scale, shift, groups: _affine(
        _standardised(x.reshape(len(x), groups, -1), [2]).reshape(x.shape), scale, shift
    ),
    "conv": lambda x, w, b, stride: getattr(functional, f"conv{x.ndim - 2}d")(x, w, b, stride, 1),
    "grad": _grad,
}
# Each step gives a tensor of its own, or a derivative for it would count its source's other uses.
TORCH = {name: lambda *args, f=f: f(*args).clone() for name, f in _MEANINGS.items()}


@cache
def expected(seed):
    program = programs.make(seed)
    leaves = [torch.tensor(x, dtype=torch.float64, requires_grad=True) for x, _ in program.inputs]
    results = program.evaluate(TORCH, leaves)
    loss = results[-1] + 0 * leaves[0].sum()
    gradients = torch.autograd.grad(loss, leaves, materialize_grads=True)
    return [value.numpy(force=True) for value in (*results, *gradients)]


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(300))
def test_eager(seed, dtype):
    program = programs.make(seed)
    program.check(program.run(dtype), expected(seed), dtype)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(100, 300))
def test_compiled(seed, dtype):
    program = programs.make(seed)
    program.check(program.run_compiled(dtype), expected(seed), dtype)
