"""The adapter for matrix products, which reads its operands where they lie."""

from typing import Any

from lamella.backends.adapters import merged_axes, require
from lamella.backends.cpu.binding import adapts, native
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import FLOAT32, FLOAT64, Shape
from lamella.core.layout import Layout, element_strides, row_major
from lamella.primitives.matmul import MatMul

_KERNELS = {FLOAT32: "matmul", FLOAT64: "matmul_double"}
# An axis of the product is (extent, stride in a, stride in b, stride in the result).
_EXTENT, _A, _B, _C = range(4)


@adapts(MatMul)
def _matmul(request: Request, op: MatMul) -> Kernel:
    (a, b), (c,) = request.inputs, request.outputs
    require(a.dtype == b.dtype == c.dtype and c.dtype in _KERNELS)
    stack = op.stack(a, b)
    forms: dict[int, Any] = {slot: request.as_it_lies(slot) for slot in (0, 1)}
    *in_a, a_row, a_depth = _strides(a.shape, request.steps(0), len(stack), op.transpose_a)
    *in_b, b_depth, b_column = _strides(b.shape, request.steps(1), len(stack), op.transpose_b)
    forms[2] = request.target or _own_layout(len(c.shape), not any(in_a) and b_depth == 1)
    *in_c, c_row, c_column = _strides(c.shape, element_strides(c.shape, forms[2]), len(stack))

    rows, columns = (c.shape[-2], a_row, 0, c_row), (c.shape[-1], 0, b_column, c_column)
    depth = (a.shape[-2 if op.transpose_a else -1], a_depth, b_depth, 0)
    outer = list(zip(stack, in_a, in_b, in_c, strict=True))
    segments = (1, 0, 0, 0)
    if op.summed:
        *outer, depth = merged_axes([*sorted(outer, key=lambda x: -x[_A]), depth]) or [depth]
        if len(outer) > 1:  # The kernel sums over two axes at most, and dense stacks need no more.
            plain = tuple(row_major(len(spec.shape)) for spec in request.inputs)
            require(request.strides or request.layouts != plain)
            return _matmul(Request(op, request.inputs, plain, request.outputs), op)
        segments, outer = (outer or [segments])[0], []
    # A stack times one matrix is one product.
    rows, outer = _absorbing(rows, outer, _B)
    columns, outer = _absorbing(columns, outer, _A)
    if depth[_EXTENT] == 1:
        depth = (1, 1, 1, 0)
    shape, *strides = zip(rows, columns, depth, segments, *merged_axes(outer), strict=True)
    settings = {"shape": shape} | {
        f"strides_{x}": own for x, own in zip("abc", strides, strict=True)
    }
    return native(request, _KERNELS[c.dtype], settings, forms=forms)


def _strides(shape: Shape, strides: Shape, stack_axes: int, transposed: bool = False) -> Shape:
    """An operand's step along each axis of the stack, and then of its matrices as they are used."""
    *stack, down, across = (step if n > 1 else 0 for n, step in zip(shape, strides, strict=True))
    matrix = (across, down) if transposed else (down, across)
    return (*[0] * (stack_axes - len(stack)), *stack, *matrix)


def _own_layout(ndim: int, mixes_channels: bool) -> Layout:
    """A matrix that mixes the channels of a stack leaves them last, if they were so."""
    plain = row_major(ndim)
    return (*plain[:-2], plain[-1], plain[-2]) if mixes_channels and ndim > 2 else plain


def _absorbing(axis: Shape, stack: list[Shape], shared: int) -> tuple[Shape, list[Shape]]:
    """The rows or the columns with all the axes of the stack that continue them, and the others."""
    for number, outer in enumerate(stack):
        if not outer[shared] and len(joined := merged_axes([outer, axis])) == 1:
            return _absorbing(joined[0], stack[:number] + stack[number + 1 :], shared)
    return axis, stack
