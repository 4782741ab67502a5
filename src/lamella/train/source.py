"""Whole passes over what a user hands the Trainer: arrays, or a data set that may stream."""

import itertools
from collections.abc import Generator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.core.notices import tell
from lamella.data import Dataset, Samples
from lamella.data.fields import rough_size
from lamella.nn._data_sets import with_channel_axes
from lamella.nn._graph import by_name
from lamella.nn._prediction import batch_size_for
from lamella.nn._transforms import fit_transforms
from lamella.train import checking
from lamella.train.batch import Batch
from lamella.train.stepper import Stepper

# Not drawn from `lm.seed`: a run's phases and resumptions must hold out the same samples.
_SPLIT_SEED = 0


@dataclass(frozen=True)
class Source:
    stepper: Stepper
    data: Dataset
    #: Arrays must fit the model as they are, while a data set may lack a channel axis.
    from_arrays: bool
    #: Put in front of errors.
    label: str = ""

    @classmethod
    def of(
        cls, stepper: Stepper, x: Any, y: Any = None, weights: Any = None, mask: Any = None
    ) -> "Source":
        if isinstance(x, Dataset | Samples):
            checking.check_beside_data_set(x, y, weights, mask)
            data = x if isinstance(x, Dataset) else Dataset(x.x, x.y, x.weights, mask=x.mask)
            source = cls(stepper, data if weights is None else data.with_weights(weights), False)
        elif y is None:
            raise ArgumentTypeError(checking.NO_TARGETS)
        else:
            if stepper.model.built:
                inputs, outputs = stepper.model.graph.input_names, stepper.model.graph.output_names
                x, y, mask = (
                    _named("x", inputs, x),
                    _named("y", outputs, y),
                    _named("mask", inputs, mask),
                )
            source = cls(stepper, Dataset(x, y, weights, mask=mask), True)
        if not len(source):
            raise ArgumentError("there are no samples")
        return source

    def __len__(self) -> int:
        return len(self.data)

    def with_validation(self, given: Any) -> tuple["Source", "Source | None"]:
        """The checked training and validation data, for `fit`'s argument `validation`."""
        label = "in the validation data: "
        self.check()
        if given is None:
            return self, None
        if isinstance(given, float | np.floating):
            share = checks.number("the validation fraction", given, 0, 1)
            training, held_out = self.data.split(1 - share, seed=_SPLIT_SEED)
            return replace(self, data=training), replace(self, data=held_out, label=label)
        arguments = as_arguments(given, "validation must be a fraction such as 0.2,")
        with checking.explained(label):
            validation = Source.of(self.stepper, *arguments)
            check_order("classes", self.data.classes, validation.data.classes, "the training data")
            _check_known(self.data.classes, validation.data.classes, "the training data")
            for name, columns in validation._feature_names().items():
                known = self._feature_names().get(name)
                check_order("features", known, columns, "the training data")
            validation.check()
        return self, replace(validation, label=label)

    def check(self) -> None:
        """Reads all that is in memory. Of a stream it reads the start, and the rest in use."""
        streams = self.stepper.team.union(not self.data.in_memory)  # Nodes may differ in that.
        with closing(self.batches(self.inference_size(), strict=True)) as batches:
            for _ in itertools.islice(batches, 1) if streams else batches:
                pass
        self.check_names()

    def check_names(self) -> None:
        model = self.stepper.model
        remedy = "the model (set its {} to None to disregard that)"
        check_order("classes", model.class_names, self.data.classes, remedy.format("class_names"))
        for name, columns in self._feature_names().items():
            known = (model.feature_names or {}).get(name)
            check_order("features", known, columns, remedy.format("feature_names"))

    def check_for_evaluation(self) -> None:
        """Training may give a model other classes and features, but a score needs its own."""
        model = self.stepper.model
        self.check_names()
        _check_known(model.class_names, self.data.classes, "the model")
        for name, columns in self._feature_names().items():
            known = (model.feature_names or {}).get(name, columns)
            pairs = zip(known, columns, strict=False)
            if renamed := [(old, new) for old, new in pairs if old.casefold() != new.casefold()]:
                old, new = renamed[0]
                tell(f"The data has the feature {new!r} where the model was trained on {old!r}.")

    def name_the_model(self) -> None:
        model = self.stepper.model
        if features := self._feature_names():
            model.feature_names = {**(model.feature_names or {}), **features}
        if self.data.classes is not None:
            model.class_names = self.data.classes

    def fit_transforms(self) -> None:
        fit_transforms(self.stepper.model, lambda: self.samples(self.inference_size()))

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
        position |= stepper.reading(self.data, every_row=every_row)
        with closing(self.samples(size, shuffle, **position)) as batches:
            for given in batches:
                # What overflows in a conversion is reported by the check.
                with (
                    stepper.checking(),
                    checking.explained(self.label, given.rows),
                    np.errstate(over="ignore"),
                ):
                    batch = stepper.checked_samples(given, self.data)
                    if strict:
                        checking.check_batch_finite(stepper.model, batch)
                yield batch

    def samples(self, size: int, shuffle: bool = False, **position: Any) -> Generator[Samples]:
        with closing(self.data.batches(size, shuffle, **position)) as batches:
            for batch in batches:
                if self.from_arrays:
                    yield batch
                else:
                    yield replace(batch, x=with_channel_axes(self.stepper.model, batch.x))

    def inference_size(self) -> int:
        """As `predict` would choose it."""
        return batch_size_for([np.broadcast_to(0, (1, rough_size(self.data.shapes)))], None)

    def describe(self, *, glance: bool = False) -> str:
        digest = self.data._fingerprint(glance=glance)
        return f"{len(self):,} samples with the fingerprint {digest[:16]}"

    def _feature_names(self) -> dict[str, list[str]]:
        names = self.data.feature_names
        if names is None or isinstance(names, Mapping):
            return dict(names or {})
        model = self.stepper.model
        return {model.graph.input_names[0]: names} if model.built else {}


def as_arguments(given: Any, refusal: str) -> Sequence[Any]:
    """Those of `Source.of`, from data that came as one value. `refusal` begins the error."""
    if isinstance(given, Dataset | Samples):
        return [given]
    if not (isinstance(given, tuple | list) and 2 <= len(given) <= 4):
        raise ArgumentTypeError(
            f"{refusal} a data set, (x, y), (x, y, weights) or (x, y, weights, mask)"
        )
    return given


def _named(what: str, names: Sequence[str], given: Any) -> Any:
    """A data set would take a list of arrays for one array."""
    if len(names) > 1 and isinstance(given, list | tuple):
        return dict(zip(names, by_name(what, names, given), strict=True))
    return given


def check_order(what: str, known: Any, given: Any, where: str) -> None:
    """Columns and labels go by position, so a name in another place gives silent nonsense."""
    places = {name: place for place, name in enumerate(known or ())}
    for place, name in enumerate(given or ()):
        if places.get(name, place) != place and name not in known[place : place + 1]:
            raise ArgumentError(
                f"the {what} are {list(given)}, but {list(known)} in {where}; "
                f"load the data with {what}={list(known)}, so that {name!r} has the same place"
            )


def _check_known(known: Sequence[str] | None, given: Sequence[str] | None, where: str) -> None:
    """A class of another name would be scored as the one whose number it has."""
    if known and (unknown := [name for name in given or () if name not in known]):
        raise ArgumentError(
            f"the class {unknown[0]!r} is not among {list(known)} of {where}; leave it out with a "
            "cut, or give it one of those names"
        )
