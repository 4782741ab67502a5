"""From a lowered program to its blocks and launches."""

from collections.abc import Iterator, Mapping, Sequence
from functools import reduce
from typing import Any

import numpy as np

from lamella.backends.cpu.conv import PackWeights
from lamella.compiler import lowering
from lamella.compiler.free_sizes.recording import UnrecordableError
from lamella.compiler.free_sizes.sizes import Extent, is_free, larger, smaller
from lamella.compiler.free_sizes.usual import Rebasing, bounds
from lamella.compiler.lowering import Lowered, Step, Tensor
from lamella.compiler.placement import leases_of, packed
from lamella.compiler.standalone.executable import (
    ARENA,
    INPUT,
    PACKED,
    RESULT,
    WEIGHTS,
    Block,
    Launch,
    Operand,
)
from lamella.compiler.standalone.joining import make_parts_in_place
from lamella.core.array import Array
from lamella.core.dtypes import UINT8, Buffer
from lamella.primitives.fused import FoldNorm
from lamella.primitives.map import Map, as_map
from lamella.primitives.movement import Concat, SliceGradient
from lamella.primitives.recurrent import Recurrence
from lamella.primitives.staged import Staged

#: The least and the greatest size of each free axis.
Limits = Mapping[str, tuple[int, int]]


class Placed:
    """A lowered program whose constants are worked out, and whose other blocks have lifetimes."""

    def __init__(self, lowered: Lowered) -> None:
        self.lowered = lowered
        #: The bytes of each constant block, but for packed weights.
        self.contents: dict[lowering.Block, Buffer] = {}
        self.packers: list[Step] = []
        self.ends = {x.block: INPUT for x in lowered.inputs}
        self.ends |= {y.block: RESULT for y in lowered.results}
        lowered.steps = [step for step in lowered.steps if not self._settles(step)]
        make_parts_in_place(lowered)
        for block in self.ends:
            block.constant = True  # So it gets no lease, and is never overwritten.
        self.leases = leases_of(lowered, in_place=True)
        self._nbytes = {lease: lease.nbytes for lease in self.leases.values()}

    def place(self, limits: Limits) -> int:
        """Gives the leases their offsets, and returns the size of the arena."""
        for lease, nbytes in self._nbytes.items():
            lease.nbytes = max(bounds(nbytes, limits)[1], 0)
        return packed(self.leases).nbytes

    def content(self, block: lowering.Block) -> Buffer:
        if block.storage and block not in self.contents:
            self.contents[block] = Array(block.storage).read().reshape(-1).view(UINT8)
        return self.contents[block]

    def _settles(self, step: Step) -> bool:
        """Whether it is done with before the first run."""
        step.scratch = None
        known = all(x.block.constant for x in step.reads)
        if isinstance(step.op, PackWeights):
            if not known:
                raise UnrecordableError(step.call.origin.path, "its weights change with its input")
            self.packers.append(step)
            return True
        # The folding of a norm names its convolution, but does not depend on that one's sizes.
        free = is_free(step.op) and not isinstance(step.op, FoldNorm)
        free = free or is_free([y.spec for y in step.outputs])
        needs_packing = any(isinstance(form, PackWeights) for form in step.kernel.forms)
        if not known or free or needs_packing or step.outputs[0].block in self.ends:
            for y in step.outputs:
                y.block.constant = False
            return False
        # NumPy gives the same whichever instruction set the kernels here have.
        self.contents |= {y.block: np.zeros(y.block.nbytes, UINT8) for y in step.outputs}
        with np.errstate(all="ignore"):
            inputs = [x and self._view(x) for x in step.inputs]
            step.op.compute([*map(self._view, step.outputs)], *inputs)
        return True

    def _view(self, x: Tensor) -> Buffer:
        size = x.spec.dtype.itemsize
        strides = [size * step for step in x.steps]
        if not x.spec.size:
            return np.empty(*x.spec)
        return np.ndarray(*x.spec, self.content(x.block), size * x.offset, strides)


