"""Layers that pad, crop, slice and resize."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.checks import Ints
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.recording import current_origin
from lamella.nn.layers.axes import sample_axes
from lamella.nn.layers.base import SingleInput
from lamella.nn.layers.window import check_spatial, follows_window, infer_sizes, resized_mask
from lamella.nn.masks import TIME_AXIS, Mask
from lamella.nn.signatures import is_built_in
from lamella.nn.symbol import SampleShape
from lamella.ops import resample as resizing
from lamella.ops.arrays import as_float
from lamella.ops.resample import Scales, Sides
from lamella.primitives.resample import PADDING_MODES, AxisMap, Linear, Nearest, Padded, Sliced
from lamella.primitives.steps import (
    WHOLE_SHARE,
    PaddedSources,
    Rule,
    SourcesByLength,
    TakeSteps,
    WindowMask,
)


class _Resampling(SingleInput):
    wants = "image"
    #: What new cells hold.
    value = 0.0

    @abstractmethod
    def index_maps(self, sizes: Shape) -> Sequence[AxisMap]: ...

    def output_shape(self, shape: SampleShape) -> SampleShape:
        def rule(sizes: Shape, _: Any) -> Shape:
            return tuple(axis.length for axis in self.index_maps(sizes))

        return (check_spatial(shape), *infer_sizes(shape[1:], rule, 0))

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        x = as_float(x)
        check_spatial(x.shape[1:])
        maps = self.index_maps(x.shape[TIME_AXIS:])
        if mask is None:
            return resizing.resampled(x, TIME_AXIS, maps, self.value)
        others = x.shape[TIME_AXIS + 1 :]
        if sources := self._sources(maps[0], mask):
            y = apply(TakeSteps(mask.axis, self.value), x, apply(sources, mask.values))
        else:
            rule = Rule((id(self), others), lambda steps: self.index_maps((steps, *others))[0])
            y = _along_time(x, mask, rule, self.value)
        return resizing.resampled(y, TIME_AXIS + 1, maps[1:], self.value) if others else y

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if not (sources := self._sources(self.index_maps(x.shape[TIME_AXIS:])[0], mask)):
            return super().output_mask(mask, x, y)
        plus, fault = sources.before + sources.after, "the cropping leaves nothing of it"
        op = WindowMask(sources.length, sources.repeats, plus * sources.repeats, 1, False, fault)
        return resized_mask(self, mask, op)

    def _sources(self, time: AxisMap, mask: Mask) -> PaddedSources | None:
        """The op that does to each sample what this map does to the whole length, if one does."""
        if not (follows_window(self, mask) and is_built_in(self.index_maps)):
            return None
        added = time.length - time.size
        if isinstance(time, Padded):
            mode = PADDING_MODES[time.mode]
            return PaddedSources(time.length, mode, time.before, added - time.before)
        if isinstance(time, Sliced):
            return PaddedSources(time.length, "constant", -time.start, added + time.start)
        if isinstance(time, Nearest) and time.scale and time.scale % 1 == 0:
            return PaddedSources(time.length, "constant", 0, 0, repeats=int(time.scale))
        return None


class Pad(_Resampling):
    """Adds cells around the spatial axes; see `ops.pad`."""

    def __init__(
        self, padding: Sides, mode: str = "zeros", value: float = 0.0, *, name: str | None = None
    ) -> None:
        super().__init__(name=name)
        resizing.sides("padding", padding)
        self.padding, self.mode = padding, mode
        self.value = resizing.padding_value(mode, value)

    def index_maps(self, sizes: Shape) -> Sequence[AxisMap]:
        return resizing.padding_maps(sizes, self.padding, self.mode)


class Crop(_Resampling):
    """Takes cells off the ends of the spatial axes. `cropping` has the forms of `Pad`'s padding."""

    def __init__(self, cropping: Sides, *, name: str | None = None) -> None:
        super().__init__(name=name)
        resizing.sides("cropping", cropping)
        self.cropping = cropping

    def index_maps(self, sizes: Shape) -> Sequence[AxisMap]:
        return resizing.cropping_maps(sizes, self.cropping)


