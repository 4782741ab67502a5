"""Makes a recorded program ready for the passes, with all that is known beforehand worked out."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from lamella.compiler.free_sizes.constants import Ramp
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.usual import Rebasing
from lamella.compiler.passes.order import prune
from lamella.compiler.program import Call, Program, Value
from lamella.compiler.standalone.folding import Folding, constant
from lamella.compiler.standalone.formulas import ramp
from lamella.compiler.standalone.resampling import is_rewritten, resampled
from lamella.compiler.standalone.simplifying import simplified
from lamella.compiler.tracing import record
from lamella.core.array import Array, Spec
from lamella.core.backend import Request, select_kernel
from lamella.core.dtypes import DType
from lamella.core.errors import OutOfMemoryError
from lamella.core.layout import row_major
from lamella.core.op import Op
from lamella.core.recording import Origin, on_behalf_of
from lamella.primitives.conv import Conv, ConvTranspose
from lamella.primitives.fused import Fused
from lamella.primitives.map import Map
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
    build, given = Folding(), iter(dtypes)
    values = {value: constant(content) for value, content in free.constants.items()}
    inputs = [Value(Spec(rebased(x.spec.shape), next(given))) for x in free.program.inputs]
    for old, new in zip(free.program.inputs, inputs, strict=True):
        values[old] = build.cast(new, old.spec.dtype)
    for call in free.program.calls:
        build.origin = Origin(call.origin.path)
        made = _rewritten(build, rebased(call.op), [x and values[x] for x in call.inputs])
        values.update(zip(call.outputs, made, strict=True))
    results = [build.cast(values[y], next(given)) for y in free.program.results]
    return simplified(build.program(inputs, results))


def unfused(program: Program) -> Program:
    """A fused op that has no kernel, as in float64, gives way to the calls that it stands for."""
    calls = []
    for call in program.calls:
        specs = [None if x is None else x.spec for x in call.inputs]
        if isinstance(call.op, Fused) and not has_kernel(call.op, *specs):
            calls += _expansion(call, call.op)
        else:
            calls.append(call)
    return prune(replace(program, calls=calls))


def _expansion(call: Call, op: Fused) -> list[Call]:
    def expand(arrays: Sequence[Array]) -> Sequence[Array]:
        given = iter(arrays)
        return op.expand(*(None if x is None else next(given) for x in call.inputs))

    with on_behalf_of(call.origin):
        parts = record(expand, [x.spec for x in call.reads])
    ends = zip([*parts.inputs, *parts.results], [*call.reads, *call.outputs], strict=True)
    ours: dict[Any, Any] = dict(ends)
    return [
        replace(
            x,
            inputs=[*map(ours.get, x.inputs, x.inputs)],
            outputs=[*map(ours.get, x.outputs, x.outputs)],
        )
        for x in parts.calls
    ]


def _rewritten(build: Folding, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
    if isinstance(op, Ramp):
        return [ramp(build, op)]
    if isinstance(op, Resample) and inputs[0] and is_rewritten(op):
        return [resampled(build, op, inputs[0])]
    if isinstance(op, Conv | ConvTranspose):
        op = _portable(op, bool(inputs[1] and inputs[1].storage))
    return build.all(op, inputs)


def _portable(op: Conv | ConvTranspose, constant_weights: bool) -> Op:
    """In float32 on any processor. Weights that change have no place to be packed into."""
    algorithm = "direct" if op.geometry.algorithm == "direct" else "auto"
    algorithm = algorithm if constant_weights else "im2col"
    return replace(op, geometry=replace(op.geometry, algorithm=algorithm, precision="float32"))
