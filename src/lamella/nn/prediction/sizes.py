"""Which sizes of sample a model takes, and how its outputs follow them. All is found by trial."""

import copy
import weakref
from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from fractions import Fraction
from functools import cached_property, lru_cache
from typing import Any, NamedTuple, TypeVar

import numpy as np

from lamella.compiler.planner import Planner, Traced
from lamella.compiler.program import Program
from lamella.compiler.tracing import StepFunction, record
from lamella.core.array import Array, Spec
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import RecordingError
from lamella.nn.mode import in_mode
from lamella.nn.prediction.batches import inference
from lamella.nn.runnable import Runnable
from lamella.nn.symbol import Input
from lamella.parallel.layout import input_space_axes

_T = TypeVar("_T")
#: What the strides of a net may multiply up to, the likeliest first.
_MULTIPLES = [odd << power for odd in (1, 3, 5, 9, 15, 25, 27, 7) for power in range(10)]
# To see how outputs grow, an axis of this length grows by the first of these that serves.
_TRIAL_LENGTH, _INCREMENTS = 128, (192, 960, 15360)
_REMEMBERED = 128
_memories = weakref.WeakKeyDictionary[Planner, Callable[[Hashable], list[Any]]]()


class Course(NamedTuple):
    """The axis of an output that follows a spatial axis, and its cells for each of the input's."""

    axis: int
    scale: Fraction


