"""Decides which calls share a Map.

Every group of calls has a position, which is after all that it waits for. Two groups merge only if
there is a position that suits both, so no cycle can arise and no path has to be searched for.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from lamella.compiler.passes.maps.members import Member, bases, uses_gpu
from lamella.compiler.passes.order import prerequisites
from lamella.compiler.program import Call, Program, Value

# More streams than this defeat the caches and the prefetcher.
_MOST_ARRAYS = 16
_MOST_OPERANDS = 48
_MOST_ON_A_GPU = 16
_MOST_INSTRUCTIONS = 400

#: Between two positions, so many more bytes are alive.
_Change = tuple[float, float, int]


@dataclass(eq=False)
class Group:
    """One call that is no member, or any number of members."""

    calls: list[Call]
    position: float
    #: How often its calls read each value.
    reads: Counter[Value]
    #: The calls outside it that it waits for.
    waits: set[Call]
    #: No group that waits for it, of those that the sweep has passed, is before this.
    deadline: float = math.inf
    made: set[Value] = field(default_factory=set)


class _Memory:
    """The bytes that are alive during each call that is no member. Their peak must not rise."""

    def __init__(self, program: Program, members: Mapping[Call, Member]) -> None:
        self._base = bases(program)
        end = len(program.calls)
        self._last: dict[Value, float] = {}
        for at, call in enumerate(program.calls):
            self.hold((*call.reads, *call.outputs), at)
        self.hold(program.results, end)
        born = dict.fromkeys(program.inputs, 0)
        born |= {value: at for at, call in enumerate(program.calls) for value in call.outputs}
        change = np.zeros(end + 2)
        for value, at in born.items():
            if value not in self._base and value in self._last:
                change[at] += self.nbytes([value])
                change[int(self._last[value]) + 1] -= self.nbytes([value])
        self._stops = [at for at, call in enumerate(program.calls) if call not in members]
        self._alive = change.cumsum()[self._stops]
        self._peak = self._alive.max(initial=0)

    def base(self, value: Value) -> Value:
        return self._base.get(value, value)

    def nbytes(self, values: Iterable[Value]) -> int:
        return sum(base.spec.nbytes for base in set(map(self.base, values)) if not base.storage)

    def hold(self, values: Iterable[Value], until: float) -> None:
        for base in map(self.base, values):
            self._last[base] = max(self._last.get(base, until), until)

    def last_use(self, value: Value) -> float:
        return self._last[self.base(value)]

    def take(self, changes: Iterable[_Change]) -> bool:
        """Makes these changes, if there is room for them."""
        spans = [
            (first, end, nbytes)
            for start, stop, nbytes in changes
            if (first := bisect_right(self._stops, start)) < (end := bisect_left(self._stops, stop))
        ]
        if not spans:
            return True
        low, high = min(span[0] for span in spans), max(span[1] for span in spans)
        alive = self._alive[low:high].copy()
        for first, end, nbytes in spans:
            alive[first - low : end - low] += nbytes
        if alive.max() > self._peak:
            return False
        self._alive[low:high] = alive
        return True


class Grouping:
    """For a scheduled program, in which each member reads just its operands."""

    def __init__(self, program: Program, members: Mapping[Call, Member]) -> None:
        self._members = members
        self._most_operands = _MOST_ON_A_GPU if uses_gpu(program) else _MOST_OPERANDS
        self._memory = _Memory(program, members)
        self._producers = program.producers()
        self._uses = Counter(value for call in program.calls for value in call.reads)
        self._uses.update(program.results)
        waits = prerequisites(program)
        self._group = {
            call: Group([call], at, Counter(call.reads), waits[call], made=set(call.outputs))
            for at, call in enumerate(program.calls)
        }
        # Chains form first. Otherwise a chain's first link could join what made its input, and
        # leave its result to be stored for the rest.
        self._sweep(chains_only=True)
        self._sweep(chains_only=False)

    def groups(self) -> list[Group]:
        return sorted(dict.fromkeys(self._group.values()), key=lambda group: group.position)

    def outputs(self, *groups: Group) -> list[Value]:
        """What they make that is needed outside them."""
        return [
            value
            for group in groups
            for call in group.calls
            for value in call.outputs
            if value.storage or self._uses[value] > sum(each.reads[value] for each in groups)
        ]

    def _sweep(self, *, chains_only: bool) -> None:
        groups = self.groups()
        for group in groups:
            group.deadline = math.inf
        latest_reader: dict[Value, Call] = {}
        for group in groups:
            if group.calls[0] in self._members:
                partners = [self._producers[v] for v in group.reads if v in self._producers]
                if not chains_only:
                    whole = self._whole_inputs(group)
                    partners += [latest_reader[value] for value in whole if value in latest_reader]
                    latest_reader.update(dict.fromkeys(whole, group.calls[0]))
                for call in sorted(partners, key=lambda call: -self._group[call].position):
                    other = self._group[call]
                    if other is not group and not (chains_only and other.deadline < math.inf):
                        self._try_to_merge(other, group)
            for call in group.waits:
                waited = self._group[call]
                waited.deadline = min(waited.deadline, group.position)

    def _whole_inputs(self, *groups: Group) -> list[Value]:
        """Those that are not repeated along any axis."""
        operands = [x for group in groups for c in group.calls for x in self._members[c].operands]
        return [
            value
            for value, extents in dict.fromkeys(operands)
            if extents and 1 not in extents and not any(value in group.made for group in groups)
        ]

    def _try_to_merge(self, other: Group, group: Group) -> None:
        """Takes `other`, which the sweep has passed, into `group`."""
        first, last = other.calls[0], group.calls[0]
        if first not in self._members or self._members[first].kind != self._members[last].kind:
            return
        waits = {c for c in other.waits | group.waits if self._group[c] not in (other, group)}
        ready = max((self._group[call].position for call in waits), default=-1)
        deadline = min(other.deadline, group.deadline)
        position = max(other.position, group.position)
        if position >= deadline:
            position = (max(ready, min(other.position, group.position)) + deadline) / 2
        # Only a chain may go on into another phase, or deliberate recomputation would be undone.
        chained = position == group.position and not other.made.isdisjoint(group.reads)
        if not ready < position < deadline or not (chained or self._phase(other, group)):
            return
        if not self._fit(other, group):
            return
        if not self._memory.take(self._changes(other, position) + self._changes(group, position)):
            return
        group.calls[:0] = other.calls
        group.reads += other.reads
        group.made |= other.made
        group.waits, group.position, group.deadline = waits, position, deadline
        self._group.update(dict.fromkeys(other.calls, group))
        self._memory.hold(group.reads, position)

    @staticmethod
    def _phase(*groups: Group) -> bool:
        """Whether they end in the same phase."""
        return len({group.calls[-1].origin.phase for group in groups}) == 1

    def _fit(self, *groups: Group) -> bool:
        """Whether one kernel can do the work of these."""
        members = [self._members[call] for group in groups for call in group.calls]
        if sum(len(member.expression.instructions) for member in members) > _MOST_INSTRUCTIONS:
            return False
        operands = {operand for member in members for operand in member.operands}
        reduced = {
            value: closing.axes
            for member in members
            for value, closing in zip(member.call.outputs, member.closings, strict=True)
            if closing
        }
        if len(set(reduced.values())) > 1 or any(value in reduced for value, _ in operands):
            return False
        outputs = self.outputs(*groups)
        inputs = [value for value, _ in operands if not any(value in g.made for g in groups)]
        arrays = len(self._whole_inputs(*groups)) + len(outputs)
        if arrays > _MOST_ARRAYS or len(inputs) + len(outputs) > self._most_operands:
            return False
        # State is written element by element, so it must be read in just the same way.
        homes = [value.storage for value in outputs if value.storage]
        return not homes or (
            len(set(homes)) == len(homes)
            and len({member.shape for member in members}) == 1
            and all(v.storage or self._memory.base(v).storage not in homes for v in inputs)
        )

    def _changes(self, group: Group, position: float) -> list[_Change]:
        """What moving a group does to the bytes that are alive."""
        if position == group.position:
            return []
        memory, inputs = self._memory, [value for value in group.reads if value not in group.made]
        made = memory.nbytes(self.outputs(group))
        if position > group.position:
            held = [(memory.last_use(value), position, memory.nbytes([value])) for value in inputs]
            return [*held, (group.position, position, -made)]
        freed = memory.nbytes(
            value
            for value in inputs
            if self._uses[value] == group.reads[value] and memory.base(value) is value
        )
        return [(position, group.position, made - freed)]
