"""A program made ready to run, and its replay."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from operator import is_
from typing import Any

import numpy as np

from lamella.compiler.lowering import LARGE_INPUT_BYTES, Block, Lowered, Step, Tensor, lower
from lamella.compiler.passes.fuse import fuse
from lamella.compiler.passes.order import prune, schedule, shares_memory
from lamella.compiler.passes.recompute import recompute
from lamella.compiler.placement import Lease, place
from lamella.compiler.program import Program
from lamella.core import changes
from lamella.core.backend import Launch, find_backend
from lamella.core.devices import CPU, gpu
from lamella.core.dtypes import Buffer
from lamella.core.execute import copy_into
from lamella.core.layout import allocate_bytes, arrange, layout_of
from lamella.core.storage import Storage

# As a float of either width, this byte repeated is NaN.
_POISON = 0xFF

#: The memory that plans share, by device.
Arenas = Mapping[str, Buffer]


@dataclass(frozen=True, kw_only=True)
class PlanOptions:
    """The planner's passes, each of which can be switched off. Only rounding depends on them."""

    #: Merge neighbouring ops into one pass over memory.
    fuse: bool = True
    #: Update each weight as soon as its gradient is complete.
    early_updates: bool = True
    #: Let an op overwrite an input that nothing else needs.
    in_place: bool = True
    #: Give the memory of dead values to new ones.
    reuse_memory: bool = True
    #: Fill dead memory with NaN after every op, to expose a read of it. Slow.
    poison: bool = False


def rewrite(program: Program, options: PlanOptions) -> Lowered:
    """All the passes but the placing of memory."""
    program = prune(recompute(program))
    if options.fuse:
        program = fuse(program)
    early_updates = options.early_updates and not shares_memory(program)
    return lower(schedule(program, early_updates=early_updates))


def memory_on(device: str, count: int) -> Buffer:
    return allocate_bytes(count) if device == CPU else gpu().allocate_bytes(count)


