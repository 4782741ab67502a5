"""Which columns belong to one input, and what kind of thing each input is."""

import math
import os
import re
from collections.abc import Hashable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from msgspec.structs import replace

from lamella.cli import sources
from lamella.cli.automatic import missing
from lamella.cli.config import DataSection, as_list
from lamella.core.dtypes import Buffer
from lamella.core.errors import LamellaError
from lamella.data import Dataset, Samples, four_vectors
from lamella.data.columns import SampleShape
from lamella.data.fields import SCALARS, rough_size
from lamella.data.volumes import SHORTEST_AXIS

# Statistics come from this many samples, or from so many numbers if that is fewer.
_SAMPLES, _NUMBERS = 2000, 2**22
_SHORTEST_SIGNAL, _LONGEST_ROW = 32, 512
# Tails are heavy if they make the deviation this many times the interquartile range.
_HEAVY = 2


@dataclass(frozen=True)
class InputProfile:
    """What the data shows of one input of the net."""

    name: str
    #: As stored, with a channel axis unless it is a row of numbers.
    shape: SampleShape
    channels_last: bool
    #: Whether most cells are zero.
    sparse: bool
    #: The features that have heavy tails.
    heavy: list[int]
    #: The mean number of steps, if that varies.
    steps: float | None
    #: Its missing values, if it has any. Their flags come after the features.
    gaps: missing.Gaps | None = None

    @property
    def space(self) -> SampleShape:
        return self.shape[:-1] if self.channels_last else self.shape[1:]

    def __str__(self) -> str:
        if not self.space:
            return f"{self.shape[0]} number{'s' * (self.shape[0] != 1)}"
        channels = self.shape[-1 if self.channels_last else 0]
        size = " x ".join(str(extent or "any length") for extent in self.space)
        kind = ("a sequence", "an image", "a volume")[min(len(self.space), 3) - 1]
        return f"{kind} of {size}, with {channels} channel{'s' * (channels != 1)}"


def grouped(section: DataSection, old_names: bool = False) -> tuple[DataSection, Dataset]:
    """Single numbers form one input, and so do arrays on one grid or the lists of a collection.

    A run of version 1 resumes only with the `old_names` of its inputs.
    """
    if isinstance(section.features, dict):
        return section, sources.loaded(section)
    plain, data = replace(section, shapes=None), None
    names = as_list(section.features or [])
    if len(names) < 2:
        data = sources.loaded(plain)
    else:
        with suppress(LamellaError):  # They may not fit into one input. Other errors come again.
            data = sources.loaded(plain)
    if data is not None:
        found = data.feature_names or []
        found = [n for each in found.values() for n in each] if isinstance(found, dict) else found
        if len(found) < 2 or data.shapes == (len(found),):
            return section, sources.loaded(section) if section.shapes else data
        if data.collections and not old_names and not section.shapes and _is_grouped(data):
            return replace(section, features=data.feature_names), data
        names, data = (names if old_names or not data.collections else []) or found, None
    groups, objects = _groups(section, names, old_names)
    section = replace(section, features=groups if len(groups) > 1 else names)
    arrays = [name for name in groups if name != SCALARS]
    if isinstance(section.shapes, list) and len(groups) > 1 and len(arrays) == 1:
        section = replace(section, shapes={arrays[0]: section.shapes})
    if objects:
        free: Any = {name: [len(groups[name]), "free"] for name in objects}
        section = replace(section, shapes=free if len(groups) > 1 else free[objects[0]])
    return section, sources.loaded(section)


