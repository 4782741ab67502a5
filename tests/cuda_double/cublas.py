"""nvmath's bindings of cuBLAS, which is column-major."""

import ctypes
from enum import IntEnum
from types import SimpleNamespace

import numpy as np

from cuda_double import device
from cuda_double.device import check

Operation = IntEnum("Operation", {"N": 0, "T": 1})
GemmAlgo = IntEnum("GemmAlgo", {"DEFAULT": -1})
ComputeType = IntEnum(
    "ComputeType",
    {
        "COMPUTE_32F": 68,
        "COMPUTE_64F": 70,
        "COMPUTE_32F_FAST_16BF": 75,
        "COMPUTE_32F_FAST_TF32": 77,
    },
)
#: The bits of a float32 that each format drops.
TF32, BFLOAT16 = 13, 16
_DROPPED = {ComputeType.COMPUTE_32F_FAST_TF32: TF32, ComputeType.COMPUTE_32F_FAST_16BF: BFLOAT16}
_TYPES = {0: ctypes.c_float, 1: ctypes.c_double}


class cuBLASError(Exception):  # noqa: N801
    pass


def rounded(values, dropped):
    """To the nearest float32 whose lowest bits are zero, and at a tie to the even one."""
    if not dropped:
        return values
    fraction, exponent = np.frexp(values)
    return np.ldexp(np.rint(np.ldexp(fraction, 24 - dropped)), exponent - 24 + dropped)


def create():
    return SimpleNamespace(stream=None, workspace=None)


def set_stream(handle, stream_id):
    handle.stream, handle.workspace = device.current.stream_at(stream_id), None


def set_workspace(handle, workspace, workspace_size_in_bytes):
    handle.workspace = device.current.view(workspace, np.uint8, [workspace_size_in_bytes], [1], 256)


def gemm_strided_batched_ex(
    handle, transa, transb, m, n, k, alpha, a, atype, lda, stride_a, b, btype, ldb, stride_b,
    beta, c, ctype, ldc, stride_c, batch_count, compute_type, algo,
):  # fmt: skip
    check(handle.workspace is not None, "cuBLAS would allocate a workspace")
    check(atype == btype == ctype, "mixed types")
    check((ctype == 1) == (compute_type == ComputeType.COMPUTE_64F), "the wrong compute type")
    scratch, allocation = handle.workspace
    kind, allocations = _TYPES[ctype], [allocation]

    def matrix(address, transposed, rows, columns, leading, between):
        shape = (columns, rows) if transposed else (rows, columns)
        check(leading >= shape[0], "a leading dimension is too small")
        values, own = device.current.view(
            address, kind, (batch_count, *shape), (between, 1, leading)
        )
        allocations.append(own)
        return values.mT if transposed else values

    left, right = matrix(a, transa, m, k, lda, stride_a), matrix(b, transb, k, n, ldb, stride_b)
    result, dropped = matrix(c, False, m, n, ldc, stride_c), _DROPPED.get(compute_type)
    gain, kept = (kind.from_address(address).value for address in (alpha, beta))

    def multiply():
        scratch[:4096] = scratch[-4096:] = 0xFF
        product = gain * (rounded(left, dropped) @ rounded(right, dropped))
        result[...] = product + kept * result if kept else product

    device.current.queue("cublas", multiply, allocations, handle.stream)
