"""Training and evaluating a model."""

import math
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from typing import Any

from lamella.backends.cpu.machine import require_bfloat16
from lamella.core import checks
from lamella.core.context import Context
from lamella.core.errors import ArgumentError, ArgumentTypeError, StateError
from lamella.data.paths import PathLike
from lamella.nn import Layer, Model, Sequential
from lamella.optim import Adam, Optimizer
from lamella.plan.plan import PlanOptions
from lamella.train import samples
from lamella.train.epochs import OnStep, evaluate, train_epochs
from lamella.train.history import History, Record
from lamella.train.objective import Loss
from lamella.train.profiling import Profile, profile
from lamella.train.run_folder import RunFolder
from lamella.train.stepper import Stepper

PRECISIONS = ("float32", "float64", "bfloat16")


class Trainer:
    """Trains `model` on a loss: a name, a function of (outputs, targets), or a dict by output.

    `precision` converts the model, and defaults to the model's own; "bfloat16" keeps float32
    weights and sums, and rounds the factors in training. A classification loss sets the model's
    `output_activation`. `plan=False` runs every op eagerly, and `PlanOptions` switch off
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
        bfloat16 = precision == "bfloat16"
        if bfloat16:
            require_bfloat16()
            precision = "float32"
        if not isinstance(plan, PlanOptions):
            options = PlanOptions() if checks.flag("plan", plan) else None
        else:
            options = plan
        self.model = model if isinstance(model, Model) else Sequential(model).astype(model.dtype)
        self._stepper = Stepper(self.model, loss, optimizer or Adam(), options, bfloat16)
        if precision is not None and self.model.dtype != precision:
            self.model.astype(precision)
        self._set_output_activation()

    @property
    def optimizer(self) -> Optimizer:
        return self._stepper.optimizer

    def step(self, x: Any, y: Any = None, *, weights: Any = None) -> float:
        """One update on one batch. Returns the loss from before it. An empty batch changes nothing.

        For speed, values are searched for NaN only once the loss has turned out not to be finite.
        """
        batch = samples.as_batch(self._stepper, x, y, weights)
        loss = self._stepper.run(batch, train=True)[0] if len(batch) else 0.0
        if not math.isfinite(loss):
            samples.check_batch_finite(self.model, batch)
            raise StateError(
                f"training diverged: the loss is not finite ({loss}); "
                "start again with a lower learning rate, or scale the data"
            )
        return loss

    def fit(
        self,
        x: Any,
        y: Any = None,
        *,
        epochs: int = 1,
        batch_size: int = 32,
        validation: Any = None,
        weights: Any = None,
        shuffle: bool = True,
        out: PathLike | None = None,
        on_step: OnStep | None = None,
        on_epoch: Callable[[Record], object] | None = None,
    ) -> History:
        """Trains on (x, y) or on a data set, all of which is checked before the first update.

        `validation` is (x, y), (x, y, weights) or a data set. The folder `out` gets model.lamella
        and a line of metrics.jsonl after each epoch; an earlier run's files move into a subfolder.
        `on_step(step, steps, mean_loss)` and `on_epoch(metrics)` are told of the progress.
        """
        epochs = checks.integer("epochs", epochs, 0)
        batch_size = checks.integer("batch_size", batch_size, 1)
        shuffle = checks.flag("shuffle", shuffle)
        for name, function in (("on_step", on_step), ("on_epoch", on_epoch)):
            if function is not None and not callable(function):
                raise ArgumentTypeError(f"{name} must be a function, got {function!r}")
        stepper = self._stepper
        records = train_epochs(
            stepper,
            samples.all_checked(stepper, x, y, weights),
            None if validation is None else samples.checked_validation(stepper, validation),
            epochs=epochs,
            batch_size=batch_size,
            shuffle=shuffle,
            on_step=on_step,
        )
        history = History()
        folder = None if out is None else RunFolder(out)
        with folder.claimed(self.model) if folder else nullcontext():
            for record in records:
                history.append(record)
                if folder:
                    folder.record(self.model, record)
                if on_epoch:
                    on_epoch(record)
        return history

    def evaluate(
        self, x: Any, y: Any = None, *, weights: Any = None, batch_size: int | None = None
    ) -> dict[str, float]:
        """The "loss" in inference mode and, for a classification loss, the "accuracy"."""
        data = samples.all_checked(self._stepper, x, y, weights)
        return evaluate(self._stepper, data, batch_size)

    def profile(self, x: Any, y: Any = None, *, weights: Any = None, seconds: float = 2) -> Profile:
        """Each layer's time, algorithm and memory in a step on this batch. Nothing is trained."""
        batch = samples.as_batch(self._stepper, x, y, weights)
        if not len(batch):
            raise ArgumentError("an empty batch has no step to profile")
        return profile(self._stepper, batch, checks.number("seconds", seconds, 0))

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
