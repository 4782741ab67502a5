"""Records a function once, where it has promised to make the same op calls every time."""

import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from lamella.compiler.program import Call, Program, Value
from lamella.core.array import Array, Spec
from lamella.core.errors import RecordingError
from lamella.core.execute import perform, update
from lamella.core.op import Copy, Op
from lamella.core.recording import active_recorder, current_origin
from lamella.core.scoped import Scope
from lamella.core.storage import Storage
from lamella.primitives.movement import Reshape
from lamella.primitives.reduce import Broadcast

StepFunction = Callable[[Sequence[Array]], Sequence[Array]]


def record(
    function: StepFunction, specs: Sequence[Spec], recorder: "Recorder | None" = None
) -> Program:
    recorder = recorder or Recorder()
    arrays = [Array.zeros(*spec) for spec in specs]
    recorder.program.inputs = [recorder.define(array) for array in arrays]
    with Scope(active_recorder, recorder):
        recorder.program.results = [recorder.value(array) for array in function(arrays)]
    return recorder.program


class Recorder:
    """Needs only shapes, and runs nothing. `Trace` describes what a recorder is told."""

    replayed = promised = True

    def __init__(self) -> None:
        self.program = Program()
        self.blocks = itertools.count()
        self._values: dict[Storage, Value] = {}
        self._views: dict[tuple[Value, tuple[int, ...]], Value] = {}

    def define(self, array: Array, storage: Storage | None = None) -> Value:
        value = self._values[array.storage] = Value(array.storage.spec, storage)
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

    def call(self, op: Op, inputs: Sequence[Array | None], specs: Sequence[Spec]) -> list[Array]:
        outputs = [Array.zeros(*spec) for spec in specs]
        self._append(op, inputs, outputs, overwriting=False)
        return outputs

    def update(self, op: Op, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> None:
        self._append(op, inputs, outputs, overwriting=True)

    def assign(self, target: Array, source: Array) -> None:
        whole = Array(target.storage)
        if source.shape != target.shape:
            (source,) = perform(Broadcast(target.shape), [source])
        update(Copy(whole.dtype), [source.reshaped(whole.shape)], [whole])
        whole.storage.version += 1  # For a tape that has saved it.

    def fill(self, storage: Storage, value: float) -> None:
        self.assign(Array(storage), Array.scalar(value, storage.dtype))

    def feed(self, spec: Spec, source: Callable[[], Any]) -> Array:
        """An array that takes its values from `source()` before every run."""
        array = Array.zeros(*spec)
        self.program.feeds.append((self.define(array), source))
        return array

    def observe(self, action: str, *_: object, **__: object) -> NoReturn:
        raise RecordingError(
            f"cannot {action} while a step is being recorded, because a replay would not repeat "
            "it; set `plannable = False` on the layer that does this"
        )

    def call_python(self, name: str) -> None:
        self.observe(f"try {name} on values")

    def end(self) -> None:
        self.observe("watch a layer")

    def _append(
        self, op: Op, inputs: Sequence[Array | None], outputs: Sequence[Array], *, overwriting: bool
    ) -> None:
        read = [None if x is None else self.value(x) for x in inputs]
        written = [self.define(x, self._outside(x) if overwriting else None) for x in outputs]
        self.program.calls.append(Call(op, read, written, current_origin.get()))

    def _outside(self, array: Array) -> Storage | None:
        """Its storage, unless the program made it."""
        before = self._values.get(array.storage)
        return array.storage if before is None else before.storage
