"""Sequences of different lengths, stored end to end and padded batch by batch."""

import itertools
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer

_SHORTEST_BUCKET = 8


class Ragged:
    """`values` is (all steps, features, ...), and `lengths` says how many steps each sample has."""

    def __init__(self, values: Buffer, lengths: Buffer) -> None:
        self.values = values[:, None] if values.ndim == 1 else values
        self.lengths = lengths
        self.dtype = values.dtype
        self.shape = (len(lengths), self.values.shape[1], None, *self.values.shape[2:])

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> Buffer:
        return starts_of(self.lengths)

    def __getitem__(self, rows: slice | Buffer) -> "Ragged":
        lengths = self.lengths[rows]
        return Ragged(self.values[ranges(self.starts[rows], lengths)], lengths)

    def padded(self, length: int) -> tuple[Buffer, Buffer]:
        """(batch, features, length, ...) with zeros after each end, and the mask of real steps."""
        mask = np.arange(length) < self.lengths[:, None]
        features, *rest = self.values.shape[1:]
        values = np.zeros((len(self), features, length, *rest), self.dtype)
        values.swapaxes(1, 2)[mask] = self.values
        return values, mask


Values = Buffer | Ragged


def joined(parts: Sequence[Values]) -> Values:
    if len(parts) == 1:
        return parts[0]
    if sequences := [part for part in parts if isinstance(part, Ragged)]:
        values = np.concatenate([part.values for part in sequences])
        return Ragged(values, np.concatenate([part.lengths for part in sequences]))
    return np.concatenate([np.asarray(part) for part in parts])


def cells(values: Values) -> Buffer:
    return values.values if isinstance(values, Ragged) else values


def mapped(values: Values, function: Callable[[Buffer], Buffer]) -> Values:
    """Applies a function that treats each cell by itself."""
    if isinstance(values, Ragged):
        return Ragged(function(values.values), values.lengths)
    return function(values)


def row_of(values: Values, index: Any) -> Any:
    """The sample that `cells(values)[index]` belongs to."""
    if isinstance(values, Ragged):
        return np.searchsorted(values.starts, index, "right") - 1
    return index


def starts_of(lengths: Buffer) -> Buffer:
    starts: Buffer = np.cumsum(lengths, dtype=np.int64) - lengths
    return starts


def ranges(starts: Buffer, lengths: Buffer) -> Buffer:
    """`arange(start, start + length)` for each pair, end to end."""
    indices: Buffer = np.repeat(starts - starts_of(lengths), lengths) + np.arange(lengths.sum())
    return indices


def runs_within(costs: Buffer, budget: int) -> list[slice]:
    """Consecutive rows that together cost about the budget at most, or single ones."""
    edges = np.flatnonzero(np.diff(starts_of(costs) // budget, prepend=-1)).tolist()
    return [slice(*pair) for pair in itertools.pairwise([*edges, len(costs)])]


def bucket(length: int, longest: int) -> int:
    """The length to pad to: a power of two, since each new shape costs a plan."""
    return min(max(_SHORTEST_BUCKET, 1 << (length - 1).bit_length()), max(longest, 1))
