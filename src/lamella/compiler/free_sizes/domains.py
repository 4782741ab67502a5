"""Finds which sizes a function takes, by trying it, and chooses the trials among them."""

import bisect
import itertools
import random
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from lamella.compiler.free_sizes.numbers import BEYOND_LENGTHS
from lamella.compiler.free_sizes.sizes import Size, Sizes, axes_in

_STEPS = (1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 16, 32, 64, 128, 256)
#: The lengths at which the search starts, if there is no usual one that works.
_STARTS = (48, 64, 60, 256, 1024, 4096, 65536, *range(47, 0, -1))
#: How many steps above the least size the trials lie.
_LADDER = (2, 3, 4, 5, 6, 7, 9, 12, 15, 16, 22, 31, 42, 63, 99, 136)
_BATCHES = (2, 3, 4, 5, 7, 8, 11)
_LARGE = (301, 1102, 4203, 17004, 70001)


@dataclass(frozen=True)
class Domain:
    """The axes are equally long: `least`, or more by a multiple of `step`, but at most `most`."""

    axes: tuple[str, ...]
    least: int
    step: int = 1
    most: int | None = None

    def nearest(self, size: int) -> int:
        above = max(size - self.least, 0) // self.step * self.step
        return min(self.least + above, self.most or size + self.least)

    def at(self, size: int) -> dict[str, int]:
        return dict.fromkeys(self.axes, size)

    def rung(self, steps: int) -> dict[str, int]:
        return self.at(self.nearest(self.least + steps * self.step))


