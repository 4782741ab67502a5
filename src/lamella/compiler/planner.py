"""A bounded cache of plans that share one arena on each device."""

import os
import threading
import weakref
from collections import OrderedDict
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from lamella.compiler.lowering import lower
from lamella.compiler.passes import PlanOptions, optimize
from lamella.compiler.plan import Arenas, Plan
from lamella.compiler.program import Program
from lamella.compiler.tracing import StepFunction, record
from lamella.core.array import Array, Spec
from lamella.core.changes import ChangeToken
from lamella.core.devices import CPU, allocator, backend_of
from lamella.core.dtypes import Buffer, DType
from lamella.core.memory import require_room

CAPACITY = 16

#: A description of a call, and a token on all else that was checked for it, such as the layers.
Shortcut = tuple[Hashable, ChangeToken]

_planners: "weakref.WeakSet[Planner]" = weakref.WeakSet()


def make_plan(program: Program, options: PlanOptions) -> Plan:
    """The whole compiler: the passes, the choice of kernels, and the placing of memory."""
    return Plan(lower(optimize(program, options)), options)


class Planner:
    """Runs step functions on NumPy arrays, recording each once per key and input shape."""

    def __init__(self, options: PlanOptions | None = None) -> None:
        self.options = options or PlanOptions()
        self.plans: OrderedDict[Hashable, Plan] = OrderedDict()
        self._arenas: dict[str, Buffer] = {}
        self._latest: tuple[Hashable, ChangeToken, Plan] | None = None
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

        `key` stands for everything else that decides which calls the function makes. With None,
        it is not recorded but run eagerly. `prefetch` is the first inputs of the next run.
        """
        if key is None:
            arrays = [Array.wrapping(*pair) for pair in zip(inputs, dtypes, strict=True)]
            return [result.read().copy() for result in function(arrays)]
        with self._lock:
            plan = self.prepare(key, function, inputs, dtypes)
            if shortcut and not plan.written:
                self._latest = (*shortcut, plan)
            return plan.run(inputs, prefetch)

    def run_program(
        self, key: Hashable, program: Program, inputs: Sequence[Buffer]
    ) -> list[Buffer]:
        """The results of a program that another pass makes."""
        with self._lock:
            return self._bound(key, lambda: program).run(inputs)

    def repeat(self, call: Hashable, values: Buffer) -> list[Buffer] | None:
        """Runs the latest plan again, if it was for an equal call and nothing has changed since."""
        with self._lock:
            if self._latest is None:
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
        shapes = [values.shape for values in inputs]
        return self._bound(
            (key, *shapes, *dtypes), lambda: record(function, list(map(Spec, shapes, dtypes)))
        )

    def _bound(self, key: Hashable, make: Callable[[], Program]) -> Plan:
        self._latest = None
        key = (key, backend_of(CPU).settings())
        plan = self.plans.get(key)
        while plan is None or not plan.bind(self._arenas_for(plan)):
            plan = self.plans[key] = self._affordable(make_plan(make(), self.options))
        self.plans.move_to_end(key)
        if len(self.plans) > CAPACITY:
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
        return Planner, (self.options,)


def _unlock_in_child() -> None:
    for planner in _planners:
        planner.unlock()


os.register_at_fork(after_in_child=_unlock_in_child)
