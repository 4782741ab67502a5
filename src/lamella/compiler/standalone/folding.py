"""Builds a program in which a call on constants gives a constant."""

from collections.abc import Sequence

import numpy as np

from lamella.compiler.free_sizes.recording import stored
from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.passes.rows.moves import Builder
from lamella.compiler.program import Call, Program, Value, upstream
from lamella.core.array import Array
from lamella.core.dtypes import Buffer, DType
from lamella.core.op import Copy, Op
from lamella.core.recording import Origin
from lamella.primitives.map import as_map


def constant(content: Buffer) -> Value:
    array = Array.owning(np.asarray(content, order="C"))
    return Value(array.spec, array.storage)


class Folding(Builder):
    """The passes can then fold a norm into weights that a layer has computed from its own."""

    def __init__(self) -> None:
        super().__init__()
        self.origin = Origin()
        self.makers: dict[Value, Call] = {}

    def __call__(self, op: Op, *inputs: Value | None) -> Value:
        return self.all(op, inputs)[0]

    def cast(self, x: Value, dtype: DType) -> Value:
        return x if x.spec.dtype == dtype else self(Copy(dtype), x)

    def all(self, op: Op, inputs: Sequence[Value | None]) -> Sequence[Value]:
        call = Call.new(op, inputs, self.origin)
        if not _can_fold(call):
            self.calls.append(call)
            self.makers |= dict.fromkeys(call.outputs, call)
            return call.outputs
        outputs = [np.empty(*value.spec) for value in call.outputs]
        with np.errstate(all="ignore"):
            op.compute(outputs, *(x and stored(x) for x in inputs))
        return [*map(constant, outputs)]

    def program(self, inputs: list[Value], results: list[Value]) -> Program:
        needed = upstream(results, self.makers)
        return Program(inputs, [], [call for call in self.calls if call in needed], results)


def _can_fold(call: Call) -> bool:
    specs = [value.spec for value in call.outputs]
    if not all(value.storage for value in call.reads) or is_free(call.op) or is_free(specs):
        return False
    # A Map reads a broadcast where it lies.
    grows = specs[0].size > max((value.spec.size for value in call.reads), default=specs[0].size)
    return not (grows and as_map(call.op, [value.spec for value in call.reads]))
