"""Named arenas from which eager code takes its memory."""

import threading
import weakref
from collections import defaultdict
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any, Self

import numpy as np

from lamella.core import checks, layout
from lamella.core.array import Array, Spec
from lamella.core.dtypes import UINT8, Buffer, DType, Shape, as_dtype, as_numbers
from lamella.core.errors import ArgumentTypeError, StateError
from lamella.core.recording import current_origin

ACTIVATIONS, GRADIENTS, SCRATCH = KINDS = ("activations", "gradients", "scratch")

_open: ContextVar[tuple["Workspace", ...]] = ContextVar("lamella_workspaces", default=())


class Workspace:
    """An arena that keeps the memory of dead arrays for the next ones.

    Within `with workspace:`, in this thread, ops take from it the kinds of memory that it `holds`:
    "activations", their "gradients", and "scratch". The innermost one for a kind wins. An array
    keeps its memory for as long as it lives, so it stays right after the block has ended.
    """

    def __init__(self, name: str, holds: str | Iterable[str] = KINDS) -> None:
        if not isinstance(name, str):
            raise ArgumentTypeError(f"a workspace's name must be a string, got {name!r}")
        self.name = name
        kinds = [holds] if isinstance(holds, str) else checks.listed(holds)
        self.holds = tuple(checks.choice("each of holds", kind, KINDS) for kind in kinds)
        #: The memory that it has taken from the system, and the part that arrays now hold.
        self.nbytes = self.nbytes_in_use = 0
        self._free: dict[int, list[Buffer]] = defaultdict(list)
        self._lent: dict[int, Buffer] = {}
        # Reentrant, since the collector can free an array in the middle of an allocation.
        self._lock = threading.RLock()

    def __enter__(self) -> Self:
        _open.set((*_open.get(), self))
        return self

    def __exit__(self, *exception: object) -> None:
        if _open.get()[-1:] != (self,):
            raise StateError(f"workspace {self.name!r} is not the innermost one that is open")
        _open.set(_open.get()[:-1])

    @property
    def is_open(self) -> bool:
        """Whether this thread is within a `with` block of it."""
        return self in _open.get()

    @staticmethod
    def current(kind: str = ACTIVATIONS) -> "Workspace | None":
        """The one that serves this kind of memory now, or None for ordinary allocation."""
        checks.choice("kind", kind, KINDS)
        return next((each for each in reversed(_open.get()) if kind in each.holds), None)

    def empty(self, shape: checks.Ints, dtype: Any = "float32") -> Buffer:
        """An uninitialised NumPy array in this workspace, open or not."""
        spec = Spec(checks.shape(shape), as_dtype(dtype))
        return self._take(spec.nbytes).view(spec.dtype).reshape(spec.shape)

    def zeros(self, shape: checks.Ints, dtype: Any = "float32") -> Buffer:
        """As `empty`, but filled with zeros."""
        array = self.empty(shape, dtype)
        array.fill(0)
        return array

    def copy(self, values: Any, dtype: Any = None) -> Buffer:
        """A copy in this workspace, in another dtype if one is given."""
        source = as_numbers(values)
        array = self.empty(source.shape, source.dtype if dtype is None else dtype)
        np.copyto(array, source, casting="unsafe")
        return array

    def __contains__(self, value: Any) -> bool:
        """Whether an array, a Variable or a region has its elements here."""
        region = value if isinstance(value, np.ndarray | Array) else getattr(value, "data", None)
        buffer = region.storage.home() if isinstance(region, Array) else region
        with self._lock:
            chunks = list(self._lent.values())
        return isinstance(buffer, np.ndarray) and any(
            np.may_share_memory(buffer, c) for c in chunks
        )

    def clear(self) -> None:
        """Gives the memory that no array holds back to the system."""
        with self._lock:
            self._free = defaultdict(list)
            self.nbytes = self.nbytes_in_use

    def __repr__(self) -> str:
        return f"Workspace({self.name!r}, {self.nbytes_in_use:,} of {self.nbytes:,} bytes in use)"

    def _take(self, count: int) -> Buffer:
        # Eight sizes to a doubling, so that ever new shapes do not make it grow without end.
        grain = max(layout.ALIGNMENT, 1 << max(count.bit_length() - 4, 0))
        size = max(-(-count // grain), 1) * grain
        with self._lock:
            if self._free[size]:
                chunk = self._free[size].pop()
            else:
                chunk = layout.allocate_bytes(size)
                self.nbytes += size
            self.nbytes_in_use += size
            self._lent[id(chunk)] = chunk
        # Every view of an array made from a memoryview has that array as its base.
        owner = np.frombuffer(chunk.data, UINT8, count)
        weakref.finalize(owner, self._give_back, chunk).atexit = False
        return owner

    def _give_back(self, chunk: Buffer) -> None:
        with self._lock:
            del self._lent[id(chunk)]
            self.nbytes_in_use -= chunk.size
            self._free[chunk.size].append(chunk)


def allocate(shape: Shape, dtype: DType, order: layout.Layout) -> Buffer:
    """An op's result: in the workspace for its phase, if one is open."""
    if _open.get():
        backward = current_origin.get().phase == "backward"
        if workspace := Workspace.current(GRADIENTS if backward else ACTIVATIONS):
            return layout.arrange(workspace._take(Spec(shape, dtype).nbytes), shape, dtype, order)
    return layout.allocate(shape, dtype, order)


def allocate_bytes(count: int) -> Buffer:
    """A kernel's scratch memory."""
    workspace = Workspace.current(SCRATCH) if _open.get() else None
    return workspace._take(count) if workspace else layout.allocate_bytes(count)
