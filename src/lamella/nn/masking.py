"""How masks and sequences pass through layers.

A value carries both in its `time_axes`, which ops hand on. A layer's call reads them from its
inputs, and sets them on its result.

Where a mask comes in from a user, each sample's real steps are moved to the front, which is called
packing, and they are moved back where it leaves. In between, a mask says no more than each sample's
length.
"""

from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager
from functools import partial
from typing import Any, Protocol, TypeVar, cast

from lamella.autograd.time_axes import TimeAxis, merged, serial_numbers
from lamella.autograd.variable import Variable
from lamella.core.errors import ShapeError
from lamella.core.recording import is_for_any_size
from lamella.nn.masks import TIME_AXIS, Mask, Masks, aligned, common_mask
from lamella.nn.mode import current_mode
from lamella.nn.signatures import accepts, is_built_in
from lamella.nn.symbol import SEQUENCE, InputType, SampleShape
from lamella.primitives.steps import Rule

_T = TypeVar("_T")
_UNAWARE = (
    "it changes or removes the time axis without knowing the mask, so the padding would count; do "
    "that by a layer, such as nn.Slice or nn.LastStep, or give its forward a `mask` argument"
)


class Maskable(Protocol):
    """What a masked call needs of a layer. `Layer` explains each."""

    name: str | None
    stepwise: bool
    needs_row_mask: bool
    takes_cell_mask: bool
    takes_any_time_axis: bool
    folds_time: bool

    def forward(self, *args: Any, **kwargs: Any) -> Any: ...
    def output_shape(self, *args: Any, **kwargs: Any) -> SampleShape: ...
    def naming_errors(self, name: str | None) -> AbstractContextManager[None]: ...
    def merge_masks(self, masks: Masks) -> Mask: ...
    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None: ...


class MaskedCall:
    """One call of a layer with a masked input: what `forward` is given, and its result's mask."""

    def __init__(self, layer: Maskable, inputs: Sequence[Any], masks: Masks) -> None:
        self._layer, self._serial = layer, next(serial_numbers)
        self._x = next(x for x, mask in zip(inputs, masks, strict=True) if mask)
        self._removed = [time for time in _time_axes(inputs) if time.masks and not time.stride]
        mask, built_in = layer.merge_masks(masks), is_built_in(layer.forward)
        _check(layer, mask, self._x)
        # A hand-written `forward` may pass the mask on with any value.
        self._mask = mask if built_in else mask.active()
        # Most built-in layers take the rows of merged steps for samples like any other.
        self._concerned = mask.values.ndim > 1 or layer.needs_row_mask or not built_in
        told = accepts(layer.forward, "mask") or accepts(layer.forward, "masks")
        self._unaware = not (told or built_in)
        self.padded = None if built_in else mask
        self.options: dict[str, Any] = {}
        if told and self._concerned:
            one = accepts(layer.forward, "mask")
            self.options = {"mask": self._mask} if one else {"masks": list(masks)}
        if layer.stepwise:
            inputs = aligned(inputs, masks, mask)
        elif self._concerned and not told:
            pairs = zip(inputs, masks, strict=True)
            inputs = [own.apply_unless_zero(x) if own else x for x, own in pairs]
        self.inputs = [with_mask(x, own) for x, own in zip(inputs, masks, strict=True)]

    def result(self, y: Any) -> Any:
        """What `forward` gave, with its mask."""
        if not isinstance(y, Variable):
            return y
        if not self._concerned and not self._layer.folds_time:
            return with_mask(y, self._mask.active(), self._removed)
        removed = (time for time in y.time_axes if time.masks and not time.stride)
        declared = self._layer.stepwise or not is_built_in(self._layer.output_mask)
        if self._unaware and not declared and any(time.serial > self._serial for time in removed):
            raise ShapeError(_UNAWARE)
        mask = self._layer.output_mask(self._mask, self._x, y)
        if mask is None and self._unaware and not has_no_mask(y):
            raise ShapeError(_UNAWARE)
        return with_mask(y, mask, self._removed)


