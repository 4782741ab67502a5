"""Has the parts of a join made where they belong in it, so that they need no copy."""

from dataclasses import replace

from lamella.compiler.lowering import Block, Lowered, Step, Tensor
from lamella.primitives.movement import Concat


def make_parts_in_place(lowered: Lowered) -> None:
    """That takes a part that has a block to itself, and has no gaps within the whole."""
    ends = {x.block for x in (*lowered.inputs, *lowered.results)}
    homes: dict[Block, tuple[Block, int]] = {}
    joins = [x for x in lowered.steps if isinstance(x.op, Concat) and x.kernel.routines]
    for step in joins:
        _move_parts(step, homes, ends)
    tensors = {x for step in lowered.steps for x in (*step.reads, *step.outputs)}
    for x in tensors:
        while x.block in homes:
            x.block, offset = homes[x.block]
            x.offset += offset
    done = {step for step in joins if not step.kernel.routines}
    lowered.steps = [step for step in lowered.steps if step not in done]


def _move_parts(step: Step, homes: dict[Block, tuple[Block, int]], ends: set[Block]) -> None:
    op, (whole,), copies = step.op, step.outputs, []
    assert isinstance(op, Concat)
    pieces = op.pieces([x.spec for x in step.reads])
    for x, piece, copy in zip(step.reads, pieces, step.kernel.routines, strict=True):
        own = x.block not in homes and x.block not in ends and not x.block.constant
        if own and x.block.nbytes == x.spec.nbytes and _lies_alike(x, whole):
            homes[x.block] = whole.block, piece.starts[op.axis] * whole.steps[op.axis]
        else:
            copies.append(copy)
    step.kernel = replace(step.kernel, routines=tuple(copies))


def _lies_alike(part: Tensor, whole: Tensor) -> bool:
    axes = zip(part.spec.shape, part.steps, whole.steps, strict=True)
    return all(extent == 1 or own == theirs for extent, own, theirs in axes)
