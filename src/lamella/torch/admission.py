"""Decides which shapes are worth compiling, so that changing shapes never cost much."""

from collections import Counter
from collections.abc import Hashable

#: So many shapes are compiled at first sight: a batch, the last batch of an epoch, and two more.
AT_ONCE = 4
#: No graph has more compiled shapes than this.
MOST = 64

# Further compiling may take this part of the time that the graph has run so far.
_ALLOWANCE = 0.05
# What it takes to compile one node, in microseconds.
_COMPILING = 3000.0
_REMEMBERED = 10_000


class Admission:
    """It counts calls and estimates their time, so every run of a program decides alike."""

    def __init__(self, nodes: int) -> None:
        self.price = _COMPILING * nodes
        self.admitted = 0
        #: Microseconds of eager work, which the caller adds to at each call.
        self.work = 0.0
        self._seen: Counter[Hashable] = Counter()
        self._barred: set[Hashable] = set()

    def admits(self, key: Hashable, for_good: bool) -> bool:
        """With `for_good`, a key that is turned away now always will be."""
        if self.admitted >= MOST or len(self._barred) >= _REMEMBERED or key in self._barred:
            return False
        if len(self._seen) >= _REMEMBERED:
            self._seen.clear()
        self._seen[key] += 1
        earned = _ALLOWANCE * self.work - self.price * (self.admitted + 1 - AT_ONCE)
        if self.admitted < AT_ONCE or (earned >= 0 and self._seen[key] > 2):
            self.admitted += 1
            return True
        if for_good:
            self._barred.add(key)
        return False
