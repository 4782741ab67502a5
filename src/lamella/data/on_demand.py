"""Data sets whose samples are made when they are asked for, and so anew in each epoch."""

import copy
import hashlib
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core import loaders
from lamella.core.dtypes import Buffer
from lamella.core.errors import ShapeError
from lamella.core.loaders import Record
from lamella.data import order
from lamella.data.columns import Box, Column
from lamella.data.dataset import Dataset
from lamella.data.epoch import share_of
from lamella.data.fields import Key, Samples, of_role, title, with_cells_unknown

_CELLS_AT_ONCE, _ROWS_AT_ONCE = 2**20, 256


class OnDemand(Dataset, ABC):
    """A row is a function of its number and a seed. It gives one sample, or several crops.

    Its fields show the first sample of each row, as it is with no seed.
    """

    def __init__(self, count: int, first: Sequence[Record], classes: Any = None) -> None:
        #: Which of the rows that it began with it has now.
        self.origins = np.arange(count)
        self._samples_in_row = len(first)
        #: The shape and type of each field that it makes. Others may be added as arrays.
        self.made = {key: (values.shape, values.dtype) for key, values in first[0].items()}
        columns = self._columns(count)
        super().__init__(of_role("x", columns), classes=classes)
        self.fields |= columns  # The constructor would read all labels and weights.

    @abstractmethod
    def make(self, rows: Buffer, seeds: Buffer, training: bool) -> list[list[Record]]:
        """The samples of each of these rows, each from its own seed."""

    @abstractmethod
    def content(self, **options: Any) -> str:
        """A digest of what the rows are made from."""

    @property
    def weights(self) -> Any:
        """Those that were given beside it. Its own come with its batches."""
        return None if ("weights", None) in self.made else super().weights

    def is_irregular(self) -> bool:
        """Whether the shapes of its batches are not known ahead, so no rank can make a part."""
        return False

    def digest(self, **options: Any) -> str:
        digest = hashlib.sha256(f"{self.content(**options)} {self.classes}".encode())
        digest.update(self.origins.astype(np.int64).tobytes())
        for key, field in self.fields.items():
            digest.update(b"" if key in self.made else np.ascontiguousarray(field).tobytes())
        return digest.hexdigest()[:32]

    def mixing(self) -> order.Mixing:
        return order.mixing(len(self), [], 0)

    def with_fields(self, fields: dict[Key, Any]) -> Dataset:
        result = copy.copy(self)
        result.fields = fields
        result.made = {
            key: kind for key, kind in self.made.items() if isinstance(fields.get(key), Column)
        }
        return result

    def _columns(self, count: int) -> dict[Key, Any]:
        return {key: _Made(self._first_samples, key, count, *x) for key, x in self.made.items()}

    def _first_samples(self, rows: Buffer) -> Iterator[Record]:
        """A few at a time, as one field may be wanted, and the others be far larger."""
        cells = self._samples_in_row * sum(math.prod(shape) for shape, _ in self.made.values())
        step = max(min(_CELLS_AT_ONCE // max(cells, 1), _ROWS_AT_ONCE), 1)
        for some in np.split(rows, range(step, len(rows), step)):
            yield from (made[0] for made in self.make(some, seeds_of(None, some), False))

    def _subset(self, rows: Buffer) -> Dataset:
        result: Any = super()._subset(rows)
        result.origins = self.origins[rows]
        return result  # type: ignore[no-any-return]

    def _volume_edges(self) -> None:
        return None

    def _epoch(
        self,
        size: int,
        seed: int | None,
        part: tuple[int, int],
        boxes: Mapping[Key, Box],
        shuffle: bool,
        start: int,
        mixing: order.Mixing,
    ) -> Generator[Samples]:
        each = self._samples_in_row
        for window in order.windows(mixing, size, seed if shuffle else None, start):
            # By place and not by row, so that the copies of an oversampled row differ.
            seeds = seeds_of(seed, window)
            for at in range(0, len(window), size):
                rows, total = window[at : at + size], len(window[at : at + size]) * each
                mine = share_of(total, part)
                needed = slice(mine.start // each, -(-mine.stop // each))
                rows, own = rows[needed], seeds[at : at + size][needed]
                made = self.make(self.origins[rows], own, seed is not None)
                numbers = np.repeat(rows, [len(samples) for samples in made])
                samples = list(itertools.chain.from_iterable(made))
                if part[1] == 1 and not any(boxes.values()):
                    yield from self._gathered(samples, numbers, seed is not None)
                    continue
                self._check_regular(made, rows)
                kept = slice(mine.start - needed.start * each, mine.stop - needed.start * each)
                yield self._batch(self._stacked(samples[kept]), numbers[kept], total, boxes)

    def _gathered(self, samples: list[Record], rows: Buffer, training: bool) -> Iterator[Samples]:
        """A batch. If it is only to be scored, it is cut wherever the shapes change."""
        if not training and len(runs := _runs(samples)) > 1:
            for run in runs:
                yield self._batch(self._stacked(samples[run]), rows[run])
        else:
            yield self._batch(self._stacked(samples), rows)

    def _stacked(self, samples: Sequence[Record]) -> Record:
        if samples:
            return loaders.joined(samples, batched=False)
        return {key: np.empty((0, *shape), dtype) for key, (shape, dtype) in self.made.items()}

    def _batch(
        self,
        made: Record,
        rows: Buffer,
        total: int | None = None,
        boxes: Mapping[Key, Box] | None = None,
    ) -> Samples:
        arrays = {key: x for key, x in made.items() if key in self.made or key[0] == "mask"}
        for key, field in self.fields.items():
            if key not in self.made:
                arrays[key] = self._beside(field, rows)
        for key, box in (boxes or {}).items():
            arrays[key] = arrays[key][:, *box]
        x, y, weights, masks = (of_role(role, arrays) for role in ("x", "y", "weights", "mask"))
        y, masks = with_cells_unknown(y, masks)
        batch = Samples(x, y, weights, masks, rows=rows, total=total or len(rows))  # type: ignore[arg-type]
        batch.naming.update({} if boxes else self.naming())
        return batch

    def _beside(self, field: Any, rows: Buffer) -> Any:
        """The rows of a field that was added to the made ones."""
        return field[rows]

    def _check_regular(self, made: Iterable[list[Record]], rows: Buffer) -> None:
        for samples, row in zip(made, rows, strict=True):
            shapes = [{key: sample[key].shape for key in self.made} for sample in samples]
            usual = {key: shape for key, (shape, _) in self.made.items()}
            if shapes != [usual] * self._samples_in_row:
                raise ShapeError(
                    f"item {self.origins[row]} differs from the first in its shapes or its number "
                    "of crops, so the ranks cannot each read their share; bring the items to one "
                    "size, or give a DataLoader, which the first rank reads for all"
                )


class _Made(Column):
    def __init__(
        self,
        make: Callable[[Buffer], Iterator[Record]],
        key: Key,
        count: int,
        shape: Any,
        dtype: Any,
    ) -> None:
        super().__init__(count, shape, dtype)
        self._make, self._key = make, key

    def take(self, rows: Buffer, box: Box = ()) -> Buffer:
        shape: Any = self.sample_shape
        values: Buffer = np.empty((len(rows), *shape), self.dtype)
        for at, made in enumerate(self._make(rows)):
            if made[self._key].shape != self.sample_shape:
                raise ShapeError(f"the samples' {title(self._key)} differs in shape")
            values[at] = made[self._key]
        return values[:, *box]

    def place(self, row: int) -> str:
        return f"item {row}"


def seeds_of(seed: int | None, rows: Buffer) -> Buffer:
    """For each row, 64 bits that depend only on it and on the epoch's seed."""
    base = order.generator(seed or 0, order.AUGMENTING).integers(2**64, dtype=np.uint64)
    mixed: Buffer = base + rows.astype(np.uint64) * np.uint64(0x9E3779B97F4A7C15)
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):  # SplitMix64.
        mixed = (mixed ^ (mixed >> np.uint64(shift))) * np.uint64(factor)
    mixed ^= mixed >> np.uint64(31)
    return mixed


def _runs(samples: Sequence[Record]) -> list[slice]:
    """Of consecutive samples that have the same shapes."""
    counts = [len(list(run)) for _, run in itertools.groupby(samples, loaders.shapes_of)]
    return [slice(*pair) for pair in itertools.pairwise([0, *itertools.accumulate(counts)])]
