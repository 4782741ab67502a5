"""Finds out, from shapes alone, which sizes a graph takes and where its outputs have the batch."""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from lamella.core.array import Spec
from lamella.core.dtypes import Shape
from lamella.core.errors import FormatError, ShapeError
from lamella.formats import limits
from lamella.formats.onnx.reader.arrays import dtype_of
from lamella.formats.onnx.reader.inputs import Inputs
from lamella.formats.onnx.reader.tensors import MIXES_SAMPLES
from lamella.formats.refusals import needs_fixed_lengths
from lamella.nn.interface import SampleShape
from lamella.onnx.folding import Budget
from lamella.onnx.following import keeps_samples_apart
from lamella.onnx.program import Program

#: What free lengths are tried at, in turn. Strides and windows must divide one of them.
_LENGTHS = (32, 64, 224, 16, 128, 256, 60, 8, 1024, 16000, 1)
# The search also tries so many of the file's own numbers, and ends after so many nodes and calls.
_MOST_WRITTEN, _MOST_STEPS, _STEPS_PER_NODE = 12, 100_000, 100
# Past so many multiplications or elements, running the graph would hold up the loading.
_MOST_WORK, _WORK_PER_WEIGHT, _MOST_ELEMENTS = 2**32, 128, 2**25
Lengths = Mapping[Hashable, int]


class _Trial(NamedTuple):
    #: Those of the graph's own outputs.
    shapes: list[Shape]
    #: That of running it, as a share of what loading may usually take.
    cost: float


