"""`Trainer.step`, which has no checkpoint to go back to, and so is taken whole or not at all."""

import math

from lamella.core import random
from lamella.core.errors import StateError
from lamella.core.storage import Storage
from lamella.train.step import checking, divergence, recurrent_state
from lamella.train.step.batch import Batch
from lamella.train.step.divergence import HUGE, REMEDY
from lamella.train.step.forward_backward import StepRequest
from lamella.train.step.guard import Guard
from lamella.train.step.snapshot import Snapshot
from lamella.train.step.stepper import Stepper

# By this factor the limit rises once a step with huge numbers has proved valid.
_HEADROOM = 2.0**16


class GuardedStep:
    """The guard undoes what ops write, and the snapshot what a layer's own code assigns."""

    def __init__(self, stepper: Stepper) -> None:
        self._stepper, self._snapshot = stepper, Snapshot(stepper.model)
        self._guard = Guard(self._snapshot.assigned)
        self._usual_limit = HUGE
        self._inventory: object = None
        self._stateful = False

    def run(self, batch: Batch) -> float:
        """Returns the loss. A step with huge numbers is undone, and redone if the data is valid."""
        loss, failure = self._attempt(batch, self._usual_limit)
        if failure is None:
            return loss
        stepper = self._stepper
        with stepper.checking_share(len(batch)):
            checking.check_batch_finite(stepper.model, batch)
            checking.check_no_fill_value(stepper.model, batch)
        loss, failure = self._attempt(batch, math.inf)
        if failure is None:
            self._usual_limit *= _HEADROOM  # Or each step on data of this scale would run twice.
            return loss
        raise StateError(f"training diverged: {self._explanation(batch, loss, failure)}")

    def _attempt(self, batch: Batch, limit: float) -> tuple[float, str | None]:
        """The loss and, if the step has been undone, what was beyond the limit."""
        stepper, model, snapshot = self._stepper, self._stepper.model, self._snapshot
        if (inventory := model.layer_inventory()) is not self._inventory:
            self._inventory, self._stateful = inventory, model.carries_state()
        keys, steps = random.state(), stepper.optimizer.steps
        states = recurrent_state.state(model) if self._stateful else {}
        snapshot.take(stepper, inventory)
        self._guard.limit = limit

        def undo() -> None:
            snapshot.restore(stepper)
            recurrent_state.load_state(model, states)
            random.load_state(keys)
            stepper.optimizer.steps = steps

        try:
            loss, verdict = map(
                float, stepper.run(StepRequest(batch, train=True, guard=self._guard))
            )
            failure = None if verdict > 0 else self._failure(verdict)
            if failure is None and inventory.hooked:
                model.update_layers()
                by_rank = stepper.comm.allgather(snapshot.first_non_finite())
                failure = next(filter(None, by_rank), None)
        except Exception:
            if stepper.comm.size == 1:  # Ranks undo together, and the others may have gone on.
                undo()
            raise
        if failure:
            undo()
        return loss, failure

    def _failure(self, verdict: float) -> str:
        if name := self._snapshot.first_non_finite():
            return name
        subject = self._guard.subject(verdict)
        if isinstance(subject, Storage):
            variables = self._stepper.model.variables().items()
            names = (name for name, variable in variables if variable.data.storage is subject)
            return f"the update of {next(names, 'a weight')}"
        return "the loss" if subject is None else f"the state of layer {'.'.join(subject)!r}"

    def _explanation(self, batch: Batch, loss: float, failure: str) -> str:
        stepper = self._stepper
        symptom = (
            f"{failure} would not be finite"
            if math.isfinite(loss)
            else f"the loss is not finite ({loss})"
        )
        stepper.gather()
        with random.keys_kept():
            origin = divergence.locate_on_ranks(stepper, batch)
        variables = stepper.model.variables().items()
        constants = {name: v.data.read() for name, v in variables if not v.requires_grad}
        if name := divergence.first_non_finite(stepper, constants):
            return (
                f"{symptom}. {name} was not finite before this step; load or build the model anew"
            )
        cause = f" It began {origin}." if origin else ""
        return f"{symptom}.{cause} The weights and the optimizer are as before this step; {REMEDY}"
