"""The compiler's result, as plain data: blocks of memory, and launches that point into them.

It holds no array and no function, so it can be printed and compared. `plan.py` binds it to memory.
"""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

from lamella.compiler.lowering import Block, Lowered, Step, Tensor
from lamella.compiler.placement import Placement
from lamella.core.array import Spec
from lamella.core.devices import CPU
from lamella.core.dtypes import UINT8, Shape
from lamella.core.layout import Layout, row_major

#: The kinds of block. State lives outside the program, as weights do.
ARENA, INPUT, RESULT, CONSTANT, STATE = "arena", "input", "result", "constant", "state"
#: The launch that fills its operand with NaN, for `PlanOptions.poison`.
POISON = "poison"


class BlockSpec(NamedTuple):
    kind: str
    nbytes: int
    device: str
    #: An input or a result can be bound by pointer. Otherwise it lies here in the arena.
    offset: int = 0


class Operand(NamedTuple):
    block: int
    offset: int  # in bytes
    spec: Spec
    layout: Layout | None  # None for state with gaps
    #: Those of a view with gaps, in elements.
    strides: Shape | None = None

    def __str__(self) -> str:
        order = "" if self.layout == row_major(len(self.spec.shape)) else f" as {self.layout}"
        if self.strides is not None:
            order = f" by {self.strides}"
        return f"%{self.block}+{self.offset} {self.spec.dtype}{list(self.spec.shape)}{order}"


class Launch(NamedTuple):
    """A `native` one is a kernel of csrc/ with lists of numbers as settings.

    Any other has its op as settings, and the op's inputs and then its outputs as operands.
    """

    kernel: str
    settings: Any
    operands: tuple[Operand | None, ...]
    scratch: Operand | None
    device: str
    native: bool
    #: The position of the lowered step that it is part of.
    step: int

    def __str__(self) -> str:
        settings = self.settings
        if self.native:
            settings = " ".join(f"{name}={','.join(map(str, value))}" for name, value in settings)
        operands = "; ".join(str(operand or "-") for operand in (*self.operands, self.scratch))
        return f"{self.kernel}({settings}) {operands}"


@dataclass(frozen=True)
class Executable:
    blocks: tuple[BlockSpec, ...]
    inputs: tuple[Operand, ...]
    feeds: tuple[Operand, ...]
    results: tuple[Operand, ...]
    #: These make the constants, and run again only when the state that they read has changed.
    setup: tuple[Launch, ...]
    launches: tuple[Launch, ...]
    #: The block of each output of each constant step.
    constants: tuple[int, ...]

    def __str__(self) -> str:
        lines = ["blocks:"]
        for number, block in enumerate(self.blocks):
            lines.append(f"  %{number} {block.kind}, {block.nbytes} bytes on {block.device}")
        for part in ("inputs", "feeds", "results", "setup", "launches"):
            lines += [f"{part}:", *(f"  {item}" for item in getattr(self, part))]
        return "\n".join(lines)


def assemble(lowered: Lowered, placement: Placement, *, poison: bool = False) -> Executable:
    """The blocks of state come first, in the order of `lowered.places`."""
    assembler = _Assembler(lowered, placement)
    inputs = tuple(map(assembler.operand, lowered.inputs))
    feeds = tuple(assembler.operand(tensor) for tensor, _ in lowered.feeds)
    results = tuple(map(assembler.operand, lowered.results))
    setup: list[Launch] = []
    launches: list[Launch] = []
    for position, step in enumerate(lowered.steps):
        (setup if step.constant else launches).extend(assembler.launches(step, position))
        if poison:
            launches += assembler.poison_after(position)
    made = (out for step in lowered.steps if step.constant for out in step.outputs)
    constants = tuple(assembler.operand(out).block for out in made)
    blocks = tuple(assembler.blocks)
    return Executable(blocks, inputs, feeds, results, tuple(setup), tuple(launches), constants)


class _Assembler:
    def __init__(self, lowered: Lowered, placement: Placement) -> None:
        self.blocks: list[BlockSpec] = []
        self._leases = placement.leases
        #: By storage, by an arena's device, or by a lowered block that is in neither.
        self._numbers: dict[object, int] = {}
        for storage, device in lowered.places.items():
            self._add(storage, BlockSpec(STATE, Spec(storage.shape, storage.dtype).nbytes, device))
        for device, nbytes in placement.sizes.items():
            self._add(device, BlockSpec(ARENA, nbytes, device))
        movable = _movable(lowered)
        for kind, tensors in ((INPUT, lowered.inputs), (RESULT, lowered.results)):
            for block in (tensor.block for tensor in tensors):
                if block in movable and block in self._leases:
                    self._add(block, BlockSpec(kind, block.nbytes, CPU, self._leases[block].offset))

    def operand(self, tensor: Tensor) -> Operand:
        block, offset = self._address(tensor.block)
        offset += tensor.offset * tensor.spec.dtype.itemsize
        return Operand(block, offset, tensor.spec, tensor.layout, tensor.strides)

    def launches(self, step: Step, position: int) -> Iterator[Launch]:
        kernel = step.kernel
        operands = tuple(self.operand(x) if x else None for x in (*step.inputs, *step.outputs))
        scratch = (
            _bytes(*self._address(step.scratch), step.scratch.nbytes) if step.scratch else None
        )
        if not kernel.routines:
            yield Launch(kernel.name, step.op, operands, scratch, kernel.device, False, position)
        for routine in kernel.routines:
            own = tuple(routine.pick(operands))
            yield Launch(routine.name, routine.settings, own, scratch, CPU, True, position)

    def poison_after(self, position: int) -> Iterator[Launch]:
        for lease in self._leases.values():
            if lease.last == position:
                dead = _bytes(self._numbers[lease.device], lease.offset, lease.nbytes)
                yield Launch(POISON, None, (dead,), None, lease.device, False, position)

    def _address(self, block: Block) -> tuple[int, int]:
        owner = block.storage or block
        if owner not in self._numbers:
            if lease := self._leases.get(block):
                return self._numbers[lease.device], lease.offset
            self._add(block, BlockSpec(CONSTANT, block.nbytes, block.device))
        return self._numbers[owner], 0

    def _add(self, owner: object, spec: BlockSpec) -> None:
        self._numbers[owner] = len(self.blocks)
        self.blocks.append(spec)


def _movable(lowered: Lowered) -> set[Block]:
    """The blocks that serve as one input or one result, and that only native kernels touch.

    Other kernels keep views of their memory, which cannot be pointed elsewhere.
    """
    ends = [*lowered.inputs, *(tensor for tensor, _ in lowered.feeds), *lowered.results]
    roles = Counter(tensor.block for tensor in ends)
    foreign = [step for step in lowered.steps if not step.kernel.routines]
    viewed = {tensor.block for step in foreign for tensor in (*step.reads, *step.outputs)}
    return {block for block in roles if roles[block] == 1 and block.device == CPU} - viewed


def _bytes(block: int, offset: int, count: int) -> Operand:
    return Operand(block, offset, Spec((count,), UINT8), (0,))
