"""The sizes of the default net for a flat table, and how it is trained.

The net is `RobustScale`, `NumberEmbedding` and a few dense layers. An L1 penalty of the size of the
gradients' noise keeps the embedding to the columns and thresholds that the data supports, which is
what lets boosted trees beat plain dense nets on tables.
"""

import math
from dataclasses import dataclass

import numpy as np

from lamella.core.dtypes import Buffer

#: Fewer samples say too little about thresholds, and get plain dense layers.
FEWEST_SAMPLES = 150

LEARNING_RATE, BETAS = 0.015, (0.9, 0.99)
#: The share of the steps over which the rate rises.
RISE = 0.1
# The embedding learns slowly, or its penalty would drop columns that matter only in pairs
# before the dense layers had found them.
_EMBEDDING_LR_FACTOR = 0.4

# The settings below are those for this many samples, and follow powers of their number.
_USUAL = 3000
_STEPS, _PENALTY, _DECAY = 1000, 0.45, 0.8
# Among more columns than this, some fit the noise so well that they need a higher penalty.
_MANY_COLUMNS, _MOST_FOR_WIDTH = 64, 1.7
_FEWEST_EPOCHS, _MOST_EPOCHS = 4, 60
# Up to so many samples: the dense layers, and the dropout after each.
_BODIES = (
    (1000, (128, 128), 0.2),
    (10_000, (96, 96, 96), 0.1),
    (200_000, (128, 128, 128), 0.0),
    (math.inf, (256, 256, 256), 0.0),
)
# Each step goes over the whole embedding, and the first dense layer reads all of its results.
_MOST_RISES, _MOST_EMBEDDED = 2**16, 1024


@dataclass(frozen=True)
class TableRecipe:
    features: int
    bins: int
    hidden: tuple[int, ...]
    dropout: float
    batch_size: int
    epochs: int
    weight_decay: float
    #: On the embedding.
    l1: float

    @property
    def embedding_settings(self) -> dict[str, float]:
        """For the optimizer's `configure`."""
        return {"lr_factor": _EMBEDDING_LR_FACTOR, "l1": self.l1, "weight_decay": 0}


def table_recipe(
    samples: int,
    columns: int,
    weights: Buffer | None = None,
    classes: Buffer | None = None,
    outputs: int = 1,
) -> TableRecipe:
    """`classes` numbers each sample's class, if there are any. The loss averages over `outputs`."""
    weights = np.ones(samples) if weights is None else np.abs(weights, dtype=float)
    shares = weights / weights.sum()
    # Uneven weights leave as much noise as fewer samples would.
    effective = 1 / float((shares**2).sum())
    noise = _gradient_noise(shares, classes) / math.sqrt(outputs)
    for_width = float(np.clip((columns / _MANY_COLUMNS) ** (1 / 3), 1, _MOST_FOR_WIDTH))
    batch_size = 2 ** int(np.clip(round(math.log2(2 * math.sqrt(samples))), 4, 9))
    steps = _STEPS * (samples / _USUAL) ** 0.5
    features = int(np.clip(_MOST_EMBEDDED // columns, 1, 4))
    bins = min(256 if samples > 10_000 else 128, samples // 4, _MOST_RISES // (columns * features))
    _, hidden, dropout = next(row for row in _BODIES if effective < row[0])
    return TableRecipe(
        features=features,
        bins=max(bins, 8),
        hidden=hidden,
        dropout=dropout,
        batch_size=batch_size,
        epochs=int(np.clip(round(steps * batch_size / samples), _FEWEST_EPOCHS, _MOST_EPOCHS)),
        weight_decay=_rounded(_DECAY * min(_USUAL / effective, 4) ** 0.5),
        l1=_rounded(_PENALTY * noise * for_width),
    )


def _gradient_noise(shares: Buffer, classes: Buffer | None) -> float:
    """Of the loss of a net that knows nothing. It is 1 / sqrt(samples) if all is even."""
    squares = shares**2
    if classes is not None:
        common = np.bincount(classes, shares)
        squared_errors = 1 - 2 * common + (common**2).sum()
        return math.sqrt(min(2 * (squares * squared_errors[classes]).sum(), squares.sum()))
    return math.sqrt(squares.sum())


def _rounded(value: float) -> float:
    return float(f"{value:.2g}")
