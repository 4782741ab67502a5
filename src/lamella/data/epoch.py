"""One pass over a data set's fields, batch by batch."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from threading import Event, current_thread
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.data import order
from lamella.data.augment import Augmentation
from lamella.data.columns import Box, Column
from lamella.data.fields import Field, Key, Samples, keyed, lengths_of, of_role, padded, title
from lamella.data.ragged import Ragged, Values, bucket

THREAD_NAME = "lamella-reader"


@dataclass(frozen=True)
class _Window:
    #: The rows of its batches, in their order.
    rows: Buffer
    #: The rows that were read of the fields that stream, in ascending order, and their values.
    held: Buffer
    values: Mapping[Key, Values]


@dataclass
class Epoch:
    fields: Mapping[Key, Field]
    augmentation: Augmentation | None
    size: int
    seed: int | None
    part: tuple[int, int]
    boxes: Mapping[Key, Box]
    naming: Mapping[str, Any]

    def __post_init__(self) -> None:
        self._streamed = {k: field for k, field in self.fields.items() if isinstance(field, Column)}
        self._augmented = self.augmentation.first_axes if self.augmentation else {}
        lengths = {key: lengths_of(field) for key, field in self.fields.items()}
        self._lengths = {key: steps for key, steps in lengths.items() if steps is not None}
        self._longest = {key: int(steps.max(initial=0)) for key, steps in self._lengths.items()}

    def batches(
        self, shuffle: bool, start: int, budget: int, mixing: order.Mixing
    ) -> Generator[Samples]:
        orders = order.windows(mixing, self.size, self.seed if shuffle else None, start)
        if streamed := list(self._streamed.values()):
            windows = prefetch(self._read, order.within_budget(orders, streamed, budget, self.size))
        else:
            windows = (_Window(rows, rows, {}) for rows in orders)
        index = start
        for window in windows:
            for first in range(0, len(window.rows), self.size):
                yield self._batch(window, window.rows[first : first + self.size], index)
                index += 1
            del window  # Or three would be in memory while the next is awaited.

    def _share(self, count: int) -> slice:
        return share_of(count, self.part)

    def _read(self, rows: Buffer, cancelled: Event) -> _Window:
        whole = len(rows) // self.size * self.size
        full, last = rows[:whole].reshape(-1, self.size), rows[whole:]
        held = np.sort(np.append(full[:, self._share(self.size)], last[self._share(len(last))]))
        values = {
            key: column.read(held, self.boxes[key] if self._reads_box(key) else (), cancelled)
            for key, column in self._streamed.items()
        }
        return _Window(rows, held, values)

    def _reads_box(self, key: Key) -> bool:
        """Where a box lies in a stored sample is not known before it is cropped or padded."""
        plain = key not in self._augmented and key not in self._lengths
        return plain and key in self.boxes

    def _batch(self, window: _Window, rows: Buffer, index: int) -> Samples:
        share = self._share(len(rows))
        mine = rows[share]
        positions = np.searchsorted(window.held, mine) if window.values else mine
        if self.augmentation:
            random = (
                None if self.seed is None else order.generator(self.seed, order.AUGMENTING, index)
            )
            cuts = self.augmentation.draw(len(rows), random)[share]
        arrays: dict[Key, Any] = {}
        for key, field in self.fields.items():
            if key in window.values:
                values = window.values[key][positions]
            elif isinstance(field, np.ndarray) and self._reads_box(key):
                values = field[:, *self.boxes[key]][mine]
            else:
                values = field[mine]
            if isinstance(values, Ragged):
                # By the whole batch, so that all ranks pad alike.
                length = bucket(int(self._lengths[key][rows].max()), self._longest[key])
                values, mask = padded(key, values, length)
                if key[0] == "x":
                    arrays["mask", key[1]] = mask
            elif self.augmentation and key in self._augmented:
                values = self.augmentation.apply(key, values, cuts)
            if key in self.boxes and not self._reads_box(key):
                values = values[:, *self.boxes[key]]
            arrays[key] = values
        x, y, weights, masks = (of_role(role, arrays) for role in ("x", "y", "weights", "mask"))
        batch = Samples(x, y, weights, masks, rows=mine, total=len(rows))  # type: ignore[arg-type]
        batch.naming.update({} if self.boxes else self.naming)
        return batch


def share_of(count: int, part: tuple[int, int]) -> slice:
    """A rank's rows of a batch. The first ranks take the spare ones."""
    rank, ranks = part
    each, spare = divmod(count, ranks)
    return slice(rank * each + min(rank, spare), (rank + 1) * each + min(rank + 1, spare))


def prefetch(read: Callable[[Buffer, Event], _Window], jobs: Iterable[Buffer]) -> Iterator[_Window]:
    """The window of each job's rows, the next being read while this one is used.

    An error is raised in place of its result. When the iterator is closed or dropped, the event
    tells `read` to give up, and the thread ends.
    """
    cancelled = Event()
    reader = ThreadPoolExecutor(1, THREAD_NAME)
    pending: list[Future[_Window]] = []
    try:
        for job in jobs:
            pending.append(reader.submit(read, job, cancelled))
            if len(pending) > 1:
                yield pending.pop(0).result()
        if pending:
            yield pending.pop().result()
    finally:
        cancelled.set()
        # The garbage collector may close the iterator from any thread, the reader included.
        reader.shutdown(not current_thread().name.startswith(THREAD_NAME), cancel_futures=True)


def checked_part(part: Any) -> tuple[int, int]:
    if not checks.is_sequence(part) or len(part) != 2:
        raise ArgumentTypeError(f"part must be (rank, number of ranks), got {part!r}")
    ranks = checks.integer("the number of ranks", part[1], 1)
    return checks.integer("the rank", part[0], 0, ranks - 1), ranks


def checked_boxes(role: str, given: Any, fields: Mapping[Key, Field]) -> dict[Key, Box]:
    boxes = keyed(role, given)
    for key, box in boxes.items():
        if key not in fields:
            known = ", ".join(map(title, fields))
            raise ArgumentError(f"{role}_box is for {title(key)}, but the data holds {known}")
        axes = len(fields[key].shape) - 1
        if not (
            isinstance(box, tuple)
            and len(box) <= axes
            and all(isinstance(item, slice) and item.step in (None, 1) for item in box)
        ):
            raise ArgumentTypeError(
                f"{role}_box must be a tuple of up to {axes} slices without steps, got {box!r}"
            )
    return boxes
