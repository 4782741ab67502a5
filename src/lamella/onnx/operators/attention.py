"""Attention and rotary embeddings. The first is written as products, which `aten` then fuses."""

import math
from functools import reduce
from typing import Any

from lamella.core.dtypes import BOOL
from lamella.core.errors import FormatError, ShapeError
from lamella.onnx.calls import Call, operator
from lamella.onnx.operators.movement import padded
from lamella.onnx.values import Value, concat


def _in_heads(x: Value, heads: int | None) -> Value:
    """As (batch, heads, steps, features)."""
    if x.ndim == 4:
        return x
    if not heads:
        raise FormatError("it has inputs with three axes, and does not give their heads")
    batch, steps, width = x.shape
    return x.reshape(batch, steps, heads, width // heads).transpose(0, 2, 1, 3)


def _without_heads(y: Value) -> Value:
    batch, heads, steps, width = y.shape
    return y.transpose(0, 2, 1, 3).reshape(batch, steps, heads * width)


def _for_each_head(x: Value, heads: int) -> Value:
    batch, groups, *rest = x.shape
    if heads % groups:
        raise ShapeError(f"{groups} heads of keys do not divide {heads} heads of queries")
    if groups == heads:
        return x
    copies = x.unsqueeze(2).broadcast_to((batch, groups, heads // groups, *rest))
    return copies.reshape(batch, heads, *rest)


def _visible(call: Call, queries: int, keys: int) -> list[Value]:
    """The conditions on which a query sees a key, by their positions."""
    past, counts = call.input(4), call.input(6)
    own, other = call.builder.arange(queries, 0, 2), call.builder.arange(keys)
    conditions = []
    if counts:
        counts = counts.reshape(counts.size, 1, 1, 1)
        own, conditions = own + (counts - queries), [other < counts]
    elif past:
        own += past.shape[2]
    if call.get("is_causal"):
        conditions.append(other <= own)
    if (reach := call.get("left_window_size", -1)) >= 0:
        conditions.append(other >= own - reach)
    if (reach := call.get("right_window_size", -1)) >= 0:
        conditions.append(other <= own + reach)
    return conditions


@operator("Attention")
def _attention(call: Call, queries: Value, k: Value, v: Value, *_: Any) -> list[Value]:
    q = _in_heads(queries, call.get("q_num_heads"))
    k, v = (_in_heads(x, call.get("kv_num_heads")) for x in (k, v))
    k, v = (
        concat([old, x], 2) if old else x for old, x in ((call.input(4), k), (call.input(5), v))
    )
    heads, keys, mask = q.shape[1], k.shape[2], call.input(3)
    call.skip("softmax_precision")
    scale, cap = call.get("scale", q.shape[3] ** -0.5), call.get("softcap", 0)
    stages = [scores := (q @ _for_each_head(k, heads).transpose(0, 1, 3, 2)) * scale]
    stages.append(scores := (scores / cap).each("tanh") * cap if cap > 0 else scores)
    conditions = _visible(call, q.shape[2], keys)
    if mask:
        hidden = False if mask.dtype == BOOL else -math.inf
        mask = padded(mask, mask.ndim - 1, (0, max(keys - mask.shape[-1], 0)), hidden)
        if mask.dtype == BOOL:
            conditions.append(mask)
        else:
            scores += mask
    stages.append(
        scores := reduce(Value.__and__, conditions).where(scores, -math.inf)
        if conditions
        else scores
    )
    stages.append(scores.along("_safe_softmax.default", 3, None))
    y = stages[-1] @ _for_each_head(v, heads)
    shown = stages[call.choice("qk_matmul_output_mode", 0, 1, 2, 3)]
    return [y if queries.ndim == 4 else _without_heads(y), k, v, shown]


@operator("RotaryEmbedding")
def _rotary(call: Call, given: Value, cos: Value, sin: Value, ids: Value | None = None) -> Value:
    x = _in_heads(given, call.get("num_heads"))
    width = call.get("rotary_embedding_dim") or x.shape[3]
    cos, sin = ((table.take(0, ids) if ids else table).unsqueeze(1) for table in (cos, sin))
    if call.get("interleaved"):
        a, b, axis = x.sliced(3, 0, width, 2), x.sliced(3, 1, width, 2), 4
    else:
        a, b, axis = x.sliced(3, 0, width // 2), x.sliced(3, width // 2, width), 3
    parts = [part.unsqueeze(axis) for part in (a * cos - b * sin, a * sin + b * cos)]
    y = concat([concat(parts, axis).reshape(*x.shape[:3], width), x.sliced(3, width, None)], 3)
    return y if given.ndim == 4 else _without_heads(y)
