"""The loss and the metrics, summed over the batches of one pass."""

import math
from collections.abc import Callable, Sequence

import numpy as np

from lamella.core.dtypes import FLOAT64, Buffer
from lamella.primitives.loss import BINARY_CROSS_ENTROPY, CROSS_ENTROPY
from lamella.train.stepper import Batch, Stepper

# Whether each element of the targets was predicted, by the name of the loss.
_HITS: dict[str | None, Callable[[Buffer, Buffer], Buffer]] = {
    CROSS_ENTROPY: lambda logits, labels: logits.argmax(axis=1) == labels,
    BINARY_CROSS_ENTROPY: lambda logits, targets: (logits > 0) == (targets > 0.5),
}


class Tally:
    """The loss is sum(w * l) / count, and each metric is sum(w * m) / sum(w)."""

    def __init__(self, stepper: Stepper) -> None:
        names = stepper.model.graph.output_names
        self._classifiers = [
            ("accuracy" if len(names) == 1 else f"{name}_accuracy", slot, _HITS[objective.kind])
            for slot, (name, objective) in enumerate(zip(names, stepper.objectives, strict=True))
            if objective.kind in _HITS
        ]
        self.needs_outputs = bool(self._classifiers)
        self._sums = {name: 0.0 for name, _, _ in self._classifiers}
        self._loss = self._weight = 0.0
        self._count = 0

    def add(self, batch: Batch, loss: float, outputs: Sequence[Buffer]) -> None:
        count, weights = len(batch), batch.weights
        self._count += count
        self._loss += loss * count
        self._weight += count if weights is None else float(weights.sum(dtype=FLOAT64))
        for name, slot, find_hits in self._classifiers:
            hits = find_hits(outputs[slot], batch.targets[slot])
            if weights is None:
                self._sums[name] += int(np.count_nonzero(hits)) * count / hits.size
            else:
                self._sums[name] += float((hits.reshape(count, -1).mean(axis=1) * weights).sum())

    @property
    def loss(self) -> float:
        return self._loss / self._count

    def results(self) -> dict[str, float]:
        """A metric is NaN if the weights sum to zero."""
        weight = self._weight or math.nan
        return {"loss": self.loss} | {name: total / weight for name, total in self._sums.items()}
