"""A bounded cache of plans that share one arena on each device."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from functools import partial
from typing import Any, NamedTuple

from lamella.compiler.constants import Constants
from lamella.compiler.lowering import lower
from lamella.compiler.passes import PlanOptions, optimize
from lamella.compiler.plan import Arenas, Plan
from lamella.compiler.program import Program
from lamella.compiler.questions import Questions, record_answering
from lamella.compiler.segment import Segment, Sources
from lamella.compiler.segment_cache import MOST_PLANS, Binding, SegmentCache
from lamella.compiler.trace import Trace
from lamella.compiler.tracing import StepFunction, record
from lamella.core.array import Array, Spec
from lamella.core.changes import ChangeToken
from lamella.core.devices import CPU, allocator, backend_of
from lamella.core.dtypes import Buffer, DType
from lamella.core.layout import Layout
from lamella.core.memory import require_room
from lamella.core.recording import active_recorder, running_trace, unrecorded

CAPACITY = 16

#: A description of a call, and a token on all else that was checked for it, such as the layers.
Shortcut = tuple[Hashable, ChangeToken]


class Traced(NamedTuple):
    """The key of a function that has promised nothing, and so is traced at every step."""

    kind: Hashable = None
    #: Whether each new shape gets a plan at once, so that a resumed run rounds as the first did.
    resumable: bool = False


_planners: "weakref.WeakSet[Planner]" = weakref.WeakSet()


def make_plan(program: Program, options: PlanOptions) -> Plan:
    """The whole compiler: the passes, the choice of kernels, and the placing of memory."""
    return Plan(lower(optimize(program, options)), options)


class Planner:
    """Runs step functions on NumPy arrays, recording each once per key and input shape."""

    def __init__(self, options: PlanOptions | None = None, *, answers: bool = True) -> None:
        """Unless it `answers`, a function learns nothing of its inputs' values while recorded."""
        self.options, self._answers = options or PlanOptions(), answers
        self.plans: OrderedDict[Hashable, Plan] = OrderedDict()
        #: Is shown the plan of each segment, and its inputs, just before it runs.
        self.observer: Callable[[Plan, Sequence[Buffer]], None] | None = None
        #: How the latest plan of a segment wants its large inputs.
        self.input_layouts: dict[Spec, Layout] = {}
        #: By a function's key and its inputs' specs. The keys of its plans keep each alive.
        self._questions = weakref.WeakValueDictionary[Hashable, Questions]()
        self._is_asked = False
        self._capacity = CAPACITY
        self._arenas: dict[str, Buffer] = {}
        self._constants = Constants()
        self._latest: tuple[Hashable, ChangeToken, Plan] | None = None
        self._segments = SegmentCache()
        self._lock = threading.Lock()
        _planners.add(self)

    def run(
        self,
        key: Hashable | None,
        function: StepFunction,
        inputs: Sequence[Buffer],
        dtypes: Sequence[DType],
        shortcut: Shortcut | None = None,
        prefetch: Sequence[Buffer] = (),
    ) -> list[Buffer]:
        """The results of `function` on the inputs, converted to `dtypes`.

        `key` stands for everything else that decides which calls the function makes, unless it is
        `Traced`. With None the function runs eagerly. `prefetch` is the next run's first inputs.
        """
        if trace := running_trace():
            trace.call_python("a model's own plan")
        if key is None or isinstance(key, Traced):
            shapes = [values.shape for values in inputs] if key and key.resumable else []
            kind = (key, *shapes, *dtypes)
            # What follows a read depends on the data, so whether it had a plan would depend on
            # earlier steps, and a resumed run would round differently.
            runner = partial(self.run_segment, kind=kind)
            with Trace(runner, "end", layouts=self.input_layouts) if key else unrecorded():
                results = function(list(map(Array.wrapping, inputs, dtypes)))
            with unrecorded():
                return [result.read().copy() for result in results]
        with self._lock, unrecorded():
            plan, answers = self._prepared(key, function, inputs, dtypes)
            if shortcut and not plan.written and not answers:
                self._latest = (*shortcut, plan)
            return plan.run(inputs, prefetch)

    def run_program(
        self, key: Hashable, program: Program, inputs: Sequence[Buffer], *, rivals: int = 0
    ) -> list[Buffer]:
        """The results of a program that another pass makes. It takes turns with `rivals` others."""
        with self._lock:
            self._capacity = min(max(self._capacity, rivals + 1), MOST_PLANS)
            return self._bound(key, lambda: program).run(inputs)

    @property
    def held_bytes(self) -> int:
        """Those of its arena on the host and of its constants, which it can use for other plans."""
        return len(self._arenas.get(CPU, ())) + self._constants.nbytes

    def trim(self, constant_bytes: int, arena_bytes: int | None = None) -> None:
        """Frees memory down to these. Plans stay, and make their constants again when they run."""
        with self._lock:
            self._latest = None
            too_large = arena_bytes is not None and len(self._arenas.get(CPU, ())) > arena_bytes
            for plan in self.plans.values():
                if not too_large and self._constants.nbytes <= constant_bytes:
                    break
                plan.unbind()
            if too_large:
                self._arenas = {}

    def run_segment(
        self, segment: Segment, sources: Sources, first_serial: int, kind: Hashable = None
    ) -> list[Buffer]:
        """The results of a trace's calls, in any layout. `kind` says which segments are rivals."""
        return self.run_and_bind(segment, sources, first_serial, kind)[0]

    def run_and_bind(
        self, segment: Segment, sources: Sources, first_serial: int, kind: Hashable = None
    ) -> tuple[list[Buffer], Binding | None]:
        """Also what `replay` takes, unless the calls had to run one by one."""
        with self._lock:
            binding = self._segments.binding(segment, sources, first_serial)
            planned = (binding, backend_of(CPU).settings()) in self.plans
            planned = planned or self._segments.deserves_plan(binding, (kind, segment.answers))
            self._is_asked |= bool(segment.answers)
        if not planned:
            return [array.storage.home() for array in segment.evaluate(sources)], None
        bound = set(binding.numbers)
        inputs = [storage.home() for number, storage in sources.items() if number not in bound]
        return self.replay(binding, inputs, private=True), binding

    def replay(self, binding: Binding, inputs: Sequence[Buffer], *, private: bool) -> list[Buffer]:
        """`private` inputs are known to be no views of what the plan writes."""
        with self._lock:
            plan = self._bound(binding, binding.program)
            self.input_layouts = plan.input_layouts or self.input_layouts
            if self.observer:
                self.observer(plan, inputs)
            return plan.run(inputs, private=private, any_layout=True)

    def repeat(self, call: Hashable, values: Buffer) -> list[Buffer] | None:
        """Runs the latest plan again, if it was for an equal call and nothing has changed since."""
        with self._lock:
            if self._latest is None or active_recorder.get() is not None:
                return None
            latest, token, plan = self._latest
            valid = token.valid and plan.token.valid and latest == call
            return plan.run((values,)) if valid else None

    def prepare(
        self,
        key: Hashable,
        function: StepFunction,
        inputs: Sequence[Buffer],
        dtypes: Sequence[DType],
    ) -> Plan:
        """The plan for these inputs, bound and ready to run."""
        return self._prepared(key, function, inputs, dtypes)[0]

    def _prepared(
        self,
        key: Hashable,
        function: StepFunction,
        inputs: Sequence[Buffer],
        dtypes: Sequence[DType],
    ) -> tuple[Plan, tuple[int, ...]]:
        """Also the answers that it was made for."""
        shapes = [values.shape for values in inputs]

        def recorded() -> tuple[Program, Questions]:
            specs = list(map(Spec, shapes, dtypes))
            if self._answers:
                return record_answering(function, specs, inputs)
            return record(function, specs), Questions()

        key, programs = (key, *shapes, *dtypes), []
        if (questions := self._questions.get(key)) is None:
            program, questions = recorded()
            self._questions[key], programs = questions, [program]
        answers = questions.answers(inputs)
        self._is_asked |= bool(answers)

        def make() -> Program:
            if programs:
                return programs.pop()
            program, asked = recorded()
            assert asked.answers(inputs) == answers, "the questions depend on the answers"
            return program

        return self._bound((key, questions, answers), make), answers

    def _bound(self, key: Hashable, make: Callable[[], Program]) -> Plan:
        self._latest = None
        key = (key, backend_of(CPU).settings())
        plan = self.plans.get(key)
        while plan is None or not plan.bind(self._arenas_for(plan), self._constants):
            plan = self.plans[key] = self._affordable(make_plan(make(), self.options))
        self.plans.move_to_end(key)
        # A step's batches are full or not, in training or in evaluation.
        most = max(self._capacity, 4 * self._segments.most_per_call)
        if len(self.plans) > (MOST_PLANS if self._is_asked else most):
            self.plans.popitem(last=False)
        plan.refresh_constants()
        return plan

    def _affordable(self, plan: Plan) -> Plan:
        if plan.lowered.uses_gpu:
            return plan  # A GPU refuses at once what it cannot hold.
        held = len(self._arenas.get(CPU, ()))
        growth = max(plan.placement.nbytes - held, 0)
        # An optimizer's state is allocated by the first step.
        waiting = sum(
            Spec(storage.shape, storage.dtype).nbytes
            for storage in plan.lowered.outside
            if not storage.allocated
        )
        remedy = "use a smaller batch or a smaller model; model.summary() estimates the peak"
        require_room(growth + plan.constant_bytes + waiting, "a step of the model", remedy)
        return plan

    def _arenas_for(self, plan: Plan) -> Arenas:
        for device, nbytes in plan.placement.sizes.items():
            if device not in self._arenas or nbytes > self._arenas[device].nbytes:
                for other in self.plans.values():
                    other.unbind()
                # The old arena goes before the new one comes.
                self._arenas = {name: self._arenas[name] for name in self._arenas.keys() - {device}}
                self._arenas[device] = allocator(device).allocate_bytes(nbytes)
        return self._arenas

    def unlock(self) -> None:
        """A thread that held the lock during a fork does not exist in the child to release it."""
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy starts empty, since plans point at the original's weights."""
        return partial(Planner, answers=self._answers), (self.options,)


def _unlock_in_child() -> None:
    for planner in _planners:
        planner.unlock()


os.register_at_fork(after_in_child=_unlock_in_child)
