"""Samples with their labels and weights, in memory or streaming from files."""

import copy
import math
from collections.abc import Generator, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core import checks, random
from lamella.core.dtypes import Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.folds import check_none_is_empty, fold_numbers
from lamella.data import augment, order, provenance, sampling, volumes
from lamella.data.columns import Box, Column, RowSubset, SampleShape
from lamella.data.distortion import Distortion
from lamella.data.epoch import Epoch, checked_boxes, checked_part
from lamella.data.fields import (
    Field,
    Key,
    Per,
    Samples,
    as_field,
    checked_classes,
    column_names,
    is_single,
    keyed,
    lengths_of,
    of_role,
    padded,
    sample_shape,
    title,
    with_cells_unknown,
)
from lamella.data.fingerprint import fingerprint
from lamella.data.memory import budget
from lamella.data.ragged import Ragged

Shapes = SampleShape | dict[str, SampleShape]
Boxes = Box | Mapping[str, Box]

#: More whole numbers than this are taken for counts, unless they are 0, 1, 2 and so on.
MOST_UNNAMED_CLASSES = 32
BALANCE_METHODS = ("weights", "oversample", "undersample")
_NAMING = ("feature_names", "label_names", "classes", "labels_are_names", "per")


class Dataset:
    """Inputs `x` and, optionally, targets `y`, `weights` and a `mask`, with one row per sample.

    Arrays are neither copied nor converted; memory maps and HDF5 data sets stream within `memory`.
    `classes` names the labels 0, 1, ... `feature_names` and `label_names` are lists, or dicts of
    lists like `x` and `y`. A data frame brings its own.
    """

    #: Whether its samples can be read in any order, so that an epoch can be taken up anywhere.
    has_rows = True

    def __init__(
        self,
        x: Any,
        y: Any = None,
        weights: Any = None,
        *,
        mask: Any = None,
        classes: Sequence[str] | None = None,
        feature_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        label_names: Sequence[str] | Mapping[str, Sequence[str]] | None = None,
        memory: float | str | None = None,
    ) -> None:
        for role, arrays in (("x", {} if x is None else x), ("y", y)):
            if isinstance(arrays, Mapping) and not keyed(role, arrays):
                raise ArgumentTypeError(f"{role} must be an array or a dict of them, got {arrays}")
        y, mask = with_cells_unknown(y, mask)
        given = keyed("x", x) | keyed("y", y) | keyed("mask", mask)
        if weights is not None:
            given["weights", None] = weights
        self.fields: dict[Key, Field] = {key: as_field(item, key) for key, item in given.items()}
        for key, field in self.fields.items():
            if len(field) != len(self):
                raise ShapeError(f"{len(self)} samples came with {len(field)} rows of {title(key)}")
            if isinstance(field, Column) and key[0] != "x" and _is_small(field, key):
                self.fields[key] = field[:]
        if weights is not None:
            self.fields["weights", None] = self._checked_weights(self.weights)
        self.classes = checked_classes(classes)
        self.feature_names = column_names("x", x, "feature_names", feature_names)
        self.label_names = column_names("y", y, "label_names", label_names)
        self._budget = None if memory is None else budget(memory)
        self.augmentation: augment.Augmentation | None = None
        self.oversampled = False
        self.balance_method: str | None = None
        #: Which rows of which files the samples are.
        self.provenance = [provenance.Rows("the samples", range(len(self)))]
        #: Whether the labels came as text or by class, and not as numbers that `classes` names.
        self.labels_are_names = False
        #: The objects that the samples are, if they are not the rows of their files.
        self.per: Per | None = None
        #: The features that are lists of objects, by the name of their collection.
        self.collections: dict[str, list[str]] = {}

    @classmethod
    def of_batch(cls, batch: Samples) -> "Dataset":
        """Its samples, with the names of the data set that it came from."""
        data = cls(batch.x, batch.y, batch.weights, mask=batch.mask)
        for attribute, value in batch.naming.items():
            setattr(data, attribute, value)
        return data

    def __len__(self) -> int:
        return len(next(iter(self.fields.values())))

    @property
    def in_memory(self) -> bool:
        """Whether `x`, `y` and `mask` are all plain arrays. If not, use `batches`."""
        return not any(isinstance(field, Column) for field in self.fields.values())

    @property
    def memory(self) -> int | None:
        """The bytes that it may take, if that was said."""
        return self._budget

    @property
    def x(self) -> Any:
        """The stored inputs, before flips and crops. Sequences are padded to the longest."""
        return of_role("x", self._whole("x"))

    @property
    def y(self) -> Any:
        """The targets. Single labels are an array even when the inputs stream."""
        return of_role("y", self._whole("y"))

    @property
    def mask(self) -> Any:
        """(samples, time) and true for real steps, by input if `x` is, or None."""
        if given := self._whole("mask"):
            return of_role("mask", given)
        masks = {
            key: np.arange(steps.max(initial=1)) < steps[:, None]
            for key, field in self.fields.items()
            if (steps := lengths_of(field)) is not None
        }
        return of_role("x", masks)

    @property
    def weights(self) -> Any:
        """An array, even when the inputs stream, or None."""
        return self.fields.get(("weights", None))

    @property
    def shapes(self) -> Shapes:
        """One sample's shape as batches give it, by input if `x` is. None is a free length."""
        return of_role("x", self._shapes()) or ()

    @property
    def label_shape(self) -> Shapes | None:
        """One sample's target, by output if `y` is, or None."""
        return of_role("y", self._shapes())

    @property
    def label_kind(self) -> str | dict[str, str] | None:
        """It is "class" for named classes, labels 0, 1, ... or a few whole numbers, or "number"."""
        return of_role("y", {key: self._kind(key) for key in self.fields if key[0] == "y"})

    def fingerprint(self) -> str:
        """A digest by which a resumed run notices other data, the same whether or not it streams.

        It covers every value, and so reads all of the data once.
        """
        return self.digest()

    def shared_rows(self, other: "Dataset") -> str | None:
        """The rows of files that both hold, in words such as "160 rows of a.csv", or None."""
        if not isinstance(other, Dataset):
            raise ArgumentTypeError(f"expected a data set, got {type(other).__name__}")
        return provenance.shared(self.provenance, other.provenance)

    def mixing(self) -> order.Mixing:
        """How `batches` shuffles, which for a stream depends on the memory and on the files."""
        streamed = [field for field in self.fields.values() if isinstance(field, Column)]
        return order.mixing(len(self), streamed, self._memory())

    def batches(
        self,
        size: int,
        shuffle: bool = False,
        *,
        seed: int | None = None,
        start: int = 0,
        part: tuple[int, int] = (0, 1),
        x_box: Boxes | None = None,
        y_box: Boxes | None = None,
        mixing: order.Mixing | None = None,
    ) -> Generator[Samples]:
        """Every sample once, less the first `start` batches. The last batch may be short.

        The order and the augmentation follow from `seed` and `size`; `lm.seed` decides if a shuffle
        has no seed. With neither, crops are central and nothing is flipped. `part=(rank, ranks)`
        reads only that share of each batch, which may be empty. `x_box` and `y_box`, tuples of
        slices of a sample's axes (or dicts of them, like `x` and `y`), read only part of a sample.
        The `mixing()` of the same samples, held in another way, gives the order that they had.
        """
        size, start = checks.integer("the batch size", size, 1), checks.integer("start", start, 0)
        shuffle = checks.flag("shuffle", shuffle)
        boxes = checked_boxes("x", x_box, self.fields) | checked_boxes("y", y_box, self.fields)
        if seed is not None:
            seed = checks.integer("seed", seed, 0)
        elif shuffle:
            seed = random.next_key()
        mixing = self.mixing() if mixing is None else mixing
        if not isinstance(mixing, order.Mixing) or (
            self.has_rows and mixing.edges[-1] != len(self)
        ):
            raise ArgumentError(f"mixing must be the mixing() of a data set of {len(self)} samples")
        return self._epoch(size, seed, checked_part(part), boxes, shuffle, start, mixing)

    def split(
        self,
        fraction: float = 0.8,
        *,
        shuffle: bool = True,
        stratify: bool = True,
        seed: int | None = None,
    ) -> tuple["Dataset", "Dataset"]:
        """`fraction` of the samples (of each class), and the rest. An event is never divided."""
        count = round(checks.number("the fraction", fraction, 0, 1) * len(self))
        if not 0 < count < len(self):
            raise ArgumentError(f"a split of {len(self)} samples at {fraction} leaves a part empty")
        events = provenance.event_edges(self.provenance)
        kinship = provenance.kinship_of(self.provenance)
        if not checks.flag("shuffle", shuffle):
            if kinship is not None:
                return self._parts(kinship.split_in_order(count))
            if events is not None:
                count = events[1:-1][abs(_several(events, 2)[1:-1] - count).argmin()]
            return self._parts(np.arange(len(self)) < count)
        labels = self._strata(stratify)
        if events is not None:
            total = len(_several(events, 2)) - 1
            count = min(max(round(fraction * total), 1), total - 1)
            first = sampling.split(total, count, sampling.rarest(labels, events), seed)
            return self._parts(np.repeat(first, np.diff(events)))
        if kinship is not None:
            return self._parts(kinship.split(count, labels, seed))
        if (edges := self._volume_edges()) is not None:
            return self._parts(volumes.split(edges, count, labels, seed))
        return self._parts(sampling.split(len(self), count, labels, seed))

    def folds(
        self,
        number: int = 5,
        *,
        by: str | None = None,
        stratify: bool = True,
        seed: int | None = None,
    ) -> Iterator[tuple["Dataset", "Dataset"]]:
        """The training and the held-out part of each fold. Each sample is held out once.

        The folds are drawn at random, or are the remainders of the source's column or formula `by`.
        """
        number = checks.integer("the number of folds", number, 2, max(len(self), 1))
        if by is not None:
            check_none_is_empty(values := self.values_of(by), number, by)
            fold = fold_numbers(values, number, by)
        elif (events := provenance.event_edges(self.provenance)) is not None:
            labels = sampling.rarest(self._strata(stratify), _several(events, number))
            fold = np.repeat(sampling.folds(len(events) - 1, number, labels, seed), np.diff(events))
        elif (kinship := provenance.kinship_of(self.provenance)) is not None:
            fold = kinship.folds(number, self._strata(stratify), seed)
        elif (edges := self._volume_edges()) is not None:
            fold = volumes.folds(edges, number, self._strata(stratify), seed)
        else:
            fold = sampling.folds(len(self), number, self._strata(stratify), seed)
        return (self._parts(fold != index) for index in range(number))

    def values_of(self, formula: str) -> Buffer:
        """For each sample, the exact value of one of its source's columns, or of a formula."""
        from lamella.data import entries  # The readers slow down `import lamella`.

        with entries.opened(self.provenance, self.memory) as found:
            return found.of_samples(formula)

    def selected(self, chosen: Buffer) -> "Dataset":
        """The samples for which `chosen` is true."""
        return self._subset(np.flatnonzero(chosen))

    def balanced(self, method: str = "weights", *, seed: int | None = None) -> "Dataset":
        """Classes that count alike: by "weights", "oversample" or "undersample". Split first."""
        checks.choice("method", method, BALANCE_METHODS)
        if (labels := self._strata(True)) is None:
            raise ArgumentError("balancing needs one class label for each sample")
        if method == "weights":
            result = self.with_weights(sampling.balancing_weights(labels, self.weights))
        else:
            result = self._subset(sampling.resampled(labels, method == "oversample", seed))
        result.oversampled |= len(result) > len(self)
        result.balance_method = method
        return result

    def augmented(
        self,
        *,
        flip: checks.Ints = (),
        crop: checks.Ints | None = None,
        channels_last: bool = False,
        rotate: float = 0,
        scale: float = 0,
        elastic: float = 0,
        intensity: float = 0,
        chance: float = 0.25,
        spacing: Sequence[float] | None = None,
    ) -> "Dataset":
        """Batches with each sample cropped at random, and mirrored along each axis half the time.

        `flip` counts axes as NumPy does in a batch; `crop` gives the extents of the last spatial
        axes. Inputs and labels on the same grid move together. Split first.

        Each with that `chance`, a sample is also turned by up to `rotate` degrees, scaled by up to
        1 + `scale`, and bent by up to `elastic` times its size. `intensity=1` changes the inputs'
        blur, gamma, contrast, brightness and noise. `spacing` is the size of a cell on each axis.
        """
        shapes = {
            (role, name): field.shape[1:]
            for (role, name), field in self.fields.items()
            if (role in ("x", "y") or (role == "weights" and len(field.shape) > 1))
            and None not in field.shape
            and ("mask", name) not in self.fields
        }
        if self.augmentation is not None:
            raise ArgumentError("the data is augmented already; give all changes in one call")
        result = copy.copy(self)
        last = checks.flag("channels_last", channels_last)
        changes = Distortion.checked(rotate, scale, elastic, intensity, chance)
        result.augmentation = augment.make_augmentation(shapes, flip, crop, last, changes, spacing)
        return result

    def with_weights(self, weights: Any) -> "Dataset":
        """The same samples with other weights, or with none."""
        fields = {key: field for key, field in self.fields.items() if key[0] != "weights"}
        if weights is not None:
            fields["weights", None] = self._checked_weights(weights)
            if self.augmentation is not None and fields["weights", None].shape[1:]:
                raise ArgumentError("weights for each cell must be given before `augmented`")
        result = self.with_fields(fields)
        result.balance_method = None if self.balance_method == "weights" else self.balance_method
        return result

    def with_unit_weights(self) -> "Dataset":
        """Rescales weights to a mean magnitude of 1, since cross sections make them tiny."""
        if self.weights is None or not len(self):
            return self
        magnitude = np.abs(self.weights, dtype=np.float64).mean()
        if magnitude == 0:
            raise ArgumentError("all of the samples' weights are zero")
        # The Trainer names the sample whose weight is not finite.
        return self._reweighted(self.weights / magnitude) if math.isfinite(magnitude) else self

    def without_negative_weights(self) -> "Dataset":
        """They are set to zero."""
        return self if self.weights is None else self._reweighted(self.weights.clip(min=0))

    def digest(self, **options: Any) -> str:
        """The fingerprint, with the options of the function of that name."""
        described: tuple[Any, ...] = (len(self), self._shapes(), self.classes, self.augmentation)
        if self.augmentation and self.augmentation.distortion:
            described += (self.augmentation.distortion,)
        return fingerprint(repr(described), self.fields, **options)

    def extent(self) -> str:
        """How much it holds, in words."""
        return f"{len(self):,} samples"

    def unknown_label(self) -> float | None:
        """The target that its batches may have where there is none, as outside a scan."""
        return None

    def marking_unknown_as(self, label: float) -> "Dataset":
        """With this in place of its `unknown_label`."""
        return self

    def is_repeatable(self) -> bool:
        """Whether its digest is the same each time."""
        return True

    def random_state(self) -> Any:
        """What its later epochs depend on, beside their seeds."""
        return None

    def load_random_state(self, state: Any) -> None:
        """Takes back what `random_state` gave between two epochs."""

    def batch_count(self, size: int) -> int | None:
        """None if only a pass can tell."""
        return -(-len(self) // size)

    def naming(self) -> dict[str, Any]:
        """The attributes that name its columns and classes."""
        return {name: value for name in _NAMING if (value := getattr(self, name))}

    def model_metadata(self) -> dict[str, Any]:
        """What a model that is trained on it must remember, to read new data in the same way."""
        return {}

    def balanced_like(self, training: "Dataset") -> "Dataset":
        """Held-out data in which each class counts as it does in the loss on `training`."""
        if training.balance_method is None or self.balance_method is not None:
            return self
        # A lone target has a key only if it came in a dict.
        targets: Any = {key: field for key, field in self.fields.items() if key[0] == "y"}
        labels = np.ravel(targets.get(training.class_label_key(), next(iter(targets.values()))))
        if training.balance_method == "weights" or self.weights is None:
            return self.with_weights(sampling.balancing_weights(labels, self.weights))
        # Resampling evens out the numbers of samples, and not the sums of their weights.
        weights = self.weights * sampling.balancing_weights(labels, None)
        return self.with_weights(weights * (abs(self.weights).sum() / abs(weights).sum()))

    def with_fields(self, fields: dict[Key, Field]) -> "Dataset":
        result = copy.copy(self)
        result.fields = fields
        return result

    def class_label_key(self) -> Any:
        """That of the first target that is one class label for each sample, or None."""
        targets = (key for key in self.fields if key[0] == "y")
        single = (key for key in targets if is_single(self.fields[key].shape[1:]))
        return next((key for key in single if self._kind(key) == "class"), None)

    def _epoch(
        self,
        size: int,
        seed: int | None,
        part: tuple[int, int],
        boxes: Mapping[Key, Box],
        shuffle: bool,
        start: int,
        mixing: order.Mixing,
    ) -> Generator[Samples]:
        epoch = Epoch(self.fields, self.augmentation, size, seed, part, boxes, self.naming())
        return epoch.batches(shuffle, start, self._memory(), mixing)

    def _volume_edges(self) -> Buffer | None:
        """The rows between the files, if each is a volume and the samples are its slices."""
        edges = np.unique(provenance.edges(self.provenance))
        from_files = all(rows.file for rows in self.provenance)
        return edges if volumes.are_slices(self.fields, edges, from_files) else None

    def _checked_weights(self, given: Any) -> Buffer:
        weights = as_numbers(given, "weights")
        own = weights[:, 0] if weights.shape[1:2] == (1,) else weights
        targets = [field.shape[1:] for key, field in self.fields.items() if key[0] == "y"]
        has_cells = not targets or not all(map(is_single, targets))
        if weights.shape[:1] != (len(self),) or (own.ndim > 1 and not has_cells):
            raise ShapeError(
                f"{len(self)} samples came with weights of shape {weights.shape}; give one for "
                f"each sample{', or for each of its cells' * has_cells}"
            )
        return own

    def _reweighted(self, weights: Any) -> "Dataset":
        """With weights that are derived from its own, so that it still counts as balanced."""
        return self.with_fields(self.fields | {("weights", None): weights})

    def _memory(self) -> int:
        return 0 if self.in_memory else budget(self._budget)

    def _subset(self, rows: Buffer) -> "Dataset":
        result = self.with_fields(
            {
                key: RowSubset(field, rows) if isinstance(field, Column) else field[rows]
                for key, field in self.fields.items()
            }
        )
        result.provenance = provenance.subset(self.provenance, rows)
        return result

    def _parts(self, first: Buffer) -> tuple["Dataset", "Dataset"]:
        if self.oversampled:
            raise ArgumentError(
                "oversampled data cannot be split, as both parts would hold copies of the same "
                "samples; split first, and balance the training part"
            )
        return self._subset(np.flatnonzero(first)), self._subset(np.flatnonzero(~first))

    def _whole(self, role: str) -> dict[Key, Any]:
        fields = {key: field for key, field in self.fields.items() if key[0] == role}
        for key, field in fields.items():
            if isinstance(field, Ragged):
                fields[key] = padded(key, field, int(field.lengths.max(initial=1)))[0]
        return fields

    def _shapes(self) -> dict[Key, SampleShape]:
        shapes = {key: sample_shape(key, field) for key, field in self.fields.items()}
        if self.augmentation is None:
            return shapes
        return {key: self.augmentation.shape(key, shape) for key, shape in shapes.items()}

    def _kind(self, key: Key) -> str:
        field = self.fields[key]
        whole = field.dtype.kind != "f"
        if self.classes is not None and whole:
            return "class"
        if not isinstance(field, np.ndarray) or not _is_small(field, key):
            return "class" if whole else "number"
        values = np.unique(field)
        few = len(values) <= MOST_UNNAMED_CLASSES and (values == np.trunc(values)).all()
        numbered = whole and np.array_equal(values, np.arange(len(values)))
        return "class" if few or numbered else "number"

    def _strata(self, stratify: bool) -> Buffer | None:
        key = self.class_label_key() if checks.flag("stratify", stratify) else None
        return None if key is None else np.ravel(np.asarray(self.fields[key]))

    def __repr__(self) -> str:
        shapes = " and ".join(str(shape) for key, shape in self._shapes().items() if key[0] == "x")
        streaming = "" if self.in_memory else ", streaming"
        return f"Dataset({len(self):,} samples of shape {shapes}{streaming})"


def _several(events: Buffer, parts: int) -> Buffer:
    """The edges between events, if there are enough."""
    if len(events) <= parts:
        raise ArgumentError(
            f"the objects of an event stay together, and {len(events) - 1} events cannot form "
            f"{parts} parts"
        )
    return events


def _is_small(field: Field, key: Key) -> bool:
    return key[0] == "weights" or is_single(field.shape[1:])
