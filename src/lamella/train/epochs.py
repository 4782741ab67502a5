"""Passes over checked data, with and without updates."""

import math
from collections.abc import Callable, Iterator

import numpy as np

from lamella.core.errors import StateError
from lamella.data.dataset import batch_rows
from lamella.train.history import Record
from lamella.train.metrics import Tally
from lamella.train.stepper import Batch, Stepper

#: Told after each update how many of the epoch's steps are done, their number, and the mean loss.
OnStep = Callable[[int, int, float], object]


class _DivergedError(Exception):
    """Says what stopped being finite."""


def evaluate(stepper: Stepper, data: Batch, batch_size: int | None) -> Record:
    tally = Tally(stepper)
    size = stepper.model.batch_size_for(data.inputs, batch_size)
    for rows in batch_rows(len(data), size, shuffle=False):
        batch = data[rows]
        tally.add(batch, *stepper.run(batch, train=False, outputs=tally.needs_outputs))
    return tally.results()


def train_epochs(
    stepper: Stepper,
    data: Batch,
    validation: Batch | None,
    *,
    epochs: int,
    batch_size: int,
    shuffle: bool,
    on_step: OnStep | None,
) -> Iterator[Record]:
    """Yields after each sound epoch. An unsound one is undone, and raises."""
    model = stepper.model
    for epoch in range(1, epochs + 1):
        before = model.state()
        try:
            record: Record = {"epoch": epoch}
            record |= _train_once(stepper, data, batch_size, shuffle, on_step)
            # A step's loss is from before its update, so it does not vouch for the last one.
            for name, variable in model.variables().items():
                if not np.isfinite(variable.data.read()).all() and _was_finite(before.get(name)):
                    raise _DivergedError(f"{name} is not finite")
            if validation is not None:
                results = evaluate(stepper, validation, batch_size)
                if not math.isfinite(results["loss"]):
                    raise _DivergedError(f"the validation loss is {results['loss']}")
                record |= {f"val_{name}": value for name, value in results.items()}
        except _DivergedError as error:
            model.load_state(model.state() | before)
            raise StateError(
                f"training diverged in epoch {epoch}: {error}. The weights from before that epoch "
                "are kept; try a new optimizer with a lower learning rate, or scale the data"
            ) from None
        yield record


def _was_finite(values: object) -> bool:
    """A layer may hold infinities on purpose, in a mask for instance."""
    return not isinstance(values, np.ndarray) or bool(np.isfinite(values).all())


def _train_once(
    stepper: Stepper, data: Batch, batch_size: int, shuffle: bool, on_step: OnStep | None
) -> Record:
    tally = Tally(stepper)
    steps = math.ceil(len(data) / batch_size)
    for step, rows in enumerate(batch_rows(len(data), batch_size, shuffle), start=1):
        batch = data[rows]
        loss, outputs = stepper.run(batch, train=True, outputs=tally.needs_outputs)
        if not math.isfinite(loss):
            raise _DivergedError(f"the loss is not finite ({loss}) at step {step}")
        tally.add(batch, loss, outputs)
        if on_step is not None:
            on_step(step, steps, tally.loss)
    return tally.results()
