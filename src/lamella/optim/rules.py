"""The optimizers. Each also takes `l1`, `l2`, `clip_norm` and `clip_value`: see `Optimizer`."""

from collections.abc import Sequence
from typing import Any, ClassVar

from lamella.core import checks
from lamella.core.array import Spec
from lamella.core.dtypes import INT64
from lamella.core.errors import ArgumentError
from lamella.optim.optimizer import Optimizer
from lamella.optim.schedules import Rate
from lamella.primitives import update

_COUNTER = Spec((), INT64)


def _decay(name: str, value: Any) -> float:
    return checks.number(name, value, 0, 1, below=True)


class SGD(Optimizer):
    """velocity = momentum * velocity + gradient; parameter -= lr * velocity.

    With `nesterov`, parameter -= lr * (gradient + momentum * velocity).
    """

    update_op = update.SGDUpdate
    rule_arguments = ("momentum", "nesterov")
    variant_flag = "nesterov"

    def __init__(
        self, lr: Rate, *, momentum: float = 0, nesterov: bool = False, **options: Any
    ) -> None:
        super().__init__(lr, **options)
        self.momentum = _decay("momentum", momentum)
        self.nesterov = checks.flag("nesterov", nesterov)
        if self.nesterov and not self.momentum:
            raise ArgumentError("nesterov=True needs a momentum above 0, such as momentum=0.9")

    def rule_settings(self) -> Sequence[float]:
        return (self.momentum,)

    def state_specs(self, parameter: Spec) -> dict[str, Spec]:
        return {"velocity": parameter} if self.momentum else {}


class Adam(Optimizer):
    """parameter -= lr * m / (sqrt(v) + eps), with both moments corrected for their zero start.

    `eps_uncorrected` adds eps to the root of v before that is corrected, as TMVA and Keras do.
    """

    update_op = update.AdamUpdate
    rule_arguments: ClassVar[tuple[str, ...]] = ("betas", "eps", "eps_uncorrected")
    variant_flag = "eps_uncorrected"

    def __init__(
        self,
        lr: Rate = 1e-3,
        *,
        betas: Sequence[float] = (0.9, 0.999),
        eps: float = 1e-8,
        eps_uncorrected: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(lr, **options)
        if not checks.is_sequence(betas) or len(betas) != 2:
            raise ArgumentError(f"betas must be two numbers, got {betas!r}")
        self.betas = tuple(_decay("each beta", beta) for beta in betas)
        self.eps = checks.number("eps", eps, 0)
        self.eps_uncorrected = checks.flag("eps_uncorrected", eps_uncorrected)

    def rule_settings(self) -> Sequence[float]:
        return *self.betas, self.eps

    def state_specs(self, parameter: Spec) -> dict[str, Spec]:
        return {"mean": parameter, "mean_square": parameter, "steps": _COUNTER}


class AdamW(Adam):
    """Adam, after parameter *= 1 - lr * weight_decay."""

    rule_arguments = (*Adam.rule_arguments, "weight_decay")

    def __init__(self, lr: Rate = 1e-3, *, weight_decay: float = 0.01, **options: Any) -> None:
        super().__init__(lr, **options)
        self.weight_decay = checks.number("weight_decay", weight_decay, 0)


class Adagrad(Optimizer):
    """v += gradient**2; parameter -= lr * gradient / (sqrt(v) + eps).

    `eps_inside` divides by sqrt(v + eps), as TMVA and Keras do.
    """

    update_op = update.AdagradUpdate
    rule_arguments = ("eps", "eps_inside")
    variant_flag = "eps_inside"

    def __init__(
        self, lr: Rate = 1e-2, *, eps: float = 1e-10, eps_inside: bool = False, **options: Any
    ) -> None:
        super().__init__(lr, **options)
        self.eps = checks.number("eps", eps, 0)
        self.eps_inside = checks.flag("eps_inside", eps_inside)

    def rule_settings(self) -> Sequence[float]:
        return (self.eps,)

    def state_specs(self, parameter: Spec) -> dict[str, Spec]:
        return {"sum_of_squares": parameter}


class RMSprop(Optimizer):
    """SGD on gradient / (sqrt(v) + eps), where v = rho * v + (1 - rho) * gradient**2.

    `eps_inside` divides by sqrt(v + eps), as TMVA and Keras do.
    """

    update_op = update.RMSpropUpdate
    rule_arguments = ("rho", "eps", "momentum", "eps_inside")
    variant_flag = "eps_inside"

    def __init__(
        self,
        lr: Rate = 1e-3,
        *,
        rho: float = 0.99,
        eps: float = 1e-8,
        momentum: float = 0,
        eps_inside: bool = False,
        **options: Any,
    ) -> None:
        super().__init__(lr, **options)
        self.rho = _decay("rho", rho)
        self.eps = checks.number("eps", eps, 0)
        self.momentum = _decay("momentum", momentum)
        self.eps_inside = checks.flag("eps_inside", eps_inside)

    def rule_settings(self) -> Sequence[float]:
        return self.rho, self.eps, self.momentum

    def state_specs(self, parameter: Spec) -> dict[str, Spec]:
        return {"mean_square": parameter} | ({"velocity": parameter} if self.momentum else {})


class Adadelta(Optimizer):
    """step = gradient * sqrt((s + eps) / (v + eps)); parameter -= lr * step.

    v and s are running means, with weight `rho`, of the squared gradient and the squared step.
    """

    update_op = update.AdadeltaUpdate
    rule_arguments = ("rho", "eps")

    def __init__(
        self, lr: Rate = 1.0, *, rho: float = 0.9, eps: float = 1e-6, **options: Any
    ) -> None:
        super().__init__(lr, **options)
        self.rho = _decay("rho", rho)
        self.eps = checks.number("eps", eps, 0)

    def rule_settings(self) -> Sequence[float]:
        return self.rho, self.eps

    def state_specs(self, parameter: Spec) -> dict[str, Spec]:
        return {"mean_square": parameter, "mean_square_step": parameter}
