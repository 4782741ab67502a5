"""Gives each block an offset in one arena, so that blocks alive together never overlap."""

from dataclasses import dataclass

from lamella.core.layout import ALIGNMENT, same_order
from lamella.plan.lower import Block, Lowered, Step


@dataclass(eq=False)
class Lease:
    """Arena memory that is held from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int
    offset: int = 0


@dataclass
class Placement:
    #: Blocks that are computed in place of each other share a lease.
    leases: dict[Block, Lease]
    nbytes: int


def place(lowered: Lowered, *, in_place: bool = True, reuse: bool = True) -> Placement:
    leases = _lifetimes(lowered)
    if in_place:
        for position, step in enumerate(lowered.steps):
            _overwrite_dying_input(step, position, leases)
    placed: list[Lease] = []
    for lease in sorted(dict.fromkeys(leases.values()), key=lambda lease: -lease.nbytes):
        rivals = [
            other
            for other in placed
            if not reuse or (other.first <= lease.last and lease.first <= other.last)
        ]
        lease.offset = _tightest_gap(lease.nbytes, rivals)
        placed.append(lease)
    return Placement(leases, max((lease.offset + lease.nbytes for lease in placed), default=0))


def _lifetimes(lowered: Lowered) -> dict[Block, Lease]:
    leases: dict[Block, Lease] = {}

    def hold(block: Block | None, position: int) -> None:
        if block is not None and block.storage is None and not block.constant:
            nbytes = -(-block.nbytes // ALIGNMENT) * ALIGNMENT
            leases.setdefault(block, Lease(nbytes, position, position)).last = position

    for tensor in (*lowered.inputs, *lowered.feeds):
        hold(tensor.block, -1)
    for position, step in enumerate(lowered.steps):
        for tensor in (*step.reads, *step.outputs):
            hold(tensor.block, position)
        hold(step.scratch, position)
    for tensor in lowered.results:
        hold(tensor.block, len(lowered.steps))
    return leases


def _overwrite_dying_input(step: Step, position: int, leases: dict[Block, Lease]) -> None:
    output = step.outputs[0]
    if output.block not in leases or output.layout is None:
        return
    for slot in step.kernel.overwrites:
        tensor = step.inputs[slot]
        if tensor is None or tensor.block not in leases or tensor.spec != output.spec:
            continue
        lease = leases[tensor.block]
        # The same memory may come in again, but only where it too may be overwritten.
        safe = all(
            other is None
            or leases.get(other.block) is not lease
            or (other is tensor and index in step.kernel.overwrites)
            for index, other in enumerate(step.inputs)
        )
        alike = same_order(output.spec.shape, tensor.layout, output.layout)
        if lease.last == position and safe and alike:
            lease.last = leases[output.block].last
            leases[output.block] = lease
            return


def _tightest_gap(nbytes: int, rivals: list[Lease]) -> int:
    end, gaps = 0, []
    for rival in sorted(rivals, key=lambda lease: lease.offset):
        if rival.offset - end >= nbytes:
            gaps.append((rival.offset - end, end))
        end = max(end, rival.offset + rival.nbytes)
    return min(gaps)[1] if gaps else end
