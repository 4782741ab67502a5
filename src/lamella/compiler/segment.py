"""The calls that a function has made since it last needed a value, in a form that compares fast.

A segment names no array. Values have numbers, and a run is given the *sources*: the arrays that
were there before it. So two steps that do the same to different data have equal segments.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from lamella.compiler.passes.order import checks_values
from lamella.compiler.program import Call, Program, Value
from lamella.core.array import Array, Spec
from lamella.core.execute import call_all, update
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin, on_behalf_of, unrecorded
from lamella.core.storage import Storage

#: The arrays of one run, by the number of each source.
Sources = Mapping[int, Storage]


class Entry(NamedTuple):
    op: Op
    inputs: tuple[int | None, ...]
    outputs: range
    origin: Origin
    #: The sources that it overwrites with its outputs, if it does.
    homes: tuple[int, ...] = ()


@dataclass(eq=False)
class Segment:
    entries: list[Entry]
    #: That of each value.
    specs: list[Spec]
    sources: tuple[int, ...]
    results: tuple[int, ...]
    #: The sources that some entry overwrites.
    written: Collection[int]
    #: What the function was told about its data, on which the shapes may depend.
    answers: tuple[int | None, ...] = ()

    def outline(self) -> tuple[object, ...]:
        """Segments are equal if their outlines and their entries are."""
        return (
            len(self.entries),
            self.results,
            self.sources,
            *map(self.specs.__getitem__, self.sources),
        )

    def program(self, state: Sources) -> Program:
        """The sources that are not in `state` become its inputs."""
        values = [Value(spec, state.get(number)) for number, spec in enumerate(self.specs)]
        calls = []
        for op, inputs, outputs, origin, homes in self.entries:
            for number, home in zip(outputs, homes, strict=False):
                values[number].storage = state[home]
            reads = [None if number is None else values[number] for number in inputs]
            calls.append(Call(op, reads, [values[number] for number in outputs], origin))
        given = [values[number] for number in self.sources if number not in state]
        return _cast_on_loading(Program(given, [], calls, [values[n] for n in self.results]))

    def evaluate(self, sources: Sources) -> list[Array]:
        """The results, computed call by call without a plan."""
        arrays = {number: Array(storage) for number, storage in sources.items()}
        run_entries(needed(self.entries, self.results), arrays, self.results)
        return [arrays[number] for number in self.results]


def _cast_on_loading(program: Program) -> Program:
    """An input that is only converted, as float64 data is, comes in its new type."""
    readers, casts = program.consumers(), set()
    for slot, value in enumerate(program.inputs):
        if len(readers[value]) != 1:
            continue
        (cast,) = readers[value]
        if not isinstance(cast.op, Copy) or cast.writes_state:
            continue
        if cast.op.dtype.kind == "f" and cast.outputs[0] not in program.results:
            program.inputs[slot] = cast.outputs[0]
            casts.add(cast)
    return replace(program, calls=[call for call in program.calls if call not in casts])


def needed(entries: Sequence[Entry], results: Iterable[int]) -> list[Entry]:
    """Those that write or check, and those that they or the results come from."""
    wanted: set[int | None] = set(results)
    kept = []
    for entry in reversed(entries):
        must_run = entry.homes or entry.op.has_effects or checks_values(entry.op, entry.origin)
        if must_run or not wanted.isdisjoint(entry.outputs):
            wanted.update(entry.inputs)
            kept.append(entry)
    return kept[::-1]


def leading_to(entries: Sequence[Entry], value: int) -> tuple[list[Entry], set[int]]:
    """Those that a value comes from, and all the values on the way."""
    wanted, kept = {value}, []
    for entry in reversed(entries):
        if not wanted.isdisjoint(entry.outputs):
            wanted.update(number for number in entry.inputs if number is not None)
            kept.append(entry)
    return kept[::-1], wanted


def run_entries(entries: Sequence[Entry], arrays: dict[int, Array], keep: Collection[int]) -> None:
    """Adds their outputs to `arrays`, and drops each value after its last use, but for `keep`."""
    last_use = {number: entry for entry in entries for number in (*entry.inputs, *entry.homes)}
    for number in keep:
        last_use.pop(number, None)
    with unrecorded():
        for entry in entries:
            inputs = [None if number is None else arrays[number] for number in entry.inputs]
            outputs = [arrays[number] for number in entry.homes]
            with on_behalf_of(entry.origin._replace(before_update=None)):
                if outputs:
                    update(entry.op, inputs, outputs)
                else:
                    outputs = call_all(entry.op, *inputs)
            arrays.update(zip(entry.outputs, outputs, strict=True))
            for read in entry.inputs:
                if read is not None and last_use.get(read) is entry:
                    arrays.pop(read, None)
