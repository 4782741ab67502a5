"""Which values of an input are missing, the layer that fills them in, and that in words."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from lamella import nn
from lamella.cli.config import Table
from lamella.cli.sources import Splits
from lamella.core.dtypes import Buffer
from lamella.core.notices import abridged
from lamella.data import Dataset
from lamella.data.columns import SampleShape
from lamella.data.fields import rough_size
from lamella.nn.interface import checked_batch

_NUMBERS_IN_A_BATCH = 2**18
_NAMES_SHOWN, _KINDS_SHOWN = 12, 6


@dataclass(frozen=True)
class Gaps:
    """Of one input that has missing values."""

    fitted: nn.Impute
    in_words: str

    @property
    def settings(self) -> Table:
        """Of the net's Impute layer, which finds the same markers again in the same data."""
        return {"flags": list(self.fitted.found()) or False}

    def filled(self, x: Buffer) -> Buffer:
        """For statistics. The features are on axis 1."""
        return np.asarray(self.fitted(x))


def survey(
    parts: Splits,
    name: str,
    columns: Sequence[str] | None,
    shape: SampleShape,
    last: bool,
    always: bool,
) -> Gaps | None:
    """Of the input `name` as the net takes it: in this shape, with its channels `last` or first.

    All of the data is read, since a single NaN would stop the run. With `always`, an input
    with no missing values gets its layer too.
    """
    read = partial(_batches, name=name, shape=shape, last=last)
    if not any(batch.mask is None or batch.mask.any() for batch in read(parts.prepared)):
        return None
    fitted = nn.Impute(flags=False, name=name).fit_batches(partial(read, parts.prepared))
    if fitted.found():
        return Gaps(fitted, _in_words(fitted, name, columns or ()))
    if always:
        return Gaps(
            fitted, f"Input {name!r} has no missing values to learn from, but may get some."
        )
    # Balancing, cropping and weights of zero keep some training data from the fit.
    others = (data for data in (parts.validation, parts.test, parts.training) if data is not None)
    if any(np.isnan(batch.x).any() for data in others for batch in read(data)):
        return Gaps(fitted, f"Input {name!r} has missing values, but none that it is trained on.")
    return None


def _batches(data: Dataset, name: str, shape: SampleShape, last: bool) -> Iterator[Any]:
    for batch in data.batches(max(_NUMBERS_IN_A_BATCH // rough_size(data.shapes), 1)):
        x: Any = batch.x[name] if isinstance(batch.x, dict) else batch.x
        mask = batch.mask.get(name) if isinstance(batch.mask, dict) else batch.mask
        x = x if None in shape else x.reshape(len(x), *shape)
        yield checked_batch(np.moveaxis(x, -1, 1) if last else x, batch.weights, mask)


def _in_words(fitted: nn.Impute, name: str, columns: Sequence[str]) -> str:
    count = len(fitted.chosen)
    if len(columns) != count:
        whole = columns[0] if len(columns) == 1 else name
        columns = [whole] if count == 1 else [f"{whole}[{index}]" for index in range(count)]
    kinds: dict[str, list[str]] = {}
    for column, values in fitted.found().items():
        words = ("NaN or empty cells" if math.isnan(x) else f"{x:.7g}" for x in values)
        kinds.setdefault(" and ".join(words), []).append(repr(columns[column]))
    places = (f"{kind} in {abridged(names, _NAMES_SHOWN)}" for kind, names in kinds.items())
    return f"Taken for missing: {abridged(places, _KINDS_SHOWN, '; ')}."
