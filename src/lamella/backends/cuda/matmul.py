"""Matrix products. They go straight to cuBLAS, since CuPy refuses to call it during a capture."""

import math
from typing import Any

import numpy as np

from lamella.backends.adapters import require
from lamella.backends.cuda.binding import adapts, offer, real_type
from lamella.backends.cuda.memory import Scratch, address, strides_of
from lamella.backends.cuda.session import start
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import FLOAT64, UINT8, Buffer
from lamella.core.errors import DeviceError
from lamella.core.layout import row_major
from lamella.primitives.matmul import MatMul
from lamella.primitives.reduce import Broadcast

# Without a workspace of ours, cuBLAS would put allocations into the graph.
_WORKSPACE_BYTES = 2**22
_LARGEST_EXTENT = 2**31 - 1
# CUDA_R_32F and CUDA_R_64F, by item size.
_DATA_TYPES = {4: 0, 8: 1}
_COMPUTE_TYPES = {
    "float32": "COMPUTE_32F",
    "tf32": "COMPUTE_32F_FAST_TF32",
    "bfloat16": "COMPUTE_32F_FAST_16BF",
}


class Products:
    """The matrix products of one kernel. `precision` is what their factors may be rounded to."""

    def __init__(self, scratch: Scratch, request: Request, precision: str = "float32") -> None:
        specs = [spec for spec in (*request.inputs, *request.outputs) if spec is not None]
        require(all(spec.size <= _LARGEST_EXTENT for spec in specs))
        self._workspace = scratch.take((_WORKSPACE_BYTES,), UINT8)
        self._precision = precision

    def of(self, memory: Any, a: Buffer, b: Buffer, c: Buffer, *, add: bool = False) -> BoundLaunch:
        """c = a @ b, or c += a @ b, for matrices or stacks of them.

        The rows of c have no gaps; a and b may also be transposes of such matrices.
        """
        session, workspace = start(), self._workspace(memory)
        cublas, handle, kind = session.cublas, session.cublas_handle, _DATA_TYPES[c.itemsize]
        compute = "COMPUTE_64F" if c.dtype == FLOAT64 else _COMPUTE_TYPES[self._precision]
        alpha, beta = np.array(1, c.dtype), np.array(add, c.dtype)
        rows, columns = c.shape[-2:]
        # cuBLAS is column-major, so it sees each transposed: it is asked for c.T = b.T @ a.T.
        (turn_a, *lie_a), (turn_b, *lie_b), (_, *lie_c) = map(_placement, (a, b, c))
        turns = [cublas.Operation.T if turn else cublas.Operation.N for turn in (turn_b, turn_a)]
        count = len(c) if c.ndim > 2 else 1

        def multiply() -> None:
            try:
                with session.handles:
                    cublas.set_stream(handle, session.stream.ptr)  # It resets the workspace.
                    cublas.set_workspace(handle, address(workspace), workspace.nbytes)
                    cublas.gemm_strided_batched_ex(
                        *(handle, *turns, columns, rows, a.shape[-1], alpha.ctypes.data),
                        *(address(b), kind, *lie_b, address(a), kind, *lie_a),
                        *(beta.ctypes.data, address(c), kind, *lie_c, count),
                        *(cublas.ComputeType[compute], cublas.GemmAlgo.DEFAULT),
                    )
            except cublas.cuBLASError as error:
                raise DeviceError(
                    f"cuBLAS cannot multiply shapes {a.shape} and {b.shape} as {compute}: {error}"
                ) from error

        return multiply


def _placement(matrix: Buffer) -> tuple[bool, int, int]:
    """Whether it lies transposed, the step between its lines, and that between matrices."""
    (rows, columns), strides = matrix.shape[-2:], strides_of(matrix)
    down, across = strides[-2:]
    between = strides[0] if matrix.ndim > 2 and len(matrix) > 1 else 0
    if (columns == 1 or across == 1) and (rows == 1 or down >= columns):
        return False, down if rows > 1 else columns, between
    assert rows == 1 or down == 1
    return True, across, between


@adapts(MatMul)
def _matmul(request: Request, op: MatMul) -> Kernel:
    real_type(*request.inputs)
    stack, scratch = op.stack(*request.inputs), Scratch()
    products = Products(scratch, request)
    if op.summed:
        return _summed(request, op, products, scratch)

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        a, b, c = (x.reshape(-1, *x.shape[-2:]) for x in (*inputs, *outputs))
        a, b = a.mT if op.transpose_a else a, b.mT if op.transpose_b else b
        return [products.of(memory, a, b, c)]

    forms = {
        slot: Broadcast((*stack, *spec.shape[-2:]))
        for slot, spec in enumerate(request.inputs)
        if math.prod(spec.shape[:-2]) not in (1, math.prod(stack))
    }
    return offer(request, bind, forms, scratch=scratch, name="cublas")


def _summed(request: Request, op: MatMul, products: Products, scratch: Scratch) -> Kernel:
    """One deep product. Each operand comes with its stack just outside its depth."""
    depth_last = (not op.transpose_a, op.transpose_b)
    plain = [row_major(len(spec.shape)) for spec in request.inputs]
    orders = [
        (axes[-2], *axes[:-2], axes[-1]) if last else axes
        for axes, last in zip(plain, depth_last, strict=True)
    ]

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        a, b = (
            x.transpose(order).reshape(x.shape[-2], -1).T if last else x.reshape(-1, x.shape[-1])
            for x, order, last in zip(inputs, orders, depth_last, strict=True)
        )
        return [products.of(memory, a.T, b, outputs[0])]

    return offer(request, bind, dict(enumerate(orders)), scratch=scratch, name="cublas")
