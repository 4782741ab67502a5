"""Decides which shapes are worth compiling, so that changing shapes never cost much."""

from collections import Counter
from collections.abc import Hashable

#: So many shapes of a graph are compiled at first sight, and so many in all when they come again.
AT_ONCE, FREE = 3, 8
#: No graph has more compiled shapes than this.
MOST = 64

# Any more are paid for by a part of the time that the graph has run: of an eager call a little, and
# of a compiled one some of what it saved.
_EAGER_SHARE, _COMPILED_SHARE = 0.04, 0.2
# What it takes to compile one node, in microseconds.
_COMPILING = 2000.0
_REMEMBERED = 10_000


class Admission:
    """It counts calls and estimates their time, so every run of a program decides alike."""

    def __init__(self, nodes: int) -> None:
        self._price, self._credit, self._admitted = _COMPILING * nodes, 0.0, 0
        self._seen: Counter[Hashable] = Counter()
        self._barred: set[Hashable] = set()

    def count(self, work: float, compiled: bool) -> None:
        """Notes a call that would take eager PyTorch so many microseconds."""
        self._credit += work * (_COMPILED_SHARE if compiled else _EAGER_SHARE)

    def admits(self, key: Hashable, for_good: bool) -> bool:
        """With `for_good`, a key that is turned away now always will be."""
        if self._admitted >= MOST or len(self._barred) >= _REMEMBERED or key in self._barred:
            return False
        if len(self._seen) >= _REMEMBERED:
            self._seen.clear()
        self._seen[key] += 1
        price = self._price if self._admitted >= FREE else 0
        due = self._seen[key] > 1 or for_good or self._admitted < AT_ONCE
        if due and self._credit >= price:
            self._credit -= price
            self._admitted += 1
            return True
        if for_good:
            self._barred.add(key)
        return False
