"""What all transforms share: chosen columns, fitted state, and the way to their data."""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from lamella import ops
from lamella.autograd.variable import Variable, apply
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.changes import ChangeToken
from lamella.core.checks import Ints
from lamella.core.dtypes import BOOL, FLOAT64, INT64, Buffer, DType, as_numbers
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.recording import unrecorded
from lamella.nn.layers.base import SingleInput
from lamella.nn.masks import Mask
from lamella.nn.mode import current_mode
from lamella.nn.symbol import SampleShape
from lamella.nn.transforms.statistics import Pieces
from lamella.ops.arrays import as_float
from lamella.ops.masks import mask_values
from lamella.primitives.transform import Guarded

# Data is converted to float64 about this many numbers at a time.
_PIECE = 2**17
# Of float32's 24 bits, an offset of more spreads than this would take up ten.
_LARGE_OFFSET = 1024
_SMALLEST = 1e-30


class Reached(BaseException):
    """Carries what an unfitted transform was given. It passes a layer's `except Exception`."""

    def __init__(self, transform: "Transform", x: Buffer, mask: Buffer | None) -> None:
        self.transform, self.x, self.mask = transform, x, mask


class Batch(NamedTuple):
    x: Buffer  # (batch, features, *space)
    weights: Buffer | None  # (batch,)
    mask: Buffer | None  # (batch, time), or (batch,)


class Transform(SingleInput):
    """A map of the features on axis 1 that is fitted to data, and not trained.

    It acts on `columns`, by default on all, and passes the others through. Its state is float64
    and covers every feature. A subclass gives `_make_state`, `_fit`, `_map` and `_unmap`.
    """

    stepwise = True
    needs_row_mask = True  # For fitting.
    fixed_settings: ClassVar[tuple[str, ...]] = ("columns", "points")
    state_follows_dtype = False
    #: Whether NaN in its input stands for a missing value, and is no error.
    takes_missing = False

    def __init__(self, *, columns: Ints | None = None, name: str | None = None) -> None:
        super().__init__(name=name)
        self.columns = None if columns is None else checks.integers("columns", columns)
        if self.columns == ():
            raise ArgumentError("columns must name at least one column; None stands for all")

    @property
    def fitted(self) -> bool:
        """Whether it has its statistics, from a fit or from `set`."""
        return self.built and bool(self.is_fitted)

    @property
    def needs_float64(self) -> bool:
        """Whether its data has a large offset, as time stamps do.

        A model then hands it unrounded values, and rounds the result.
        """
        # A step asks this each time, so the answer is kept until the state changes.
        token, answer = vars(self).get("_precision", (ChangeToken(), None))
        if not token.valid:
            with unrecorded():
                answer = bool(self.offset_in_spreads() > _LARGE_OFFSET) if self.fitted else None
            storages = [variable.data.storage.notifier for _, variable in self.own_leaves()]
            vars(self)["_precision"] = (ChangeToken([self.change_notifier, *storages]), answer)
        return current_mode().fitting if answer is None else answer

    def offset_in_spreads(self) -> float:
        """The largest distance of a column's values from zero, in units of their spread."""
        return 0

    def build(self, shape: SampleShape) -> None:
        features = shape[0] if shape else None
        if not features:
            raise ShapeError(f"it wants (batch, features, ...), got samples of shape {shape}")
        #: For each feature, whether it is transformed.
        self.chosen: Buffer = np.full(features, self.columns is None)
        for column in self.columns or ():
            if not -features <= column < features:
                raise ArgumentError(f"there is no column {column} among {features} features")
            self.chosen[column] = True
        self.is_fitted = Variable(shape=(), dtype=INT64)
        self._make_state(features)

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if shape[:1] != self.chosen.shape:
            raise ShapeError(
                f"it was built for {len(self.chosen)} features, got samples of shape {shape}"
            )
        return shape

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        self.output_shape(x.shape[1:])
        if current_mode().fitting and not self.fitted:
            raise Reached(self, x.numpy(), None if mask is None else mask.values.numpy())
        return self._map(as_float(x))

    def inverse(self, y: Any) -> Variable:
        """The input that gives `y`."""
        y = as_float(y)
        self.build_once([y.shape[1:]])
        self.output_shape(y.shape[1:])
        return self._unmap(y)

    def fit(self, x: Any, *, weights: Any = None, mask: Any = None) -> Self:
        """Fits it, or fits it again, to one array. `Trainer.fit` does this for a whole model."""
        batch = checked_batch(x, weights, mask)
        return self.fit_batches(lambda: [batch])

    def fit_batches(self, batches: Callable[[], Iterable[Batch]]) -> Self:
        with self.naming_errors(self.name):
            self._fit(lambda: self._pieces(batches()))
        return self

    def _make_state(self, features: int) -> None:
        """Makes the Variables, with values that leave a column as it is."""

    @abstractmethod
    def _fit(self, pieces: Pieces) -> None:
        """Ends in `_store`. `pieces` holds the chosen columns alone."""

    @abstractmethod
    def _map(self, x: Variable) -> Variable: ...

    @abstractmethod
    def _unmap(self, y: Variable) -> Variable: ...

    def _given(self, what: str, values: Any, ndim: int = 1) -> Buffer:
        """An argument of `set`, with a row per chosen column. It builds the layer if it can."""
        array = np.asarray(as_numbers(values, what), FLOAT64)
        if array.ndim != ndim or not array.size or not np.isfinite(array).all():
            raise ArgumentError(f"{what} must be finite numbers on {ndim} axes, got {array!r}")
        if not self.built and self.columns is not None:
            raise ArgumentError("a transform with columns must be built, by a call, before set")
        self.build_once([array.shape[:1]])
        if len(array) != self.chosen.sum():
            raise ShapeError(f"{what} must cover {self.chosen.sum()} columns, got {len(array)}")
        return array

    def _store(self, **rows: Any) -> Self:
        """Sets the chosen columns' rows of the named Variables."""
        for name, values in rows.items():
            whole = getattr(self, name).numpy().astype(FLOAT64)  # A file may hold it in float32.
            whole[self.chosen] = values
            setattr(self, name, state(whole))
        self.is_fitted.assign(1)
        return self

    def _checked(self, state: Variable) -> Variable:
        """The same values, through an op that fails if the transform is not fitted."""
        if current_mode().probing:  # A layer that holds it is being tried for its shape.
            return state
        label = f"{self.name!r} " if self.name else ""
        complaint = (
            f"layer {label}({type(self).__name__}) is not fitted: train the model with "
            "Trainer.fit, which fits it to the training data, or call the layer's own fit(x)"
        )
        return apply(Guarded(complaint), self.is_fitted, state)

    def _only_chosen(self, changed: Variable, unchanged: Any) -> Variable:
        if self.chosen.all():
            return changed
        return ops.where(per_feature(state(self.chosen, BOOL), changed), changed, unchanged)

    def _pieces(self, batches: Iterable[Batch]) -> Iterator[tuple[Buffer, Buffer]]:
        empty = True
        for batch in batches:
            self.build_once([batch.x.shape[1:]])
            self.output_shape(batch.x.shape[1:])
            for values, weights in _cells(batch, self.chosen):
                bad = np.isinf(values) if self.takes_missing else ~np.isfinite(values)
                self._refuse(bad, values, "cut such rows, or fill them in")
                empty = False
                yield values, weights
        if empty:
            raise ArgumentError("it cannot be fitted: no sample has a weight and an unmasked step")

    def _refuse(self, bad: Buffer, values: Buffer, remedy: str) -> None:
        if bad.any():
            row, position = np.argwhere(bad)[0]
            column = np.flatnonzero(self.chosen)[row]
            raise ArgumentError(
                f"it cannot be fitted: column {column} holds {values[row, position]:g}; {remedy}"
            )


