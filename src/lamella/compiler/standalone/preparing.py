"""Makes a recorded program ready for the passes, with all that is known beforehand worked out."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from lamella.compiler.free_sizes.constants import Ramp
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.recording import stored
from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.free_sizes.usual import Rebasing
from lamella.compiler.passes.rows.moves import Builder
from lamella.compiler.program import Call, Program, Value
from lamella.compiler.standalone.formulas import constant, ramp
from lamella.compiler.standalone.resampling import is_rewritten, resampled
from lamella.core.array import Spec
from lamella.core.backend import Request, select_kernel
from lamella.core.dtypes import DType
from lamella.core.errors import OutOfMemoryError
from lamella.core.layout import row_major
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin
from lamella.primitives.conv import Conv, ConvTranspose
from lamella.primitives.map import Map, as_map
from lamella.primitives.resample import Resample


def has_kernel(op: Op, *specs: Spec | None) -> bool:
    """An op on an empty array counts as having one, since it is never launched."""
    outputs = tuple(op.infer(*specs))
    if not all(spec.size for spec in (*specs, *outputs) if spec):
        return True
    layouts = tuple(spec and row_major(len(spec.shape)) for spec in specs)
    try:
        kernel = select_kernel(Request(op, specs, layouts, outputs))
    except OutOfMemoryError:  # Trials go far beyond any real size.
        return True
    return isinstance(op, Map) or bool(kernel.routines)


def prepared(free: FreeProgram, rebased: Rebasing, dtypes: Sequence[DType]) -> Program:
    """`dtypes` are those that the inputs come in, and then those that the results leave in."""
    build, given = _Folding(), iter(dtypes)
    values = {value: constant(content) for value, content in free.constants.items()}
    inputs = [Value(Spec(rebased(x.spec.shape), next(given))) for x in free.program.inputs]
    for old, new in zip(free.program.inputs, inputs, strict=True):
        values[old] = build.cast(new, old.spec.dtype)
    for call in free.program.calls:
        build.origin = Origin(call.origin.path)
        made = build.all(rebased(call.op), [x and values[x] for x in call.inputs])
        values.update(zip(call.outputs, made, strict=True))
    results = [build.cast(values[y], next(given)) for y in free.program.results]
    return Program(inputs, [], build.calls, results)


class _Folding(Builder):
    """A call on constants gives a constant, which the passes can then fold a norm into."""

    def __init__(self) -> None:
        super().__init__()
        self.origin = Origin()

    def __call__(self, op: Op, *inputs: Value) -> Value:
        return self.all(op, inputs)[0]

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.spec.dtype == dtype else self(Copy(dtype), x)

    def all(self, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
        if isinstance(op, Ramp):
            return [ramp(self, op)]
        if isinstance(op, Resample) and inputs[0] and is_rewritten(op):
            return [resampled(self, op, inputs[0])]
        if isinstance(op, Conv | ConvTranspose):
            op = _portable(op, bool(inputs[1] and inputs[1].storage))
        call = Call.new(op, inputs, self.origin)
        if not _can_fold(call):
            self.calls.append(call)
            return call.outputs
        outputs = [np.empty(*value.spec) for value in call.outputs]
        with np.errstate(all="ignore"):
            op.compute(outputs, *(x and stored(x) for x in inputs))
        return [*map(constant, outputs)]


def _portable(op: Conv | ConvTranspose, constant_weights: bool) -> Op:
    """In float32 on any processor. Weights that change have no place to be packed into."""
    algorithm = "direct" if op.geometry.algorithm == "direct" else "auto"
    algorithm = algorithm if constant_weights else "im2col"
    return replace(op, geometry=replace(op.geometry, algorithm=algorithm, precision="float32"))


def _can_fold(call: Call) -> bool:
    specs = [value.spec for value in call.outputs]
    if is_free(call.op) or is_free(specs) or not all(value.storage for value in call.reads):
        return False
    # A Map reads a broadcast where it lies.
    grows = specs[0].size > max((value.spec.size for value in call.reads), default=specs[0].size)
    return not (grows and as_map(call.op, [value.spec for value in call.reads]))
