"""The adapters for attention, which reads its operands where they lie."""

from typing import Any

from lamella.backends.adapters import broadcast_strides
from lamella.backends.cpu.binding import adapts, native, require_float32
from lamella.core.backend import Kernel, Request
from lamella.core.dtypes import Shape
from lamella.core.layout import Layout, element_strides, row_major
from lamella.primitives.attention import Attention, AttentionGradient

#: The inputs that come with any strides, as long as each of their rows is dense.
_STRIDED = ("q", "k", "v", "bias", "result", "grad")
_LAST = 3


@adapts(Attention)
def _attention(request: Request, op: Attention) -> Kernel:
    layout = _with_dense_rows(request.target or request.layouts[0])
    return _kernel(request, op, "attention", {"result": layout})


@adapts(AttentionGradient)
def _attention_gradient(request: Request, op: AttentionGradient) -> Kernel:
    """Each gradient lies as its value does, which is how the product before it will read it."""
    layouts = {
        f"{name}_gradient": _with_dense_rows(layout)
        for name, layout in zip("qkv", request.layouts, strict=False)
    }
    if op.of_bias:
        return _kernel(
            request, op.attention, "attention_gradient", layouts | {"bias_gradient": row_major(4)}
        )
    count = len(request.inputs) + len(request.outputs)
    return _kernel(request, op.attention, "attention_gradient", layouts, [*range(count), None])


def _kernel(
    request: Request,
    op: Attention,
    name: str,
    written: dict[str, Layout],
    slots: list[int | None] | None = None,
) -> Kernel:
    q, k, v, mask, bias = request.inputs[:5]
    require_float32(q, k, v, bias)
    settings: dict[str, Any] = {
        **dict(zip(("batch", "heads", "queries", "features"), q.shape, strict=True)),
        **dict(zip(("groups", "keys", "values"), v.shape[1:], strict=True)),
        **vars(op),
        "masked": mask is not None,
    }
    forms: dict[int, Layout | None] = {}
    for slot, (operand, spec) in enumerate(request.op.named(request.inputs).items()):
        if operand in _STRIDED and spec is not None:
            forms[slot], steps = request.as_it_lies(slot), request.steps(slot)
            if spec.shape[_LAST] > 1 and steps[_LAST] != 1:
                forms[slot] = layout = _with_dense_rows(request.layouts[slot])
                steps = element_strides(spec.shape, layout)
            settings[operand] = _steps(spec.shape, steps)
    for slot, (operand, layout) in enumerate(written.items()):
        shape = request.outputs[slot].shape
        forms[len(request.inputs) + slot] = layout
        settings[operand] = _steps(shape, element_strides(shape, layout))
    return native(request, name, settings, slots=slots, forms=forms)


def _steps(shape: Shape, strides: Shape) -> Shape:
    return broadcast_strides(shape, strides, len(shape))


def _with_dense_rows(layout: Layout | None) -> Layout:
    """The layout if it has the last axis last, and otherwise row-major."""
    return layout if layout and layout[-1] == _LAST else row_major(4)
