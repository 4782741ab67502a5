"""Finding the value or the layer with which a divergence began.

Nothing here runs while all is well. A run that has diverged goes back to its latest checkpoint and
takes the same steps again, and the first unsound one is then taken apart, eagerly, on a copy.
"""

import copy
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.variable import Variable, apply
from lamella.core import random
from lamella.core.dtypes import FLOAT64, Buffer, DType
from lamella.core.errors import ArgumentError
from lamella.core.op import Backward, Copy, Gradients
from lamella.nn import Layer
from lamella.nn.interface import Transform, first_transforms, target_scales
from lamella.train.running_metrics import RunningMetrics
from lamella.train.step import checking, recurrent_state
from lamella.train.step.batch import Batch
from lamella.train.step.stepper import Stepper

REMEDY = "try a lower learning rate, clip_norm=, or scale the data"
#: A loss, a change of a weight, a statistic or optimizer state of this size calls for a look at
#: the data. Adam would take 20,000 steps to forget such a mean square, and Adagrad never would.
HUGE = 2.0**32
# A value this many times those below it drowns them in any float32 sum.
_GAP = 1e8
# Below this, such a value in every sample is taken for a feature with a large unit.
_LARGEST_FEATURE = 1e15
# A transform that has been fitted to a value brings it below this.
_SCALED = 1e6


def check_no_fill_value(stepper: Stepper, batch: Batch) -> None:
    """Refuses values such as 1e20 for "missing", in a batch that has given huge numbers.

    Sample weights may lie any way apart, and so may values that the model scales.
    """
    model = stepper.model

    def as_scaled(values: Buffer, layers: Sequence[Transform]) -> Buffer:
        if not layers or not values.size:
            return values
        scaled = Variable(values[:, None] if values.ndim < 2 else values, dtype=FLOAT64)
        with np.errstate(all="ignore"):
            for layer in layers:
                scaled = layer(scaled)
        return np.where(abs(scaled.numpy().reshape(values.shape)) < _SCALED, 0, values)

    inputs = [
        values if item.channels_last else as_scaled(values, first_transforms(model, slot))
        for slot, (item, values) in enumerate(zip(model.graph.inputs, batch.inputs, strict=True))
    ]
    targets = [
        as_scaled(values, scale.steps if scale else ())
        for values, scale in zip(batch.targets, target_scales(model), strict=True)
    ]
    suspect = replace(batch, inputs=inputs, targets=targets, weights=None)
    checking.check_values(model, suspect, _check_no_gap)


def _check_no_gap(what: str, values: Buffer, _: DType) -> None:
    magnitudes = np.maximum(np.abs(values, dtype=FLOAT64), 1)
    rising = np.unique(magnitudes)
    for edge in np.flatnonzero(rising[1:] >= _GAP * rising[:-1]):
        beyond = magnitudes > rising[edge]
        if rising[edge + 1] >= _LARGEST_FEATURE or (beyond != beyond[:1]).any():
            sample, *cell = map(int, np.unravel_index(beyond.argmax(), beyond.shape))
            place = f" at {cell}" if cell else ""
            raise ArgumentError(
                f"{what} is {values[sample, *cell]:.6g} in sample {sample}{place}, so far beyond "
                "the other values that it would ruin the training; if it stands for a missing "
                "value, replace it or leave the sample out, and otherwise scale the data"
            )


def fill_value(stepper: Stepper, batch: Batch, loss: float) -> str | None:
    """Where a batch has such a value, if the loss is huge."""
    if abs(loss) < HUGE:
        return None
    try:
        with stepper.checking(len(batch)):
            check_no_fill_value(stepper, batch)
    except ArgumentError as error:
        return f"in that step's batch, where {error}"
    return None


def runs_away(stepper: Stepper, weights: Buffer | None, first: float, loss: float) -> bool:
    """Whether a net gains by missing samples of negative weight ever further, as epochs show.

    A regression has no scale at which to cap that, and a loss function may be negative anyway.
    """
    if loss >= -3 * abs(first) or weights is None or weights.min() >= 0:
        return False
    by_name = all(objective.kind for objective in stepper.objectives)
    return by_name or bool(loss < -10 * max(abs(first), abs(weights).mean()))


