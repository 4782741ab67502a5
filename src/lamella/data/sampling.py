"""Choosing rows: splits, folds and balanced classes. Without classes, `labels` is None."""

import numpy as np

from lamella.core import checks, random
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError


def generator(seed: int | None) -> np.random.Generator:
    if seed is None:
        return random.next_generator()
    return np.random.default_rng(checks.integer("seed", seed, 0))


def split(count: int, first: int, labels: Buffer | None, seed: int | None) -> Buffer:
    """Marks `first` of `count` rows, with each class within one sample of its share."""
    marked = np.empty(count, bool)
    marked[_shuffled(count, labels, seed)] = np.diff(
        (np.arange(count + 1) * first + count // 2) // count
    )
    return marked


def folds(count: int, number: int, labels: Buffer | None, seed: int | None) -> Buffer:
    """The fold of each row."""
    fold = np.empty(count, np.int32)
    fold[_shuffled(count, labels, seed)] = np.arange(count) % number
    return fold


def rarest(labels: Buffer | None, edges: Buffer) -> Buffer | None:
    """Of the rows between each two edges, the label that is the rarest overall, by its rank."""
    if labels is None:
        return None
    _, classes, counts = np.unique(labels, return_inverse=True, return_counts=True)
    ranks = np.argsort(np.argsort(counts, kind="stable"))
    return np.minimum.reduceat(ranks[classes], edges[:-1])


def resampled(labels: Buffer, repeat: bool, seed: int | None) -> Buffer:
    """Rows in ascending order, as many of each class as the largest has, or else the smallest."""
    counts = np.unique(labels, return_counts=True)[1]
    members = np.split(_shuffled(len(labels), labels, seed), np.cumsum(counts)[:-1])
    wanted = counts.max() if repeat else counts.min()
    return np.sort(np.concatenate([np.resize(rows, wanted) for rows in members]))


def balancing_weights(labels: Buffer, weights: Buffer | None) -> Buffer:
    """Weights with the same sum in each class, and the same total as before."""
    values, classes = np.unique(labels, return_inverse=True)
    weights = np.ones(len(labels)) if weights is None else weights
    sums = np.bincount(classes, weights)
    if not (sums > 0).all():
        worst = np.argmin(sums)
        raise ArgumentError(
            f"cannot balance the classes: the weights of label {values[worst]} sum to "
            f"{sums[worst]:g}, and must sum to more than 0"
        )
    balanced: Buffer = weights * (sums.mean() / sums)[classes]
    return balanced


def _shuffled(count: int, labels: Buffer | None, seed: int | None) -> Buffer:
    """All rows, class by class, in random order within each."""
    rows = generator(seed).permutation(count)
    return rows if labels is None else rows[np.argsort(labels[rows], kind="stable")]
