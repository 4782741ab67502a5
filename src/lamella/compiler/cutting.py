"""Records a function and its gradient as one program, optimises that, and cuts it in two."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lamella.autograd.gradients import gradients
from lamella.autograd.variable import Variable
from lamella.compiler.passes import PlanOptions, optimize
from lamella.compiler.passes.maps.members import bases
from lamella.compiler.passes.order import checks_values, prune
from lamella.compiler.program import Call, Program, Value, upstream
from lamella.compiler.tracing import Recorder
from lamella.compiler.views import VIEWS
from lamella.core.array import Array, Spec
from lamella.core.errors import RecordingError, StateError
from lamella.core.execute import call_all
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin, active_recorder, on_behalf_of
from lamella.core.scoped import Scope
from lamella.primitives.elementwise import Add

Function = Callable[[list[Variable]], Sequence[Variable]]


class _Marker(Op):
    """No pass knows what it does, so none fuses across it. It is gone before lowering."""

    def compute(self, *_: Any) -> None:
        raise StateError(f"{self.name} only marks a place in a program")


@dataclass(frozen=True)
class Boundary(_Marker):
    """Reads all that the forward half gives, and makes the seeds: the gradients of the outputs.

    A pass could move work across it only by making a cycle.
    """

    seeds: tuple[Spec, ...]

    def infer(self, *_: Spec) -> Sequence[Spec]:
        return self.seeds


@dataclass(frozen=True)
class Term(_Marker):
    """A gradient that is about to meet those of other seeds. If its own are absent, it is zero.

    To run on seeds of zero instead would waste time, and make NaN of an infinite slope.
    """

    #: A bit for each seed that it comes from.
    seeds: int


@dataclass
class Cut:
    #: Its results are the outputs, and then the new values of the `written` inputs.
    forward: Program
    written: list[int]
    #: The outputs that have a seed, and the inputs that have a gradient.
    differentiable: list[int]
    reached: list[int]
    #: Its inputs are the seeds, and its results the gradients.
    backward: Program
    #: For each gradient, a bit for each seed that it comes from.
    sources: list[int]
    #: The values of the forward half that the backward half reads.
    saved: list[Value]
    #: The inputs and outputs that the gradient rules read, whatever the passes made of that.
    declared: set[Value]


def cut(
    function: Function, specs: Sequence[Spec], wanted: Sequence[bool], options: PlanOptions
) -> Cut:
    """`wanted` says of each input whether it needs a gradient."""
    recorder = Recorder()
    program, arrays = recorder.program, [Array.zeros(*spec) for spec in specs]
    program.inputs = [recorder.define(array) for array in arrays]
    leaves = [Variable(array, flag) for array, flag in zip(arrays, wanted, strict=True)]
    with Scope(active_recorder, recorder):
        outputs = function(leaves)
        written = [n for n, x in enumerate(arrays) if recorder.value(x) is not program.inputs[n]]
        given = [*(y.data for y in outputs), *(arrays[n] for n in written)]
        program.results = list(map(recorder.value, given))
        differentiable = [n for n, y in enumerate(outputs) if y.requires_grad]
        seeds = call_all(Boundary(tuple(given[n].spec for n in differentiable)), *given)
        with on_behalf_of(Origin(phase="backward")):
            starts = zip((outputs[n] for n in differentiable), seeds, strict=True)
            found = gradients(starts, None)
            reached = [n for n, x in enumerate(leaves) if wanted[n] and x.grad.storage in found]
            program.results += [recorder.value(found[leaves[n].grad.storage]) for n in reached]
        seed_values = list(map(recorder.value, seeds))
    if any(call.writes_state or call.op.has_effects for call in program.calls):
        raise RecordingError("the function has an effect beyond its inputs and outputs")

    count = len(given)
    assigned = set(program.results[len(outputs) : count])
    program = _without_copies(prune(program), set(seed_values), assigned)
    declared = _declared(program, count)
    program, sources = _with_terms(program, seed_values)
    program = optimize(program, options)
    checks = [call for call in program.calls if checks_values(call.op, call.origin)]
    needed = [*program.results[:count], *(y for call in checks for y in call.outputs)]
    early = upstream(needed, program.producers())
    forward = [call for call in program.calls if call in early]
    backward = [
        replace(call, replaces=())
        for call in program.calls
        if call not in early and not isinstance(call.op, Boundary)
    ]
    made = {*program.inputs, *(x for x, _ in program.feeds), *(y for c in early for y in c.outputs)}
    read = [*(x for call in backward for x in call.reads), *program.results[count:]]
    return Cut(
        replace(program, calls=forward, results=program.results[:count]),
        written,
        differentiable,
        reached,
        Program(seed_values, [], backward, program.results[count:]),
        sources[count:],
        [x for x in dict.fromkeys(read) if x in made],
        declared,
    )


def for_seeds(backward: Program, present: int) -> Program:
    """The calls that make its results from the seeds with these bits.

    Its inputs are the values that are then zero.
    """
    zeros = [seed for bit, seed in enumerate(backward.inputs) if not present >> bit & 1]
    same: dict[Value, Value] = {}
    calls = []
    for call in backward.calls:
        (y, *_), op = call.outputs, call.op
        if isinstance(op, Term) and not op.seeds & present:
            zeros.append(y)
            continue
        terms = [x for x in call.reads if x not in zeros] if isinstance(op, Term | Add) else []
        if len(terms) == 1 and terms[0].spec == y.spec:
            same[y] = same.get(terms[0], terms[0])
        else:
            calls.append(call)
    return prune(_substituted(Program(zeros, [], calls, backward.results), same))


def _without_copies(program: Program, seeds: Collection[Value], new: Collection[Value]) -> Program:
    """Seeds and what is assigned are copied in case they are overwritten, but here nothing is."""
    same: dict[Value, Value] = {}
    for call in program.calls:
        if isinstance(call.op, Copy):
            (x,), (y,) = call.reads, call.outputs
            if x.spec == y.spec and (x in seeds or y in new):
                same[y] = same.get(x, x)
    return _substituted(program, same)


def _substituted(program: Program, same: Mapping[Any, Value]) -> Program:
    calls = [
        call
        if same.keys().isdisjoint(call.inputs)
        else replace(call, inputs=[same.get(x, x) for x in call.inputs])
        for call in program.calls
        if same.keys().isdisjoint(call.outputs)
    ]
    return replace(program, calls=calls, results=[same.get(y, y) for y in program.results])


def _declared(program: Program, outputs: int) -> set[Value]:
    base = bases(program)
    read = {
        base.get(x, x)
        for call in program.calls
        if call.origin.phase == "backward" and not isinstance(call.op, VIEWS)
        for x in call.reads
    }
    return {x for x in (*program.inputs, *program.results[:outputs]) if base.get(x, x) in read}


def _with_terms(program: Program, seeds: Sequence[Value]) -> tuple[Program, list[int]]:
    """Also the bits of the seeds that each result comes from."""
    bits: dict[Value | None, int] = {seed: 1 << bit for bit, seed in enumerate(seeds)}
    calls = []

    def term(value: Value | None, whole: int, origin: Origin) -> Value | None:
        if bits.get(value, whole) == whole:
            return value
        calls.append(Call.new(Term(bits[value]), [value], origin))
        return calls[-1].outputs[0]

    for call in program.calls:
        whole = 0
        for x in call.inputs:
            whole |= bits.get(x, 0)
        if whole:
            bits.update(dict.fromkeys(call.outputs, whole))
            call.inputs = [term(x, whole, call.origin) for x in call.inputs]
        calls.append(call)
    return replace(program, calls=calls), [bits.get(y, 0) for y in program.results]
