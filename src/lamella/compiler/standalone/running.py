"""Runs such an executable in Python, on the library's own kernels, so that it can be checked."""

from collections.abc import Sequence

import numpy as np

from lamella.backends.cpu import machine
from lamella.backends.cpu.binding import make, runner
from lamella.compiler.free_sizes.sizes import Sizes, fixed_at, value_at
from lamella.compiler.standalone.executable import (
    ARENA,
    WEIGHTS,
    Launch,
    Operand,
    Standalone,
)
from lamella.core.backend import Routine
from lamella.core.dtypes import UINT8, Buffer
from lamella.core.errors import ShapeError
from lamella.core.layout import ALIGNMENT, allocate_bytes, span

# As a float of either width, this byte repeated is NaN.
_JUNK = 0xFF


def run(executable: Standalone, inputs: Sequence[Buffer]) -> list[Buffer]:
    """The inputs have a batch of 1. Memory that nothing has written holds NaN."""
    sizes = executable.sizes_of([values.shape for values in inputs])
    given = [fixed_at(operand.spec.shape, sizes) for operand in executable.inputs]
    if not executable.takes(sizes) or given != [values.shape for values in inputs]:
        raise ShapeError(f"it takes no inputs of the shapes {[x.shape for x in inputs]}")
    with machine.using_threads(1):
        return _Run(executable, sizes).results(inputs)


class _Run:
    def __init__(self, executable: Standalone, sizes: Sizes) -> None:
        self._executable, self._sizes = executable, sizes
        due = [_at(x, sizes) for x in executable.launches if value_at(x.when, sizes)]
        read = {x.block for launch in due for x in launch.operands if x}
        # The library chooses algorithms for the sizes at hand, so it packs weights for those.
        setup = [_at(x, sizes) for x in executable.setup if x.operands[1].block in read]  # type: ignore[union-attr]
        self._launches = setup + due
        self._blocks = {
            number: np.frombuffer(bytearray(block.content), UINT8)
            for number, block in enumerate(executable.blocks)
            if block.kind == WEIGHTS
        }
        for launch in setup:
            count, size = make(Routine(launch.kernel, launch.settings)).operands[1]  # type: ignore[misc]
            self._blocks[launch.operands[1].block] = allocate_bytes(count * size)  # type: ignore[union-attr]

    def results(self, inputs: Sequence[Buffer]) -> list[Buffer]:
        executable = self._executable
        for operand, values in zip(executable.inputs, inputs, strict=True):
            own = np.array(values, operand.spec.dtype, order="C")
            self._blocks[operand.block] = own.reshape(-1).view(UINT8)
        results = fixed_at(executable.results, self._sizes)
        self._blocks |= {y.block: np.full(y.spec.nbytes, _JUNK, UINT8) for y in results}
        self._add_arena()
        for launch in self._launches:
            self._launch(launch)
        return [*map(self._view, results)]

    def _add_arena(self) -> None:
        """It is placed for the greatest lengths, so what these do not reach is cut out of it."""
        number = [block.kind for block in self._executable.blocks].index(ARENA)
        used = {x for launch in self._launches for x in launch.operands if x and x.block == number}
        moved, cut, end = {}, 0, 0
        for x in sorted(used, key=lambda x: x.offset):
            cut += max(x.offset - end, 0) // ALIGNMENT * ALIGNMENT
            moved[x] = x._replace(offset=x.offset - cut)
            count = span(x.spec.shape, x.strides) if min(x.spec.shape, default=1) > 0 else 0
            end = max(end, x.offset + count * x.spec.dtype.itemsize)
        self._blocks[number] = allocate_bytes(end - cut)
        self._blocks[number][...] = _JUNK
        self._launches = [
            launch._replace(operands=tuple(x and moved.get(x, x) for x in launch.operands))
            for launch in self._launches
        ]

    def _launch(self, launch: Launch) -> None:
        if not launch.native:
            views = [x and self._view(x) for x in launch.operands]
            count = len(views) - launch.outputs
            with np.errstate(all="ignore"):
                launch.settings.compute(views[count:], *views[:count])
            return
        blocks = {x.block: self._blocks[x.block] for x in launch.operands if x}
        scratch = len(self._executable.blocks)
        blocks[scratch] = allocate_bytes(make(Routine(*launch[:2])).scratch_bytes)
        runner([(*launch[:3], (scratch, 0))], blocks)()

    def _view(self, x: Operand) -> Buffer:
        if min(x.spec.shape, default=1) < 1:
            return np.empty([max(n, 0) for n in x.spec.shape], x.spec.dtype)
        strides = [step * x.spec.dtype.itemsize for step in x.strides]
        return np.ndarray(*x.spec, self._blocks[x.block], x.offset, strides)


def _at(launch: Launch, sizes: Sizes) -> Launch:
    found: Launch = fixed_at(launch, sizes)
    return found
