"""Rules that hand large dense layers to the matrix product."""

from typing import Any

from lamella.compiler.free_sizes.sizes import is_free
from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call, Value
from lamella.core.op import Op
from lamella.primitives.activation import ReLU, ReLUGradient
from lamella.primitives.conv import ConvGeometry, ConvTranspose
from lamella.primitives.elementwise import Add
from lamella.primitives.fused import GatedConv
from lamella.primitives.matmul import MatMul

# From here on, packing the weights as a product goes costs less than a convolution's boxes.
_LEAST_ROWS = 512


def _is_large_dense(geometry: ConvGeometry, call: Call) -> bool:
    plain = (geometry.groups, geometry.algorithm, geometry.precision) == (1, "auto", "float32")
    rows = call.reads[0].spec.shape[0]
    # Rows whose number is free may be few.
    return plain and geometry.window.rank == 0 and not is_free(rows) and rows >= _LEAST_ROWS


def dense_as_product(edit: Rewriter, dense: Call, op: Any) -> None:
    """One that has no norm to fuse. Its bias and its ReLU will be part of its last stage."""
    if (
        len(dense.outputs) > 1
        or dense["statistics"]
        or not _is_large_dense(op.conv.geometry, dense)
    ):
        return
    step: Any = MatMul(transpose_b=not isinstance(op.conv, ConvTranspose))
    calls = [Call.new(step, [dense.reads[0], dense["weight"]], dense.origin)]

    def then(step: Op, *others: Value) -> None:
        calls.append(Call.new(step, [calls[-1].outputs[0], *others], dense.origin))

    gated = isinstance(op, GatedConv)
    for term in filter(None, (None if gated else dense["bias"], dense["addend"])):
        then(Add(), term)
    if gated:
        then(ReLUGradient(), dense["activation"])
    elif op.relu:
        then(ReLU())
    calls[0].replaces, calls[-1].outputs = dense.replaces[:1], dense.outputs
    edit.replace_by(dense, calls)


def weight_gradient_as_product(edit: Rewriter, call: Call, op: Any) -> None:
    if _is_large_dense(op.geometry, call):
        edit.replace([call], MatMul(transpose_a=True), call.outputs, a=call["grad"], b=call["x"])
