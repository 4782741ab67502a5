"""An executable that is bound to memory, and its replay."""

import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from operator import is_
from typing import Any

import numpy as np

from lamella.backends.cpu.binding import runner
from lamella.backends.cpu.runtime import Runner
from lamella.compiler.constants import Constants
from lamella.compiler.executable import (
    INPUT,
    POISON,
    RESULT,
    BlockSpec,
    Executable,
    Launch,
    Operand,
    assemble,
)
from lamella.compiler.lowering import LARGE_BYTES, Lowered
from lamella.compiler.passes import PlanOptions
from lamella.compiler.placement import place
from lamella.core.array import Spec
from lamella.core.backend import BoundLaunch, run_all
from lamella.core.changes import SETTINGS, ChangeToken
from lamella.core.devices import CPU, allocator, gpu, on_host, transfer
from lamella.core.dtypes import UINT8, Buffer
from lamella.core.execute import copy_into
from lamella.core.layout import Layout, allocate, layout_of, row_major, same_order
from lamella.core.storage import Storage

# As a float of either width, this byte repeated is NaN.
_NAN_BYTE = 0xFF

#: The memory that plans share, by device.
Arenas = Mapping[str, Buffer]


class Plan:
    """Kernels and memory for one program. `bind` ties them to an arena, and `run` replays them.

    Each run of steps on the GPU is one CUDA graph. Host steps and transfers go between them.
    """

    def __init__(self, lowered: Lowered, options: PlanOptions) -> None:
        self.lowered = lowered
        self.placement = place(lowered, in_place=options.in_place, reuse=options.reuse_memory)
        self._poison = options.poison
        steps = lowered.steps
        written = {tensor.block.storage for step in steps for tensor in step.outputs}
        #: The outside arrays that it writes.
        self.written = [storage for storage in lowered.outside if storage in written]
        read = {tensor.block.storage for step in steps if step.constant for tensor in step.reads}
        self._sources_of_constants = [storage for storage in lowered.outside if storage in read]
        small = all(x.spec.nbytes < LARGE_BYTES for x in (*lowered.inputs, *lowered.results))
        self._small_on_host = small and not lowered.uses_gpu
        self._gpu_settings = gpu().settings() if lowered.uses_gpu else None
        self.unbind()

    @cached_property
    def executable(self) -> Executable:
        return assemble(self.lowered, self.placement, poison=self._poison)

    @cached_property
    def input_layouts(self) -> dict[Spec, Layout]:
        """Those in which large inputs need no copy."""
        large = (x for x in self.lowered.inputs if x.spec.nbytes >= LARGE_BYTES)
        return {x.spec: x.layout for x in large if x.layout is not None}

    @property
    def constant_bytes(self) -> int:
        """Memory beside the arena, for packed weights and the like."""
        steps = self.lowered.steps
        return sum(out.block.nbytes for step in steps if step.constant for out in step.outputs)

    def unbind(self) -> None:
        #: Valid while the outside arrays are as they were bound, but for the plan's own writes.
        self.token = ChangeToken()
        #: What a run does. Native launches in a row are one call, made without the GIL.
        self.replay: list[BoundLaunch] = []
        self._setup: list[BoundLaunch] = []
        self._constants = ChangeToken()
        self._arenas: Arenas | None = None
        self._blocks: list[Buffer] = []
        self._inputs: list[Buffer] = []
        #: For each input on the GPU, by its slot, what uploads it.
        self._stagings: dict[int, Any] = {}
        self._feeds: list[tuple[Buffer, Callable[[], Any]]] = []
        self._results: list[Buffer] = []
        self._large_results: list[Operand] = []

    def bind(self, arenas: Arenas, constants: Constants | None = None) -> bool:
        """Makes it ready to run. False if a weight's layout or the GPU's settings have changed."""
        if self._gpu_settings is not None and self._gpu_settings != gpu().settings():
            return False
        if self.token.valid and arenas is self._arenas:
            return True
        places = self.lowered.places
        for storage in self.written:
            storage.for_writing_on(places[storage])
        token = _token_for(places)
        homes = [storage.buffer_on(device) for storage, device in places.items()]
        if arenas is not self._arenas or not all(map(is_, homes, self._blocks)):
            if list(map(layout_of, homes)) != list(self.lowered.outside.values()):
                return False
            self._bind_anew(arenas, homes, constants or Constants())
        self.token = token
        return True

    def refresh_constants(self) -> None:
        if not self._constants.valid:
            token = _token_for(self._sources_of_constants)
            run_all(self._setup)
            self._constants = token

    def load(self, inputs: Sequence[Buffer], pointers: dict[int, Buffer] | None = None) -> None:
        """Copies in the inputs and the feeds. Large inputs that need no copy go to `pointers`."""
        for slot, target in enumerate(self._inputs):
            source, nbytes = inputs[slot], target.nbytes
            if not nbytes:
                continue
            if slot in self._stagings:
                self._stagings[slot].deliver(source, target)
            elif nbytes >= LARGE_BYTES:
                operand = self.executable.inputs[slot]
                if pointers is not None and self._can_point(operand, source):
                    pointers[operand.block] = source.transpose(operand.layout)
                else:
                    copy_into(target, source)
            elif source.dtype == target.dtype:
                target[...] = source
            else:
                with np.errstate(all="ignore"):
                    target[...] = source
        for target, supply in self._feeds:
            if on_host(target):
                target[...] = supply()
            else:
                transfer(target, np.broadcast_to(supply(), target.shape))

    def run(
        self,
        inputs: Sequence[Buffer],
        prefetch: Sequence[Buffer] = (),
        *,
        private: bool = False,
        any_layout: bool = False,
    ) -> list[Buffer]:
        """The first inputs of the next run, if `prefetch` has them, go to the GPU meanwhile.

        Large inputs and results are bound by pointer. To copy a small one takes less time.
        Results are row-major, unless `any_layout` will do.
        """
        if self._small_on_host:
            self.load(inputs)
            self.execute()
            return [result.copy() for result in self._results]
        large = {
            operand: allocate(*operand.spec, operand.layout)
            for operand in self._large_results
            if any_layout or _is_row_major(operand)
        }
        pointers = {operand.block: large[operand].transpose(operand.layout) for operand in large}
        # Unless it is `private`, an input could be a view of state that the run overwrites.
        self.load(inputs, None if self.written and not private else pointers)
        self.execute(pointers)
        for slot, values in enumerate(prefetch):
            if slot in self._stagings and values.shape == self._inputs[slot].shape:
                self._stagings[slot].send(values)
        return [
            large[operand] if operand in large else _copy_on_host(result)
            for operand, result in zip(self.executable.results, self._results, strict=True)
        ]

    def execute(self, pointers: dict[int, Buffer] | None = None) -> None:
        """Runs the launches. Blocks of inputs and results that `pointers` has lie there."""
        try:
            for part in self.replay:
                if pointers and isinstance(part, Runner):
                    part.run_on(pointers)
                else:
                    part()
        finally:
            if self.written and self.lowered.uses_gpu:
                for storage in self.written:
                    storage.for_writing_on(self.lowered.places[storage], write_only=True)
                    storage.finish_write()
            elif self.written:
                Storage.overwritten(self.written, self.token)

    def wait(self) -> None:
        """Returns once the launches made so far have run. On the host, they have."""
        if self.lowered.uses_gpu:
            gpu().synchronize()

    def bound(self, launches: Iterable[Launch], *, capture: bool = False) -> list[BoundLaunch]:
        """Calls that carry out these launches. `capture` makes graphs of those on the GPU."""
        parts: list[BoundLaunch] = []
        for (native, device), group in itertools.groupby(launches, lambda x: (x.native, x.device)):
            if native:
                parts.append(self._runner(list(group)))
            elif calls := [call for launch in group for call in self._calls(launch)]:
                parts += [gpu().capture(calls)] if capture and device != CPU else calls
        return parts

    def view(self, operand: Operand) -> Buffer:
        memory, spec = self._blocks[operand.block], operand.spec
        device = self.executable.blocks[operand.block].device
        if operand.block < len(self.lowered.outside):
            if device != CPU or operand.layout is None:
                return memory.reshape(spec.shape)
            memory = memory.transpose(layout_of(memory)).reshape(-1).view(UINT8)
        if operand.strides is not None:
            strides = [step * spec.dtype.itemsize for step in operand.strides]
            return np.ndarray(*spec, memory, operand.offset, strides)
        assert operand.layout is not None
        arrange: Callable[..., Buffer] = allocator(device).arrange
        return arrange(memory[operand.offset : operand.offset + spec.nbytes], *spec, operand.layout)

    def _bind_anew(self, arenas: Arenas, homes: list[Buffer], constants: Constants) -> None:
        self.unbind()
        executable = self.executable
        made = dict(zip(executable.constants, constants.memory_for(self.lowered), strict=True))
        others = list(enumerate(executable.blocks))[len(homes) :]
        self._blocks = homes + [made[n] if n in made else _in_arena(x, arenas) for n, x in others]
        self._inputs = list(map(self.view, executable.inputs))
        for slot, target in enumerate(self._inputs):
            if not on_host(target) and target.size:
                self._stagings[slot] = gpu().Staging(executable.inputs[slot].spec)
        self._results = list(map(self.view, executable.results))
        supplies = (supply for _, supply in self.lowered.feeds)
        self._feeds = list(zip(map(self.view, executable.feeds), supplies, strict=True))
        self._large_results = [
            operand
            for operand in executable.results
            if executable.blocks[operand.block].kind == RESULT
            and operand.spec.nbytes >= LARGE_BYTES
            and operand.strides is None
            and operand.spec.nbytes == executable.blocks[operand.block].nbytes
        ]
        self._setup = self.bound(executable.setup)
        self.replay = self.bound(executable.launches, capture=True)
        self._arenas = arenas  # Last, so that a plan whose binding was interrupted is not bound.

    def _runner(self, launches: Sequence[Launch]) -> BoundLaunch:
        used = {x.block for launch in launches for x in (*launch.operands, launch.scratch) if x}
        # Native code takes a block in the order of its memory.
        dense = {n: self._blocks[n].transpose(layout_of(self._blocks[n])) for n in used}
        return runner([launch[:4] for launch in launches], dense)

    def _calls(self, launch: Launch) -> Sequence[BoundLaunch]:
        views: list[Any] = [operand and self.view(operand) for operand in launch.operands]
        if launch.kernel == POISON:
            return [partial(views[0].fill, _NAN_BYTE)]
        step = self.lowered.steps[launch.step]
        count, scratch = len(step.inputs), launch.scratch and self.view(launch.scratch)
        return step.kernel.bind(views[:count], views[count:], scratch)

    def _can_point(self, operand: Operand, values: Buffer) -> bool:
        return (
            self.executable.blocks[operand.block].kind == INPUT
            and (values.shape, values.dtype) == operand.spec
            and values.flags.aligned
            and values.transpose(operand.layout).flags.c_contiguous
        )


def _in_arena(spec: BlockSpec, arenas: Arenas) -> Buffer:
    return arenas[spec.device][spec.offset : spec.offset + spec.nbytes]


def _is_row_major(operand: Operand) -> bool:
    return same_order(operand.spec.shape, operand.layout, row_major(len(operand.spec.shape)))


def _copy_on_host(result: Buffer) -> Buffer:
    if on_host(result):
        return result.copy()
    values = np.empty(result.shape, result.dtype)
    transfer(values, result)
    return values


def _token_for(storages: Collection[Storage]) -> ChangeToken:
    """Nobody is notified of a write to lent memory, so no token on it is valid."""
    if any(storage.lent for storage in storages):
        return ChangeToken()
    return ChangeToken([SETTINGS, *(storage.notifier for storage in storages)])
