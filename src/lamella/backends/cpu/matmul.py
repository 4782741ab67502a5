"""The adapter for matrix products, which reads its operands where they lie."""

from collections.abc import Sequence
from dataclasses import replace

from lamella.backends.adapters import broadcast_strides, merged_axes, require
from lamella.backends.cpu.binding import adapted, adapts, routine
from lamella.core.backend import Kernel, Request, Routine
from lamella.core.dtypes import FLOAT32, FLOAT64, Shape
from lamella.core.layout import Layout, element_strides, row_major
from lamella.primitives.matmul import MatMul, MatMulAndSums

_KERNELS = {FLOAT32: "matmul", FLOAT64: "matmul_double"}
# An axis of the product is its extent, and its strides in a, b, the result and any further arrays.
_EXTENT, _A, _B = range(3)
# Neighbours this far apart share no cache line, and matrices with sides this long fill tiles.
_FAR, _LONG = 16, 8


@adapts(MatMul)
def _matmul(request: Request, op: MatMul) -> Kernel:
    request = with_compact_factors(request)
    layout = request.target or result_layout(request, op)
    forms = {0: request.as_it_lies(0), 1: request.as_it_lies(1), 2: layout}
    return adapted(request, [product_routine(request, op, layout)], forms=forms)


@adapts(MatMulAndSums)
def _with_sums(request: Request, op: MatMulAndSums) -> Kernel:
    request = with_compact_factors(request)
    core = replace(request, outputs=request.outputs[:1])
    layout = request.target or result_layout(core, op)
    plain = product_routine(core, op, layout)
    both = routine(plain.name, dict(plain.settings) | {"sums_of": op.slot}, range(4))
    forms = {0: request.as_it_lies(0), 1: request.as_it_lies(1), 2: layout}
    return adapted(request, [both], forms=forms)


def with_compact_factors(request: Request) -> Request:
    """A stack whose matrices are interleaved is copied first, since each would be packed number by
    number. The factors are the first two inputs."""
    layouts, strides = list(request.layouts), list(request.strides)
    for slot, spec in enumerate(request.inputs[:2]):
        steps = request.steps(slot)
        if 1 in steps[:-2] and min(steps[-2:]) >= _FAR and min(spec.shape[-2:]) >= _LONG:
            layouts[slot] = row_major(len(spec.shape))
            if strides:
                strides[slot] = None
    return replace(request, layouts=tuple(layouts), strides=tuple(strides))


def result_layout(request: Request, op: MatMul) -> Layout:
    """Row-major, but a matrix that mixes the channels of a stack leaves them last if they were."""
    plain = row_major(len(request.outputs[0].shape))
    in_a, in_b = _operand_strides(request, op)
    mixes_channels = len(plain) > 2 and not any(in_a[:-2]) and any(in_b[:-2]) and in_b[-2] == 1
    return (*plain[:-2], plain[-1], plain[-2]) if mixes_channels else plain


def product_routine(
    request: Request, op: MatMul, layout: Layout, staged: Sequence[Shape] = ()
) -> Routine:
    """`staged` has the strides of a last stage's operands, along the axes of the result."""
    (a, b), (c,) = request.inputs, request.outputs
    require(a.dtype == b.dtype == c.dtype and c.dtype in _KERNELS)
    stack = op.stack(a, b)
    (*in_a, a_row, a_depth), (*in_b, b_depth, b_column) = _operand_strides(request, op)
    written = (element_strides(c.shape, layout), *staged)
    *in_c, c_row, c_column = zip(
        *(broadcast_strides(c.shape, own, len(stack) + 2) for own in written), strict=True
    )
    still = (0,) * len(written)
    rows, columns = (c.shape[-2], a_row, 0, *c_row), (c.shape[-1], 0, b_column, *c_column)
    depth = (a.shape[-2 if op.transpose_a else -1], a_depth, b_depth, *still)
    outer = [(*own, *rest) for *own, rest in zip(stack, in_a, in_b, in_c, strict=True)]
    segments: list[Shape] = []
    if op.summed:
        *segments, depth = merged_axes([*sorted(outer, key=lambda x: -x[_A]), depth]) or [depth]
        (depth, *segments), outer = _longest_first([depth, *segments]), []
    # A stack times one matrix is one product.
    rows, outer = _absorbing(rows, outer, _B)
    if alike := [axis for axis in outer if not axis[_B]]:
        rows, *rest = _longest_first([rows, *alike])
        outer = [*(axis for axis in outer if axis[_B]), *rest]
    columns, outer = _absorbing(columns, outer, _A)
    if depth[_EXTENT] == 1:
        depth = (1, 1, 1, *still)
    shape, *strides = zip(rows, columns, depth, *segments, *merged_axes(outer), strict=True)
    settings = {f"strides_{name}": own for name, own in zip("abc", strides, strict=False)} | {
        "shape": shape,
        "summed_axes": len(segments),
        "stage_strides": sum(strides[3:], ()) if staged else None,
    }
    return routine(_KERNELS[c.dtype], settings, range(3))


def _operand_strides(request: Request, op: MatMul) -> list[Shape]:
    """Each one's step along the axes of the stack, and then of its matrices as they are used."""
    ndim, found = max(len(spec.shape) for spec in request.inputs), []
    for slot, transposed in enumerate((op.transpose_a, op.transpose_b)):
        own = broadcast_strides(request.inputs[slot].shape, request.steps(slot), ndim)
        found.append((*own[:-2], own[-1], own[-2]) if transposed else own)
    return found


def _absorbing(axis: Shape, stack: list[Shape], shared: int) -> tuple[Shape, list[Shape]]:
    """The rows or the columns with all the axes of the stack that continue them, and the others."""
    for number, outer in enumerate(stack):
        if not outer[shared] and len(joined := merged_axes([outer, axis])) == 1:
            return _absorbing(joined[0], stack[:number] + stack[number + 1 :], shared)
    return axis, stack


def _longest_first(axes: list[Shape]) -> list[Shape]:
    """Of axes that could play the same part. The first stays so if vectors can run along it."""
    if axes[0][_EXTENT] > 1 and 1 in axes[0][_A:]:
        return axes
    longest = max(range(len(axes)), key=lambda number: axes[number][_EXTENT])
    return [axes[longest], *axes[:longest], *axes[longest + 1 :]]
