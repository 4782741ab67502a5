"""A function and its gradient as two runs, for another library's autodiff to call.

Inputs are read where they lie, by address. Outputs and gradients are DLPack capsules. They and
what is saved between the halves are memory of the heap, which goes back when its last user lets go.
So nothing here changes in a run, and any number of forward passes may wait for their backward.
"""

import math
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from lamella.backends.cpu import machine
from lamella.backends.cpu.runtime import HeapRunner
from lamella.compiler.cutting import Cut, Function, cut, for_seeds
from lamella.compiler.heap_plan import Constants, heap_runner
from lamella.compiler.lowering import Block, Step, Tensor, lower
from lamella.compiler.passes import PlanOptions
from lamella.compiler.program import Call, Program, Value, upstream
from lamella.core import random
from lamella.core.array import Spec
from lamella.core.backend import Request, select_kernel
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import RecordingError
from lamella.core.layout import Layout, element_strides, row_major, span
from lamella.core.op import Copy
from lamella.core.recording import Origin
from lamella.primitives.map import as_map

_MOST_VARIANTS = 16
_DLPACK_CODES = {"i": 0, "u": 1, "f": 2, "b": 6}


class Strided(NamedTuple):
    """How an array lies in memory. Strides count elements, and none is negative."""

    shape: Shape
    dtype: DType
    strides: Shape

    @classmethod
    def dense(cls, spec: Spec, like: Shape | None = None) -> "Strided":
        """With its axes in the order of these strides."""
        layout = row_major(len(spec.shape)) if like is None else _order(spec.shape, like)
        return cls(*spec, element_strides(tuple(n or 1 for n in spec.shape), layout))

    @property
    def spec(self) -> Spec:
        return Spec(self.shape, self.dtype)

    @property
    def layout(self) -> Layout:
        return _order(self.shape, self.strides)

    @property
    def is_dense(self) -> bool:
        packed = element_strides(self.shape, self.layout)
        axes = zip(self.shape, self.strides, packed, strict=True)
        return 0 in self.shape or all(own == step for n, own, step in axes if n != 1)

    def for_dlpack(self) -> tuple[Shape, Shape, int, int]:
        return self.shape, self.strides, _DLPACK_CODES[self.dtype.kind], 8 * self.dtype.itemsize


class Ends(NamedTuple):
    """Some of a function's inputs and outputs, by their numbers."""

    inputs: Collection[int] = ()
    outputs: Collection[int] = ()


class Half(NamedTuple):
    #: Takes the arguments, and whether to consume them. Arrays are its first results.
    run: HeapRunner
    #: For each array, its number among the outputs or inputs.
    numbers: list[int]
    #: The op, the kernel and the result's shape of each step.
    table: list[tuple[str, str, Shape]]
    #: Of a backward half, the inputs that it reads or gives a gradient for.
    involved: frozenset[int] = frozenset()


