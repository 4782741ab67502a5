"""A digest of a data set's content that is quick however large the data is."""

import hashlib
import math
from collections.abc import Mapping

import numpy as np

from lamella.data.fields import Field, Key, lengths_of
from lamella.data.ragged import cells

_MOST_CELLS_READ_IN_FULL = 2**24
_ROWS_OTHERWISE = 32
_CELLS_AT_ONCE = 2**19


def fingerprint(description: str, fields: Mapping[Key, Field]) -> str:
    digest = hashlib.sha256(description.encode())
    for field in fields.values():
        count = len(field)
        size = math.prod(extent or 1 for extent in field.shape[1:])
        if (lengths := lengths_of(field)) is not None:
            digest.update(lengths.astype(np.int64).tobytes())
            size *= max(math.ceil(lengths.sum() / max(count, 1)), 1)
        step = max(_CELLS_AT_ONCE // size, 1)
        if size == 1 or count * size <= _MOST_CELLS_READ_IN_FULL:
            spans = [slice(start, start + step) for start in range(0, count, step)]
        else:
            rows = np.linspace(0, count - 1, min(count, _ROWS_OTHERWISE), dtype=np.int64)
            spans = [slice(row, row + 1) for row in rows]
        for span in spans:
            digest.update(cells(field[span]).tobytes())
    return digest.hexdigest()[:32]
