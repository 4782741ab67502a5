"""Knowing that nothing has changed, without looking at everything.

A prediction can take less time than checking every weight and layer of its model. So whatever can
change has `Watchers`, which it notifies, and whoever has checked many such things keeps a `Watch`.
"""

import weakref
from collections.abc import Iterable
from typing import Any


class Watch:
    """`valid` until one of its subjects changes. With None it never was, and neither is a copy."""

    __slots__ = ("__weakref__", "valid")

    def __init__(self, subjects: Iterable["Watchers"] | None = None) -> None:
        self.valid = subjects is not None
        for watchers in subjects or ():
            watchers.add(weakref.ref(self, watchers.discard))

    def __reduce__(self) -> tuple[Any, ...]:
        return Watch, ()


class Watchers(set["weakref.ref[Watch]"]):
    """The watches on one subject. A copy of the subject has none."""

    __slots__ = ()

    def notify(self, author: Watch | None = None) -> None:
        """The subject has changed. The watch of the change's `author` stays valid."""
        for reference in list(self):
            if (watch := reference()) is not None and watch is not author:
                watch.valid = False
                self.discard(reference)

    def __reduce__(self) -> tuple[Any, ...]:
        return Watchers, ()


#: Notified by a back end whose settings have changed.
SETTINGS = Watchers()
