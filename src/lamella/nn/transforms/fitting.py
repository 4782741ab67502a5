"""Fitting all the transforms of a model, each to what reaches it."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np

from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.core.dtypes import BOOL, as_numbers
from lamella.core.errors import ArgumentError
from lamella.nn.graph.names import by_name
from lamella.nn.mode import in_mode
from lamella.nn.model import Model
from lamella.nn.symbol import Symbol
from lamella.nn.transforms.base import Batch, Reached, Transform, checked_batch
from lamella.nn.transforms.target import TargetScale, target_scales
from lamella.ops.loss_targets import product_of

#: Each call goes through the data again, and yields objects with x, y, weights and mask.
Batches = Callable[[], Iterable[Any]]


def fit_transforms(model: Model, batches: Batches) -> None:
    """Fits those that are not fitted, in the order of running. With none, nothing is read."""
    if not _unfitted(model):
        return
    first = next(iter(batches()), None)
    if first is None:
        raise ArgumentError("the model's transforms cannot be fitted: the data holds no samples")
    model.checked_inputs(first.x)  # Builds a model that has no Input.
    for index, scale in enumerate(target_scales(model)):
        if scale is not None:
            scale.fit_batches(partial(_targets, model, index, scale, batches))
    for _, layer in model.walk():
        if isinstance(layer, TargetScale) and not layer.fitted:
            raise ArgumentError(
                f"layer {layer.name!r} (TargetScale) must be the last layer before an output"
            )
    while _unfitted(model) and (reached := _run(model, first)):
        reached.transform.fit_batches(partial(_inputs, model, reached.transform, batches))


def first_transforms(model: Model, slot: int) -> list[Transform]:
    """Those that an input goes through before any other layer has it."""
    found: list[Transform] = []
    symbol: Symbol = model.graph.inputs[slot]
    while len(users := [call for call in model.graph.calls if symbol in call.parents]) == 1:
        if not isinstance(layer := users[0].layer, Transform):
            break
        found.append(layer)
        symbol = users[0]
    return found


def inputs_taking_missing(model: Model) -> list[bool]:
    """For each input, whether it leads to a transform that fills in missing values."""
    leading: set[Symbol] = set()
    for call in reversed(model.graph.calls):
        layers = (layer for _, layer in call.layer.walk())
        if call in leading or any(getattr(layer, "takes_missing", False) for layer in layers):
            leading.update(call.parents)
    return [item in leading for item in model.graph.inputs]


def _unfitted(model: Model) -> bool:
    return any(isinstance(layer, Transform) and not layer.fitted for _, layer in model.walk())


def _run(model: Model, batch: Any) -> Reached | None:
    """Runs the model as far as its first unfitted transform."""
    arrays = model.checked_inputs(batch.x)
    masks = [
        None if mask is None else Variable(mask, dtype=BOOL)
        for mask in model.checked_masks(batch.mask, arrays)
    ]
    try:
        with grad_mode(False), in_mode(fitting=True):
            pairs = zip(arrays, model.input_dtypes(), strict=True)
            inputs = [Variable(array, dtype=dtype) for array, dtype in pairs]
            model.run_outputs(inputs, masks, training=False)
    except Reached as reached:
        return reached.with_traceback(None)
    return None


def _inputs(model: Model, transform: Transform, batches: Batches) -> Iterator[Batch]:
    for batch in batches():
        reached = _run(model, batch)
        if reached and reached.transform is transform:
            weights = batch.weights
            if weights is not None and weights.ndim > 1:  # Those of cells are the targets' alone.
                weights = None
            if weights is not None and len(weights):  # Each time step may have become a row.
                weights = np.tile(weights, len(reached.x) // len(weights))
            yield checked_batch(reached.x, weights, reached.mask)


def _targets(model: Model, index: int, scale: TargetScale, batches: Batches) -> Iterator[Batch]:
    for batch in batches():
        y = as_numbers(by_name("y", model.graph.output_names, batch.y)[index], "the targets")
        targets = scale.checked_targets(y, batch.weights, None)
        steps = targets.x.shape[:3:2]
        masks = model.checked_masks(batch.mask, model.checked_inputs(batch.x))
        fitting = (mask for mask in masks if mask is not None and mask.shape == steps)
        mask = next(fitting, None)
        if targets.x.ndim > 2 and (unknown := np.isnan(targets.x).any(axis=1)).any():
            mask = product_of(mask, ~unknown, targets.x.ndim)
        yield targets._replace(mask=mask)
