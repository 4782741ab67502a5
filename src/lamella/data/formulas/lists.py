"""Selecting, sorting and joining the objects in each row's list, through awkward.

Awkward works on the objects' positions, and the values follow from those. It could not hold
whole numbers of any size itself.
"""

import itertools
from collections.abc import Callable
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.extras import require
from lamella.data.derived import check_lengths, sequences_of
from lamella.data.formulas import integers
from lamella.data.formulas.functions import UNDECIDED, filled
from lamella.data.ragged import Ragged, Values, cells, ranges, runs_within

_PAIRS_AT_ONCE = 2**19
_LONGEST_PADDING = 2**16


def _awkward() -> Any:
    return require("awkward", "root", "a formula that selects or sorts objects")


def as_lists(values: Values) -> Ragged:
    """Arrays of one axis are lists that happen to be equally long."""
    if isinstance(values, Ragged):
        return values
    if values.ndim > 2:
        raise IndexError("an index of an image must be a whole number, or a slice such as :10")
    if values.ndim < 2:
        raise TypeError("a single number is given where a list is needed")
    return sequences_of(values)


def _array(flat: Buffer, lengths: Buffer) -> Any:
    ak = _awkward()
    offsets = ak.index.Index64(np.append(0, np.cumsum(lengths, dtype=np.int64)))
    return ak.Array(ak.contents.ListOffsetArray(offsets, ak.contents.NumpyArray(flat)))


def _positions(lists: Ragged, first: int = 0) -> Any:
    return _array(first + np.arange(len(lists.values)), lists.lengths)


def _flat(array: Any) -> tuple[Buffer, Buffer]:
    """Its numbers, with -1 for none, and its lengths."""
    ak = _awkward()
    numbers = ak.fill_none(ak.flatten(array), -1)
    return ak.to_numpy(numbers).astype(np.int64), ak.to_numpy(ak.num(array)).astype(np.int32)


def _picked(values: Buffer, positions: Buffer, missing: Any = np.nan) -> Buffer:
    result = filled((len(positions), *values.shape[1:]), missing, values)
    result[positions >= 0] = values[positions[positions >= 0]]
    return result


def _numbers(lists: Ragged) -> Buffer:
    if lists.values.shape[1:] != (1,) or lists.dtype.kind == "U":
        raise TypeError("a key, an index or a condition must be one number for each object")
    return lists.values[:, 0]


def selected(values: Values, condition: Values) -> Ragged:
    """An object whose condition is missing stays as a missing value."""
    lists, truth = as_lists(values), as_lists(condition)
    check_lengths({"the list": lists, "its condition": truth})
    flags = integers.rounded(_numbers(truth))
    kept, lengths = _flat(_positions(lists)[_array(flags != 0, lists.lengths)])
    if (unknown := np.isnan(flags[kept])).any():
        return Ragged(_picked(lists.values, np.where(unknown, -1, kept), UNDECIDED), lengths)
    return Ragged(lists.values[kept], lengths)


def gathered(values: Values, index: Values) -> Values:
    """An index that is negative, missing or past the end gives a missing value."""
    ak, lists = _awkward(), as_lists(values)
    single = not isinstance(index, Ragged) and index.ndim < 2
    if single:
        index = np.broadcast_to(cells(index), len(lists))[:, None]
    places = as_lists(index)
    wanted = integers.rounded(_numbers(places))
    if (wanted % 1 > 0).any():
        raise IndexError(f"an index must be a whole number, got {wanted[wanted % 1 > 0][0]}")
    found = (wanted >= 0) & (wanted < np.repeat(lists.lengths, places.lengths))
    steps = _array(np.where(found, wanted, 0).astype(np.int64), places.lengths)
    positions = _positions(lists)[ak.mask(steps, _array(found, places.lengths))]
    result = _picked(lists.values, _flat(positions)[0])
    if single:
        return result[:, 0] if result.shape[1:] == (1,) else result
    return Ragged(result, places.lengths)


