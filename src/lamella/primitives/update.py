"""Optimizer updates. Their settings come in a float64 array, so a replay never freezes them."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.op import Op, Outputs


@dataclass(frozen=True)
class _Update(Op):
    """(gradient, settings, parameter, *state) to the next (parameter, *state), in place."""

    def infer(self, gradient: Spec, settings: Spec, *updated: Spec) -> Sequence[Spec]:
        return updated


class SGDUpdate(_Update):
    """Settings: rate, momentum. State: the velocity, or nothing without momentum."""

    def compute(
        self, out: Outputs, gradient: Buffer, settings: Buffer, parameter: Buffer, *state: Buffer
    ) -> None:
        rate, momentum = settings.tolist()
        if state:
            out[1][...] = gradient = momentum * state[0] + gradient
        out[0][...] = parameter - rate * gradient


class AdamUpdate(_Update):
    """Settings: rate, beta1, beta2, eps. State: the two moments and the count of steps."""

    def compute(
        self, out: Outputs, gradient: Buffer, settings: Buffer, parameter: Buffer, *state: Buffer
    ) -> None:
        rate, beta1, beta2, eps = settings.tolist()
        first = beta1 * state[0] + (1 - beta1) * gradient
        second = beta2 * state[1] + (1 - beta2) * gradient * gradient
        steps = int(state[2]) + 1
        deviation = np.sqrt(second / (1 - beta2**steps)) + eps
        out[0][...] = parameter - rate / (1 - beta1**steps) * first / deviation
        out[1][...], out[2][...], out[3][...] = first, second, steps
