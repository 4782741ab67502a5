"""Runs a function on placeholders and keeps the op calls that it makes."""

from collections.abc import Callable, Sequence
from typing import Any

from lamella.compiler.program import Call, Program, Value
from lamella.core.array import Array, Spec
from lamella.core.op import Op
from lamella.core.recording import active_recorder, current_origin
from lamella.core.scoped import Scope
from lamella.core.storage import Storage
from lamella.primitives.movement import Reshape

StepFunction = Callable[[Sequence[Array]], Sequence[Array]]


def record(function: StepFunction, specs: Sequence[Spec]) -> Program:
    recorder = Recorder()
    arrays = [Array.zeros(*spec) for spec in specs]
    recorder.program.inputs = [recorder.define(array) for array in arrays]
    with Scope(active_recorder, recorder):
        recorder.program.results = [recorder.value(array) for array in function(arrays)]
    return recorder.program


class Recorder:
    def __init__(self) -> None:
        self.program = Program()
        self._values: dict[Storage, Value] = {}
        self._views: dict[tuple[Value, tuple[int, ...]], Value] = {}

    def define(self, array: Array, storage: Storage | None = None) -> Value:
        value = self._values[array.storage] = Value(Spec(array.storage.shape, array.dtype), storage)
        return value

    def value(self, array: Array) -> Value:
        """The current value of an array. One that the program did not make comes from outside."""
        whole = self._values.get(array.storage) or self.define(array, array.storage)
        if array.shape == whole.spec.shape:
            return whole
        if (whole, array.shape) not in self._views:
            view = Call.new(Reshape(array.shape), [whole], current_origin.get())
            self.program.calls.append(view)
            self._views[whole, array.shape] = view.outputs[0]
        return self._views[whole, array.shape]

    def call(
        self,
        op: Op,
        inputs: Sequence[Array | None],
        outputs: Sequence[Array],
        *,
        overwriting: bool = False,
    ) -> None:
        """Notes a call, whose outputs are new arrays unless it is `overwriting` existing ones."""
        read = [None if array is None else self.value(array) for array in inputs]
        written = [self.define(x, self._outside(x) if overwriting else None) for x in outputs]
        self.program.calls.append(Call(op, read, written, current_origin.get()))

    def feed(self, array: Array, source: Callable[[], Any]) -> None:
        """Notes that `array` takes its values from `source()` before every run."""
        self.program.feeds.append((self.define(array), source))

    def _outside(self, array: Array) -> Storage | None:
        """Its storage, unless the program made it."""
        before = self._values.get(array.storage)
        return array.storage if before is None else before.storage