class Trials:
    def __init__(self, program: Program, inputs: Inputs, stored_numbers: int) -> None:
        self._inputs, self._stored_numbers, self._steps = inputs, stored_numbers, 0
        #: It learns its batch size and the batch axes of its outputs.
        self.program = program
        self._lengths, first, larger = self._search()
        #: The shapes of samples that it takes, and the cost of running it on two of them.
        self.examples, self.cost = self._samples(self._lengths), first.cost
        pairs = zip(program.graph.outputs, first.shapes, larger.shapes, strict=True)
        axes = tuple(self._batch_axis(*item) for item in pairs)
        self.program = replace(program, batching=self.program.batching._replace(output_axes=axes))
        self.ranks = [*map(len, first.shapes)]
        #: The shape of a sample of each output.
        self.outputs = self._outputs(first)

    def _samples(self, lengths: Mapping[Hashable, Any]) -> list[Shape]:
        return [tuple(lengths.get(n, n) for n in item.sample) for item in self._inputs.values()]

    def _specs(self, lengths: Lengths, batch: int) -> list[Spec]:
        pairs = zip(self._samples(lengths), self._inputs.values(), strict=True)
        return [Spec((batch, *sample), dtype_of(item.code)) for sample, item in pairs]

    def keeps_samples_apart(self, trusts_picks: bool) -> bool:
        specs = self._specs(self._lengths, self.program.batching.size or 2)
        return keeps_samples_apart(self.program, specs, Budget(self._stored_numbers), trusts_picks)

    def _trial(self, lengths: Lengths, batch: int = 2) -> _Trial:
        specs = self._specs(lengths, batch)
        builder = self.program.builder(self.program.stored_in, Budget(self._stored_numbers))
        try:
            outputs = self.program.own_outputs(builder, specs)
        finally:
            self._steps += builder.steps
        for name, y in zip(self.program.graph.outputs, outputs, strict=True):
            if not y.varies:
                raise FormatError(f"its output {name!r} is constant")
        sizes = [math.prod(builder.tensors[ref].shape) for ref in builder.makers]
        count = max(batch, self.program.batching.size or 0)
        runs = -(-batch // (self.program.batching.size or 1))  # One sample takes a whole run.
        limits.check_count("elements in a value", max([0, *sizes]) // runs, limits.MAX_ELEMENTS)
        elements = sum(sizes) + count * sum(math.prod(spec.shape[1:]) for spec in specs)
        weights = sum(spec.size for spec in self.program.weights.values())
        work = sum(builder.work.values()) / (_MOST_WORK + _WORK_PER_WEIGHT * weights)
        return _Trial([y.shape for y in outputs], max(work, elements / (_MOST_ELEMENTS + weights)))

    def _search(self) -> tuple[Lengths, _Trial, _Trial]:
        """Lengths that the graph takes, with trials of two samples and of three."""
        errors: list[Exception] = []
        for size, lengths in list(self._candidates()):
            self.program = replace(self.program, batching=self.program.batching._replace(size=size))
            try:
                first = self._trial(lengths)
                return lengths, first, first if size else self._trial(lengths, 3)
            except (ShapeError, FormatError) as error:
                if not errors and isinstance(error, FormatError):  # No size would mend that.
                    raise
                errors.append(error.with_traceback(None))
            if self._steps > min(_MOST_STEPS, _STEPS_PER_NODE * len(self.program.graph.nodes)):
                break
        if not any(item.free_lengths for item in self._inputs.values()):
            raise errors[0]
        raise needs_fixed_lengths(f"it takes none of the lengths that were tried: {errors[0]}")

    def _candidates(self) -> Iterator[tuple[int | None, Lengths]]:
        """An exporter may call a size free, and yet write the example's into a node."""
        size, written = self.program.batching.size, self._written_sizes()
        names = [name for item in self._inputs.values() for name in item.free_lengths]
        every = [dict.fromkeys(names, n) for n in dict.fromkeys([*_LENGTHS, *written])]
        # Some files leave even the channels of an image free.
        samples = [item.sample for item in self._inputs.values()]
        channels = {x[0] for x in samples if len(x) > 2 and x[0] in names}
        images = [x | dict.fromkeys(channels, n) for n in (3, 1) for x in every[:3] if channels]
        every = images + every if names else [{}]
        yield from ((size, lengths) for lengths in every)
        # A size of 1 broadcasts, and so would pass for many others.
        sizes = [] if size else [*sorted({2, 3, 4, 8, *written} - {1}), 1]
        yield from ((own, every[0]) for own in sizes)

    def _written_sizes(self) -> list[int]:
        constants = self.program.constants.values()
        shapes = [x for x in constants if x.size <= limits.MAX_AXES and x.dtype.kind == "i"]
        counts = Counter(n for x in shapes for n in x.ravel().tolist())
        extents = {n for x in constants for n in x.shape}
        extents |= {n for spec in self.program.weights.values() for n in spec.shape}
        found = dict.fromkeys([*(n for n, _ in counts.most_common()), *sorted(extents)])
        return [n for n in found if 1 < n <= 2**16][:_MOST_WRITTEN]

    def _batch_axis(self, name: str, shape: Shape, larger: Shape) -> int | None:
        size, given, _ = self.program.batching
        if given is None:
            return None
        pairs, wanted = list(zip(shape, larger, strict=False)), (size, size) if size else (2, 3)
        fitting = [n for n in (given, *range(len(shape))) if pairs[n : n + 1] == [wanted]]
        if size == 1:  # It may have been squeezed away.
            return next((n for n in fitting if n < 3), None)
        if not size and sum(a != b for a, b in pairs) > len(fitting[:1]):
            raise FormatError(f"its output {name!r} has several rows for each sample")
        if not fitting:
            raise FormatError(f"its output {name!r} has no axis of samples, so {MIXES_SAMPLES}")
        return fitting[0]

    def _outputs(self, first: _Trial) -> list[SampleShape]:
        """An extent is free if it differs at longer or at shorter lengths that the graph takes."""
        trials, lengths = [first.shapes], self._lengths
        longest = [name for name, length in lengths.items() if length == max(lengths.values())]
        for factors in ((2, 7, 1.5), (1 / 8, 1 / 4, 1 / 2)) if lengths else ():
            for factor in factors:
                scaled = {name: max(int(lengths[name] * factor), 2) for name in longest}
                with suppress(ShapeError, FormatError):
                    trials.append(self._trial({**lengths, **scaled}).shapes)
                    break
        samples = []
        for found, axis in zip(
            zip(*trials, strict=True), self.program.batching.output_axes, strict=True
        ):
            each = enumerate(zip(*found, strict=False))
            samples.append(tuple(n[0] if len({*n}) == 1 else None for at, n in each if at != axis))
        return samples
