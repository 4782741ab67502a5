"""Attention, and the whole layers that torch.nn runs as one op in inference."""

import math
from typing import Any

import numpy as np

from lamella import ops
from lamella.aten.converters.comparisons import masked_fill
from lamella.aten.converters.norms import layer_norm
from lamella.aten.converters.products import linear
from lamella.aten.converters.views import chunk, flattened, reshaped, swapped, unflattened
from lamella.aten.recipes import unexpanded
from lamella.aten.table import converts, require
from lamella.aten.values import broadcast, require_floats, typed
from lamella.autograd.variable import Variable
from lamella.core.dtypes import BOOL, Shape

# The kinds of mask that the fused layers take.
_OF_PAIRS, _OF_KEYS = 0, 1


def _with_four_axes(x: Variable, batch: Shape) -> Variable:
    """(batch, heads, steps, features), in which the batch stands for any number of axes."""
    shape = (1,) * (len(batch) + 3 - x.ndim) + x.shape
    if len(batch) > 1 and math.prod(shape[:-3]) > 1:
        x = broadcast(reshaped(x, shape), shape := batch + shape[-3:])
    return reshaped(x, (math.prod(shape[:-3]), *shape[-3:]))


@converts("scaled_dot_product_attention")
def _attention(q: Variable, k: Variable, v: Variable, mask: Variable | None, *rest: Any) -> Any:
    p, causal, scale = rest[:3]
    require_floats(q, k, v, None if mask is None or mask.dtype == BOOL else mask)
    ndim = max(q.ndim, k.ndim, v.ndim)
    batch = np.broadcast_shapes(q.shape[:-3], k.shape[:-3], v.shape[:-3])
    bias = None if mask is None else _with_four_axes(unexpanded(mask), batch)
    operands = [_with_four_axes(x, batch) for x in (q, k, v)]
    y = ops.attention(*operands, bias=bias, causal=causal, dropout=p, scale=scale)
    return reshaped(y, (*batch, *y.shape[1:])[-ndim:])


@converts("_scaled_dot_product_flash_attention_for_cpu")
def _flash(q: Variable, k: Variable, v: Variable, p: float, causal: bool, *rest: Any) -> Any:
    mask, scale = rest
    return _attention(q, k, v, mask, p, causal, scale)


@converts("_native_multi_head_attention")
def _multi_head(q: Variable, k: Variable, v: Variable, width: int, heads: int, *rest: Any) -> Any:
    weight, bias, out_weight, out_bias, mask, with_weights, averaged, kind = rest
    if q is k is v:
        parts = [part() for part in chunk(linear(q, weight, bias), 3, -1)]
    else:
        thirds = zip((q, k, v), chunk(weight, 3, 0), chunk(bias, 3, 0), strict=True)
        parts = [linear(x, own(), added()) for x, own, added in thirds]
    q, k, v = (swapped(unflattened(x, -1, (heads, -1)), 1, 2) for x in parts)
    if mask is not None:
        require(mask.ndim == 4 or kind in (_OF_PAIRS, _OF_KEYS), "the kind of mask is not given")
        mask = typed(unexpanded(mask), BOOL)  # True hides a key.
        by_key = mask.ndim == 2 and kind == _OF_KEYS
        mask = mask.reshape(mask.shape[0], 1, 1, mask.shape[1]) if by_key else mask
    y = ops.attention(q, k, v, bias=None if mask is None else ~mask)
    if mask is not None:  # Unlike `scaled_dot_product_attention`, this op gives NaN for no key.
        y = masked_fill(y, mask.all(-1, keepdims=True), math.nan)

    def weights() -> Variable:
        scores = q @ k.mT / math.sqrt(width // heads)
        shares = ops.softmax(scores if mask is None else masked_fill(scores, mask, -math.inf), -1)
        return shares.mean(1) if averaged else shares

    result = linear(flattened(swapped(y, 1, 2), 2, 3), out_weight, out_bias)
    return [result, weights] if with_weights else result


@converts("_transformer_encoder_layer_fwd")
def _encoder_layer(x: Variable, width: int, heads: int, *rest: Any) -> Variable:
    projections, (gelu, norm_first, eps), norms = rest[:4], rest[4:7], rest[7:11]
    (inner, inner_bias, outer, outer_bias), (mask, kind) = rest[11:15], rest[15:]

    def attend(x: Variable) -> Any:
        return _multi_head(x, x, x, width, heads, *projections, mask, False, False, kind)

    def feed_forward(x: Variable) -> Variable:
        return linear(
            (ops.gelu if gelu else ops.relu)(linear(x, inner, inner_bias)), outer, outer_bias
        )

    for block, (scale, shift) in ((attend, norms[:2]), (feed_forward, norms[2:])):
        if norm_first:
            x = block(layer_norm(x, (width,), scale, shift, eps)[0]) + x
        else:
            x = layer_norm(block(x) + x, (width,), scale, shift, eps)[0]
    return x
