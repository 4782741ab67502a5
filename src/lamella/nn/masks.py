"""Which steps of a padded batch are real."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

from lamella import ops
from lamella.autograd.variable import Variable, apply, apply_all
from lamella.core import checks
from lamella.core.dtypes import Buffer, Shape
from lamella.core.errors import ShapeError
from lamella.ops.masks import as_mask
from lamella.primitives import steps

ACTIVE, PASSTHROUGH = "active", "passthrough"
TIME_AXIS = 2


class Mask:
    """True for the real steps, (batch, time). Rows of merged time steps have one of (rows,).

    Its `state` speaks of the value that it came with. Under a "passthrough" mask that value's
    padding is zero already, and under an "active" one it may hold anything.
    """

    def __init__(self, values: Any, state: str = ACTIVE) -> None:
        self.values = as_mask(values)
        self.state = checks.choice("the mask's state", state, (ACTIVE, PASSTHROUGH))
        #: The axis of the data that holds the steps.
        self.axis = TIME_AXIS
        #: Whether each sample's real steps are known to come first.
        self.packed = False
        #: The mask that it was packed from, which knows where the steps were.
        self.origin: Mask | None = None
        #: `values` as packing gave them, in which each sample is as long as in `origin`.
        self.as_packed: Variable | None = None
        #: Whether its value has one for each pair of steps, on `axis` and on the next one.
        self.of_pairs = False
        #: Whether its value had further axes when it was packed, along which nothing moved.
        self.packed_in_part = False
        #: The real steps of the value that it came with, if `nn.rows` has them as a matrix.
        self.rows: Any = None
        #: Those of the masks that came in together with it, whose real steps a plan has counted.
        #: They all share the list.
        self.counted: list[Mask] = []
        #: The shapes of its values that have left for NumPy, and so may come back without it.
        #: All its copies share the set.
        self.exports: set[Shape] = set()

    @property
    def steps_axis(self) -> int:
        """`axis`, or for rows of merged steps 0."""
        return self.axis if self.values.ndim > 1 else 0

    def replace(self, **fields: Any) -> "Mask":
        other = copy.copy(self)
        vars(other).update(fields)
        return other

    def active(self) -> "Mask":
        """The same steps, for values whose padding may hold anything."""
        return self.replace(state=ACTIVE)

    def passthrough(self) -> "Mask":
        """The same steps, for values whose padding is zero."""
        return self.replace(state=PASSTHROUGH)

    def over(self, x: Variable) -> Variable:
        """The values, shaped to broadcast over x."""
        batch, *cells = self.values.shape
        if not self.fits(x.shape):
            wanted = x.shape[:1] + x.shape[self.axis :][: max(len(cells), 1)]
            raise ShapeError(
                f"the mask for shape {x.shape} must have shape {wanted}, got {self.values.shape}"
            )
        leading = (batch, *(1,) * (self.axis - 1), *cells) if cells else (batch,)
        return self.values.reshape(*leading, *(1,) * (x.ndim - len(leading)))

    def fits(self, shape: Shape) -> bool:
        """Whether a batch of this shape has its samples and steps."""
        return self.values.shape == shape[:1] + shape[self.axis :][: self.values.ndim - 1]

    def apply(self, x: Variable, fill: float = 0) -> Variable:
        """x with `fill` in the padding. It selects, so not even NaN gets through."""
        return ops.where(self.over(x), x, fill)

    def apply_unless_zero(self, x: Variable, fill: float = 0) -> Variable:
        """`apply` for the very value that the mask came with, whose padding may be zero already."""
        return x if self.state == PASSTHROUGH and fill == 0 else self.apply(x, fill)

    def lengths(self, dtype: Any) -> Variable:
        """The number of real steps, (batch, 1)."""
        return self.values.astype(dtype).sum(1, keepdims=True)

    def resized(self, rule: Callable[[int], int], length: int) -> "Mask":
        """A mask of `length` steps, in which a sample that had n real ones has `rule(n)`."""
        values = apply(steps.ResizeMask(rule, length), self.values)
        return self.replace(values=values, state=ACTIVE)

    def pack(self, x: Variable) -> tuple[Variable, "Mask"]:
        """Moves each sample's real steps to the front, and zeroes the rest."""
        self.over(x)
        sources, values = apply_all(steps.PackedSources(), self.values)
        packed = self.replace(values=values, state=PASSTHROUGH, packed=True, origin=self)
        packed.as_packed = values
        packed.packed_in_part = x.ndim > self.axis + 1 and not self.of_pairs
        return self._moved(x, sources), packed

    def unpack(self, y: Variable, original: "Mask") -> tuple[Variable, "Mask"]:
        """Undoes `original.pack` in each sample that is as long as it was."""
        sources, values = apply_all(steps.UnpackedSources(), original.values, self.values)
        unpacked = self.replace(values=values, state=PASSTHROUGH, packed=False, origin=None)
        return self._moved(y, sources), unpacked

    def _moved(self, x: Variable, sources: Variable) -> Variable:
        x = apply(steps.TakeSteps(self.axis), x, sources)
        square = self.of_pairs and x.shape[self.axis + 1 :] == sources.shape[1:]
        return apply(steps.TakeSteps(self.axis + 1), x, sources) if square else x

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Buffer:
        return self.values.__array__(dtype, copy)

    def __repr__(self) -> str:
        return f"Mask(shape={self.values.shape}, state={self.state!r})"


Masks = Sequence[Mask | None]


def mask_for(x: Any, given: Any) -> Mask | None:
    """A user's mask as a Mask. On (batch, time) numbers, such as tokens, time is axis 1."""
    if given is None or isinstance(given, Mask):
        return given
    mask = Mask(given)
    return mask.replace(axis=1) if getattr(x, "ndim", 0) == mask.values.ndim == 2 else mask


def aligned(inputs: Sequence[Any], masks: Masks, mask: Mask) -> list[Any]:
    """Moves the steps of the inputs without a mask as packing has moved those of the others."""
    if mask.origin is None or mask.origin.values.shape != mask.values.shape:
        return list(inputs)
    origin = mask.origin.replace(axis=mask.axis)
    return [
        origin.pack(x)[0] if own is None and isinstance(x, Variable) and mask.fits(x.shape) else x
        for x, own in zip(inputs, masks, strict=True)
    ]


def aligned_pairs(x: Variable, own: Mask | None, mask: Mask) -> Variable:
    """`aligned` for (batch, any, steps, steps), which packing may have taken for a sequence."""
    if mask.origin is None or mask.origin.values.shape != mask.values.shape:
        return x
    axes = (2, 3) if own is None else (3,) if own.packed_in_part else ()
    for axis in axes:
        if (len(x), x.shape[axis]) == mask.values.shape:
            x = mask.origin.replace(axis=axis, of_pairs=False).pack(x)[0]
    return x


def common_mask(masks: Masks) -> Mask:
    """A step is real if it is so in each input that has a mask."""
    first, *others = (mask for mask in masks if mask is not None)
    # An input that is broadcast along time has no say in the lengths.
    longest = max([first, *others], key=lambda mask: mask.values.size)
    values = longest.values
    for mask in (first, *others):
        if mask.values is not longest.values and mask.values.shape == values.shape:
            values = values & mask.values
    return longest if len(masks) == 1 else longest.replace(values=values, state=ACTIVE)
