"""Samples in memory, with their labels and weights."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.core import checks, random
from lamella.core.dtypes import Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError

#: One array, or one for each input or output of a model, by name.
Arrays = Buffer | dict[str, Buffer]
Rows = slice | Buffer


@dataclass(frozen=True, eq=False)
class Samples:
    """One batch. `mask` is None when all samples have the same length."""

    x: Arrays
    y: Arrays | None
    weights: Buffer | None
    mask: Buffer | None = None

    def __len__(self) -> int:
        return len(_each(self.x)[0])


class Dataset:
    """Inputs `x` and, optionally, targets `y` and `weights`, each with one row per sample.

    `classes` names the labels 0, 1, ... Arrays are neither copied nor converted.
    """

    def __init__(
        self, x: Any, y: Any = None, weights: Any = None, *, classes: Sequence[str] | None = None
    ) -> None:
        self.x = _arrays(x, "x")
        self.y = None if y is None else _arrays(y, "y")
        self.weights = None if weights is None else as_numbers(weights, "weights")
        self.classes = None if classes is None else tuple(classes)
        for what, arrays in (("x", self.x), ("y", self.y), ("weights", self.weights)):
            for values in _each(arrays):
                if not values.ndim:
                    raise ShapeError(f"{what} must have one row per sample, got a single number")
                if len(values) != len(self):
                    raise ShapeError(f"{len(self)} samples came with {len(values)} rows of {what}")

    def __len__(self) -> int:
        return len(_each(self.x)[0])

    def split(
        self, fraction: float = 0.8, *, shuffle: bool = True, seed: int | None = None
    ) -> tuple["Dataset", "Dataset"]:
        """`fraction` of the samples, and the rest. Without a `seed`, `lm.seed` decides."""
        count = round(checks.number("the fraction", fraction, 0, 1) * len(self))
        if not 0 < count < len(self):
            raise ArgumentError(f"a split of {len(self)} samples at {fraction} leaves a part empty")
        if not checks.flag("shuffle", shuffle):
            return self._subset(slice(count)), self._subset(slice(count, None))
        if seed is None:
            generator = random.next_generator()
        else:
            generator = np.random.default_rng(checks.integer("seed", seed, 0))
        order = generator.permutation(len(self))
        return self._subset(np.sort(order[:count])), self._subset(np.sort(order[count:]))

    def batches(self, size: int, shuffle: bool = False) -> Iterator[Samples]:
        """Every sample once. The last batch may be short."""
        parts = map(self._subset, batch_rows(len(self), size, shuffle))
        return (Samples(part.x, part.y, part.weights) for part in parts)

    def _subset(self, rows: Rows) -> "Dataset":
        parts = (_take(arrays, rows) for arrays in (self.x, self.y, self.weights))
        return Dataset(*parts, classes=self.classes)

    def __repr__(self) -> str:
        shapes = " and ".join(str(values.shape[1:]) for values in _each(self.x))
        return f"Dataset({len(self):,} samples of shape {shapes})"


def batch_rows(count: int, size: int, shuffle: bool) -> Iterator[Rows]:
    """The rows of each batch of one epoch."""
    size = checks.integer("the batch size", size, 1)
    slices = (slice(start, start + size) for start in range(0, count, size))
    if not checks.flag("shuffle", shuffle):
        return slices
    order = random.next_generator().permutation(count)
    return (order[rows] for rows in slices)


def _arrays(given: Any, what: str) -> Arrays:
    if not isinstance(given, Mapping):
        return as_numbers(given, what)
    if not given:
        raise ArgumentTypeError(f"{what} is an empty dict")
    return {name: as_numbers(values, f"{what}[{name!r}]") for name, values in given.items()}


def _each(arrays: Arrays | None) -> list[Buffer]:
    if isinstance(arrays, dict):
        return list(arrays.values())
    return [] if arrays is None else [arrays]


def _take(arrays: Arrays | None, rows: Rows) -> Arrays | None:
    if isinstance(arrays, dict):
        return {name: values[rows] for name, values in arrays.items()}
    return None if arrays is None else arrays[rows]
