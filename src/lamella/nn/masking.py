"""How masks travel through layers.

Where a mask comes in from a user, each sample's real steps are moved to the front, and they are
moved back where it leaves. In between, a mask says no more than each sample's length.
"""

import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from lamella.autograd.variable import Variable
from lamella.core.errors import ShapeError
from lamella.nn._calling import accepts, is_built_in, overrides
from lamella.nn._mask import ACTIVE, TIME_AXIS, Mask

Masks = Sequence[Mask | None]
Masked = tuple[list[Any], list[Mask | None]]


class _Scope:
    """The masks of the values within one `forward`, for sublayers that are not handed any."""

    def __init__(self, values: Sequence[Any], masks: Masks) -> None:
        self._known: list[tuple[weakref.ref[Variable], Mask | None]] = []
        self.masked_shapes: set[tuple[int, ...]] = set()
        #: Whether any value has no mask, from which others may then rightly come.
        self.has_unmasked = False
        #: Whether the `forward` is hand-written and takes no mask.
        self.unaware = False
        self.note(values, masks)
        self.has_results = False

    def note(self, values: Sequence[Any], masks: Masks) -> None:
        self.has_results = True
        for value, mask in zip(values, masks, strict=True):
            if isinstance(value, Variable):
                self._known.append((weakref.ref(value), mask))
                if mask is None:
                    self.has_unmasked = True
                else:
                    self.masked_shapes.add(value.shape)

    def mask_of(self, value: Any) -> Mask | None:
        """The one it came with. A result of arithmetic gets the latest that fits its shape."""
        if not isinstance(value, Variable):
            return None
        for reference, mask in reversed(self._known):
            if reference() is value:
                return mask
        fitting = (mask for _, mask in reversed(self._known) if mask and mask.fits(value.shape))
        return next((mask.active() for mask in fitting), None)


_scope: ContextVar[_Scope | None] = ContextVar("lamella_masks", default=None)


@contextmanager
def mask_scope(values: Sequence[Any] = (), masks: Masks = ()) -> Iterator[_Scope]:
    scope = _Scope(values, masks)
    token = _scope.set(scope if any(masks) else None)
    try:
        yield scope
    finally:
        _scope.reset(token)


def inherited_masks(values: Sequence[Any]) -> list[Mask | None]:
    scope = _scope.get()
    return [None if scope is None else scope.mask_of(value) for value in values]


def note_masks(values: Sequence[Any], masks: Masks) -> None:
    if (scope := _scope.get()) is not None:
        scope.note(values, masks)


def handed_to_caller(result: Any, mask: Mask | None) -> tuple[Any, Mask | None]:
    """Notes a sublayer's result. A caller that takes no mask gets zeros in the padding."""
    scope = _scope.get()
    if scope and scope.unaware and mask:
        result, mask = mask._fill(result), mask.passthrough()
    note_masks([result], [mask])
    return result, mask


def check_none_is_lost(layer: Any, inputs: Sequence[Any], masks: Masks) -> None:
    """Refuses a masked value whose time axis its caller has changed without knowing the mask."""
    scope = _scope.get()
    if scope is None or not scope.unaware or scope.has_unmasked:
        return
    for value, mask in zip(inputs, masks, strict=True):
        if mask or not isinstance(value, Variable):
            continue
        resized = any(value.shape[:2] == shape[:2] for shape in scope.masked_shapes)
        permuted = any(sorted(value.shape) == sorted(shape) for shape in scope.masked_shapes)
        if resized or (permuted and layer._takes_any_time_axis):
            raise ShapeError(
                f"it changes the time axis without knowing the mask, so the padding would count in "
                f"the {value.shape} that it gives to {layer!r}; do that by a layer, such as "
                "nn.Slice or nn.LastStep, or give its forward a `mask` argument"
            )


def note_aliases(aliases: Sequence[Any], values: Sequence[Any]) -> None:
    """Each alias has the mask of the value that it stands for."""
    if (scope := _scope.get()) is not None:
        had_results = scope.has_results
        scope.note(aliases, [scope.mask_of(value) for value in values])
        scope.has_results = had_results


def from_outside(
    run: Callable[[list[Any], list[Mask | None]], Masked], inputs: Sequence[Any], masks: Masks
) -> Masked:
    """Runs on packed inputs. The results have zeros in their padding, which is where it was."""
    originals = [mask for mask in masks if mask and not mask.packed and mask.values.ndim == 2]
    values, inner = list(inputs), list(masks)
    for slot, mask in enumerate(masks):
        if mask is not None and mask in originals:
            values[slot], inner[slot] = mask._pack(values[slot])
    results, outer = run(values, inner)
    for slot, mask in enumerate(outer if originals else ()):
        if mask is None:
            continue
        origin = mask.origin
        if origin and origin in originals and origin.values.shape == mask.values.shape:
            results[slot], outer[slot] = mask._unpack(results[slot], origin)
        else:
            results[slot], outer[slot] = mask._fill(results[slot]), mask.passthrough()
    return results, outer


