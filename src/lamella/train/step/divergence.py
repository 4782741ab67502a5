"""Finding the value or the layer with which a divergence began.

Nothing here runs while all is well. A run that has diverged goes back to its latest checkpoint and
takes the same steps again, and the first non-finite one is then examined, eagerly, on a copy.
"""

import copy
import functools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.variable import Variable, apply
from lamella.core import random
from lamella.core.array import Array
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.op import Backward, Copy, Gradients
from lamella.nn import Layer
from lamella.train.step import recurrent_state
from lamella.train.step.batch import Batch
from lamella.train.step.checking import all_finite, check_no_fill_value
from lamella.train.step.forward_backward import StepRequest
from lamella.train.step.stepper import Stepper

REMEDY = "try a lower learning rate, clip_norm=, or scale the data"
#: A loss, a change of a weight, a statistic or optimizer state of this size calls for a look at
#: the data. Adam would take 20,000 steps to forget such a mean square, and Adagrad never would.
HUGE = 2.0**32


def find_fill_value(stepper: Stepper, batch: Batch, loss: float) -> str | None:
    """Where a batch has a fill value, if the loss is huge."""
    if abs(loss) < HUGE:
        return None
    try:
        with stepper.checking_share(len(batch)):
            check_no_fill_value(stepper.model, batch)
    except ArgumentError as error:
        return f"in that step's batch, where {error}"
    return None


def first_non_finite(stepper: Stepper, before: Mapping[str, Buffer]) -> str | None:
    """The first variable or state that is no longer finite.

    A layer may hold infinities on purpose, so one that was not finite `before` does not count.
    """
    model, variables = stepper.model, stepper.model.variables()
    for name, variable in variables.items():
        if not all_finite(variable.data.read()) and all_finite(before.get(name, np.zeros(0))):
            return name
    if part := stepper.optimizer.first_non_finite_state(variables):
        return f"the optimizer's {part}"
    for path, state in recurrent_state.state(model).items():
        if state is not None and not all_finite(np.asarray(state)):
            return f"the state of layer {path[:-1]!r}"
    return None


def locate_in_steps(
    stepper: Stepper,
    train_on: Callable[[Batch, int], bool],
    steps: Iterable[tuple[int, Batch]],
    size: int,
) -> str | None:
    """Trains on numbered batches until one goes wrong, and says where it does."""
    model = stepper.model
    for step, batch in steps:
        weights, keys, states = model.state(), random.state(), recurrent_state.state(model)
        finite = train_on(batch, size)
        name = first_non_finite(stepper, weights)
        if finite and name is None:
            continue
        model.load_state(weights)
        recurrent_state.load_state(model, states)
        random.load_state(keys)
        for part in batch.parts(size):
            if origin := locate_in_pass(stepper, part, train=True):
                return f"at step {step}, {origin}"
        return name and f"at step {step}, in the update of {name}"
    return None


def locate_on_ranks(stepper: Stepper, batch: Batch) -> str | None:
    """`locate_in_pass` of a training step, on each rank's samples. A part of a sample will not do,
    nor a part of the batch whose state a layer carries.
    """
    rows = len(batch.inputs[0])
    whole = rows and not any(getattr(batch, "space", ()))
    whole = whole and (rows == len(batch) or not stepper.model.carries_state())
    own = locate_in_pass(stepper, batch, train=True) if whole else None
    return next(filter(None, stepper.comm.allgather(own)), None)


def locate_in_pass(stepper: Stepper, batch: Batch, *, train: bool) -> str | None:
    """Where a forward pass, or in training a backward pass, first makes a non-finite number."""
    model, objectives = copy.deepcopy((stepper.model, stepper.objectives))
    passes = replace(stepper.forward_backward, model=model, objectives=objectives)
    _, _, arrays, dtypes = stepper.planner_arguments(StepRequest(batch, train))
    detector = _AnomalyDetector()
    for path, layer in list(model.walk())[1:]:
        detector.attach(path[:-1], layer)
    with np.errstate(all="ignore"):
        variables = map(Variable, map(Array.wrapping, arrays, dtypes))
        loss = passes.total(passes.forward(batch, variables, train)[0])
        if detector.first_forward:
            return f"in the forward pass of {detector.first_forward}"
        if not all_finite(loss.data.read()):
            return "in the loss itself, on finite outputs"
        if not train:
            return None
        gradients = leaf_gradients([(loss, None)], None)
    if detector.loss_at_fault:
        return "in the gradient of the loss itself"
    bad = {storage for storage, gradient in gradients.items() if not all_finite(gradient.read())}
    for number, (label, layer) in reversed(list(enumerate(detector.calls))):
        if number in detector.senders or any(p.grad.storage in bad for p in layer.own_parameters()):
            return f"in the backward pass of {label}"
    return None


@dataclass(frozen=True, eq=False)
class _GradientHook(Copy):
    """A copy that reports a gradient that is not finite as it passes."""

    report: Any

    def gradient(self, step: Backward) -> Gradients:
        if not all_finite(step.grad.read()):
            self.report()
        return [step.grad]


class _AnomalyDetector:
    def __init__(self) -> None:
        #: In the order of starting, so that backwards a layer comes before the one that holds it.
        self.calls: list[tuple[str, Layer]] = []
        #: The numbers of the calls that sent an input a gradient that is not finite.
        self.senders: set[int] = set()
        self.first_forward: str | None = None
        self.loss_at_fault = False

    def attach(self, path: str, layer: Layer) -> None:
        label, run = f"layer {path!r} ({type(layer).__name__})", layer.run_forward

        def watched(name: str | None, inputs: Any, training: bool, /, **options: Any) -> Any:
            report = functools.partial(self.senders.add, len(self.calls))
            self.calls.append((label, layer))
            result = run(name, [_hooked(x, report) for x in inputs], training, **options)
            if isinstance(result, Variable) and not all_finite(result.data.read()):
                self.first_forward = self.first_forward or label
            return _hooked(result, self._note_arrival)

        vars(layer)["run_forward"] = watched

    def _note_arrival(self) -> None:
        """A non-finite gradient that no layer has sent has come from the loss."""
        self.loss_at_fault |= not self.senders


def _hooked(x: Any, report: Any) -> Any:
    return apply(_GradientHook(x.dtype, report), x) if isinstance(x, Variable) else x
