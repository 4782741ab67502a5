"""Finds the formula of the free sizes that gives a number in every trial.

The formulas that it tries have far fewer unknowns than there are trials, so one that fits has been
checked by the rest. Only the place at which a quotient rounds can be left open. That is noted as a
doubt, for another trial to settle.
"""

import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from fractions import Fraction
from typing import NamedTuple

from lamella.compiler.free_sizes.sizes import AXIS, Extent, Size, Sizes, larger, smaller, values_of

#: A number in those trials that tell it, by the trial's position.
Seen = dict[int, int]

_DENOMINATORS = (1, 2, 4, 10, 32, 128, 1024, 8192)
# A quotient that took fewer values than this could be any staircase.
_LEAST_STAIRS = 4


class Doubt(NamedTuple):
    """A quotient would fit the trials as well if `shift` were added to its numerator."""

    numerator: Size
    shift: int
    per: int

    def is_settled_by(self, sizes: Sizes) -> bool:
        number = self.numerator.at(sizes)
        return number // self.per != (number + self.shift) // self.per


class Solver:
    def __init__(self, trials: Sequence[Sizes]) -> None:
        self.trials = trials
        columns = {name: tuple(sizes[name] for sizes in trials) for name in trials[0]}
        self.axes = {name: Size(AXIS, (name,), values) for name, values in columns.items()}
        #: What has been found so far, of which later formulas are made.
        self.known: list[Size] = [x for x in dict.fromkeys(self.axes.values()) if _varies(x)]
        self.doubts: list[Doubt] = []

    def solved(self, seen: Seen, hints: Iterable[Extent] = ()) -> Extent | None:
        """`hints` are the formulas that the meaning of the number suggests."""
        if len(distinct := set(seen.values())) == 1:
            return distinct.pop()
        candidates = itertools.chain(self.known, hints, self._formulas(seen), self._bounded(seen))
        found = next((item for item in candidates if self.fits(item, seen)), None)
        if isinstance(found, Size) and found not in self.known:
            self.known.append(found)
        return found

    def fits(self, formula: Extent, seen: Seen) -> bool:
        values = values_of(formula, len(self.trials))
        return all(values[trial] == number for trial, number in seen.items())

    def _formulas(self, seen: Seen) -> Iterator[Extent]:
        """Candidates, with the simplest first."""
        for x in self.known:
            yield from self._linear(x, seen, _DENOMINATORS[:1])
        yield from self._products(seen)
        yield from (x * (x + more) // 2 for x in self.known for more in (1, -1))  # Pairs.
        for denominators in (_DENOMINATORS[1:2], _DENOMINATORS[2:]):
            for x in self.known:
                yield from self._linear(x, seen, denominators)
        for x in self.known:
            # A remainder, or the way up to the next multiple.
            yield from (x - y for y in self._linear(x, {n: x.values[n] - seen[n] for n in seen}))
            yield from (y - x for y in self._linear(x, {n: x.values[n] + seen[n] for n in seen}))
            last = max(seen, key=x.values.__getitem__)
            yield from (seen[last] % x, (seen[last] - x.values[last]) % x)
        for x, y in itertools.combinations(self.known, 2):
            for pair in (x + y, x - y, x * y, x // y, y // x, smaller(x, y), larger(x, y)):
                yield from self._linear(pair, seen, _DENOMINATORS[:2])

    def _bounded(self, seen: Seen, bounds: int = 2) -> Iterator[Extent]:
        """A formula that is cut off, as the length of x[:10] is."""
        for bound, cut in ((max(seen.values()), smaller), (min(seen.values()), larger)):
            rest = {trial: number for trial, number in seen.items() if number != bound}
            if len(seen) - len(rest) < 2 and bound:
                continue
            trial, number = next(iter(rest.items()))
            inner: Iterable[Extent] = [x + (number - x.values[trial]) for x in self.known]
            if len(set(rest.values())) > 1:
                twice = self._bounded(rest, bounds - 1) if bounds > 1 else ()
                inner = itertools.chain(inner, self._formulas(rest), twice)
            yield from (cut(formula, bound) for formula in inner)

    def _products(self, seen: Seen, first: int = 0) -> Iterator[Extent]:
        if len(distinct := set(seen.values())) == 1:
            yield distinct.pop()
            return
        for position, x in enumerate(self.known[first:], first):
            factors = {trial: x.values[trial] for trial in seen}
            if len(set(factors.values())) > 1 and all(
                factor > 0 and not seen[trial] % factor for trial, factor in factors.items()
            ):
                rest = {trial: seen[trial] // factor for trial, factor in factors.items()}
                yield from (x * y for y in self._products(rest, position))
                yield from (x * y for z in self.known for y in self._linear(z, rest, (1, 2)))

    def _linear(
        self, x: Extent, seen: Seen, denominators: Sequence[int] = _DENOMINATORS
    ) -> Iterator[Extent]:
        """gain * ((times * x + plus) // per) + offset, if that fits."""
        if not isinstance(x, Size):
            return
        low, high = min(seen, key=x.values.__getitem__), max(seen, key=x.values.__getitem__)
        run, rise = x.values[high] - x.values[low], seen[high] - seen[low]
        if not run or not rise:
            return
        gain = math.gcd(*(number - seen[low] for number in seen.values()))
        slopes = (Fraction(rise // gain, run).limit_denominator(most) for most in denominators)
        for times, per in dict.fromkeys(slope.as_integer_ratio() for slope in slopes):
            gaps = [per * (number // gain) - times * x.values[n] for n, number in seen.items()]
            choices = range(max(gaps), min(gaps) + per)
            if not choices or (per > 1 and len(set(seen.values())) < _LEAST_STAIRS):
                continue
            plain = (plus for plus in choices if plus % per in (0, per - 1))
            plus = next(plain, choices[len(choices) // 2])
            scaled = x * times
            self.doubts += [
                Doubt(scaled + plus, near - plus, per)
                for near in (plus - 1, plus + 1)
                if near in choices
            ]
            yield (scaled + plus) // per * gain + seen[low] % gain


def _varies(x: Size) -> bool:
    return len(set(x.values)) > 1
