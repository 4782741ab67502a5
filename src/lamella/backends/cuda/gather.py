"""Adapters for the ops that pick elements: time steps, resampling, and the rows of a table."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.backends.adapters import require
from lamella.backends.cuda.binding import adapts, launch, offer, one_launch, own_layout, real_type
from lamella.backends.cuda.memory import Scratch, allocate, strides_of, upload, zeroing
from lamella.backends.cuda.structs import Struct, numbering, walk
from lamella.core.array import Spec
from lamella.core.backend import BoundLaunch, Kernel, Request
from lamella.core.dtypes import INT64, Buffer, DType
from lamella.core.layout import Layout, row_major
from lamella.core.op import Op, Outputs
from lamella.primitives.gather import Gather, Role, ScatterAdd
from lamella.primitives.recurrent import LastStep, LastStepGradient
from lamella.primitives.resample import AxisMap, Resample, Selection
from lamella.primitives.steps import ReturnSteps, TakeSteps


def _lines(items: Sequence[int], layout: Layout, position: int, lined: Buffer, axis: int) -> Struct:
    """The `Lines` from an array of shape `items` to those of `lined` along `axis`."""
    starts = list(strides_of(lined))
    stride, starts[axis] = starts[axis], 0
    maps = (numbering(items, [0]), numbering(items, [position]), starts)
    fields = [field for strides in maps for field in walk(items, strides, layout)]
    return (*fields, lined.shape[axis], stride)


@adapts(TakeSteps, ReturnSteps)
def _steps(request: Request, op: TakeSteps | ReturnSteps) -> Kernel:
    result, layout = request.outputs[0], own_layout(request)
    real = real_type(result)

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        head = (real, result.size, _lines(result.shape, layout, op.axis, inputs[0], op.axis))
        if isinstance(op, ReturnSteps):
            return [launch("return_steps", *head, *inputs, *outputs)]
        steps = result.shape[op.axis]
        return [launch("take_steps", *head, steps, float(op.fill), *inputs, *outputs)]

    return offer(request, bind, {0: None}, {0: layout})


@adapts(LastStep, LastStepGradient)
def _last_step(request: Request, op: LastStep | LastStepGradient) -> Kernel:
    real, picks = real_type(*request.outputs), isinstance(op, LastStep)
    shape = (request.inputs if picks else request.outputs)[0].shape
    items, order = (*shape[:2], 1, *shape[3:]), row_major(len(shape))

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        long, short = (inputs[0], outputs[0]) if picks else (outputs[0], inputs[0])
        operands = (_lines(items, order, 1, long, 2), shape[1] - op.backward, *inputs, *outputs)
        if picks:
            return [launch("last_step", real, short.size, *operands)]
        return [zeroing(long), launch("last_step_gradient", real, short.size, *operands)]

    return offer(request, bind, {0: None} if picks else None)


@adapts(Resample)
def _resample(request: Request, op: Resample) -> Kernel:
    real, layout, scratch = real_type(*request.inputs), own_layout(request), Scratch()
    maps = [(axis, rule) for axis, rule in enumerate(op.maps) if rule is not None]
    # The axes take turns, and only a selection leaves an earlier one's fill as it is.
    require(maps and (not op.fill or all(isinstance(rule, Selection) for _, rule in maps)))
    shape, between = list(request.inputs[0].shape), []
    for axis, rule in maps[:-1]:
        shape[axis] = rule.length
        between.append(scratch.take(tuple(shape), real, layout))

    def bind(inputs: Any, outputs: Any, memory: Any) -> list[BoundLaunch]:
        chain = [*inputs, *(piece(memory) for piece in between), *outputs]
        launches = []
        for (axis, rule), x, y in zip(maps, chain, chain[1:], strict=False):
            lines, tables = _lines(y.shape, layout, axis, x, axis), _tables(rule, real)
            launches.append(launch("resample", real, y.size, lines, float(op.fill), *tables, x, y))
        return launches

    return offer(request, bind, {0: None}, {0: layout}, scratch=scratch)


def _tables(rule: AxisMap, real: DType) -> list[Buffer]:
    targets, sources, weights = rule.taps()
    ends = np.searchsorted(targets, np.arange(rule.length + 1))
    tables = []
    for values, dtype in ((ends, INT64), (sources, INT64), (weights, real)):
        tables.append(allocate(values.shape, dtype))
        upload(tables[-1], values)
    return tables


@dataclass(frozen=True)
class CheckedIds(Op):
    """The ids as positions from 0. It runs on the host, where a wrong one can be an error."""

    count: int
    role: Role

    def infer(self, ids: Spec) -> Sequence[Spec]:
        return [Spec(ids.shape, INT64)]

    def compute(self, out: Outputs, ids: Buffer) -> None:
        out[0][...] = self.role.positions(ids, self.count)


class SortedIds(CheckedIds):
    """The ids in rising order, and the cell of each. With these, the sums need no atomics."""

    def infer(self, ids: Spec) -> Sequence[Spec]:
        return [Spec((2, ids.size), INT64)]

    def compute(self, out: Outputs, ids: Buffer) -> None:
        positions = self.role.positions(ids, self.count).ravel()
        cells = np.argsort(positions, kind="stable")
        out[0][0], out[0][1] = positions[cells], cells


def _rows_last(op: Gather) -> Layout:
    """The layout in which the picks are rows of a table. There are kernels for no other gather."""
    require(op.picked == [0] and not set(op.axes) & set(op.along))
    return (*op.along, *(axis for axis in op.axes if axis is not None))


@adapts(Gather)
def _lookup(request: Request, op: Gather) -> Kernel:
    (result,), table, layout = request.outputs, request.inputs[0], _rows_last(op)
    real, count = real_type(result), table.shape[0]

    def bind(inputs: Any, outputs: Any, _: Any) -> list[BoundLaunch]:
        return [launch("lookup", real, result.size, table.size // count, *inputs[::-1], *outputs)]

    return offer(request, bind, {1: CheckedIds(count, op.role)}, {0: layout})


@adapts(ScatterAdd)
def _lookup_gradient(request: Request, op: ScatterAdd) -> Kernel:
    layout, (table,), count = _rows_last(op.gather), request.outputs, op.shape[0]
    real, cells = real_type(table), request.inputs[1].size
    bind = one_launch("lookup_gradient", real, table.size, table.size // count, cells)
    return offer(request, bind, {0: layout, 1: SortedIds(count, op.gather.role)})
