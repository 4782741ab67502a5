"""The C functions of a saved model: their names, and what each argument is."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from lamella.compiler.free_sizes.sizes import AXIS, Size
from lamella.compiler.standalone.executable import Length, Operand, Standalone
from lamella.core.dtypes import DType
from lamella.formats.cpp.text import WIDTH, Names, short_word, word

#: The errors that `predict` returns, from 1 on and in the order of the driver's `Status`.
STATUSES = {
    "BAD_LENGTH": "a length is outside its limits, or the lengths do not fit together",
    "NULL_POINTER": "the workspace, or an array that is not empty, is null",
    "BAD_VALUE": "an input holds an id or an index that is out of range, or is not whole",
    "FAULT": "a fault in Lamella; please report it",
}
BAD_FOLD = "BAD_FOLD"
_ENDINGS = ("_size", "_max_size", "_features", "_feature_count", "_names")
_LIMITS = ("_min", "_max", "_step")


@dataclass(frozen=True)
class FreeAxis:
    #: For an input, the parameter that gives it. For an output, the function that computes it.
    name: str
    extent: Size = field(compare=False)
    #: For an input, its place among the executable's lengths.
    place: int | None = None


@dataclass(frozen=True)
class Array:
    parameter: str
    dtype: DType
    #: Without the batch axis.
    shape: tuple[int | FreeAxis, ...]
    #: Its elements at the greatest lengths.
    most: int
    #: Its name in the model.
    name: str = field(compare=False)

    @property
    def free_axes(self) -> list[FreeAxis]:
        return [axis for axis in self.shape if isinstance(axis, FreeAxis)]

    @property
    def type(self) -> str:
        named = {"float32": "float", "float64": "double", "bool": "bool"}
        return named.get(self.dtype.name, f"{self.dtype.name}_t")


@dataclass(frozen=True)
class Signature:
    #: What the names of the functions start with.
    prefix: str
    inputs: tuple[Array, ...]
    outputs: tuple[Array, ...]
    lengths: tuple[Length, ...]
    #: How many models the argument `fold` chooses among, or 0 if there is no such argument.
    folds: int

    @classmethod
    def of(
        cls,
        stem: str,
        executable: Standalone,
        inputs: Sequence[str],
        outputs: Sequence[str],
        folds: int = 0,
    ) -> "Signature":
        maker = _Maker(executable)
        return cls(
            prefix_for(stem),
            maker.arrays("input", inputs, executable.inputs),
            maker.arrays("output", outputs, executable.results),
            # How the kernels were chosen is nothing to the caller.
            tuple(length._replace(usual=0) for length in executable.lengths),
            folds,
        )

    @property
    def given_axes(self) -> list[FreeAxis]:
        return [axis for array in self.inputs for axis in array.free_axes]

    @property
    def computed_axes(self) -> list[FreeAxis]:
        """Those of the outputs that are not simply as long as an input's."""
        axes = (axis for array in self.outputs for axis in array.free_axes)
        return [axis for axis in axes if axis.place is None]

    def macro(self, *parts: str) -> str:
        return "_".join([self.prefix, *parts]).upper()

    def workspace_function(self) -> str:
        return f"size_t {self.prefix}_workspace_bytes(void)"

    def predict_function(self) -> str:
        parameters = ["int fold"] * bool(self.folds)
        for array in self.inputs:
            lengths = (f", int {axis.name}" for axis in array.free_axes)
            parameters.append(f"const {array.type} *{array.parameter}{''.join(lengths)}")
        parameters += [f"{array.type} *{array.parameter}" for array in self.outputs]
        return _function(f"int {self.prefix}_predict", [*parameters, "void *workspace"])

    def length_function(self, axis: FreeAxis) -> str:
        return _function(
            f"int {self.prefix}_{axis.name}", [f"int {x.name}" for x in self.given_axes]
        )


def prefix_for(stem: str) -> str:
    name = word(stem)
    return name if name[:1].isalpha() else f"model_{name}".rstrip("_")


class _Maker:
    def __init__(self, executable: Standalone) -> None:
        self._executable, self._names = executable, Names()
        self._places = {x: n for n, length in enumerate(executable.lengths) for x in length.axes}
        self._given: dict[int, FreeAxis] = {}

    def arrays(
        self, role: str, names: Sequence[str], operands: Sequence[Operand]
    ) -> tuple[Array, ...]:
        arrays = []
        for name, operand in zip(names, operands, strict=True):
            # The role comes first, so that no name can be a keyword or someone's macro.
            own = short_word(name).removeprefix(f"{role}_") if len(names) > 1 else ""
            parameter = self._names.new(f"{role}_{own}".rstrip("_"), _ENDINGS)
            (batch, *extents), dtype = operand.spec.shape or (1,), operand.spec.dtype
            extents = extents if batch == 1 else [batch, *extents]
            several = sum(isinstance(extent, Size) for extent in extents) > 1
            shape = [
                self._axis(f"{parameter}_length" + f"_{axis}" * several, extent, role == "input")
                for axis, extent in enumerate(extents)
            ]
            fixed = not any(isinstance(extent, Size) for extent in extents)
            held = self._executable.blocks[operand.block].nbytes // dtype.itemsize
            arrays.append(
                Array(parameter, dtype, tuple(shape), math.prod(extents) if fixed else held, name)
            )
        return tuple(arrays)

    def _axis(self, name: str, extent: Any, given: bool) -> int | FreeAxis:
        if not isinstance(extent, Size):
            return int(extent)
        if extent.function != AXIS:
            return FreeAxis(self._names.new(name), extent)
        place = self._places[extent.operands[0]]
        if not given:
            return self._given[place]
        axis = FreeAxis(self._names.new(name, _LIMITS), extent, place)
        self._given.setdefault(place, axis)
        return axis


def _function(start: str, parameters: Sequence[str]) -> str:
    line = f"{start}({', '.join(parameters)})"
    return line if len(line) < WIDTH else f"{start}(\n    " + ",\n    ".join(parameters) + ")"