class Sizes:
    """A *size* is the spatial shape of the largest input. The other inputs keep in proportion."""

    def __init__(
        self, model: Runnable, shapes: Sequence[Shape], raw: bool, device: str | None
    ) -> None:
        """`shapes` are those of the inputs' samples."""
        self.model, self._given, self._raw, self._device = model, tuple(shapes), raw, device
        self.dtypes = model.input_dtypes()
        items, self._shapes = model.graph.inputs, [(1, *shape) for shape in shapes]
        axes = list(map(_space_axes, items))
        sizes = [[shape[n] for n in own] for shape, own in zip(self._shapes, axes, strict=True)]
        main = max(range(len(items)), key=lambda slot: (len(axes[slot]), np.prod(sizes[slot])))
        self.size: Shape = tuple(sizes[main])
        #: For each input that has this space, the largest first, how its axes follow the size.
        self.inputs = {
            slot: list(map(Course, axes[slot], map(_proportion, sizes[slot], self.size)))
            for slot in dict.fromkeys([main, *range(len(items))])
            if [n > 1 for n in sizes[slot]] == [n > 1 for n in self.size]
        }
        #: The lengths that the model was made for, where it says so.
        self.declared = tuple(items[main].data_shape[axis - 1] for axis in axes[main])
        #: Whether nothing is known of the model without running it, as when a layer reads values.
        self.opaque = False
        self._for_this_call: dict[Hashable, list[Any]] = defaultdict(list)
        self._rigid: set[int] = set()

    def remembered(
        self, question: Hashable, answer: Callable[[], _T], *, rough: bool = False
    ) -> _T:
        """It is kept while the model stays the same. Unless `rough`, only if that is certain."""
        key, planner = self._inference(self.model)[0], self.model.predict_planner
        if planner not in _memories:
            _memories[planner] = lru_cache(_REMEMBERED)(lambda _: [])
        if isinstance(key, Traced) and not rough:
            held = self._for_this_call[question]
        else:
            held = _memories[planner]((key, self._given, question))
        if not held:
            held.append(answer())
        found: _T = held[0]
        return found

    def shapes_at(self, size: Shape) -> list[Shape]:
        """Those of the inputs, as a batch of one."""
        shapes = list(map(list, self._shapes))
        for slot, courses in self.inputs.items():
            for (axis, scale), length, given in zip(courses, size, self.size, strict=True):
                if length != given:
                    shapes[slot][axis] = -int(-length * scale // 1)
        return list(map(tuple, shapes))

    def program(self, size: Shape) -> Program:
        specs = list(map(Spec, self.shapes_at(size), self.dtypes))
        return self.remembered(size, lambda: record(self._inference(self._twin())[1], specs))

    def run(self, inputs: Sequence[Buffer], *, raw: bool = False) -> list[Buffer]:
        """The outputs for a batch of any size that the model takes."""
        key, infer = self._inference(self.model, raw=raw)
        return self.model.predict_planner.run(key, infer, inputs, self.dtypes)

    def results(self, size: Shape) -> list[Spec]:
        """Raises what the model does, if it does not take this size."""
        return self._specs_at(size) or self._try(size)

    def can_be_recorded(self) -> bool:
        """It tries the size of the sample, for which it runs nothing."""
        try:
            self.program(self.size)
        except RecordingError:
            self.opaque = True
        except Exception:  # The size may need padding. Any other error comes again.
            with suppress(Exception):
                self.results(self._base)
        return not self.opaque

    def fitted(self, size: Shape) -> Shape:
        """This size if the model takes it, and else the next multiple of its strides."""
        if self.takes(size):
            return size
        free = [n != fixed for n, fixed in zip(size, self.declared, strict=True)]

        def rounded(multiples: Sequence[int], more: int = 0) -> Shape:
            lines = zip(size, multiples, free, strict=True)
            return tuple(n + -n % step + more * step if grows else n for n, step, grows in lines)

        def serves(multiples: Sequence[int]) -> bool:
            """Some other sizes pass too, with an output that is rounded up, but the next fails."""
            return self.takes(rounded(multiples)) and self.takes(rounded(multiples, 1))

        most = 2 * max(size, default=0) + _TRIAL_LENGTH
        step = next((n for n in _MULTIPLES if n <= most and serves([n] * len(size))), 1)
        steps = (step,) * len(size)
        outputs, fully = self.results(rounded(steps)), rounded(steps)

        def suffices(multiples: Sequence[int]) -> bool:
            """Where less padding gives outputs as large, too little of them would be cropped."""
            less = rounded(multiples)
            return serves(multiples) and (less == fully or self.results(less) != outputs)

        for axis in range(len(size)):  # The strides may differ between the axes.
            divisors = (n for n in range(1, step + 1) if step % n == 0)
            steps = next(filter(suffices, (_with(steps, axis, n) for n in divisors)), steps)
            outputs, fully = self.results(rounded(steps)), rounded(steps)
        return rounded(steps)

    def is_rigid(self, axis: int) -> bool:
        """Whether only the declared length will do, as where a layer resizes to a fixed one."""
        return bool(self.courses) and axis in self._rigid

    @cached_property
    def courses(self) -> list[list[Course | None]]:
        """For each output and each spatial axis. None where the output does not follow it."""
        before = self.results(self._base)
        by_axis = [self._courses_along(axis, before) for axis in range(len(self.size))]
        return [[own[slot] for own in by_axis] for slot in range(len(before))]

    def cropped(self, size: Shape) -> list[Spec] | None:
        """The outputs for this padded size, less the padding's share. None if it is no remedy."""
        specs = self.results(size)
        shapes = [list(spec.shape) for spec in specs]
        for axis, (padded, given) in enumerate(zip(size, self.size, strict=True)):
            if padded == given:
                continue
            # A stride refuses a length plus any multiple of it too. Else the sample is too short.
            is_refused = not self.takes(_with(size, axis, given))
            too_short = is_refused and self.takes(_with(size, axis, given + padded))
            if too_short or not any(courses[axis] for courses in self.courses):
                return None
            for shape, courses in zip(shapes, self.courses, strict=True):
                if course := courses[axis]:
                    shape[course.axis] -= int((padded - given) * course.scale)
                    if shape[course.axis] < 1:
                        return None
        return [Spec(tuple(shape), spec.dtype) for shape, spec in zip(shapes, specs, strict=True)]

    @cached_property
    def _base(self) -> Shape:
        """A small size that the model takes."""
        pairs = list(zip(self.declared, self.size, strict=True))
        with suppress(Exception):
            most = _TRIAL_LENGTH // 4 if self.opaque else _TRIAL_LENGTH
            return self.fitted(tuple(fixed or min(n, most) for fixed, n in pairs))
        return self.fitted(tuple(fixed or n for fixed, n in pairs))

    def _courses_along(self, axis: int, before: list[Spec]) -> list[Course | None]:
        found: list[Course | None] = [None] * len(before)
        length = self._base[axis]
        for more in (*_INCREMENTS, length):
            if self.takes(longer := _with(self._base, axis, length + more)):
                pairs = zip(before, self.results(longer), strict=True)
                found = [_grown(old.shape, new.shape, more) for old, new in pairs]
                # Where the strides do not divide the increment, the scale is a little off.
                if all(min(x.scale.as_integer_ratio()) < 4 for x in found if x):
                    break
        if self.declared[axis] and not any(found):
            self._rigid.add(axis)
            return [_by_position(spec.shape, self._base, axis) for spec in before]
        return found

    def takes(self, size: Shape) -> bool:
        return self._specs_at(size) is not None

    def _specs_at(self, size: Shape) -> list[Spec] | None:
        def tried() -> list[Spec] | None:
            with suppress(Exception):  # A user's layer may refuse a size in any way.
                return self._try(size)
            return None

        return self.remembered(("results", size), tried)

    def _try(self, size: Shape) -> list[Spec]:
        if not self.opaque:
            try:
                return [value.spec for value in self.program(size).results]
            except RecordingError:
                self.opaque = True
                if size == self.size:
                    raise
        zeros = list(map(np.zeros, self.shapes_at(size), self.dtypes))
        return [Spec(values.shape, values.dtype) for values in self.run(zeros)]

    def _twin(self) -> Runnable:
        """Hand-written code may keep what it computes, and in a recording that has no values."""
        if self.model.plan_key() is not None:
            return self.model
        shared = {id(variable): variable for variable in self.model.variables().values()}
        try:
            return copy.deepcopy(self.model, shared)
        except (TypeError, copy.Error) as error:
            raise RecordingError(f"the model cannot be copied: {error}") from error

    def _inference(self, model: Runnable, *, raw: bool = False) -> tuple[Hashable, StepFunction]:
        activations = model.activation_names(raw or self._raw)
        key, infer = inference(model, [None] * len(self._given), activations, self._device)

        def at_any_size(arrays: Sequence[Array]) -> Sequence[Array]:
            with in_mode(any_lengths=True):
                return infer(arrays)

        return key, at_any_size


def _space_axes(item: Input) -> tuple[int, ...]:
    shape = item.data_shape
    if len(shape) > 1 and shape[0] is None and shape[-1] is not None:
        return tuple(range(1, len(shape)))  # A module from PyTorch may have its channels last.
    return input_space_axes(item)


def _proportion(length: int, of: int) -> Fraction:
    """A coarser input may have been rounded either way, where the sample has an odd size."""
    factor = max(round(of / (length or 1)), 1)
    return Fraction(1, factor) if abs(length * factor - of) < factor else Fraction(length, of or 1)


def _with(size: Shape, axis: int, length: int) -> Shape:
    return (*size[:axis], length, *size[axis + 1 :])


def _grown(old: Shape, new: Shape, more: int) -> Course | None:
    axes = [axis for axis, (a, b) in enumerate(zip(old, new, strict=False)) if a != b]
    if len(old) != len(new) or len(axes) != 1 or new[axes[0]] < old[axes[0]]:
        return None
    return Course(axes[0], Fraction(new[axes[0]] - old[axes[0]], more))


def _by_position(shape: Shape, size: Shape, axis: int) -> Course | None:
    """With no second size to try, an output has space if it is like (batch, channels, *space)."""
    if len(shape) != len(size) + 2 or shape[axis + 2] == 1:
        return None
    scale = Fraction(shape[axis + 2], size[axis])
    return Course(axis + 2, scale) if 1 in scale.as_integer_ratio() else None
