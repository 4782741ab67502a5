"""What the labels ask for: classes or numbers, for each sample or for each cell."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.cli.automatic.inputs import has_heavy_tails
from lamella.cli.construct import is_by_output
from lamella.data import Dataset
from lamella.data.columns import SampleShape, cells_in_pieces
from lamella.data.dataset import MOST_UNNAMED_CLASSES
from lamella.data.fields import is_single
from lamella.data.labels import label_values
from lamella.primitives import loss as losses
from lamella.train.objective import REGRESSIONS

# Whole numbers that are all this large are time stamps or dates, such as 20240131.
_SMALLEST_STAMP = 2**24


@dataclass(frozen=True)
class Task:
    #: The output's name, if there are several.
    name: str | None
    loss: str
    #: One sample's label.
    shape: SampleShape
    #: The different labels, if they are a few whole numbers.
    values: list[int]
    #: Whether the targets are positive and span orders of magnitude.
    logarithmic: bool = False
    #: Whether the loss ignores a label, which `values` lacks.
    ignores: bool = False

    @property
    def is_numbered(self) -> bool:
        """Whether the values are 0, 1, 2 and so on, as the losses take them.

        Beside an ignored label they are taken as they are, and any gap gets an output too.
        """
        return self.ignores or self.values == list(range(len(self.values)))


def tasks(data: Dataset, given: Any) -> list[Task]:
    """`given` is the config's loss, which may be None."""
    shapes: Any = data.label_shape
    kinds: Any = data.label_kind
    if not isinstance(shapes, dict):
        return [_without_ignored(_task(data, None, shapes, kinds, loss_name(given, None)), given)]
    found = (
        _task(data, name, shapes[name], kinds[name], loss_name(given, name)) for name in shapes
    )
    return [_without_ignored(task, given) for task in found]


def _without_ignored(task: Task, given: Any) -> Task:
    own = given.get(task.name) if isinstance(given, dict) and is_by_output(given) else given
    if not isinstance(own, dict) or "ignore" not in own:
        return task
    return replace(task, values=[x for x in task.values if x != own["ignore"]], ignores=True)


def loss_name(given: Any, output: str | None) -> str | None:
    if isinstance(given, dict):
        return loss_name(given.get(output if is_by_output(given) else "type"), None)
    return None if given is None else str(given)


def usual_metrics(loss: str | None, per_cell: bool) -> list[str]:
    if loss in REGRESSIONS:
        return ["mae", "r2"]
    return ["accuracy", "dice" if per_cell else "roc_auc"]


def _task(data: Dataset, name: str | None, shape: SampleShape, kind: str, loss: str | None) -> Task:
    # As they are stored: batches would pad sequences with a label of their own.
    labels, single = data.fields["y", name], is_single(shape)
    if single and (loss is None or loss in REGRESSIONS):
        y = next(cells_in_pieces(labels)).astype(np.float64).reshape(-1, 1)
        if loss or kind == "number" or np.abs(y).min(initial=np.inf) >= _SMALLEST_STAMP:
            wide = bool(0 < 10 * y.min() < y.max() and has_heavy_tails(y)[0])
            return Task(name, loss or losses.MSE, (), [], wide)
    values: set[float] = set()
    one_hot = True
    for y in () if loss in REGRESSIONS else cells_in_pieces(labels):
        values.update(np.unique(y[y == y]).tolist())
        one_hot = one_hot and y.ndim > 1 and bool((y.sum(axis=1) == 1).all())
        if not single and len(values) > MOST_UNNAMED_CLASSES:
            break
    whole = bool(values) and all(float(value).is_integer() for value in values)
    if single:
        numbers = range(len(data.classes)) if data.classes and name is None else sorted(values)
        return Task(name, loss or losses.CROSS_ENTROPY, (), list(map(int, numbers)) * whole)
    if name is None and len(shape) > 1 and label_values(data.classes):  # They name a mask's values.
        values, one_hot = set(range(len(data.classes or ()))), False
    if whole and values <= {0, 1} and one_hot and shape[0] != 1 and None not in shape:
        return Task(name, loss or losses.SOFT_CROSS_ENTROPY, shape, [])
    if whole and len(values) <= MOST_UNNAMED_CLASSES and min(map(abs, values)) < _SMALLEST_STAMP:
        return Task(name, loss or losses.CROSS_ENTROPY, shape, list(map(int, sorted(values))))
    return Task(name, loss or losses.MSE, shape, [])
