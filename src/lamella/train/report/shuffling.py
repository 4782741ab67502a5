"""A sample of the held-out data, in which features can be shuffled between the rows."""

import math
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data import Dataset
from lamella.nn import Input
from lamella.train.source import Source
from lamella.train.step.batch import Batch
from lamella.train.step.stepper import Stepper


@dataclass(frozen=True)
class Feature:
    name: str
    #: The number of an input, and a channel in it. One column may feed several inputs.
    places: tuple[tuple[int, int], ...]


@dataclass(frozen=True)
class Collection:
    """The inputs that have one mask. Shuffled whole, they lose their number of objects too."""

    name: str
    slots: tuple[int, ...]
    #: The columns of other inputs that hold that number, such as nJet, and so move with it.
    counters: tuple[tuple[int, int], ...]


class Sample:
    """At most `count` samples, in the model's order of columns."""

    def __init__(self, source: Source, count: int, generator: np.random.Generator) -> None:
        model, self._generator = source.stepper.model, generator
        chosen, stands_for = _chosen(source.data, count, generator)
        part = replace(source, data=source.data.selected(chosen)).for_evaluation()
        with closing(part.samples(len(part))) as batches:
            given = next(batches)
        own = np.ones(len(given)) if given.weights is None else given.weights
        weights = (stands_for * own.T).T
        # Not the trainer's own stepper, which may be one of several ranks'.
        checker = Stepper(model, source.stepper.objectives, source.stepper.optimizer, None)
        batch = checker.checked(given.x, given.y, weights, given.mask)
        masks = batch.masks or [None] * len(batch.inputs)
        self.batch: Batch = replace(
            batch,
            inputs=[np.array(values) for values in batch.inputs],
            masks=[None if mask is None else np.array(mask) for mask in masks],
        )
        self._model, self._chances = model, _sizes(weights)
        pairs = zip(model.graph.inputs, self.batch.inputs, strict=True)
        self._channels = [_by_channel(*pair) for pair in pairs]
        marks = [None if mask is None else mask.tobytes() for mask in masks]
        #: For each input, the first one that has the same mask, or has none either.
        self._leaders = list(map(marks.index, marks))

    def features(self) -> list[Feature]:
        """The columns of rows, the columns of collections, and the channels of the rest."""
        places: dict[tuple[str, int], list[tuple[int, int]]] = {}
        for slot, name in enumerate(self._model.graph.input_names):
            for channel, own in enumerate(self._names(slot, name)):
                places.setdefault((own, self._leaders[slot]), []).append((slot, channel))
        once = len({name for name, _ in places}) == len(places)
        inputs = self._model.graph.input_names
        return [
            Feature(name if once else f"{name} of {inputs[found[0][0]]}", tuple(found))
            for (name, _), found in places.items()
        ]

    def collections(self) -> list[Collection]:
        """Those that can be told from the other inputs, and have no targets of their own."""
        leaders = dict.fromkeys(self._leaders)
        if len(leaders) == 1 or any(mask is not None for mask in self.batch.target_masks):
            return []
        groups = [
            tuple(slot for slot, own in enumerate(self._leaders) if own == leader)
            for leader in leaders
            if self.batch.masks[leader] is not None
        ]
        names = self._model.graph.input_names
        return [
            Collection(
                f"all of {', '.join(names[n] for n in slots)}", slots, self._counters(slots[0])
            )
            for slots in groups
        ]

    def outputs(self) -> list[Buffer]:
        model, batch = self._model, self.batch
        x = dict(zip(model.graph.input_names, batch.inputs, strict=True))
        masks = {name: mask for name, mask in zip(x, batch.masks, strict=True) if mask is not None}
        results = model.predict(x, mask=masks or None, raw=True)
        return list(results.values()) if isinstance(results, dict) else [results]

    @contextmanager
    def shuffled(self, what: Sequence[Feature] | Collection) -> Iterator[None]:
        """The features move together. Those of a collection move among the real objects."""
        moves: list[tuple[Buffer, Buffer | None, Buffer]] = []
        if isinstance(what, Collection):
            arrays = [self.batch.inputs[slot] for slot in what.slots]
            arrays += [mask for slot in what.slots if (mask := self.batch.masks[slot]) is not None]
            arrays += [self._channels[slot][:, at] for slot, at in what.counters]
            donors = self._donors(None)
            moves = [(values, None, donors) for values in arrays]
        else:
            places = [place for feature in what for place in feature.places]
            leaders = dict.fromkeys(self._leaders[slot] for slot, _ in places)
            orders = {leader: self._donors(self.batch.masks[leader]) for leader in leaders}
            moves = [
                (self._channels[slot][:, at], self.batch.masks[slot], orders[self._leaders[slot]])
                for slot, at in places
            ]
        before = [values.copy() if mask is None else values[mask] for values, mask, _ in moves]
        for (values, mask, donors), old in zip(moves, before, strict=True):
            values[... if mask is None else mask] = old[donors]
        yield
        for (values, mask, _), old in zip(moves, before, strict=True):
            values[... if mask is None else mask] = old

    def _counters(self, slot: int) -> tuple[tuple[int, int], ...]:
        """The columns that count this input's objects, of which it may hold only the first."""
        counts = np.asarray(self.batch.masks[slot]).sum(1, keepdims=True)
        return tuple(
            (other, int(at))
            for other, values in enumerate(self._channels)
            if values.ndim == 2 and np.ptp(counts)
            for at in np.flatnonzero((np.minimum(values, counts.max()) == counts).all(0))
        )

    def _donors(self, mask: Buffer | None) -> Buffer:
        """Whose value each row or object gets: a permutation, if the weights are all alike.

        Otherwise each gives in proportion to its weight, as if it had been repeated that often.
        """
        chances = self._chances if mask is None else self._chances.repeat(mask.sum(1))
        ends, count = chances.cumsum(), len(chances)
        stops = (np.arange(count) + self._generator.uniform(0.01, 0.99)) / count * ends[-1:].sum()
        return self._generator.permutation(np.searchsorted(ends, stops))

    def _names(self, slot: int, name: str) -> Sequence[str]:
        values = self._channels[slot]
        count, given = values.shape[1], (self._model.feature_names or {}).get(name) or [name]
        if len(given) == count:
            return given
        if len(given) == 1 and (given != [name] or len(self._channels) > 1):
            return [f"{given[0]}[{channel}]" for channel in range(count)]
        noun = "column" if values.ndim == 2 else "channel"
        return [f"{noun} {at}{f' of {name}' * (len(self._channels) > 1)}" for at in range(count)]


