"""The state that a recurrent layer carries from one call to the next."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer
from lamella.core.errors import ShapeError
from lamella.core.execute import feed, update
from lamella.core.op import Copy


class CarriedState:
    """A call is fed the states from the host, so a replay too sees a reset or another batch size.

    Recording a call, as `summary` does, therefore changes nothing.
    """

    def __init__(self) -> None:
        #: Where calls leave their states. Plans write there, so each size keeps its arrays.
        self._homes: dict[Spec, list[Array]] = {}
        self._current: list[Array] | None = None

    def initial(self, spec: Spec, count: int) -> list[Variable]:
        self._home(spec, count)
        return [Variable(feed(spec, partial(self._resume, spec, slot))) for slot in range(count)]

    def keep(self, states: Sequence[Variable]) -> None:
        for home, state in zip(self._homes[states[0].data.spec], states, strict=True):
            update(Copy(home.dtype), [state.data], [home])

    def read(self) -> list[Buffer] | None:
        return None if self._current is None else [home.read().copy() for home in self._current]

    def write(self, states: Sequence[Buffer]) -> None:
        self._current = self._home(Spec(states[0].shape, states[0].dtype), len(states))
        for home, state in zip(self._current, states, strict=True):
            home.assign(state)

    def reset(self) -> None:
        self._current = None

    def _home(self, spec: Spec, count: int) -> list[Array]:
        return self._homes.setdefault(spec, [Array.zeros(*spec) for _ in range(count)])

    def _resume(self, spec: Spec, slot: int) -> Buffer:
        if self._current is not self._homes[spec]:
            states = self.read() or [np.zeros(spec.shape)] * len(self._homes[spec])
            if states[0].shape != spec.shape:
                raise ShapeError(
                    f"a stateful layer carries the state of {len(states[0])} sequences, but got a "
                    f"batch of {spec.shape[0]}; keep the batch size, or call reset_state() first"
                )
            self.write([state.astype(spec.dtype) for state in states])
        return self._homes[spec][slot].read()
