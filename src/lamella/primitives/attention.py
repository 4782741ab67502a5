"""Attention: each query's mean of the values, weighted by a softmax over the keys.

q, k and v are (batch, heads, steps, features). Where k and v have fewer heads, each serves a run
of q's. The mask is (batch, keys), and the bias has four axes and broadcasts to the scores.

Dropout takes two uniform numbers for each query, (batch, heads, queries, 2), and two for each key,
(keys, 2), and mixes those of a pair. So a weight's lot costs one product, where a generator of its
own would cost more than the weight.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core.array import Array, Spec
from lamella.core.dtypes import INT64, Buffer, Shape
from lamella.core.execute import call, call_all
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.primitives import expression as ex
from lamella.primitives.elementwise import Add, Compare, Multiply, Where, like
from lamella.primitives.expression import Term
from lamella.primitives.matmul import MatMul, product
from lamella.primitives.movement import Slice
from lamella.primitives.pointwise import Pointwise
from lamella.primitives.reduce import Broadcast, Sum
from lamella.primitives.softmax import Softmax

#: How many different numbers a uniform float32 can be.
LOTS = 2**24
_BIAS = 4


@dataclass(frozen=True)
class Attention(Op):
    """The result, and for each query its largest score and the inverse of its sum of weights."""

    scale: float
    #: Whether query i sees only the keys up to i.
    causal: bool = False
    dropout: float = 0.0
    #: A bias of this value takes the place of its score, as after PyTorch's `masked_fill`.
    fill: float | None = None
    #: Whether a query that sees no key gives NaN, as a plain softmax does, and not zero.
    empty_is_nan: bool = False
    #: Whether the queries are the keys' own steps, so that nobody reads the results of masked ones.
    #: A kernel may then give zeros for those.
    own_queries: bool = False

    operands = ("q", "k", "v", "mask", "bias", "query_noise", "key_noise")
    needs_inputs = dict.fromkeys((0, 1, 2, _BIAS), tuple(range(len(operands))))
    needs_outputs = (0, 1)

    def infer(self, q: Spec, k: Spec, v: Spec, *_: Spec | None) -> Sequence[Spec]:
        return [Spec((*q.shape[:3], width), q.dtype) for width in (v.shape[3], 2)]

    def flops(self, q: Spec, k: Spec, v: Spec, *_: Spec | None) -> int:
        return 2 * math.prod(q.shape[:3]) * k.shape[2] * (k.shape[3] + v.shape[3])

    def kept_axis(self, operand: int, axis: int, before: Shape, after: Shape) -> int | None:
        kept = ((0, 1, 2), (0, 1), (0, 1, 3), (0,), (0, 1, 2), (0, 1, 2), ())[operand]
        return axis if axis in kept else None

    def compute(self, out: Outputs, q: Buffer, k: Buffer, v: Buffer, *rest: Any) -> None:
        mask, bias, *noise = rest
        k, v = (_for_each_head(x, mask, q.shape[1]) for x in (k, v))
        scores = self.scores(q, k, mask, bias)
        largest = scores.max(3, keepdims=True, initial=np.finfo(q.dtype).min)
        weights = np.exp(scores - largest)
        total = weights.sum(3, keepdims=True)
        inverse = np.where(total == 0, 0, 1 / total)
        result = product(self.thinned(weights * inverse, *noise), v)
        out[0][...] = np.where(total == 0, np.nan if self.empty_is_nan else 0, result)
        out[1][..., :1], out[1][..., 1:] = largest, inverse

    def scores(self, q: Buffer, k: Buffer, mask: Buffer | None, bias: Buffer | None) -> Buffer:
        scores = product(q * self.scale, k.mT)
        if bias is not None:
            scores = np.where(bias == self.fill, bias, scores + bias)
        if mask is not None:
            scores = np.where(mask[:, None, None], scores, -np.inf)
        if self.causal:
            scores = np.where(np.tri(*scores.shape[2:], dtype=np.bool), scores, -np.inf)
        return scores

    def thinned(self, weights: Buffer, queries: Any, keys: Any) -> Buffer:
        if self.dropout:
            noise = (queries[..., :1], queries[..., 1:], keys[:, 0], keys[:, 1])
            Thin(self.dropout).compute([weights := weights.copy()], weights, *noise)
        return weights

    def gradient(self, step: Backward) -> Gradients:
        inputs = [step.inputs[slot] for slot in range(len(self.operands))]
        # A softmax does not change if the same is added to all of its scores.
        is_idle = step.wanted[_BIAS] and step.specs[_BIAS].shape[3] == 1
        op = AttentionGradient(self, step.wanted[_BIAS] and not is_idle)
        found = call_all(op, *inputs, step.outputs[0], step.outputs[1], step.grad)
        if is_idle:
            found.append(call(Broadcast(step.specs[_BIAS].shape), like(step.grad, 0)))
        return [*found[:3], None, *found[3:]]

    def expand(self, q: Array, k: Array, v: Array, *rest: Any) -> Sequence[Array]:
        mask, bias, query_noise, key_noise = rest
        (batch, heads, queries, features), (_, groups, keys, _) = q.shape, k.shape
        # The heads that share their keys are one matrix.
        grouped = (batch, groups, heads // max(groups, 1) * queries)
        zero, never = like(q, 0), like(q, -math.inf)
        if mask is not None:
            k, v = (call(Where(), mask.reshaped((batch, 1, keys, 1)), x, zero) for x in (k, v))
        scaled = call(Multiply(), q, like(q, self.scale)).reshaped((*grouped, features))
        scores = call(MatMul(transpose_b=True), scaled, k).reshaped((batch, heads, queries, keys))
        if bias is not None:
            scores = call(Add(), scores, bias)
        if bias is not None and self.fill is not None:
            fill = like(q, self.fill)
            scores = call(Where(), call(Compare(np.equal), bias, fill), fill, scores)
        if mask is not None:
            scores = call(Where(), mask.reshaped((batch, 1, 1, keys)), scores, never)
        if self.causal:
            row, column = Array.owning(np.arange(queries)[:, None]), Array.owning(np.arange(keys))
            scores = call(Where(), call(Compare(np.less_equal), column, row), scores, never)
        sees = call(Sum((3,)), call(Compare(np.not_equal), scores, never))
        sees = call(Compare(np.not_equal), sees, zero)
        weights = call(Softmax(3), call(Where(), sees, scores, zero))
        if self.dropout:
            noise = [call(Slice.along(query_noise.shape, 3, n, n + 1), query_noise) for n in (0, 1)]
            for n in (0, 1):
                one = call(Slice.along(key_noise.shape, 1, n, n + 1), key_noise)
                noise.append(one.reshaped((keys,)))
            weights = call(Thin(self.dropout), weights, *noise)
        result = call(MatMul(), weights.reshaped((*grouped, keys)), v)
        result = result.reshaped((batch, heads, queries, v.shape[3]))
        return [call(Where(), sees, result, like(q, math.nan) if self.empty_is_nan else zero)]


@dataclass(frozen=True)
class AttentionGradient(Op):
    """The gradients of q, k, v and, if it is wanted, the bias."""

    attention: Attention
    of_bias: bool

    operands = (*Attention.operands, "result", "statistics", "grad")

    def infer(self, *specs: Any) -> Sequence[Spec]:
        return [*specs[:3], specs[_BIAS]] if self.of_bias else specs[:3]

    def flops(self, q: Spec, k: Spec, v: Spec, *_: Spec | None) -> int:
        return 2 * self.attention.flops(q, k, v)

    def compute(self, out: Outputs, q: Buffer, k: Buffer, v: Buffer, *rest: Any) -> None:
        mask, bias, query_noise, key_noise, result, statistics, grad = rest
        op, (batch, heads), groups = self.attention, q.shape[:2], k.shape[1]
        k, v = (_for_each_head(x, mask, heads) for x in (k, v))
        largest, inverse = statistics[..., :1], statistics[..., 1:]
        weights = np.exp(op.scores(q, k, mask, bias) - largest) * inverse
        q, result, grad = (np.where(inverse == 0, 0, x) for x in (q, result, grad))
        mean = (grad * result).sum(3, keepdims=True)
        change = weights * (op.thinned(product(grad, v.mT), query_noise, key_noise) - mean)
        if bias is not None:
            change = np.where(bias == op.fill, 0, change)
        out[0][...] = product(change, k) * op.scale
        thinned = op.thinned(weights, query_noise, key_noise)
        of_heads = product(change.mT, q * op.scale), product(thinned.mT, grad)
        for target, found in zip(out[1:3], of_heads, strict=True):
            total = found.reshape(batch, groups, heads // max(groups, 1), *found.shape[2:]).sum(2)
            target[...] = _for_each_head(total, mask, groups)
        if self.of_bias:
            shared = tuple(axis for axis, extent in enumerate(bias.shape) if extent == 1)
            out[3][...] = change.sum(shared, keepdims=True)


@dataclass(frozen=True)
class Thin(Pointwise):
    """Dropout on a weight, from the two numbers of its query and the two of its key."""

    probability: float

    def formula(self, weight: Term, a: Term, b: Term, c: Term, d: Term) -> Term:
        a, b, c, d = ((number * LOTS).astype(INT64) for number in (a, b, c, d))
        lot = (a + c) * ((b + d) * 2 + 1) % LOTS  # An odd factor keeps it exactly uniform.
        gain = 1 / (1 - self.probability) if self.probability < 1 else 0.0
        return ex.where(lot < int(self.probability * LOTS), 0.0, weight * gain)


def _for_each_head(x: Buffer, mask: Buffer | None, heads: int) -> Buffer:
    """Keys or values, with zeros for those that are masked."""
    x = x if mask is None else np.where(mask[:, None, :, None], x, 0)
    return x if x.shape[1] == heads else x.repeat(heads // x.shape[1], 1)
