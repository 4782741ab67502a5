"""Finding the layer in which numbers first stopped being finite.

Nothing here runs while all is well. A run that has diverged goes back to its latest checkpoint and
takes the same steps again, and the first unsound one is then taken apart, eagerly, on a copy.
"""

import copy
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.variable import Variable, apply
from lamella.core import random
from lamella.core.dtypes import Buffer
from lamella.core.op import Backward, Copy, Gradients
from lamella.nn import Layer
from lamella.nn._masking import inherited_masks, note_masks
from lamella.train import carried
from lamella.train.batch import Batch
from lamella.train.scores import Scores
from lamella.train.stepper import Stepper

REMEDY = "try a lower learning rate, clip_norm=, or scale the data"


def spoilt(stepper: Stepper, before: Mapping[str, Buffer]) -> str | None:
    """The first variable that is no longer finite. A layer may hold infinities on purpose."""
    for name, variable in stepper.model.variables().items():
        if not _finite(variable.data.read()) and _finite(before.get(name, np.zeros(0))):
            return name
    return None


def in_steps(scores: Scores, steps: Iterable[tuple[int, Batch]], size: int) -> str | None:
    """Trains on numbered batches until one goes wrong, and says where it does."""
    stepper, model = scores.stepper, scores.stepper.model
    for step, batch in steps:
        weights, keys, states = model.state(), random.state(), carried.state(model)
        finite = scores.learn(batch, size)
        name = spoilt(stepper, weights)
        if finite and name is None:
            continue
        model.load_state(weights)
        carried.load_state(model, states)
        random.load_state(keys)
        for part in batch.parts(size):
            if culprit := in_pass(stepper, part, train=True):
                return f"at step {step}, {culprit}"
        return name and f"at step {step}, in the update of {name}"
    return None


def in_pass(stepper: Stepper, batch: Batch, *, train: bool) -> str | None:
    """Where a forward pass, or in training a backward pass, first makes such a number."""
    stepper = copy.deepcopy(stepper)
    model, watch = stepper.model, _Watch()
    for path, layer in list(model.walk())[1:]:
        watch.attach(path[:-1], layer)
    with np.errstate(all="ignore"):
        loss = stepper.eager_loss(batch, train=train)
        if watch.first_forward:
            return f"in the forward pass of {watch.first_forward}"
        if not _finite(loss.data.read()):
            return "in the loss itself, on finite outputs"
        if not train:
            return None
        gradients = leaf_gradients([(loss, None)], None)
    if watch.loss_at_fault:
        return "in the gradient of the loss itself"
    unsound = {storage for storage, gradient in gradients.items() if not _finite(gradient.read())}
    for call in reversed(watch.calls):
        if call.unsound or any(p.grad.storage in unsound for p in call.layer._own_parameters()):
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
        if not _finite(step.delta.read()):
            self.report()
        return [step.delta]


class _Watch:
    def __init__(self) -> None:
        #: In the order of starting, so that backwards a layer comes before the one that holds it.
        self.calls: list[_Call] = []
        self.first_forward: str | None = None
        self.loss_at_fault = False

    def attach(self, path: str, layer: Layer) -> None:
        label, run = f"layer {path!r} ({type(layer).__name__})", layer._run_forward

        def watched(name: str | None, inputs: Any, training: bool, /, **options: Any) -> Any:
            call = _Call(label, layer)
            self.calls.append(call)
            tapped = [_tapped(x, lambda: setattr(call, "unsound", True)) for x in inputs]
            result = run(name, tapped, training, **options)
            if isinstance(result, Variable) and not _finite(result.data.read()):
                self.first_forward = self.first_forward or label
            return _tapped(result, self._note_arrival)

        vars(layer)["_run_forward"] = watched

    def _note_arrival(self) -> None:
        """An unsound gradient that no layer has sent has come from the loss."""
        self.loss_at_fault |= not any(call.unsound for call in self.calls)


def _tapped(value: Any, report: Any) -> Any:
    if not isinstance(value, Variable):
        return value
    tapped = apply(_Tap(value.dtype, report), value)
    note_masks([tapped], inherited_masks([value]))
    return tapped


def _finite(values: Buffer) -> bool:
    return values.dtype.kind != "f" or bool(np.isfinite(values).all())
