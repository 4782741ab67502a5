"""The pass that has a weight's gradient take the bias's too, since both read the same array."""

import math
from dataclasses import replace

from lamella.compiler.program import Call, Program
from lamella.core.devices import CUDA
from lamella.core.dtypes import FLOAT32
from lamella.primitives import expression as ex
from lamella.primitives.map import as_map
from lamella.primitives.matmul import MatMul, MatMulAndSums

_SAME = ex.Expression.of([ex.operand(0, FLOAT32)], [FLOAT32])


def sum_in_products(program: Program) -> Program:
    """Takes a scheduled program whose outside arrays share no memory."""
    if any(call.origin.device == CUDA for call in program.calls):
        return program
    position = {call: at for at, call in enumerate(program.calls)}
    producers, consumers = program.producers(), program.consumers()
    changed: dict[Call, list[Call]] = {}
    for product in program.calls:
        for slot in _summable(product):
            sums = [c for c in consumers[product.reads[slot]] if c not in changed and _sums_rows(c)]
            ready = max(position[producers[x]] if x in producers else -1 for x in product.reads)
            if total := next((call for call in sums if position[call] > ready), None):
                op = MatMulAndSums(**vars(product.op), slot=slot)
                outputs = [*product.outputs, *total.outputs]
                parts = (*(product.replaces or (product,)), *(total.replaces or (total,)))
                first, second = sorted((product, total), key=position.__getitem__)
                changed[first] = [Call(op, product.inputs, outputs, product.origin, parts)]
                changed[second] = []
                break
    calls = [new for call in program.calls for new in changed.get(call, [call])]
    return replace(program, calls=calls)


def _is_plain(call: Call) -> bool:
    floats = all(x.spec.dtype == FLOAT32 and x.spec.size for x in (*call.reads, *call.outputs))
    return floats and call.origin.phase == "backward" and not call.writes_state


def _summable(call: Call) -> list[int]:
    """The factors whose last axis is one of the result's, while all their others are summed."""
    op = call.op
    if type(op) is not MatMul or not _is_plain(call):
        return []
    if math.prod(call.outputs[0].spec.shape[:-2]) != 1:
        return []
    return [slot for slot, fits in enumerate((op.transpose_a, not op.transpose_b)) if fits]


def _sums_rows(call: Call) -> bool:
    """Whether all that it does is to sum its input over all axes but the last."""
    if len(call.reads) != 1 or not _is_plain(call):
        return False
    spec = call.reads[0].spec
    op = as_map(call.op, [spec])
    return (
        op is not None
        and op.expression == _SAME
        and op.whole_shape(spec) == spec.shape
        and [closing and closing.kind for closing in op.closings] == ["sum"]
        and call.outputs[0].spec.shape == (1,) * (len(spec.shape) - 1) + spec.shape[-1:]
    )
