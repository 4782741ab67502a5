"""The steps of a padded batch as the rows of a matrix, for layers that act on each by itself.

Where a plan can be told how many steps are real, only those get a row. A layer's result then
carries its rows in its mask, and the next such layer goes on from them. The padded sequence between
the two is never read, so the compiler drops it.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply, apply_all
from lamella.compiler.questions import Rule, ask
from lamella.core.array import Array
from lamella.core.devices import CUDA
from lamella.core.dtypes import Buffer
from lamella.core.recording import current_origin
from lamella.nn.masking import mask_of, with_mask
from lamella.nn.masks import TIME_AXIS, Mask, Masks
from lamella.primitives.real_rows import RealSteps, SumRows

#: Shares of a batch are counted out of this.
WHOLE = 256
#: With a greater share of real steps, the moves cost more than they save.
_NEARLY_FULL = 240
#: Each size costs a plan. Batches of fewer samples differ so much that their sizes are coarse.
_SMALL_BATCH = 16
#: From so many samples on, batches differ so little that they can afford finer sizes.
_STEADY_BATCH = 64
#: Of a model's masks, only so many are counted, since their sizes occur in all combinations.
_MOST_MASKS = 2
#: With fewer multiplications for a row, moving it takes longer than what it saves.
LEAST_COST = 2**11
#: With fewer for a whole batch, more plans take longer to make than they save.
LEAST_WORK = 2**21


class Rows:
    """A row for every step of a batch, real or not."""

    def __init__(self, x: Variable, mask: Mask | None) -> None:
        self.slots = (len(x), x.shape[TIME_AXIS])
        self._mask = mask and mask.replace(rows=None)
        #: Which steps are real, (batch, steps).
        self.real = mask.values if mask else None

    @property
    def mask(self) -> Variable | None:
        """Which rows are real, (rows,). The others are finite, and must reach no result."""
        return None if self.real is None else self.real.reshape(self.real.size)

    def of(self, x: Variable) -> Variable:
        """From a sequence, (batch, features, steps), whose padding may hold anything."""
        own = mask_of(x) or (self._mask and self._mask.active())
        x = own.apply_unless_zero(x) if own else x
        return self.take(with_mask(x, None).transpose(0, 2, 1))

    def sequence(self, rows: Variable) -> Variable:
        """Undoes `of`."""
        return with_mask(self.spread(rows).transpose(0, 2, 1), self._mask and self._mask.active())

    def take(self, x: Variable) -> Variable:
        """(batch, steps, features) to (rows, features)."""
        return x.reshape(self.slots[0] * self.slots[1], x.shape[2])

    def spread(self, rows: Variable) -> Variable:
        """(rows, features) to (batch, steps, features)."""
        return with_mask(rows, None).reshape(*self.slots, rows.shape[1])


class RealRows(Rows):
    """A row for each real step, and spare ones to make up `count`."""

    def __init__(self, x: Variable, mask: Mask, count: int) -> None:
        super().__init__(x, mask)
        tables = apply_all(RealSteps(count), mask.values)
        self._real_rows, self._slots, self._samples, self._places = tables

    @property
    def mask(self) -> Variable:
        return self._real_rows

    def of(self, x: Variable) -> Variable:
        if (held := _held(x)) and held.rows.real is self.real:
            return held.values
        return self.take(with_mask(x, None).transpose(0, 2, 1))

    def sequence(self, rows: Variable) -> Variable:
        assert self._mask is not None
        y = self.spread(rows).transpose(0, 2, 1)
        held = Held(self, with_mask(rows, None), y.data, y.data.storage.version, y.edge)
        return with_mask(y, self._mask.passthrough().replace(rows=held))

    def take(self, x: Variable) -> Variable:
        places = self._places.reshape(self._places.size, 1)
        return sum_rows(super().take(x), self._slots, places)

    def spread(self, rows: Variable) -> Variable:
        places = self._places.reshape(self._places.size, 1)
        return super().spread(sum_rows(rows, places, self._slots))

    def rows_at(self, steps: Variable) -> tuple[Variable, Variable]:
        """Steps of each step's own sample, (batch, steps, k), as rows for each row, (rows, k).

        Also which are there. The others were -1, or belong to a spare row, and are now any row.
        """
        chosen = super().take(steps)[or_first(self._slots[:, 0])]
        places = self._places[or_first(self._samples), or_first(chosen)]
        return or_first(places), (chosen >= 0) & self.mask[:, None]

    def total(self, rows: Variable) -> Variable:
        """Each sample's sum, (batch, features)."""
        return sum_rows(rows, self._places, self._samples)


