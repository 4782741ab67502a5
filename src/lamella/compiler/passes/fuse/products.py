"""Rules that hand large dense layers to the matrix product."""

from typing import Any

from lamella.compiler.passes.rewriter import Rewriter
from lamella.compiler.program import Call
from lamella.primitives.conv import ConvGeometry, ConvTranspose
from lamella.primitives.elementwise import Add
from lamella.primitives.matmul import MatMul

# From here on, packing the weights as a product goes costs less than a convolution's boxes.
_LEAST_ROWS = 512


def _is_large_dense(geometry: ConvGeometry, call: Call) -> bool:
    plain = (geometry.groups, geometry.algorithm, geometry.precision) == (1, "auto", "float32")
    return plain and geometry.window.rank == 0 and call["x"].spec.shape[0] >= _LEAST_ROWS


def dense_as_product(edit: Rewriter, dense: Call, op: Any) -> None:
    """One that has neither a ReLU nor a norm to fuse. Its bias will be part of its last stage."""
    if op.relu or op.moments or dense["statistics"] or not _is_large_dense(op.conv.geometry, dense):
        return
    step: Any = MatMul(transpose_b=not isinstance(op.conv, ConvTranspose))
    calls = [Call.new(step, [dense["x"], dense["weight"]], dense.origin)]
    for term in filter(None, (dense["bias"], dense["addend"])):
        calls.append(Call.new(Add(), [calls[-1].outputs[0], term], dense.origin))
    calls[0].replaces, calls[-1].outputs = dense.replaces[:1], dense.outputs
    edit.replace_by(dense, calls)


def weight_gradient_as_product(edit: Rewriter, call: Call, op: Any) -> None:
    if _is_large_dense(op.geometry, call):
        edit.replace([call], MatMul(transpose_a=True), call.outputs, a=call["grad"], b=call["x"])
