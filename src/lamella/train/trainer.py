"""Training and evaluating a model."""

from collections.abc import Mapping
from typing import Any

from lamella.core import checks
from lamella.core.context import Context
from lamella.core.errors import ArgumentTypeError
from lamella.nn import Layer, Model, Sequential
from lamella.optim import Adam, Optimizer
from lamella.plan.plan import PlanOptions
from lamella.train.objective import Loss
from lamella.train.stepper import Stepper

PRECISIONS = ("float32", "float64")


class Trainer:
    """Trains `model` on a loss: a name, a function of (outputs, targets), or a dict by output.

    `precision` converts the model, and defaults to the model's own. A classification loss sets the
    model's `output_activation`. `plan=False` runs every op eagerly, and `PlanOptions` switch off
    single passes of the planner.
    """

    def __init__(
        self,
        model: Layer,
        loss: Loss | Mapping[str, Loss],
        optimizer: Optimizer | None = None,
        *,
        device: str = "cpu",
        precision: str | None = None,
        plan: bool | PlanOptions = True,
    ) -> None:
        if not isinstance(model, Layer):
            raise ArgumentTypeError(f"Trainer takes a model or a layer, got {model!r}")
        if not isinstance(optimizer, Optimizer | None):
            raise ArgumentTypeError(f"expected an optimizer, such as Adam(1e-3), got {optimizer!r}")
        self.device = Context(device).device
        if precision is not None:
            checks.choice("precision", precision, PRECISIONS)
        if not isinstance(plan, PlanOptions):
            options = PlanOptions() if checks.flag("plan", plan) else None
        else:
            options = plan
        self.model = model if isinstance(model, Model) else Sequential(model).astype(model.dtype)
        self._stepper = Stepper(self.model, loss, optimizer or Adam(), options)
        if precision is not None and self.model.dtype != precision:
            self.model.astype(precision)
        self._set_output_activation()

    @property
    def optimizer(self) -> Optimizer:
        return self._stepper.optimizer

    def step(self, x: Any, y: Any, *, weights: Any = None) -> float:
        """One update on one batch. Returns the loss from before it. An empty batch changes nothing."""
        batch = self._stepper.checked(x, y, weights)
        return self._stepper.run(batch, train=True)[0] if len(batch) else 0.0

    def _set_output_activation(self) -> None:
        objectives = self._stepper.objectives
        if all(objective.kind is None for objective in objectives):
            return
        activations = [objective.activation for objective in objectives]
        self.model.output_activation = (
            activations[0]
            if len(activations) == 1
            else dict(zip(self.model.graph.output_names, activations, strict=True))
        )
