"""`static=True`: one traced call becomes a script, which later calls follow without any Python."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

import numpy as np

from lamella.autograd.tree import leaves
from lamella.autograd.variable import Variable, region_of
from lamella.compiler.arguments import Arguments, StandIns
from lamella.compiler.planner import Planner
from lamella.compiler.returned import Template, can_be_rebuilt, held_by
from lamella.compiler.segment import Segment, Sources
from lamella.compiler.segment_cache import Binding
from lamella.compiler.trace import Outcome, Trace
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer
from lamella.core.storage import Storage

_zeroed = attrgetter("zeroed")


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
    result: Template
    #: Backward and the optimizers ask whether an array is zeroed. These were their answers.
    asked: list[Storage]
    answers: list[bool]
    #: The attributes that feeds raise, such as an optimizer's count of steps.
    counters: list[tuple[object, str]]

    def applies(self) -> bool:
        return list(map(_zeroed, self.asked)) == self.answers

    def replay(self, arguments: Arguments) -> Any:
        counts = [getattr(*counter) for counter in self.counters]
        try:
            return self._replay(arguments)
        except Exception:
            for counter, count in zip(self.counters, counts, strict=True):
                setattr(*counter, count)
            raise

    def _replay(self, arguments: Arguments) -> Any:
        data = [_values(x.data) if isinstance(x, Variable) else x for x in arguments.data]
        fed = {
            slot: np.array(source(), spec.dtype).reshape(spec.shape)
            for spec, source, slot in self.feeds
        }
        inputs = [
            data[each] if isinstance(each, int) else fed[slot] if slot in fed else each()
            for slot, each in enumerate(self.inputs)
        ]
        results = self.planner.replay(self.binding, inputs, private=False)
        for slot, storage in self.heirs:
            storage.adopt(results[slot].copy("K"))
        for storage, value in self.fills:
            if value or not storage.zeroed or storage.lent:
                storage.fill(value)
        return self.result.filled_in(results)


def _values(array: Array) -> Buffer:
    home = array.storage.home()
    return home if home.shape == array.shape else home.reshape(array.shape)


class Learner(Trace):
    """Runs a call as any trace does, and leaves a `script` if that can stand for later ones.

    A `first` call is given the caller's own Variables, to see whether it does more than read them.
    """

    def __init__(self, planner: Planner, arguments: Arguments, *, first: bool) -> None:
        super().__init__(planner.run_segment, promised=True)
        self.script: Script | None = None
        #: Whether the function does what no script could, such as reading a value.
        self.needs_python = False
        self._planner, self._first = planner, first
        self._has_variables = any(isinstance(each, Variable) for each in arguments.data)
        self._stand_ins = StandIns(arguments, for_variables=not first)
        self._feeds: dict[Storage, Callable[[], Any]] = {}
        self._zeroed: dict[Storage, bool] = {}
        self._binding: Binding | None = None
        self._ending: tuple[Sources, Outcome] | None = None
        self._written: set[Storage] = set()
        self._counted: list[tuple[object, str]] = []
        self._returned = False

    def run(self, function: Callable[..., Any]) -> Any:
        given = self._stand_ins.variables
        before = list(map(_condition, given))
        try:
            with self:
                result = self._stand_ins.call(function)
                self._returned = True
        finally:
            self.needs_python |= self._stand_ins.pass_on_changes()
        if before != list(map(_condition, given)) or not can_be_rebuilt(result):
            self.needs_python = True
            return result
        returned = {each.data.storage for each in leaves(result) if isinstance(each, Variable)}
        self.needs_python |= any(each.data.storage in returned for each in given)
        if self._binding and self._ending and not self.needs_python:
            self._learn(self._binding, *self._ending, result)
        return result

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

    def bypassed(self) -> None:
        self.needs_python = True

    def asks_if_zeroed(self, storage: Storage) -> None:
        self.needs_python |= storage.lent
        if storage.pending is not self:
            self._zeroed.setdefault(storage, storage.zeroed)

    def _compute(self, segment: Segment, sources: Sources, outcome: Outcome) -> None:
        self.needs_python |= not self._returned
        self._ending = sources, outcome
        self._written = set(self._writes)
        self._counted = [(owner, name) for owner, name, _ in self._counters]
        super()._compute(segment, sources, outcome)

    def _results_of(self, segment: Segment, sources: Sources) -> Sequence[Buffer]:
        results, self._binding = self._planner.run_and_bind(segment, sources, self.first_serial)
        return results

    def _learn(self, binding: Binding, sources: Sources, outcome: Outcome, result: Any) -> None:
        arguments = {x.data.storage: slot for slot, x in enumerate(self._stand_ins.variables)}
        returned = [each for each in leaves(result) if isinstance(each, Variable)]
        given = [storage for number, storage in sources.items() if number not in binding.numbers]
        # A first call builds layers and makes `grad` regions, which later ones find there.
        others = [x for x in given if x.shape and x not in arguments and x not in self._feeds]
        own = set(filter(self._is_new, (*self._written, *self._zeroed, *others)))
        slots = {storage: slot for slot, storage in enumerate(outcome.heirs)}
        made = {storage: slot for storage, slot in slots.items() if self._is_new(storage)}
        repeatable = (
            # A replay would start from what this call has left in them.
            (own & self._written).isdisjoint(sources.values())
            # Something else holds the rest, such as an attribute, which a replay would not set.
            and made.keys() <= own | held_by(returned)
            and all(self._is_whole(each, made) for each in returned)
        )
        if self._first and (own or self._has_variables or not repeatable):
            return
        if not repeatable:
            self.needs_python = True
            return
        places = {storage: slot for slot, storage in enumerate(given)}
        asked = {each: flag for each, flag in self._zeroed.items() if each not in own}
        self.script = Script(
            self._planner,
            binding,
            [arguments.get(storage, storage.home) for storage in given],
            [(x.spec, source, places.get(x)) for x, source in self._feeds.items()],
            [(slot, storage) for storage, slot in slots.items() if storage not in made],
            [(storage, value) for storage, value in outcome.fills if not self._is_new(storage)],
            Template(result, made),
            list(asked),
            list(asked.values()),
            self._counted,
        )

    def _is_new(self, storage: Storage) -> bool:
        return storage.serial > self.first_serial

    def _is_whole(self, variable: Variable, made: dict[Storage, int]) -> bool:
        """Whether a result is an older Variable, or else nothing but a value of the plan."""
        if variable.data.storage not in made:
            return not self._is_new(variable.data.storage)
        trainable_leaf = variable.is_leaf and variable.requires_grad
        return not trainable_leaf and variable.grad.storage not in self._written


def _condition(variable: Variable) -> object:
    """What a function could change in an argument."""
    region = region_of(variable)
    return region and (region, region.version, variable.requires_grad, variable.grad.version)
