"""Pooling and its gradient, cut in space."""

from dataclasses import replace
from typing import Any

from lamella.compiler.program import Call
from lamella.parallel.messages import Take
from lamella.parallel.placement import Cells, Placement, Region, within
from lamella.parallel.rules.context import Context
from lamella.parallel.rules.windows import (
    inputs_read,
    outputs_reading,
    space_splits,
    window_between,
)
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.window import Window


def pooling(context: Context, call: Call) -> None:
    """A rank fetches what its windows span. Going back, it runs each window over its cells."""
    op: Any = call.op
    window, rank, forward = op.window, context.builder.rank, isinstance(op, MaxPool | AvgPool)
    leading = context.following(call.reads[0])[:2]
    placement = Placement(
        context.grid, (*leading, *space_splits(context.grid, window.input, window.output))
    )
    batch_and_channels = call.outputs[0].spec.shape[:2]

    def sides(rank: int) -> tuple[Region, Region] | None:
        large = placement.region(batch_and_channels + window.input, rank)
        small = placement.region(batch_and_channels + window.output, rank)
        if large is None or small is None:
            return None
        outputs = small[2:] if forward else _windows_over(window, large[2:])
        inputs = map(_hull, inputs_read(window, outputs), large[2:], [not forward] * window.rank)
        return (*large[:2], *inputs), (*small[:2], *outputs)

    def wanted(rank: int) -> Region | None:
        both = sides(rank)
        return both and both[0 if forward else 1]

    context.values.note_gathering(call.reads[0], placement)
    operands = [context.values.cells(value, wanted) for value in call.reads]
    results: list[Any] = [None] * len(call.outputs)
    if (both := sides(rank)) is not None:
        local = replace(op, window=window_between(window, both[0][2:], both[1][2:]))
        results = context.builder.emit(local, *operands)
        share = placement.region(call.outputs[0].spec.shape, rank)
        if share and not forward and share != both[0]:
            results = context.builder.emit(Take(within(share, both[0])), *results)
    for value, result in zip(call.outputs, results, strict=True):
        context.values.define(value, placement, result)


def _windows_over(window: Window, inputs: Region) -> Region:
    """The outputs that read these inputs, from one that starts no later than they do."""
    spans = []
    for cells, reading, stride, before, size in zip(
        inputs,
        outputs_reading(window, inputs),
        window.stride,
        window.before,
        window.output,
        strict=True,
    ):
        assert isinstance(reading, range)
        first = min(reading.start, (cells[0] + before) // stride, size - 1)
        spans.append(range(first, max(reading.stop, first + 1)))
    return tuple(spans)


def _hull(read: Cells, own: Cells, always: bool) -> range:
    """The span that is read, and the rank's own cells beyond it if wanted or to save a copy."""
    keeps_end = always or read[0] == own[0]
    return range(read[0], max(read[-1], own[-1] if keeps_end else 0) + 1)
