"""Runs a function's Python at every call, but puts its op calls off until a value is needed.

The calls so far then form a segment, which a runner computes, most often with the plan that an
equal segment had. Nothing can go stale, since the Python has really run: its numbers and arrays are
the segment's sources, and whatever else it decided is in the list of calls.
"""

import itertools
import threading
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from lamella.compiler.interrupts import uninterrupted
from lamella.compiler.leftovers import Leftovers
from lamella.compiler.segment import Entry, Segment, Sources, leading_to, run_entries
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import RecordingError
from lamella.core.execute import copy_into
from lamella.core.layout import Layout, allocate
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin, active_recorder, current_origin, unrecorded
from lamella.core.storage import Storage, serial_numbers
from lamella.primitives.elementwise import Add
from lamella.primitives.movement import Reshape
from lamella.primitives.reduce import Broadcast

#: Computes a segment's results. It is also told the first serial number of this call's own arrays.
Runner = Callable[[Segment, Sources, int], Sequence[Buffer]]
#: At a read, the calls that follow go into another segment, or run at once, or it is an error.
OnRead = Literal["cut", "end", "refuse"]

_FILLED = -1
_FAILED = "the compiled step that was to compute this value has failed; replace it with a new one"


class Outcome(NamedTuple):
    """What becomes of the arrays when a segment has run."""

    #: The arrays that take over its results, in their order.
    heirs: list[Storage]
    fills: list[tuple[Storage, float]]

    def deliver(self, results: Sequence[Buffer]) -> None:
        for storage, buffer in zip(self.heirs, results, strict=True):
            storage.adopt(buffer)
        for storage, value in self.fills:
            storage.pending = None
            storage.fill(value)


