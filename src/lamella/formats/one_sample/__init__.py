"""What `predict` computes for one sample, as an executable that holds for any lengths."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any

from lamella import nn
from lamella.compiler.free_sizes.numbers import named_numbers
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.recording import Keeps, Recordings, UnrecordableError
from lamella.compiler.free_sizes.trials import FreeSpec, record_one_sample
from lamella.compiler.standalone.building import Source, standalone
from lamella.compiler.standalone.checking import Checker
from lamella.compiler.standalone.executable import Standalone
from lamella.compiler.standalone.preparing import has_kernel
from lamella.compiler.tracing import StepFunction
from lamella.core import checks, random
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, LamellaError
from lamella.formats.inference import Port, Recorded, free_shape, time_axis
from lamella.formats.one_sample.masks import SampleFunction, fixed_slots
from lamella.formats.one_sample.strides import Padding
from lamella.ops.convolution import products_in

# The header counts lengths in an int.
_LONGEST = 2**31 - 1


class OneSample(Recorded):
    """`max_length` is that of `lm.save`. `prints(op, *specs)` says whether the target can do an op
    that has no kernel, which otherwise gives way to its expansion.

    A sample has its true length and no mask.
    """

    def __init__(
        self, model: nn.Model, target: str, max_length: Any = None, prints: Keeps = lambda *_: False
    ) -> None:
        super().__init__(model, target)
        model, graph = self.model, self.model.graph
        self._keeps: Keeps = lambda op, *specs: prints(op, *specs) or has_kernel(op, *specs)
        self._items = items = dict(zip(graph.input_names, graph.inputs, strict=True))
        stated = _stated(max_length, items)
        self._slots = fixed_slots(model)
        self._shapes = {name: self._shape(name, name in stated) for name in items}
        self._usual = {
            axis: n
            for name, item in items.items()
            for axis, n in zip(self._shapes[name][1:], item.usual_shape, strict=True)
            if isinstance(axis, str) and n
        }
        self._most = self._maxima(stated, isinstance(max_length, Mapping))
        self.inputs: list[Port] = []
        self.outputs: list[Port] = []
        try:
            with random.keys_kept(), products_in("float32"):
                self.executable = self._best()
        except UnrecordableError as error:
            self.refuse(error.path, str(error))
        self.finish()

    def _shape(self, name: str, is_stated: bool) -> tuple[int | str, ...]:
        """Lengths that only stem from a model's first call are free if there is a sign of that."""
        item = self._items[name]
        loose = not self.model.graph.lengths_declared
        shape = list(free_shape(name, item, not (loose and (is_stated or self._is_masked(name)))))
        if name in self._slots:
            shape[time_axis(item)] = f"{name}_length_{time_axis(item)}"
        return tuple(shape)

    def _is_masked(self, name: str) -> bool:
        return name in self.model.masked_inputs

    def _maxima(self, stated: Mapping[str, Shape], by_name: bool) -> dict[str, int]:
        most: dict[str, int] = {}
        for name, lengths in stated.items():
            axes = [axis for axis in self._shapes[name][1:] if isinstance(axis, str)]
            if (by_name and not axes) or (axes and len(lengths) not in (1, len(axes))):
                raise ArgumentError(
                    f"max_length has {len(lengths)} length(s) for the input {name!r}, whose shape "
                    f"{self._items[name].data_shape} has {len(axes)} free"
                )
            most |= zip(axes, lengths * len(axes), strict=False)
        for name, slots in self._slots.items():
            axis = str(self._shapes[name][time_axis(self._items[name])])
            most[axis] = min(most.get(axis, slots), slots)
        return most

    def _best(self) -> Standalone:
        model, masked = self.model, SampleFunction(self.model, masked=True)
        if not model.masked_inputs:
            strict = self._compiled(masked, masked)
            return self._for_any_size(masked, strict) or strict
        loose = model
        if self._slots:
            loose = model.clone()
            loose.graph.lengths_declared = False
        # Few models need a mask whose steps are all real, or a fixed number of slots.
        with suppress(Exception):
            found = self._compiled(SampleFunction(loose, masked=False), masked)
            full = {x for own in found.lengths if own.takes(0) and own.takes(1) for x in own.axes}
            if all(self._shapes[n][time_axis(self._items[n])] in full for n in self._slots):
                return found
        return self._compiled(masked, masked)

    def _for_any_size(self, function: StepFunction, strict: Standalone) -> Standalone | None:
        padding, ports = Padding(self.model, function, strict), (self.inputs, self.outputs)
        with suppress(LamellaError):
            if padding.is_needed() and padding.agrees(found := self._compiled(padding, padding)):
                return found
        self.inputs, self.outputs = ports
        return None

    def _compiled(self, function: StepFunction, reference: StepFunction) -> Standalone:
        numbers = named_numbers(self._layers.values())

        def specs(empty: Sequence[str] = ()) -> list[FreeSpec]:
            shapes = (tuple(0 if n in empty else n for n in x) for x in self._shapes.values())
            return [*map(FreeSpec, shapes, self.model.input_dtypes())]

        def recorded(empty: Sequence[str] = ()) -> FreeProgram:
            return record_one_sample(function, specs(empty), self._keeps, self._usual, numbers)

        free = recorded()
        self.inputs, self.outputs = self._ports(free.program, [*self._items], free.program.inputs)
        dtypes = [port.dtype for port in (*self.inputs, *self.outputs)]
        checker = Checker(Recordings(reference, self._keeps), specs(), free.trials[0])
        return standalone(Source(free, recorded, dtypes, self._usual, self._most, checker))


def _stated(max_length: Any, items: Mapping[str, nn.Input]) -> dict[str, Shape]:
    """By input, one length for all of its free axes, or one for each."""
    if max_length is None:
        return {}
    given = max_length if isinstance(max_length, Mapping) else dict.fromkeys(items, max_length)
    return {
        checks.choice("each name in max_length", name, items): tuple(
            checks.integer("max_length", n, 1, _LONGEST) for n in checks.integers("max_length", own)
        )
        for name, own in given.items()
    }
