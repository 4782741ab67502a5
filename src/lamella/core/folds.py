"""Which fold a sample is in. Saved models depend on this rule, so it must never change."""

import math
import re
import zlib

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.frames import is_gap

_WHOLE = re.compile(r"\s*([+-]?[0-9]{1,100})(?:\.0*)?\s*")


def whole_numbers(values: Buffer, by: str) -> Buffer:
    """Those of the formula `by`, as integers. Text that spells no number counts as its CRC-32."""
    if values.shape[1:] not in ((), (1,)):
        raise ShapeError(
            f"the folds go by {by!r}, which must give one value for each entry, and not a list"
        )
    values = np.ravel(values)
    if values.dtype.kind in "SUOT":
        texts, which = np.unique(list(map(_text, values.tolist())), return_inverse=True)
        return np.array(list(map(_number, texts.tolist())), object)[which]
    if values.dtype.kind not in "biuf":
        raise ArgumentError(f"the folds go by {by!r}, which must give whole numbers or text")
    if values.dtype.kind == "f":
        _check_whole(values, by)
    return values if values.dtype == np.uint64 else values.astype(np.int64)


def fold_numbers(values: Buffer, count: int, by: str) -> Buffer:
    """The remainders, from 0 to `count` - 1 for negative numbers too."""
    return (whole_numbers(values, by) % count).astype(np.min_scalar_type(count))


def check_none_is_empty(values: Buffer, count: int, by: str) -> None:
    sizes = np.bincount(fold_numbers(values, count, by), minlength=count)
    if sizes.all():
        return
    numbers = np.unique(whole_numbers(values, by)).tolist()
    step = math.gcd(*(number - numbers[0] for number in numbers))
    cause, remedy = "", "use another column or formula, or another number of folds"
    if len(numbers) < count:
        cause = f", as it has only {len(numbers)} different value{'s' * (len(numbers) != 1)}"
    elif math.gcd(step, count) > 1 and values.dtype.kind in "iuf":
        cause = f", as its values are all a multiple of {step} apart"
        remedy = "use a number of folds that has no factor in common with that"
        twos = (step & -step).bit_length() - 1
        if math.gcd(step >> twos, count) == 1:
            operand = by if by.isidentifier() else f"({by})"
            remedy = f"go by '{operand} >> {twos}', or {remedy}"
    raise ArgumentError(
        f"{by!r} modulo {count} leaves fold {int(sizes.argmin())} empty{cause}; {remedy}"
    )


def _text(cell: object) -> str:
    """A file and the data frame that is read from it must agree, also on an empty cell."""
    if isinstance(cell, bytes):
        return cell.decode(errors="replace")
    return "" if is_gap(cell) else str(cell)


def _number(text: str) -> int:
    return int(found[1]) if (found := _WHOLE.fullmatch(text)) else zlib.crc32(text.encode())


def _check_whole(values: Buffer, by: str) -> None:
    if len(wrong := values[~np.isfinite(values) | (values != np.trunc(values))]):
        raise ArgumentError(
            f"the folds go by {by!r}, which must give whole numbers, but gives {wrong[0]}; "
            "use an event number, or round with floor()"
        )
    if len(large := values[abs(values) >= 2 ** (np.finfo(values.dtype).nmant + 1)]):
        raise ArgumentError(
            f"the folds go by {by!r}, which gives {large[0]:.3g} as a float, and so without its "
            "last digits; use a column of integers, and keep a formula of it small with % or >>"
        )