def spoilt(stepper: Stepper, before: Mapping[str, Buffer]) -> str | None:
    """The first variable or state that is no longer finite.

    A layer may hold infinities on purpose, so one that was not finite `before` does not count.
    """
    model, variables = stepper.model, stepper.model.variables()
    for name, variable in variables.items():
        if not finite(variable.data.read()) and finite(before.get(name, np.zeros(0))):
            return name
    if part := stepper.optimizer.first_non_finite_state(variables):
        return f"the optimizer's {part}"
    for path, state in recurrent_state.state(model).items():
        if state is not None and not finite(np.asarray(state)):
            return f"the state of layer {path[:-1]!r}"
    return None


def in_steps(scores: RunningMetrics, steps: Iterable[tuple[int, Batch]], size: int) -> str | None:
    """Trains on numbered batches until one goes wrong, and says where it does."""
    stepper, model = scores.stepper, scores.stepper.model
    for step, batch in steps:
        weights, keys, states = model.state(), random.state(), recurrent_state.state(model)
        sound = scores.learn(batch, size)
        name = spoilt(stepper, weights)
        if sound and name is None:
            continue
        model.load_state(weights)
        recurrent_state.load_state(model, states)
        random.load_state(keys)
        for part in batch.parts(size):
            if culprit := in_pass(stepper, part, train=True):
                return f"at step {step}, {culprit}"
        return name and f"at step {step}, in the update of {name}"
    return None


def in_shares(stepper: Stepper, batch: Batch) -> str | None:
    """`in_pass` of a training step, on each rank's samples. A part of a sample will not do, nor
    a part of the batch whose state a layer carries.
    """
    rows = len(batch.inputs[0])
    whole = rows and not any(getattr(batch, "space", ()))
    whole = whole and (rows == len(batch) or not stepper.model.carries_state())
    own = in_pass(stepper, batch, train=True) if whole else None
    return next(filter(None, stepper.team.allgather(own)), None)


def in_pass(stepper: Stepper, batch: Batch, *, train: bool) -> str | None:
    """Where a forward pass, or in training a backward pass, first makes such a number."""
    stepper = copy.copy(stepper)
    stepper.model, stepper.objectives = copy.deepcopy((stepper.model, stepper.objectives))
    model, watch = stepper.model, _Watch()
    for path, layer in list(model.walk())[1:]:
        watch.attach(path[:-1], layer)
    with np.errstate(all="ignore"):
        loss = stepper.eager_loss(batch, train=train)
        if watch.first_forward:
            return f"in the forward pass of {watch.first_forward}"
        if not finite(loss.data.read()):
            return "in the loss itself, on finite outputs"
        if not train:
            return None
        gradients = leaf_gradients([(loss, None)], None)
    if watch.loss_at_fault:
        return "in the gradient of the loss itself"
    unsound = {storage for storage, gradient in gradients.items() if not finite(gradient.read())}
    for call in reversed(watch.calls):
        if call.unsound or any(p.grad.storage in unsound for p in call.layer.own_parameters()):
            return f"in the backward pass of {call.label}"
    return None


@dataclass
class _Call:
    label: str
    layer: Layer
    #: Whether it sent an input a gradient that is not finite.
    unsound: bool = False


@dataclass(frozen=True, eq=False)
class _Tap(Copy):
    """A copy that reports a gradient that is not finite as it passes."""

    report: Any

    def gradient(self, step: Backward) -> Gradients:
        if not finite(step.grad.read()):
            self.report()
        return [step.grad]


class _Watch:
    def __init__(self) -> None:
        #: In the order of starting, so that backwards a layer comes before the one that holds it.
        self.calls: list[_Call] = []
        self.first_forward: str | None = None
        self.loss_at_fault = False

    def attach(self, path: str, layer: Layer) -> None:
        label, run = f"layer {path!r} ({type(layer).__name__})", layer.run_forward

        def watched(name: str | None, inputs: Any, training: bool, /, **options: Any) -> Any:
            call = _Call(label, layer)
            self.calls.append(call)
            tapped = [_tapped(x, lambda: setattr(call, "unsound", True)) for x in inputs]
            result = run(name, tapped, training, **options)
            if isinstance(result, Variable) and not finite(result.data.read()):
                self.first_forward = self.first_forward or label
            return _tapped(result, self._note_arrival)

        vars(layer)["run_forward"] = watched

    def _note_arrival(self) -> None:
        """An unsound gradient that no layer has sent has come from the loss."""
        self.loss_at_fault |= not any(call.unsound for call in self.calls)


def _tapped(value: Any, report: Any) -> Any:
    return apply(_Tap(value.dtype, report), value) if isinstance(value, Variable) else value


def finite(values: Buffer) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())
