"""Such an executable as plain data. Any whole number in it may be a `Size`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from lamella.compiler.free_sizes.sizes import Extent, Sizes, axes_in, value_at
from lamella.core.array import Spec
from lamella.core.dtypes import Shape

#: The kinds of block. Inputs and results are the caller's memory, and inputs are never written.
INPUT, RESULT, ARENA, WEIGHTS, PACKED = "input", "result", "arena", "weights", "packed"


class Length(NamedTuple):
    """The axes are equally long: `least`, or more by a multiple of `step`, but at most `most`."""

    axes: tuple[str, ...]
    least: int
    step: int
    most: int
    #: The length that the kernels are chosen for. It may be above a small `most`.
    usual: int
    may_be_empty: bool

    def takes(self, size: int) -> bool:
        return size in range(self.least, self.most + 1, self.step) or (
            size == 0 and self.may_be_empty
        )


class Block(NamedTuple):
    kind: str
    #: At the greatest lengths. It is 0 for packed weights, whose size only their packer knows.
    nbytes: int
    content: bytes = b""


class Operand(NamedTuple):
    block: int
    offset: Any  # in bytes
    spec: Spec
    strides: tuple[Any, ...]  # in elements

    def __str__(self) -> str:
        return f"%{self.block}+{self.offset} {self.spec.dtype}{list(self.spec.shape)}"


class Launch(NamedTuple):
    """A `native` one is a kernel of csrc/ with lists of numbers as settings.

    Any other has its op as settings, and the op's inputs and then its outputs as operands.
    """

    kernel: str
    settings: Any
    operands: tuple[Operand | None, ...]
    native: bool
    #: It is skipped if this is 0, so that no kernel meets an empty array.
    when: Extent
    #: The names of the layers that it works for, the outermost first.
    path: tuple[str, ...]
    #: How many of the operands are outputs, if it is not native.
    outputs: int = 1

    def __str__(self) -> str:
        operands = "; ".join(str(operand) for operand in self.operands if operand)
        return f"{self.kernel} {operands}" + ("" if self.when == 1 else f" if {self.when}")


@dataclass(frozen=True)
class Standalone:
    lengths: tuple[Length, ...]
    #: What must be above 0 too, for the lengths to be valid.
    requires: tuple[Extent, ...]
    blocks: tuple[Block, ...]
    #: They are row-major, with a batch of 1.
    inputs: tuple[Operand, ...]
    results: tuple[Operand, ...]
    #: These pack weights, once and at the usual lengths.
    setup: tuple[Launch, ...]
    launches: tuple[Launch, ...]

    @property
    def usual(self) -> dict[str, int]:
        return self.at([length.usual for length in self.lengths])

    def at(self, lengths: Sequence[int]) -> dict[str, int]:
        """The size of each free axis."""
        return {axis: n for own, n in zip(self.lengths, lengths, strict=True) for axis in own.axes}

    def sizes_of(self, shapes: Sequence[Shape]) -> dict[str, int]:
        """Those that inputs of these shapes have. Of axes that must be equal, the first counts."""
        found = {
            axis: n
            for operand, shape in zip(self.inputs, shapes, strict=True)
            for extent, n in zip(operand.spec.shape, shape, strict=True)
            for axis in axes_in(extent)
        }
        return self.at([next(found[x] for x in own.axes if x in found) for own in self.lengths])

    def takes(self, sizes: Sizes) -> bool:
        return all(
            length.takes(sizes[axis]) and sizes[axis] == sizes[length.axes[0]]
            for length in self.lengths
            for axis in length.axes
        ) and all(value_at(extent, sizes) > 0 for extent in self.requires)

    def __str__(self) -> str:
        parts = ("lengths", "requires", "inputs", "results", "setup", "launches")
        return "\n".join(
            f"{part}:" + "".join(f"\n  {item}" for item in getattr(self, part)) for part in parts
        )
