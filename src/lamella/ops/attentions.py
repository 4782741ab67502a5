"""Attention."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, apply, apply_expansion, as_variable
from lamella.core import checks
from lamella.core.devices import CPU
from lamella.core.dtypes import BOOL, FLOAT32, Shape, as_numbers
from lamella.core.errors import ShapeError
from lamella.core.execute import device_for
from lamella.ops.arrays import as_floats, broadcast_to, where
from lamella.ops.masks import as_mask
from lamella.ops.noise import uniform
from lamella.primitives.attention import Attention


def attention(
    q: Any,
    k: Any,
    v: Any,
    *,
    mask: Any = None,
    bias: Any = None,
    causal: bool = False,
    dropout: float = 0.0,
    scale: float | None = None,
) -> Variable:
    """softmax(q kᵀ * scale + bias) v, on arrays of (batch, heads, steps, features).

    `mask` is (batch, keys), and true for real keys. `bias` broadcasts to (batch, heads, queries,
    keys); a boolean one is true where a query may see a key. With `causal`, query i sees the keys
    up to i. A query that sees no key gives zero. `scale` is 1 / sqrt(features) by default. k and v
    may have fewer heads than q, each of which then serves a run of q's.
    """
    q, k, v = map(as_variable, (q, k, v))
    if scale is None:
        scale = 1 / math.sqrt(max((1, *q.shape[-1:])))
    op = Attention(
        checks.number("scale", scale, -math.inf),
        checks.flag("causal", causal),
        checks.number("the dropout probability", dropout, 0, 1),
    )
    return attend(op, q, k, v, mask, bias)


def attend(op: Attention, q: Any, k: Any, v: Any, mask: Any, bias: Any) -> Variable:
    """`attention`, with all of the op's settings."""
    if bias is not None and _is_boolean(bias):
        bias = where(bias, np.float32(0), np.float32(-math.inf))
    q, k, v, bias = as_floats(q, k, v, bias)
    q, k, v = _fitted(q, k, v)
    batch, heads, queries, keys = scores = (*q.shape[:3], k.shape[2])
    if mask is not None:
        mask = as_mask(mask)
        if mask.shape not in ((batch, keys), (1, keys)):
            raise ShapeError(
                f"attention: the mask must be (batch, keys), which is {(batch, keys)}, got shape "
                f"{mask.shape}; a mask for each query goes into `bias`"
            )
        mask = _spread(mask, (batch, keys))
    if bias is None:
        op = replace(op, fill=None)
    else:
        shape = (1,) * (4 - bias.ndim) + bias.shape
        if len(shape) > 4 or any(n not in (1, m) for n, m in zip(shape, scores, strict=True)):
            raise ShapeError(
                f"attention: a bias of shape {bias.shape} does not broadcast to (batch, heads, "
                f"queries, keys), which is {scores}"
            )
        bias = bias if bias.ndim == 4 else bias.reshape(shape)
    noise = [uniform(x) if op.dropout else None for x in ((batch, heads, queries, 2), (keys, 2))]
    # Elsewhere it has no kernel, but the ops of its expansion have.
    whole = q.dtype == FLOAT32 and device_for([q.data, k.data, v.data]) == CPU
    return (apply if whole else apply_expansion)(op, q, k, v, mask, bias, *noise)


def _is_boolean(bias: Any) -> bool:
    return bool(
        (bias if isinstance(bias, Variable) else as_numbers(bias, "the bias")).dtype == BOOL
    )


def _fitted(q: Variable, k: Variable, v: Variable) -> tuple[Variable, Variable, Variable]:
    """With one batch, and k and v with one number of heads, which divides that of q."""

    def require(condition: bool, rule: str) -> None:
        if not condition:
            raise ShapeError(f"attention: {rule}, got shapes {q.shape}, {k.shape} and {v.shape}")

    require(q.ndim == k.ndim == v.ndim == 4, "q, k and v must be (batch, heads, steps, features)")
    require(q.shape[3] == k.shape[3], "q and k must have as many features")
    require(k.shape[2] == v.shape[2], "k and v must have as many steps")
    batches, groups = {len(q), len(k), len(v)} - {1}, {k.shape[1], v.shape[1]} - {1}
    require(len(batches) <= 1, "q, k and v must have as many samples")
    require(len(groups) <= 1, "k and v must have as many heads")
    batch, group = max(batches, default=1), max(groups, default=1)
    heads = group if q.shape[1] == 1 else q.shape[1]
    require(not (heads % group if group else heads), "the heads of k must divide those of q")
    return (
        _spread(q, (batch, heads, *q.shape[2:])),
        _spread(k, (batch, group, *k.shape[2:])),
        _spread(v, (batch, group, *v.shape[2:])),
    )


def _spread(x: Variable, shape: Shape) -> Variable:
    return x if x.shape == shape else broadcast_to(x, shape)
