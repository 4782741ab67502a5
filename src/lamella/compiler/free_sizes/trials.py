"""Records a function at many sizes, solves for them, and checks the result."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, NoReturn

import numpy as np

from lamella.compiler.free_sizes import settings
from lamella.compiler.free_sizes.domains import Domain, Search
from lamella.compiler.free_sizes.merging import REMEDY, Merger, outline
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.recording import Keeps, Recordings, Runnable, UnrecordableError
from lamella.compiler.free_sizes.sizes import Extent, Size, Sizes
from lamella.compiler.free_sizes.solving import Solver
from lamella.compiler.program import Program
from lamella.compiler.tracing import StepFunction
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import LamellaError
from lamella.primitives.movement import Reshape

# No larger trial is made once the arrays that the function makes have grown by this many elements.
_MOST_GROWTH = 2**19
# By the elements of its largest value: what is run only if need be, and what never is.
_CHEAP, _MOST_ELEMENTS = 2**20, 2**26
_MOST_ROUNDS, _MOST_FOR_NUMBERS = 16, 400


class FreeSpec(NamedTuple):
    #: Each extent is a number, or the name of a free axis.
    shape: tuple[int | str, ...]
    dtype: DType

    def at(self, sizes: Sizes) -> Spec:
        return Spec(tuple(sizes[n] if isinstance(n, str) else n for n in self.shape), self.dtype)


def record_free(
    function: StepFunction,
    specs: Sequence[FreeSpec],
    keeps: Keeps,
    usual: Mapping[str, int],
    padded: Collection[str] = (),
    numbers: Collection[int] = (),
) -> FreeProgram:
    """The calls that `function` makes, for all sizes that it takes. The first axis is the batch.

    `usual` has sizes that are known to work. An axis that takes no other size comes out fixed.
    An op that has an expansion gives way to it, unless `keeps` says otherwise.
    The program gets one step of zeros in the place of a length of 0 on the `padded` axes.
    `numbers` are those that the function may compare a size with.
    """
    return _Trials(Recordings(function, keeps), specs, usual).free_program(padded, numbers)


def record_one_sample(
    function: StepFunction,
    specs: Sequence[FreeSpec],
    keeps: Keeps,
    usual: Mapping[str, int],
    numbers: Collection[int] = (),
) -> FreeProgram:
    """As `record_free`, for a batch of 1. It has no `conditions`, and no length of 0 is tried."""
    recordings = Recordings(function, keeps, for_one_sample=True)
    trials = _Trials(recordings, specs, usual)
    free = trials.merged(numbers)
    # It takes two recordings to see what is carried from one call to the next.
    recordings.at([spec.at(free.trials[-1]) for spec in specs])
    return free


class _Trial(NamedTuple):
    sizes: Sizes
    program: Program
    outline: tuple[Hashable, ...]


class _Trials:
    def __init__(
        self, recordings: Recordings, specs: Sequence[FreeSpec], usual: Mapping[str, int]
    ) -> None:
        self._recordings, self._specs = recordings, specs
        self._axes = [*dict.fromkeys(n for x in specs for n in x.shape if isinstance(n, str))]
        self._made: dict[tuple[int, ...], _Trial | Exception] = {}
        #: The sizes beyond which a trial would take too much memory.
        self._costly: dict[str, int] = {}
        self._search = Search(lambda sizes: self._at(sizes) is not None, self._axes, usual)
        if not self._search.start:
            raise next(error for error in self._made.values() if isinstance(error, Exception))

    def free_program(self, padded: Collection[str], numbers: Collection[int]) -> FreeProgram:
        free = self.merged(numbers)
        conditions = (self._condition(free, x, padded) for x in self._search.domains)
        free.conditions = [x for x in conditions if x != Domain(x.axes[:1], 0)]
        return free

    def merged(self, numbers: Collection[int]) -> FreeProgram:
        for sizes in self._search.ordinary_trials():
            self._at(sizes)
        usual = self._usual_outline()  # Before a loop over the steps is made any longer.
        self._climb()
        for turn in range(_MOST_ROUNDS):
            trials = self._accepted()
            solver = Solver([trial.sizes for trial in trials])
            alike = {n: trial.program for n, trial in enumerate(trials) if trial.outline == usual}
            merger = Merger(solver, alike)
            count = len(self._made)
            self._settle_doubts(solver)
            if not turn:
                self._try_numbers(merger.program, numbers)
            if len(self._made) == count:
                break
        else:
            raise UnrecordableError((), f"its sizes are rounded by no simple rule; {REMEDY}")
        free = FreeProgram(merger.program, merger.constants)
        free.domains, free.trials = self._search.domains, solver.trials
        others = {
            n: merger.exceptions.get(n)
            for n in range(len(trials))
            if n not in alike or n in merger.exceptions
        }
        _compare(free, [(trials[n], path) for n, path in others.items()], trials[next(iter(alike))])
        self._check_refusals(free)
        return free

    def _at(self, sizes: Sizes) -> _Trial | None:
        """None if the function refuses these sizes."""
        key = tuple(sizes[name] for name in self._axes)
        if self._recordings.for_one_sample and key[0] != 1:
            return None
        if key not in self._made:
            try:
                program = self._recordings.at([spec.at(sizes) for spec in self._specs])
                self._made[key] = _Trial(dict(sizes), program, outline(program))
            except UnrecordableError:
                raise
            except Exception as error:  # A user's layer may refuse a size with any error.
                self._made[key] = error
        found = self._made[key]
        return found if isinstance(found, _Trial) else None

    def _accepted(self) -> list[_Trial]:
        """Those within the domains. The first has the longest lengths."""
        trials = [x for x in self._made.values() if isinstance(x, _Trial) and self._holds(x.sizes)]
        return sorted(trials, key=lambda x: sorted(map(x.sizes.__getitem__, self._axes[1:])))[::-1]

    def _holds(self, sizes: Sizes) -> bool:
        nearest = dict(self._search.start)
        for domain in self._search.domains:
            nearest |= domain.at(domain.nearest(sizes[domain.axes[0]]))
        return nearest == sizes

    def _usual_outline(self) -> Hashable:
        trials = self._accepted()
        ((usual, count),) = Counter(trial.outline for trial in trials).most_common(1)
        if count < len(trials) / 3:
            first = next(trial for trial in trials if trial.outline == usual)
            _refuse(next(trial for trial in trials if trial.outline != usual), first)
        return usual

    def _climb(self) -> None:
        least = min(_stored_elements(trial.program) for trial in self._accepted())
        for for_batch in (False, True):
            for sizes in self._search.large_trials(for_batch):
                trial = self._at(sizes)
                if trial and _stored_elements(trial.program) - least > _MOST_GROWTH:
                    axes = self._axes[:1] if for_batch else self._axes[1:]
                    self._costly |= {name: sizes[name] for name in axes}
                    break

    def _settle_doubts(self, solver: Solver) -> None:
        """Makes the trials that tell the formulas in doubt from their rivals."""
        for doubt in dict.fromkeys(solver.doubts):
            nearby = itertools.islice(self._search.neighbours(), 64 * doubt.per * len(self._axes))
            if sizes := next(filter(doubt.is_settled_by, nearby), None):
                self._at(sizes)

    def _try_numbers(self, program: Program, numbers: Collection[int]) -> None:
        """Makes the trials in which a size at some layer is one of them, or just beyond."""
        values = [*program.inputs, *(x for call in program.calls for x in call.outputs)]
        every: list[Extent] = [n for x in values for n in x.spec.shape]
        extents = [n for n in dict.fromkeys(every) if isinstance(n, Size)]
        wanted = sorted({n + more for n in numbers for more in (0, 1)})
        trials = self._search.trials_at(extents, wanted, self._costly)
        for sizes in itertools.islice(trials, _MOST_FOR_NUMBERS):
            self._at(sizes)

    def _check_refusals(self, free: FreeProgram) -> None:
        """What the function has refused, the domains or the program's own calls must refuse too."""
        for key, made in self._made.items():
            sizes = dict(zip(self._axes, key, strict=True))
            # A norm may refuse a single cell, however many axes that takes.
            tiny = sum(sizes[x.axes[0]] <= x.least + x.step for x in self._search.domains) > 1
            if not isinstance(made, Exception) or not self._holds(sizes):
                continue
            if not _fits(free, sizes):
                free.refused.append(sizes)
            elif not tiny:
                reason = f"it refuses {as_text(sizes)}, by no rule that a file could check"
                raise UnrecordableError((), f"{reason}; {REMEDY}")

    def _condition(self, free: FreeProgram, domain: Domain, padded: Collection[str]) -> Domain:
        """The domain, less the limits that the program keeps by itself. It tries a length of 0."""
        modest, least, step, most = self._search.modest, domain.least, domain.step, domain.most

        def needs_check(*lengths: int) -> bool:
            outside = [modest | domain.at(n) for n in lengths if n > 0]
            return any(_fits(free, sizes) or self._at(sizes) for sizes in outside)

        between = [least + 3 * step + n for n in {1, step // 2, step - 1} if 0 < n < step]
        needed = Domain(
            domain.axes,
            least if needs_check(least - step, *between) else 0,
            step if needs_check(*between) else 1,
            most if most and needs_check(most + step) else None,
        )
        if needed.least or self._axes[0] in domain.axes:
            return needed
        if (empty := self._at(modest | domain.at(0))) is None:
            return needed
        if any(name in padded for name in domain.axes):
            same = _agree(free, empty, modest | domain.at(1))
        else:
            same = _agree(free, empty)
            free.may_be_empty |= dict.fromkeys(domain.axes, same)
        return replace(needed, least=int(not same))


def _compare(free: FreeProgram, others: list[tuple[_Trial, Any]], usual: _Trial) -> None:
    """Runs the trials that the program is not known to equal. Each may have a layer to blame."""
    compared: set[Hashable] = set()
    for odd, path in sorted(others, key=lambda pair: _largest_value(pair[0].program)):
        # Other calls for some sizes, such as even ones, need not be run at the largest of them.
        if odd.outline in compared and _largest_value(odd.program) > _CHEAP:
            continue
        if not _agree(free, odd):
            _refuse(odd, usual, path)
        compared |= {odd.outline} - {usual.outline}


def _refuse(odd: _Trial, usual: _Trial, path: tuple[str, ...] | None = None) -> NoReturn:
    raise UnrecordableError(
        _first_to_differ(odd, usual) if path is None else path,
        f"it computes in one way for {as_text(usual.sizes)} and in another for "
        f"{as_text(odd.sizes)}, as a loop or an `if` on a size does; {REMEDY}",
    )


def _first_to_differ(odd: _Trial, usual: _Trial) -> tuple[str, ...]:
    """The first layer that makes other ops in one than in the other."""

    def by_layer(trial: _Trial) -> dict[tuple[str, ...], list[Hashable]]:
        found = defaultdict(list)
        for call in trial.program.calls:
            if not isinstance(call.op, Reshape):  # That goes by the name of its first reader.
                found[call.origin.path].append(settings.outline(call.op))
        return found

    first, second = by_layer(odd), by_layer(usual)
    return next((path for path in [*first, *second] if first[path] != second[path]), ())


def _stored_elements(program: Program) -> int:
    outside = {x for call in program.calls for x in call.reads if x.storage is not None}
    return sum(value.spec.size for value in outside)


def _largest_value(program: Program) -> int:
    return max((x.spec.size for call in program.calls for x in call.outputs), default=0)


def _fits(free: FreeProgram, sizes: Sizes) -> bool:
    try:
        free.at(sizes)
    except LamellaError:
        return False
    return True


def _agree(free: FreeProgram, trial: _Trial, padded: Sizes | None = None) -> bool:
    """Whether it gives what the trial's own program gives, on random inputs.

    With `padded`, it runs at those sizes, at which the empty inputs are zeros.
    """
    program = trial.program
    if _largest_value(program) > _MOST_ELEMENTS:
        return False
    compared = False
    for inputs in random_inputs([value.spec for value in program.inputs]):
        with np.errstate(all="ignore"):
            try:
                wanted = Runnable(program, {}).run(inputs)
            except LamellaError:  # They are no valid ids, for example.
                continue
            try:
                own = free.at(padded or trial.sizes, may_be_empty=True)
                pairs = zip(inputs, own.program.inputs, strict=True)
                found = own.run([x if x.size else np.zeros(*value.spec) for x, value in pairs])
            except (LamellaError, ValueError, IndexError, ArithmeticError):
                return False
        if padded:
            found = [x[tuple(map(slice, y.shape))] for x, y in zip(found, wanted, strict=True)]
        if not all(map(_close, found, wanted)):
            return False
        compared = True
        if all(np.isfinite(result).all() for result in wanted):
            break
    return compared


def random_inputs(specs: Sequence[Spec]) -> Iterator[list[Buffer]]:
    """Of ever narrower kinds, for a function that takes only some values."""
    generator = np.random.default_rng(0)

    def flags(shape: Shape) -> Buffer:
        return np.asarray(generator.random(shape) < 0.8)

    kinds: list[Any] = [(generator.standard_normal, flags), (generator.random, flags)]
    for floats, others in (*kinds, (flags, flags), (flags, np.ones), (np.ones, np.ones)):
        yield [
            np.asarray((floats if x.dtype.kind == "f" else others)(x.shape), x.dtype) for x in specs
        ]


def _close(found: Buffer, wanted: Buffer) -> bool:
    largest = np.max(abs(wanted * 1.0), where=np.isfinite(wanted), initial=0)
    same_shape = found.shape == wanted.shape
    return same_shape and np.allclose(found, wanted, 1e-4, 1e-5 * largest, equal_nan=True)


def as_text(sizes: Sizes) -> str:
    return ", ".join(f"{name} = {size}" for name, size in sizes.items())
