"""A program under edit, which knows who makes and who reads each value."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

from lamella.compiler.program import Call, Program, Value, upstream
from lamella.compiler.views import VIEWS
from lamella.core.op import Op
from lamella.primitives.activation import ReLU
from lamella.primitives.elementwise import Add
from lamella.primitives.movement import Reshape
from lamella.primitives.norm import StoredStatistics


class Rewriter:
    def __init__(self, program: Program) -> None:
        self._program = program
        self._positions = {call: position for position, call in enumerate(program.calls)}
        self._arrivals: dict[Call, int] = {}
        self._counter = itertools.count(1)
        self._inputs, self._results = set(program.inputs), set(program.results)
        self._producers = program.producers()
        self._consumers = program.consumers()
        self._written = {value.storage for value in self._producers}

    def result(self) -> Program:
        """The edited program, in roughly its old order; `schedule` makes that exact."""
        calls = sorted(self._positions, key=self._positions.__getitem__)
        return dataclasses.replace(self._program, calls=calls)

    def calls(self, kind: Any) -> list[Call]:
        """The calls of ops of a type, the last first."""
        found = [call for call in self._positions if isinstance(call.op, kind)]
        return sorted(found, key=self.rank, reverse=True)

    def rank(self, call: Call) -> tuple[int, int]:
        """Sorts calls as `result` would."""
        return self._positions[call], self._arrivals.get(call, 0)

    def holds(self, call: Call) -> bool:
        return call in self._positions

    def is_ready_for(self, value: Value, call: Call) -> bool:
        """Whether it is made before a call, or is only a view of what is."""
        while view := self.producer(value, VIEWS):
            value = view.reads[0]
        maker = self._producers.get(value)
        return maker is None or self._positions[maker] < self._positions[call]

    def producer(self, value: Value | None, kind: Any) -> Call | None:
        call = None if value is None else self._producers.get(value)
        return call if call is not None and isinstance(call.op, kind) else None

    def readers(self, value: Value, kind: Any = Op) -> list[Call]:
        return [call for call in self._consumers[value] if isinstance(call.op, kind)]

    def reader(self, value: Value, kind: Any) -> Call | None:
        """The first of its readers of this type."""
        return next(iter(self.readers(value, kind)), None)

    def read_only_by(self, value: Value, *calls: Call | None) -> bool:
        """Whether a value can be done away with, once these calls have stopped reading it."""
        return value not in self._results and all(
            reader in calls for reader in self._consumers[value]
        )

    def sole_reader(self, value: Value, kind: Any) -> Call | None:
        found = self.readers(value, kind)
        alone = found and self.read_only_by(value, found[0]) and not found[0].writes_state
        return found[0] if alone else None

    def depends_on(self, value: Value, call: Call) -> bool:
        return call in upstream([value], self._producers)

    def epilogue(self, first: Call) -> tuple[list[Call], Value | None, bool]:
        """As much as there is of the chain call, Add, ReLU; its addend; whether it has the ReLU."""
        chain, addend = [first], None
        if add := self.sole_reader(first.outputs[0], Add):
            others = [value for value in add.reads if value is not first.outputs[0]]
            if others and others[0].spec == first.outputs[0].spec:
                chain, addend = [first, add], others[0]
        relu = self.sole_reader(chain[-1].outputs[0], ReLU)
        return [*chain, relu] if relu else chain, addend, relu is not None

    def is_constant(self, value: Value | None) -> bool:
        """Whether it is an outside array that the program never writes, or a mere form of those."""
        if form := self.producer(value, Reshape | StoredStatistics):
            return all(map(self.is_constant, form.inputs))
        return value is None or (value.storage is not None and value.storage not in self._written)

    def is_given(self, value: Value | None) -> bool:
        """Whether it is constant or an input of the program, or a mere form of those."""
        if form := self.producer(value, Reshape | StoredStatistics):
            return all(map(self.is_given, form.inputs))
        return self.is_constant(value) or value in self._inputs

    def replace(
        self, old: Sequence[Call], op: Op, outputs: Sequence[Value], /, **operands: Value | None
    ) -> None:
        """Puts one call where the latest of `old` was, on behalf of the first one's layer."""
        parts = tuple(part for call in old for part in call.replaces or (call,))
        new = Call(op, op.ordered(**operands), outputs, old[0].origin, parts)
        position = max(self._positions[call] for call in old)
        for call in old:
            self.remove(call)
        self._insert(new, position)

    def replace_by(self, old: Call, calls: Sequence[Call]) -> None:
        """Puts several calls, which make the same outputs, where one was."""
        position = self._positions[old]
        self.remove(old)
        for call in calls:
            self._insert(call, position)

    def insert_before(self, anchor: Call, new: Call) -> None:
        self._insert(new, self._positions[anchor])

    def remove(self, call: Call) -> None:
        del self._positions[call]
        for value in call.outputs:
            del self._producers[value]
        for value in set(call.reads):
            self._consumers[value].remove(call)

    def _insert(self, call: Call, position: int) -> None:
        self._positions[call], self._arrivals[call] = position, next(self._counter)
        self._producers.update(dict.fromkeys(call.outputs, call))
        for value in dict.fromkeys(call.reads):
            self._consumers[value].append(call)
