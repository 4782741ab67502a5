"""The elements behind an array: one home buffer, converted mirrors of it, and a version."""

from collections.abc import Hashable
from typing import Any

import numpy as np

from lamella.core import changes
from lamella.core.context import Context
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import StateError
from lamella.core.layout import allocate


class Storage:
    """Keeps several physical copies of the same elements in step.

    The *home* buffer has the storage's own dtype and any layout; ops work on it. A *mirror* is a
    row-major copy for another Context. After a write to a mirror, that one is the *head*, and the
    home is refreshed from it when it is next needed.

    Memory is *lent* once NumPy or DLPack can write it. Such writes raise no version, so nothing
    derived from lent memory is trusted to be current.
    """

    __slots__ = (
        "__weakref__",
        "_fill",
        "_head",
        "_home",
        "_mirrors",
        "away",
        "before_lending",
        "derived",
        "dtype",
        "lent",
        "saved",
        "shape",
        "version",
        "zeroed",
    )

    def __init__(
        self, shape: Shape, dtype: DType, home: Buffer | None = None, *, lent: bool = False
    ) -> None:
        self.shape = shape
        self.dtype = dtype
        self.lent = lent
        self.version = 0
        #: True from creation or `fill(0)` until the next write; reading leaves it set.
        self.zeroed = home is None
        #: Forms that back ends made from this version, such as packed weights.
        self.derived: dict[Hashable, Any] = {}
        #: Whether a tape has saved this version, and its values if it was lent out afterwards.
        self.saved = False
        self.before_lending: Buffer | None = None
        #: Why the elements cannot be had, while other ranks hold them.
        self.away: str | None = None
        self._home = home
        self._fill: float | None = 0 if home is None else None
        self._mirrors: dict[Context, Buffer] = {}
        self._head: Buffer | None = None

    @property
    def allocated(self) -> bool:
        return self._home is not None or bool(self._mirrors)

    @property
    def untouched(self) -> bool:
        """Whether nothing has been written since it was made or zeroed, by a borrower either."""
        return self.zeroed and not (self.lent and self.home().any())

    def home(self) -> Buffer:
        """The home buffer, brought up to date."""
        if self._head is None and self._fill is None and self._home is not None:
            return self._home
        home = self._writable_home()
        self._convert_into(home)
        self._head = self._fill = None
        return home

    def home_for_writing(self, *, write_only: bool = False) -> Buffer:
        """The home buffer, for a caller that is about to change it."""
        if not write_only:
            self.home()
        home = self._writable_home()
        self.changed()
        return home

    def overwrite(self) -> Buffer:
        """A quicker `home_for_writing`, for a caller that calls `changes.note` itself."""
        home = self._home
        attached = self.lent or self.saved or self.zeroed or self._mirrors or self.derived
        if home is None or attached or not home.flags.writeable:
            return self.home_for_writing()
        self.version += 1
        return home

    def read(self, context: Context, shape: Shape) -> Buffer:
        if self._home_serves(context, shape):
            return self.home().reshape(shape)
        mirror = self._mirrors.get(context)
        if mirror is None:
            mirror = self._mirrors[context] = self._convert_into(
                allocate(self.shape, context.dtype)
            )
        elif self.lent and mirror is not self._head:
            self._convert_into(mirror)
        return mirror.reshape(shape)

    def write(self, context: Context, shape: Shape, *, write_only: bool) -> Buffer:
        if self._home_serves(context, shape):
            home = self.home_for_writing(write_only=write_only)
            self.lent = True
            return home.reshape(shape)
        if not write_only:
            self.read(context, shape)
        mirror = self._mirrors.get(context)
        if mirror is None:
            mirror = allocate(self.shape, context.dtype)
        self.changed()
        if context.dtype == self.dtype and not self.lent:
            self._home, self.lent = mirror, True
        else:
            self._head = self._mirrors[context] = mirror
        return mirror.reshape(shape)

    def lend(self, shape: Shape) -> Buffer:
        """The home buffer, for a borrower that may write to it at any time."""
        changes.note()
        if not self.lent:
            if self.saved:
                self.before_lending = self.home().copy()
            self._home = np.asarray(self.home(), order="C")
            self.lent = True
        self.zeroed = False
        return self.home().reshape(shape)

    def fill(self, value: float) -> None:
        self.changed()
        self.zeroed = value == 0
        self._fill = value
        if self.lent:
            self.home()  # The borrower reads this memory without asking us.
        else:
            self._home = None

    def send_away(self, reason: str) -> None:
        """Frees the memory. Until `away` is cleared, any use of the elements is an error."""
        self.changed()
        self._home, self.lent, self.away = None, False, reason

    def changed(self) -> None:
        """Notes that the home buffer is being given new values."""
        changes.note()
        self.version += 1
        self.zeroed = self.saved = False
        self._head = self._fill = self.before_lending = None
        if self._mirrors or self.derived:
            self._mirrors = {}
            self.derived = {}

    def __reduce__(self) -> tuple[Any, ...]:
        """A deep copy or a pickle owns its memory. Arrays that shared the storage share it too."""
        return Storage, (self.shape, self.dtype, None if self.untouched else self.home().copy())

    def _home_serves(self, context: Context, shape: Shape) -> bool:
        """Whether users can be shown the home buffer itself: they never see a private layout."""
        if context.dtype != self.dtype:
            return False
        home = self._home
        return home is None or home.flags.c_contiguous or (self.lent and shape == self.shape)

    def _writable_home(self) -> Buffer:
        self._check_present()
        if self._home is None:
            self._home = allocate(self.shape, self.dtype)
        elif not self._home.flags.writeable:
            self._home, self.lent = np.array(self._home, order="C"), False
        return self._home

    def _check_present(self) -> None:
        if self.away is not None:
            raise StateError(self.away)

    def _convert_into(self, target: Buffer) -> Buffer:
        self._check_present()
        source = self._head if self._head is not None else self._home
        values: Any = self._fill if self._fill is not None else source
        with np.errstate(all="ignore"):
            np.copyto(target, np.asarray(values), casting="unsafe")
        return target
