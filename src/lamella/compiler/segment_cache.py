"""Finds the plan of an earlier, equal segment, and decides when a new one is worth making."""

from collections import OrderedDict
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

from lamella.compiler.program import Program
from lamella.compiler.segment import Segment, Sources
from lamella.core.storage import Storage

# Of one call of a function, only so many different segments are planned.
_PER_CALL = 16
# So many different segments of one kind, at one place in a call, are planned at first sight.
_FREE_PLANS = 4
# After those, a segment must have come before, and each plan is paid for by this many runs. Graphs
# whose sizes change at every step therefore run call by call, and never wait for the compiler.
_RUNS_PER_PLAN = 64
_REMEMBERED = 64
#: Where answers about the data multiply the segments, so many are remembered, and so many plans.
MOST_PLANS = 256


@dataclass(eq=False)
class _Known:
    segment: Segment
    #: The serial number of the lasting array that each source was, the last time.
    serials: dict[int, int] = field(default_factory=dict)
    #: The sources that have been different arrays.
    varying: set[int] = field(default_factory=set)


class Binding(NamedTuple):
    """The key of a plan: a segment, and which of its sources the plan is bound to."""

    known: _Known
    numbers: tuple[int, ...]
    state: tuple[Storage, ...]

    def program(self) -> Program:
        return self.known.segment.program(dict(zip(self.numbers, self.state, strict=True)))


class SegmentCache:
    def __init__(self) -> None:
        self._known: list[tuple[object, _Known]] = []  # The latest first, each with its outline.
        self._free: dict[Hashable, set[int]] = {}
        self._unplanned: OrderedDict[int, None] = OrderedDict()
        self._credit = _FREE_PLANS * _RUNS_PER_PLAN
        #: The latest call, by its first serial number, and its different segments so far.
        self._call, self._met = -1, list[_Known]()
        #: The most that a call has had.
        self.most_per_call = 0
        self._room = _REMEMBERED

    def binding(self, segment: Segment, sources: Sources, first_serial: int) -> Binding:
        """Weights are bound, so that they are packed once. What comes and goes is an input."""
        self._credit = min(self._credit + 1, _FREE_PLANS * _RUNS_PER_PLAN)
        if first_serial != self._call:
            self._call, self._met = first_serial, []
        known, written, state = self._find(segment), segment.written, {}
        if len(self._met) < _PER_CALL and known not in self._met:
            self._met.append(known)
            self.most_per_call = max(self.most_per_call, len(self._met))
        for number, storage in sources.items():
            if number in written:
                state[number] = storage
            elif storage.serial < first_serial and not storage.transient:
                if known.serials.setdefault(number, storage.serial) != storage.serial:
                    known.varying.add(number)
                if number not in known.varying:
                    state[number] = storage
        return Binding(known, tuple(state), tuple(state.values()))

    def deserves_plan(self, binding: Binding, kind: Hashable) -> bool:
        """Asked where there is none. The answer depends on the calls so far, and on no clock."""
        if binding.known not in self._met:
            return False
        segment, serials = binding.known.segment, (each.serial for each in binding.state)
        mark = hash((segment.outline(), *segment.entries, *serials))
        free = self._free.setdefault((kind, self._met.index(binding.known)), set())
        if mark in free or len(free) < _FREE_PLANS:
            free.add(mark)
            return True
        if mark in self._unplanned and self._credit >= _RUNS_PER_PLAN:
            self._credit -= _RUNS_PER_PLAN
            return True
        self._unplanned[mark] = None
        if len(self._unplanned) > _REMEMBERED:
            self._unplanned.popitem(last=False)
        return False

    def _find(self, segment: Segment) -> _Known:
        outline = segment.outline()
        for position, (own, known) in enumerate(self._known):
            if own == outline and known.segment.entries == segment.entries:
                self._known.insert(0, self._known.pop(position))
                return known
        known = _Known(segment)
        self._room = MOST_PLANS if segment.answers else self._room
        if len(self._met) < _PER_CALL:
            self._known[:] = [(outline, known), *self._known[: self._room - 1]]
        return known
