"""Compiles a function once for all lengths, and checks the result."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from lamella.backends.cpu import machine
from lamella.compiler.free_sizes.domains import Domain
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.recording import UnrecordableError
from lamella.compiler.free_sizes.sizes import (
    AXIS,
    Extent,
    NotFixedError,
    Size,
    Sizes,
    fixed_at,
    larger,
    smaller,
    value_at,
)
from lamella.compiler.free_sizes.usual import Rebasing, bounds
from lamella.compiler.lowering import lower_for_pointers
from lamella.compiler.passes import PlanOptions, optimize
from lamella.compiler.standalone.assembling import Assembler, Limits, Placed
from lamella.compiler.standalone.checking import Checker
from lamella.compiler.standalone.executable import Length, Standalone
from lamella.compiler.standalone.preparing import prepared, unfused
from lamella.compiler.standalone.requirements import free_extents, requirements
from lamella.core.dtypes import DType
from lamella.core.errors import ArgumentError, LamellaError, ShapeError

# A length with no stated maximum gets the greatest of these whose arena is no larger than this.
_DEFAULT_MAXIMA, _DEFAULT_BYTES = (4096, 2048, 1024, 512, 256, 128, 64), 2**27
_USUAL_LENGTH, _LONGEST_GUESS = 32, 256
# Each set of inputs that need launches of their own to be empty costs a recording.
_MOST_SPECIAL = 3
_MOST_IN_ALL_COMBINATIONS = 6


@dataclass
class Source:
    free: FreeProgram
    #: The recording in which these axes have a length of 0.
    emptied: Callable[[Sequence[str]], FreeProgram]
    #: Those that the inputs come in, and then those that the results leave in.
    dtypes: Sequence[DType]
    #: For the axes whose usual and greatest lengths are known.
    usual: Sizes
    most: Sizes
    checker: Checker


def standalone(source: Source) -> Standalone:
    with machine.using_threads(1):
        return _Building(source).checked()


class _Building:
    def __init__(self, source: Source) -> None:
        self._source, self._domains = source, source.free.domains
        #: What must be above 0.
        self._needs = requirements(source.free)
        self._usual = self._usual_sizes()
        self._placed = self._compiled(source.free)
        self._variants: dict[tuple[str, ...], tuple[Placed, list[int]]] = {}
        self._lengths = self._with_maxima()

    def checked(self) -> Standalone:
        """An empty input mostly needs no more than that the launches on empty arrays are skipped.

        Where that gives other results, it gets launches of its own, or else counts as a bad length.
        """
        checker, lengths = self._source.checker, self._lengths
        whole = self._assembled(lengths, [])
        checker.require_right(whole)
        taken = [length for length in lengths if checker.takes_empty(whole, [length.axes])]

        def allowing(empty: Sequence[Length]) -> list[Length]:
            return [length._replace(may_be_empty=length in empty) for length in lengths]

        if not taken:
            return whole
        if len(taken) > 1 and not checker.takes_empty(whole, [x.axes for x in taken]):
            self._needs.append(sum(self._axis(x) for x in taken))
        plain = self._assembled(allowing(taken), [])
        special = [x for x in taken if not checker.is_right_if_empty(plain, [x.axes])]
        if not special and checker.is_right_if_empty(plain, [x.axes for x in taken]):
            return plain
        if len(special := special or taken) <= _MOST_SPECIAL:
            try:
                varied = self._assembled(allowing(taken), special)
            except LamellaError:
                pass
            else:
                groups = [[x.axes for x in group] for group in (*_subsets(special), taken)]
                if all(checker.is_right_if_empty(varied, group) for group in groups):
                    return varied
        rest = [x for x in taken if x not in special]
        fewer = self._assembled(allowing(rest), [])
        return fewer if checker.is_right_if_empty(fewer, [x.axes for x in rest]) else whole

    def _emptied(self, axes: Sequence[str]) -> tuple[Placed, list[int]]:
        """The program for a length of 0 on these axes, and those of the results that it makes."""
        if (key := tuple(axes)) not in self._variants:
            free, zeros = self._source.emptied(axes), dict.fromkeys(axes, 0)
            trials = [{**self._usual, **sizes, **zeros} for sizes in free.trials]
            slots = []
            for slot, y in enumerate(self._source.free.program.results):
                wanted = [fixed_at(y.spec.shape, sizes) for sizes in trials]
                if any(map(all, wanted)):
                    own = free.program.results[slot].spec.shape
                    if wanted != [fixed_at(own, sizes) for sizes in trials]:
                        raise ShapeError("an empty input gives a result of another shape")
                    slots.append(slot)
            self._variants[key] = self._compiled(free, slots), slots
        return self._variants[key]

    def _compiled(self, free: FreeProgram, slots: Sequence[int] | None = None) -> Placed:
        rebased = Rebasing([self._usual, *free.trials], usual=True)
        try:
            program = prepared(free, rebased, self._source.dtypes)
            if slots is not None:
                program.results = [program.results[slot] for slot in slots]
            return Placed(lower_for_pointers(unfused(optimize(program, PlanOptions()))))
        except NotFixedError as error:
            raise UnrecordableError((), "it needs fixed lengths; give them in nn.Input") from error

    def _assembled(self, lengths: Sequence[Length], special: Sequence[Length]) -> Standalone:
        limits = _limits(lengths)
        rebased = Rebasing([self._usual, *self._source.free.trials, *self._with_empties(lengths)])
        sizes = {x: rebased(self._axis(x)) for x in special}
        assembler = Assembler(rebased, limits)
        for empty in [(), *_subsets(special)]:
            when: Extent = 1
            for length, size in sizes.items():
                when = smaller(when, larger(1 - size, 0) if length in empty else size)
            axes = [axis for length in empty for axis in length.axes]
            assembler.add(when, *(self._emptied(axes) if axes else (self._placed, None)))
        needs = dict.fromkeys(map(rebased, self._needs))
        requires = tuple(n for n in needs if bounds(n, limits)[0] < 1)
        return Standalone(
            tuple(lengths),
            requires,
            tuple(assembler.blocks),
            tuple(assembler.inputs),
            tuple(assembler.results),
            tuple(assembler.setup),
            tuple(assembler.launches),
        )

    def _axis(self, length: Length) -> Size:
        name = length.axes[0]
        return Size(AXIS, (name,), tuple(sizes[name] for sizes in self._source.free.trials))

    def _with_empties(self, lengths: Sequence[Length]) -> Iterator[Sizes]:
        groups = list(_subsets([x for x in lengths if x.may_be_empty]))
        for group, base in itertools.product(groups, (self._source.free.trials[-1], self._usual)):
            yield {**base, **{axis: 0 for length in group for axis in length.axes}}

    def _usual_sizes(self) -> dict[str, int]:
        """Kernels that are chosen for them must be able to serve all, so no axis may be empty."""
        source = self._source
        extents = free_extents(source.free)
        candidates = []
        for times in (1, 2, 4, 8, 16):
            sizes = dict(source.free.trials[0])
            for domain in self._domains:
                known = [source.usual[axis] for axis in domain.axes if axis in source.usual]
                stated = self._stated(domain)
                # An example is often a toy, and a maximum is seldom met.
                guesses = known or [min(n // 2, _LONGEST_GUESS) for n in stated]
                wanted = min([max([_USUAL_LENGTH, *guesses]), *stated])
                sizes |= domain.at(domain.nearest(times * max(wanted, 2)))
            candidates.append(sizes)
        suitable = (
            sizes
            for tried in (candidates, [*map(dict, reversed(source.free.trials))])
            for least in (2, 1)
            for sizes in tried
            if all(n.at(sizes) >= min(least, max(n.values)) for n in extents)
            if all(value_at(n, sizes) > 0 for n in self._needs)
        )
        return next(suitable, dict(source.free.trials[0]))

    def _stated(self, domain: Domain) -> list[int]:
        return [self._source.most[axis] for axis in domain.axes if axis in self._source.most]

    def _with_maxima(self) -> list[Length]:
        def length(domain: Domain, default: int) -> Length:
            usual, stated = self._usual[domain.axes[0]], self._stated(domain)
            if stated and min(stated) < domain.least:
                raise ArgumentError(
                    f"max_length is {min(stated)} for {domain.axes[0]}, but the model takes no "
                    f"less than {domain.least}"
                )
            most = domain.nearest(min(stated) if stated else max(default, usual))
            return Length(domain.axes, domain.least, domain.step, most, usual, False)

        for default in _DEFAULT_MAXIMA:
            lengths = [length(domain, default) for domain in self._domains]
            settled = all(map(self._stated, self._domains))
            if settled or self._placed.place(_limits(lengths)) <= _DEFAULT_BYTES:
                break
        return lengths


def _limits(lengths: Sequence[Length]) -> Limits:
    return {axis: (x.least * (not x.may_be_empty), x.most) for x in lengths for axis in x.axes}


def _subsets(lengths: Sequence[Length]) -> Iterator[tuple[Length, ...]]:
    """All but the empty one. Of many lengths, only the smallest and the largest."""
    count = len(lengths)
    for size in range(1, count + 1):
        if count <= _MOST_IN_ALL_COMBINATIONS or not 2 < size < count - 1:
            yield from itertools.combinations(lengths, size)
