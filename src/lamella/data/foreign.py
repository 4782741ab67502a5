"""Other libraries' data sets and loaders as Lamella's. They are read anew in each epoch."""

import hashlib
import itertools
from collections.abc import Generator, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, NoReturn

import numpy as np

from lamella.core import loaders
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.loaders import Record, Slots
from lamella.data import order
from lamella.data.columns import Box
from lamella.data.fields import Key, Samples
from lamella.data.on_demand import OnDemand, seeds_of
from lamella.data.ragged import bucket
from lamella.data.seeding import Streams

#: How many items stand for all, in a digest and in the search for other shapes.
_LOOKED_AT = 4
#: How often they are read before they are taken to be the same each time.
_TRIALS = 8
_NO_ROWS = (
    "the samples of a DataLoader or another iterable cannot be picked out, as for a validation "
    "fraction or for weights; give the validation data apart, or give the data set itself"
)
_AGAIN = (
    "the data is read anew in each epoch, so give a list, a DataLoader, or an object whose "
    "__iter__ starts afresh; lm.data.load(samples) reads a generator once"
)


def adopted(loader: Any, slots: Slots) -> OnDemand:
    """`loader` is what `loaders.is_loader` accepts."""
    if type(loader).__module__.startswith("lamella.data.scans"):  # Which is slow to import.
        raise ArgumentTypeError("scans are trained on in patches: lm.data.Patches(scans, size=...)")
    if not loaders.is_indexed(loader):
        return Iterated(loader, slots)
    if not len(loader):
        raise ArgumentError("there are no samples")
    reader = _Reader(loader)
    (item,) = reader.read([0], seeds_of(None, np.arange(1)))
    first = loaders.records(item, slots)
    if loaders.gives_batches(loader, first[0], slots):
        return Iterated(loader, slots)
    return Indexed(_Reader(loader), slots, first)  # An item may have made a generator.


class _Reader:
    """The items of a data set with `__getitem__`, as a function of their number and a seed."""

    def __init__(self, items: Any) -> None:
        self.items = items
        self._streams = Streams(None if type(items) in (list, tuple) else items)

    def read(self, rows: Iterable[int], seeds: Buffer) -> Iterator[Any]:
        with self._streams.borrowed() as seed_all:
            for row, seed in zip(rows, seeds.tolist(), strict=True):
                seed_all(seed)
                try:
                    item = self.items[row]
                except Exception as error:
                    error.add_note(f"This came from item {row} of {type(self.items).__name__}.")
                    raise
                yield item

    def some(self) -> Iterator[Any]:
        rows = np.unique(np.linspace(0, len(self.items) - 1, _LOOKED_AT).astype(int))
        return self.read(rows.tolist(), seeds_of(None, rows))


class _Foreign(OnDemand):
    def __init__(self, count: int, first: Sequence[Record], slots: Slots) -> None:
        super().__init__(count, first)
        self._slots = slots

    def is_repeatable(self) -> bool:
        first = self.content()
        return all(self.content() == first for _ in range(_TRIALS))

    def augmented(self, **options: Any) -> NoReturn:
        raise ArgumentError("another library's data set is augmented by its own transforms")

    def _gathered(self, samples: list[Record], rows: Buffer, training: bool) -> Iterator[Samples]:
        return super()._gathered(_padded(samples, self._slots), rows, training)


class Indexed(_Foreign):
    """Of anything with `__len__` and `__getitem__` that gives samples."""

    def __init__(self, reader: _Reader, slots: Slots, first: Sequence[Record]) -> None:
        super().__init__(len(reader.items), first, slots)
        self._reader, self._count = reader, len(reader.items)
        self._irregular: bool | None = None

    def make(self, rows: Buffer, seeds: Buffer, training: bool) -> list[list[Record]]:
        if (count := len(self._reader.items)) != self._count:
            raise ArgumentError(f"the data set had {self._count} items, and now has {count}")
        return self._records(self._reader.read(rows.tolist(), seeds))

    def content(self, **options: Any) -> str:
        return _digest(self._records(self._reader.some()))

    def is_irregular(self) -> bool:
        if self._irregular is None:
            shapes = [list(map(loaders.shapes_of, x)) for x in self._records(self._reader.some())]
            free = any(_is_sequence(key, self._slots) for key in self.made if key[0] == "x")
            self._irregular = free or any(each != shapes[0] for each in shapes)
        return self._irregular

    def _records(self, items: Any) -> list[list[Record]]:
        try:
            return [loaders.records(item, self._slots) for item in items]
        finally:
            items.close()  # It gives the generators back.


