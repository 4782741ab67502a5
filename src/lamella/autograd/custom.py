"""Users' own ops, written as a pair of NumPy functions."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from lamella.autograd.tape import Tracked
from lamella.autograd.variable import apply_all, operands, taped
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, as_numbers, common_float, float_dtype_for
from lamella.core.errors import ArgumentTypeError, ShapeError
from lamella.core.execute import call_all
from lamella.core.op import Backward, Gradients, Op, Outputs
from lamella.core.recording import active_recorder, unrecorded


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
        marks = tuple((name, _mark(value)) for name, value in options.items())
        pair, recorder = _Pair(forward, backward, marks, options), active_recorder.get()
        given = tuple(variable.data.spec for variable in inputs)
        if recorder and recorder.promised and (found := probe(pair, given)):
            results = apply_all(op := _Custom(pair, len(inputs), *found), *inputs)
        else:
            # Only by running it can its shapes be known, and what else it does be kept in order.
            if recorder:
                recorder.call_python(pair.name)
            with unrecorded():
                buffers, several = pair.outputs([variable.data.read() for variable in inputs])
            outputs = list(map(Array.owning, buffers))
            op = _Custom(pair, len(inputs), tuple(array.spec for array in outputs), several)
            results = taped(op, inputs, outputs)
        return tuple(results) if op.several else results[0]

    probe = lru_cache(maxsize=16)(_probe)
    return function


def _mark(option: object) -> Hashable:
    return repr(option) if isinstance(option, int | float | str | None) else id(option)


@dataclass(frozen=True)
class _Pair:
    """The user's two functions, with the keyword arguments of one call."""

    forward: Callable[..., Any]
    backward: Callable[..., Any]
    marks: Hashable
    options: dict[str, Any] = field(compare=False)

    @property
    def name(self) -> str:
        return f"the custom op {getattr(self.forward, '__name__', '')}".rstrip()

    def outputs(self, inputs: Sequence[Buffer]) -> tuple[list[Buffer], bool]:
        """Also whether they came as a tuple."""
        returned = self.forward(*inputs, **self.options)
        several = isinstance(returned, tuple)
        return [_own(item) for item in (returned if several else (returned,))], several


class _Shapes(NamedTuple):
    specs: tuple[Spec, ...]
    several: bool


def _probe(pair: _Pair, specs: tuple[Spec, ...]) -> _Shapes | None:
    """What it gives for ones, which stands for all data where a plan has been promised."""
    try:
        with unrecorded(), np.errstate(all="ignore"):
            outputs, several = pair.outputs([_read_only(np.ones(*spec)) for spec in specs])
    except Exception:  # Such as for a singular matrix. Real values will show any real error.
        return None
    return _Shapes(tuple(Spec(each.shape, each.dtype) for each in outputs), several)


def _own(value: Any) -> Buffer:
    values = as_numbers(value, "what a custom op returns")
    return np.array(values, float_dtype_for(values), order="C")


def _read_only(values: Buffer) -> Buffer:
    """A copy, since the function may keep it, and a plan uses its memory again."""
    copy = np.array(values, order="C")
    copy.flags.writeable = False
    return copy


@dataclass(frozen=True)
class _Custom(Op):
    """It saves everything."""

    pair: _Pair
    input_count: int
    specs: tuple[Spec, ...]
    several: bool

    def __post_init__(self) -> None:
        inputs = tuple(range(self.input_count))
        object.__setattr__(self, "needs_inputs", dict.fromkeys(inputs, inputs))
        object.__setattr__(self, "needs_outputs", tuple(range(len(self.specs))))

    @property
    def name(self) -> str:
        return self.pair.name

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return self.specs

    def compute(self, out: Outputs, *inputs: Buffer) -> None:
        results, _ = self.pair.outputs(list(map(_read_only, inputs)))
        shapes = [result.shape for result in results]
        if shapes != [spec.shape for spec in self.specs]:
            raise ShapeError(
                f"{self.name} gave the shapes {shapes}, and before {[x.shape for x in out]}; they "
                "cannot depend on the values under static=True, plannable = True or on ranks"
            )
        for target, result in zip(out, results, strict=True):
            target[...] = result

    def gradient(self, step: Backward) -> Gradients:
        outputs = [step.outputs[slot] for slot in range(len(self.specs))]
        arrays = [*step.grads, *outputs, *(step.inputs[n] for n in range(self.input_count))]
        recorder = active_recorder.get()
        if recorder and recorder.promised and not any(isinstance(x, Tracked) for x in arrays):
            return call_all(_CustomGradient(self), *arrays)
        if recorder and not recorder.replayed:
            recorder.call_python(f"the gradient of {self.name}")
        with unrecorded():
            found = self.backward([x and x.read() for x in arrays])
        return [None if values is None else Array.owning(values) for values in found]

    def backward(self, arrays: Sequence[Any]) -> list[Buffer | None]:
        """From the outputs' gradients, the outputs and the inputs, in one list."""
        count = len(self.specs)
        outputs, inputs = tuple(arrays[count : 2 * count]), arrays[2 * count :]
        deltas = tuple(
            np.zeros_like(output) if delta is None else delta
            for output, delta in zip(outputs, arrays, strict=False)
        )
        head = (deltas, outputs) if self.several else (deltas[0], outputs[0])
        returned = self.pair.backward(*head, *inputs, **self.pair.options)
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


@dataclass(frozen=True)
class _CustomGradient(Op):
    """`backward` as a call in a plan, where each input gets a gradient of its own shape."""

    op: _Custom

    @property
    def name(self) -> str:
        return f"the gradient of {self.op.name}"

    def infer(self, *specs: Spec) -> Sequence[Spec]:
        return [Spec(x.shape, common_float(x.dtype)) for x in specs[2 * len(self.op.specs) :]]

    def compute(self, out: Outputs, *arrays: Buffer | None) -> None:
        found = self.op.backward([None if x is None else _read_only(x) for x in arrays])
        for target, values in zip(out, found, strict=True):
            if values is None:
                target[...] = 0
                continue
            padded = (1,) * (values.ndim - target.ndim) + target.shape
            axes = tuple(axis for axis, extent in enumerate(padded) if extent != values.shape[axis])
            target[...] = values.sum(axes).reshape(target.shape)


def _broadcasts(shape: tuple[int, ...], to: tuple[int, ...]) -> bool:
    return len(shape) <= len(to) and all(
        extent in (1, target) for extent, target in zip(shape[::-1], to[::-1], strict=False)
    )
