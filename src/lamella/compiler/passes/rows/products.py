"""Dense layers and pointwise convolutions as products along rows, and what moving one costs."""

from typing import NamedTuple

from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.passes.rows.moves import Builder
from lamella.compiler.program import Call, Value
from lamella.primitives.conv import Conv, ConvTranspose, ConvWeightGradient
from lamella.primitives.matmul import MatMul

#: A trip of a row through memory takes as long as its product with so many channels.
TRIP = 8
# Below so many operations, more calls cost more than they could save.
_LEAST_FLOPS = 2**20


class Mixing(NamedTuple):
    """Each row of x, along an axis, times a matrix."""

    x: Value
    axis: int
    weight: Value
    #: Whether the weight has the channels of x first.
    turned: bool
    bias: Value | None = None

    def matrix(self, build: Builder) -> Value:
        """The weight as (channels of the result, channels of x)."""
        matrix = build.reshaped(self.weight, self.weight.spec.shape[:2])
        return build.moved(matrix, 1, 0) if self.turned else matrix


class Pairing(NamedTuple):
    """The sum over all rows of their outer products: the gradient of a weight."""

    first: Value
    second: Value
    axis: int


def as_product(call: Call) -> Mixing | Pairing | None:
    op = call.op
    if not isinstance(op, Conv | ConvTranspose | ConvWeightGradient | MatMul):
        return None
    specs = [value and value.spec for value in call.inputs]
    alike = len({value.spec.dtype for value in (*call.reads, *call.outputs)}) == 1
    if call.writes_state or not alike or op.flops(*specs) < _LEAST_FLOPS:  # type: ignore[arg-type]
        return None
    if isinstance(op, MatMul):
        a, b = call.reads
        last = len(a.spec.shape) - 1
        if op == MatMul(transpose_b=op.transpose_b) and len(b.spec.shape) == 2:
            return None if is_free(b.spec) else Mixing(a, last, b, not op.transpose_b)
        whole = len(call.outputs[0].spec.shape) == 2 and a.spec.shape[:-1] == b.spec.shape[:-1]
        return Pairing(a, b, last) if whole and op.transpose_a and not op.transpose_b else None
    geometry = op.geometry
    if not geometry.pointwise or (geometry.algorithm, geometry.precision) != ("auto", "float32"):
        return None
    if isinstance(op, ConvWeightGradient):
        return Pairing(call["grad"], call["x"], 1)
    return Mixing(call["x"], 1, call["weight"], isinstance(op, ConvTranspose), call["bias"])


def mixed(build: Builder, x: Value, axis: int, matrix: Value) -> Value:
    rows = _as_rows(build, x, axis)
    result = build(MatMul(transpose_b=True), rows, matrix)
    others = tuple(extent for n, extent in enumerate(x.spec.shape) if n != axis)
    return build.moved(build.reshaped(result, (*others, matrix.spec.shape[0])), len(others), axis)


def paired(build: Builder, first: Value, second: Value, axis: int) -> Value:
    return build(MatMul(transpose_a=True), *(_as_rows(build, x, axis) for x in (first, second)))


def _as_rows(build: Builder, x: Value, axis: int) -> Value:
    channels = x.spec.shape[axis]
    last = build.moved(x, axis, len(x.spec.shape) - 1)
    return build.reshaped(last, (x.spec.size // channels, channels))
