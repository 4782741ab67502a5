"""ONNX's sequences, which are tuples of Values here. PyTorch exports splits and loops with them."""

import itertools

from lamella.core import checks
from lamella.core.dtypes import INT64
from lamella.core.errors import ShapeError
from lamella.onnx.calls import Call, operator
from lamella.onnx.values import Value, concat

Values = tuple[Value, ...]

operator("SequenceConstruct")(lambda call, *items: items)
operator("SequenceAt")(lambda call, items, _: items[call.number(1, "position")])
operator("SequenceLength")(lambda call, items: call.builder.constant(len(items), INT64))


@operator("SequenceEmpty")
def _empty(call: Call) -> Values:
    call.skip("dtype")
    return ()


@operator("SequenceInsert")
def _inserted(call: Call, items: Values, x: Value, *_: Value) -> Values:
    at = checks.integer("position", call.number(2, "position", len(items)), -len(items), len(items))
    return *items[:at], x, *items[at:]


@operator("SplitToSequence")
def _pieces(call: Call, x: Value, *_: Value) -> Values:
    axis, given, keeps = call.axis(0, x.ndim), call.constant(1, "split"), call.get("keepdims", 1)
    extent = x.shape[axis]
    if given is None or not given.ndim:
        starts = range(0, extent, checks.integer("split", call.number(1, "split", 1), 1))
        call.builder.unrolls(len(starts))
        edges = [*starts, extent]
    else:
        call.builder.unrolls(given.size)
        edges = [0, *itertools.accumulate(checks.integers("split", given.tolist(), 0))]
    if edges[-1] != extent:
        raise ShapeError(f"its pieces do not make up {extent} cells")
    pieces = (x.sliced(axis, *ends) for ends in itertools.pairwise(edges))
    return tuple(y if keeps or given is not None else y.squeeze(axis) for y in pieces)


@operator("ConcatFromSequence")
def _joined(call: Call, items: Values) -> Value:
    axis, is_new = call.get("axis"), call.get("new_axis")
    call.builder.unrolls(len(items))
    return concat([x.unsqueeze(axis) if is_new else x for x in items], axis)
