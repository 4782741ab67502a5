"""`Trainer.step`, which has no checkpoint to go back to when its loss is not finite."""

import math
from collections.abc import Hashable

from lamella.core import random
from lamella.core.errors import StateError
from lamella.core.storage import Storage
from lamella.nn import BatchNorm
from lamella.train import carried, checking, divergence
from lamella.train.batch import Batch
from lamella.train.divergence import REMEDY
from lamella.train.stepper import Stepper


class SingleSteps:
    """The update kernels stand still by themselves. The little else that changes is copied."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper = stepper
        self._signature: Hashable | None = None
        self._statistics: list[Storage] = []
        self._stateful = False

    def take(self, batch: Batch) -> float:
        stepper, model = self._stepper, self._stepper.model
        if not stepper.guarded:
            return self._take_unguarded(batch)
        self._survey()
        statistics = [storage.home().copy() for storage in self._statistics]
        states = carried.state(model) if self._stateful else {}
        keys, steps = random.state(), stepper.optimizer.steps
        if math.isfinite(loss := stepper.step(batch)):
            return loss
        for storage, values in zip(self._statistics, statistics, strict=True):
            storage.home_for_writing()[...] = values
        carried.load_state(model, states)
        stepper.optimizer.steps = steps
        try:
            random.load_state(keys)
            checking.check_batch_finite(model, batch)
            raise StateError(
                f"training diverged: the loss is not finite ({loss}).{self._why(batch)}"
            )
        finally:
            random.load_state(keys)

    def _why(self, batch: Batch) -> str:
        if name := divergence.spoilt(self._stepper, {}):
            return (
                f" {name} was not finite before this step, and cannot be restored; start again, "
                f"and {REMEDY}. Unlike step, fit goes back to its latest checkpoint"
            )
        culprit = divergence.in_pass(self._stepper, batch, train=True)
        cause = f" It began {culprit}." if culprit else ""
        return f"{cause} The weights and the optimizer are as before this step; {REMEDY}"

    def _take_unguarded(self, batch: Batch) -> float:
        if math.isfinite(loss := self._stepper.step(batch)):
            return loss
        with self._stepper.checking(len(batch)):
            checking.check_batch_finite(self._stepper.model, batch)
        raise StateError(
            f"training diverged: the loss is not finite ({loss}); start again, and {REMEDY}. "
            "Unlike step, fit goes back to its latest checkpoint"
        )

    def _survey(self) -> None:
        model = self._stepper.model
        if (signature := model._signature()) is None or signature != self._signature:
            norms = [layer for _, layer in model.walk() if isinstance(layer, BatchNorm)]
            self._statistics = [
                variable.data.storage
                for norm in norms
                if norm.built
                for variable in (norm.running_mean, norm.running_variance, norm.batches)
            ]
            self._signature, self._stateful = signature, model._carries_state()
