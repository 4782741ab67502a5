"""`static=True`: one traced call becomes a script, which later calls follow without any Python."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from lamella.autograd.tape import Result, grad_enabled
from lamella.autograd.tree import leaves, map_leaves
from lamella.autograd.variable import Variable
from lamella.compiler.planner import Planner
from lamella.compiler.segment import Segment, Sources
from lamella.compiler.segment_cache import Binding
from lamella.compiler.trace import Outcome, Trace
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, Shape, float_dtype_for
from lamella.core.recording import current_origin
from lamella.core.storage import Storage

_zeroed = attrgetter("zeroed")


class Argument(Variable):
    """Stands for a NumPy array among the arguments. A model converts it, as it would the array."""

    __slots__ = ()


class Call:
    """Arguments, taken apart into the data and a key that stands for all else."""

    def __init__(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self.args, self.kwargs = args, kwargs
        self.data: list[Buffer] = []
        named = self._key(kwargs) if kwargs else None
        self.key: Hashable = (self._key(args), named, grad_enabled.get(), current_origin.get())

    def _key(self, value: Any) -> Hashable:
        if _is_data(value):
            self.data.append(value.data.storage.home() if isinstance(value, Variable) else value)
            return isinstance(value, Variable), value.shape, value.dtype
        if isinstance(value, list | tuple):
            return type(value), *map(self._key, value)
        if isinstance(value, Mapping):
            return dict, *((name, self._key(item)) for name, item in value.items())
        plain = value is None or isinstance(value, int | float | str | bytes | np.generic)
        if plain:
            return type(value), repr(value)
        return _Identity(value)


class _Identity:
    def __init__(self, value: object) -> None:
        self.value = value

    def __hash__(self) -> int:
        return id(self.value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Identity) and other.value is self.value


def _is_data(value: Any) -> bool:
    """Any other Variable is a weight, or has a tape or a mask, and stands for itself."""
    if isinstance(value, Variable):
        whole = value.shape == value.data.storage.shape
        return whole and not (value.requires_grad or value.time_axes)
    return isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and not np.ma.isMA(value)


@dataclass(frozen=True)
class _Returned:
    slot: int
    shape: Shape


@dataclass
class Script:
    planner: Planner
    binding: Binding
    #: For each input of the plan: the position of an argument, or what gives its values.
    inputs: list[int | Callable[[], Any]]
    #: The feeds that no call reads, which may count steps all the same, are here too.
    feeds: list[tuple[Spec, Callable[[], Any], int | None]]
    #: The lasting arrays that take over results, with their slots, and those that are filled.
    heirs: list[tuple[int, Storage]]
    fills: list[tuple[Storage, float]]
    #: The function's result, with a `_Returned` for each Variable that it had computed.
    result: Any
    #: Backward and the optimizers ask whether an array is zeroed. These were their answers.
    asked: list[Storage]
    answers: list[bool]
    #: The attributes that feeds raise, such as an optimizer's count of steps.
    counters: list[tuple[object, str]]

    def applies(self) -> bool:
        return list(map(_zeroed, self.asked)) == self.answers

    def replay(self, call: Call) -> Any:
        counts = [getattr(*counter) for counter in self.counters]
        try:
            return self._replay(call)
        except Exception:
            for counter, count in zip(self.counters, counts, strict=True):
                setattr(*counter, count)
            raise

    def _replay(self, call: Call) -> Any:
        fed = {
            slot: np.array(source(), spec.dtype).reshape(spec.shape)
            for spec, source, slot in self.feeds
        }
        inputs = [
            call.data[each] if isinstance(each, int) else fed[slot] if slot in fed else each()
            for slot, each in enumerate(self.inputs)
        ]
        results = self.planner.replay(self.binding, inputs, private=False)
        for slot, storage in self.heirs:
            storage.adopt(results[slot].copy("K"))
        for storage, value in self.fills:
            if value or not storage.zeroed or storage.lent:
                storage.fill(value)

        def filled_in(item: Any) -> Any:
            if not isinstance(item, _Returned):
                return item
            return Variable(Array.owning(results[item.slot]).reshaped(item.shape))

        return map_leaves(filled_in, self.result)


class Learner(Trace):
    """Runs a call as any trace does, and leaves a `script` if that can stand for later ones."""

    def __init__(self, planner: Planner, call: Call, *, first: bool) -> None:
        super().__init__(planner.run_segment, promised=True)
        self.script: Script | None = None
        #: Whether the function does what no script could, such as reading a value.
        self.needs_python = False
        self._planner, self._call, self._first = planner, call, first
        self._arguments: list[tuple[Any, Storage]] = []
        self._feeds: dict[Storage, Callable[[], Any]] = {}
        self._zeroed: dict[Storage, bool] = {}
        self._binding: Binding | None = None
        self._ending: tuple[Sources, Outcome] | None = None
        self._lasting: set[Storage] = set()
        self._counted: list[tuple[object, str]] = []
        self._returned = False

    def run(self, function: Callable[..., Any]) -> Any:
        kwargs, args = map_leaves(self._stand_in, (self._call.kwargs, self._call.args))
        try:
            with self:
                result = function(*args, **kwargs)
                self._returned = True
        finally:
            for given, storage in self._arguments:
                if storage.version:  # The function has assigned to an argument.
                    self.needs_python = True
                    if isinstance(given, Variable):
                        given.assign(storage.home())
        self.needs_python |= any(map(_may_go_backward, leaves(result)))
        if self._binding and self._ending and not self.needs_python:
            self.script = self._script(self._binding, *self._ending, result)
        return result

    def _stand_in(self, value: Any) -> Any:
        if not _is_data(value):
            return value
        values = self._call.data[len(self._arguments)]
        dtype = float_dtype_for(values) if values.dtype.kind == "f" else values.dtype
        storage = Storage(values.shape, dtype.newbyteorder("="), None)
        storage.adopt(np.array(values, storage.dtype))
        self._arguments.append((value, storage))
        return (Variable if isinstance(value, Variable) else Argument)(Array(storage))

    def feed(self, spec: Spec, source: Callable[[], Any]) -> Array:
        array = super().feed(spec, source)
        self._feeds[array.storage] = source
        return array

    def observe(
        self, action: str, storage: Storage | None = None, *, writing: bool = False
    ) -> None:
        self.needs_python = True
        super().observe(action, storage, writing=writing)

    def end(self) -> None:
        self.needs_python = True
        super().end()

    def call_python(self, name: str) -> None:
        self.needs_python = True
        super().call_python(name)

    def asks_if_zeroed(self, storage: Storage) -> None:
        self.needs_python |= storage.lent
        if storage.pending is not self:
            self._zeroed.setdefault(storage, storage.zeroed)

    def _compute(self, segment: Segment, sources: Sources, outcome: Outcome) -> None:
        self.needs_python |= not self._returned
        self._ending = sources, outcome
        self._lasting = set(self._writes)
        self._counted = [(owner, name) for owner, name, _ in self._counters]
        super()._compute(segment, sources, outcome)

    def _results_of(self, segment: Segment, sources: Sources) -> Sequence[Buffer]:
        results, self._binding = self._planner.run_and_bind(segment, sources, self.first_serial)
        return results

    def _script(
        self, binding: Binding, sources: Sources, outcome: Outcome, result: Any
    ) -> Script | None:
        arguments = {storage: slot for slot, (_, storage) in enumerate(self._arguments)}
        given = [storage for number, storage in sources.items() if number not in binding.numbers]
        slots = {storage: slot for slot, storage in enumerate(outcome.heirs)}
        returned = [each.data.storage for each in leaves(result) if isinstance(each, Variable)]
        if not arguments.keys().isdisjoint(returned):
            self.needs_python = True
            return None
        # A first call builds layers and makes `grad` regions, which later ones find there.
        others = [x for x in given if x.shape and x not in arguments and x not in self._feeds]
        own = {x for x in (*self._lasting, *self._zeroed, *others) if x.serial > self.first_serial}
        if self._first and own:
            return None

        def template(item: Any) -> Any:
            storage = item.data.storage if isinstance(item, Variable) else None
            made = storage in slots and (storage not in self._lasting or storage in own)
            return _Returned(slots[storage], item.shape) if made and storage else item

        places = {storage: slot for slot, storage in enumerate(given)}
        asked = {each: flag for each, flag in self._zeroed.items() if each not in own}
        return Script(
            self._planner,
            binding,
            [arguments.get(storage, storage.home) for storage in given],
            [(Spec(x.shape, x.dtype), source, places.get(x)) for x, source in self._feeds.items()],
            [(slots[each], each) for each in self._lasting if each in slots and each not in own],
            [(storage, value) for storage, value in outcome.fills if storage not in own],
            map_leaves(template, result),
            list(asked),
            list(asked.values()),
            self._counted,
        )


def _may_go_backward(value: Any) -> bool:
    """Whether it is a result with a way to a weight that no backward pass has taken yet."""
    edge = value.edge if isinstance(value, Variable) else None
    stack = [edge.node] if isinstance(edge, Result) else []
    seen = set(stack)
    while stack:
        node = stack.pop()
        for edge in () if node.passed else node.edges:
            if isinstance(edge, Array):
                return True
            if isinstance(edge, Result) and edge.node not in seen:
                seen.add(edge.node)
                stack.append(edge.node)
    return False