class Upsample(_Resampling):
    """Resizes the spatial axes, by `scale` or to `size`; see `ops.upsample`."""

    def __init__(
        self,
        scale: Scales | None = None,
        mode: str = "nearest",
        *,
        size: Ints | None = None,
        align_corners: bool = False,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        resizing.check_upsampling(scale, mode, size, align_corners)
        self.scale, self.mode, self.size, self.align_corners = scale, mode, size, align_corners

    def index_maps(self, sizes: Shape) -> Sequence[AxisMap]:
        return resizing.upsampling_maps(sizes, self.scale, self.mode, self.size, self.align_corners)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if self.size is not None:  # Then no length stays free.
            shape = tuple(1 if extent is None else extent for extent in shape)
        return super().output_shape(shape)


class Slice(SingleInput):
    """x[start:stop:step] along `axis`, which counts the batch as axis 0. The axis stays."""

    def __init__(
        self,
        axis: int,
        start: int | None = None,
        stop: int | None = None,
        step: int = 1,
        *,
        name: str | None = None,
    ) -> None:
        super().__init__(name=name)
        self.axis = checks.integer("axis", axis)
        self.start = None if start is None else checks.integer("start", start)
        self.stop = None if stop is None else checks.integer("stop", stop)
        self.step = checks.integer("step", step)
        if not self.step:
            raise ArgumentError("the step of a Slice must not be 0")

    def selected_indices(self, size: int) -> range:
        return range(size)[self.start : self.stop : self.step]

    def _map(self, size: int) -> AxisMap:
        if not (cells := self.selected_indices(size)):
            raise ShapeError(
                f"{self.start}:{self.stop}:{self.step} takes none of the {size} cells "
                f"along axis {self.axis}"
            )
        return Sliced(size, len(cells), cells.start, self.step if len(cells) > 1 else 1)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        (axis,) = sample_axes(self.axis, shape)
        length: int | None
        if (size := shape[axis - 1]) is not None:
            length = self._map(size).length
        else:  # Any longer slice can be cut short by the end of a sample.
            length = 1 if len(self.selected_indices(2**62)) == 1 else None
        return (*shape[: axis - 1], length, *shape[axis:])

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        x = as_float(x)
        (axis,) = sample_axes(self.axis, x.shape[1:])
        if mask and axis == TIME_AXIS:
            return _along_time(x, mask, self._map, 0.0)
        return resizing.resampled(x, axis, [self._map(x.shape[axis])])

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        if is_built_in(self.forward) and sample_axes(self.axis, x.shape[1:]) == (1,):
            return mask.active()
        return super().output_mask(mask, x, y)


def _along_time(x: Variable, mask: Mask, rule: Callable[[int], Any], fill: float) -> Variable:
    """Applies to each sample the map for its own number of steps."""
    whole, path = rule(x.shape[TIME_AXIS]), current_origin.get().path

    def own_map(count: int) -> Any:
        try:
            if (own := rule(count)).length > whole.length:
                raise ShapeError(
                    f"a sample of {count} real steps gives {own.length}, more than the "
                    f"{whole.length} that the padded length gives; count both ends of a slice "
                    "from the same side"
                )
        except ShapeError as error:  # A replay asks for the map outside the layer.
            where = f"layer {'.'.join(path)!r}: " if path else ""
            raise ShapeError(f"{where}a sample has {count} real step(s): {error}") from None
        return own

    def table(part: Any) -> Variable:
        return apply(SourcesByLength(Rule((rule, path), own_map), whole.length, part), mask.values)

    if not isinstance(whole, Linear):
        return apply(TakeSteps(mask.axis, fill), x, table("sources"))
    below, above = (apply(TakeSteps(mask.axis), x, table(part)) for part in ("below", "above"))
    shares = table("share").astype(x.dtype) / float(WHOLE_SHARE)
    return below + (above - below) * shares.reshape(len(x), 1, whole.length, *(1,) * (x.ndim - 3))
