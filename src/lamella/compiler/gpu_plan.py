"""The replay of a plan that has steps on the GPU."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella.compiler.lowering import Lowered
from lamella.compiler.options import PlanOptions
from lamella.compiler.plan import Arenas, Plan
from lamella.core.backend import find_backend
from lamella.core.devices import CUDA, Staging, gpu, on_host, transfer
from lamella.core.dtypes import Buffer


class GPUPlan(Plan):
    """Each run of steps on the GPU is one CUDA graph. Host steps and transfers go between them."""

    def __init__(self, lowered: Lowered, options: PlanOptions) -> None:
        self._settings = find_backend(CUDA).settings()
        super().__init__(lowered, options)

    def bind(self, arenas: Arenas) -> bool:
        return find_backend(CUDA).settings() == self._settings and super().bind(arenas)

    def unbind(self) -> None:
        super().unbind()
        self._stagings: dict[int, Staging] = {}

    def load(self, inputs: Sequence[Buffer], pointers: dict[int, Buffer] | None = None) -> None:
        for slot, (target, source) in enumerate(zip(self._inputs, inputs, strict=True)):
            if on_host(target) or not target.size:
                _set(target, source)
            else:
                self._staging(slot).deliver(source, target)
        for target, supply in self._feeds:
            _set(target, supply())

    def run(self, inputs: Sequence[Buffer], upcoming: Sequence[Buffer] = ()) -> list[Buffer]:
        """The first inputs of the next run, if `upcoming` has them, go up while this one runs."""
        self.load(inputs)
        self.execute()
        for slot, values in enumerate(upcoming):
            if slot in self._stagings and values.shape == self._inputs[slot].shape:
                self._stagings[slot].send(values)
        return [_fetched(result) for result in self._results]

    def wait(self) -> None:
        gpu().synchronize()

    def _staging(self, slot: int) -> Staging:
        if slot not in self._stagings:
            self._stagings[slot] = gpu().Staging(self.lowered.inputs[slot].spec)
        return self._stagings[slot]

    def _finish_writes(self) -> None:
        for storage in self.written:
            storage.for_writing_on(self.lowered.places[storage], write_only=True)
            storage.finish_write()


def _set(target: Buffer, values: Any) -> None:
    if on_host(target):
        with np.errstate(all="ignore"):
            target[...] = values
    else:
        transfer(target, np.broadcast_to(values, target.shape))


def _fetched(result: Buffer) -> Buffer:
    if on_host(result):
        return result.copy()
    values = np.empty(result.shape, result.dtype)
    transfer(values, result)
    return values