class Trace:
    """The active recorder within its `with` block, at whose end all calls have run.

    An array that waits for it has it as `pending`, and has the `number` of its value.
    """

    #: Whether later steps will repeat the calls without the Python that made them.
    replayed = False

    def __init__(
        self,
        runner: Runner,
        on_read: OnRead = "cut",
        *,
        promised: bool = False,
        layouts: Mapping[Spec, Layout] | None = None,
    ) -> None:
        """`layouts` are those in which plans have wanted their large inputs."""
        self._runner, self._on_read, self._layouts = runner, on_read, layouts or {}
        #: Whether the Python is known to keep away from the arrays and the state that ops use.
        self.promised = promised
        self.first_serial = next(serial_numbers)
        self.blocks = itertools.count()
        self._lock = threading.RLock()
        self._begin_segment()

    def _begin_segment(self) -> None:
        self._entries: list[Entry] = []
        self._specs: list[Spec] = []
        self._sources: dict[Storage, int] = {}
        self._views: dict[tuple[int, Shape], int] = {}
        #: The values that lie in the memory of a source, which a later call may overwrite.
        self._volatile: set[int] = set()
        #: For each source that a call overwrites, the value that it holds now.
        self._held: dict[int, int] = {}
        self._placeholders: list[weakref.ref[Storage]] = []
        self._expendable: list[weakref.ref[Storage]] = []
        #: The older arrays that it overwrites: whether each was zeroed, and on whose behalf.
        self._writes: dict[Storage, tuple[bool, Origin]] = {}
        self._fills: dict[Storage, float] = {}
        #: The lent arrays whose new values are stored only at the segment's end.
        self._unstored: set[Storage] = set()
        self._snapshots: dict[Storage, Storage] = {}
        self._counters: list[tuple[object, str, Any]] = []
        self._exposed = False
        #: By the number of the value that was asked about, and the rule.
        self._answers: dict[tuple[int, object], int | None] = {}

    def __enter__(self) -> "Trace":
        self._token = active_recorder.set(self)
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        active_recorder.reset(self._token)
        if failure and self._on_read == "refuse":
            self._abandon()  # Other ranks may not have come this far.
        else:
            self._run_segment()  # What came before an exception has happened in plain code too.

    # What the executor and the arrays tell a recorder.

    def call(self, op: Op, inputs: Sequence[Array | None], specs: Sequence[Spec]) -> list[Array]:
        if self._unstored:
            self._refuse_overlap(inputs)
        numbers = self._append(op, tuple(map(self._value, inputs)), specs)
        if len(numbers) == 1:  # The usual case, for which a comprehension is slow.
            return [Array(self._placeholder(numbers[0], self._placeholders))]
        return [Array(self._placeholder(number, self._placeholders)) for number in numbers]

    def update(self, op: Op, inputs: Sequence[Array | None], outputs: Sequence[Array]) -> None:
        self._refuse_overlap([*inputs, *outputs])
        storages = [array.storage for array in outputs]
        if type(op) in (Copy, Add):
            self._rebind(op, inputs, storages[0])
        else:
            self._overwrite(op, inputs, storages)
        if self._exposed and current_origin.get().phase != "update":
            self.settle()

    def assign(self, target: Array, source: Array) -> None:
        self._refuse_overlap([target, source])
        if source.shape != target.shape:
            source = self.call(
                Broadcast(target.shape), [source], [Spec(target.shape, source.dtype)]
            )[0]
        self._rebind(Copy(target.dtype), [source.reshaped(target.storage.shape)], target.storage)
        self.end_of_updates()

    def fill(self, storage: Storage, value: float) -> None:
        self._refuse_overlap([Array(storage)])
        self._bind(storage, _FILLED)
        self._put_off(storage)
        self._fills[storage], storage.zeroed = value, value == 0
        self.end_of_updates()

    def feed(self, spec: Spec, source: Callable[[], Any]) -> Array:
        with unrecorded():
            return Array.owning(np.array(source(), spec.dtype).reshape(spec.shape))

    def observe(
        self, action: str, storage: Storage | None = None, *, writing: bool = False
    ) -> None:
        """The Python is about to get at the elements of an array."""
        if self._on_read == "refuse":
            raise RecordingError(f"cannot {action}")
        if self._on_read == "end":
            self.end()
        elif writing:
            self.settle()

    def end(self) -> None:
        """Runs the calls so far, and lets the rest of the function run eagerly."""
        self.settle()
        active_recorder.set(None)

    def call_python(self, name: str) -> None:
        """The user's own NumPy code is about to compute a result from values."""
        if self._on_read == "refuse":
            raise RecordingError(f"cannot try {name} on values")
        self._run_segment()

    def ask(self, array: Array, rule: Callable[[Buffer], int]) -> int | None:
        """See `questions.ask`. The segment goes on: what leads to the array is run on the side."""
        if self.promised:
            return None
        number = self._value(array)
        if (question := (number, rule)) not in self._answers:
            sources = {n: storage for storage, n in self._sources.items()}
            entries, wanted = leading_to(self._entries, number)
            given = {n: Array(sources[n]) for n in wanted & sources.keys()}
            self._answers[question] = None
            free = all(not entry.homes and self._is_free(entry) for entry in entries)
            if free and not any(x.storage.pending for x in given.values()):
                run_entries(entries, given, [number])
                with unrecorded():
                    self._answers[question] = rule(given[number].read())
        return self._answers[question]

    def _is_free(self, entry: Entry) -> bool:
        specs = (None if number is None else self._specs[number] for number in entry.inputs)
        return not (entry.op.has_effects or entry.op.flops(*specs))

    def bypassed(self) -> None:
        """An array is about to be made from the values of others, by no call that is recorded."""

    def asks_if_zeroed(self, storage: Storage) -> None:
        """The answer decides which calls follow."""

    def end_of_updates(self) -> None:
        """A write to memory that NumPy shares must be there before the user's code goes on."""
        if self._exposed:
            self.settle()

    def counts(self, owner: object, name: str) -> None:
        """This attribute is about to count calls that have yet to run, and may fail."""
        self._counters.append((owner, name, getattr(owner, name)))

    def frozen(self, array: Array) -> Array:
        """An array on lent memory, as the call that has just taken it will see it."""
        storage = array.storage
        copy = None if storage.pending is self else self._snapshots.get(storage)
        return Array(copy or self._stable(storage), array.shape)

    def expendable(self, array: Array) -> Array:
        """A twin of a placeholder that does not make its value a result. See `Leftovers`."""
        storage = array.storage
        if storage.pending is not self or storage in self._writes or storage.number == _FILLED:
            return array
        twin = self._placeholder(storage.number, self._expendable)
        twin.version = storage.version
        return Array(twin, array.shape)

    def settle(self) -> None:
        """Runs the calls so far, since a value is needed."""
        if self._on_read == "refuse":
            raise RecordingError("cannot read a value")
        self._run_segment()

    # Numbering the values.

    def _append(
        self, op: Op, inputs: Sequence[int | None], specs: Sequence[Spec], homes: Shape = ()
    ) -> range:
        first = len(self._specs)
        self._specs += specs
        numbers = range(first, len(self._specs))
        fields = op, tuple(inputs), numbers, current_origin.get(), homes
        self._entries.append(tuple.__new__(Entry, fields))  # Entry(...) takes three times as long.
        return numbers

    def _placeholder(self, number: int, kind: list["weakref.ref[Storage]"]) -> Storage:
        storage = Storage(*self._specs[number])
        storage.pending, storage.number, storage.zeroed = self, number, False
        kind.append(weakref.ref(storage))
        return storage

    def _value(self, array: Array | None) -> Any:
        """Its number. An absent input has none."""
        if array is None:
            return None
        storage = array.storage
        if storage.pending is not self:
            number = self._source(self._stable(storage) if storage.lent else storage)
        elif (number := storage.number) == _FILLED:
            number = self._filled(storage)
        return number if array.shape == storage.shape else self._view(number, array.shape)

    def _source(self, storage: Storage) -> int:
        number = self._sources.get(storage)
        if number is None:
            if storage.pending is not None and storage.pending is not self:
                storage.pending.settle()
            number = self._sources[storage] = len(self._specs)
            self._specs.append(storage.spec)
            self._volatile.add(number)
        return number

    def _view(self, number: int, shape: Shape) -> int:
        if (number, shape) not in self._views:
            (view,) = self._append(
                Reshape(shape), [number], [Spec(shape, self._specs[number].dtype)]
            )
            self._views[number, shape] = view
            if number in self._volatile:
                self._volatile.add(view)
        return self._views[number, shape]

    def _filled(self, storage: Storage) -> int:
        value = self._value(Array.scalar(self._fills.pop(storage), storage.dtype))
        (storage.number,) = self._append(Broadcast(storage.shape), [value], [storage.spec])
        return storage.number

    def _is_shared(self, storage: Storage, *, writing: bool = False) -> bool:
        """Whether the Python could use its memory behind our back."""
        trusted = self.promised and storage.serial < self.first_serial
        if self._on_read == "refuse":  # On ranks nothing was promised, but no write can be early.
            trusted = writing
        return storage.lent and not storage.reclaim() and not trusted

    def _stable(self, storage: Storage) -> Storage:
        """The storage or, if NumPy could change it before the calls run, a copy."""
        if storage.pending is self or not self._is_shared(storage):
            return storage
        values, copy = storage.home(), self._snapshots.get(storage)
        if copy is None or not _same_bits(copy.home(), values):
            copy = Storage(storage.shape, storage.dtype, self._copy_of(values))
            self._snapshots[storage] = copy
        return copy

    def _copy_of(self, values: Buffer) -> Buffer:
        """In the layout that lets a plan read it where it lies, so a batch is copied only once."""
        layout = self._layouts.get(Spec(values.shape, values.dtype))
        if layout is None:
            return values.copy("K")
        copy = allocate(values.shape, values.dtype, layout)
        copy_into(copy, values)
        return copy

    # Writes.

    def _rebind(self, op: Op, inputs: Sequence[Array | None], storage: Storage) -> None:
        """Only the last such value is stored, so a gradient that is used and zeroed never is."""
        numbers = list(map(self._value, inputs))
        number, spec = numbers[0], storage.spec
        if type(op) is not Copy or self._specs[number] != spec or number in self._volatile:
            (number,) = self._append(op, numbers, [spec])
        self._bind(storage, number)
        self._put_off(storage)

    def _put_off(self, storage: Storage) -> None:
        if storage.lent and not self._exposed:
            self._unstored.add(storage)

    def _refuse_overlap(self, arrays: Sequence[Array | None]) -> None:
        """Another array on the same memory would not see a write that was put off."""
        storages = [array.storage for array in arrays if array and array.storage.lent]
        if any(x is not y and x.overlaps(y) for x in storages for y in self._unstored):
            raise RecordingError(
                "cannot write to a Variable and then use another that shares its memory; give "
                "each an array of its own, or compile without static=True"
            )

    def _overwrite(self, op: Op, inputs: Sequence[Array | None], storages: list[Storage]) -> None:
        for storage in storages:
            if storage.pending is self and storage not in self._writes:
                self.settle()  # A placeholder has no memory to work in.
        homes = tuple(map(self._source, storages))
        held = dict(zip(storages, map(self._stored, storages, homes), strict=True))
        reads = [held[x.storage] if x and x.storage in held else self._value(x) for x in inputs]
        numbers = self._append(op, reads, list(map(self._specs.__getitem__, homes)), homes)
        self._volatile.update(numbers)
        self._held.update(zip(homes, numbers, strict=True))
        for storage, number in zip(storages, numbers, strict=True):
            self._bind(storage, number)

    def _stored(self, storage: Storage, home: int) -> int:
        """Its value, once that is in its own memory."""
        if storage.pending is self and storage.number != self._held.get(home):
            value = self._value(Array(storage))
            (self._held[home],) = self._append(
                Copy(storage.dtype), [value], [self._specs[home]], (home,)
            )
        return self._held.get(home, home)

    def _bind(self, storage: Storage, number: int) -> None:
        if storage.pending is not self:
            if storage.pending is not None:
                storage.settle()
            self._note_write(storage)
            self._exposed |= storage.lent and self._is_shared(storage, writing=True)
        elif storage.number == _FILLED:
            del self._fills[storage]
        storage.pending, storage.number, storage.zeroed = self, number, False
        storage.version += 1

    def _note_write(self, storage: Storage) -> None:
        self._writes[storage] = storage.zeroed, current_origin.get()

    # Running a segment.

    def _run_segment(self) -> None:
        with self._lock, unrecorded():
            if self._writes:
                uninterrupted(self._finish_segment)
            elif self._entries:
                self._finish_segment()

    def _finish_segment(self) -> None:
        try:
            self._compute(*self._close_segment())
        except BaseException:
            self._abandon()
            raise
        self._begin_segment()

    def _close_segment(self) -> tuple[Segment, Sources, Outcome]:
        fills = list(self._fills.items())
        heirs = [each for each in _alive(self._placeholders) if each.number != _FILLED]
        for storage, (zeroed, origin) in self._writes.items():
            home = self._sources.get(storage)
            if storage.number == _FILLED or storage.number == self._held.get(home):  # type: ignore[arg-type]
                continue
            # Memory that no plan is bound to is replaced, which saves a copy.
            unbound = zeroed or storage.transient or storage.serial > self.first_serial
            if unbound and home not in self._held and not (storage.lent or storage.on_gpu):
                heirs.append(storage)
            else:
                self._stored(storage, self._source(storage))
                self._entries[-1] = self._entries[-1]._replace(origin=origin)
        results: dict[int, None] = {}
        for storage in heirs:
            number = storage.number
            if number in results:  # Each gets memory of its own.
                (number,) = self._append(Copy(storage.dtype), [number], [self._specs[number]])
            results[number] = None
        sources = {number: storage for storage, number in self._sources.items()}
        segment = Segment(self._entries, self._specs, tuple(sources), tuple(results), self._held)
        segment.answers = tuple(self._answers.values())
        return segment, sources, Outcome(heirs, fills)

    def _compute(self, segment: Segment, sources: Sources, outcome: Outcome) -> None:
        # Tapes have noted these versions, which the run is about to raise again.
        versions = [(storage, storage.version) for storage in self._writes]
        for storage in self._writes:
            storage.pending = None
        results = self._results_of(segment, sources) if segment.entries else []
        outcome.deliver(results)
        for storage, version in versions:
            storage.version = version
        if twins := _alive(self._expendable):
            replaced = {*outcome.heirs, *self._fills}
            kept = {number: each for number, each in sources.items() if each not in replaced}
            leftovers = Leftovers(segment, kept, self._expendable)
            for storage in twins:
                storage.pending = leftovers

    def _results_of(self, segment: Segment, sources: Sources) -> Sequence[Buffer]:
        return self._runner(segment, sources, self.first_serial)

    def _abandon(self) -> None:
        for storage in _alive(self._placeholders + self._expendable):
            storage.pending, storage.evicted = None, _FAILED
        for storage, (zeroed, _) in self._writes.items():
            storage.pending, storage.zeroed = None, zeroed and not storage.allocated
        for owner, name, value in reversed(self._counters):
            setattr(owner, name, value)
        self._begin_segment()


def _alive(references: Sequence["weakref.ref[Storage]"]) -> list[Storage]:
    return [storage for reference in references if (storage := reference()) is not None]


def _same_bits(first: Buffer, second: Buffer) -> bool:
    bits = f"u{first.itemsize}"
    return np.array_equal(first.view(bits), second.view(bits))
