"""Gives each block an offset in its device's arena, so that blocks alive together never overlap."""

from dataclasses import dataclass

import numpy as np

from lamella.compiler.lowering import Block, Lowered, Step
from lamella.core.devices import CPU
from lamella.core.dtypes import Buffer
from lamella.core.layout import ALIGNMENT, GPU_ALIGNMENT


@dataclass(eq=False)
class Lease:
    """Arena memory that is held from step `first` to step `last`, both included."""

    nbytes: int
    first: int
    last: int
    device: str
    offset: int = 0


@dataclass
class Placement:
    #: Blocks that are computed in place of each other share a lease.
    leases: dict[Block, Lease]
    #: The bytes of each arena that it needs.
    sizes: dict[str, int]

    @property
    def nbytes(self) -> int:
        return sum(self.sizes.values())


def place(lowered: Lowered, *, in_place: bool = True, reuse: bool = True) -> Placement:
    return packed(leases_of(lowered, in_place=in_place), reuse=reuse)


def packed(leases: dict[Block, Lease], *, reuse: bool = True) -> Placement:
    by_device: dict[str, list[Lease]] = {}
    for lease in sorted(dict.fromkeys(leases.values()), key=lambda lease: -lease.nbytes):
        by_device.setdefault(lease.device, []).append(lease)
    return Placement(leases, {device: _pack(own, reuse) for device, own in by_device.items()})


def leases_of(lowered: Lowered, *, in_place: bool) -> dict[Block, Lease]:
    """With no offsets yet, in the order in which the blocks are first used."""
    leases = _lifetimes(lowered)
    if in_place:
        for position, step in enumerate(lowered.steps):
            for slot in step.kernel.overwriters:
                _overwrite_dying_input(step, slot, position, leases)
    return leases


def _pack(largest_first: list[Lease], reuse: bool) -> int:
    """Sets their offsets, and returns the size of their arena."""
    # Those placed so far, by offset. Arrays, since a lease in a deep net has thousands of rivals.
    # An estimate may be asked for a batch whose offsets pass 64 bits.
    total = sum(lease.nbytes for lease in largest_first)
    placed = np.zeros((4, len(largest_first)), np.int64 if total < 2**63 else object)
    for count, lease in enumerate(largest_first):
        starts, ends, firsts, lasts = placed[:, :count]
        rivals = (firsts <= lease.last) & (lease.first <= lasts) if reuse else slice(None)
        lease.offset = _tightest_gap(lease.nbytes, starts[rivals], ends[rivals])
        at = int(starts.searchsorted(lease.offset, "right"))
        placed[:, at + 1 : count + 1] = placed[:, at:count]
        placed[:, at] = lease.offset, lease.offset + lease.nbytes, lease.first, lease.last
    return max(each.offset + each.nbytes for each in largest_first)


def _lifetimes(lowered: Lowered) -> dict[Block, Lease]:
    leases: dict[Block, Lease] = {}

    def hold(block: Block | None, position: int) -> None:
        if block is not None and block.storage is None and not block.constant:
            grain = ALIGNMENT if block.device == CPU else GPU_ALIGNMENT
            nbytes = -(-block.nbytes // grain) * grain
            leases.setdefault(
                block, Lease(nbytes, position, position, block.device)
            ).last = position

    for tensor in (*lowered.inputs, *(tensor for tensor, _ in lowered.feeds)):
        hold(tensor.block, -1)
    for position, step in enumerate(lowered.steps):
        for tensor in (*step.reads, *step.outputs):
            hold(tensor.block, position)
        hold(step.scratch, position)
    for tensor in lowered.results:
        hold(tensor.block, len(lowered.steps))
    return leases


def _overwrite_dying_input(
    step: Step, number: int, position: int, leases: dict[Block, Lease]
) -> None:
    output = step.outputs[number]
    is_part = output.spec.nbytes != output.block.nbytes
    if output.block not in leases or output.layout is None or is_part:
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
        alike = tensor.lies_in(output.layout) and tensor.spec.nbytes == tensor.block.nbytes
        taken = any(leases.get(other.block) is lease for other in step.outputs)
        if lease.last == position and safe and alike and not taken:
            lease.last = leases[output.block].last
            leases[output.block] = lease
            return


def _tightest_gap(nbytes: int, starts: Buffer, ends: Buffer) -> int:
    """Where `nbytes` fit best among rivals that are sorted by their starts."""
    if not len(starts):
        return 0
    taken_to = np.concatenate(([0], np.maximum.accumulate(ends)))
    gaps = starts - taken_to[:-1]
    wide = np.flatnonzero(gaps >= nbytes)
    return int(taken_to[wide[gaps[wide].argmin()] if len(wide) else -1])
