"""One batch through the model and the loss, with or without an update."""

import functools
import operator
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamella.autograd.tape import grad_enabled, grad_mode
from lamella.autograd.variable import Variable, leaf_gradients
from lamella.core.array import Array
from lamella.core.dtypes import Buffer, DType
from lamella.core.errors import ShapeError, StateError
from lamella.core.recording import Origin, on_behalf_of
from lamella.nn import Model
from lamella.nn._graph import by_name
from lamella.ops._conv import products_in_bfloat16
from lamella.ops._loss import checked_weights
from lamella.optim import Optimizer
from lamella.plan.plan import PlanOptions
from lamella.plan.planner import Planner
from lamella.plan.record import StepFunction
from lamella.train.objective import Loss, Objective


@dataclass(frozen=True)
class Batch:
    """Checked arrays: one per model input, one per model output, and the samples' weights."""

    inputs: Sequence[Buffer]
    targets: Sequence[Buffer]
    weights: Buffer | None

    def __len__(self) -> int:
        return len(self.inputs[0])

    def __getitem__(self, rows: slice | Buffer) -> "Batch":
        return Batch(
            [values[rows] for values in self.inputs],
            [values[rows] for values in self.targets],
            None if self.weights is None else self.weights[rows],
        )


class Stepper:
    def __init__(
        self,
        model: Model,
        loss: Loss | Mapping[str, Loss],
        optimizer: Optimizer,
        options: PlanOptions | None,
        bfloat16: bool = False,
    ) -> None:
        """With no `options`, every step runs eagerly."""
        self.model = model
        self.optimizer = optimizer
        self._bfloat16 = bfloat16
        names = model.graph.output_names if model.built else ["output"]
        losses = by_name("loss", names, loss) if isinstance(loss, Mapping) else [loss] * len(names)
        self.objectives = [Objective(item) for item in losses]
        self.planner = Planner(options)
        self._planned = options is not None and all(item.plannable for item in self.objectives)

    def checked(self, x: Any, y: Any, weights: Any) -> Batch:
        """Checks any number of samples against the model and the losses, before anything runs."""
        model = self.model
        inputs = model.checked_inputs(x)
        count = len(inputs[0])
        shapes: Any = model.output_shapes([values.shape[1:] for values in inputs])
        given = by_name("y", model.graph.output_names, y)
        targets = [
            objective.checked_targets(values, (count, *shape), model.dtype)
            for objective, values, shape in zip(self.objectives, given, shapes, strict=True)
        ]
        if weights is not None:
            weights = checked_weights(weights, count, model.dtype)
        return Batch(inputs, targets, weights)

    def run(
        self, batch: Batch, *, train: bool, outputs: bool = False
    ) -> tuple[float, list[Buffer]]:
        """The loss from before any update and, if asked for, the model's outputs."""
        loss, *results = self.planner.run(*self.request(batch, train=train, outputs=outputs))
        return float(loss), results

    def request(
        self, batch: Batch, *, train: bool, outputs: bool = False
    ) -> tuple[Hashable | None, StepFunction, list[Buffer], list[DType]]:
        """The arguments of `Planner.run` for this batch."""
        model, weighted = self.model, batch.weights is not None
        if train and not grad_enabled.get():
            raise StateError("a training step needs gradients, so it cannot run within no_grad")

        def step(arrays: Sequence[Array]) -> list[Array]:
            variables = [Variable(array) for array in arrays]
            weights = variables.pop() if weighted else None
            inputs, targets = variables[: len(batch.inputs)], variables[len(batch.inputs) :]
            with grad_mode(train), products_in_bfloat16(train and self._bfloat16):
                results = model.run_outputs(inputs, training=train)
                self._check_outputs(inputs, results)
                with on_behalf_of(Origin(("loss",))):
                    triples = zip(self.objectives, results, targets, strict=True)
                    losses = [objective(y, target, weights) for objective, y, target in triples]
                    loss = functools.reduce(operator.add, losses)
            if train:
                self._update(loss)
            return [loss.data, *(result.data for result in results if outputs)]

        key = None
        if self._planned and (signature := model.signature(training=train)) is not None:
            update = self.optimizer.signature() if train else None
            key = (signature, update, weighted, outputs)
        exact = [*batch.targets, *([] if batch.weights is None else [batch.weights])]
        dtypes = [model.dtype] * len(batch.inputs) + [values.dtype for values in exact]
        return key, step, [*batch.inputs, *exact], dtypes

    def _check_outputs(self, inputs: Sequence[Variable], results: Sequence[Variable]) -> None:
        """The targets were checked against the inferred shapes."""
        shapes = self.model.output_shapes([x.shape[1:] for x in inputs])
        for name, shape, result in zip(self.model.graph.output_names, shapes, results, strict=True):
            wanted = (len(inputs[0]), *shape)
            if not isinstance(result, Variable) or result.shape != wanted:
                raise ShapeError(
                    f"output {name!r} should have shape {wanted}, got {result!r}; a layer's "
                    "forward must give what its output_shape says, in training too"
                )

    def _update(self, loss: Variable) -> None:
        parameters = self.model.trainable_parameters()  # The forward pass may have built some.
        gradients = leaf_gradients([(loss, None)], parameters)
        self.optimizer.apply(
            (parameter, gradients.pop(parameter.grad.storage))
            for parameter in parameters
            if parameter.grad.storage in gradients
        )
