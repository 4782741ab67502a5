"""Counter-based random numbers.

Each use of randomness (one layer's initial weights, one dropout call, one shuffle) takes the next
*key*, which depends only on the seed and on how many keys came before. A value is then a function
of that key and an element's logical index, whatever the layout, thread count or fusion.
"""

import itertools
import secrets
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.scoped import Scope

_MASK = 2**64 - 1
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_KEY_PARITY = 0x1BD11BDA
# Threefry-2x32 passes BigCrush from 13 rounds on. The native kernels have the same number.
_ROUNDS = 13


def _mix(value: int) -> int:
    """The SplitMix64 finaliser: a bijection on 64 bits that spreads each bit over all."""
    value = ((value ^ (value >> 30)) * 0xBF58476D1CE4E5B9) & _MASK
    value = ((value ^ (value >> 27)) * 0x94D049BB133111EB) & _MASK
    return value ^ (value >> 31)


class _Keys:
    def __init__(self, start: int) -> None:
        self.seed: int | None = None
        self.base, self.counter = _mix(start), itertools.count(1)


_keys = _Keys(secrets.randbits(64))
_source = ContextVar("lamella_keys", default=_keys)


def seed(value: int) -> None:
    """Makes initial weights, dropout masks and shuffling repeatable from here on."""
    _keys.seed = checks.integer("the seed", value, 0, _MASK)
    load_state([_mix(_keys.seed), 1])


def chosen_seed() -> int | None:
    """What `seed` was last given, if it has been called."""
    return _keys.seed


def state() -> list[int]:
    """All that decides the keys from here on."""
    position = next(_keys.counter)  # A counter, which threads can share, is read by advancing it.
    _keys.counter = itertools.count(position)
    return [_keys.base, position]


def load_state(saved: Sequence[int]) -> None:
    _keys.base, _keys.counter = saved[0], itertools.count(saved[1])


@contextmanager
def keys_kept() -> Iterator[None]:
    """Keys that are drawn within this block do not change what a seeded program does next."""
    counter, _keys.counter = _keys.counter, itertools.count(1)
    try:
        yield
    finally:
        _keys.counter = counter


def keys_from(start: int) -> AbstractContextManager[None]:
    """Within this block, in this thread, keys follow from this number instead of the seed."""
    return Scope(_source, _Keys(start))


def next_key() -> int:
    keys = _source.get()
    return _mix((keys.base + next(keys.counter) * 0x9E3779B97F4A7C15) & _MASK)


def next_generator() -> np.random.Generator:
    """A counter-based NumPy generator on the next key."""
    return np.random.Generator(np.random.Philox(key=next_key()))


def threefry(key: tuple[int, int], counters: Buffer, rounds: int = _ROUNDS) -> Buffer:
    """The first word of Threefry-2x32 for each 64-bit counter."""
    return threefry_words(key, counters, rounds)[0]


def threefry_words(
    key: tuple[int, int], counters: Buffer, rounds: int = _ROUNDS
) -> tuple[Buffer, Buffer]:
    words = (key[0], key[1], key[0] ^ key[1] ^ _KEY_PARITY)
    first: Buffer = counters.astype(np.uint32) + np.uint32(words[0])
    second = (counters >> 32).astype(np.uint32) + np.uint32(words[1])
    for index in range(rounds):
        rotation = _ROTATIONS[index % 8]
        first += second
        second = ((second << rotation) | (second >> (32 - rotation))) ^ first
        if index % 4 == 3:
            injection = index // 4 + 1
            first += np.uint32(words[injection % 3])
            second += np.uint32((words[(injection + 1) % 3] + injection) & 0xFFFFFFFF)
    return first, second