class Packing:
    """Moves the real steps of inputs to the front, and those of results back."""

    def __init__(self, inputs: Sequence[Any]) -> None:
        self.inputs = list(inputs)
        self._originals: list[Mask] = []
        counted: list[Mask] = []
        for slot, mask in enumerate(map(mask_of, inputs)):
            if mask and not mask.packed and mask.values.ndim == 2:
                self._originals.append(mask)
                packed, own = mask.pack(inputs[slot])
                self.inputs[slot] = with_mask(packed, own.replace(counted=counted))

    def unpacked(self, y: Any) -> Any:
        """With zeros in its padding, which is where it was in each sample that kept its length."""
        if not self._originals or not (mask := mask_of(y)):
            return y
        origin = mask.origin
        alike = origin and origin.values.shape == mask.values.shape
        if (
            origin
            and origin in self._originals
            and (alike or (is_for_any_size() and mask.values.ndim == 2))
        ):
            unpacked, own = mask.unpack(y, origin)
            return with_mask(unpacked, own)
        return with_zero_padding(y)


def any_mask(values: Sequence[Any]) -> bool:
    """Whether one of them carries a mask, or has come from a value that did."""
    for value in values:
        if getattr(value, "time_axes", None):
            return any(time.masks for time in _time_axes(values))
    return False


def mask_of(value: Any, *, any_axis: bool = False) -> Mask | None:
    """The mask that it carries, if its steps are on that mask's axis, or on `any_axis`."""
    for time in _time_axes([value]):
        masks = [mask.active() if time.computed else mask for mask in time.masks]
        if not masks or time.reordered:
            continue
        shape = value.shape
        if any_axis and len(shape) > TIME_AXIS and not time.is_on(shape, masks[0].steps_axis):
            axis = next((axis for axis in range(1, len(shape)) if time.is_on(shape, axis)), 0)
            masks = [mask.replace(axis=axis) for mask in masks]
        if all(time.is_on(shape, mask.steps_axis) and mask.fits(shape) for mask in masks):
            return common_mask(masks)
    return None


def with_mask(value: _T, mask: Mask | None, others: Iterable[TimeAxis] = ()) -> _T:
    """Another handle on the value, which has this mask and none that it had before."""
    if not isinstance(value, Variable):
        return value
    if mask and not mask.fits(value.shape):
        mask.over(value)  # It says what is wrong.
    own = TimeAxis.on(value.shape, mask.steps_axis, masks=(mask,)) if mask else _unmasked(value)
    sequences = [time._replace(masks=()) for time in value.time_axes if time.type and time.stride]
    return cast(_T, _with(value, [*sequences, own, *others]))


def with_zero_padding(value: Any, *, any_axis: bool = False) -> Any:
    if not (mask := mask_of(value, any_axis=any_axis)) or value.dtype.kind != "f":
        return value
    if any_axis:  # The mask stays one for its own axis, to which time may come back.
        return mask.apply(value)
    removed = [time for time in value.time_axes if not time.stride]
    return with_mask(mask.apply_unless_zero(value), mask.passthrough(), removed)


def has_no_mask(value: Variable) -> bool:
    """Whether its mask has ended in a layer, and was not lost on the way."""
    ended = any(time.length < 0 for time in value.time_axes)
    return ended and not _has_mask_on_time_axis(value)


def may_lack_mask(value: Any, padded: Mask | None) -> bool:
    """Whether it may come from a value with this mask, and has new steps that fit the mask."""
    if not (padded and isinstance(value, Variable) and value.ndim == 3 and value.shape[2] > 1):
        return False
    ended = _unmasked(value).length
    known = ((time.masks and time.stride) or time.length == ended for time in value.time_axes)
    derived = bool(value.time_axes or padded.exports)
    return derived and value.shape[::2] == padded.values.shape and not any(known)


def check_no_mask_is_lost(inputs: Sequence[Any], masks: Masks) -> None:
    """Refuses a value whose mask no longer fits it, for a layer that would count the padding."""
    for x, mask in zip(inputs, masks, strict=True):
        if not mask and isinstance(x, Variable) and _has_mask_on_time_axis(x):
            raise ShapeError(
                f"its input of shape {x.shape} has been sliced, reordered or joined without "
                "knowing the mask, so the padding would count; change the time axis by a layer, "
                "such as nn.Slice, or pass this one a `mask` argument, which may be False"
            )
        if not any(masks) and may_lack_mask(x, current_mode().padded):
            raise ShapeError(
                f"its input of shape {x.shape} is as long as the padded batch but has no mask, as "
                "it was made anew; give forward a `mask` argument and pass that to this layer, or "
                "pass mask=False if all of these steps are real"
            )


