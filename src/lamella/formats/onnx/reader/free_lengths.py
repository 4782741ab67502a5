"""Finding the lengths for which an imported net gives the file's answers, and refusing the others.

A conversion that succeeds is right at the lengths that it tried. So the file is converted for long
lengths, for round ones if that fails, and then for the shortest that the layers take.
"""

from bisect import bisect_left
from collections import Counter
from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from lamella import nn
from lamella.core.errors import FormatError, ShapeError
from lamella.formats import limits
from lamella.formats.onnx.reader.file import File
from lamella.formats.onnx.reader.inputs import declared
from lamella.formats.onnx.reader.sizes import LONG, FreeLength, Size
from lamella.formats.refusals import FreeLengthError, needs_fixed_lengths
from lamella.nn.interface import SampleShape

#: Multiples of the strides and windows that nets have, and their prime factors.
_ROUND_LENGTHS, _PRIMES = (2**7, 2**4 * 3**2 * 5, 2**5 * 7), (2, 3, 5, 7)
_MOST_FREE_LENGTHS, _MOST_CONVERSIONS = 256, 128
Lengths = dict[Hashable, FreeLength]


class LengthSearch:
    def __init__(self, file: File, input_shape: Any) -> None:
        self._file, self._inputs = file, declared(file.inputs, input_shape, file.batch_axis)
        #: For each input, the names of its free lengths.
        self._names = {name: item.free_lengths for name, item in self._inputs.items()}
        counts = Counter(name for names in self._names.values() for name in names)
        limits.check_count("free lengths", len(counts), _MOST_FREE_LENGTHS)
        self._repeated = [name for name, count in counts.items() if count > 1]
        #: What `_model` is known to be right for.
        self._lengths: Lengths = {name: FreeLength(seed) for seed, name in enumerate(counts)}
        self._model: nn.Model
        self._conversions = 0

    def model(self) -> nn.Model:
        try:
            self._model = self._converted(self._lengths)
        except FreeLengthError:
            if not self._find_multiples():
                raise
        # Runtimes let axes of one name differ, but the reading may have relied on their equality.
        equal = [name for name in self._repeated if self._attempt(self._lengths, name) is None]
        shortest = {name: self._shortest_taken(name) for name in self._lengths}
        self._find_least(shortest)
        rules = {
            name: replace(length, least=1) if length.least == shortest[name] else length
            for name, length in self._lengths.items()
        }
        return self._guarded(rules, equal)

    def _converted(self, lengths: Lengths, unequal: Hashable = None) -> nn.Model:
        """The axes that have the name `unequal` get different lengths."""
        seeds = iter(range(len(lengths), 2**62))

        def size(name: Hashable) -> Size:
            seed = next(seeds) if name == unequal else lengths[name].seed
            return replace(lengths[name], seed=seed).size()

        sizes = {item: [*map(size, names)] for item, names in self._names.items()}
        return self._file.model(self._inputs, sizes)

    def _adopts(self, changes: Mapping[Hashable, FreeLength]) -> bool:
        """Goes over to these lengths, if the file can be read for them."""
        lengths = self._lengths | dict(changes)
        if (model := self._attempt(lengths)) is not None:
            self._model, self._lengths = model, lengths
        return model is not None

    def _attempt(self, lengths: Lengths, unequal: Hashable = None) -> nn.Model | None:
        self._conversions += 1
        if self._conversions > _MOST_CONVERSIONS:
            raise needs_fixed_lengths("its free lengths follow too many rules")
        try:
            return self._converted(lengths, unequal)
        except FormatError:
            return None

    def _find_multiples(self) -> bool:
        """A U-Net that pads or resizes to its skips does neither if its strides divide a length."""
        if not self._lengths or not any(
            self._adopts({name: replace(old, multiple=n) for name, old in self._lengths.items()})
            for n in _ROUND_LENGTHS
        ):
            return False
        for names in dict.fromkeys([tuple(self._lengths), *((name,) for name in self._lengths)]):
            for prime in _PRIMES:
                while not (multiple := self._lengths[names[0]].multiple) % prime:
                    less = {n: replace(self._lengths[n], multiple=multiple // prime) for n in names}
                    if not self._adopts(less):
                        break
        return True

    def _find_least(self, shortest: Mapping[Hashable, int]) -> None:
        """Short lengths can change a Min, an If, or where a slice ends."""
        wanted = {name: replace(old, least=shortest[name]) for name, old in self._lengths.items()}
        if not wanted or self._adopts(wanted):
            return
        for name, length in wanted.items():
            self._lower(name, length)

    def _lower(self, name: Hashable, shortest: FreeLength) -> None:
        """By doubling and then halving, since the least length is mostly small."""

        def works(least: int) -> bool:
            return self._adopts({name: replace(shortest, least=least)})

        step, least = shortest.multiple, shortest.least
        failed = least - step
        while least < LONG and not works(least):
            failed, least = least, 2 * least
        bisect_left(range(failed + step, min(least, LONG), step), True, key=works)

    def _shortest_taken(self, name: Hashable) -> int:
        """Below this length, a layer of the model refuses by itself."""
        long = {key: length.size()[0] for key, length in self._lengths.items()}
        multiple = self._lengths[name].multiple
        tried = range(multiple, LONG + multiple, multiple)
        at = bisect_left(tried[:-1], True, key=lambda n: self._takes(long | {name: n}))
        return tried[at]

    def _takes(self, lengths: Mapping[Hashable, int]) -> bool:
        graph = self._model.graph
        shapes: dict[nn.Symbol, SampleShape] = {}
        for item, names in zip(graph.inputs, self._names.values(), strict=True):
            free = (lengths[name] for name in names)
            shapes[item] = tuple(extent or next(free) for extent in item.shape)
        for call in graph.calls:
            given = [shapes[parent] for parent in call.parents]
            try:
                shapes[call] = call.layer.output_shape(*given)
            except ShapeError:
                if len(given) == 1:
                    return False
                # Branches that do not meet have an odd length, which need not be a short one.
                widest = [*map(max, zip(*given, strict=False))]
                shapes[call] = tuple(a or b for a, b in zip(call.shape, widest, strict=False))
        return True

    def _guarded(self, rules: Lengths, equal: list[Hashable]) -> nn.Model:
        """The model, with checks on the inputs that need any."""
        graph = self._model.graph
        checked: dict[nn.Symbol, nn.Symbol] = {}
        first: dict[Hashable, tuple[nn.Symbol, int]] = {}
        for item, names in zip(graph.inputs, self._names.values(), strict=True):
            axes = [axis for axis, extent in enumerate(item.shape, 1) if extent is None]
            for axis, name in zip(axes, names, strict=True):
                x, rule = checked.get(item, item), rules[name]
                if name in equal and name in first:
                    # Both are checked, since the net may use only the shape of either.
                    other, same_as = first[name]
                    checked[item] = nn.CheckLength(axis, same_as=same_as)(x, other)
                    check = nn.CheckLength(same_as, same_as=axis)
                    checked[other] = check(checked.get(other, other), item)
                elif max(rule.least, rule.multiple) > 1:
                    layer = nn.CheckLength(axis, least=rule.least, multiple=rule.multiple)
                    checked[item] = layer(x)
                first.setdefault(name, (item, axis))
        if not checked:
            return self._model
        outputs = [checked.get(output, output) for output in graph.outputs]
        for call in graph.calls:
            call.parents = tuple(checked.get(parent, parent) for parent in call.parents)
        model = nn.Model(graph.inputs, outputs).astype(self._model.dtype)
        model.output_activation = self._model.output_activation
        return model