def _by_channel(item: Input, values: Buffer) -> Buffer:
    """A view of the values, with their columns or channels on axis 1."""
    last = item.channels_last
    if item.type.image:
        shape, last = item.type.image
        values = values.reshape(len(values), *shape)
    if not item.shape or item.shape[0] is None:
        return values[:, None]
    return np.moveaxis(values, -1, 1) if last else values


def _sizes(weights: Buffer) -> Buffer:
    """For each sample, the magnitude of its weight, or the mean of those of its cells."""
    return np.asarray(np.abs(weights).reshape(len(weights), -1).mean(1))


def _chosen(data: Dataset, count: int, generator: np.random.Generator) -> tuple[Buffer, Buffer]:
    """Which samples are taken, and how many each stands for. A rare class is taken whole."""
    key = data.class_label_key()
    labels = np.zeros(len(data), int) if key is None else np.ravel(np.asarray(data.fields[key]))
    weighted = data.weights is not None and data.weights.any()
    order = generator.permutation(np.flatnonzero(_sizes(data.weights)) if weighted else len(data))
    order = order[np.argsort(labels[order], kind="stable")]
    _, starts, sizes = np.unique(labels[order], return_index=True, return_counts=True)
    if len(sizes) > count / 2:  # Too many classes to take some of each.
        order, starts, sizes = generator.permutation(order), starts[:1], sizes.sum(keepdims=True)
    stands_for = np.zeros(len(data))
    for done, group in enumerate(np.argsort(sizes)):
        taken = min(sizes[group], math.ceil(count / (len(sizes) - done)))
        stands_for[order[starts[group] :][:taken]] = sizes[group] / taken
        count -= taken
    return stands_for > 0, stands_for[stands_for > 0]