def unmasked_result(y: Any, inputs: Sequence[Any]) -> Any:
    """The result of a layer that was given no mask.

    A mask goes on if time lies elsewhere for a while, as when a caller has transposed it.
    """
    lengths = {time.length for time in _time_axes(inputs) if time.masks}
    ambiguous = partial(may_lack_mask, padded=current_mode().padded)
    if not isinstance(y, Variable) or not (lengths or ambiguous(y)):
        return y
    kept = [time for time in y.time_axes if time.length in lengths or not time.masks]
    return _with(y, kept if any(map(ambiguous, inputs)) else [*kept, _unmasked(y)])


def type_of(value: Any) -> InputType:
    """A sequence if the steps of one lie on axis 2, and it has that one's number of axes."""
    shape = tuple(getattr(value, "shape", ()))
    for time in _time_axes([value]):
        if time.type and len(time.type.shape) == len(shape) - 1 and time.is_on(shape, TIME_AXIS):
            backward = time.type.backward_features if time.type.shape[0] == shape[1] else 0
            return InputType(shape[1:], SEQUENCE, backward_features=backward)
    return InputType(shape[1:])


def with_type(value: Any, wanted: InputType) -> Any:
    """The value, or another handle on it, which is a sequence if and only if `wanted` is."""
    if not isinstance(value, Variable) or not (wanted.kind or value.time_axes):
        return value
    found = type_of(value)
    same = (found.kind, found.backward_features) == (wanted.kind, wanted.backward_features)
    if same or value.ndim <= TIME_AXIS:
        return value
    shape = value.shape
    axes = [t._replace(type=None) if t.is_on(shape, TIME_AXIS) else t for t in value.time_axes]
    return _with(value, [*axes, TimeAxis.on(shape, TIME_AXIS, type=wanted.kind and wanted)])


def mask_by_shape(layer: Maskable, mask: Mask, x: Variable, y: Variable) -> Mask | None:
    """The mask of y that follows from a layer's shape rule, at each sample's own length."""
    if mask.values.ndim != 2 or y.ndim <= TIME_AXIS:
        return None
    before, after, axis = x.shape[1 : mask.axis], x.shape[mask.axis + 1 :], TIME_AXIS
    if y.ndim != x.ndim:
        free = layer.output_shape((*before, None, *after))
        if None not in free:
            return None
        axis = free.index(None) + 1

    def length(count: int) -> int:
        with layer.naming_errors(layer.name):  # A replay asks this outside any call of the layer.
            try:
                return layer.output_shape((*before, count, *after))[axis - 1] or 0
            except ShapeError as error:
                raise ShapeError(f"a sample has {count} real step(s): {error}") from None

    rule = Rule((id(layer), before, after, axis), length)
    return mask.resized(rule, y.shape[axis]).replace(axis=axis)


def _unmasked(value: Variable) -> TimeAxis:
    """Marks a value that is known to have no mask, as against one from outside any op.

    Its length is negative, and tells for how many steps that is known.
    """
    return TimeAxis(0, -max((1, *value.shape[TIME_AXIS : TIME_AXIS + 1])))


def _has_mask_on_time_axis(value: Variable) -> bool:
    return any(time.masks and time.is_on(value.shape, TIME_AXIS) for time in value.time_axes)


def _time_axes(values: Iterable[Any]) -> list[TimeAxis]:
    return [time for value in values if isinstance(value, Variable) for time in value.time_axes]


def _with(value: Variable, axes: Iterable[TimeAxis]) -> Variable:
    other = value.view()
    other.time_axes = merged(time for time in axes if time.type or time.masks or not time.stride)
    return other


def _check(layer: Maskable, mask: Mask, x: Variable) -> None:
    if mask.axis != TIME_AXIS and not layer.takes_any_time_axis:
        raise ShapeError(
            f"a mask needs (batch, features, time), but time is axis {mask.axis} of {x.shape}; "
            "declare nn.Input((features, time)), or put it back by nn.Permute"
        )
    if mask.values.ndim > 2 and not layer.takes_cell_mask and is_built_in(layer.forward):
        raise ShapeError(f"it takes a mask of shape (batch, time), got {mask.values.shape}")