class Search:
    """`accepts(sizes)` makes a trial. The first of the axes is the batch."""

    def __init__(
        self, accepts: Callable[[Sizes], bool], axes: Sequence[str], usual: Mapping[str, int]
    ) -> None:
        self._accepts, (self._batch, *lengths) = accepts, axes
        starts = ({**dict.fromkeys(lengths, length), **usual} for length in _STARTS[:1])
        others = (dict.fromkeys(lengths, length) for length in _STARTS)
        candidates = itertools.product([*starts, *others], (2, 1))
        sizes = ({**start, self._batch: batch} for start, batch in candidates)
        #: Sizes that work. It is empty if none was found.
        self.start: dict[str, int] = next(filter(accepts, sizes), {})
        #: Those of the axes that can vary.
        self.domains = [self._domain(*group) for group in self._groups(axes)] if self.start else []

    @property
    def modest(self) -> dict[str, int]:
        """Sizes at which running the function is cheap."""
        return self._with(domain.rung(3 + n % 3) for n, domain in enumerate(self.domains))

    def ordinary_trials(self) -> Iterator[Sizes]:
        """Each axis goes up the ladder in an order of its own, and takes its least sizes alone."""
        orders = [self._ladder(domain, seed) for seed, domain in enumerate(self.domains)]
        for turn in range(max(map(len, orders), default=0)):
            pairs = zip(self.domains, orders, strict=True)
            yield self._with(domain.rung(order[turn % len(order)]) for domain, order in pairs)
        for steps in (1, 0):
            yield from (self.modest | domain.rung(steps) for domain in self.domains)
            yield self._with(domain.rung(steps) for domain in self.domains)

    def large_trials(self, for_batch: bool) -> Iterator[Sizes]:
        """Ever larger, for the batch or for all lengths. Domains learn their limits on the way."""
        for size in _LARGE:
            wanted = {
                slot: domain.nearest(size + slot * (size // 7))
                for slot, domain in enumerate(self.domains)
                if (self._batch in domain.axes) == for_batch
            }
            sizes = self.modest | self._merged(self.domains[n].at(x) for n, x in wanted.items())
            if not self._accepts(sizes):
                for slot, target in wanted.items():
                    self.domains[slot] = domain = self._capped(self.domains[slot], target)
                    sizes |= domain.at(domain.nearest(target))
            yield sizes

    def trials_at(
        self, extents: Sequence[Size], numbers: Sequence[int], costly: Sizes
    ) -> Iterator[Sizes]:
        """Those in which an extent first reaches each of the numbers, which ascend.

        Where that is too `costly` to try, the domain ends, so that nothing unseen is promised.
        """
        for extent, slot in itertools.product(extents, range(len(self.domains))):
            if not axes_in(extent) <= {*self.domains[slot].axes}:
                continue
            for number in (n for n in numbers if n not in extent.values):
                domain = self.domains[slot]
                size = _first_to_reach(extent, number, domain)
                if size is None:
                    break
                if size > costly.get(domain.axes[0], size):
                    self.domains[slot] = replace(domain, most=size - domain.step)
                    break
                if size > _LARGE[-1]:  # No trial has looked for a limit out there.
                    self.domains[slot] = domain = self._capped(domain, size)
                yield self.modest | domain.at(domain.nearest(size))

    def neighbours(self) -> Iterator[Sizes]:
        """Sizes that differ from the modest ones in one domain, nearest first."""
        modest = self.modest
        for steps in range(2 * _LARGE[2]):
            yield from (modest | domain.rung(steps) for domain in self.domains)

    def _ladder(self, domain: Domain, seed: int) -> list[int]:
        if self._batch in domain.axes:
            return [batch - 1 for batch in _BATCHES]
        top = max(_LADDER[-1] // domain.step, len(_LADDER))
        rungs = [rung if rung <= top else top + slot for slot, rung in enumerate(_LADDER)]
        return random.Random(seed).sample(rungs, len(rungs))

    def _groups(self, axes: Sequence[str]) -> Iterator[tuple[tuple[str, ...], int]]:
        """The axes that can change only together, and the least change that they take."""
        left = list(axes)
        # Most axes can grow by 1 or double, and only the others are worth the longer search.
        for quick in (True, False):
            counts = (1, 2, 3, len(left)) if quick else (1, len(left))
            for count in dict.fromkeys(counts):
                for group in itertools.combinations(list(left), count):
                    starts = {self.start[name] for name in group}
                    tied = count == 1 or (len(starts) == 1 and self._batch not in group)
                    if tied and {*group} <= {*left} and (step := self._step(group, quick)):
                        left = [name for name in left if name not in group]
                        yield group, step

    def _step(self, group: tuple[str, ...], quick: bool) -> int | None:
        start = self.start[group[0]]

        def is_step(change: int) -> bool:
            # A U-Net may take a length of 15 as well as 16, but not 14.
            sizes = [start + times * change for times in (1, 2, 11)]
            further = [size for size in sizes[1:] if 2 * size > start]
            return sizes[0] > 0 and all(self._takes(group, x) for x in (sizes[0], *further))

        if quick and not (self._takes(group, start + 1) or self._takes(group, 2 * start)):
            return None
        # A flatten after a stride takes a few neighbouring lengths, and none further off.
        beside = (self._takes(group, size) for size in (start + 1, start - 1) if size)
        if not self._takes(group, 2 * start) and any(beside):
            return 1
        return next((n for n in sorted({*_STEPS, start}) if is_step(n) or is_step(-n)), None)

    def _domain(self, group: tuple[str, ...], step: int) -> Domain:
        start = self.start[group[0]]
        domain = Domain(group, self._furthest(group, step, (start - 1) % step + 1), step)
        top = domain.least + max(self._ladder(domain, 0)) * step
        return self._capped(domain, top)

    def _capped(self, domain: Domain, target: int) -> Domain:
        if domain.most or target <= self.start[domain.axes[0]]:
            return domain
        reached = self._furthest(domain.axes, domain.step, target)
        return domain if reached == target else replace(domain, most=reached)

    def _furthest(self, group: tuple[str, ...], step: int, target: int) -> int:
        """The size that it takes and that is nearest to `target`, by bisection."""
        good, bad = self.start[group[0]], target
        if self._takes(group, target):
            return target
        while abs(bad - good) > step:
            middle = good + int((bad - good) / step / 2) * step
            good, bad = (middle, bad) if self._takes(group, middle) else (good, middle)
        return good

    def _takes(self, group: tuple[str, ...], size: int) -> bool:
        return self._accepts(self.start | dict.fromkeys(group, size))

    def _with(self, parts: Iterator[dict[str, int]]) -> dict[str, int]:
        return self.start | self._merged(parts)

    @staticmethod
    def _merged(parts: Iterator[dict[str, int]]) -> dict[str, int]:
        return {name: size for part in parts for name, size in part.items()}


def _first_to_reach(extent: Size, number: int, domain: Domain) -> int | None:
    sizes = range(domain.least, (domain.most or BEYOND_LENGTHS) + 1, domain.step)
    at = bisect.bisect_left(sizes, number, key=lambda size: extent.at(domain.at(size)))
    return sizes[at] if at < len(sizes) else None
