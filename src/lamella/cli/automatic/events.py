"""Inputs that are collections of objects: which they are, their net, and how it is trained."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamella.cli.automatic import ordering
from lamella.cli.automatic.inputs import InputProfile, of_input, sample_batch
from lamella.cli.automatic.ordering import Verdict
from lamella.cli.config import Table, check_keys
from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.data import Dataset, Samples, four_vectors
from lamella.data.four_vectors import FourVector

KEEP, IGNORE = "keep", "ignore"

#: Collections interact in pairs up to this mean number of objects in all, and this greatest.
_MOST_PAIRED, _LONGEST_PAIRED = 50, 200
_MOST_SINGLE_VECTORS = 8
#: The work of a training step for an event, and for each object, pair and pooled object in it.
_EVENT, _OBJECT, _PAIR, _POOLED = 20, 2.5, 0.2, 1.2
#: What a run may take of that work, unless the data is so large that `_FEWEST_EPOCHS` take more.
_BUDGET = 110e6
_FEWEST_EPOCHS, _EPOCHS, _MOST_EPOCHS, _FEWEST_UPDATES = 3, 20, 100, 1000
#: From so many samples on, the net is twice as wide.
_MANY = 1_000_000


@dataclass(frozen=True)
class Events:
    """The inputs that go into one `event_net`, and what is known of them."""

    profiles: list[InputProfile]
    #: The number of objects in some of the samples, for each collection.
    sizes: dict[str, Buffer]
    #: For each input its four-vectors, and the positions of their components.
    vectors: dict[str, list[FourVector]]
    components: dict[str, set[int]]
    #: The collections that are too large for pairs.
    pooled: list[str]
    samples: int

    @property
    def settings(self) -> Table:
        """Those of `event_net`."""
        factor = 2 if self.samples >= _MANY else 1
        sizes: Table = {"width": 32 * factor, "pair_width": 16 * factor, "depth": 1}
        return sizes | ({"pooled": self.pooled} if self.pooled else {})

    def training(self, batch_size: int | None) -> tuple[Table, Table]:
        """The optimizer, and the settings of [train]. They follow from the sizes, not a clock."""
        power = round(math.log2(math.sqrt(self.samples) / 1.5))
        batch_size = batch_size or 2 ** min(max(power, 3), 8)
        updates = math.ceil(self.samples / batch_size)
        wanted = min(max(_EPOCHS, math.ceil(_FEWEST_UPDATES / updates)), _MOST_EPOCHS)
        epochs = max(min(wanted, round(_BUDGET / (self._work() * self.samples))), _FEWEST_EPOCHS)
        rise = min(100, epochs * updates // 10)
        fall = {"type": "Cosine", "lr": 0.008, "steps": epochs * updates - rise, "final": 0.0002}
        rate = {"type": "Warmup", "steps": rise, "lr": fall}
        callbacks = [
            {"type": "EarlyStopping", "patience": max(epochs // 2, 10)},
            {"type": "KeepBest"},
        ]
        return (
            {"type": "AdamW", "lr": rate, "weight_decay": 0.05, "clip_norm": 1.0},
            {"epochs": epochs, "batch_size": batch_size, "callbacks": callbacks},
        )

    def in_words(self) -> list[str]:
        vectors = [", ".join(v.values()) for each in self.vectors.values() for v in each]
        lines = [f"Taken for momenta: ({'), ('.join(vectors)})."] * bool(vectors)
        return lines + [f"{name!r} is too large for pairs of its objects." for name in self.pooled]

    def _work(self) -> float:
        """For one sample."""
        paired = sum(size for name, size in self.sizes.items() if name not in self.pooled)
        for profile in self.profiles:
            paired += 0 if profile.space else max(len(self.vectors[profile.name]), 1)
        pooled = sum(self.sizes[name] for name in self.pooled)
        each = _OBJECT * paired + _PAIR * paired * (paired + 1) / 2 + _POOLED * pooled
        return _EVENT + float(np.mean(each))


def found(
    profiles: Sequence[InputProfile], data: Dataset, order: Any, per_object: bool
) -> tuple[Events | None, dict[str, str]]:
    """None if no input is a collection. Beside it, what each one or each sequence is, in words."""
    candidates = [profile for profile in profiles if len(profile.space) == 1]
    orders = _orders(order, candidates)
    if not candidates:
        return None, {}
    batch = sample_batch(data)
    sizes, vectors, words = {}, {}, {}
    for profile in candidates:
        name, columns = profile.name, _columns(data, profile)
        x, mask = _values(batch, profile)
        vector = _plausible(four_vectors.of_objects(columns), columns, x.transpose(0, 2, 1)[mask])
        verdict = _verdict(orders[name], vector, profile, x, mask, columns, _labels(data, batch))
        if verdict is not None:
            words[name] = _in_words(profile, verdict, mask, given=orders[name] is not None)
        if verdict is not None and not verdict.ordered:
            sizes[name], vectors[name] = mask.sum(1), [vector] if vector else []
    if not sizes:
        return None, words
    for profile in profiles:
        if not profile.space:
            columns, x = _columns(data, profile), _values(batch, profile)[0][:, :, 0]
            each = (_plausible(vector, columns, x) for vector in four_vectors.of_numbers(columns))
            vectors[profile.name] = list(filter(None, each))[:_MOST_SINGLE_VECTORS]
    own = [profile for profile in profiles if profile.name in vectors]
    components = {
        each.name: {_columns(data, each).index(n) for v in vectors[each.name] for n in v.values()}
        for each in own
    }
    pooled = [] if per_object else _too_large(sizes)
    return Events(own, sizes, vectors, components, pooled, len(data)), words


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
    vector: FourVector | None,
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
    if vector and len(vector) > 1 and not (named and named.ordered):
        return Verdict(False, "its objects have momenta")
    columns = columns or [f"{profile.name}[{n}]" for n in range(x.shape[1])]
    if varies or named:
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


def _values(batch: Samples, profile: InputProfile) -> tuple[Buffer, Buffer]:
    """(samples, features, steps) with nothing missing, and the mask."""
    x, mask = (of_input(item, profile.name) for item in (batch.x, batch.mask))
    x = np.asarray(x, np.float64).reshape(len(x), *(n or x.shape[-1] for n in profile.shape))
    x = np.moveaxis(x, -1, 1) if profile.channels_last else x
    x = np.atleast_3d(profile.gaps.filled(x) if profile.gaps else x)
    return x, np.ones(x.shape[::2], bool) if mask is None else mask


def _labels(data: Dataset, batch: Samples) -> Buffer | None:
    """A column for each class, or the ranks of each target. None for a label at each step."""
    outputs = batch.y if isinstance(batch.y, dict) else {"": batch.y}
    columns = []
    for name, y in outputs.items():
        if y.ndim > 2 or None in of_input(data.label_shape, name):
            continue
        y = y.reshape(len(y), -1)
        if y.shape[1] == 1 and of_input(data.label_kind, name) == "class":
            columns.append(y == np.unique(y))
        else:
            columns.append(np.argsort(np.argsort(y, 0), 0) / len(y))
    return np.hstack(columns).astype(float) if columns else None


def _plausible(vector: FourVector | None, columns: Sequence[str], x: Buffer) -> FourVector | None:
    """Not if its values, (objects, features), are in degrees or have been standardised."""
    if not vector or not len(x):
        return vector
    values = {component: x[:, columns.index(name)] for component, name in vector.items()}
    limits = {"pt": (0, np.inf), "energy": (0, np.inf), "eta": (-20, 20), "phi": (-6.3, 6.3)}
    for component, (low, high) in limits.items():
        if (
            component in values
            and np.mean((values[component] < low) | (values[component] > high)) > 0.02
        ):
            return None
    return vector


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
