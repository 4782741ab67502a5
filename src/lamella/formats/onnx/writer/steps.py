"""Writers of the ops on padded sequences; primitives/steps.py says what masks and sources are."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import numpy as np

from lamella.compiler.free_sizes.sizes import Extent, values_of
from lamella.compiler.free_sizes.solving import Solver
from lamella.compiler.program import Call, Value
from lamella.core.dtypes import FLOAT64, INT64
from lamella.core.errors import ShapeError
from lamella.formats.onnx.writer.graph import Graph, Writers
from lamella.formats.onnx.writer.nodes import END, Tensor
from lamella.formats.onnx.writer.resizing import linear_neighbours, nearest_cells, padded_cells
from lamella.formats.refusals import UnsupportedError
from lamella.primitives import steps
from lamella.primitives.recurrent import LastStep
from lamella.primitives.resample import PADDING_MODES, Linear, Nearest, Padded, Sliced

_COUNT = "count"
_PACKING = steps.PackedSources | steps.UnpackedSources
# A rule is asked for each count up to this, and for ever fewer beyond.
_EVERY_COUNT = 300


def counts(mask: Tensor) -> Tensor:
    """The number of real steps, (batch, 1)."""
    return mask.astype(INT64).op("ReduceSum", [1])


def _places(mask: Tensor) -> Tensor:
    """For each real step, how many come before it."""
    return mask.astype(INT64).op("CumSum", 1) - 1


def is_packed(graph: Graph, mask: Value) -> bool:
    """Whether its real steps are known to come first."""
    packing = steps.PackedSources | steps.WindowMask | steps.ResizeMask
    return mask in graph.source.own_masks or bool(graph.made_by(mask, packing))


def take_steps(x: Tensor, rank: int, axis: int, sources: Tensor, fill: float = 0) -> Tensor:
    rows = x.moved(rank, axis, 1).op("GatherND", sources.unsqueezed([2]), batch_dims=1)
    return (sources < 0).unsqueezed(range(2, rank)).where(fill, rows).moved(rank, 1, axis)


def packed(graph: Graph, mask: Tensor, length: Extent) -> list[Tensor]:
    """The sources that move the real steps to the front, and the mask then."""
    positions, count, places = graph.range(length), counts(mask), _places(mask)
    # The padding goes behind, so that no two steps have one place.
    targets = mask.where(places, count + positions - places - 1)
    sources = targets.op(
        "ScatterElements", targets, positions.op("Expand", mask.op("Shape")), axis=1
    )
    return [(positions < count).where(sources, -1), positions < count]


def unpacking(mask: Tensor) -> Tensor:
    """The sources that undo `packed`."""
    return mask.where(_places(mask), -1)


def _unpacked(
    graph: Graph, op: steps.UnpackedSources, original: Tensor, own: Tensor
) -> list[Tensor]:
    if _moves_nothing(graph, graph.call):
        return [unpacking(own), own]
    kept, length = counts(original).op("Equal", counts(own)), graph.result_shape[1]
    if length != graph.shape[1]:  # They are equal for some sizes.
        kept &= graph.size(length).op("Equal", graph.size(graph.shape[1]))
        original = original.padded(2, 1, 0, length).sliced(1, 0, length)
    mask = (kept & original) | (~kept & own)
    return [unpacking(mask), mask]


def _moves_nothing(graph: Graph, call: Call) -> bool:
    """Whether the real steps stay where they are in this packing or unpacking."""
    change = call.outputs[0].spec.shape[1] - call.reads[0].spec.shape[1]
    return is_packed(graph, call.reads[-1]) and (
        is_packed(graph, call.reads[0]) or 0 not in values_of(change)
    )


def _packed(graph: Graph, op: steps.PackedSources, mask: Tensor) -> list[Tensor]:
    if _moves_nothing(graph, graph.call):
        return [unpacking(mask), mask]
    return packed(graph, mask, graph.shape[1])


def _take_steps(graph: Graph, op: steps.TakeSteps, x: Tensor, sources: Tensor) -> Tensor:
    rank, call = len(graph.shape), graph.made_by(graph.call.reads[1], _PACKING)
    if call and _moves_nothing(graph, call):
        others = [axis for axis in range(1, rank) if axis != op.axis]
        return graph.of(call.outputs[1]).unsqueezed(others).where(x, op.fill)
    return take_steps(x, rank, op.axis, sources, op.fill)


def _padded_sources(graph: Graph, op: steps.PaddedSources, mask: Tensor) -> Tensor:
    count, cells = counts(mask), graph.range(op.length) / op.repeats
    before: Any = op.before
    total: Any = op.before + op.after
    if op.stride:
        total = (-count % op.stride + (total + 1 - op.stride)).op("Max", 0)
        before = total / 2
    real: Tensor = (cells < count + total) & (count > 0)
    return real.where(padded_cells(cells - before, count, op.mode), -1)


def _resized_mask(graph: Graph, length: Extent, count: Tensor, new_count: Tensor) -> Tensor:
    real: Tensor = (graph.range(length) < new_count) & (count > 0)
    return real


def _window_mask(graph: Graph, op: steps.WindowMask, mask: Tensor) -> Tensor:
    count = counts(mask)
    return _resized_mask(graph, op.length, count, (count * op.times + op.plus) / op.per)


class _ByCount:
    """What a Python rule gives for each number of real steps, solved for a formula of that."""

    def __init__(self, graph: Graph, rule: Callable[[int], Any], mask: Tensor) -> None:
        longest = max(values_of(graph.shape[1]))
        beyond = np.geomspace(_EVERY_COUNT, max(longest, _EVERY_COUNT), 40).astype(int).tolist()
        asked = sorted(n for n in {*range(1, _EVERY_COUNT), *beyond} if n <= longest)
        self.answers: dict[int, Any] = {}
        for count in asked:
            with suppress(ShapeError):  # `predict` refuses such a sample.
                self.answers[count] = rule(count)
        self._graph, self.count = graph, counts(mask)
        self._solver = Solver([{_COUNT: count} for count in self.answers])

    def tensor(self, number: Callable[[Any], int]) -> Tensor:
        """`number(answer)` for each sample, (batch, 1)."""
        found = self._solver.solved(dict(enumerate(map(number, self.answers.values()))))
        if found is None or self._solver.doubts:
            raise UnsupportedError("a padded sample's length changes in it by no simple rule")
        return self._graph.size(found, {_COUNT: self.count})


def _resize_mask(graph: Graph, op: steps.ResizeMask, mask: Tensor) -> Tensor:
    rule = _ByCount(graph, op.rule, mask)
    return _resized_mask(graph, op.length, rule.count, rule.tensor(int))


def _sources_by_length(graph: Graph, op: steps.SourcesByLength, mask: Tensor) -> Tensor:
    rule, cells = _ByCount(graph, op.rule, mask), graph.range(op.length)
    count, maps = rule.count, list(rule.answers.values())
    longest = max(maps, key=lambda own: own.length)
    if getattr(longest, "scale", None):
        length = (count.astype(FLOAT64) * longest.scale).astype(INT64)
    else:
        length = rule.tensor(lambda own: own.length)
    match longest:
        case Sliced():
            sources = rule.tensor(lambda own: own.start) + cells * longest.step
        case Padded():
            positions = cells - rule.tensor(lambda own: own.before)
            sources = padded_cells(positions, count, PADDING_MODES[longest.mode])
        case Nearest():
            sources = nearest_cells(longest, cells, count, length)
        case Linear():
            below, above, share = linear_neighbours(longest, cells, count, length)
            share = (share * steps.WHOLE_SHARE).astype(INT64)
            sources = {"below": below, "above": above, "share": share}[op.part]
        case _:
            raise UnsupportedError(f"ONNX has no form for {type(longest).__name__} under a mask")
    return _resized_mask(graph, op.length, count, length).where(sources, -1)


def _last_step(graph: Graph, op: LastStep, x: Tensor, mask: Tensor | None) -> Tensor:
    rank, forward = len(graph.shape), graph.shape[1] - op.backward

    x = x if mask else graph.with_a_step(x, 2)

    def end(part: Tensor, last: bool) -> Tensor:
        if mask is None:
            return part.op("Gather", graph.tensor(-int(last)), axis=2)
        step = mask.astype(INT64).op("ArgMax", axis=1, select_last_index=int(last))
        return take_steps(part, rank, 2, (counts(mask) > 0).where(step, -1)).squeezed([2])

    if 0 in (forward, op.backward):
        return end(x, not op.backward)
    last, first = end(x.sliced(1, 0, forward), True), end(x.sliced(1, forward, END), False)
    return last.op("Concat", first, axis=1)


WRITERS: Writers = {
    steps.TakeSteps: _take_steps,
    steps.PackedSources: _packed,
    steps.UnpackedSources: _unpacked,
    steps.PaddedSources: _padded_sources,
    steps.WindowMask: _window_mask,
    steps.ResizeMask: _resize_mask,
    steps.SourcesByLength: _sources_by_length,
    LastStep: _last_step,
}
