"""How much worse a model does when one feature is shuffled between the held-out samples.

The work is bounded by an estimate of its cost, and not by the clock, so that the same model and
data always give the same figures.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import StateError
from lamella.core.random import keys_kept
from lamella.data.fields import Field, lengths_of
from lamella.nn import Sigmoid, Softmax, Symbol
from lamella.nn.interface import last_layer
from lamella.train.metrics import Predictions
from lamella.train.report.scores import MOST_CHANNELS, MOST_ROWS, Scorer
from lamella.train.report.shuffling import Collection, Feature, Sample
from lamella.train.source import Source
from lamella.train.step.split_stepper import SplitStepper

#: The multiply-adds of all passes together.
BUDGET = 2**36
#: What it counts as to sort a score, to look at a pair of objects, and to copy a number.
_COST_OF_SCORE, _COST_OF_PAIR, _COST_OF_NUMBER = 2**14, 2**12, 2**6
#: Longer sequences are seldom sets, in which each object meets all others.
_MOST_PARTNERS = 128
#: The numbers in the inputs and the outputs of one pass.
MOST_ELEMENTS = 2**25
_MOST_SAMPLES, _MOST_REPEATS = 2**15, 5
_FEWEST_PASSES, _MOST_PASSES, _SAMPLES_IN_A_PASS = 16, 256, 512

Shuffled = Sequence[Feature] | Collection


class Importance(NamedTuple):
    name: str
    #: How far the score falls, and the standard error of that.
    fall: float
    error: float


class Importances(NamedTuple):
    """Of one output, from the largest fall down."""

    score_name: str
    score: float
    features: list[Importance]
    samples: int
    #: Whether some features were shuffled only together with their neighbours.
    grouped: bool
    #: Whether the score leaves out some of very many classes or channels.
    partial: bool


def measure(source: Source, classifies: Mapping[int, bool]) -> dict[int, Importances]:
    """By the number of the output, for those in `classifies`. A StateError says why not."""
    _check_measurable(source)
    generator, model = np.random.default_rng(0), source.stepper.model
    evaluations = _evaluations(source)
    most_passes = min(max(evaluations // _SAMPLES_IN_A_PASS, _FEWEST_PASSES), _MOST_PASSES)
    channels = sum(map(_channels, model.graph.inputs))
    count = max(evaluations // min(channels + 1, most_passes), 2)
    count = min(count, _MOST_SAMPLES, MOST_ELEMENTS // _elements(source))
    with keys_kept(), np.errstate(all="ignore"):
        sample = Sample(source, count, generator)
        features, collections = sample.features(), sample.collections()
        if len(features) < 2:
            raise StateError("there is only one feature or channel")
        passes = min(len(features), most_passes) + len(collections)
        affordable = min(evaluations // passes, _MOST_SAMPLES // 2) // len(sample.batch)
        repeats = min(max(affordable, 1), _MOST_REPEATS)
        trial = _Trial(source, sample, classifies, repeats, generator)
        if not trial.scorers:
            raise StateError("the targets that have any weight do not vary")
        found = [*map(trial.falls, collections), *_of_features(trial, features, most_passes)]
    return {
        slot: Importances(
            scorer.name,
            trial.unshuffled[slot].value,
            sorted((each[slot] for each in found), key=lambda item: -np.nan_to_num(item.fall)),
            len(sample.batch),
            len(features) > most_passes,
            scorer.partial,
        )
        for slot, scorer in trial.scorers.items()
    }


class _Trial:
    def __init__(
        self,
        source: Source,
        sample: Sample,
        classifies: Mapping[int, bool],
        repeats: int,
        generator: np.random.Generator,
    ) -> None:
        self._sample, self._repeats = sample, repeats
        batch, outputs = sample.batch, sample.outputs()
        self.scorers: dict[int, Scorer] = {}
        for slot in classifies:
            activation = source.stepper.objectives[slot].activation_for(outputs[slot].shape)
            activated = isinstance(last_layer(source.stepper.model, slot), Sigmoid | Softmax)
            seen = Predictions(
                outputs=outputs[slot],
                targets=batch.targets[slot],
                weights=batch.weights,
                mask=batch.target_masks[slot] if batch.target_masks else None,
                activation=activation,
                threshold=0.5 if activated and not activation else 0,
            )
            if len(seen.row_weights):
                scorer = Scorer(seen, classifies[slot], generator)
                self.scorers |= {slot: scorer} if scorer.defined else {}
        self.unshuffled = {slot: scorer(outputs[slot]) for slot, scorer in self.scorers.items()}

    def falls(self, what: Shuffled) -> dict[int, Importance]:
        """By output."""
        scores = []
        for _ in range(self._repeats):
            with self._sample.shuffled(what):
                outputs = self._sample.outputs()
            scores.append({slot: scorer(outputs[slot]) for slot, scorer in self.scorers.items()})
        found = {}
        for slot, (value, influences) in self.unshuffled.items():
            fall = value - float(np.mean([each[slot].value for each in scores]))
            changes: Buffer = influences - np.mean([each[slot].influences for each in scores], 0)
            found[slot] = Importance(_name(what), fall, math.sqrt((changes**2).sum()))
        return found


def _of_features(
    trial: _Trial, features: Sequence[Feature], passes: int
) -> list[dict[int, Importance]]:
    """Too many features start in groups of neighbours, and the one that matters most is halved."""
    count = len(features) if len(features) <= passes else passes // 4
    edges = [len(features) * number // count for number in range(count + 1)]
    groups = list(map(range, edges, edges[1:]))
    found = {group: trial.falls(features[group.start : group.stop]) for group in groups}
    for _ in range((passes - count) // 2):
        if not (divisible := [group for group in found if len(group) > 1]):
            break
        group = max(divisible, key=lambda key: max(item.fall for item in found[key].values()))
        del found[group]
        for half in (group[: len(group) // 2], group[len(group) // 2 :]):
            found[half] = trial.falls(features[half.start : half.stop])
    return list(found.values())


def _name(what: Shuffled) -> str:
    if isinstance(what, Collection):
        return what.name
    return what[0].name if len(what) == 1 else f"{what[0].name} to {what[-1].name} ({len(what)})"


def _check_measurable(source: Source) -> None:
    if source.stepper.model.carries_state():
        raise StateError("the model carries a state from one batch to the next")
    if len(source) < 2 or 2 * _elements(source) > MOST_ELEMENTS:
        raise StateError("the samples are too few or too large to be shuffled")
    if isinstance(source.stepper, SplitStepper) and source.stepper.parallel.spatial:
        raise StateError("each sample is split over ranks")


def _elements(source: Source) -> int:
    """The numbers in one sample's inputs and targets, when it is padded to the longest."""
    return max(round(sum(_size(field, np.max) for field in source.data.fields.values())), 1)


