"""Whole passes over what a user hands the Trainer: arrays, or a data set that may stream."""

import itertools
import json
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from lamella.core import checks, loaders
from lamella.core.dtypes import as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.data import Dataset, Samples, foreign
from lamella.data.fields import rough_size
from lamella.data.model_schema import NUMBERED, PER
from lamella.data.on_demand import OnDemand
from lamella.nn import Model
from lamella.nn.interface import (
    batch_size_for,
    by_name,
    fit_transforms,
    slots_of,
    with_channel_axes,
)
from lamella.train.names import NO_NAMES, Names
from lamella.train.objective import Objective
from lamella.train.padding import checked_with_padding
from lamella.train.step import checking, targets
from lamella.train.step.batch import Batch
from lamella.train.step.group import Group
from lamella.train.step.stepper import Stepper

# Not drawn from `lm.seed`: a run's phases and resumptions must hold out the same samples.
_SPLIT_SEED = 0
_SMALL_WEIGHT = 0.01
# Making a sample takes longer than scoring it, so larger batches would only take memory.
_MOST_MADE_AT_ONCE = 32


@dataclass(frozen=True)
class Source:
    stepper: Stepper
    data: Dataset
    #: Arrays must fit the model as they are, while a data set may lack a channel axis.
    from_arrays: bool
    #: Put in front of errors.
    label: str = ""
    #: The names by which columns are put in order: the model's, or those that it is to get.
    names: Names = NO_NAMES
    #: For each input, whether it has a mask. Known once the training data has been checked.
    masked: tuple[bool, ...] = ()
    #: Whether it is only scored, and not trained on.
    scored: bool = False

    @classmethod
    def of(
        cls, stepper: Stepper, x: Any, y: Any = None, weights: Any = None, mask: Any = None
    ) -> "Source":
        x = as_data(stepper, x, y)
        checking.check_arguments(x, y, weights, mask)
        if isinstance(x, Dataset | Samples):
            data = x if isinstance(x, Dataset) else Dataset.of_batch(x)
            data = _with_unknown_ignored(stepper, targets.completed_data(stepper, data))
            source = cls(stepper, data if weights is None else data.with_weights(weights), False)
        else:
            if stepper.model.built:
                inputs, outputs = stepper.model.graph.input_names, stepper.model.graph.output_names
                x, y = _named("x", inputs, x), _named("y", outputs, y)
                mask = _named("mask", inputs, mask)
            y = targets.completed(stepper, x, y)
            source = cls(stepper, Dataset(x, y, weights, mask=mask), True)
        if not len(source):
            raise ArgumentError("there are no samples")
        return source

    def __len__(self) -> int:
        return len(self.data)

    @property
    def is_on_demand(self) -> bool:
        return isinstance(self.data, OnDemand)

    def with_validation(self, given: Any, *, shuffle: bool) -> tuple["Source", "Source | None"]:
        """The checked training and validation data, for `fit`'s argument `validation`."""
        label, source = "in the validation data: ", self.for_training()
        source = replace(source, masked=source.check())
        if given is None:
            return source, None
        if isinstance(given, float | np.floating):
            share = checks.number("the validation fraction", given, 0, 1)
            training, held_out = self.data.split(1 - share, shuffle=shuffle, seed=_SPLIT_SEED)
            validation = replace(source, data=held_out, label=label, scored=True)
            return replace(source, data=training), validation
        with checking.locating_errors(label):
            given = as_data(self.stepper, given, parts=True)
        arguments = as_arguments(self.stepper, given, "validation must be a fraction such as 0.2,")
        with checking.locating_errors(label):
            validation = Source.of(self.stepper, *arguments)
            validation = replace(validation, names=source.names, scored=True)
            source.names.check_classes(validation.data.classes, "the training data")
            validation.check()
            if shared := self.data.shared_rows(validation.data):
                raise ArgumentError(
                    f"{shared} are in the training data too; give other rows, or a fraction"
                )
        return source, replace(validation, label=label)

    def balanced_like(self, training: "Source") -> "Source":
        with checking.locating_errors(self.label):
            return replace(self, data=self.data.balanced_like(training.data))

    def for_training(self) -> "Source":
        """With the names that the model has once it has been trained on this data."""
        model = self.built_model()
        names = Names.of_model(model).after_training_on(Names.of_data(model, self.data))
        return replace(self, names=names)

    def for_evaluation(self) -> "Source":
        """Training may give a model other classes and features, but a score needs its own."""
        names = Names.of_model(self.built_model())
        names.check_classes(self.data.classes, "the model")
        return replace(self, names=names, scored=True)

    def built_model(self) -> Model:
        """Before that, its inputs and outputs have no names."""
        if not self.stepper.model.built:
            with closing(self.batches(1)) as batches:
                next(batches)
        return self.stepper.model

    def check(self) -> tuple[bool, ...]:
        """Reads all that is in memory, or the start of a stream. Tells which inputs have masks."""
        masked: tuple[bool, ...] = ()
        streams = self.stepper.comm.bitwise_or(not self.data.in_memory)  # Nodes may differ in that.
        size = 1 if self.is_on_demand else self.inference_size()
        with closing(self.batches(size, strict=True)) as batches:
            for batch in itertools.islice(batches, 1) if streams else batches:
                masked = tuple(mask is not None for mask in batch.masks)
        return masked

    def name_the_model(self) -> None:
        model = self.stepper.model
        self.names.give_to(model)
        model.metadata.update(self.data.model_metadata())
        if self.data.per is not None:
            model.metadata[PER] = json.loads(json.dumps(asdict(self.data.per)))
        elif self.data.collections:  # These lists are whole events again.
            model.metadata.pop(PER, None)
        model.note_masks(self.masked)  # A run that has ended makes no step that would tell it.
        if self.data.labels_are_names:
            model.metadata.pop(NUMBERED, None)
        elif self.data.classes is not None:
            model.metadata[NUMBERED] = True

    @cached_property
    def weight_unit(self) -> float:
        return weight_unit(weight_size(self.data.weights))

    def fit_transforms(self) -> None:
        fit_transforms(self.stepper.model, lambda: self._shared_samples(self.inference_size()))

    def batches(
        self,
        size: int,
        shuffle: bool = False,
        *,
        strict: bool = False,
        every_row: bool = False,
        **position: Any,
    ) -> Generator[Batch]:
        """With `strict`, and always for a stream, every value is checked.

        A rank reads only its own samples, unless it needs `every_row` to cut the batch up.
        """
        stepper, strict = self.stepper, strict or not self.data.in_memory
        if not (whole := self._is_read_by_leader):
            position |= stepper.read_options(self.data, every_row=every_row)
        with closing(self._shared_samples(size, shuffle, **position)) as batches:
            for given in batches:
                # What overflows in a conversion is reported by the check.
                with (
                    stepper.checking_share(),
                    checking.locating_errors(self.label, given.rows),
                    np.errstate(over="ignore"),
                ):
                    if self.scored and (whole or stepper.comm.size == 1):
                        batch = checked_with_padding(stepper, given)
                    elif whole:
                        batch = stepper.checked(given.x, given.y, given.weights, given.mask)
                    else:
                        batch = stepper.checked_samples(given, self.data)
                    if strict:
                        checking.check_batch_finite(stepper.model, batch)
                batch.weight_unit = self.weight_unit
                yield batch

    def updates(
        self, size: int, accumulate: int, shuffle: bool, *, start: int, **options: Any
    ) -> Generator[Batch]:
        """The samples of each update: `accumulate` batches of this size."""
        if not self.is_on_demand:
            options |= {"start": start, "every_row": accumulate > 1}
            yield from self.batches(size * accumulate, shuffle, **options)
            return
        # Its batches may differ in shape, or have several crops for each row.
        with closing(self.batches(size, shuffle, start=start * accumulate, **options)) as batches:
            while members := list(itertools.islice(batches, accumulate)):
                yield members[0] if len(members) == 1 else Group.of(members)

    def _shares_of_a_batch(self) -> int:
        return int(self.stepper.read_options(self.data, every_row=False)["part"][1])

    @cached_property
    def _is_read_by_leader(self) -> bool:
        comm, data = self.stepper.comm, self.data
        if comm.size == 1 or not isinstance(data, OnDemand):
            return False
        return bool(comm.bitwise_or(data.is_irregular()))

    def _shared_samples(self, *arguments: Any, **position: Any) -> Generator[Samples]:
        """Each rank's own pass through a loader could give other batches, or other shapes."""
        with closing(self.samples(*arguments, **position)) as batches:
            if self._is_read_by_leader:
                yield from iter(
                    lambda: self.stepper.comm.on_leader(lambda: next(batches, None)), None
                )
            else:
                yield from batches

    def samples(self, size: int, shuffle: bool = False, **position: Any) -> Generator[Samples]:
        model = self.stepper.model
        own = Names.of_data(model, self.data)
        with closing(self.data.batches(size, shuffle, **position)) as batches:
            for given in batches:
                batch = self.names.arrange(model, given, own)
                if not self.from_arrays:
                    batch = replace(batch, x=with_channel_axes(model, batch.x))
                yield batch

    def inference_size(self) -> int:
        """As `predict` would choose it."""
        size = batch_size_for([np.broadcast_to(0, (1, rough_size(self.data.shapes)))], None)
        if not self.is_on_demand:
            return size
        return min(size, _MOST_MADE_AT_ONCE)

    def describe(self, **options: Any) -> str:
        digest = self.data.digest(**options)
        return f"{self.data.extent()} with the fingerprint {digest[:16]}"

    def may_be(self, description: str) -> bool:
        """Whether it could have had this other description, as its values vary by themselves."""
        return description.startswith(f"{self.data.extent()} ") and not self.data.is_repeatable()

    def check_same_on_all_ranks(self) -> None:
        comm = self.stepper.comm
        if comm.size == 1 or self._is_read_by_leader:
            return
        if not comm.all_equal(described := self.describe(glance=True)):
            # Values that vary by themselves do no harm, unless ranks share a sample.
            by_sample = self.is_on_demand and self._shares_of_a_batch() == comm.size
            varies = comm.bitwise_or(by_sample and not self.data.is_repeatable())
            comm.require_same_data(self.data.extent() if varies else described)


