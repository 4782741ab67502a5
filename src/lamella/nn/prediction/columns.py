"""Columns that have names go to a model by those names, and never by position."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from lamella.core import frames
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.spelling import matched, suggest
from lamella.nn.runnable import Runnable

#: The names of the columns, by input or by output.
Names = Mapping[str, Sequence[str]]


@lru_cache(maxsize=16)  # Each batch asks again.
def _positions(noun: str, names: tuple[str, ...], wanted: tuple[str, ...]) -> list[int]:
    """Where each of the wanted columns is. `noun` is "feature" or "target"."""
    places, found = {name: place for place, name in enumerate(names)}, []
    for name, own in zip(wanted, matched(wanted, names), strict=True):
        if own is None:
            raise ArgumentError(
                f"the data lacks the model's {noun} {name!r} ({suggest(name, names)}); rename the "
                f"column, or to go by position set the model's {noun}_names to None"
            )
        found.append(places[own])
    return found


def arranged(noun: str, arrays: Any, keys: Sequence[str], names: Names, wanted: Names) -> Any:
    """One array, or a dict of them with these `keys`, with the wanted columns in their order."""
    if isinstance(arrays, Mapping):
        return {key: arranged(noun, item, [key], names, wanted) for key, item in arrays.items()}
    own, others = list(names.get(keys[0], ())), list(wanted.get(keys[0], ()))
    if not others:
        _check_numbers_in_order(noun, own)
    if not own or not others or own == others or _stands_for_an_array(others, own):
        return arrays
    places = _positions(noun, tuple(own), tuple(others))
    if places == list(range(len(own))):
        return arrays
    if arrays.shape[1:2] != (len(own),):
        raise ArgumentError(
            f"the {noun}s are {own}, but {others} in the model; load the data with model="
        )
    return arrays[:, places]


def holds_frames(x: Any) -> bool:
    """Whether it is a data frame, or a dict or list by input that has one."""
    if type(x) is np.ndarray:
        return x.dtype.names is not None
    items = x.values() if isinstance(x, Mapping) else x[:64] if isinstance(x, list | tuple) else [x]
    return any(map(frames.is_frame, items))


def from_frames(model: Runnable, x: Any) -> Any:
    """`x` with an array of the model's features in place of each data frame."""
    if not holds_frames(x):
        return x
    if not model.built:  # The models within it may know names.
        model.checked_inputs(by_names(x, None))
    wanted, inputs = model.feature_names or {}, model.graph.input_names
    if isinstance(x, Mapping):
        return {name: by_names(item, wanted.get(name)) for name, item in x.items()}
    if isinstance(x, list | tuple) and len(x) == len(inputs) > 1:
        return [by_names(item, wanted.get(name)) for name, item in zip(inputs, x, strict=True)]
    return by_names(x, wanted.get(inputs[0]))


def by_names(frame: Any, wanted: Sequence[str] | None, noun: str = "feature") -> Buffer:
    """The wanted columns of a data frame. Anything else is left as it is."""
    names = frames.names_of(frame) if frames.is_frame(frame) else None
    if frames.is_frame(frame) and not (names and wanted):
        _check_numbers_in_order(noun, names or wanted or ())
    if names and wanted and names != list(wanted) and not _stands_for_an_array(wanted, names):
        # Other columns are left unread, as they may hold text.
        columns = list(frames.columns_of(frame).items())
        chosen = (columns[at] for at in _positions(noun, tuple(names), tuple(wanted)))
        return np.column_stack([frames.named_array(c, f"the column {n!r}")[0] for n, c in chosen])
    values: Buffer = frames.named_array(frame, f"the {noun}s")[0]
    return values


def _check_numbers_in_order(noun: str, names: Sequence[str]) -> None:
    """pandas' 0, 1, 2 are no names, but in another order they may be meant as such."""
    numbers = list(map(str, range(len(names))))
    if list(names) != numbers and set(names) == set(numbers):
        raise ArgumentError(
            f"of the data and the model, one has the {noun}s {list(names)}, and the other has them "
            "by position; put the columns in the order of training, and give them as an array"
        )


def _stands_for_an_array(wanted: Sequence[str], names: Sequence[str]) -> bool:
    """A model that has one name for its whole input knows nothing of the columns in it."""
    return len(wanted) == 1 < len(names) and matched(wanted, names) == [None]
