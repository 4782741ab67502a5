"""What `fit` returns, and its records as text."""

import json
import math
from typing import Any, SupportsIndex

from lamella.core.errors import IndexingError
from lamella.core.spelling import suggest
from lamella.train.report.learning import for_notebook

#: One epoch's number and metrics, all of which are floats but for a confusion matrix.
Record = dict[str, Any]


class History(list[Record]):
    """One dict per epoch. `history["loss"]` gives that metric for every epoch."""

    def __getitem__(self, key: SupportsIndex | slice | str) -> Any:
        if not isinstance(key, str):
            return super().__getitem__(key)
        if self and not any(key in record for record in self):
            raise IndexingError(f"the history has no {key!r}; {suggest(key, self[0])}")
        return [record.get(key, math.nan) for record in self]  # A callback may skip epochs.

    def __contains__(self, item: object) -> bool:
        if isinstance(item, str):
            return any(item in record for record in self)
        return super().__contains__(item)

    def _repr_html_(self) -> str:
        return for_notebook(self)


def as_json(record: Record) -> str:
    """One line, with null for NaN and the infinities, which JSON does not have."""
    return json.dumps(json.loads(json.dumps(record), parse_constant=lambda _: None))
