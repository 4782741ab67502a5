"""An input of a data set, of which each rank reads only its own part."""

import math
from typing import Any

import numpy as np

from lamella import nn
from lamella.core.dtypes import DType, Shape
from lamella.data.columns import Column


class BoxReader:
    """It is sliced as an HDF5 data set is, and has the channel axis that files omit."""

    #: With `shape` and `dtype`, this is how `on_disk` knows it.
    chunks = None

    def __init__(self, values: Any, wanted: nn.Input | None) -> None:
        self._values, self._added = values, None
        if wanted is not None and wanted.shape[0] == 1 and len(values.shape) == len(wanted.shape):
            self._added = len(values.shape) if wanted.channels_last else 1

    @property
    def shape(self) -> Shape:
        stored: Shape = self._values.shape
        at = self._added
        return stored if at is None else (*stored[:at], 1, *stored[at:])

    @property
    def dtype(self) -> DType:
        dtype: DType = self._values.dtype
        return dtype

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def __len__(self) -> int:
        return len(self._values)

    def __getitem__(self, key: tuple[slice, ...]) -> Any:
        rows, *box = (item for axis, item in enumerate(key) if axis != self._added)
        part: Any
        if isinstance(self._values, Column):
            part = self._values.read(np.arange(rows.start, rows.stop), tuple(box))
        else:
            part = self._values[rows, *box]
        if self._added is None:
            return part
        return np.expand_dims(part, self._added)[(slice(None),) * self._added + (key[self._added],)]
