"""Inputs that are collections of objects: which they are, their net, and how it is trained."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.cli.automatic import momenta, ordering
from lamella.cli.automatic.evidence import label_columns
from lamella.cli.automatic.inputs import InputProfile, of_input, sample_batch
from lamella.cli.automatic.momenta import Momenta
from lamella.cli.automatic.ordering import Verdict
from lamella.cli.config import Table, check_keys
from lamella.cli.sources import input_shapes
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.data import Dataset, Samples
from lamella.data.fields import lengths_of
from lamella.data.four_vectors import FourVector

KEEP, IGNORE = "keep", "ignore"

#: Collections interact in pairs up to this mean number of objects in all, and this greatest.
_MOST_PAIRED, _LONGEST_PAIRED = 50, 200
#: The work of training on an event, and on each object, pair and pooled object in it. The unit is
#: about a microsecond of one core.
_EVENT, _OBJECT, _PAIR, _POOLED = 25, 3.0, 0.55, 1.5
#: That of attention from one object to another.
_ATTENDED = 0.03
#: The most work for a run, unless `_FEWEST_EPOCHS` take more, and for one batch.
_BUDGET, _BATCH_WORK = 130e6, 25_000
_FEWEST_EPOCHS, _EPOCHS, _MOST_EPOCHS = 3, 20, 60
_FEWEST_UPDATES, _UPDATES = 1000, 4000
#: The highest learning rate, at a batch size of 64.
_RATE = 0.003
#: From so many samples on, the net is twice as wide.
_MANY = 1_000_000


@dataclass(frozen=True)
class Events:
    """The inputs that go into one `event_net`, and what is known of them."""

    profiles: list[InputProfile]
    #: The number of objects in some of the samples, for each collection.
    sizes: dict[str, Buffer]
    momenta: dict[str, Momenta]
    #: The collections that are too large for pairs.
    pooled: list[str]
    samples: int
    #: Whether each object has a label.
    per_object: bool

    @property
    def four_vectors(self) -> list[FourVector]:
        return [vector for each in self.momenta.values() for vector in each.vectors]

    @property
    def azimuth(self) -> bool:
        """With no pairs, phi itself is all that relates a collection to the others."""
        apart = any(self.momenta[name].vectors for name in self.pooled)
        shown = any(each.azimuth for each in self.momenta.values())
        return shown or (apart and len(self.four_vectors) > 1)

    @property
    def settings(self) -> Table:
        """Those of `event_net`."""
        factor = 2 if self.samples >= _MANY else 1
        settings: Table = {"width": 32 * factor, "pair_width": 16 * factor, "depth": 1}
        settings |= {"azimuth": self.azimuth} if self.four_vectors else {}
        if self.per_object:
            return settings | ({"pair_width": 0} if self.pooled else {}) | {"per_object": True}
        return settings | ({"pooled": self.pooled} if self.pooled else {})

    def training(self, batch_size: int | None) -> tuple[Table, Table]:
        """The optimizer, and the keys of [train]. They follow from the sizes, and from no clock.

        The schedule does not follow --epochs, so that a run can be resumed with more. It repeats.
        """
        work = self._work()
        affordable = max(round(_BUDGET / (work * self.samples)), _FEWEST_EPOCHS)
        # A run of few epochs needs smaller batches, to have enough updates.
        most = self.samples * min(affordable, _EPOCHS) / _UPDATES
        size = min(math.sqrt(self.samples) / 1.5, max(most, 64), _BATCH_WORK / work)
        batch_size = batch_size or 2 ** min(max(round(math.log2(size)), 4), 8)
        updates = math.ceil(self.samples / batch_size)
        epochs = min(max(_EPOCHS, math.ceil(_FEWEST_UPDATES / updates)), _MOST_EPOCHS, affordable)
        peak = float(f"{_RATE * math.sqrt(min(batch_size, 256) / 64):.2g}")
        rate = {"type": "Cycles", "lr": peak, "steps": epochs * updates, "rise": 0.05}
        # Stopping is for when more epochs are asked for than the schedule has.
        callbacks = [
            {"type": "EarlyStopping", "patience": epochs, "min_delta": 1e-4},
            {"type": "KeepBest"},
        ]
        return (
            {"type": "AdamW", "lr": rate, "weight_decay": 0.1, "clip_norm": 1.0},
            {"epochs": epochs, "batch_size": batch_size, "callbacks": callbacks},
        )

    def in_words(self) -> list[str]:
        lines = [f"{name!r} is too large for pairs of its objects." for name in self.pooled]
        if vectors := [f"({', '.join(vector.values())})" for vector in self.four_vectors]:
            turning = " Only differences in phi count." * (not self.azimuth)
            lines.append(f"Taken for momenta: {', '.join(vectors)}.{turning}")
        return lines

    def _work(self) -> float:
        """For one sample."""
        paired: Any = sum(size for name, size in self.sizes.items() if name not in self.pooled)
        for name in self.momenta.keys() - self.sizes.keys():
            paired += max(len(self.momenta[name].vectors), 1)
        pooled = sum(self.sizes[name] for name in self.pooled)
        each = _OBJECT * paired + _PAIR * paired * (paired + 1) / 2 + _POOLED * pooled
        each += self.per_object * _ATTENDED * pooled**2
        return _EVENT + float(np.mean(each))


def always_empty(data: Dataset) -> list[str]:
    """The inputs that have no object in any sample, as after a veto."""
    return [name for name, steps in _lengths(data).items() if not steps.any()]


def found(
    profiles: Sequence[InputProfile],
    data: Dataset,
    whole: Dataset,
    order: Any,
    per_object: bool,
) -> tuple[Events | None, dict[str, str]]:
    """None if no input is a collection. Beside it, what each one or each sequence is, in words.

    `data` is what is trained on. `whole` has the shares that are held back too, whose events must
    fit into memory as well.
    """
    orders = _orders(order, [profile for profile in profiles if len(profile.space) == 1])
    if not orders:
        return None, {}
    batch = sample_batch(data)
    labels, sizes, vectors, words = label_columns(data, batch), {}, {}, {}
    for profile in (each for each in profiles if len(each.space) < 2):
        name, columns = profile.name, _columns(data, profile)
        x, missing, mask = _values(batch, profile)
        own = momenta.found(columns, x * ~missing, mask, labels, objects=bool(profile.space))
        if not profile.space:
            vectors[name] = own
        elif verdict := _verdict(orders[name], own, profile, x, mask, columns, labels):
            words[name] = _in_words(profile, verdict, mask, given=orders[name] is not None)
            if not verdict.ordered:
                sizes[name], vectors[name] = mask.sum(1), own
    if not sizes:
        return None, words
    chosen = [profile for profile in profiles if profile.name in vectors]
    lengths = _lengths(whole)
    pooled = _too_large({name: lengths.get(name, size[0]) for name, size in sizes.items()})
    return Events(chosen, sizes, vectors, pooled, len(data), per_object), words


def _lengths(data: Dataset) -> dict[str, Buffer]:
    """The number of objects in each sample, for the inputs where that varies."""
    inputs = {name: lengths_of(field) for (role, name), field in data.fields.items() if role == "x"}
    lone = next(iter(input_shapes(data)))
    return {name or lone: steps for name, steps in inputs.items() if steps is not None}


def _orders(order: Any, candidates: Sequence[InputProfile]) -> dict[str, str | None]:
    names = [profile.name for profile in candidates]
    if order is not None and not names:
        raise ArgumentError("--order is for collections and sequences, and no input is one")
    given = order if isinstance(order, Mapping) else dict.fromkeys(names, order)
    check_keys(given, names, "--order")
    for choice in filter(None, given.values()):
        checks.choice("the order", choice, (KEEP, IGNORE))
    return {name: given.get(name) for name in names}


def _verdict(
    order: str | None,
    own: Momenta,
    profile: InputProfile,
    x: Buffer,
    mask: Buffer,
    columns: Sequence[str],
    labels: Buffer | None,
) -> Verdict | None:
    """None for an array of fixed length that nothing shows to be other than a signal."""
    if order is not None:
        return Verdict(order == KEEP, "--order says so")
    named, varies = ordering.by_name(columns), None in profile.space
    if len(own.positions) > 1 and not (named and named.ordered):
        return Verdict(False, "its objects have momenta")
    columns = columns or [f"{profile.name}[{n}]" for n in range(x.shape[1])]
    if varies or (named and x.shape[1] > 1):  # One array named for pt may well be its spectrum.
        return named or ordering.by_values(x, mask, columns, labels)
    # Zeros fill up the slots of objects that are sorted by one of their features.
    filled = (x != 0).any(1)
    padded = not filled.all() and not (filled[:, 1:] > filled[:, :-1]).any()
    if padded and x.shape[1] > 1 and ordering.sorted_features(x, filled):
        verdict = ordering.by_values(x, filled, columns, labels)
        return None if verdict.ordered else verdict
    return None


def _columns(data: Dataset, profile: InputProfile) -> list[str]:
    """The name of each feature, if each has one."""
    names = list(of_input(data.feature_names, profile.name) or ())
    return names if len(names) == profile.shape[-1 if profile.channels_last else 0] else []


def _values(batch: Samples, profile: InputProfile) -> tuple[Buffer, Buffer, Buffer]:
    """(samples, features, steps) with its gaps filled, where those were, and the mask."""
    x, mask = (of_input(item, profile.name) for item in (batch.x, batch.mask))
    x = np.asarray(x, np.float64).reshape(len(x), *(n or x.shape[-1] for n in profile.shape))
    x = np.moveaxis(x, -1, 1) if profile.channels_last else x
    filled = np.atleast_3d(profile.gaps.filled(x) if profile.gaps else x)
    x = np.atleast_3d(x)
    missing = filled.astype(np.float32) != x.astype(np.float32)
    return filled, missing, np.ones(x.shape[::2], bool) if mask is None else mask


def _too_large(sizes: Mapping[str, Buffer]) -> list[str]:
    """The smallest collections are paired first."""
    paired: Any = 0
    pooled = []
    for name in sorted(sizes, key=lambda name: sizes[name].mean()):
        total = paired + sizes[name]
        if total.mean() > _MOST_PAIRED or total.max() > _LONGEST_PAIRED:
            pooled.append(name)
        else:
            paired = total
    return pooled


def _in_words(profile: InputProfile, verdict: Verdict, mask: Buffer, given: bool) -> str:
    if verdict.ordered:
        kind, other = f"{profile}. Its order counts", IGNORE
    else:
        count, other = profile.shape[-1 if profile.channels_last else 0], KEEP
        kind = (
            f"a collection of {mask.sum(1).mean():.1f} objects on average, with {count} "
            f"feature{'s' * (count != 1)}. Their order is ignored"
        )
    remedy = f"; to {other} it, give --order {profile.name}={other}" * (not given)
    return f"{kind}, because {verdict.reason}{remedy}"
