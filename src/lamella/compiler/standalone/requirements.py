"""What several lengths must satisfy together. What one must satisfy alone is in its domain."""

import itertools
from collections.abc import Iterator

from lamella.compiler.free_sizes.merging import REMEDY
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.recording import UnrecordableError
from lamella.compiler.free_sizes.sizes import Extent, Size, axes_in, is_free, value_at, values_of
from lamella.compiler.free_sizes.trials import as_text
from lamella.primitives.ranking import TopPositions


def free_extents(free: FreeProgram) -> list[Size]:
    values = [*free.program.inputs, *(x for call in free.program.calls for x in call.outputs)]
    every: list[Extent] = [n for value in values for n in value.spec.shape]
    return [n for n in dict.fromkeys(every) if isinstance(n, Size)]


def requirements(free: FreeProgram) -> list[Extent]:
    """Each must be above 0. Launches check no shapes, so all known refusals must be among them."""
    found = [
        n
        for n in dict.fromkeys(_of_calls(free))
        if not any(axes_in(n) <= {*domain.axes} for domain in free.domains)
        if min(values_of(n)) > 0
    ]
    for sizes in free.refused:
        if all(value_at(n, sizes) > 0 for n in found):
            broken = (n for n in _inequalities(free) if value_at(n, sizes) <= 0)
            if (rule := next(broken, None)) is None:
                reason = f"it refuses {as_text(sizes)}, by no rule that a file could check"
                raise UnrecordableError((), f"{reason}; {REMEDY}")
            found.append(rule)
    return found


def _of_calls(free: FreeProgram) -> Iterator[Extent]:
    for call in free.program.calls:
        if isinstance(call.op, TopPositions):
            yield call.reads[0].spec.shape[call.op.axis] - call.op.k + 1
        window = getattr(getattr(call.op, "geometry", call.op), "window", None)
        if window and not is_free(window.kernel) and window.tap_count > 1:
            yield from (*window.input, *window.output)


def _inequalities(free: FreeProgram) -> Iterator[Extent]:
    """That an extent is not 0, or is no less than another, as far as the trials have seen."""
    extents = free_extents(free)
    gaps = (first - second for first, second in itertools.permutations(extents, 2))
    yield from (n for n in extents if min(n.values) > 0)
    yield from (gap + 1 for gap in gaps if min(values_of(gap)) == 0)
