"""A recorded step: a list of op calls on values that are each defined once."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from lamella.core.array import Spec
from lamella.core.op import Op
from lamella.core.recording import Origin
from lamella.core.storage import Storage


@dataclass(eq=False)
class Value:
    """An array in a program.

    A value with `storage` lives outside the program, as weights do. Each write to that storage
    defines a new value.
    """

    spec: Spec
    storage: Storage | None = None


@dataclass(eq=False)
class Call:
    op: Op
    inputs: Sequence[Value | None]
    outputs: Sequence[Value]
    origin: Origin
    #: The recorded calls that a fused one stands for.
    replaces: tuple["Call", ...] = ()

    @classmethod
    def new(cls, op: Op, inputs: Sequence[Value | None], origin: Origin) -> "Call":
        specs = op.infer(*(None if value is None else value.spec for value in inputs))
        return cls(op, inputs, [Value(spec) for spec in specs], origin)

    def __getitem__(self, operand: str) -> Any:
        """The input that the op calls so: a Value, or None if it is absent."""
        return self.inputs[self.op.operands.index(operand)]

    def named(self, *operands: str) -> dict[str, Any]:
        """These inputs by name, or all of them."""
        return {name: self[name] for name in operands or self.op.operands}

    def reads_only_as(self, value: Value, operand: str) -> bool:
        return self[operand] is value and self.reads.count(value) == 1

    @property
    def reads(self) -> list[Value]:
        return [value for value in self.inputs if value is not None]

    @property
    def writes_state(self) -> bool:
        return any(value.storage is not None for value in self.outputs)


@dataclass
class Program:
    inputs: list[Value] = field(default_factory=list)
    #: Values that the host supplies before each run, in this order.
    feeds: list[tuple[Value, Callable[[], Any]]] = field(default_factory=list)
    calls: list[Call] = field(default_factory=list)
    results: list[Value] = field(default_factory=list)

    def producers(self) -> dict[Value, Call]:
        return {value: call for call in self.calls for value in call.outputs}

    def consumers(self) -> dict[Value, list[Call]]:
        found: dict[Value, list[Call]] = defaultdict(list)
        for call in self.calls:
            for value in dict.fromkeys(call.reads):
                found[value].append(call)
        return found


def upstream(values: Iterable[Value], producers: Mapping[Value, Call]) -> set[Call]:
    """All the calls that these values come from."""
    stack, found = list(values), set()
    while stack:
        call = producers.get(stack.pop())
        if call is not None and call not in found:
            found.add(call)
            stack += call.reads
    return found
