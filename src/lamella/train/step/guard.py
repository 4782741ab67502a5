"""Makes a step's writes depend on a check of them all. See `primitives/guard.py` for verdicts.

The checks are op calls like any other, so they are planned, split over ranks and run on the GPU
with the rest of the step.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from lamella.core.array import Array
from lamella.core.execute import call, feed, update
from lamella.core.op import Copy
from lamella.core.recording import Origin, current_origin, is_replayed, on_behalf_of
from lamella.core.storage import Storage
from lamella.optim.optimizer import PendingUpdate
from lamella.primitives.elementwise import Subtract
from lamella.primitives.guard import VERDICT, Backup, CheckValues, Restore
from lamella.primitives.update import CheckUpdate

#: What a check looks at: a weight's update, what the layer at a path has written, or the loss.
Subject = Storage | tuple[str, ...] | None


class Guard:
    """Updates wait for the verdict. What the forward pass has written is put back if it is bad."""

    def __init__(self, assigned: Callable[[], Sequence[Array]]) -> None:
        """`assigned` gives the state that was finite, and that layers have changed since."""
        #: What magnitudes must stay below in the next step.
        self.limit = math.inf
        self._assigned = assigned
        self._places: dict[Subject, int] = {}
        self._backups: dict[Storage, tuple[Array, Origin]] = {}

    @contextmanager
    def forward_pass(self) -> Iterator[None]:
        self._backups = {}
        try:
            with on_behalf_of(current_origin.get()._replace(before_update=self._back_up)):
                yield
        except Exception:
            if not is_replayed():
                for storage, (backup, _) in self._backups.items():
                    update(Copy(backup.dtype), [backup], [Array(storage)])
            raise

    def verdict(self, loss: Array, updates: Sequence[PendingUpdate]) -> Array:
        """On the forward pass, the loss and the updates, in the order in which they come about."""
        verdict = feed(VERDICT, lambda: self.limit)
        for array in () if is_replayed() else self._assigned():
            if array.storage not in self._backups:  # It need only be finite, as x - x tells.
                verdict = call(
                    CheckValues(self._place(None)), call(Subtract(), array, array), verdict
                )
        for storage, (_, origin) in self._backups.items():
            if storage.dtype.kind == "f":
                verdict = call(CheckValues(self._place(origin.path)), Array(storage), verdict)
        verdict = call(CheckValues(self._place(None)), loss, verdict)
        for op, inputs, outputs in reversed(updates):
            verdict = call(CheckUpdate(self._place(outputs[0].storage), op), *inputs, verdict)
        for storage, (backup, origin) in self._backups.items():
            with on_behalf_of(Origin(phase="update", device=origin.device)):
                update(Restore(), [Array(storage), backup, verdict], [Array(storage)])
        self._backups = {}
        return verdict

    def subject(self, verdict: float) -> Subject:
        """That of the check which gave this bad verdict."""
        return list(self._places)[-int(verdict) - 1] if verdict else None

    def _place(self, subject: Subject) -> int:
        return self._places.setdefault(subject, len(self._places) + 1)

    def _back_up(self, array: Array) -> None:
        if array.storage not in self._backups:
            origin = current_origin.get()
            with on_behalf_of(Origin(device=origin.device)):
                backup = call(Backup(array.dtype), Array(array.storage))
            self._backups[array.storage] = backup, origin