class Halves:
    """`wanted` says which inputs need a gradient, and `strides` in what order each output's axes
    are to lie. The caller will notice a change to a `watched` array between the halves, so that
    may be read again. Of any other the forward half keeps a copy, if it must.
    """

    def __init__(
        self,
        function: Function,
        inputs: Sequence[Strided],
        wanted: Sequence[bool],
        strides: Sequence[Shape | None],
        watched: Ends = Ends(),  # noqa: B008
        options: PlanOptions = PlanOptions(),  # noqa: B008
    ) -> None:
        self.inputs, self._options, self._threads = inputs, options, machine.get_threads()
        parts = cut(function, [x.spec for x in inputs], wanted, options)
        program, count = parts.forward, len(strides)
        outputs = program.results[:count]
        self.outputs = [Strided.dense(y.spec, s) for y, s in zip(outputs, strides, strict=True)]
        sources = {x for call in upstream(outputs, program.producers()) for x in call.reads}
        sources.update(outputs)
        #: The inputs that the forward half overwrites, and those of them that outputs come from.
        self.written = parts.written
        self.replaced = [n for n in self.written if program.inputs[n] in sources]
        #: The outputs that take a seed, and the inputs that then have a gradient.
        self.differentiable, self.reached = parts.differentiable, parts.reached
        self.is_random = bool(program.feeds)
        self._feeds = [(value.spec, source) for value, source in program.feeds]
        self._backward, self._sources = parts.backward, parts.sources
        self._constants = Constants()
        self._variants: dict[Hashable, Half] = {}
        self._lower_forward(parts, watched)

    def draw(self, seed: int) -> list[Buffer]:
        """The random keys of one pass, which both halves take."""
        with random.keys_from(seed):
            return [np.array(source(), spec.dtype) for spec, source in self._feeds]

    def forward(self, inputs: list[Any], keys: list[Buffer]) -> tuple[list[Any], list[Any]]:
        """The outputs, and what is saved. Inputs are addresses, or buffers of just their span."""
        results = self._forward.run(inputs + keys, False)
        return results[: len(self.outputs)], results[len(self.outputs) :]

    def backward(self, strides: tuple[Shape | None, ...], unwanted: tuple[int, ...] = ()) -> Half:
        """The half for seeds with these strides, one for each `differentiable` output, or None.

        It takes the arrays that are `read`, the keys, the seeds that there are, and what is saved,
        which it may consume. It gives the gradients of the inputs with its `numbers`, which
        may leave out the `unwanted`.
        """
        half = self._variants.get((strides, unwanted))
        if half is None and unwanted and len(self._variants) >= _MOST_VARIANTS:
            return self.backward(strides)
        if half is None:
            with machine.using_threads(self._threads):
                half = self._variants[strides, unwanted] = self._lower_backward(strides, unwanted)
        return half

    def reached_from(self, seeds: Sequence[bool], unwanted: Collection[int]) -> list[int]:
        """The other inputs that have a gradient if these seeds are there."""
        present, left_out = _bits(seeds), set(unwanted)
        pairs = zip(self.reached, self._sources, strict=True)
        return [n for n, bits in pairs if (bits & present or not bits) and n not in left_out]

    def explain(self) -> str:
        lines = []
        halves = [("forward", self._forward), *(("backward", x) for x in self._variants.values())]
        for name, half in halves:
            lines += [f"{name}:", *(f"  {op} {list(to)}: {how}" for op, how, to in half.table)]
        return "\n".join(lines)

    def _lower_forward(self, parts: Cut, watched: Ends) -> None:
        program, count = parts.forward, len(self.outputs)
        homes = list(map(_lying, self.inputs))
        forms = [*self.outputs, *(self.inputs[n] for n in self.written)]
        if not all(form.is_dense for form in forms):
            raise RecordingError("an input that is written has gaps")
        given = dict(zip(program.inputs, homes, strict=True))
        steps = _Steps(replace(program, inputs=[]), given, forms)
        feeds = [tensor.block for tensor, _ in steps.lowered.feeds]
        lent = [*(home.block for home in homes), *feeds]
        results = steps.own_results(lent)

        self.read = Ends(
            [
                n
                for n, x in enumerate(program.inputs)
                if x in parts.declared and n in watched.inputs and n not in self.written
            ]
        )
        outputs = {
            y: results[n]
            for n, y in enumerate(program.results[:count])
            if y in parts.declared and n in watched.outputs
        }
        readable = {*(homes[n].block for n in self.read.inputs), *feeds}
        readable.update(y.block for y in outputs.values())
        exposed = {*lent, *(y.block for y in results[:count])}
        self._saved: dict[Value, Tensor] = {}
        for value in parts.saved:
            tensor = outputs.get(value) or steps.latest_form(value, readable)
            if tensor.block in exposed and tensor.block not in readable:
                tensor = steps.copy(tensor, tensor.layout)
            self._saved[value] = tensor
        blocks = dict.fromkeys(tensor.block for tensor in self._saved.values())
        self.read = self.read._replace(
            outputs=[n for n in range(count) if results[n].block in blocks]
        )
        self._lent = [
            *(homes[n].block for n in self.read.inputs),
            *(results[n].block for n in self.read.outputs),
            *feeds,
        ]

        # The writes come last, so that an error leaves the inputs as they were.
        writes = [_copy(y, homes[n]) for n, y in zip(self.written, results[count:], strict=True)]
        self._constants.find(list(self._saved.values()))
        listed = self._constants.take_from(steps.in_order()) + writes
        self._owned = [x for x in blocks if x not in readable and x not in self._constants]
        made = [*(y.block for y in results[:count]), *self._owned]
        runner = heap_runner(listed, self._constants, lent, [], made, self._options)
        self._forward = _half(runner, range(count), self.outputs, listed)

    def _lower_backward(self, strides: Sequence[Shape | None], unwanted: Collection[int]) -> Half:
        seeds = {
            seed: _lying(Strided(*seed.spec, own))
            for seed, own in zip(self._backward.inputs, strides, strict=True)
            if own is not None
        }
        present = [own is not None for own in strides]
        numbers = self.reached_from(present, unwanted)
        gradients = dict(zip(self.reached, self._backward.results, strict=True))
        program = replace(self._backward, results=[gradients[n] for n in numbers])
        program = for_seeds(program, _bits(present))
        zeros = {x: _lying(Strided(*x.spec, (0,) * len(x.spec.shape))) for x in program.inputs}
        constants = Constants(self._constants)
        constants.update((x.block, np.zeros(x.block.nbytes, np.uint8)) for x in zeros.values())
        inputs = [self.inputs[n] for n in numbers]
        forms = [x if x.is_dense else Strided.dense(x.spec) for x in inputs]
        steps = _Steps(replace(program, inputs=[]), self._saved | seeds | zeros, forms)
        lent = [*self._lent, *(seed.block for seed in seeds.values())]
        made = [y.block for y in steps.own_results([*lent, *self._owned, *constants])]
        listed = constants.take_from(steps.in_order())
        runner = heap_runner(listed, constants, lent, self._owned, made, self._options)
        blocks = {x.block for step in listed for x in step.reads}
        read = [n for n, x in zip(self.read.inputs, self._lent, strict=False) if x in blocks]
        return _half(runner, numbers, forms, listed)._replace(involved=frozenset(read + numbers))