def as_data(stepper: Stepper, given: Any, y: Any = None, *, parts: bool = False) -> Any:
    """A data set in place of another library's, or of an iterable. Anything else stays as it is.

    With `parts`, a short list or tuple may be (x, y, weights, mask) instead.
    """
    if isinstance(given, Dataset | Samples | np.ndarray):
        return given
    slots = slots_of(stepper.model, not targets.may_be_left_out(stepper))
    if y is not None:
        # Anything with __getitem__ may be the rows of x.
        theirs = loaders.derives_from(given, "Dataset") or not hasattr(given, "__getitem__")
        if theirs and loaders.is_loader(given, slots):
            raise ArgumentError(f"a {type(given).__name__} brings its own targets; leave y out")
        return given
    if parts and loaders.are_arguments(given, slots):
        return given
    return foreign.adopted(given, slots) if loaders.is_loader(given, slots) else given


def _with_unknown_ignored(stepper: Stepper, data: Dataset) -> Dataset:
    """The data takes the label that the loss ignores, or else the loss takes the data's."""
    if (label := data.unknown_label()) is None:
        return data
    objective = stepper.objectives[0]
    if (own := objective.loss_options.get("ignore")) is not None:
        return data.marking_unknown_as(float(own))
    loss: Any = objective.kind or objective.loss_function
    stepper.objectives[0] = Objective(loss, **objective.loss_options | {"ignore": label})
    stepper.objectives[0].loss_weight = objective.loss_weight
    return data


