"""The order of an epoch, as a function of the seed.

Data that streams is read in *windows* that fit in memory, and shuffled within each. A window is
made of *blocks* of consecutive rows, dealt like cards from all over the data, so that it holds
every class in about its share even if the files are sorted by class.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.columns import SMALLEST_READ, Column, coarsened
from lamella.data.ragged import ranges

# One window is in use while the next is read; the third share is for the reader's own buffers.
_WINDOWS_IN_BUDGET = 3
# More would not shuffle better.
_LARGEST_WINDOW = 2**28
_BLOCKS_IN_WINDOW = 128
_FEWEST_BLOCKS_IN_WINDOW = 24
_GOLDEN_RATIO = (1 + math.sqrt(5)) / 2
_DEALING, _WITHIN_WINDOW, AUGMENTING = range(3)


class Mixing(NamedTuple):
    """What a shuffle takes from the memory and the files. With it, any machine finds the order."""

    #: The most rows that are shuffled together.
    window: int
    #: The rows between the blocks, from 0 to the number of samples.
    edges: Buffer


def mixing(count: int, streamed: Sequence[Column], budget: int) -> Mixing:
    window = _window_rows(streamed, budget) if streamed else count
    if window >= count:
        return Mixing(count, np.array([0, count]))
    largest = max(streamed, key=lambda column: column.row_bytes)
    return Mixing(window, _blocks(largest.edges, window))


def generator(seed: int, purpose: int, index: int = 0) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(purpose, index)))


def _window_rows(columns: Sequence[Column], budget: int) -> int:
    size = min(budget // _WINDOWS_IN_BUDGET, _LARGEST_WINDOW)
    return max(size // sum(column.row_bytes for column in columns), 1)


def _longest_block(window: int) -> int:
    return max(window // _FEWEST_BLOCKS_IN_WINDOW, 1)


def is_too_coarse(column: Column, streamed: Sequence[Column], budget: int) -> bool:
    """Whether its chunks would be cut into blocks, and so be unpacked several times an epoch."""
    chunk = len(column) // max(len(column.edges) - 1, 1)
    longest = _longest_block(_window_rows(streamed, budget))
    return chunk > max(longest, SMALLEST_READ // column.row_bytes)


def windows(mixed: Mixing, size: int, seed: int | None, start: int) -> Iterator[Buffer]:
    """The rows of batch `start` and those after it, in order. Windows hold whole batches."""
    if not (count := int(mixed.edges[-1])):
        return
    number = math.ceil(count / mixed.window)
    length = math.ceil(count / number / size) * size
    if seed is None or number == 1:
        starts, counts = np.array([0]), np.array([count])
    else:
        starts, counts = _dealt(mixed.edges, math.ceil(count / length), seed)
    ends = np.cumsum(counts)
    for index in range(start * size // length, math.ceil(count / length)):
        low, high = (
            np.clip(edge * length - (ends - counts), 0, counts) for edge in (index, index + 1)
        )
        rows = ranges(starts + low, high - low)
        if seed is not None:
            generator(seed, _WITHIN_WINDOW, index).shuffle(rows)
        if len(rows := rows[max(start * size - index * length, 0) :]):
            yield rows


def within_budget(
    orders: Iterable[Buffer], streamed: Sequence[Column], budget: int, size: int
) -> Iterator[Buffer]:
    """Cuts up the windows that were chosen for more memory than there is now."""
    most = math.ceil(_window_rows(streamed, budget) / size) * size
    for rows in orders:
        yield from np.split(rows, range(most, len(rows), most))


def _blocks(chunk_edges: Buffer, window: int) -> Buffer:
    edges = coarsened(chunk_edges, window // _BLOCKS_IN_WINDOW)
    counts = np.diff(edges)
    parts = -(-counts // _longest_block(window))
    within = (
        ranges(np.zeros_like(parts), parts) * np.repeat(counts, parts) // np.repeat(parts, parts)
    )
    return np.append(np.repeat(edges[:-1], parts) + within, edges[-1])


def _dealt(edges: Buffer, hands: int, seed: int) -> tuple[Buffer, Buffer]:
    """The blocks' starts and lengths, window by window. Of `hands` neighbours, each gets one."""
    random, blocks = generator(seed, _DEALING), len(edges) - 1
    rounds = np.tile(np.arange(hands), (math.ceil(blocks / hands), 1))
    hand = random.permuted(rounds, axis=1).ravel()[:blocks]
    # Windows and hands do not end together, so any part of a hand must be spread evenly too.
    spread = (np.arange(blocks) // hands * _GOLDEN_RATIO + random.random(hands)[hand]) % 1
    order = np.lexsort((spread, hand))
    return edges[order], np.diff(edges)[order]
