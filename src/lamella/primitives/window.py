"""The geometry of a sliding window, shared by convolution, pooling and their gradients."""

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from lamella.core import checks
from lamella.core.dtypes import Shape
from lamella.core.errors import ArgumentError, ShapeError

Padding = int | str | Sequence[int | Sequence[int]]
_Pairs = tuple[tuple[int, int], ...]
PADDING_NAMES = ("same", "valid", "causal", "strict")
# Far beyond any real use, and small enough that products of two settings fit in 64 bits.
_LARGEST_SETTING = 2**31 - 1


@dataclass(frozen=True)
class Window:
    """On each axis, tap `t` of output `o` reads input `o * stride + t * dilation - before`.

    Positions outside the input are padding. For a transposed convolution, `input` and `output`
    are those of the convolution whose adjoint it is.
    """

    input: Shape
    output: Shape
    kernel: Shape
    stride: Shape
    dilation: Shape
    before: Shape
    after: Shape

    @property
    def rank(self) -> int:
        return len(self.kernel)

    @property
    def reach(self) -> Shape:
        """How many cells the dilated kernel spans."""
        return _reach(self.kernel, self.dilation)

    @property
    def tap_count(self) -> int:
        return math.prod(self.kernel)

    def with_rank(self, rank: int) -> "Window":
        """The same window with at least so many axes. The new ones come first, and do nothing."""
        ones, zeros = (1,) * (rank - self.rank), (0,) * (rank - self.rank)
        sizes = (self.input, self.output, self.kernel, self.stride, self.dilation)
        sides = (self.before, self.after)
        return Window(*(ones + each for each in sizes), *(zeros + each for each in sides))

    def taps(self) -> Iterator[tuple[int, tuple[Any, ...], tuple[Any, ...]]]:
        """For each tap in row-major order: its number, the outputs for which it is inside the
        input, and the inputs that they read. Both are keys for a (batch, channels, ...) array.
        """
        per_axis = [
            [self._tap_slices(axis, tap) for tap in range(self.kernel[axis])]
            for axis in range(self.rank)
        ]
        for number, pairs in enumerate(itertools.product(*per_axis)):
            yield number, (..., *(pair[0] for pair in pairs)), (..., *(pair[1] for pair in pairs))

    def _tap_slices(self, axis: int, tap: int) -> tuple[slice, slice]:
        stride = self.stride[axis]
        shift = tap * self.dilation[axis] - self.before[axis]
        first = max(0, -(shift // stride))
        stop = min(self.output[axis], (self.input[axis] - 1 - shift) // stride + 1)
        if stop <= first:
            return slice(0, 0), slice(0, 0)
        return slice(first, stop), slice(
            first * stride + shift, (stop - 1) * stride + shift + 1, stride
        )


def setting(name: str, value: Any, minimum: int) -> Shape:
    """An int or one per axis, checked as far as can be before the rank is known."""
    return tuple(
        checks.integer(name, item, minimum, _LARGEST_SETTING)
        for item in checks.integers(name, value)
    )


def per_axis(name: str, value: Any, rank: int, minimum: int) -> Shape:
    return _spread(name, setting(name, value, minimum), rank, value)


def padding_setting(padding: Any) -> str | _Pairs:
    """A name, or (before, after) pairs: one for all axes, or one each."""
    if isinstance(padding, str):
        return checks.choice("padding", padding, PADDING_NAMES)
    pairs = []
    for item in padding if checks.is_sequence(padding) else (padding,):
        sides = setting("padding", item, 0)
        if checks.is_sequence(item) and len(sides) != 2:
            raise ArgumentError(f"padding for one axis is an int or (before, after), got {item!r}")
        pairs.append((sides[0], sides[-1]))
    return tuple(pairs)


@checks.remembered
def sliding_window(
    size: Shape,
    kernel: Any,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    *,
    ceil_mode: bool = False,
) -> Window:
    """The window of a convolution or a pooling over an input of this size."""
    kernel, stride, dilation, reach = _resolve(size, kernel, stride, dilation)
    named = padding_setting(padding)
    if named == "same":
        totals = [
            max((-(-n // s) - 1) * s + r - n, 0)
            for n, s, r in zip(size, stride, reach, strict=True)
        ]
        before = tuple(total // 2 for total in totals)
        after = tuple(total - total // 2 for total in totals)
    elif named == "causal":
        before, after = tuple(r - 1 for r in reach), (0,) * len(size)
    else:
        before, after = _explicit_sides(named, len(size), padding)

    output = []
    for n, s, r, start, end in zip(size, stride, reach, before, after, strict=True):
        room = n + start + end - r
        count = (-(-room // s) if ceil_mode else room // s) + 1
        if ceil_mode and (count - 1) * s >= n + start:
            count -= 1  # No window starts beyond the input.
        if count < 1:
            dilated = f" (dilated to {reach})" if reach != kernel else ""
            raise ShapeError(
                f"the kernel {kernel}{dilated} is larger than the input {size} with padding "
                f"{padding!r}; use more padding, a smaller kernel or a larger input"
            )
        if named == "strict" and room % s:
            raise ShapeError(
                f"padding 'strict': kernel {kernel} with stride {stride} "
                f"would leave cells of the input {size} unread"
            )
        output.append(count)
    return Window(size, tuple(output), kernel, stride, dilation, before, after)


@checks.remembered
def transposed_window(
    size: Shape, kernel: Any, stride: Any, padding: Any, dilation: Any, output_padding: Any
) -> Window:
    """The window whose output has this size. Its `input` is the transposed convolution's result."""
    kernel, stride, dilation, reach = _resolve(size, kernel, stride, dilation)
    extra = per_axis("output_padding", output_padding, len(size), 0)
    if any(e >= max(s, d) for e, s, d in zip(extra, stride, dilation, strict=True)):
        raise ArgumentError(
            f"output_padding {extra} must be less than the stride {stride} "
            f"or the dilation {dilation}"
        )
    named = padding_setting(padding)
    if named in ("same", "causal"):
        # Both give size * stride. Where the kernel is shorter than the stride, the end grows.
        totals = [r - s for r, s in zip(reach, stride, strict=True)]
        before = tuple(max(total, 0) // 2 if named == "same" else 0 for total in totals)
        after = tuple(total - start for start, total in zip(before, totals, strict=True))
    else:
        before, after = _explicit_sides(named, len(size), padding)
    result = tuple(
        (n - 1) * s + r - start - end + e
        for n, s, r, start, end, e in zip(size, stride, reach, before, after, extra, strict=True)
    )
    if any(extent < 1 for extent in result):
        raise ShapeError(
            f"padding {padding!r} leaves no output for input {size}, kernel {kernel} "
            f"and stride {stride}"
        )
    return Window(result, size, kernel, stride, dilation, before, after)


def _resolve(size: Shape, kernel: Any, stride: Any, dilation: Any) -> tuple[Shape, ...]:
    """The kernel, stride and dilation on each axis, and how many cells the dilated kernel spans."""
    if 0 in size:
        raise ShapeError(f"the input's spatial size {size} is empty")
    rank = len(size)
    kernel = per_axis("kernel", kernel, rank, 1)
    dilation = per_axis("dilation", dilation, rank, 1)
    return kernel, per_axis("stride", stride, rank, 1), dilation, _reach(kernel, dilation)


def _reach(kernel: Shape, dilation: Shape) -> Shape:
    return tuple(d * (k - 1) + 1 for k, d in zip(kernel, dilation, strict=True))


def _explicit_sides(padding: str | _Pairs, rank: int, given: Any) -> tuple[Shape, Shape]:
    pairs = _spread("padding", ((0, 0),) if isinstance(padding, str) else padding, rank, given)
    return tuple(before for before, _ in pairs), tuple(after for _, after in pairs)


def _spread(name: str, items: tuple[Any, ...], rank: int, given: Any) -> tuple[Any, ...]:
    if len(items) == 1:
        return items * rank
    if len(items) != rank:
        raise ShapeError(
            f"{name} {given!r} has {len(items)} entries, but the input has {rank} spatial axes"
        )
    return items