class Plan:
    """Kernels and memory for one program. `bind` ties them to an arena, and `run` replays them."""

    def __init__(self, lowered: Lowered, options: PlanOptions) -> None:
        self.lowered = lowered
        self.placement = place(self.lowered, in_place=options.in_place, reuse=options.reuse_memory)
        self._poison = options.poison
        steps = self.lowered.steps
        written = {tensor.block.storage for step in steps for tensor in step.outputs}
        self._written = [storage for storage in self.lowered.outside if storage in written]
        self._only_read = [storage for storage in self.lowered.outside if storage not in written]
        watched = {tensor.block.storage for step in steps if step.constant for tensor in step.reads}
        self._watched = [storage for storage in self.lowered.outside if storage in watched]
        self._lent = False
        self.unbind()

    @property
    def constant_bytes(self) -> int:
        """Memory beside the arena, for packed weights and the like."""
        steps = self.lowered.steps
        return sum(out.block.nbytes for step in steps if step.constant for out in step.outputs)

    def unbind(self) -> None:
        self._arenas: Arenas = {}
        self._homes: list[Buffer] = []
        self._constants: dict[Block, Buffer] = {}
        self._versions: list[int] | None = None
        self._inputs: list[Buffer] = []
        self._feeds: list[tuple[Buffer, Callable[[], Any]]] = []
        self._results: list[Buffer] = []
        self._prepare: Launch | None = None
        self._replay: Launch | None = None
        #: The `changes.stamp` after its latest run, at which its outside arrays were as bound.
        self._settled: object = None

    def bind(self, arenas: Arenas) -> bool:
        """Makes the plan ready to run. False if an outside array now has another layout."""
        if self._settled is changes.stamp and arenas is self._arenas:
            return True
        homes = self._outside_buffers()
        self._lent = any(storage.lent for storage in self.lowered.outside)
        if (
            self._replay is not None
            and arenas is self._arenas
            and all(map(is_, homes, self._homes))
        ):
            return True
        if (
            dict(zip(self._written + self._only_read, map(layout_of, homes), strict=True))
            != self.lowered.outside
        ):
            return False
        self.unbind()
        self._arenas, self._homes = arenas, homes
        self._inputs = [self._buffer(tensor) for tensor in self.lowered.inputs]
        self._feeds = [(self._buffer(tensor), source) for tensor, source in self.lowered.feeds]
        self._results = [self._buffer(tensor) for tensor in self.lowered.results]
        constant: list[tuple[str, Launch]] = []
        varying: list[tuple[str, Launch]] = []
        for position, step in enumerate(self.lowered.steps):
            launches = [(step.kernel.device, launch) for launch in self.launches(step)]
            (constant if step.constant else varying).extend(launches)
            if self._poison:
                varying.extend(self._poison_after(position))
        self._prepare = self._join(constant, often=False)
        self._replay = self._join(varying, often=True)
        return True

    def refresh_constants(self) -> bool:
        """Returns whether they will hold until the next change that `core.changes` notes."""
        assert self._prepare is not None
        # A write to lent memory raises no version, so what is derived from it is never current.
        versions = [-1 if storage.lent else storage.version for storage in self._watched]
        lasting = -1 not in versions
        if versions != self._versions or not lasting:
            self._prepare()
            self._versions = versions
        return lasting

    def load(self, inputs: Sequence[Buffer]) -> None:
        """Copies in the inputs and the feeds."""
        for slot, target in enumerate(self._inputs):
            source = inputs[slot]
            if target.nbytes >= LARGE_INPUT_BYTES:
                copy_into(target, source)
            elif source.dtype == target.dtype:
                target[...] = source
            else:
                with np.errstate(all="ignore"):
                    target[...] = source
        for target, supply in self._feeds:
            target[...] = supply()

    def run(self, inputs: Sequence[Buffer], upcoming: Sequence[Buffer] = ()) -> list[Buffer]:
        """`upcoming` is the first inputs of the next run, which only a GPU gains from."""
        assert self._replay is not None
        self.load(inputs)
        try:
            self._replay()
        finally:
            if self._written:  # What has been read since they were bound is out of date.
                Storage.overwritten(self._written)
        if self._lent:
            for storage in self._written:
                storage.finish_write()
        elif self._written:
            self._settled = changes.stamp
        return [result.copy() for result in self._results]

    def wait(self) -> None:
        """Returns once the launches made so far have run. On the host, they have."""

    def launches(self, step: Step) -> Sequence[Launch]:
        return step.kernel.bind(
            [None if tensor is None else self._buffer(tensor) for tensor in step.inputs],
            [self._buffer(tensor) for tensor in step.outputs],
            None if step.scratch is None else self._memory(step.scratch),
        )

    def _outside_buffers(self) -> list[Buffer]:
        return [*map(Storage.home_for_writing, self._written), *map(Storage.home, self._only_read)]

    def _join(self, launches: Sequence[tuple[str, Launch]], *, often: bool) -> Launch:
        """One launch, of launches that each come with their device."""
        return find_backend().join([launch for _, launch in launches])

    def _buffer(self, tensor: Tensor) -> Buffer:
        block = tensor.block
        if block.storage is not None:
            return block.storage.buffer_on(block.device).reshape(tensor.spec.shape)
        assert tensor.layout is not None
        view = arrange if block.device == CPU else gpu().arrange
        return view(self._memory(block), *tensor.spec, tensor.layout)

    def _memory(self, block: Block) -> Buffer:
        if block.constant:
            if block not in self._constants:
                self._constants[block] = memory_on(block.device, block.nbytes)
            return self._constants[block]
        return self._leased(self.placement.leases[block])[: block.nbytes]

    def _leased(self, lease: Lease) -> Buffer:
        return self._arenas[lease.device][lease.offset : lease.offset + lease.nbytes]

    def _poison_after(self, position: int) -> list[tuple[str, Launch]]:
        return [
            (lease.device, partial(self._leased(lease).fill, _POISON))
            for lease in self.placement.leases.values()
            if lease.last == position
        ]