def index(values: Values) -> Ragged:
    lengths = as_lists(values).lengths
    return Ragged(ranges(np.zeros(len(lengths), np.int64), lengths), lengths)


def _keys(values: Values) -> tuple[Any, Buffer]:
    """Numbers in the same order, and the rows whose order is unknown."""
    lists = as_lists(values)
    keys = _numbers(lists)
    missing = (keys != keys).astype(bool)
    keys = np.where(missing, 0, keys)
    if integers.is_large(keys):
        keys = np.unique(keys, return_inverse=True)[1]
    unknown = _awkward().any(_array(missing, lists.lengths), axis=1)
    return _array(keys, lists.lengths), np.asarray(unknown, bool)


def argsort(values: Values) -> Ragged:
    """Ascending, and equal keys keep their order."""
    keys, unknown = _keys(values)
    order, lengths = _flat(_awkward().argsort(keys, axis=1, stable=True))
    return Ragged(np.where(np.repeat(unknown, lengths), np.nan, order), lengths)


def argmin(values: Values) -> Buffer:
    ak, (keys, unknown) = _awkward(), _keys(values)
    first = ak.to_numpy(ak.fill_none(ak.argmin(keys, axis=1), -1))
    return np.where(unknown | (first < 0), np.nan, first)


def reverse(values: Values) -> Ragged:
    lists = as_lists(values)
    return Ragged(lists.values[_flat(_positions(lists)[:, ::-1])[0]], lists.lengths)


def concatenate(*values: Values) -> Ragged:
    """A single number counts as a list of one."""
    rows = max((len(item) for item in values if item.shape), default=0)
    each = [
        as_lists(item if len(item.shape) > 1 else np.broadcast_to(cells(item), rows)[:, None])
        for item in values
    ]
    firsts = itertools.accumulate((len(item.values) for item in each), initial=0)
    order, lengths = _flat(_awkward().concatenate(list(map(_positions, each, firsts)), axis=1))
    return Ragged(np.concatenate([item.values for item in each])[order], lengths)


def padded(values: Values, size: Buffer, value: Buffer) -> Buffer:
    """An array of the first `size`, or with a negative size of the last, filled with `value`."""
    if size.shape or size.dtype.kind != "i" or not 0 < abs(size) <= _LONGEST_PADDING:
        raise ValueError(f"the size to pad to must be written out, and at most {_LONGEST_PADDING}")
    lists, step = as_lists(values), 1 if size > 0 else -1
    slots = _awkward().pad_none(_positions(lists)[:, ::step], abs(int(size)), clip=True)
    positions = _flat(slots)[0].reshape(-1, abs(int(size)))[:, ::step]
    found = _picked(_numbers(lists), positions.ravel()).reshape(positions.shape)
    return np.where(positions >= 0, found, value[..., None])


def nearest(distance: Callable[..., Buffer], *coordinates: Values) -> Values:
    """For each of the first objects, the index of the closest of the second, or -1.

    The first half of the `coordinates` are the first objects', which may be one in each row.
    """
    ak, half = _awkward(), len(coordinates) // 2
    single = len(coordinates[0].shape) == 1
    each = [as_lists(cells(x)[:, None] if len(x.shape) == 1 else x) for x in coordinates]
    for side in (each[:half], each[half:]):
        check_lengths({f"coordinate {at + 1}": lists for at, lists in enumerate(side)})
    found = [np.empty(0)]
    for rows in runs_within(each[0].lengths * each[half].lengths.astype(int), _PAIRS_AT_ONCE):
        part = [lists[rows] for lists in each]
        pairs = ak.cartesian([_positions(part[0]), _positions(part[half])])
        sides = [_flat(side)[0] for side in ak.unzip(pairs)]
        numbers = (integers.rounded(_numbers(x))[sides[at // half]] for at, x in enumerate(part))
        others = np.repeat(part[half].lengths, part[0].lengths)
        found.append(np.where(others > 0, argmin(Ragged(distance(*numbers), others)), -1))
    return np.concatenate(found) if single else Ragged(np.concatenate(found), each[0].lengths)