class Iterated(_Foreign):
    """Of anything that can be gone through again. It has its own order, and mostly its own batches.

    Its length is the number of samples in its latest pass, or else in its first item.
    """

    has_rows = False

    def __init__(self, loader: Any, slots: Slots) -> None:
        _check_iterable(loader)
        self._passes = passes = _Passes(loader, slots)
        self._batched = loaders.gives_batches(loader, passes.first[0], slots)
        first = passes.first
        if self._batched:
            whole = _checked_batch(first)
            if not (count := _count(whole)):
                raise ArgumentError("the first batch has no samples")
            first = [{key: x[row, ...] for key, x in whole.items()} for row in range(count)]
        super().__init__(1, first, slots)
        passes.samples = len(first)
        #: The number of samples in its first batch, if it makes the batches itself.
        self.batch_size = len(first) if self._batched else None
        for attribute, value in passes.naming.items():
            setattr(self, attribute, value)

    def __len__(self) -> int:
        return self._passes.samples

    def batch_count(self, size: int) -> int | None:
        with suppress(TypeError, NotImplementedError):  # As from a DataLoader of a stream.
            return -(-len(self._passes.loader) // (1 if self._batched else size))
        return None

    def random_state(self) -> Any:
        loader = self._passes.loader
        return None if type(loader) in (list, tuple) else Streams(loader).state()

    def load_random_state(self, state: Any) -> None:
        if state is not None:
            self._passes.drop()
            Streams(self._passes.loader).load_state(state)

    def extent(self) -> str:
        count = self.batch_count(1)
        return (
            f"{'some' if count is None else f'{count:,}'} {'batches' if self._batched else 'items'}"
        )

    def make(self, rows: Buffer, seeds: Buffer, training: bool) -> NoReturn:
        raise ArgumentError(_NO_ROWS)

    def content(self, **options: Any) -> str:
        """A DataLoader's own order is random, so it is known by its data set."""
        if (items := self._data_set()) is None:
            return _digest(self._passes.first)
        some = "".join(map(_digest, _Reader(items).some()))
        return f"{self._passes.loader.batch_size} {len(items)} {some}"

    def is_repeatable(self) -> bool:
        if self._data_set() is not None:
            return super().is_repeatable()
        first = self.content()
        return all(_digest(self._passes.reopened()) == first for _ in range(_TRIALS))

    def _data_set(self) -> Any:
        loader = self._passes.loader
        indexed = loaders.derives_from(loader, "DataLoader") and loaders.is_indexed(loader.dataset)
        return loader.dataset if indexed else None

    def is_irregular(self) -> bool:
        return True

    def with_weights(self, weights: Any) -> NoReturn:
        raise ArgumentError(_NO_ROWS)

    def split(self, *args: Any, **options: Any) -> NoReturn:
        raise ArgumentError(_NO_ROWS)

    def _subset(self, rows: Buffer) -> NoReturn:
        raise ArgumentError(_NO_ROWS)

    def _beside(self, field: Any, rows: Buffer) -> Any:
        return field[np.zeros_like(rows)]  # It can only be the targets of a loss that needs none.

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
        items, seen = self._passes.next(), 0
        while some := list(itertools.islice(items, 1 if self._batched else size)):
            parts = list(itertools.chain.from_iterable(some))
            if not self._batched:
                rows = np.arange(seen, seen + len(parts))
                yield from self._gathered(parts, rows, seed is not None)
            elif len(rows := seen + np.arange(_count(whole := _checked_batch(parts)))):
                if missing := self.made.keys() - whole.keys():
                    raise ArgumentError(f"a batch lacks the {min(missing)[0]} that the first has")
                yield self._batch(whole, rows, boxes=boxes)
            seen += len(rows)
        self._passes.samples = seen


class _Passes:
    """The passes through an iterable. Looking at the first item does not use one up."""

    def __init__(self, loader: Any, slots: Slots) -> None:
        self.loader, self._slots = loader, slots
        self.samples = 1
        self.naming: Mapping[str, Any] = {}
        self._rest: Iterator[Any] | None = None
        #: The first item of the latest pass.
        self.first: list[Record] = []
        self.reopened()

    def drop(self) -> None:
        """The next pass is to begin anew."""
        self._rest = None

    def reopened(self) -> list[Record]:
        self.drop()
        rest = loaders.items_of(self.loader)
        if not (first := list(itertools.islice(rest, 1))):
            raise ArgumentError(
                f"the data gave nothing when it was gone through again; {_AGAIN}"
                if self.first
                else "there are no samples"
            )
        self.first, self._rest = loaders.records(first[0], self._slots), rest
        self.naming = first[0].naming if isinstance(first[0], Samples) else {}
        return self.first

    def next(self) -> Iterator[list[Record]]:
        yield self.reopened() if self._rest is None else self.first
        rest, self._rest = self._rest, None
        for item in rest or ():
            yield loaders.records(item, self._slots)


def _check_iterable(loader: Any) -> None:
    # An iterator's __iter__ only gives it back. One that does more may well start afresh.
    code = getattr(getattr(type(loader), "__iter__", None), "__code__", None)
    if isinstance(loader, Iterator) and not (code and code.co_names):
        raise ArgumentTypeError(
            f"a {type(loader).__name__} can be gone through only once, but {_AGAIN}"
        )
    if getattr(getattr(loader, "sampler", None), "num_replicas", 1) > 1:
        raise ArgumentError(
            "Lamella shares each batch among the ranks itself, so leave the DistributedSampler out"
        )


def _count(batch: Record) -> int:
    return len(next(iter(batch.values())))


def _checked_batch(parts: Sequence[Record]) -> Record:
    for part in parts:
        if len({values.shape[:1] for values in part.values()}) > 1 or not all(
            values.ndim for values in part.values()
        ):
            found = ", ".join(f"{name or role} {x.shape}" for (role, name), x in part.items())
            raise ShapeError(f"each part of a batch needs one row for each sample, got {found}")
    return loaders.joined(parts, batched=True)


def _digest(content: Any) -> str:
    """Of the numbers in a nest of lists and dicts. Text may be a path, which a copy changes."""
    digest, waiting = hashlib.sha256(), [content]
    while waiting:
        part = waiting.pop()
        if isinstance(part, list | tuple | Mapping):
            waiting += part.values() if isinstance(part, Mapping) else part
        elif isinstance(part, int | float):
            digest.update(repr(part).encode())
        elif loaders.is_array(part):
            with suppress(ArgumentError):
                values = loaders.array_of(part, "an item")
                digest.update(f"{values.shape}".encode() + values.tobytes())
    return digest.hexdigest()


def _is_sequence(key: Key, slots: Slots) -> bool:
    return any(len(x) < 3 and x[-1:] == (None,) for x in slots.patterns(key[1])[:1])


def _padded(samples: list[Record], slots: Slots) -> list[Record]:
    """Sequences of different lengths get one length and a mask, and so do their steps' targets."""
    first = samples[0]
    if any(role == "mask" for role, _ in first) or any(x.keys() != first.keys() for x in samples):
        return samples
    lengths = {key: [x[key].shape[-1:] for x in samples] for key in first}
    padded = [dict(sample) for sample in samples]
    for key in (key for key in first if key[0] == "x" and _is_sequence(key, slots)):
        if len(set(lengths[key])) == 1:
            continue
        longest = max(lengths[key])[0]
        length = bucket(longest, 2 * longest)
        alike = [key, *(y for y in first if y[0] == "y" and lengths[y] == lengths[key])]
        for sample, result, (steps,) in zip(samples, padded, lengths[key], strict=True):
            result["mask", key[1]] = np.arange(length) < steps
            for each in alike:
                result[each] = np.zeros((*sample[each].shape[:-1], length), sample[each].dtype)
                result[each][..., :steps] = sample[each]
    return padded
