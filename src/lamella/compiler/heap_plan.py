"""Lowered steps that run on memory which the caller owns, and on the heap that all share.

A `Plan` has its arena for good. Here each block is taken when it is first written and freed when it
has last been read, so runs may overlap, and a block may outlive its run.
"""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from lamella.backends.cpu import machine
from lamella.backends.cpu.binding import make
from lamella.backends.cpu.runtime import HeapRunner
from lamella.compiler.lowering import Block, Lowered, Step, Tensor
from lamella.compiler.passes import PlanOptions
from lamella.compiler.placement import Lease, leases_of
from lamella.core.array import Spec
from lamella.core.backend import Kernel, run_all
from lamella.core.dtypes import UINT8, Shape
from lamella.core.layout import allocate_bytes, element_strides, layout_of, span

# A larger constant is computed in every run, since each shape has a plan that would keep one.
_MOST_CONSTANT_BYTES = 2**16


class Constants(dict[Block, Any]):
    """The memory of the blocks that are the same in every run."""

    def take_from(self, steps: Sequence[Step]) -> list[Step]:
        """Runs the steps that make small constants, and gives the others."""
        setup, others, made = [], [], dict[Block, None]()
        for step in steps:
            self.find(step.reads)
            if (
                step.constant
                and all(x.block in self or x.block in made for x in step.reads)
                and all(y.block.nbytes <= _MOST_CONSTANT_BYTES for y in step.outputs)
            ):
                setup.append(step)
                made.update((y.block, None) for y in step.outputs)
            else:
                others.append(step)
        if setup:
            runner = heap_runner(setup, self, [], [], list(made), PlanOptions())
            self.update(zip(made, runner([], False), strict=True))
        return others

    def find(self, tensors: Sequence[Tensor]) -> None:
        """Takes in the outside arrays among these."""
        for block in (x.block for x in tensors):
            if block.storage is not None and block not in self:
                home = block.storage.home()
                self[block] = home.transpose(layout_of(home))


def heap_runner(
    steps: list[Step],
    constants: Constants,
    lent: Sequence[Block],
    owned: Sequence[Block],
    results: Sequence[Block],
    options: PlanOptions,
) -> HeapRunner:
    """Its arguments are the `lent` blocks, and then the `owned`, which it may use up."""
    numbers = {block: number for number, block in enumerate((*lent, *owned))}

    def place(tensor: Tensor) -> tuple[int, int]:
        offset = tensor.offset * tensor.spec.dtype.itemsize
        return numbers.setdefault(tensor.block, len(numbers)), offset

    launches: list[tuple[Any, Sequence[Any]]] = []
    for step in steps:
        tensors = (*step.inputs, *step.outputs)
        places = [x and place(x) for x in tensors]
        if routines := step.kernel.routines:
            launches += [(make(routine), routine.pick(places)) for routine in routines]
        else:
            launches.append((_in_python(step), [(*place(x), _reach(x)) for x in tensors if x]))
    whole = Lowered(_whole(owned), [], steps, _whole([*lent, *results]))
    latest: dict[Lease, Block] = {}
    replaces = {}
    for block, lease in leases_of(whole, in_place=options.in_place).items():
        if lease in latest:
            replaces[numbers[block]] = numbers[latest[lease]]
        latest[lease] = block
    return HeapRunner(
        [block.nbytes for block in numbers],
        launches,
        {number: constants[block] for block, number in numbers.items() if block in constants},
        range(len(lent) + len(owned)),
        [numbers[block] for block in results],
        replaces,
        machine.get_threads(),
        options.poison,
    )


def strides_of(tensor: Tensor) -> Shape:
    assert tensor.layout is not None
    return tensor.strides or element_strides(tensor.spec.shape, tensor.layout)


def _whole(blocks: Sequence[Block]) -> list[Tensor]:
    return [Tensor(Spec((block.nbytes,), UINT8), (0,), block) for block in blocks]


def _reach(tensor: Tensor) -> int:
    """The bytes from its first element to its last."""
    shape, dtype = tensor.spec
    return 0 if 0 in shape else span(shape, strides_of(tensor)) * dtype.itemsize


def _in_python(step: Step) -> Callable[[list[memoryview]], None]:
    forms = [
        x and (*x.spec, [n * x.spec.dtype.itemsize for n in strides_of(x)] if x.spec.size else None)
        for x in (*step.inputs, *step.outputs)
    ]
    return partial(_compute, step.kernel, forms, len(step.inputs))


def _compute(kernel: Kernel, forms: list[Any], inputs: int, memory: list[memoryview]) -> None:
    given = iter(memory)
    arrays: list[Any] = [x and np.ndarray(x[0], x[1], next(given), 0, x[2]) for x in forms]
    scratch = allocate_bytes(kernel.scratch_bytes) if kernel.scratch_bytes else None
    run_all(kernel.bind(arrays[:inputs], arrays[inputs:], scratch))
