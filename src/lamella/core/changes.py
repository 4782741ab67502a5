"""Knowing that nothing has changed, without looking at everything.

A prediction can take less time than checking every weight and layer of its model. So whatever can
change has a `ChangeNotifier`, and whoever has checked many such things keeps a `ChangeToken`.
"""

import weakref
from collections.abc import Sequence
from typing import Any


class ChangeToken:
    """`valid` until one of its subjects changes. With None it never was, and neither is a copy."""

    __slots__ = ("__weakref__", "_reference", "_subjects", "valid")

    def __init__(self, subjects: Sequence["ChangeNotifier"] | None = None) -> None:
        self.valid, self._subjects = subjects is not None, subjects or ()
        self._reference = reference = weakref.ref(self)
        for notifier in self._subjects:
            notifier.add(reference)

    def expire(self) -> None:
        self.valid, subjects, self._subjects = False, self._subjects, ()
        for notifier in subjects:
            notifier.discard(self._reference)

    __del__ = expire

    def __reduce__(self) -> tuple[Any, ...]:
        return ChangeToken, ()


class ChangeNotifier(set["weakref.ref[ChangeToken]"]):
    """The tokens on one subject. A copy of the subject has none."""

    __slots__ = ()

    def notify(self, author: ChangeToken | None = None) -> None:
        """The subject has changed. The token of the change's `author` stays valid."""
        for reference in list(self):
            if (token := reference()) is not None and token is not author:
                token.expire()

    def __reduce__(self) -> tuple[Any, ...]:
        return ChangeNotifier, ()


#: Notified by a back end whose settings have changed.
SETTINGS = ChangeNotifier()