def as_arguments(stepper: Stepper, given: Any, refusal: str) -> Sequence[Any]:
    """Those of `Source.of`, from data that came as one value. `refusal` begins the error."""
    if isinstance(given := as_data(stepper, given, parts=True), Dataset | Samples):
        return [given]
    unlabelled = targets.may_be_left_out(stepper)
    if unlabelled and (isinstance(given, Mapping) or hasattr(given, "shape")):
        return [given]
    if not (isinstance(given, tuple | list) and (1 if unlabelled else 2) <= len(given) <= 4):
        raise ArgumentTypeError(
            f"{refusal} a data set, (x, y), (x, y, weights) or (x, y, weights, mask)"
        )
    return given


def _named(what: str, names: Sequence[str], given: Any) -> Any:
    """A data set would take a list of arrays for one array."""
    if len(names) > 1 and isinstance(given, list | tuple):
        return dict(zip(names, by_name(what, names, given), strict=True))
    return given


def weight_size(weights: Any) -> float:
    """The mean magnitude of the sample weights that are not zero."""
    if weights is None:
        return 1
    sizes = np.abs(as_numbers(weights, "the sample weights"), dtype=float)
    return float(sizes.sum()) / max(int(np.count_nonzero(sizes)), 1)


def weight_unit(size: float) -> float:
    """What training divides weights of this size by. Others stay as they are, as in PyTorch.

    Tiny ones, such as cross sections, would give gradients below the optimizer's eps.
    """
    return size if 0 < size < _SMALL_WEIGHT else 1
