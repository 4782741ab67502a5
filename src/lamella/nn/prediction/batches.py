"""A model's outputs in inference mode, batch by batch."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lamella import ops
from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.compiler.planner import Shortcut, Traced
from lamella.compiler.tracing import StepFunction
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.dtypes import BOOL, Buffer, DType
from lamella.nn.masking import mask_of
from lamella.nn.mode import in_mode
from lamella.nn.runnable import Runnable

ACTIVATIONS = {"softmax": ops.softmax, "sigmoid": ops.sigmoid}
# Unless told, `predict` takes about this many input elements at a time, and at most this many rows.
_BATCH_ELEMENTS = 2**19
_BATCH_ROWS = 1024


def batch_size_for(inputs: Sequence[Buffer], batch_size: int | None) -> int:
    """The batch size for inference: the one given, or one that suits the samples' size."""
    if batch_size is not None:
        return checks.integer("batch_size", batch_size, 1)
    elements = sum([values.size for values in inputs]) // (len(inputs[0]) or 1)
    return max(1, min(_BATCH_ROWS, _BATCH_ELEMENTS // (elements or 1)))


def inference(
    model: Runnable,
    masks: Sequence[Buffer | None],
    activations: tuple[str | None, ...],
    device: str | None,
) -> tuple[Hashable, StepFunction]:
    """The key of a plan, and its function of the inputs and of the masks that there are."""
    masked = tuple(item is not None for item in masks)

    def infer(arrays: Sequence[Array]) -> list[Array]:
        variables = iter([Variable(array) for array in arrays])
        values = [next(variables) for _ in masked]
        given = [next(variables) if present else None for present in masked]
        with grad_mode(False), in_mode(device=device):
            outputs = model.run_outputs(values, given, training=False)
            return [_activated(*each).data for each in zip(outputs, activations, strict=True)]

    signature, kind = model.plan_key(), (activations, masked, device)
    return Traced(kind) if signature is None else (signature, kind), infer


def operands(
    model: Runnable, inputs: Sequence[Any], masks: Sequence[Buffer | None]
) -> tuple[list[Any], list[DType]]:
    """The arguments of `inference`'s function, and the types that it takes them in."""
    given = [item for item in masks if item is not None]
    return [*inputs, *given], model.input_dtypes() + [BOOL] * len(given)


def predict(
    model: Runnable,
    inputs: Sequence[Buffer],
    masks: Sequence[Buffer | None],
    activations: tuple[str | None, ...],
    batch_size: int | None,
    device: str | None,
    shortcut: Shortcut | None,
) -> list[Buffer]:
    """One array for each output, from checked inputs and masks."""
    (key, infer), planner = inference(model, masks, activations, device), model.predict_planner
    arrays, dtypes = operands(model, inputs, masks)
    count, step = len(inputs[0]), batch_size_for(inputs, batch_size)
    # In a stateful model, a second part would go on from where the first one ended.
    if count <= step or (batch_size is None and model.carries_state()):
        return list(planner.run(key, infer, arrays, dtypes, shortcut))
    results: list[Buffer] = []
    for start in range(0, count, step):
        rows = slice(start, start + step)
        parts = planner.run(key, infer, [values[rows] for values in arrays], dtypes)
        results = results or [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
        for result, part in zip(results, parts, strict=True):
            result[rows] = part
    return results


def _activated(y: Variable, activation: str | None) -> Variable:
    if activation is None:
        return y
    probabilities: Variable = ACTIVATIONS[activation](y)
    mask = mask_of(y)
    return mask.apply(probabilities) if mask else probabilities
