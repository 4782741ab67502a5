"""SGD, Adam, and what they share."""

from abc import ABC, abstractmethod
from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, INT64
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.execute import feed, update
from lamella.core.op import Op
from lamella.core.recording import current_origin, on_behalf_of
from lamella.core.storage import Storage
from lamella.primitives.update import AdamUpdate, SGDUpdate


class Optimizer(ABC):
    """Updates the parameters that it is handed, keeping state for each. Set `lr` at any time."""

    def __init__(self, lr: float) -> None:
        self.lr = lr
        self._state: WeakKeyDictionary[Storage, list[Array]] = WeakKeyDictionary()

    @property
    def lr(self) -> float:
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = checks.number("the learning rate", value, 0)

    def step(self, parameters: Iterable[Variable]) -> None:
        """Updates each parameter once, unless it is frozen or has had no gradient since zeroing."""
        self.apply(
            (parameter, parameter.grad)
            for parameter in _each_once(parameters)
            if parameter.requires_grad and not parameter.grad.storage.untouched
        )

    def zero_grad(self, parameters: Iterable[Variable]) -> None:
        for parameter in _each_once(parameters):
            parameter.grad.zero()

    def apply(self, gradients: Iterable[tuple[Variable, Array]]) -> None:
        """Updates each parameter with the gradient beside it."""
        with on_behalf_of(current_origin.get()._replace(phase="update")):
            settings = feed(Spec((len(self._settings()),), FLOAT64), self._settings)
            for parameter, gradient in list(gradients):
                whole = Array(parameter.data.storage)
                state = self._state_of(whole)
                inputs = [gradient.reshaped(whole.shape), settings, whole, *state]
                update(self._op(), inputs, [whole, *state])

    def signature(self) -> Hashable:
        """Changes whenever a recorded update would."""
        return self, len(self._state_specs(Spec((), FLOAT64)))

    def __getstate__(self) -> dict[str, Any]:
        """Copied or pickled together with a model, the state follows the new parameters."""
        return vars(self) | {"_state": dict(self._state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=WeakKeyDictionary(state["_state"]))

    def _state_of(self, parameter: Array) -> list[Array]:
        specs = self._state_specs(parameter.spec)
        state = self._state.setdefault(parameter.storage, [])
        state += [Array.zeros(*spec) for spec in specs[len(state) :]]
        return state[: len(specs)]

    @abstractmethod
    def _op(self) -> Op: ...

    @abstractmethod
    def _settings(self) -> Sequence[float]: ...

    @abstractmethod
    def _state_specs(self, parameter: Spec) -> list[Spec]: ...


class SGD(Optimizer):
    """velocity = momentum * velocity + gradient; parameter -= lr * velocity."""

    def __init__(self, lr: float, *, momentum: float = 0) -> None:
        super().__init__(lr)
        self.momentum = checks.number("momentum", momentum, 0, 1, below=True)

    def _op(self) -> Op:
        return SGDUpdate()

    def _settings(self) -> Sequence[float]:
        return self.lr, self.momentum

    def _state_specs(self, parameter: Spec) -> list[Spec]:
        return [parameter] if self.momentum else []

    def __repr__(self) -> str:
        return f"SGD({self.lr}, momentum={self.momentum})"


class Adam(Optimizer):
    """parameter -= lr * m / (sqrt(v) + eps), with both moments corrected for their zero start."""

    def __init__(
        self, lr: float = 1e-3, *, betas: Sequence[float] = (0.9, 0.999), eps: float = 1e-8
    ) -> None:
        super().__init__(lr)
        if not checks.is_sequence(betas) or len(betas) != 2:
            raise ArgumentError(f"betas must be two numbers, got {betas!r}")
        self.betas = tuple(checks.number("each beta", beta, 0, 1, below=True) for beta in betas)
        self.eps = checks.number("eps", eps, 0)

    def _op(self) -> Op:
        return AdamUpdate()

    def _settings(self) -> Sequence[float]:
        return self.lr, *self.betas, self.eps

    def _state_specs(self, parameter: Spec) -> list[Spec]:
        return [parameter, parameter, Spec((), INT64)]

    def __repr__(self) -> str:
        return f"Adam({self.lr}, betas={self.betas}, eps={self.eps})"


def _each_once(parameters: Any) -> Iterator[Variable]:
    unique: dict[Storage, Variable] = {}
    for item in checks.listed(parameters):
        if not (isinstance(item, Variable) and item.is_leaf):
            raise ArgumentTypeError(
                f"an optimizer takes leaf Variables, as model.parameters() gives, got {item!r}"
            )
        unique.setdefault(item.grad.storage, item)
    return iter(unique.values())