def checked_batch(x: Any, weights: Any, mask: Any) -> Batch:
    values = as_numbers(x, "the data")
    if values.ndim < 2:
        raise ShapeError(f"the data must be (samples, features, ...), got shape {values.shape}")
    cells = values.shape[:1] + values.shape[2:]
    if weights is not None:
        weights = as_numbers(weights, "weights")
        if weights.shape not in (cells[:1], cells) or not np.isfinite(weights).all():
            raise ArgumentError(f"weights must be {len(values)} finite numbers, got {weights!r}")
    if mask is not None:
        mask = mask_values(mask)
        if mask.shape not in (cells[:2], cells):
            raise ShapeError(
                f"the mask must be (samples, time) of {values.shape}, got {mask.shape}"
            )
    return Batch(values, weights, mask)


def _cells(batch: Batch, chosen: Buffer) -> Iterator[tuple[Buffer, Buffer]]:
    """The cells that count, as (values (columns, n), weights (n,))."""
    step = max(1, _PIECE // max(1, math.prod(batch.x.shape[1:])))
    for start in range(0, len(batch.x), step):
        rows = slice(start, start + step)
        x = batch.x[rows] if chosen.all() else batch.x[rows][:, chosen]
        values = np.array(x.swapaxes(0, 1), FLOAT64, order="C")
        weights: Buffer = np.ones(values.shape[1:])
        for factor in (batch.weights, batch.mask):
            if factor is not None:
                weights.T[...] *= factor[rows].T
        values, weights = values.reshape(len(values), weights.size), weights.reshape(-1)
        if not weights.all():
            values, weights = values[:, weights != 0], weights[weights != 0]
        if weights.size:
            yield values, weights


def from_zero(center: Buffer) -> Buffer:
    """The distance from zero. float32 ends at tiny values, so these count as offset too."""
    return np.asarray(abs(center) + _SMALLEST)


def state(values: Buffer, dtype: DType = FLOAT64) -> Variable:
    """A copy, since a plan caches nothing that it derives from memory shared with NumPy."""
    return Variable(Array.owning(values.astype(dtype)))


def per_feature(values: Variable, x: Variable) -> Variable:
    """One value per feature, shaped to broadcast over x."""
    return values.reshape(values.shape + (1,) * (x.ndim - 2))
