"""Learning rates as functions of the step, which counts updates from 0.

Any such function serves as an optimizer's `lr`. It should depend on the step alone, or a resumed
run will differ from an unbroken one.
"""

import bisect
import itertools
import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from lamella.core import checks
from lamella.core.errors import ArgumentError

__all__ = ["Cosine", "Cycles", "Exponential", "Linear", "OneCycle", "Piecewise", "Step", "Warmup"]

Rate = float | Callable[[int], float]


def checked_rate(value: Any) -> Rate:
    if isinstance(value, type):
        raise ArgumentError(f"the learning rate is the class {value.__name__}; make one of it")
    if callable(value):
        schedule: Rate = value
        return schedule
    return checks.number("the learning rate", value, 0)


def rate_at(rate: Rate, step: int) -> float:
    if not callable(rate):
        return rate
    return checks.number(f"the learning rate for step {step}", rate(step), 0)


def described(value: Any) -> str:
    """The same text in every process, which the repr of a function is not."""
    if isinstance(value, tuple):
        return f"[{', '.join(map(described, value))}]"
    if callable(value) and not isinstance(value, Schedule):
        return str(getattr(value, "__name__", type(value).__name__))
    return repr(value)


class Schedule(ABC):
    @abstractmethod
    def __call__(self, step: int) -> float: ...

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={described(value)}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})"


class Step(Schedule):
    """Multiplies the rate by `factor` once `every` so many steps."""

    def __init__(self, lr: float, every: int, factor: float = 0.1) -> None:
        self.lr = checks.number("lr", lr, 0)
        self.every = checks.integer("every", every, 1)
        self.factor = checks.number("factor", factor, 0, 1)

    def __call__(self, step: int) -> float:
        return self.lr * self.factor ** (step // self.every)


class Exponential(Step):
    """Falls smoothly, by `factor` over `every` steps."""

    def __call__(self, step: int) -> float:
        return self.lr * math.pow(self.factor, step / self.every)


class Linear(Schedule):
    """A straight line from `lr` to `final` over `steps`, after which it stays there."""

    def __init__(self, lr: float, steps: int, final: float = 0) -> None:
        self.lr = checks.number("lr", lr, 0)
        self.steps = checks.integer("steps", steps, 1)
        self.final = checks.number("final", final, 0)

    def __call__(self, step: int) -> float:
        done = min(step / self.steps, 1)
        return self.lr * (1 - done) + self.final * done


class Cosine(Linear):
    """Half a cosine from `lr` to `final` over `steps`, after which it stays there."""

    def __call__(self, step: int) -> float:
        return _half_cosine(self.lr, self.final, step / self.steps)


class Warmup(Schedule):
    """Rises to `lr` in `steps` equal parts. If `lr` is a schedule, that then starts from its 0."""

    def __init__(self, lr: Rate, steps: int) -> None:
        self.lr = checked_rate(lr)
        self.steps = checks.integer("steps", steps, 0)

    def __call__(self, step: int) -> float:
        if step < self.steps:
            return rate_at(self.lr, 0) * (step + 1) / self.steps
        return rate_at(self.lr, step - self.steps)


class OneCycle(Schedule):
    """Rises from lr / 25 to `lr` over the share `rise` of `steps`, then falls to lr / 250000."""

    def __init__(self, lr: float, steps: int, rise: float = 0.3) -> None:
        self.lr = checks.number("lr", lr, 0)
        self.steps = checks.integer("steps", steps, 1)
        self.rise = checks.number("rise", rise, 0, 1, below=True)

    def __call__(self, step: int) -> float:
        peak = max(self.rise * self.steps - 1, 0)
        if step < peak:
            return _half_cosine(self.lr / 25, self.lr, step / peak)
        done = (step - peak) / ((self.steps - 1 - peak) or 1)
        return _half_cosine(self.lr, self.lr / 250_000, done)


class Cycles(OneCycle):
    """A `OneCycle` that begins again whenever its `steps` are over."""

    def __call__(self, step: int) -> float:
        return super().__call__(step % self.steps)


class Piecewise(Schedule):
    """Moves on to the next of `rates` at each of `boundaries`. A schedule there starts from 0."""

    def __init__(self, rates: Sequence[Rate], boundaries: Sequence[int]) -> None:
        self.rates = tuple(map(checked_rate, checks.listed(rates)))
        self.boundaries = checks.integers("each boundary", boundaries, 1)
        if len(self.rates) != len(self.boundaries) + 1:
            raise ArgumentError(
                f"{len(self.boundaries)} boundaries need {len(self.boundaries) + 1} rates, "
                f"got {len(self.rates)}"
            )
        if any(first >= second for first, second in itertools.pairwise(self.boundaries)):
            raise ArgumentError(f"the boundaries must rise, got {list(self.boundaries)}")

    def __call__(self, step: int) -> float:
        piece = bisect.bisect_right(self.boundaries, step)
        return rate_at(self.rates[piece], step - (self.boundaries[piece - 1] if piece else 0))


def _half_cosine(start: float, end: float, done: float) -> float:
    return end + (start - end) * (1 + math.cos(math.pi * min(done, 1))) / 2