def run_masked(
    layer: Any,
    name: str | None,
    inputs: Sequence[Any],
    masks: Masks,
    training: bool,
    /,
    **options: Any,
) -> tuple[Any, Mask | None]:
    """One call of a layer, and the mask of its result."""
    if not any(masks):
        if _scope.get() is None:
            return layer._run_forward(name, inputs, training, **options), None
        with mask_scope():
            return layer._run_forward(name, inputs, training, **options), None
    x = next(value for value, mask in zip(inputs, masks, strict=True) if mask)
    with layer._blamed(name):
        mask = layer.merge_masks(masks)
        _check(layer, mask, x)
    concerned = mask.values.ndim > 1 or layer._needs_row_mask or not is_built_in(layer.forward)
    told = accepts(layer.forward, "mask") or accepts(layer.forward, "masks")
    if layer.stepwise:
        inputs = aligned(inputs, masks, mask)
    if not is_built_in(layer.forward):  # It may hand the mask on with any value.
        mask = mask.active()
    if told and concerned:
        options |= {"mask": mask} if accepts(layer.forward, "mask") else {"masks": list(masks)}
    elif concerned and not layer.stepwise:
        pairs = zip(inputs, masks, strict=True)
        inputs = [value if own is None else own._fill(value) for value, own in pairs]
    with mask_scope(inputs, masks if concerned else [None] * len(masks)) as scope:
        scope.unaware = not (told or layer.stepwise or is_built_in(layer.forward))
        y = layer._run_forward(name, inputs, training, **options)
    if not isinstance(y, Variable):
        return y, None
    if not concerned and not layer._folds_time:
        return y, mask.active()
    if scope.has_results and not overrides(layer, "output_mask"):
        found = scope.mask_of(y)
        if found or scope.has_unmasked or not scope.unaware:
            return y, found
    with layer._blamed(name):
        result = layer.output_mask(mask, x, y)
        if result is None and not told and not is_built_in(layer.forward):
            raise ShapeError(
                "it removes the time axis without knowing the mask, so the padding would count; "
                "give its forward a `mask` argument"
            )
    return y, result


def aligned(inputs: Sequence[Any], masks: Masks, mask: Mask) -> list[Any]:
    """Moves the steps of the inputs without a mask as packing has moved those of the others."""
    if mask.origin is None or mask.origin.values.shape != mask.values.shape:
        return list(inputs)
    origin = mask.origin._changed(axis=mask.axis)
    return [
        origin._pack(x)[0] if own is None and isinstance(x, Variable) and mask.fits(x.shape) else x
        for x, own in zip(inputs, masks, strict=True)
    ]


def common_mask(masks: Masks) -> Mask:
    """A step is real if it is so in each input that has a mask."""
    first, *others = (mask for mask in masks if mask is not None)
    # An input that is broadcast along time has no say in the lengths.
    longest = max([first, *others], key=lambda mask: mask.values.size)
    values = longest.values
    for mask in (first, *others):
        if mask.values is not longest.values and mask.values.shape == values.shape:
            values = values & mask.values
    return longest if len(masks) == 1 else longest._changed(values=values, state=ACTIVE)


def mask_by_shape(layer: Any, mask: Mask, x: Variable, y: Variable) -> Mask | None:
    """The mask that follows from a layer's shape rule, at each sample's own length."""
    ruled = overrides(layer, "output_shape")
    if mask.fits(y.shape) and (layer.stepwise or mask.values.ndim != 2 or not ruled):
        return mask.active()
    if mask.values.ndim != 2 or y.ndim <= TIME_AXIS:
        return None
    before, after = x.shape[1 : mask.axis], x.shape[mask.axis + 1 :]
    label, axis = layer.name, TIME_AXIS
    if y.ndim != x.ndim:
        free = layer.output_shape((*before, None, *after))
        if None not in free:
            return None
        axis = free.index(None) + 1

    def length(count: int) -> int:
        with layer._blamed(label):
            try:
                return int(layer.output_shape((*before, count, *after))[axis - 1])
            except ShapeError as error:
                raise ShapeError(f"a sample has {count} real step(s): {error}") from None

    return mask._resized(length, y.shape[axis])._changed(axis=axis)


def _check(layer: Any, mask: Mask, x: Any) -> None:
    if mask.axis != TIME_AXIS and not layer._takes_any_time_axis:
        raise ShapeError(
            f"a mask needs (batch, features, time), but time is axis {mask.axis} of {x.shape}; "
            "declare nn.Input((features, time)), or put it back by nn.Permute"
        )
    if mask.values.ndim > 2 and not layer._takes_cell_mask and is_built_in(layer.forward):
        raise ShapeError(f"it takes a mask of shape (batch, time), got {mask.values.shape}")
