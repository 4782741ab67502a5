"""A recorded program as stages, each of which can compute any box of its result."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction
from typing import NamedTuple

from lamella.compiler.program import Call, Program, Value, upstream
from lamella.core.dtypes import Shape
from lamella.core.op import Op
from lamella.parallel.placement import Region, common
from lamella.parallel.tiles.forms import Box, Digit, Form, NotLocalError
from lamella.parallel.tiles.rules import Reads, joined_parts, rule_for, same


class Part(NamedTuple):
    """The `box` of an operand lies in `value`, further on by `shift`. All is unfolded."""

    value: Value
    box: Box
    shift: Shape


@dataclass(eq=False)
class Operand:
    """One that is read in part. A concatenation is never made, but is read from its `parts`."""

    value: Value
    form: Form
    parts: list[Part]
    #: For each cut axis.
    reads: Sequence[Reads]


@dataclass(eq=False)
class Stage:
    call: Call
    form: Form
    #: By slot. All its other operands are taken whole.
    operands: dict[int, Operand]
    localise: Callable[[Region, Region], Op]
    grains: Shape
    #: For each cut axis, its cells for each cell of the first tiled input.
    scales: tuple[Fraction, ...]


class Obstacle(NamedTuple):
    """Why an axis cannot be cut: the call that needs all of it, if any does."""

    cut: int
    call: Call | None


@dataclass(eq=False)
class Stages:
    program: Program
    #: The size of the first tiled input along each cut axis.
    size: Shape
    #: Those of all values that differ from tile to tile.
    forms: dict[Value, Form] = field(default_factory=dict)
    scales: dict[Value, tuple[Fraction, ...]] = field(default_factory=dict)
    stages: list[Stage] = field(default_factory=list)
    makers: dict[Value, Stage] = field(default_factory=dict)
    #: The calls that are the same for all tiles, such as those that prepare weights.
    shared: list[Call] = field(default_factory=list)
    results: list[Operand] = field(default_factory=list)


def stages_of(program: Program, axes: Mapping[Value, Sequence[int]]) -> Stages | Obstacle:
    """`axes` has the tiled inputs, the largest first, and for each of them the axes to cut."""
    main = next(iter(axes))
    found = Stages(program, tuple(main.spec.shape[axis] for axis in axes[main]))
    for value, own in axes.items():
        shape = value.spec.shape
        found.forms[value] = Form(shape, tuple(Digit(axis, 1, shape[axis]) for axis in own))
        found.scales[value] = tuple(map(Fraction, (shape[axis] for axis in own), found.size))
    needed = upstream(program.results, program.producers())
    used = {*program.results, *(value for call in needed for value in call.reads)}
    analysis = _Analysis(found, used)
    for call in program.calls:
        if call.writes_state or call.op.has_effects:
            return Obstacle(0, call)
        try:
            if call in needed:
                analysis.add(call)
        except NotLocalError as error:
            return Obstacle(error.cut, call)
    for value in program.results:
        for cut in range(len(found.size)):
            if value not in found.forms or not found.forms[value].is_plain(cut):
                return Obstacle(cut, None)
        found.results.append(analysis.operand(value, found.forms[value], [same] * len(found.size)))
    return found


class _Analysis:
    def __init__(self, found: Stages, used: set[Value]) -> None:
        self._found, self._used = found, used
        self._parts: dict[Value, list[Part]] = {}

    def add(self, call: Call) -> None:
        found, forms = self._found, self._found.forms
        tiled = [value for value in call.reads if value in forms]
        if not tiled:
            found.shared.append(call)
        elif not self._join(call, tiled):
            self._add_stage(call, found.scales[tiled[0]])

    def operand(self, value: Value, form: Form, reads: Sequence[Reads]) -> Operand:
        return Operand(value, form, self._parts_of(value, form.unfolded), reads)

    def _parts_of(self, value: Value, shape: Shape) -> list[Part]:
        return self._parts.get(value) or [Part(value, tuple(map(range, shape)), (0,) * len(shape))]

    def _add_stage(self, call: Call, before: Sequence[Fraction]) -> None:
        found, rule = self._found, rule_for(call, self._found.forms)
        if self._used.intersection(call.outputs[rule.outputs :]):
            raise NotLocalError(0)
        reads = [line.reads for line in rule.lines]
        operands = {
            slot: self.operand(value, form, reads)
            for slot, value in enumerate(call.inputs)
            if value and (form := found.forms.get(value) or rule.shared.get(slot))
        }
        digits = tuple(line.digit for line in rule.lines)
        grains = tuple(line.grain for line in rule.lines)
        scales = tuple(line.ratio * scale for line, scale in zip(rule.lines, before, strict=True))
        form = Form(call.outputs[0].spec.shape, digits)
        found.stages.append(Stage(call, form, operands, rule.localise, grains, scales))
        for value in call.outputs[: rule.outputs]:
            found.forms[value] = Form(value.spec.shape, digits)
            found.scales[value], found.makers[value] = scales, found.stages[-1]

    def _join(self, call: Call, tiled: list[Value]) -> bool:
        """Notes where the parts of its result lie, if it only puts them side by side."""
        found, joined = self._found, joined_parts(call)
        forms = [found.forms[value] for value in tiled]
        axes = {tuple(digit.axis for _, digit in form.present()) for form in forms}
        if not joined or len(axes) > 1 or not all(form.plain for form in forms):
            return False
        result, parts = call.outputs[0], []
        for value, source, target in joined:
            offsets = [to - start for start, to in zip(source.starts, target.starts, strict=True)]
            for part in self._parts_of(value, value.spec.shape):
                if box := common(part.box, tuple(source.positions)):
                    shift = tuple(own - by for own, by in zip(part.shift, offsets, strict=True))
                    parts.append(Part(part.value, moved(box, offsets), shift))
        shape = result.spec.shape
        self._parts[result] = parts
        found.forms[result] = Form(shape, tuple(Digit(n, 1, shape[n]) for n in axes.pop()))
        found.scales[result] = found.scales[tiled[0]]
        return True


def moved(box: Region, shift: Sequence[int]) -> Box:
    return tuple(range(a[0] + by, a[-1] + 1 + by) for a, by in zip(box, shift, strict=True))
