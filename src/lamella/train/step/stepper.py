"""One batch through the model and the loss, with or without an update."""

import functools
import itertools
import operator
from collections.abc import Hashable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from typing import Any, NamedTuple

import numpy as np

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.tape import grad_enabled, grad_mode
from lamella.autograd.variable import Variable, converted
from lamella.compiler.options import PlanOptions
from lamella.compiler.planner import Planner
from lamella.compiler.tracing import StepFunction
from lamella.core.array import Array
from lamella.core.dtypes import FLOAT64, Buffer, DType
from lamella.core.errors import ShapeError, StateError
from lamella.core.execute import update
from lamella.core.op import Copy
from lamella.core.recording import Origin, active_recorder, current_origin, on_behalf_of
from lamella.core.storage import Storage
from lamella.data import Dataset, Samples
from lamella.nn import Mask, Model
from lamella.nn.interface import TIME_AXIS, by_name, keep_gradients, mask_of, target_scales
from lamella.ops.convolution import products_in
from lamella.ops.losses import checked_weights
from lamella.optim import Optimizer
from lamella.parallel.world import ALONE, Team
from lamella.primitives.elementwise import Add
from lamella.train.objective import OVERLAPS, REGRESSIONS, Loss, Objective
from lamella.train.step import logits
from lamella.train.step.batch import Batch
from lamella.train.step.guard import Guard
from lamella.train.step.target_masks import target_masks


class Part(NamedTuple):
    """The place of a batch among those whose gradients add up to one update."""

    first: bool
    last: bool
    #: For each output, its share of the loss elements of them all.
    shares: Sequence[float]


class Outcome(NamedTuple):
    """For each output: the mean loss from before any update, its count, and the values."""

    losses: list[float]
    counts: list[float]
    outputs: list[Buffer]