class Assembler:
    """`rebased` gives formulas their values in trials that have empty inputs too."""

    def __init__(self, rebased: Rebasing, limits: Limits) -> None:
        self._rebased, self._limits = rebased, limits
        self.blocks = [Block(ARENA, 0)]
        self.setup: list[Launch] = []
        self.launches: list[Launch] = []
        self.inputs: list[Operand] = []
        self.results: list[Operand] = []
        #: By a lowered block, by the content of weights, or by the launch that packs them.
        self._numbers: dict[Any, int] = {}

    def add(self, when: Extent, placed: Placed, slots: Sequence[int] | None) -> None:
        """The first program names the inputs and results. Others make the results in `slots`."""
        self._placed, lowered = placed, placed.lowered
        nbytes = max(self.blocks[0].nbytes, placed.place(self._limits))
        self.blocks[0] = Block(ARENA, nbytes)
        if slots is None:
            self.inputs += map(self._operand, lowered.inputs)
            self.results += map(self._operand, lowered.results)
        else:
            ours = [*self.inputs, *(self.results[slot] for slot in slots)]
            ends = zip([*lowered.inputs, *lowered.results], ours, strict=True)
            self._numbers |= {x.block: own.block for x, own in ends}
        for step in placed.packers:
            self._add_packer(step)
        self.launches += (launch for step in lowered.steps for launch in self._of(step, when))

    def _add_packer(self, step: Step) -> None:
        assert isinstance(step.op, PackWeights)
        # The step's kernel may be that of another convolution, whose form is the same here.
        routine, (y,) = step.op.packer, step.outputs
        settings, source = self._rebased(routine.settings), self._operand(step.reads[0])
        if (key := (routine.name, settings, source)) not in self._numbers:
            self._numbers[key] = self._numbers[y.block] = self._new(Block(PACKED, 0))
            operands, path = (source, self._operand(y)), step.call.origin.path
            self.setup.append(Launch(routine.name, settings, operands, True, 1, path))
        self._numbers[y.block] = self._numbers[key]

    def _of(self, step: Step, when: Extent) -> Iterator[Launch]:
        """An op on an empty array gives zeros, as a sum does. A copy is left out on its own."""
        operands = [x and self._operand(x) for x in (*step.inputs, *step.outputs)]
        path, routines = step.call.origin.path, step.kernel.routines
        outputs = [y for y in operands[len(step.inputs) :] if y]

        def launch(name: str, settings: Any, own: Sequence[Any], *extents: Extent) -> list[Launch]:
            needed = self._none_empty([when, *extents])
            native = isinstance(settings, tuple)
            made = Launch(name, settings, (*own,), native, needed, path, len(outputs))
            return [] if needed == 0 else [made]

        if routines and all(routine.name in ("copy", "clear") for routine in routines):
            for routine in routines:
                settings = self._rebased(routine.settings)
                extents = dict(settings).get("shape") or dict(settings)["count"]
                yield from launch(routine.name, settings, routine.pick(operands), *extents)
            return
        # An op that is not native may be one whose kernel has declined only an empty array.
        if not routines and (_takes_empty(step) or all(x.spec.size for x in step.reads)):
            written = reduce(larger, (self._none_empty(y.spec.shape) for y in outputs))
            yield from launch(step.kernel.name, self._rebased(step.op), operands, written)
            return
        extents = [n for x in operands if x for n in x.spec.shape]
        for routine in routines:
            settings = self._rebased(routine.settings)
            yield from launch(routine.name, settings, routine.pick(operands), *extents)
        # Only an extent that the outputs lack can leave them unwritten.
        shared = set.intersection(*({*y.spec.shape} for y in outputs))
        skipped = 1 - smaller(self._none_empty([n for n in extents if n not in shared]), 1)
        for y in outputs:
            count = (("count", (y.spec.size,)), ("item_bytes", (y.spec.dtype.itemsize,)))
            yield from launch("clear", count, [y], skipped, *y.spec.shape)
        if isinstance(op := step.op, Staged):  # A product of no terms still has its last stage.
            own = [outputs[0], *op.split(operands[: len(step.inputs)])[1], *outputs[op.keeps :]]
            for stage in launch("numpy", Map(op.stage), own, skipped, *outputs[0].spec.shape):
                yield stage._replace(outputs=len(op.stage.outputs))

    def _none_empty(self, extents: Sequence[Extent]) -> Extent:
        """0 where any of them is not positive."""
        doubtful = [n for n in dict.fromkeys(extents) if bounds(n, self._limits)[0] < 1]
        least: Extent = larger(reduce(smaller, doubtful), 0) if doubtful else 1
        return least

    def _operand(self, x: Tensor) -> Operand:
        block, offset = x.block, x.offset * x.spec.dtype.itemsize
        if lease := self._placed.leases.get(block):
            number, offset = 0, offset + lease.offset
        else:
            number = self._numbers[block] if block in self._numbers else self._number(block)
        if self.blocks[number].kind == PACKED:  # Its size is not this machine's to say.
            return Operand(number, 0, x.spec._replace(shape=(1,)), (1,))
        found: Operand = self._rebased(Operand(number, offset, x.spec, x.steps))
        return found

    def _number(self, block: lowering.Block) -> int:
        if kind := self._placed.ends.get(block):
            number = self._new(Block(kind, bounds(block.nbytes, self._limits)[1]))
        elif (content := self._placed.content(block).tobytes()) in self._numbers:
            number = self._numbers[content]
        else:
            number = self._numbers[content] = self._new(Block(WEIGHTS, len(content), content))
        self._numbers[block] = number
        return number

    def _new(self, block: Block) -> int:
        self.blocks.append(block)
        return len(self.blocks) - 1


def _takes_empty(step: Step) -> bool:
    specs = [x.spec for x in step.reads]
    return isinstance(step.op, Concat | SliceGradient | Recurrence) or bool(as_map(step.op, specs))
