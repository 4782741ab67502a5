"""What a step computes: the forward pass, the loss, the gradients and the update.

The planner traces this once, on placeholders, and then replays the plan. Only an eager step runs
it every time.
"""

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable, converted
from lamella.core.array import Array
from lamella.core.dtypes import FLOAT64, Buffer
from lamella.core.errors import ShapeError
from lamella.core.recording import Origin, current_origin, on_behalf_of
from lamella.nn import Mask, Model
from lamella.nn.interface import TIME_AXIS, keep_gradients, mask_of, target_scales
from lamella.ops.convolution import products_in
from lamella.optim import Optimizer
from lamella.train.objective import Objective, owners_of_terms
from lamella.train.step import logits
from lamella.train.step.accumulation import GradientSums, MicroBatch
from lamella.train.step.batch import Batch
from lamella.train.step.guard import Guard


class StepRequest(NamedTuple):
    """A batch, and what is to be done with it."""

    batch: Batch
    train: bool
    #: "total" gives the loss, and a guard's verdict. "losses" gives each term of the outputs'
    #: losses and then each one's count of elements. "outputs" gives the outputs after those.
    results: Literal["total", "losses", "outputs"] = "total"
    micro_batch: MicroBatch | None = None
    guard: Guard | None = None


@dataclass(eq=False)
class ForwardBackward:
    model: Model
    objectives: list[Objective]
    optimizer: Optimizer
    rounding: str | None
    #: Whether a forward pass has shown that no output gives probabilities already.
    ends_in_logits: bool = False
    gradient_sums: GradientSums = field(default_factory=GradientSums)

    def run(self, request: StepRequest, arrays: Sequence[Array]) -> list[Array]:
        """`arrays` are the inputs, targets, weights, masks and a micro-batch's shares, in order."""
        batch, train, results, micro_batch, guard = request
        variables = map(Variable, arrays)
        with guard.forward_pass() if guard else nullcontext():
            losses, counts, outputs = self.forward(batch, variables, train)
        with grad_mode(train), on_behalf_of(Origin(("loss",))):
            terms = losses if micro_batch is None else list(map(operator.mul, losses, variables))
            loss = self.total(terms)
        verdict = self._backward_and_update(loss, micro_batch, guard) if train else []
        if results == "total":
            return [loss.data, *verdict]
        wanted = [*losses, *counts, *(outputs if results == "outputs" else ())]
        return [x.data if isinstance(x, Variable) else Array.scalar(x, FLOAT64) for x in wanted]

    def forward(
        self, batch: Batch, variables: Iterator[Variable], train: bool
    ) -> tuple[list[Variable], list[Any], list[Variable]]:
        """The losses' terms, their counts and the outputs. `batch` says which `variables` come."""

        def taken(arrays: Sequence[Buffer | None]) -> list[Any]:
            return [None if values is None else next(variables) for values in arrays]

        model = self.model
        inputs, targets, (weights,) = map(taken, (batch.inputs, batch.targets, [batch.weights]))
        masks, target_masks = taken(batch.masks), taken(batch.target_masks)
        losses, counts = [], []
        taped = train or (
            not self.ends_in_logits
            and any(logits.ends_in_custom_layer(model, slot) for slot in range(len(targets)))
        )
        with grad_mode(taped), products_in((train and self.rounding) or "float32"):
            results = model.run_outputs(inputs, masks, training=train)
            if masks:
                self._check_masks([mask_of(y) for y in results])
            self._check_outputs(inputs, results)
            for slot, objective in enumerate(self.objectives if taped else ()):
                if objective.activation_for(results[slot].shape):
                    logits.check_tape(model, slot, results[slot])
            self.ends_in_logits = True
            with on_behalf_of(Origin(("loss",), before_update=current_origin.get().before_update)):
                for objective, y, target, scale, mask in itertools.zip_longest(
                    self.objectives, results, targets, target_scales(model), target_masks
                ):
                    pair = [y, target]
                    if scale is not None:
                        pair = [converted(scale.scaled(each), model.dtype) for each in pair]
                    for loss, count in objective.terms(pair[0], pair[1], weights, mask):
                        losses.append(loss)
                        counts.append(count)
        return losses, counts, results

    def total(self, losses: Sequence[Variable]) -> Variable:
        """The weighted sum of the terms of the outputs' losses."""
        factors = [self.objectives[slot].loss_weight for slot in owners_of_terms(self.objectives)]
        terms = (
            loss if factor == 1 else loss * factor
            for factor, loss in zip(factors, losses, strict=True)
        )
        return functools.reduce(operator.add, terms)

    def _backward_and_update(
        self, loss: Variable, micro_batch: MicroBatch | None, guard: Guard | None
    ) -> list[Array]:
        """Returns the guard's verdict, if there is a guard."""
        parameters = self.model.trainable_parameters()  # The forward pass may have built some.
        gradients = leaf_gradients([(loss, None)], parameters)
        if micro_batch:
            with on_behalf_of(Origin(phase="update")):
                gradients = self.gradient_sums.add(gradients, micro_batch.first)
            if not micro_batch.last:
                return []
        keep_gradients(parameters, gradients)
        pairs = (
            (parameter, gradients.pop(parameter.grad.storage))
            for parameter in parameters
            if parameter.grad.storage in gradients
        )
        check = functools.partial(guard.verdict, loss.data) if guard else None
        return self.optimizer.apply_gradients(pairs, check)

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

    def _check_masks(self, masks: Sequence[Mask | None]) -> None:
        for name, mask in zip(self.model.graph.output_names, masks, strict=True):
            if mask is not None and (mask.axis, mask.values.ndim) != (TIME_AXIS, 2):
                raise ShapeError(
                    f"a masked loss wants output {name!r} as (batch, features, time), and its "
                    f"steps are on axis {mask.axis}; end the model with the steps on axis 2"
                )