def sample_batch(data: Dataset) -> Samples:
    """One batch from all over the data, and the same one each time."""
    size = min(_SAMPLES, max(_NUMBERS // rough_size(data.shapes), 1))
    return next(data.batches(size, shuffle=True, seed=0))


def profiles(
    parts: sources.Splits, grid: SampleShape | None, fill: bool, always: bool
) -> list[InputProfile]:
    """`grid` is the shape of the labels, which may tell the spatial axes from the channels.

    `fill` is whether the net is to fill in missing values: where there are any, or `always`.
    """
    data, batch, found = parts.prepared, sample_batch(parts.prepared), []
    for name, shape in sources.input_shapes(data).items():
        x, mask, columns = (
            of_input(item, name) for item in (batch.x, batch.mask, data.feature_names)
        )
        x = np.asarray(x, np.float64).reshape(len(x), *(x.shape[1:] or (1,)))
        if len(shape) < 2:
            shape, last = _unflattened(x, grid, named=len(columns or ()) > 1), False
        else:
            shape, last = _with_channels(shape, grid)
        gaps = missing.survey(parts, name, columns, shape, last, always) if fill else None
        steps, heavy = None, []
        if mask is not None and x.ndim == 3:
            steps, x = float(mask.sum(axis=1).mean()), x.transpose(0, 2, 1)[mask]
        if x.ndim == 2 and (steps is not None or len(shape) == 1):
            x = gaps.filled(x) if gaps else x
            heavy = np.flatnonzero(has_heavy_tails(x)).tolist()
        sparse = len(shape) > 1 and steps is None and bool((x == 0).mean() > 0.4)
        found.append(InputProfile(name, shape, last, sparse, heavy, steps, gaps))
    return found


def has_heavy_tails(rows: Buffer) -> Buffer:
    if not len(rows):
        return np.zeros(rows.shape[1], bool)
    low, high = np.quantile(rows, [0.25, 0.75], axis=0)
    heavy: Buffer = (high > low) & (rows.std(axis=0) > _HEAVY * (high - low))
    return heavy


def of_input(values: Any, name: str) -> Any:
    """A data set holds by name only what it has several of."""
    return values.get(name) if isinstance(values, dict) else values


def _is_grouped(data: Dataset) -> bool:
    """Whether each of its inputs is a collection, or the single numbers."""
    names = data.feature_names
    if not isinstance(names, dict):
        return [names] == list(data.collections.values())
    return {key: own for key, own in names.items() if key != SCALARS} == _collections(data)


def _collections(data: Dataset) -> dict[str, list[str]]:
    """A lone column keeps its own name, which an export then shows."""
    return {
        texts[0] if len(texts) == 1 and texts[0].isidentifier() else name: texts
        for name, texts in data.collections.items()
    }


def _even_collections(data: Dataset) -> dict[str, list[str]]:
    """Arrays with a four-vector, as Parquet gives them where all events have two leptons.

    Each of the data's inputs is one column.
    """
    alike: dict[tuple[str, SampleShape], list[str]] = {}
    for key, shape in sources.input_shapes(data).items():
        texts = of_input(data.feature_names, key)
        if len(shape) == len(texts) == 1 and shape != (1,):
            alike.setdefault((re.split(r"[._]", texts[0])[0], shape), []).extend(texts)
    return {
        name: texts
        for (name, _), texts in alike.items()
        if len(four_vectors.of_objects(texts) or ()) > 1
    }


def _groups(
    section: DataSection, names: Sequence[str], old_names: bool
) -> tuple[dict[str, list[str]], list[str]]:
    """The columns of each input, and the inputs that are collections stored as arrays."""
    each = {str(number): [name] for number, name in enumerate(names)}
    apart = sources.loaded(replace(section, features=each, shapes=None))
    masks, shapes = sample_batch(apart).mask, sources.input_shapes(apart)
    even = {} if old_names or section.shapes else _even_collections(apart)
    collections = {} if old_names else even | _collections(apart)
    collection_of = {text: name for name, texts in collections.items() for text in texts}
    alike: dict[Hashable, list[str]] = {}
    for (key, shape), name in zip(shapes.items(), names, strict=True):
        mark: Hashable = shape if len(shape) > 1 else key
        if collection := collection_of.get(of_input(apart.feature_names, key)[0]):
            mark = (collection,)
        elif None in shape:
            mark = of_input(masks, key).sum(axis=1).tobytes()
        elif shape in ((), (len(of_input(apart.feature_names, key)),)):
            mark = SCALARS
        alike.setdefault(mark, []).append(name)
    groups: dict[str, list[str]] = {}
    for mark, members in alike.items():
        common = os.path.commonprefix(members)  # noqa: RUF071 (these are no paths)
        name = SCALARS if mark == SCALARS else common if len(common) > 2 else members[0]
        name = next((own for own in collections if mark == (own,)), name)
        name = re.sub(r"\W+", "_", name).strip("_") or "array"
        while name in groups:
            name += "_"
        groups[name] = members
    return groups, [name for name, members in groups.items() if members in even.values()]


def _with_channels(shape: SampleShape, grid: SampleShape | None) -> tuple[SampleShape, bool]:
    """The shape with a channel axis, and whether that is the last."""
    first, last = shape[0], shape[-1]
    if first is None or last is None or first == 1:
        return shape, False
    if grid is not None and len(grid) > 1 and grid in (shape[1:], shape[:-1]):
        return shape, grid != shape[1:]
    if grid == (1, *shape) or (grid == shape and min(first, last) >= SHORTEST_AXIS):
        return (1, *shape), False
    elongated = len(shape) == 2 and max(first, last) >= SHORTEST_AXIS * min(first, last)
    small_square = len(shape) == 2 and first == last
    if len(shape) > 3 or elongated or (min(first, last) < SHORTEST_AXIS and not small_square):
        return shape, last < first
    return (1, *shape), False


def _unflattened(rows: Buffer, grid: SampleShape | None, named: bool) -> SampleShape:
    """Flat rows are a square image, a cube or a signal if neighbours there go together."""
    size = rows.shape[1]
    if size < _SHORTEST_SIGNAL:
        return (size,)
    if grid == (size,):
        return (1, size)
    centred = np.ma.filled(np.ma.masked_invalid(rows).anom(axis=0), 0)
    scaled = centred / np.maximum(centred.std(axis=0), np.finfo(float).tiny)

    def correlation(lag: int) -> float:
        return float((scaled[:, lag:] * scaled[:, :-lag]).mean())

    noise = 0.01 + 4 / math.sqrt(scaled.size)
    for axes in (2, 3):
        side = round(size ** (1 / axes))
        # Along a line the correlation falls, and in a grid it is back after each row or plane.
        lags = [side**axis for axis in range(1, axes)]
        if side**axes == size and all(
            min(correlation(1), correlation(lag)) > correlation(lag // 2) + noise for lag in lags
        ):
            return (1, *[side] * axes)
    ordered = correlation(1) > abs(correlation(size // 3)) + noise
    return (1, size) if not named and (ordered or size > _LONGEST_ROW) else (size,)
