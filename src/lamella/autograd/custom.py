"""Users' own ops, written as a pair of NumPy functions."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.autograd.variable import operands, taped
from lamella.core.array import Array, Spec
from lamella.core.dtypes import as_numbers, float_dtype_for
from lamella.core.errors import ArgumentTypeError, ShapeError, StateError
from lamella.core.op import Backward, Gradients, Op


def custom_op(forward: Callable[..., Any], backward: Callable[..., Any]) -> Callable[..., Any]:
    """A differentiable function of Variables, from two functions of read-only NumPy arrays.

    `forward(*inputs)` returns an array or a tuple of them. `backward(delta, output, *inputs)`
    returns the gradient of the one input, or a tuple with an array or None for each. If the output
    is a tuple, so is `delta`. Keyword arguments of a call go to both functions.

        cube = lm.custom_op(lambda x: x**3, lambda delta, y, x: 3 * x**2 * delta)
    """
    if not (callable(forward) and callable(backward)):
        raise ArgumentTypeError("custom_op takes two functions, forward and backward")

    def function(*values: Any, **options: Any) -> Any:
        inputs = operands(*values)
        returned = forward(*(variable.data.read() for variable in inputs), **options)
        several = isinstance(returned, tuple)
        outputs = [_own(item) for item in (returned if several else (returned,))]
        op = _Custom(forward, backward, options, len(inputs), len(outputs), several)
        results = tuple(taped(op, inputs, outputs))
        return results if several else results[0]

    return function


def _own(value: Any) -> Array:
    values = as_numbers(value, "what a custom op returns")
    return Array.owning(np.array(values, float_dtype_for(values), order="C"))


@dataclass(frozen=True, eq=False)
class _Custom(Op):
    """The way back through a call that has already been made. It saves everything."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    options: dict[str, Any]
    input_count: int
    output_count: int
    several: bool

    def __post_init__(self) -> None:
        inputs = tuple(range(self.input_count))
        object.__setattr__(self, "needs_inputs", dict.fromkeys(inputs, inputs))
        object.__setattr__(self, "needs_outputs", tuple(range(self.output_count)))

    @property
    def name(self) -> str:
        return f"the custom op {getattr(self.forward, '__name__', '')}".rstrip()

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        raise StateError(f"{self.name} has no shape rule, so it cannot be recorded")

    compute = infer  # type: ignore[assignment]

    def gradient(self, step: Backward) -> Gradients:
        outputs = tuple(step.outputs[slot].read() for slot in range(self.output_count))
        deltas = tuple(
            np.zeros_like(output) if delta is None else delta.read()
            for output, delta in zip(outputs, step.grads, strict=True)
        )
        inputs = [step.inputs[slot].read() for slot in range(self.input_count)]
        head = (deltas, outputs) if self.several else (deltas[0], outputs[0])
        returned = self.backward(*head, *inputs, **self.options)
        gradients = returned if isinstance(returned, tuple | list) else (returned,)
        if len(gradients) != len(inputs):
            raise ShapeError(
                f"{self.name}: backward gave {len(gradients)} gradients for {len(inputs)} inputs"
            )
        results = [None if item is None else _own(item) for item in gradients]
        for slot, (result, values) in enumerate(zip(results, inputs, strict=True)):
            if result is not None and not _broadcasts(values.shape, result.shape):
                raise ShapeError(
                    f"{self.name}: backward gave shape {result.shape} "
                    f"for input {slot}, which has shape {values.shape}"
                )
        return results


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(
        extent in (1, target) for extent, target in zip(shape[::-1], to[::-1], strict=False)
    )
