"""Seeded random expressions of all the instructions, and operands that lie in memory in any way."""

import numpy as np

from lamella.core.dtypes import BOOL, FLOAT32, INT32, INT64, UINT8
from lamella.primitives import expression as ex

DTYPES = (FLOAT32, FLOAT32, FLOAT32, FLOAT32, BOOL, INT32, INT64, UINT8)


def _real(x):
    return x.astype(FLOAT32)


def _whole(x):
    return ex.clip(x, -99, 99).astype(INT32) if x.dtype == FLOAT32 else x.astype(INT64)


# These round once, as NumPy does. So they agree to the bit, even where a comparison follows.
EXACT = (
    *(lambda a, b, c: _real(a) + b, lambda a, b, c: _real(a) - b, lambda a, b, c: _real(a) * b) * 2,
    lambda a, b, c: _real(a) * b + c,
    lambda a, b, c: c - _real(a) * b,
    lambda a, b, c: (_real(a) - 0.5) * c,
    lambda a, b, c: _real(a) * a,
    lambda a, b, c: a / (1 + abs(_real(b))),
    lambda a, b, c: -ex.sqrt(abs(_real(a))),
    lambda a, b, c: ex.floor(_real(a) * 3),
    lambda a, b, c: ex.copysign(_real(a), b - 0.1),
    lambda a, b, c: ex.minimum(_real(a), b),
    lambda a, b, c: ex.maximum(0.25, _real(a)),
    lambda a, b, c: ex.where(a, _real(b), c),
    lambda a, b, c: ex.where(_real(a) < b, _real(a), _real(c) * 2),
    lambda a, b, c: ex.where(_real(a) >= 0.5, 1.5, _real(b)),
    lambda a, b, c: (_real(a) <= b) & (_real(b) != c) | ~c.astype(BOOL),
    lambda a, b, c: _real(a) % 0.7 + _real(b) // 0.3,
    lambda a, b, c: _whole(a) * _whole(b) - _whole(c),
    lambda a, b, c: _whole(a) // _whole(b) + _whole(c) % _whole(a),
    lambda a, b, c: ex.where(_whole(a) == _whole(b), -_whole(c), abs(_whole(a))),
    lambda a, b, c: ex.maximum(_whole(a), 2) < ex.minimum(_whole(b), _whole(c)),
)


def random_expression(rng, dtypes, steps, outputs):
    terms = ex.operands(dtypes)
    for _ in range(steps):
        # Recent values are likelier, so that chains grow long.
        picks = [terms[-int(min(rng.geometric(0.3), len(terms)))] for _ in range(3)]
        term = EXACT[rng.integers(len(EXACT))](*picks)
        terms.append(ex.clip(term, -50, 50) if term.dtype != BOOL and rng.random() < 0.4 else term)
    chosen = [terms[-1], *(terms[rng.integers(len(terms))] for _ in range(outputs - 1))]
    return ex.Expression.of(chosen, dtypes)


def random_shape(rng, limit=60_000):
    while True:
        extents = (1, 2, 3, 5, 10, 16, 33, 64, 100, 128, 700, 2500, 20_000)
        shape = tuple(rng.choice(extents, rng.integers(6)).tolist())
        if np.prod(shape, dtype=float) <= limit:
            return shape


def random_values(rng, shape, dtype):
    """In any order of axes."""
    order = rng.permutation(len(shape)) if rng.random() < 0.4 else np.arange(len(shape))
    stored = [shape[axis] for axis in order]
    low = 0 if dtype in (BOOL, UINT8) else -4
    values = rng.normal(size=stored) if dtype == FLOAT32 else rng.integers(low, 4, stored)
    return np.asarray(values, dtype).transpose(np.argsort(order))


def broadcastable(rng, shape):
    if rng.random() < 0.5:
        return shape
    return tuple(n if rng.random() < 0.5 else 1 for n in shape)[rng.integers(len(shape) + 1) :]