class Held(NamedTuple):
    """What a mask knows of the sequence that was spread from some rows."""

    rows: RealRows
    values: Variable
    sequence: Array
    version: int
    #: Where the sequence's gradient goes.
    edge: object


def rows_for(x: Variable, mask: Mask | None, cost: int) -> Rows:
    """Those of a sequence, for a layer that makes `cost` multiplications for each."""
    return real_rows([x], [mask], cost) or Rows(x, mask)


def real_rows(inputs: Sequence[Any], masks: Masks, cost: int) -> RealRows | None:
    """Those that sequences with one mask have already, or new ones if they repay the moves."""
    mask = masks[0]
    if mask is None or mask.values.ndim != 2 or mask.axis != TIME_AXIS:
        return None
    for x, own in zip(inputs, masks, strict=True):
        if own is None or own.values is not mask.values or x.ndim != 3 or x.dtype.kind != "f":
            return None
    if held := next(filter(None, map(_held, inputs)), None):
        return held.rows
    slots = mask.values.size
    share = share_needed(mask, slots * cost, _share_of_steps) if cost >= LEAST_COST else None
    if not share or share > _NEARLY_FULL:
        return None
    return RealRows(inputs[0], mask, rows_in(share, slots))


def share_needed(mask: Mask, work: int, rule: Rule) -> int | None:
    """What the rule makes of the samples' lengths, if that can be known and is worth knowing."""
    if work < LEAST_WORK or current_origin.get().device == CUDA:
        return None
    if mask.origin and mask.origin not in mask.counted:
        if len(mask.counted) == _MOST_MASKS:
            return None
        mask.counted.append(mask.origin)
    # The user's own mask can be counted with no op before it.
    given = mask.origin if mask.origin and mask.values is mask.as_packed else mask
    return ask(given.values.data, rule)


def share_of(count: int, total: int, parts: int, batch: int) -> int:
    """`count` as a share of `total`, out of `WHOLE`, rounded up to one of so many equal parts.

    The parts of a small share are halved until it has four, so that it is not mostly spare. A
    small `batch` has only four parts, of which a small share has two.
    """
    parts, fewest = (4, 2) if batch < _SMALL_BATCH else (parts, 4)
    exact, part = max(-(-count * WHOLE // total), 1), WHOLE // parts
    while part > 1 and fewest * part > exact:
        part //= 2
    return exact + -exact % part


def rows_in(share: int, total: int) -> int:
    """At least two, since a batch norm takes a single row for a batch with no statistics."""
    return max(-(-total * share // WHOLE), 2)


def has_rows(x: Variable) -> bool:
    return _held(x) is not None


def total_of(x: Variable, mask: Mask) -> Variable:
    """The sum over the real steps, and over any further axes."""
    if held := _held(x):
        return held.rows.total(held.values)
    return mask.apply_unless_zero(x).sum(tuple(range(TIME_AXIS, x.ndim)))


def without_rows(x: Any) -> Any:
    """For a call by hand or a watched one, which may want the gradient by this very Variable."""
    mask = mask_of(x) if getattr(x, "time_axes", None) else None
    return with_mask(x, mask.replace(rows=None)) if mask and mask.rows else x


def sum_rows(x: Variable, lists: Variable, uses: Variable) -> Variable:
    y = apply(SumRows(), x, lists, uses)
    y.time_axes = ()  # No row is a step of any sequence.
    return y


def or_first(positions: Variable) -> Variable:
    """With 0 in the place of -1."""
    return ops.where(positions < 0, 0, positions)


def _share_of_steps(mask: Buffer) -> int:
    parts = 16 if len(mask) < _STEADY_BATCH else 32
    return share_of(int(np.count_nonzero(mask)), mask.size, parts, len(mask))


def _held(x: Variable) -> Held | None:
    """A mask is copied from value to value, so its rows may be those of an earlier one."""
    mask = mask_of(x)
    held: Held | None = mask.rows if mask else None
    if not held or not mask or held.rows.real is not mask.values:
        return None
    storage = held.sequence.storage
    same = (storage, held.version, held.sequence.shape) == (
        x.data.storage,
        storage.version,
        x.shape,
    )
    return held if same and held.edge is x.edge else None
