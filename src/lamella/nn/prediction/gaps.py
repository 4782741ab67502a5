"""Telling of missing values that a model fills in although it has never met them."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from lamella.core.notices import abridged, log_notice
from lamella.nn.runnable import Runnable

_NAMES_SHOWN = 12


class NewGaps:
    """Names each such column once, however many batches `check` gets."""

    def __init__(self, model: Runnable) -> None:
        self._model = model
        self._told: set[str] = set()

    def check(self, x: Any) -> None:
        """`x` is as for `predict`, with its columns in the model's order."""
        if new := [name for name in self._columns(x) if name not in self._told]:
            self._told.update(new)
            log_notice(
                f"values are missing in {abridged(map(repr, new), _NAMES_SHOWN)}, but none were in "
                "training; the model takes them for the median, so check these samples' results"
            )

    def _columns(self, x: Any) -> Iterator[str]:
        if not self._model.built:
            return
        graph = self._model.graph
        for key, given in zip(graph.input_names, graph.inputs, strict=True):
            values = x.get(key) if isinstance(x, Mapping) else x
            for call in graph.calls:
                layer: Any = call.layer
                if not (getattr(layer, "takes_missing", False) and given in call.parents):
                    continue
                if values is None or not (gaps := np.isnan(values)).any():
                    continue
                at = np.nonzero(gaps)[-1 if given.channels_last else min(1, gaps.ndim - 1)]
                names = (self._model.feature_names or {}).get(key, ())
                new = set(np.flatnonzero(layer.chosen)) & set(np.unique(at)) - set(layer.found())
                for index in sorted(new):
                    yield names[index] if len(names) == len(layer.chosen) else f"{key}[{index}]"
