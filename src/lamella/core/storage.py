"""The elements behind an array: one home buffer, converted mirrors of it, and a version."""

import itertools
import math
import sys
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from lamella.core.changes import ChangeNotifier, ChangeToken
from lamella.core.devices import CPU, Context, allocator, gpu, on_host, transfer
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import StateError
from lamella.core.layout import Layout, allocate, layout_of, row_major
from lamella.core.recording import running_trace

#: Tells which of two storages is the older, and is never used again as an address may be.
serial_numbers = itertools.count()


class Spec(NamedTuple):
    """All that a shape rule knows of an array."""

    shape: Shape
    dtype: DType

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self.dtype.itemsize


@dataclass(slots=True)
class _Resident:
    """The home buffer's counterpart on the GPU. Its address lasts, so that a graph can keep it."""

    buffer: Buffer
    current: bool = False
    #: Whether the latest write went here.
    written: bool = False
    #: Whether another library can write it. It is then the head for good, but for our own writes.
    lent: bool = False


class Storage:
    """Keeps several physical copies of the same elements in step.

    The *home* buffer has the storage's own dtype and any layout; ops work on it. A *mirror* is a
    row-major copy for another Context. After a write to a mirror, that one is the *head*, and the
    home is refreshed from it when it is next needed. Ops on the GPU work on the *resident* buffer,
    which can be the head too. Each is copied to the other only when that is read and out of date.

    Memory is *lent* once NumPy or DLPack can write it. Such writes raise no version, so nothing
    derived from lent memory is trusted to be current.
    """

    # Most storages never change these, and a step makes hundreds of them.
    version = 0
    #: Whether a tape has saved this version, and its values if it was lent out afterwards.
    saved = False
    before_lending: Buffer | None = None
    #: Why the elements cannot be had, as while other ranks hold them.
    evicted: str | None = None
    #: What has yet to compute the elements, which its `settle()` does, and their number there.
    pending: Any = None
    number = 0
    #: Whether it is data or a plan's result, which come and go, so that no plan is bound to it.
    transient = False
    _head: Buffer | None = None
    _resident: _Resident | None = None

    def __init__(
        self, shape: Shape, dtype: DType, home: Buffer | None = None, *, lent: bool = False
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.spec = tuple.__new__(Spec, (shape, dtype))  # Spec(...) takes three times as long.
        self.lent = lent
        self.serial = next(serial_numbers)
        #: Notified of a write, and when its memory is lent or moved.
        self.notifier = ChangeNotifier()
        #: True from creation or `fill(0)` until the next write; reading leaves it set.
        self.zeroed = home is None
        #: Forms that back ends made from this version, such as packed weights.
        self.derived: dict[Hashable, Any] = {}
        self._home = home
        self._fill: float | None = 0 if home is None else None
        self._mirrors: dict[Context, Buffer] = {}

    @classmethod
    def on_gpu_buffer(cls, buffer: Buffer, *, lent: bool = False) -> "Storage":
        storage = cls(buffer.shape, buffer.dtype, lent=lent)
        storage.zeroed, storage._fill, storage._head = False, None, buffer
        storage._resident = _Resident(buffer, current=True, written=True, lent=lent)
        return storage

    @property
    def allocated(self) -> bool:
        return self._home is not None or bool(self._mirrors) or self._resident is not None

    @property
    def on_gpu(self) -> bool:
        """Whether its values were written there, or another library shares them there."""
        resident = self._resident
        return resident is not None and (resident.written or resident.lent)

    @property
    def exports_from_gpu(self) -> bool:
        """Memory is lent on one device only."""
        resident = self._resident
        return resident is not None and (resident.lent if self.lent else resident.written)

    @property
    def untouched(self) -> bool:
        """Whether nothing has been written since it was made or zeroed, by a borrower either."""
        return self.zeroed and not (self.lent and self.home().any())

    def settle(self) -> None:
        """Runs the calls that a compiled function has put off, if the elements wait for them."""
        while self.pending is not None:
            self.pending.settle()

    def adopt(self, buffer: Buffer) -> None:
        """Takes this buffer as its home, with the values that its version already stands for."""
        version, saved = self.version, self.saved
        self.changed()
        self._home, self.pending, self.transient = buffer, None, True
        self.version, self.saved = version, saved

    def reclaim(self) -> bool:
        """Ends the loan if nobody else has a way to the memory, as in `Variable(np.ones(3))`."""
        if self._resident is None and self.count_references() == _ALONE:
            self.home()
            self.lent, self._mirrors = False, {}
        return not self.lent

    def overlaps(self, other: "Storage") -> bool:
        """Whether both are lent, and their homes share memory. It reads no element."""
        known = self.lent and other.lent and self._home is not None and other._home is not None
        return known and np.shares_memory(self._home, other._home)

    def count_references(self) -> tuple[int, int] | None:
        """To the home, and to the array that owns its memory, which every other view holds too."""
        if self._home is None or type(self._home.base) is not np.ndarray:
            return None
        if not (self._home.base.flags.owndata and self._home.flags.writeable):
            return None
        return sys.getrefcount(self._home), sys.getrefcount(self._home.base)

    def home(self) -> Buffer:
        """The home buffer, brought up to date."""
        if self.pending is not None:
            self.settle()
        if self._head is None and self._fill is None and self._home is not None:
            return self._home
        home = self._writable_home()
        self._convert_into(home)
        self._head = self._fill = None
        if self._resident and self._resident.lent and self._resident.current:
            self._head = self._resident.buffer
        return home

    def resident(self) -> Buffer:
        """The buffer on the GPU, brought up to date."""
        resident = self._writable_resident()
        lent_on_host = self.lent and not resident.lent and self._head is not resident.buffer
        if lent_on_host or not resident.current:
            if self._fill is None:
                gpu().upload(resident.buffer, self.home())
            else:
                gpu().fill(resident.buffer, self._fill)
            resident.current = True
            if resident.lent:
                self._head, self._fill = resident.buffer, None
        return resident.buffer

    def buffer_on(self, device: str) -> Buffer:
        return self.home() if device == CPU else self.resident()

    def for_writing_on(self, device: str, *, write_only: bool = False) -> Buffer:
        """`buffer_on`, for a caller that is about to change it."""
        if not write_only:
            self.buffer_on(device)
        if device == CPU:
            home = self._writable_home()
            self.changed()
            return home
        resident = self._writable_resident()
        self.changed()
        self._head, resident.current, resident.written = resident.buffer, True, True
        return resident.buffer

    def layout_on(self, device: str) -> Layout | None:
        """That of `buffer_on`, found without making the buffer."""
        buffer = self._held_on(device)
        return row_major(len(self.shape)) if buffer is None else layout_of(buffer)

    def finish_write(self) -> None:
        """Takes new values to the device on which a borrower reads them without asking us."""
        if self.lent and self._resident:
            self.resident() if self._resident.lent else self.home()

    def leave_gpu(self) -> None:
        """Frees its memory there, unless another library shares that."""
        if self._resident and not self._resident.lent:
            self.home()
            self._resident, self._mirrors = None, {}
            self.notifier.notify()

    @staticmethod
    def overwritten(storages: Iterable["Storage"], author: ChangeToken) -> None:
        """`changed` for each, but quicker. The plan with that token has written their homes."""
        own = author.valid  # An expired token has left its subjects.
        for each in storages:
            seen = each.saved or each.lent or each._mirrors or each.derived or each._resident
            if seen or len(each.notifier) > own:
                each.changed(author)
                each.finish_write()
            else:
                each.version += 1

    def read(self, context: Context, shape: Shape) -> Buffer:
        if self._serves(context, shape):
            return self.buffer_on(context.device).reshape(shape)
        mirror = self._mirrors.get(context)
        if mirror is None:
            empty = allocator(context.device).allocate(self.shape, context.dtype)
            mirror = self._mirrors[context] = self._convert_into(empty)
        elif self.lent and mirror is not self._head:
            self._convert_into(mirror)
        return mirror.reshape(shape)

    def write(self, context: Context, shape: Shape, *, write_only: bool) -> Buffer:
        if self._serves(context, shape):
            own = self.for_writing_on(context.device, write_only=write_only)
            self.lent |= context.device == CPU
            return own.reshape(shape)
        if not write_only:
            self.read(context, shape)
        mirror = self._mirrors.get(context)
        if mirror is None:
            mirror = allocator(context.device).allocate(self.shape, context.dtype)
        self.changed()
        if context.dtype == self.dtype and context.device == CPU and not self.lent:
            self._home, self.lent = mirror, True
        else:
            self._head = self._mirrors[context] = mirror
        return mirror.reshape(shape)

    def lend(self, shape: Shape) -> Buffer:
        """The home buffer, for a borrower that may write to it at any time."""
        self.notifier.notify()
        if not self.lent:
            if self.saved:
                self.before_lending = self.home().copy()
            self._home = np.asarray(self.home(), order="C")
            self.lent = True
        self.zeroed = False
        return self.home().reshape(shape)

    def lend_resident(self, shape: Shape) -> Buffer:
        """The same for the buffer on the GPU."""
        self.notifier.notify()
        self.resident()
        resident = self._writable_resident()
        if not resident.lent:
            if self.saved:
                self.before_lending = self.home().copy()
            if not resident.buffer.flags.c_contiguous:
                resident.buffer = resident.buffer.copy(order="C")
            self._head, self._fill, self._mirrors = resident.buffer, None, {}
            self.lent = resident.lent = True
        self.zeroed = False
        return resident.buffer.reshape(shape)

    def fill(self, value: float) -> None:
        self.settle()
        self.changed()
        self.zeroed = value == 0
        self._fill = value
        if self.lent:
            self.home()  # The borrower reads this memory without asking us.
            self.finish_write()
        else:
            self._home = self._resident = None

    def evict(self, reason: str) -> None:
        """Frees the memory. Until `evicted` is cleared, any use of the elements is an error."""
        self.changed()
        self._home, self._resident, self.lent, self.evicted = None, None, False, reason

    def changed(self, author: ChangeToken | None = None) -> None:
        """Notes that the home buffer is being given new values."""
        if self.notifier:
            self.notifier.notify(author)
        self.version += 1
        self.zeroed = self.saved = False
        self._head = self._fill = self.before_lending = None
        if self._resident:
            self._resident.current = self._resident.written = False
        if self._mirrors or self.derived:
            self._mirrors = {}
            self.derived = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy or a pickle owns its memory. Arrays that shared the storage share it too."""
        if trace := running_trace():
            trace.bypassed()
        self.settle()
        return Storage, (self.shape, self.dtype, None if self.untouched else self.home().copy())

    def _serves(self, context: Context, shape: Shape) -> bool:
        """Whether users can be shown the ops' own buffer: they never see a private layout."""
        if context.dtype != self.dtype:
            return False
        own = self._held_on(context.device)
        if own is None or own.flags.c_contiguous:
            return True
        lent_there = self.lent and self.exports_from_gpu == (context.device != CPU)
        return lent_there and shape == self.shape

    def _held_on(self, device: str) -> Buffer | None:
        if device == CPU:
            return self._home
        return self._resident.buffer if self._resident else None

    def _writable_resident(self) -> _Resident:
        self._check_present()
        if self._resident is None:
            self._resident = _Resident(gpu().allocate(self.shape, self.dtype))
        return self._resident

    def _writable_home(self) -> Buffer:
        self._check_present()
        if self._home is None:
            self._home = allocate(self.shape, self.dtype)
        elif not self._home.flags.writeable:
            self._home, self.lent = np.array(self._home, order="C"), False
        return self._home

    def _check_present(self) -> None:
        self.settle()
        if self.evicted is not None:
            raise StateError(self.evicted)

    def _convert_into(self, target: Buffer) -> Buffer:
        self._check_present()
        source = self._head if self._head is not None else self._home
        if not on_host(target):
            transfer(target, self.resident())
        elif self._head is not None and not on_host(self._head):
            transfer(target, self._head)
        else:
            values: Any = self._fill if self._fill is not None else source
            with np.errstate(all="ignore"):
                np.copyto(target, np.asarray(values), casting="unsafe")
        return target


# What `count_references` gives if nothing else has the memory, which depends on Python's version.
_ALONE = Storage((1,), np.dtype(float), np.empty(1).view()).count_references()
