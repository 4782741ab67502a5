"""Memory for packed weights and the like, of which the plans of one planner keep a single copy."""

import weakref
from collections.abc import Hashable, Iterator

from lamella.compiler.lowering import Block, Lowered, Tensor
from lamella.core.devices import CPU, allocator, backend_of
from lamella.core.dtypes import Buffer


class Constants:
    """What the same op makes from the same memory lies in the same memory, while a plan holds it.

    Each plan still makes its constants when their sources have changed, and writes the same bytes.
    """

    def __init__(self) -> None:
        self._made = weakref.WeakValueDictionary[Hashable, Buffer]()

    @property
    def nbytes(self) -> int:
        return sum(memory.nbytes for memory in self._made.values())

    def memory_for(self, lowered: Lowered) -> Iterator[Buffer]:
        """For each output of each constant step. The caller must keep all of them, or none."""
        own: dict[Block, Buffer] = {}

        def place(x: Tensor) -> Hashable:
            return x.block.storage or id(own[x.block]), x.spec, x.layout, x.offset, x.strides

        settings = backend_of(CPU).settings()
        for step in (step for step in lowered.steps if step.constant):
            # Only a native kernel is known to give the same at every call.
            maker = (step.op, settings) if step.kernel.routines else None
            sources = tuple(x and place(x) for x in step.inputs)
            for slot, out in enumerate(step.outputs):
                key = maker, sources, slot, out.spec, out.layout
                if (memory := self._made.get(key)) is None:
                    memory = allocator(out.block.device).allocate_bytes(out.block.nbytes)
                if maker:
                    self._made[key] = memory
                own[out.block] = memory
                yield memory
