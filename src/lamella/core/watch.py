"""Knowing that nothing has changed, without looking at everything.

A prediction can take less time than checking every weight and layer of its model. So whatever can
change has `Watchers`, which it notifies, and whoever has checked many such things keeps a `Watch`.
"""

import weakref
from collections.abc import Sequence
from typing import Any


class Watch:
    """`valid` until one of its subjects changes. With None it never was, and neither is a copy."""

    __slots__ = ("__weakref__", "_reference", "_subjects", "valid")

    def __init__(self, subjects: Sequence["Watchers"] | None = None) -> None:
        self.valid, self._subjects = subjects is not None, subjects or ()
        self._reference = reference = weakref.ref(self)
        for watchers in self._subjects:
            watchers.add(reference)

    def expire(self) -> None:
        self.valid, subjects, self._subjects = False, self._subjects, ()
        for watchers in subjects:
            watchers.discard(self._reference)

    __del__ = expire

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, ()


class Watchers(set["weakref.ref[Watch]"]):
    """The watches on one subject. A copy of the subject has none."""

    __slots__ = ()

    def notify(self, author: Watch | None = None) -> None:
        """The subject has changed. The watch of the change's `author` stays valid."""
        for reference in list(self):
            if (watch := reference()) is not None and watch is not author:
                watch.expire()

    def __reduce__(self) -> tuple[Any, ...]:
        return Watchers, ()


#: Notified by a back end whose settings have changed.
SETTINGS = Watchers()
