"""Calls a function to see which kernels it runs, and then undoes what it did to arrays."""

from collections.abc import Callable, Sequence
from typing import Any

from lamella.compiler.explain import StepReport, explain
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner
from lamella.compiler.segment import Segment, Sources
from lamella.compiler.trace import Trace
from lamella.core import random
from lamella.core.array import Array
from lamella.core.dtypes import Buffer
from lamella.core.storage import Storage
from lamella.core.tables import table

_HEADINGS = ("phase", "layer", "ops", "result", "kernel")


def kernel_table(function: Callable[[], object], options: PlanOptions, *, promised: bool) -> str:
    rehearsal, keys = _Rehearsal(options, promised), random.state()
    try:
        with rehearsal:
            result = function()  # Only what is still held is computed.
        del result
    finally:
        rehearsal.undo()
        random.load_state(keys)
    kernels = sum(1 for row in rehearsal.rows if row[-1])
    plans = f"{rehearsal.plans} plan{'' if rehearsal.plans == 1 else 's'}"
    return f"{table(_HEADINGS, rehearsal.rows, right=())}\n{kernels} kernels in {plans}"


class _Rehearsal(Trace):
    def __init__(self, options: PlanOptions, promised: bool) -> None:
        self._planner = Planner(options)
        super().__init__(self._planner.run_segment, promised=promised)
        self.rows: list[Sequence[str]] = []
        self.plans = 0
        self._arrays: dict[Storage, tuple[Buffer | None, int]] = {}
        self._attributes: list[tuple[object, str, Any]] = []

    def undo(self) -> None:
        for storage, (values, version) in self._arrays.items():
            storage.fill(0) if values is None else Array(storage).assign(values)
            storage.version = version
        for owner, name, value in reversed(self._attributes):
            setattr(owner, name, value)

    def counts(self, owner: object, name: str) -> None:
        self._attributes.append((owner, name, getattr(owner, name)))

    def observe(
        self, action: str, storage: Storage | None = None, *, writing: bool = False
    ) -> None:
        super().observe(action, storage, writing=writing)
        if writing and storage:
            self._back_up(storage)

    def call_python(self, name: str) -> None:
        self._run_segment()
        self.rows.append(("", "", name, "", "numpy"))

    def settle(self) -> None:
        before = self.plans
        super().settle()
        if self.plans > before:
            self.rows.append(("", "", "(Python needs the values here)", "", ""))

    def end(self) -> None:
        self.settle()  # It goes on tracing, or later writes could not be undone.

    def _note_write(self, storage: Storage) -> None:
        self._back_up(storage)
        super()._note_write(storage)

    def _back_up(self, storage: Storage) -> None:
        if storage not in self._arrays:
            values = None if storage.untouched else storage.home().copy()
            self._arrays[storage] = values, storage.version

    def _results_of(self, segment: Segment, sources: Sources) -> Sequence[Buffer]:
        planner = Planner(self._planner.options)  # A new one plans whatever it is given.
        results = planner.run_segment(segment, sources, self.first_serial)
        for plan in planner.plans.values():
            self.plans += 1
            self.rows += [("once", *_row(step)[1:]) for step in explain(plan, constant=True)]
            self.rows += map(_row, explain(plan))
        return results


def _row(report: StepReport) -> Sequence[str]:
    ops = ", ".join(dict.fromkeys(name for name, _ in report.parts))
    shape = "x".join(map(str, report.shape)) or "scalar"
    return report.origin.phase, ".".join(report.origin.path), ops, shape, report.algorithm
