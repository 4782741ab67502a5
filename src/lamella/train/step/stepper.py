"""Checks a batch, and hands it to the planner with the function that computes a step."""

import functools
from collections.abc import Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np

from lamella.autograd.tape import grad_enabled
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import Planner, Traced
from lamella.compiler.tracing import StepFunction
from lamella.core.dtypes import FLOAT64, Buffer, DType, Shape
from lamella.core.errors import StateError
from lamella.data import Dataset, Samples
from lamella.data.fields import with_cells_unknown
from lamella.nn import Model
from lamella.nn.interface import by_name, target_scales
from lamella.ops.loss_targets import checked_weights, product_of
from lamella.optim import Optimizer
from lamella.parallel.world import SINGLE_RANK, Communicator
from lamella.train.objective import REGRESSIONS, Objective
from lamella.train.step.batch import Batch
from lamella.train.step.forward_backward import ForwardBackward, StepRequest
from lamella.train.step.target_masks import target_masks


class Stepper:
    """Takes steps in one process. `SplitStepper` takes them on several ranks."""

    #: The ranks that take each step together.
    comm: Communicator = SINGLE_RANK

    def __init__(
        self,
        model: Model,
        objectives: list[Objective],
        optimizer: Optimizer,
        options: PlanOptions | None,
        rounding: str | None = None,
    ) -> None:
        """With no `options`, every step runs eagerly."""
        self.model = model
        self.optimizer = optimizer
        #: "tf32" or "bfloat16", if the factors of products may be rounded in training.
        self.rounding = rounding
        self.objectives = objectives
        self.forward_backward = ForwardBackward(model, self.objectives, optimizer, rounding)
        self.planner, self._mask_planner = Planner(options), Planner(answers=False)
        self._planned = options is not None
        #: Whether the step of a `plannable` model is recorded once, and not traced every time.
        self.replays = self._planned and all(item.plannable for item in self.objectives)
        self._latest_dtypes: tuple[object, list[DType]] = (None, [])
        self._latest_shapes: tuple[object, Any] = (None, None)

    def run(self, request: StepRequest) -> list[Buffer]:
        """The results that the request asks for. The layers' `update` hooks are not called."""
        key, function, arrays, dtypes = self.planner_arguments(request)
        return self.planner.run(key, function, arrays, dtypes, prefetch=request.batch.next_inputs)

    def planner_arguments(
        self, request: StepRequest
    ) -> tuple[Hashable | None, StepFunction, list[Buffer], list[DType]]:
        """The plan's key or None for an eager step, the function, its inputs and their dtypes."""
        model = self.model
        batch, train, results, micro_batch, guard = request
        if train and not grad_enabled.get():
            raise StateError("a training step needs gradients, so it cannot run within no_grad")
        arrays = [*batch.inputs, *batch.targets]
        if batch.weights is not None:
            arrays.append(batch.weights / batch.weight_unit)
        masked: Hashable = None
        if batch.masks or batch.target_masks:
            masks = (*batch.masks, *batch.target_masks)
            masked = len(batch.masks), *(mask is None for mask in masks)
            arrays += [mask for mask in masks if mask is not None]
        if micro_batch:
            arrays += [np.array(share, model.dtype) for share in micro_batch.shares]
        place = micro_batch and (micro_batch.first, micro_batch.last)
        kind = (batch.weights is None, results, masked, place, guard)
        signature = model.plan_key(training=train) if self.replays else None
        key: Hashable = Traced((train, kind), guard is None) if self._planned else None
        if signature is not None:
            key = (signature, self.optimizer.plan_key() if train else None, kind)
        # A small model's step is short enough for this to be worth remembering.
        question = (key, [values.dtype for values in arrays])
        if signature is None or question != self._latest_dtypes[0]:
            dtypes = self._dtypes(batch, train)
            self._latest_dtypes = question, dtypes + question[1][len(dtypes) :]
        function = functools.partial(self.forward_backward.run, request)
        return key, function, arrays, self._latest_dtypes[1]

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

    def checked(self, x: Any, y: Any, weights: Any, mask: Any = None) -> Batch:
        """Checks shapes, labels, weights and masks, before anything runs."""
        model = self.model
        inputs, (y, mask) = model.checked_inputs(x), with_cells_unknown(y, mask)
        shapes = self._output_shapes([values.shape[1:] for values in inputs])
        targets = by_name("y", model.graph.output_names, y)
        return self.batch_of(inputs, shapes, targets, weights, mask)

    def _output_shapes(self, shapes: list[Shape]) -> Any:
        """With free lengths, each layer has to be asked, which a short step would notice."""
        signature = self.model.plan_key()
        if signature is None or (signature, shapes) != self._latest_shapes[0]:
            self._latest_shapes = (signature, shapes), self.model.output_shapes(shapes)
        return self._latest_shapes[1]

    def batch_of(
        self, inputs: list[Buffer], shapes: Any, given: Sequence[Any], weights: Any, mask: Any
    ) -> Batch:
        """From checked inputs, and the shapes of the samples that they give."""
        model, count = self.model, len(inputs[0])
        masks: Any = ()
        output_masks: Any = [None] * len(shapes)
        if mask is not None:
            masks = model.checked_masks(mask, inputs)
            output_masks = target_masks(model, self._mask_planner, inputs, masks)
        targets, kept, checked = [], [], None
        for objective, values, sample, real in zip(
            self.objectives, given, shapes, output_masks, strict=True
        ):
            shape = (count, *sample)
            kept.append(product_of(real, objective.known_targets(values, shape), len(shape)))
            targets.append(objective.checked_targets(values, shape, kept[-1]))
            if weights is not None:  # Those of cells must fit every output.
                checked = checked_weights(weights, shape, FLOAT64)
        needed = masks or any(mask is not None for mask in kept)
        return Batch(inputs, targets, checked, masks, kept if needed else ())

    def read_options(self, data: Dataset, *, every_row: bool) -> dict[str, Any]:
        """The options with which `data.batches` reads just what this rank needs."""
        return {}

    def checked_samples(self, given: Samples, data: Dataset) -> Batch:
        return self.checked(given.x, given.y, given.weights, given.mask)

    @contextmanager
    def checking_share(self, total: int | None = None) -> Iterator[None]:
        """Around checks of this rank's share of a batch, of `total` samples if they are counted."""
        yield

    def own_share(self, batch: Batch) -> Batch | None:
        """What goes with the outputs that `run` gave, if this rank is the one to score them."""
        return batch

    def gather(self, *, everywhere: bool = True) -> None:
        """Makes sharded weights whole, and the optimizer's state `everywhere` or on the leader."""
