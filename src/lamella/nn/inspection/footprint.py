"""A model's peak memory, read off plans that are never run."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from lamella.autograd.gradients import leaf_gradients
from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable
from lamella.compiler.passes import PlanOptions
from lamella.compiler.planner import make_plan
from lamella.compiler.tracing import record
from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64
from lamella.core.errors import LamellaError
from lamella.core.execute import update
from lamella.nn.inspection.summary import megabytes
from lamella.nn.runnable import Runnable
from lamella.primitives.update import SGDUpdate


def describe_memory(model: Runnable, batch_size: int) -> str:
    if model.plan_key() is None:
        return (
            "Peak memory is not known ahead, as a hand-written layer may differ from step to step."
        )
    shapes = [item.usual_shape for item in model.graph.inputs]
    if any(None in shape for shape in shapes):
        return "Peak memory depends on the free length of the input."
    try:
        training, inference = (_plan_bytes(model, batch_size, mode) for mode in (True, False))
    except LamellaError as error:
        return f"Peak memory is not known: {error}"
    weights = sum(variable.data.spec.nbytes for variable in set(model.variables().values()))
    trained = sum(parameter.data.spec.nbytes for parameter in model.trainable_parameters())
    free = any(None in item.data_shape for item in model.graph.inputs)
    sizes = " and the example's sizes" if free else ""
    return (
        f"Peak memory at batch size {batch_size}{sizes}: "
        f"{megabytes(weights + training + 2 * trained)} "
        f"to train with Adam, {megabytes(weights + inference)} to predict"
    )


def _plan_bytes(model: Runnable, batch_size: int, training: bool) -> int:
    def step(arrays: Sequence[Array]) -> list[Array]:
        with grad_mode(training):
            outputs = model.run_outputs([Variable(array) for array in arrays], training=training)
            if training:
                _train_on(outputs, model.trainable_parameters())
        return [output.data for output in outputs]

    shapes: list[Any] = [item.usual_shape for item in model.graph.inputs]
    dtypes = [item.dtype or model.dtype for item in model.graph.inputs]
    inputs = [
        Spec((batch_size, *shape), dtype) for shape, dtype in zip(shapes, dtypes, strict=True)
    ]
    plan = make_plan(record(step, inputs), PlanOptions())
    return plan.placement.nbytes + plan.constant_bytes


def _train_on(outputs: Sequence[Variable], parameters: Sequence[Variable]) -> None:
    """Stands in for any loss and optimizer, which all keep much the same arrays alive."""
    loss = functools.reduce(operator.add, (output.sum() for output in outputs))
    gradients = leaf_gradients([(loss, None)], parameters)
    settings = Array.zeros((2,), FLOAT64)
    for parameter in parameters:
        if (gradient := gradients.get(parameter.grad.storage)) is not None:
            whole = Array(parameter.data.storage)
            update(SGDUpdate(), [gradient.reshaped(whole.shape), settings, whole], [whole])
