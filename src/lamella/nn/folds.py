"""The models of a cross-validation, as one that scores each sample out of fold."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from lamella.core import checks, frames
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from lamella.core.folds import fold_numbers
from lamella.nn import masking
from lamella.nn.layer import Layer
from lamella.nn.model import Model
from lamella.nn.prediction.batches import batch_size_for
from lamella.nn.prediction.columns import from_frames
from lamella.nn.prediction.data_sets import input_blocks, is_data_set, joined_results


class Folds(Layer):
    """Scores each sample with `models[k]`, where k is the formula `by` modulo their number.

    `models[k]` must have been trained without that fold, as on the kth pair of
    `data.folds(len(models), by=by)`. `folds[k]` gives it back. The models may differ inside, but
    must have the same inputs, outputs and classes.
    """

    fixed_settings = ("models",)

    def __init__(self, models: Sequence[Model], by: str, *, name: str | None = None) -> None:
        super().__init__(name=name)
        if not checks.is_sequence(models) or not all(isinstance(x, Model) for x in models):
            raise ArgumentTypeError(f"models must be a list of models, got {models!r}")
        if not isinstance(by, str) or not by.strip():
            raise ArgumentTypeError(f"by must be a column's name or a formula, got {by!r}")
        if len(models) < 2 or len(set(map(id, models))) < len(models):
            raise ArgumentError("give two or more folds, and a model of its own for each")
        self.models, self.by = list(models), by
        self.dtype = models[0].dtype
        first, *others = map(_interface, models)
        for fold, other in enumerate(others, start=1):
            for what in (what for what in first if first[what] != other[what]):
                raise ArgumentError(
                    f"the {what} are {first[what]} in fold 0, but {other[what]} in fold {fold}"
                )
        if any(model.carries_state() for model in models):
            raise ArgumentError("a stateful layer needs all samples in order, and so has no folds")

    def __len__(self) -> int:
        return len(self.models)

    def __iter__(self) -> Iterator[Model]:
        return iter(self.models)

    def __getitem__(self, fold: int) -> Model:
        """The model that never saw this fold."""
        return self.models[checks.integer("the fold", fold, -len(self), len(self) - 1)]

    @property
    def feature_names(self) -> dict[str, list[str]] | None:
        return self.models[0].feature_names

    @property
    def class_names(self) -> tuple[str, ...] | None:
        return self.models[0].class_names

    def forward(self, *inputs: Any) -> Any:
        raise StateError("each fold has a model of its own; use predict, or call one, as folds[0]")

    def predict(self, x: Any, *, by: Any = None, mask: Any = None, **options: Any) -> Any:
        """As `Model.predict`. Each sample runs through the model of its fold alone.

        A data set or a data frame brings the column that the folds go by. With arrays, `by` holds
        its values, such as the event numbers.
        """
        if options.get("out") is not None:
            raise ArgumentError("out= is for a single model; use lm.write_predictions")
        first = self.models[0]
        numbers = self.numbers(x, by)
        if not is_data_set(x):
            mask = masking.mask_of(x) if mask is None else mask
            return self._predict(
                first.checked_inputs(from_frames(first, x)), mask, numbers, options
            )
        if mask is not None:
            raise ArgumentError("a data set brings its own mask; make it with Dataset(..., mask=)")
        _check_count(len(x), numbers)
        if not len(x):
            raise ArgumentError("there are no samples")
        parts, size = [], options.get("batch_size")
        for block, masks in input_blocks(first, x, size, x.feature_names, len(self)):
            inputs = first.checked_inputs(block)
            own, numbers = np.split(numbers, [len(inputs[0])])
            parts.append(self._predict(inputs, masks, own, options))
        return joined_results(parts)

    def numbers(self, x: Any, by: Any = None) -> Buffer:
        """The fold of each sample, from the arguments of `predict`."""
        values = self._values_in(x) if by is None else by
        return fold_numbers(frames.plain_array(values), len(self), self.by)

    def _values_in(self, x: Any) -> Any:
        if is_data_set(x):
            try:
                return x.values_of(self.by)
            except ArgumentError as error:
                raise ArgumentError(
                    f"the folds go by {self.by!r}, to find the model that never saw a sample, but "
                    f"{error}. Name another column with --fold-by, or in Python with "
                    "nn.Folds(folds.models, by). New data may also go to a single fold's model"
                ) from None
        if frames.is_frame(x) and self.by in (columns := frames.columns_of(x)):
            return columns[self.by]
        raise ArgumentError(
            f"each sample is scored by the model of its fold, which goes by {self.by!r}; give its "
            "values as by=, or read the data with lm.data.load(source, model=folds)"
        )

    def _predict(
        self, inputs: list[Buffer], mask: Any, numbers: Buffer, options: Mapping[str, Any]
    ) -> Any:
        graph, count = self.models[0].graph, len(inputs[0])
        _check_count(count, numbers)
        masks = dict(zip(graph.input_names, self[0].checked_masks(mask, inputs), strict=True))
        size = batch_size_for(inputs, options.get("batch_size"))
        results: dict[str, Buffer] = {}
        for fold in np.unique(numbers).tolist() or [0]:
            rows = np.flatnonzero(numbers == fold)
            # A short last batch would have another size each time, and each size costs a plan.
            run = np.pad(rows, (0, -len(rows) % size), "edge") if len(rows) > size else rows
            found = self[fold].predict(
                {name: x[run] for name, x in zip(graph.input_names, inputs, strict=True)},
                mask={name: x[run] for name, x in masks.items() if x is not None} or None,
                **options,
            )
            for name, y in (found if isinstance(found, dict) else {"": found}).items():
                whole = results.get(name, np.empty((count, *y.shape[1:]), y.dtype))
                results[name] = whole.astype(np.result_type(whole, y), copy=False)
                results[name][rows] = y[: len(rows)]
        return results if len(results) > 1 else results[""]

    def summary(self, batch_size: int = 32) -> str:
        """That of each model, and once for those whose layers are alike."""
        alike: dict[str, list[str]] = {}
        for fold, model in enumerate(self.models):
            alike.setdefault(model.summary(batch_size), []).append(str(fold))
        return "\n\n".join(
            f"The net of fold{'s' * (len(folds) > 1)} {', '.join(folds)}:\n{table}"
            for table, folds in alike.items()
        )

    def __repr__(self) -> str:
        return f"Folds({len(self)} models, by={self.by!r})"


def _interface(model: Model) -> dict[str, Any]:
    """What a user of the model sees of it."""
    graph = model.graph
    several = len(graph.outputs) > 1  # The name of a lone output shows nowhere.
    return {
        "inputs": dict(zip(graph.input_names, (x.data_shape for x in graph.inputs), strict=True)),
        "features": model.feature_names,
        "names of the outputs": list(graph.output_names) if several else None,
        "shapes of the outputs": [output.shape for output in graph.outputs],
        "classes": model.class_names,
        "activations": model.activation_names(),
    }


def _check_count(samples: int, numbers: Buffer) -> None:
    if samples != len(numbers):
        raise ShapeError(f"{samples} samples came with {len(numbers)} values of by")
