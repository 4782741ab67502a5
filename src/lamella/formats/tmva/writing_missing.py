"""Impute, as dense layers with ReLUs."""

import math

import numpy as np

from lamella import nn
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva.net import Net
from lamella.formats.tmva.vocabulary import ACTIVATIONS

_RELU = list(ACTIVATIONS.values()).index(nn.ReLU)
_NARROWEST = 1e-20


def write_impute(net: Net, layer: nn.Impute) -> None:
    """Each step is exact in float32, so that a marker of 1e20 leaves no rounding error behind."""
    if net.order.ndim != 1:
        raise UnsupportedError("TMVA has it only for flat input")
    if layer.fitted and any(math.isnan(values[-1]) for values in layer.found().values()):
        raise UnsupportedError("the Reader scores no row with NaN; train with -999 in its place")
    margins = layer.margins.numpy()
    used = margins >= 0
    markers = layer.values.numpy()[used].astype(FLOAT32).astype(float)
    count, marks = len(margins), len(markers)
    own = np.eye(count)[np.nonzero(used)[0]]  # (marks, count): each marker's column.
    # A value passes through the ReLUs as its positive and its negative part.
    parts, kept = np.vstack([np.eye(count), -np.eye(count)]), np.eye(2 * count)
    unbiased, apart = np.zeros(2 * count), np.zeros((marks, 2 * count))

    def rectified(weight: Buffer, bias: Buffer | None) -> None:
        net.dense(weight, bias)
        net.activate(_RELU)

    # The distances above and below each marker; then 1 at the marker, and 0 beyond its margin.
    rectified(np.vstack([parts, own, -own]), np.concatenate([unbiased, -markers, markers]))
    steep = -np.diag(1 / np.maximum(margins[used], _NARROWEST))
    hits = np.block([[kept, apart.T, apart.T], [apart, steep, steep]])
    rectified(hits, np.append(unbiased, np.ones(marks)))
    removed = -np.vstack([own.T, own.T]) * abs(markers)
    rectified(np.block([[kept, removed], [apart, np.eye(marks)]]), None)
    filled = np.hstack([parts.T, own.T * layer.medians.numpy()[:, None]])
    flags = np.hstack([np.zeros((count, 2 * count)), own.T])[layer.flagged]
    net.dense(np.vstack([filled, flags]), None)