def _evaluations(source: Source) -> int:
    """How many samples may go through the model, in all passes together."""
    model = source.stepper.model
    weights = sum(parameter.size for parameter in model.parameters())
    sizes = {
        name: _size(x, np.mean) for (role, name), x in source.data.fields.items() if role == "x"
    }
    inputs = zip(model.graph.input_names, model.graph.inputs, strict=True)
    numbers = sum(sizes.values())
    cells = sum(sizes.get(name, numbers) / _channels(item) for name, item in inputs)
    scored = sum(
        min(_channels(output), MOST_CHANNELS) * (min(cells, MOST_ROWS) if output.shape[1:] else 1)
        for output in model.graph.outputs
    )
    lengths = [lengths_of(field) for field in source.data.fields.values()]
    objects = sum(float(steps.mean()) for steps in lengths if steps is not None)
    cost = weights * cells + _COST_OF_SCORE * scored + _COST_OF_NUMBER * numbers
    cost += _COST_OF_PAIR * objects * min(objects, _MOST_PARTNERS)
    # Not every weight meets every cell, so a large net may go through the data twice.
    return max(int(BUDGET / cost), min(2 * len(source), 4096))


def _channels(item: Symbol) -> int:
    return (item.shape[0] if item.shape else None) or 1


def _size(field: Field, length: Callable[[Buffer], Any]) -> float:
    """The numbers in a sample, with the `length` of the lengths where they vary."""
    fixed, steps = math.prod(n for n in field.shape[1:] if n is not None), lengths_of(field)
    return fixed if steps is None else fixed * float(length(steps))
