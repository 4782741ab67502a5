"""Tells the weights that a module has just drawn from those that were loaded or trained.

A run resumes whatever the former are, as it does for any model. PyTorch keeps no record of where a
weight came from, but its generator can be run again from its seed. A weight counts as drawn only if
that gives its very values. One that is missed here merely has to be the same when the run resumes.
"""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lamella.core.dtypes import Buffer

# Fewer values than this could be found by chance.
_FEWEST = 4
# The search covers so many numbers, and so many more for each weight, which may be drawn again.
_SEARCHED, _DRAWS = 2**24, 3
_PIECE, _BUCKETS = 2**18, 2**22
# PyTorch makes normal numbers in blocks, from the radii in one half and the angles in the other.
_BLOCK, _HALF = 16, 8
#: The names that weight norms and spectral norms add, each with that of the weight that it follows.
_LENGTHS = {r"_g$": "_v", r"\.original0$": ".original1"}
_SINGULAR_VECTORS = {r"_[uv]$": "_orig", r"\.\d+\._[uv]$": ".original"}
#: What a bias's weight may be called.
_WEIGHTS = (
    *("weight", "weight_v", "weight_orig"),
    *("parametrizations.weight.original", "parametrizations.weight.original1"),
)


class _Distribution(NamedTuple):
    #: So many values, at unit scale, from the uniform numbers that the generator gives next.
    values: Callable[[Buffer, int], Buffer]
    #: Two values this far apart make a point in the plane. Its angle is the same at any scale.
    gap: int
    #: That angle, for a pair that starts at each of these uniform numbers.
    angles: Callable[[Buffer], Buffer]


def _normal(uniform: Buffer, count: int) -> Buffer:
    """A last block that is not whole is drawn again, so that it ends with the tensor."""
    whole = count - count % _BLOCK
    tail = uniform[count : count + _BLOCK * (whole < count)]
    first, second = np.append(uniform[:whole], tail).reshape(-1, 2, _HALF).transpose(1, 0, 2)
    radii, angles = np.sqrt(-2 * np.log(1 - first)), 2 * np.pi * second
    values = np.stack([radii * np.cos(angles), radii * np.sin(angles)], 1).ravel()
    return np.append(values[: count - len(tail)], values[whole:])


_DISTRIBUTIONS = (
    _Distribution(lambda u, n: u[:n] - 0.5, 1, lambda u: np.arctan2(u[1:] - 0.5, u[:-1] - 0.5)),
    _Distribution(lambda u, n: u[:n], 1, lambda u: np.arctan2(u[1:], u[:-1])),
    _Distribution(_normal, _HALF, lambda u: 2 * np.pi * u[_HALF:]),
)


def drawn_at_random(state: Mapping[str, Any]) -> set[str]:
    """Names in `state`, which has the tensors of a module's `state_dict`."""
    floats = {name: x.numpy(force=True) for name, x in state.items() if x.is_floating_point()}
    weights = {name: x for name, x in floats.items() if x.size >= _FEWEST}
    stream = _numbers_drawn(_SEARCHED + _DRAWS * sum(x.size for x in weights.values()))
    drawn: set[str] = set()
    for distribution in _DISTRIBUTIONS:
        others = {name: x.ravel() for name, x in weights.items() if name not in drawn}
        drawn |= _found_in(stream, distribution, others)
    drawn |= _orthogonalised(stream, {name: x for name, x in weights.items() if name not in drawn})
    return drawn | {
        name
        for name, x in floats.items()
        if _companions(name, _SINGULAR_VECTORS) & drawn
        or any(_is_length_of(x, floats[own]) for own in _companions(name, _LENGTHS) & drawn)
        or (state[name].requires_grad and _is_short_bias(name, floats, drawn))
    }


def _companions(name: str, endings: Mapping[str, str]) -> set[str]:
    return {re.sub(ending, other, name) for ending, other in endings.items()} - {name}


def _is_length_of(length: Buffer, weight: Buffer) -> bool:
    if length.ndim not in (0, weight.ndim):
        return False
    axes = tuple(np.flatnonzero(np.equal(length.shape, 1))) if length.ndim else None
    found = np.sqrt(np.square(weight).sum(axes, np.float64, keepdims=bool(length.ndim)))
    return found.shape == length.shape and np.allclose(length, found, rtol=1e-5, atol=0)


def _is_short_bias(name: str, floats: Mapping[str, Buffer], drawn: set[str]) -> bool:
    """It is too short to be found, but its weight was, and it lies where constructors draw it."""
    bias, weights = floats[name], {name.removesuffix("bias") + own for own in _WEIGHTS} & drawn
    return 0 < bias.size < _FEWEST and any(
        np.abs(bias).max() <= floats[weight][0].size ** -0.5 for weight in weights
    )


def _numbers_drawn(most: int) -> Buffer:
    """What the global generator has given since it was seeded, and a little more."""
    generator = torch.Generator()

    def uniform(count: int) -> Buffer:
        numbers = torch.rand(count, generator=generator, dtype=torch.float32, device="cpu")
        return np.asarray(numbers)

    generator.set_state(torch.get_rng_state())
    upcoming = uniform(_BLOCK).tobytes()
    generator.manual_seed(torch.initial_seed())
    pieces = [uniform(_PIECE)]
    while len(pieces) * _PIECE < most and upcoming not in np.concatenate(pieces[-2:]).tobytes():
        pieces.append(uniform(_PIECE))
    return np.concatenate(pieces)


