"""Whether the order along an axis means something, as in a waveform, or nothing, as among jets."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from lamella.cli.automatic.evidence import is_significant
from lamella.core.dtypes import Buffer

#: Values that are sorted by chance, one time in so many, do not count as sorted.
_CHANCE = 1e-6
_LAGS, _MOST_FEATURES = (1, 2, 4), 16
#: Of long sequences, fewer samples are tested.
_MOST_CELLS, _FEWEST_SAMPLES = 2**20, 100
_OF_SEQUENCES = re.compile(r"waveforms?|wf|(time)?series|sequence|(light)?curve|trajectory")
_OF_OBJECTS = re.compile(r"pt|pdg(id)?|btag\w*")


class Verdict(NamedTuple):
    ordered: bool
    #: The end of a sentence that begins with "because".
    reason: str


def by_name(names: Sequence[str]) -> Verdict | None:
    """If the name of a feature tells."""
    for ordered, pattern in ((True, _OF_SEQUENCES), (False, _OF_OBJECTS)):
        for name in names:
            if any(map(pattern.fullmatch, _words(name))):
                return Verdict(ordered, f"of the name {name!r}")
    return None


def by_values(x: Buffer, mask: Buffer, names: Sequence[str], labels: Buffer | None) -> Verdict:
    """x is (samples, features, steps), with its real steps first. `labels` is (samples, any)."""
    falling, rising = sorted_features(x, mask), sorted_features(-x, mask)
    if falling and not rising and x.shape[1] > 1:
        return Verdict(False, f"it is merely sorted by {names[falling[0]]!r}")
    # A sort by one feature among several can be done again, so only the others tell.
    others = [n for n in range(x.shape[1]) if n not in falling + rising]
    if not others and rising and not falling:
        return Verdict(True, f"{names[rising[0]]!r} rises along it, as a time does")
    if others and _depends_on_order(x[:, others[:_MOST_FEATURES]], mask, labels):
        return Verdict(True, "its values depend on their positions or on their neighbours")
    if keys := falling + rising:
        return Verdict(False, f"it is merely sorted by {names[keys[0]]!r}")
    return Verdict(False, "a shuffle of its objects changes nothing that was measured")


def sorted_features(x: Buffer, mask: Buffer) -> list[int]:
    """Those that never rise along the steps, and fall too often for that to be chance."""
    changes = np.where(mask[:, None, 1:], np.diff(x, axis=2), 0)
    falls, rises = (changes < 0).sum((0, 2)), (changes > 0).sum((0, 2))
    return np.flatnonzero((rises == 0) & (falls > -np.log2(_CHANCE))).tolist()


def _words(name: str) -> list[str]:
    return re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).lower())


def _depends_on_order(x: Buffer, mask: Buffer, labels: Buffer | None) -> bool:
    """Tests statistics whose mean is zero if every order of a sample's steps is as likely."""
    long = np.flatnonzero(mask.sum(1) > 1)[: max(_MOST_CELLS // x[0].size, _FEWEST_SAMPLES)]
    if not long.size:
        return False
    statistics = np.hstack(list(_statistics(_scores(x[long], mask[long]), mask[long])))
    return is_significant(statistics, None if labels is None else labels[long])


def _scores(x: Buffer, mask: Buffer) -> Buffer:
    """Each feature's ranks, which no outlier disturbs, and its magnitudes, in which peaks show."""
    cells = x.transpose(1, 0, 2)[:, mask]
    pairs = zip(np.sort(cells), cells, strict=True)
    ranks = np.array([np.searchsorted(known, own) for known, own in pairs]) / cells.shape[1]
    centred = cells - np.median(cells, axis=1, keepdims=True)
    scaled = np.clip(centred / np.maximum(centred.std(1, keepdims=True), 1e-300), -10, 10)
    scores = np.zeros((len(x), 3 * x.shape[1], x.shape[2]))
    scores.transpose(1, 0, 2)[:, mask] = np.vstack([ranks, scaled, scaled**2])
    scores -= scores.sum(2, keepdims=True) / mask.sum(1)[:, None, None] * mask[:, None]
    return scores


def _statistics(x: Buffer, mask: Buffer) -> Iterator[Buffer]:
    """Each is (samples, features). x has a mean of zero in each sample, and zeros as padding."""
    count = mask.sum(1, keepdims=True)
    position = (np.arange(mask.shape[1]) + 0.5) / count
    for profile in (position, (position - 0.5) ** 2):
        yield (x * profile[:, None]).sum(2) / np.sqrt(count)
    # The mean product of two steps that are drawn from a sample.
    chance = -(x**2).sum(2) / (count * (count - 1))
    for lag in _LAGS:
        products = (x[:, :, lag:] * x[:, :, :-lag]).sum(2)
        yield (products - chance * np.maximum(count - lag, 0)) / np.sqrt(count)
