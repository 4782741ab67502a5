"""Decides which calls share a Map.

Every group of calls has a position, which is after all that it waits for. Two groups merge only if
there is a position that suits both, so no cycle can arise and no path has to be searched for.
"""

import math
from bisect import bisect_left, bisect_right
from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from lamella.compiler.passes.maps.members import Member, Operand, bases, uses_gpu
from lamella.compiler.passes.order import prerequisites
from lamella.compiler.program import Call, Program, Value

# More streams than this defeat the caches and the prefetcher.
_MOST_ARRAYS = 16
_MOST_OPERANDS = 48
_MOST_ON_A_GPU = 16
_MOST_INSTRUCTIONS = 400

#: Between two positions, so many more bytes are alive.
_Change = tuple[float, float, float]


@dataclass(eq=False)
class Group:
    """One call that is no member, or any number of members."""

    calls: list[Call]
    position: float
    #: The calls outside it that it waits for.
    waits: set[Call]
    #: What it reads from outside, and what it makes that is needed there.
    inputs: list[Operand]
    outputs: list[Value]
    #: How often its calls read each of those.
    reads: Counter[Value]
    #: The axes of each output that is reduced.
    reduced: dict[Value, tuple[int, ...]]
    instructions: int
    #: No group that waits for it, of those that the sweep has passed, is before this.
    deadline: float = math.inf

    @property
    def arrays(self) -> list[Value]:
        """The inputs that are not repeated along any axis."""
        return [value for value, extents in self.inputs if extents and 1 not in extents]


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

    def nbytes(self, values: Iterable[Value]) -> float:
        bases = set(map(self.base, values))
        return sum(float(base.spec.nbytes) for base in bases if not base.storage)

    def hold(self, values: Iterable[Value], until: float) -> None:
        for base in map(self.base, values):
            self._last[base] = max(self._last.get(base, until), until)

    def last_use(self, value: Value) -> float:
        return self._last[self.base(value)]

    def has_stops(self, start: float, stop: float) -> bool:
        return bisect_right(self._stops, start) < bisect_left(self._stops, stop)

    def take(self, changes: Iterable[_Change]) -> bool:
        """Makes these changes, if there is room for them."""
        spans = [
            (bisect_right(self._stops, start), bisect_left(self._stops, stop), nbytes)
            for start, stop, nbytes in changes
            if self.has_stops(start, stop)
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
            call: self._alone(call, at, waits[call]) for at, call in enumerate(program.calls)
        }
        # Chains form first. Otherwise a chain's first link could join what made its input, and
        # leave its result to be stored for the rest.
        self._sweep(chains_only=True)
        self._sweep(chains_only=False)

    def groups(self) -> list[Group]:
        return sorted(dict.fromkeys(self._group.values()), key=lambda group: group.position)

    def _alone(self, call: Call, position: int, waits: set[Call]) -> Group:
        group = Group([call], position, waits, [], list(call.outputs), Counter(call.reads), {}, 0)
        if member := self._members.get(call):
            closings = zip(call.outputs, member.closings, strict=True)
            group.reduced = {value: closing.axes for value, closing in closings if closing}
            group.inputs, group.instructions = member.operands, len(member.expression.instructions)
        return group

    def _sweep(self, *, chains_only: bool) -> None:
        groups = self.groups()
        for group in groups:
            group.deadline = math.inf
        latest_reader: dict[Value, Call] = {}
        for group in groups:
            partners = [self._producers[x] for x, _ in group.inputs if x in self._producers]
            if not chains_only:
                partners += [latest_reader[x] for x in group.arrays if x in latest_reader]
                latest_reader.update(dict.fromkeys(group.arrays, group.calls[0]))
            others = dict.fromkeys(self._group[call] for call in partners if call in self._members)
            merged = group
            for other in sorted(others, key=lambda other: -other.position):
                if not chains_only or other.deadline == math.inf:
                    merged = self._try_to_merge(other, merged)
            for call in merged.waits:
                waited = self._group[call]
                waited.deadline = min(waited.deadline, merged.position)

    def _try_to_merge(self, other: Group, group: Group) -> Group:
        """The group in which `group` is afterwards. The sweep has passed `other`."""
        if self._members[other.calls[0]].kind != self._members[group.calls[0]].kind:
            return group
        waits = {c for c in other.waits | group.waits if self._group[c] not in (other, group)}
        ready = max((self._group[call].position for call in waits), default=-1)
        deadline = min(other.deadline, group.deadline)
        position = max(other.position, group.position)
        if position >= deadline:
            position = (max(ready, min(other.position, group.position)) + deadline) / 2
        # Only a chain may go on into another phase, or deliberate recomputation would be undone.
        chained = position == group.position and any(y in group.reads for y in other.outputs)
        same_phase = other.calls[-1].origin.phase == group.calls[-1].origin.phase
        if not ready < position < deadline or not (chained or same_phase):
            return group
        merged = self._union(other, group, position, waits)
        if not self._fits(merged) or not self._memory.take(
            self._changes(other, group, to=position)
        ):
            return group
        merged.deadline = deadline
        self._group.update(dict.fromkeys(merged.calls, merged))
        self._memory.hold((value for value, _ in merged.inputs), position)
        return merged

    def _union(self, first: Group, second: Group, position: float, waits: set[Call]) -> Group:
        made, reads = dict.fromkeys(first.outputs + second.outputs), first.reads.copy()
        reads.update(second.reads)
        outputs = []
        for value in made:
            if value.storage or self._uses[value] > reads[value]:
                outputs.append(value)
            elif value not in first.reduced and value not in second.reduced:
                del reads[value]
        inputs = [x for x in dict.fromkeys(first.inputs + second.inputs) if x.value not in made]
        calls, reduced = first.calls + second.calls, first.reduced | second.reduced
        instructions = first.instructions + second.instructions
        return Group(calls, position, waits, inputs, outputs, reads, reduced, instructions)

    def _fits(self, group: Group) -> bool:
        """Whether one kernel can do its work."""
        if (
            group.instructions > _MOST_INSTRUCTIONS
            or len(group.arrays) + len(group.outputs) > _MOST_ARRAYS
            or len(group.inputs) + len(group.outputs) > self._most_operands
            or len(set(group.reduced.values())) > 1
            or any(value in group.reads for value in group.reduced)
        ):
            return False
        # State is written element by element, so it must be read in just the same way.
        homes = [value.storage for value in group.outputs if value.storage]
        return not homes or (
            len(set(homes)) == len(homes)
            and len({self._members[call].shape for call in group.calls}) == 1
            and all(x.storage or self._memory.base(x).storage not in homes for x, _ in group.inputs)
        )

    def _changes(self, *groups: Group, to: float) -> list[_Change]:
        """What moving these groups does to the bytes that are alive."""
        memory, changes = self._memory, []
        for group in groups:
            if not memory.has_stops(*sorted((group.position, to))):
                continue
            inputs = dict.fromkeys(value for value, _ in group.inputs)
            made = memory.nbytes(group.outputs)
            if to > group.position:
                changes += [(memory.last_use(x), to, memory.nbytes([x])) for x in inputs]
                changes.append((group.position, to, -made))
            else:
                freed = [
                    x for x in inputs if self._uses[x] == group.reads[x] and memory.base(x) is x
                ]
                changes.append((to, group.position, made - memory.nbytes(freed)))
        return changes