def _found_in(
    stream: Buffer, distribution: _Distribution, weights: Mapping[str, Buffer]
) -> set[str]:
    """One pair of each weight is looked up by its angle, and then all values are compared."""
    gap, pairs = distribution.gap, defaultdict(list)
    for name, x in weights.items():
        if (at := _best_pair(x, gap)) is not None:
            for bucket in _bucket(np.arctan2(x[at + gap], x[at])) + np.arange(-1, 2):
                pairs[bucket % _BUCKETS].append((name, at))
    is_wanted, found = np.zeros(_BUCKETS, bool), set()
    is_wanted[list(pairs)] = True
    for offset in range(0, len(stream) if pairs else 0, _PIECE):
        buckets = _bucket(distribution.angles(stream[offset : offset + _PIECE + gap]))
        for hit in np.flatnonzero(is_wanted[buckets]):
            for name, at in pairs[buckets[hit]]:
                if name in found or (start := offset + hit - at) < 0:
                    continue
                if _is_drawn(weights[name], at, distribution, stream[start:]):
                    found.add(name)
    return found


def _best_pair(x: Buffer, gap: int) -> int | None:
    """Where the one with the most exact angle starts. A last block may have been drawn again."""
    end = x.size - (_BLOCK if gap == _HALF and x.size % _BLOCK else 0)
    starts = np.arange(min(end - gap, _PIECE))
    starts = starts[starts % (2 * gap) < gap]
    if not (starts.size and -np.inf < x.min() < x.max() < np.inf):
        return None
    return int(starts[np.abs(x[starts] * x[starts + gap]).argmax()])


def _bucket(angles: Any) -> Any:
    return np.floor(np.float64(angles) * (_BUCKETS / (2 * np.pi))).astype(int) % _BUCKETS


def _is_drawn(weight: Buffer, at: int, distribution: _Distribution, uniform: Buffer) -> bool:
    """The block at `at` is compared first, since most hits are by chance."""
    if len(uniform) < weight.size + _BLOCK:
        return False
    parts = [(at - at % _BLOCK, _BLOCK)] if at + 2 * _BLOCK <= weight.size else []
    return all(
        _is_multiple(weight[start : start + count], distribution.values(uniform[start:], count))
        for start, count in (*parts, (0, weight.size))
    )


def _is_multiple(values: Buffer, draw: Buffer) -> bool:
    """Zeros may have been put in, as in an embedding's row for padding."""
    kept = values != 0
    values, draw = values[kept], draw[kept]
    if len(values) < _FEWEST:
        return False
    top = np.abs(draw).argmax()
    return bool(np.abs(values - values[top] / draw[top] * draw).max() <= 4e-6 * abs(values[top]))


def _orthogonalised(stream: Buffer, weights: Mapping[str, Buffer]) -> set[str]:
    """Those that `orthogonal_` has made of a normal draw, whose first line it only scales."""
    offsets, found = deque(range(0, len(stream), _PIECE)), set()
    for name, x in weights.items():
        matrix = x.reshape(len(x), -1)
        places = _telling_places(matrix) if x.ndim > 1 else []
        # Weights are mostly drawn in their order, so each search goes on from the last.
        for _ in range(len(offsets) if places else 0):
            rest = stream[offsets[0] :]
            if any(_is_basis_of(matrix, rest[start:]) for start in _starts(matrix, places, rest)):
                found.add(name)
                break
            offsets.rotate(-1)
    return found


def _upright(matrix: Buffer) -> Buffer:
    return matrix.T if matrix.shape[0] < matrix.shape[1] else matrix


def _telling_places(matrix: Buffer) -> list[int]:
    """Of the first line's largest values, in row-major order. None unless it looks orthogonal."""
    lines = _upright(matrix)[:, :2].astype(np.float64)
    if not np.isfinite(lines).all():
        return []
    products = lines.T @ lines
    if np.abs(products - products[0, 0] * np.eye(len(products))).max() >= 1e-5 * products[0, 0]:
        return []
    step = 1 if len(lines) > len(matrix) else matrix.shape[1]
    places = step * np.argsort(-np.abs(lines[:, 0]))[: np.count_nonzero(lines[:, 0])]
    places = places[places < matrix.size - _BLOCK * bool(matrix.size % _BLOCK)]
    return places[:_FEWEST].tolist() if len(places) > 1 else []


def _starts(matrix: Buffer, places: Sequence[int], uniform: Buffer) -> Buffer:
    """Where in one piece a normal draw may start that is a multiple of the matrix at the places."""
    starts = np.arange(min(_PIECE, len(uniform) - matrix.size - _BLOCK))

    def drawn_at(place: int) -> Buffer:
        is_second = place % _BLOCK >= _HALF
        first = starts + place - _HALF * is_second
        wave = (np.sin if is_second else np.cos)(2 * np.pi * uniform[first + _HALF])
        return np.asarray(np.sqrt(-2 * np.log(1 - uniform[first])) * wave)

    top = drawn_at(places[0])
    for place in places[1:]:
        agree = np.abs(drawn_at(place) - matrix.flat[place] / matrix.flat[places[0]] * top) < 1e-5
        starts, top = starts[agree], top[agree]
    return starts


def _is_basis_of(matrix: Buffer, uniform: Buffer) -> bool:
    """Whether it is the Q in the QR decomposition of the next draw, at any scale."""
    draw = _upright(_normal(uniform, matrix.size).reshape(matrix.shape))
    basis = _upright(matrix) / np.linalg.norm(_upright(matrix)[:, 0])
    return bool(np.abs(basis @ np.triu(basis.T @ draw) - draw).max() < 2e-4)
