"""One recording at fixed sizes, in which ops have given way to their expansions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import NoReturn

from lamella.compiler.program import Program, Value, upstream
from lamella.compiler.tracing import Recorder, StepFunction
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer
from lamella.core.errors import RecordingError
from lamella.core.execute import perform
from lamella.core.op import Op
from lamella.core.recording import active_recorder, current_origin
from lamella.core.scoped import Scope
from lamella.core.storage import Storage
from lamella.primitives.ranges import InRange
from lamella.primitives.transform import Guarded

#: `keeps(op, *input_specs)`: whether a call stays as it is, although it has an expansion.
Keeps = Callable[..., bool]


class UnrecordableError(RecordingError):
    """The layer at `path` does what no list of calls can do for all inputs."""

    def __init__(self, path: tuple[str, ...], reason: str) -> None:
        super().__init__(reason)
        self.path = path


class Recordings:
    """Records one function again and again."""

    def __init__(
        self, function: StepFunction, keeps: Keeps, *, for_one_sample: bool = False
    ) -> None:
        self._function, self._keeps, self.for_one_sample = function, keeps, for_one_sample
        self._computed: set[Storage] = set()

    def at(self, specs: Sequence[Spec]) -> Program:
        """Only the calls that the results need."""
        recorder = _Expanding(self._keeps, self.for_one_sample)
        program, arrays = recorder.program, [Array.zeros(*spec) for spec in specs]
        program.inputs = [recorder.define(array) for array in arrays]
        with Scope(active_recorder, recorder):
            program.results = [recorder.value(array) for array in self._function(arrays)]
        changing = {value.storage for call in program.calls for value in call.outputs}
        made, fed = program.producers(), {value for value, _ in program.feeds}
        needed = upstream(program.results, made)
        program.calls = [call for call in program.calls if call in needed]
        for call in program.calls:
            outside = [x.storage for x in call.reads if x.storage is not None and x not in made]
            if not (changing.isdisjoint(outside) and self._computed.isdisjoint(outside)):
                raise UnrecordableError(call.origin.path, "it carries a state from call to call")
            if not fed.isdisjoint(call.reads):
                raise UnrecordableError(call.origin.path, "it draws random numbers in inference")
        self._computed |= recorder.computed
        return program


def stored(value: Value) -> Buffer:
    """The content of a value from outside the program."""
    assert value.storage is not None
    return Array(value.storage).read()


@dataclass
class Runnable:
    """A program at fixed sizes, and the content of those of its values that have no storage."""

    program: Program
    constants: Mapping[Value, Buffer]

    def run(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        known = [*self.constants.items(), *zip(self.program.inputs, inputs, strict=True)]
        arrays = {value: Array.wrapping(content, content.dtype) for value, content in known}
        last_readers = {value: call for call in self.program.calls for value in call.reads}

        def array(value: Value) -> Array:
            return Array(value.storage) if value.storage and value not in arrays else arrays[value]

        for call in self.program.calls:
            results = perform(call.op, [None if x is None else array(x) for x in call.inputs])
            arrays.update(zip(call.outputs, results, strict=True))
            for value in {*call.reads} - {*self.program.results}:
                if last_readers[value] is call:
                    arrays.pop(value, None)
        return [array(value).read() for value in self.program.results]


class _Expanding(Recorder):
    for_any_size = True

    def __init__(self, keeps: Keeps, for_one_sample: bool) -> None:
        super().__init__()
        self._keeps, self.for_one_sample = keeps, for_one_sample
        #: The placeholders that it has handed out.
        self.computed: set[Storage] = set()

    def define(self, array: Array, storage: Storage | None = None) -> Value:
        if storage is None:
            self.computed.add(array.storage)
        return super().define(array, storage)

    def call(self, op: Op, inputs: Sequence[Array | None], specs: Sequence[Spec]) -> list[Array]:
        if isinstance(op, Guarded | InRange) and inputs[-1] is not None:  # They only check.
            return [inputs[-1]]
        if type(op).expand is Op.expand or self._keeps(op, *[x and x.spec for x in inputs]):
            return super().call(op, inputs, specs)
        results = list(op.expand(*inputs))
        return results + [Array.zeros(*spec) for spec in specs[len(results) :]]

    def observe(self, action: str, *_: object, **__: object) -> NoReturn:
        raise UnrecordableError(
            current_origin.get().path,
            f"it needs to {action}, but a file holds only calls of ops; compute with Variables and "
            "`ops`, not with NumPy, and choose by ops.where, not by `if`",
        )
