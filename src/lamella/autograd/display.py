"""A Variable's values as text, where showing them has no effect."""

import numpy as np

from lamella.core.array import Array
from lamella.core.recording import active_recorder

#: Of an array with more elements, only the ends of each axis are shown.
_MOST_SHOWN = 200


def values_as_text(data: Array, prefix: str) -> str | None:
    """None if reading would allocate them, or end a trace, or if other ranks hold them.

    Lines after the first are indented to follow `prefix`.
    """
    storage = data.storage
    pending = active_recorder.get() is not None or storage.pending is not None
    if pending or storage.evicted or not storage.allocated:
        return None
    ends = 3 if data.ndim < 3 else 2 if data.ndim == 3 else 1
    return np.array2string(
        data.read(),
        precision=4,
        separator=", ",
        prefix=prefix,
        threshold=_MOST_SHOWN,
        edgeitems=ends,
    )
