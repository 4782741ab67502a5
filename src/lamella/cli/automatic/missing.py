"""Which values of the inputs are missing, the layer that fills them in, and that in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lamella import nn
from lamella.cli import sources
from lamella.cli.config import Table
from lamella.core.dtypes import Buffer
from lamella.core.notices import abridged
from lamella.data import Dataset
from lamella.data.fields import rough_size
from lamella.nn.interface import checked_batch

_NUMBERS_IN_A_BATCH = 2**18
_NAMES_SHOWN, _KINDS_SHOWN = 12, 6


@dataclass(frozen=True)
class Gaps:
    """Of one input that has missing values."""

    fitted: nn.Impute
    #: What stands for a missing value in the training data, by column.
    found: dict[int, list[float]]

    @property
    def layer(self) -> Table:
        """Fitted to the same data, it finds the same markers again."""
        return {"type": "Impute", "flags": list(self.found) or False}

    @property
    def marked(self) -> list[int]:
        """The columns in which a number stands for a missing value."""
        return [column for column, values in self.found.items() if not math.isnan(values[0])]

    def filled(self, x: Buffer) -> Buffer:
        """For statistics. The features are on axis 1."""
        return self.fitted(x).numpy()

    def in_words(self, name: str, columns: Sequence[str] | None) -> list[str]:
        if not self.found:
            return [f"Only held-out samples have missing values in {name!r}; they get the median."]
        count = len(self.fitted.chosen)
        if len(columns or ()) != count:
            columns = [name] if count == 1 else [f"{name}[{index}]" for index in range(count)]
        assert columns is not None
        kinds: dict[str, list[str]] = {}
        for column, values in self.found.items():
            words = ("NaN or empty" if math.isnan(x) else f"{x:.7g}" for x in values)
            kinds.setdefault(" and ".join(words), []).append(repr(columns[column]))
        places = (f"{kind} in {abridged(names, _NAMES_SHOWN)}" for kind, names in kinds.items())
        return [f"Taken for missing: {abridged(places, _KINDS_SHOWN, '; ')}."]


def survey(parts: sources.Splits, name: str, shape: Sequence[Any], last: bool) -> Gaps | None:
    """Of the input `name`, as the net takes it: in this shape, with its channels `last` or first.

    All of the data is read, since a single NaN would stop the run.
    """
    arrays = partial(_batches, name=name, shape=shape, last=last)
    if not any(each.mask is None or each.mask.any() for each in arrays(parts.prepared)):
        return None
    fitted = nn.Impute(flags=False, name=name).fit_batches(partial(arrays, parts.prepared))
    found = fitted.found()
    # Balancing and cropping leave parts of the training data out, which are evaluated all the same.
    others = [parts.validation, parts.test, parts.training]
    batches = (batch for data in others if data is not None for batch in arrays(data))
    return Gaps(fitted, found) if found or any(np.isnan(b.x).any() for b in batches) else None


def _batches(data: Dataset, name: str, shape: Sequence[Any], last: bool) -> Iterator[Any]:
    for batch in data.batches(max(_NUMBERS_IN_A_BATCH // rough_size(data.shapes), 1)):
        x, mask = (each.get(name) if isinstance(each, dict) else each for each in (batch.x, batch.mask))
        x = x if None in shape else x.reshape(len(x), *shape)
        yield checked_batch(np.moveaxis(x, -1, 1) if last else x, batch.weights, mask)
