"""For each kind of op: which cells of its operands a box of its result needs, and the op for it."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from lamella.compiler.program import Call, Value
from lamella.core.op import Op
from lamella.parallel.placement import Cells, Region, shape_of
from lamella.parallel.rules.labelled import signature_of
from lamella.parallel.rules.resampling import map_between, sources_read
from lamella.parallel.rules.windows import along, inputs_read, outputs_reading, window_between
from lamella.parallel.tiles.forms import Digit, Form, NotLocalError
from lamella.primitives.conv import Conv, ConvTranspose
from lamella.primitives.dropout import Dropout
from lamella.primitives.movement import Concat, Reshape, Roll, Slice
from lamella.primitives.pool import AvgPool, MaxPool
from lamella.primitives.resample import AxisMap, Padded, Resample, Sliced
from lamella.primitives.window import Window

#: Along one axis, the rising runs of an operand's cells that a run of results needs.
Reads = Callable[[range], list[range]]
# The bottom of a U-Net may be pooled to a single cell too, but only from a few.
_LONGEST_LOCAL_POOL = 4
# Resampling reads across a gap of fewer cells, so as not to fall into many small pieces.
_SHORTEST_GAP = 32
_LARGEST_DENOMINATOR = 64


def same(cells: range) -> list[range]:
    return [cells]


class Line(NamedTuple):
    """What a call does along one cut axis."""

    digit: Digit
    reads: Reads = same
    #: Cells of the result for each cell of the operand.
    ratio: Fraction = Fraction(1)
    #: Results are computed in runs of a multiple of this.
    grain: int = 1


class Rule(NamedTuple):
    lines: Sequence[Line]
    #: The op from a region of the first operand to one of the result.
    localise: Callable[[Region, Region], Op]
    #: By slot, the forms of operands that are the same for all tiles but are read in part.
    shared: Mapping[int, Form] = {}
    #: How many of the outputs are cut as the first is. Later ones must not be needed.
    outputs: int = 1


def rule_for(call: Call, forms: Mapping[Value, Form]) -> Rule:
    """`forms` has those of the operands that differ from tile to tile."""
    rule = _RULES.get(type(call.op))
    first = forms.get(call.reads[0])
    if rule is None or first is None or any(value in forms for value in call.reads[1:]):
        return _labelled(call, forms)
    return rule(call.op, first)


def joined_parts(call: Call) -> list[tuple[Value, Slice, Slice]]:
    """If its result only has boxes of its operands side by side: where each is from, and goes."""
    op, reads = call.op, call.reads
    if isinstance(op, Roll):
        return [(reads[0], *both) for both in op.pieces(reads[0].spec.shape)]
    if not isinstance(op, Concat):
        return []
    places = op.pieces([value.spec for value in reads])
    wholes = [Slice.of(list(map(range, value.spec.shape))) for value in reads]
    return list(zip(reads, wholes, places, strict=True))


def _digits(form: Form) -> list[Digit]:
    return [digit for _, digit in form.present()]


def _windowed(op: Any, form: Form) -> Rule:
    window: Window = op.window if isinstance(op, MaxPool | AvgPool) else op.geometry.window
    transposed, lines = isinstance(op, ConvTranspose), []
    for cut, digit in form.present():
        if digit.axis == 1:
            raise NotLocalError(cut)
        own = along(window, digit.axis - 2) if digit.axis else None
        if own is None or (own.input == own.output and own.kernel == own.stride == (1,)):
            lines.append(Line(digit))
            continue
        spans = own.output == (1,) and own.kernel == own.input > (_LONGEST_LOCAL_POOL,)
        if not form.is_plain(cut) or (spans and isinstance(op, MaxPool | AvgPool)):
            raise NotLocalError(cut)
        (stride,), (length,) = own.stride, own.input if transposed else own.output
        ratio = Fraction(stride) if transposed else Fraction(1, stride)
        reads = partial(_through_window, own, transposed)
        lines.append(Line(digit._replace(length=length), reads, ratio, ratio.numerator))

    def localise(source: Region, target: Region) -> Op:
        sides = (target[2:], source[2:]) if transposed else (source[2:], target[2:])
        local = window_between(window, *sides)
        if isinstance(op, MaxPool | AvgPool):
            return replace(op, window=local)
        own: Op = replace(op, geometry=replace(op.geometry, window=local))
        return own

    return Rule(lines, localise)


def _through_window(window: Window, transposed: bool, cells: range) -> list[range]:
    (read,) = (outputs_reading if transposed else inputs_read)(window, (cells,))
    assert isinstance(read, range)
    # Results that see only padding are given a cell all the same, since no op takes none.
    start = min(read.start, (window.output if transposed else window.input)[0] - 1)
    return [range(start, max(read.stop, start + 1))]


def _resampled(op: Resample, form: Form) -> Rule:
    lines = []
    for cut, digit in form.present():
        if (rule := op.maps[digit.axis]) is None:
            lines.append(Line(digit))
        elif form.is_plain(cut):
            reads = partial(_through_map, rule)
            lines.append(Line(digit._replace(length=rule.length), reads, _ratio_of(rule)))
        else:
            raise NotLocalError(cut)
    axes = {digit.axis for digit in _digits(form)}

    def localise(source: Region, target: Region) -> Op:
        maps = [
            map_between(rule, source[axis], target[axis]) if rule and axis in axes else rule
            for axis, rule in enumerate(op.maps)
        ]
        return replace(op, maps=tuple(maps))

    return Rule(lines, localise)


def _ratio_of(rule: AxisMap) -> Fraction:
    if isinstance(rule, Padded | Sliced):
        return Fraction(1, abs(getattr(rule, "step", 1)))
    ratio = Fraction(getattr(rule, "scale", None) or Fraction(rule.length, rule.size))
    return ratio.limit_denominator(_LARGEST_DENOMINATOR) or ratio


def _through_map(rule: AxisMap, cells: range) -> list[range]:
    """Circular padding reads at both ends."""
    sources = sources_read(rule, cells)
    if not sources.size:  # Only padding, which is given the nearest cell.
        return [range(1) if 2 * cells.start < rule.length else range(rule.size - 1, rule.size)]
    sources = np.sort(sources, kind="stable")  # They are nearly in order, which suits this kind.
    runs = np.split(sources, np.flatnonzero(np.diff(sources) > _SHORTEST_GAP) + 1)
    return [range(int(run[0]), int(run[-1]) + 1) for run in runs]


def _sliced(op: Slice, form: Form) -> Rule:
    lines, positions = [], op.positions
    for cut, digit in form.present():
        taken = positions[digit.axis]
        if taken == range(form.shape[digit.axis]):
            lines.append(Line(digit))
        elif form.is_plain(cut) and taken:
            reads, ratio = partial(_through_slice, taken), Fraction(1, abs(taken.step))
            lines.append(Line(digit._replace(length=len(taken)), reads, ratio))
        else:
            raise NotLocalError(cut)

    def localise(source: Region, target: Region) -> Op:
        return Slice.of(list(map(_part_of_line, positions, source, target)))

    return Rule(lines, localise)


def _through_slice(taken: range, cells: range) -> list[range]:
    ends = taken[cells[0]], taken[cells[-1]]
    return [range(min(ends), max(ends) + 1)]


def _part_of_line(taken: range, source: Cells, target: Cells) -> range:
    own = taken[target[0] : target[-1] + 1]
    return range(own.start - source[0], own.stop - source[0], own.step)


def _reshaped(op: Reshape, form: Form) -> Rule:
    lines = []
    for old, new in zip(_digits(form), _digits(form.reshaped(op.shape)), strict=True):
        ratio = Fraction(new.length, old.length)
        lines.append(Line(new, partial(_scaled, 1 / ratio), ratio, ratio.numerator))
    return Rule(lines, lambda _, target: Reshape(shape_of(target)))


def _scaled(factor: Fraction, cells: range) -> list[range]:
    return [range(int(cells.start * factor), int(cells.stop * factor))]


def _labelled(call: Call, forms: Mapping[Value, Form]) -> Rule:
    """Along an axis that has a label in its signature, an op needs no cells beyond the tile's."""
    signature = signature_of(call)
    operands = [
        (slot, value, labels or ())
        for slot, (value, labels) in enumerate(zip(call.inputs, signature.inputs, strict=True))
        if value is not None
    ]
    tiled = [(forms[value], labels) for _, value, labels in operands if value in forms]
    results = signature.outputs[0] or ()
    shared: dict[int, list[Digit | None]] = {}
    lines = []
    for cut in range(len(tiled[0][0].digits)):
        found = set()
        for form, labels in tiled:
            axis, outer, length = _digits(form)[cut]
            found.add((labels[axis] if labels else None, outer, length, form.is_plain(cut)))
        label, outer, length, plain = found.pop()
        # Dropout numbers its cells, which are a box only if their axis is theirs alone.
        unfit = found or (not plain and isinstance(call.op, Dropout))
        if label is None or label not in results or unfit:
            raise NotLocalError(cut)
        lines.append(Line(Digit(results.index(label), outer, length)))
        for slot, value, labels in operands:
            if value not in forms and label in labels:
                if not plain:
                    raise NotLocalError(cut)
                digits = shared.setdefault(slot, [None] * len(tiled[0][0].digits))
                digits[cut] = Digit(labels.index(label), 1, length)
    alike = [labels == signature.outputs[0] for labels in signature.outputs] + [False]
    return Rule(
        lines,
        lambda _, target: signature.localise(target) if signature.localise else call.op,
        {n: Form(value.spec.shape, tuple(shared[n])) for n, value, _ in operands if n in shared},
        alike.index(False),
    )


_RULES: dict[type[Op], Callable[[Any, Form], Rule]] = {
    **dict.fromkeys((Conv, ConvTranspose, MaxPool, AvgPool), _windowed),
    Resample: _resampled,
    Slice: _sliced,
    Reshape: _reshaped,
}