class _Steps:
    """A lowered program, with the copies that give its results the forms that are asked for."""

    def __init__(
        self, program: Program, given: Mapping[Value, Tensor], forms: Sequence[Strided]
    ) -> None:
        self._layouts = [form.layout for form in forms]
        program = _spelt_out(program, {value for value, x in given.items() if _repeats(x)})
        self.lowered = lower(program, given, dict(zip(program.results, self._layouts, strict=True)))
        self._copies: dict[Block, list[Step]] = defaultdict(list)
        self._rearranged = {
            step.reads[0]: step.outputs[0]
            for step in self.lowered.steps
            if isinstance(step.op, Copy) and step.op is not step.call.op
        }

    def own_results(self, foreign: Collection[Block]) -> list[Tensor]:
        """Each in the whole of a block that is no other's."""
        taken, results = set(foreign), []
        for y, layout in zip(self.lowered.results, self._layouts, strict=True):
            whole = y.lies_in(layout) and y.spec.nbytes == y.block.nbytes and not y.offset
            fits = whole and not y.block.constant and y.block not in taken
            results.append(y if fits else self.copy(y, layout))
            taken.add(results[-1].block)
        return results

    def latest_form(self, value: Value, free: Collection[Block]) -> Tensor:
        """A kernel's gradient wants the layout that it did. To keep `free` blocks costs nothing."""
        tensor = self.lowered.tensors[value]
        if tensor.block in free or tensor.strides is not None:
            return tensor
        return self._rearranged.get(tensor, tensor)

    def copy(self, source: Tensor, layout: Layout | None) -> Tensor:
        target = Tensor(source.spec, layout, Block(source.spec.nbytes))
        self._copies[source.block].append(_copy(source, target))
        return target

    def in_order(self) -> list[Step]:
        """Each copy comes at once, while its source is in the cache, so that this can be freed."""
        copies, steps = dict(self._copies), []
        for step in self.lowered.steps:
            steps += [step, *(copy for y in step.outputs for copy in copies.pop(y.block, ()))]
        return [*(copy for others in copies.values() for copy in others), *steps]


def _repeats(tensor: Tensor) -> bool:
    axes = zip(tensor.spec.shape, tensor.strides or (), strict=False)
    return any(extent > 1 and not step for extent, step in axes)


def _spelt_out(program: Program, repeating: set[Value]) -> Program:
    """Only Maps can read an array with a stride of zero, such as the gradient of a sum."""
    copies: dict[Value | None, Value] = {}
    calls = []
    for call in program.calls if repeating else ():
        own = [x for x in dict.fromkeys(call.reads) if x in repeating]
        if own and as_map(call.op, [x.spec for x in call.reads]) is None:
            for x in (x for x in own if x not in copies):
                calls.append(Call.new(Copy(x.spec.dtype), [x], call.origin))
                copies[x] = calls[-1].outputs[0]
            call = replace(call, inputs=[copies.get(x, x) for x in call.inputs])
        calls.append(call)
    return replace(program, calls=calls) if repeating else program


def _bits(flags: Sequence[bool]) -> int:
    return sum(flag << bit for bit, flag in enumerate(flags))


def _order(shape: Shape, strides: Shape) -> Layout:
    def outer_first(axis: int) -> tuple[float, bool]:
        return -(strides[axis] or math.inf), shape[axis] == 1

    return tuple(sorted(range(len(shape)), key=outer_first))


def _lying(array: Strided) -> Tensor:
    """In a block of its own."""
    (shape, dtype, strides), spec, plain = array, array.spec, row_major(len(array.shape))
    if array.is_dense:
        tensor = Tensor(spec, array.layout, Block(spec.nbytes))
        # Axes of extent 1 may have any stride, but kernels are chosen by the order of all.
        return replace(tensor, layout=plain) if tensor.lies_in(plain) or not spec.size else tensor
    steps = tuple(0 if n == 1 else step for n, step in zip(shape, strides, strict=True))
    return Tensor(spec, _order(shape, steps), Block(span(shape, steps) * dtype.itemsize), 0, steps)


def _copy(source: Tensor, target: Tensor) -> Step:
    op, specs = Copy(source.spec.dtype), (source.spec,)
    strides = (source.strides,) if source.strides else ()
    kernel = select_kernel(
        Request(op, specs, (source.layout,), specs, target.layout, strides=strides)
    )
    return Step(op, kernel, [source], [target], None, Call(op, [], [], Origin()), False)


def _half(
    runner: HeapRunner, numbers: Collection[int], forms: Sequence[Strided], steps: Sequence[Step]
) -> Half:
    table = [(step.op.name, step.kernel.name, step.outputs[0].spec.shape) for step in steps]
    runner.export_as([form.for_dlpack() for form in forms])
    return Half(runner, list(numbers), table)