class Stepper:
    #: The ranks that take each step together.
    team: Team = ALONE

    def __init__(
        self,
        model: Model,
        loss: Loss | Mapping[str, Loss],
        optimizer: Optimizer,
        options: PlanOptions | None,
        rounding: str | None = None,
    ) -> None:
        """With no `options`, every step runs eagerly."""
        self.model = model
        self.optimizer = optimizer
        #: "tf32" or "bfloat16", if the factors of products may be rounded in training.
        self.rounding = rounding
        names = model.graph.output_names if model.built else ["output"]
        losses = by_name("loss", names, loss) if isinstance(loss, Mapping) else [loss] * len(names)
        self.objectives = [Objective(item) for item in losses]
        self.planner, self._mask_planner = Planner(options), Planner()
        self._planned = options is not None and all(item.plannable for item in self.objectives)
        #: Where parts add up their gradients, by the storage of the parameter's `grad`.
        self._sums: dict[Storage, Array] = {}
        self._summed: set[Storage] = set()
        #: Whether a forward pass has shown that no output gives probabilities already.
        self._ends_in_logits = False
        self._latest_dtypes: tuple[object, list[DType]] = (None, [])

    def checked(self, x: Any, y: Any, weights: Any, mask: Any = None) -> Batch:
        """Checks shapes, labels, weights and masks, before anything runs."""
        model = self.model
        inputs = model.checked_inputs(x)
        shapes = model.output_shapes([values.shape[1:] for values in inputs])
        return self._checked(
            inputs, shapes, by_name("y", model.graph.output_names, y), weights, mask
        )

    def reading(self, data: Dataset, *, every_row: bool) -> dict[str, Any]:
        """The options with which `data.batches` reads just what this rank needs."""
        return {}

    def checked_samples(self, given: Samples, data: Dataset) -> Batch:
        return self.checked(given.x, given.y, given.weights, given.mask)

    @contextmanager
    def checking(self, total: int | None = None) -> Iterator[None]:
        """Around checks of this rank's share of a batch, of `total` samples if they are counted."""
        yield

    def own_share(self, batch: Batch) -> Batch | None:
        """What goes with the outputs that `run` gave, if this rank is the one to score them."""
        return batch

    def gather(self, *, everywhere: bool = True) -> None:
        """Makes sharded weights whole, and the optimizer's state `everywhere` or on the leader."""

    def _checked(
        self, inputs: list[Buffer], shapes: Any, given: Sequence[Any], weights: Any, mask: Any
    ) -> Batch:
        """From checked inputs, and the shapes of the samples that they give."""
        model, count = self.model, len(inputs[0])
        masks: Any = ()
        real: Any = ()
        if mask is not None:
            masks = model.checked_masks(mask, inputs)
            real = target_masks(model, self._mask_planner, inputs, masks)
        targets = [
            objective.checked_targets(values, (count, *shape), kept)
            for objective, values, shape, kept in itertools.zip_longest(
                self.objectives, given, shapes, real
            )
        ]
        if weights is not None:
            weights = checked_weights(weights, count, FLOAT64)
        return Batch(inputs, targets, weights, masks, real)

    def step(self, batch: Batch, guard: Guard) -> tuple[float, float]:
        """The loss, and the guard's verdict, on which the update depends. It calls no hooks."""
        loss, verdict = self._execute(batch, train=True, guard=guard)
        return float(loss), float(verdict)

    def run(self, batch: Batch, *, train: bool, outputs: bool, part: Part | None = None) -> Outcome:
        """With the details that metrics need. The values of the `outputs` only if asked for."""
        detail = "outputs" if outputs else "losses"
        results = self._execute(batch, train=train, detail=detail, part=part)
        if train and (part is None or part.last):
            self.model.update_layers()
        count = len(self.objectives)
        numbers = [float(result) for result in results[: 2 * count]]
        losses = [loss * batch.weight_unit for loss in numbers[:count]]
        return Outcome(losses, numbers[count:], results[2 * count :])

    def split(self, batch: Batch, size: int) -> Iterator[tuple[Batch, Part | None]]:
        """Batches of at most `size` samples, which together make the update that this one would."""
        if len(batch) <= size:
            yield batch, None
            return
        parts = list(batch.parts(size))
        counts = np.array([self._counts(part) for part in parts], FLOAT64)
        for index, shares in enumerate(counts / np.maximum(counts.sum(axis=0), 1)):
            yield parts[index], Part(index == 0, index == len(parts) - 1, shares)

    def request(
        self,
        batch: Batch,
        *,
        train: bool,
        detail: str | None = None,
        part: Part | None = None,
        guard: Guard | None = None,
    ) -> tuple[Hashable | None, StepFunction, list[Buffer], list[DType]]:
        """The arguments of `Planner.run` for this batch."""
        model = self.model
        if train and not grad_enabled.get():
            raise StateError("a training step needs gradients, so it cannot run within no_grad")

        def step(arrays: Sequence[Array]) -> list[Array]:
            variables = map(Variable, arrays)
            with guard.forward_pass() if guard else nullcontext():
                losses, counts, results = self._forward(batch, variables, train)
            with grad_mode(train), on_behalf_of(Origin(("loss",))):
                terms = losses if part is None else list(map(operator.mul, losses, variables))
                loss = functools.reduce(operator.add, terms)
            verdict = self._update(loss, part, guard) if train else []
            if detail is None:
                return [loss.data, *verdict]
            wanted = [*losses, *counts, *(results if detail == "outputs" else ())]
            return [x.data if isinstance(x, Variable) else Array.scalar(x, FLOAT64) for x in wanted]

        arrays = [*batch.inputs, *batch.targets]
        if batch.weights is not None:
            arrays.append(batch.weights / batch.weight_unit)
        masked: Hashable = None
        if batch.masks:
            masks = (*batch.masks, *batch.target_masks)
            masked = tuple(mask is None for mask in masks)
            arrays += [mask for mask in masks if mask is not None]
        if part:
            arrays += [np.array(share, model.dtype) for share in part.shares]
        key = None
        if self._planned and (signature := model.plan_key(training=train)) is not None:
            rule = self.optimizer.plan_key() if train else None
            key = (signature, rule, batch.weights is None, detail, masked, part and part[:2], guard)
        # A small model's step is short enough for this to be worth remembering.
        question = (key, [values.dtype for values in arrays])
        if key is None or question != self._latest_dtypes[0]:
            dtypes = self._dtypes(batch, train)
            self._latest_dtypes = question, dtypes + question[1][len(dtypes) :]
        return key, step, arrays, self._latest_dtypes[1]

    def _dtypes(self, batch: Batch, train: bool) -> list[DType]:
        """What the inputs, targets and weights are converted to. A batch holds them unrounded."""
        model = self.model
        dtypes = model.input_dtypes()
        for objective, values, dtype, scale in zip(
            self.objectives,
            batch.targets,
            model.output_dtypes(),
            target_scales(model),
            strict=True,
        ):
            # A loss that is only reported can afford float64.
            exact = not train and objective.kind in REGRESSIONS and values.dtype == FLOAT64
            labels = values.dtype.kind != "f" and scale is None
            dtypes.append(values.dtype if exact or labels else dtype)
        return dtypes if batch.weights is None else [*dtypes, model.dtype]

    def _execute(self, batch: Batch, **request: Any) -> list[Buffer]:
        return self.planner.run(*self.request(batch, **request), upcoming=batch.upcoming)

    def eager_loss(self, batch: Batch, *, train: bool) -> Variable:
        """The loss with its tape, and no update."""
        _, _, arrays, dtypes = self.request(batch, train=train)
        variables = map(Variable, map(Array.wrapping, arrays, dtypes))
        return functools.reduce(operator.add, self._forward(batch, variables, train)[0])

    def _forward(
        self, batch: Batch, variables: Iterator[Variable], train: bool
    ) -> tuple[list[Variable], list[Any], list[Variable]]:
        """Each output's loss, count and values. It takes `variables` in the order of `request`."""

        def taken(arrays: Sequence[Buffer | None]) -> list[Any]:
            return [None if values is None else next(variables) for values in arrays]

        model = self.model
        inputs, targets, (weights,) = map(taken, (batch.inputs, batch.targets, [batch.weights]))
        masks, real = taken(batch.masks), taken(batch.target_masks)
        losses, counts = [], []
        taped = train or (
            not self._ends_in_logits
            and any(logits.ends_by_hand(model, slot) for slot in range(len(targets)))
        )
        with grad_mode(taped), products_in((train and self.rounding) or "float32"):
            results = model.run_outputs(inputs, masks, training=train)
            if masks:
                self._check_masks([mask_of(y) for y in results])
            self._check_outputs(inputs, results)
            for slot, objective in enumerate(self.objectives if taped else ()):
                if objective.activation_for(results[slot].shape):
                    logits.check_tape(model, slot, results[slot])
            self._ends_in_logits = True
            with on_behalf_of(Origin(("loss",), before_update=current_origin.get().before_update)):
                for objective, y, target, scale, mask in itertools.zip_longest(
                    self.objectives, results, targets, target_scales(model), real
                ):
                    pair = [y, target]
                    if scale is not None:
                        pair = [converted(scale.scaled(each), model.dtype) for each in pair]
                    loss, count = objective.loss_and_count(pair[0], pair[1], weights, mask)
                    losses.append(loss)
                    counts.append(count)
        return losses, counts, results

    def _counts(self, part: Batch) -> list[int]:
        """In proportion to each output's loss elements, among the parts of one batch."""
        counts = []
        for objective, mask in itertools.zip_longest(self.objectives, part.target_masks):
            if mask is None:
                counts.append(len(part))
            else:
                per_sample = objective.kind in OVERLAPS
                counts.append(int(np.count_nonzero(mask.any(axis=1) if per_sample else mask)))
        return counts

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

    def _update(self, loss: Variable, part: Part | None, guard: Guard | None) -> list[Array]:
        parameters = self.model.trainable_parameters()  # The forward pass may have built some.
        gradients = leaf_gradients([(loss, None)], parameters)
        if part:
            with on_behalf_of(Origin(phase="update")):
                gradients = self._accumulated(gradients, part)
            if not part.last:
                return []
        keep_gradients(parameters, gradients)
        pairs = (
            (parameter, gradients.pop(parameter.grad.storage))
            for parameter in parameters
            if parameter.grad.storage in gradients
        )
        judge = functools.partial(guard.verdict, loss.data) if guard else None
        return self.optimizer.apply_gradients(pairs, judge)

    def _accumulated(self, gradients: dict[Storage, Array], part: Part) -> dict[Storage, Array]:
        """Adds a part's gradients to the sums. Eager parts need not all reach the same weights."""
        if part.first:
            self._summed = set()
        elif active_recorder.get() is not None:  # The first part's replay has left no note.
            self._summed = set(gradients)
        for storage, gradient in gradients.items():
            total = self._sums.setdefault(storage, Array.zeros(*gradient.spec))
            if storage in self._summed:
                update(Add(), [total, gradient], [total])
            else:
                update(Copy(total.dtype), [gradient], [total])
        self._summed |= gradients.keys()
        return {storage: self._sums[storage] for storage in self._summed}
