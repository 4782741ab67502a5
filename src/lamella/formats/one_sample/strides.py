"""`predict` pads a size that a net's strides do not divide, and crops the result. So does this."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from lamella import nn
from lamella.compiler.free_sizes.sizes import Sizes, axes_in, fixed_at, value_at
from lamella.compiler.standalone.executable import Length, Standalone
from lamella.compiler.standalone.running import run
from lamella.compiler.tracing import StepFunction, record
from lamella.core.array import Array
from lamella.core.errors import LamellaError, ShapeError
from lamella.core.execute import call
from lamella.formats.one_sample.masks import corner, with_zeros


class Padding:
    """`strict` is the function's executable for the sizes that it takes as they are."""

    def __init__(self, model: nn.Model, function: StepFunction, strict: Standalone) -> None:
        self._model, self._function, self._strict = model, function, strict
        self._strided = [x for x in strict.lengths if x.step > 1 and not x.least % x.step]
        self._least = strict.at([length.least for length in strict.lengths])

    def is_needed(self) -> bool:
        """A net that takes some of the other sizes as they are is left with its error code."""
        if not self._strided or self._model.masked_inputs:
            return False
        odd = (self._beside(x, more) for x in self._strided for more in range(1, x.step))
        return not any(map(self._is_taken, odd)) and any(self._answers())

    def agrees(self, executable: Standalone) -> bool:
        """With `predict` itself, which has rules of its own for when and how it pads."""
        for inputs, wanted in self._answers():
            try:
                found = run(executable, inputs)
            except LamellaError:
                return False
            for ours, theirs in zip(found, wanted, strict=True):
                slack = 1e-4 * abs(theirs * 1.0).max(initial=0)
                if ours.shape != theirs.shape or not np.allclose(ours, theirs, 1e-3, slack, True):
                    return False
        return True

    def __call__(self, arrays: Sequence[Array]) -> Sequence[Array]:
        sizes = self._strict.sizes_of([x.shape for x in arrays])
        if [x.shape for x in arrays] != [
            fixed_at(x.spec.shape, sizes) for x in self._strict.inputs
        ]:
            raise ShapeError("the inputs differ in their sizes")
        padded = dict(sizes)
        for length in self._strided:
            size = sizes[length.axes[0]]
            padded |= dict.fromkeys(length.axes, size + -size % length.step)
        shapes = [fixed_at(x.spec.shape, padded) for x in self._strict.inputs]
        results = self._function([*map(with_zeros, arrays, shapes)])
        return [
            call(corner(tuple(self._cropped(n, sizes, padded) for n in own.spec.shape)), y)
            for own, y in zip(self._strict.results, results, strict=True)
        ]

    def _cropped(self, extent: int, sizes: Sizes, padded: Sizes) -> int:
        """An extent of a result, less the padding's share."""
        whole = left = value_at(extent, padded)
        for length in (x for x in self._strided if axes_in(extent) & {*x.axes}):
            axis = length.axes[0]
            longer = {**padded, **dict.fromkeys(length.axes, padded[axis] + length.step)}
            left -= (padded[axis] - sizes[axis]) * (value_at(extent, longer) - whole) // length.step
        return left

    def _beside(self, length: Length, more: int) -> Sizes:
        return self._least | dict.fromkeys(length.axes, length.least + length.step + more)

    def _is_taken(self, sizes: Sizes) -> bool:
        with suppress(Exception):  # A user's layer may refuse a size with any error.
            return bool(
                record(self._function, [fixed_at(x.spec, sizes) for x in self._strict.inputs])
            )
        return False

    def _answers(self) -> Iterator[tuple[list[np.ndarray], list[np.ndarray]]]:
        """Inputs that are odd along one axis, with the results of `predict`, if it has any."""
        graph, generator = self._model.graph, np.random.default_rng(0)
        for length in self._strided:
            sizes = self._least | dict.fromkeys(length.axes, max(length.least - 1, 3))
            specs = [fixed_at(x.spec, sizes) for x in self._strict.inputs]
            inputs = [generator.random(shape).astype(dtype) for shape, dtype in specs]
            try:
                found = self._model.predict(dict(zip(graph.input_names, inputs, strict=True)))
            except Exception:
                continue
            yield inputs, [*found.values()] if isinstance(found, dict) else [found]
