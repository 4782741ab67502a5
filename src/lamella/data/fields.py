"""The parts of a data set, and of one of its batches."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, TypeVar

import numpy as np

from lamella.core import frames, loaders
from lamella.core.dtypes import Buffer, as_numbers, float_dtype_for, on_disk
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.data.columns import Column, SampleShape, Sliced, is_hdf5
from lamella.data.derived import Derived
from lamella.data.ragged import Ragged

#: One array, or one for each input or output of a model, by name.
Arrays = Buffer | dict[str, Buffer]
#: A field's role ("x", "y", "weights" or "mask") and, where a role has several, its name.
Key = tuple[str, str | None]
Field = Buffer | Ragged | Column
Classes = tuple[str, ...]

#: The input that single numbers form beside arrays, unless the user names it.
SCALARS = "scalars"

T = TypeVar("T")

_USUAL_LENGTH = 64


@dataclass(frozen=True, eq=False)
class Samples:
    """One batch. `mask` is (batch, time), by input if `x` is, and None if no sample is padded."""

    x: Arrays
    y: Arrays | None
    weights: Buffer | None
    mask: Arrays | None = None
    _: KW_ONLY
    #: Which of the data set's samples these are.
    rows: Buffer | None = None
    #: The size of the whole batch, of which this may be one rank's part.
    total: int | None = None
    #: The data set's attributes that name its columns and classes. `replace` drops them.
    naming: dict[str, Any] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(next(iter(self.x.values())) if isinstance(self.x, dict) else self.x)


@dataclass(frozen=True)
class Per:
    """The objects that are the samples, and what belongs to each. A model keeps it."""

    collection: str
    #: The columns that hold the index of their objects' owner. None is yet to be found out.
    constituents: tuple[str, ...] | None = None
    constituents_are_guessed: bool = False
    #: By column: the collection, one of the `constituents`, or "" for the event.
    owners: dict[str, str] = field(default_factory=dict)


def keyed(role: str, given: Any) -> dict[Key, Any]:
    """From None, one value or a dict by name."""
    if not isinstance(given, Mapping):
        return {} if given is None else {(role, None): given}
    return {(role, name): value for name, value in given.items() if value is not None}


def with_cells_unknown(y: Any, mask: Any) -> tuple[Any, Any]:
    """A mask with two or more axes beside the batch is for the targets, which it sets to NaN."""
    if y is None or len(getattr(mask, "shape", ())) < 3:
        return y, mask
    if isinstance(y, Mapping):
        return {name: with_cells_unknown(each, mask)[0] for name, each in y.items()}, None
    values, known = as_numbers(y, "the targets"), as_numbers(mask, "the mask")
    if known.dtype != bool and not np.isin(known, (0, 1)).all():
        raise ArgumentError("a mask holds only 0 and 1; other numbers for each cell are weights")
    if known.ndim < values.ndim:
        known = known[:, None]
    elif known.ndim > values.ndim and known.shape[1] == 1:
        known = known[:, 0]
    if known.shape not in (values.shape, (len(values), 1, *values.shape[2:])):
        raise ShapeError(
            f"a mask is (samples, time), or has a value for each cell of the targets, which are "
            f"{values.shape}; got {mask.shape}"
        )
    return np.where(known, values.astype(float_dtype_for(values), copy=False), np.nan), None


def of_role(role: str, fields: Mapping[Key, T]) -> T | dict[str, T] | None:
    """The reverse of `keyed`."""
    named = {name: value for (of, name), value in fields.items() if of == role and name is not None}
    return named or fields.get((role, None))


def title(key: Key) -> str:
    role, name = key
    return role if name is None else f"{role}[{name!r}]"


def _checked_names(what: str, given: Any) -> list[str]:
    """They go by position, which a set does not have."""
    if isinstance(given, str | bytes | set | frozenset) or not isinstance(given, Iterable):
        raise ArgumentTypeError(f"{what} must be a list of names, got {given!r}")
    return list(map(str, given))


def column_names(role: str, arrays: Any, what: str, given: Any) -> Any:
    """The names that are `given` for the arrays of a role, or else those of their data frames."""
    own = {key: frames.names_of(values) for key, values in keyed(role, arrays).items()}
    names = {key: _checked_names(what, listed) for key, listed in keyed(role, given).items()}
    for key, listed in names.items():
        places = {name: place for place, name in enumerate(own.get(key) or ())}
        if any(places.get(name, place) != place for place, name in enumerate(listed)):
            raise ArgumentError(
                f"{what} are {listed}, but the columns of {title(key)} are {own[key]}; "
                f"put the columns in that order, or leave {what} out"
            )
    return of_role(role, {key: found for key, found in own.items() if found} | names)


def checked_classes(classes: Any) -> Classes | None:
    if classes is None:
        return None
    names = _checked_names("classes", classes)
    if len(set(names)) != len(names):
        raise ArgumentError(f"a class is named twice in {names}")
    return tuple(names)


def as_field(values: Any, key: Key) -> Field:
    field: Field
    if isinstance(values, Column | Ragged):
        field = values
    elif loaders.derives_from(values, "Dataset") or loaders.derives_from(values, "DataLoader"):
        raise ArgumentTypeError(
            f"{title(key)} must be an array; hand a {type(values).__name__} to fit as it is, or "
            "read it once with lm.data.load"
        )
    elif on_disk(values) and values.shape:
        field = _from_hdf5(values) if is_hdf5(values) else Sliced(values, title(key))
        if field.dtype.names:
            field = Derived([field], lambda records: frames.named_array(records, title(key))[0])
    elif frames.is_frame(values) or frames.is_series(values):
        field = frames.named_array(values, title(key))[0]
    elif key[0] == "y" and _is_text(values):
        raise ArgumentTypeError(
            f"{title(key)} must hold real numbers, got text; lm.data.load((x, y)) numbers it"
        )
    else:
        field = as_numbers(values, title(key))
    if field.dtype.kind not in "biuf":
        raise ArgumentTypeError(f"{title(key)} must hold real numbers, got dtype {field.dtype}")
    if not field.shape:
        raise ShapeError(f"{title(key)} must have one row per sample, got a single number")
    return field


def _from_hdf5(values: Any) -> Column:
    """As `load` reads it. The readers are imported late, as they slow down `import lamella`."""
    from lamella.data.readers import hdf5
    from lamella.data.table import Resources

    return hdf5.column(values, Resources(0))


def _is_text(values: Any) -> bool:
    several = isinstance(values, list | tuple) or np.ndim(values) == 1
    return several and isinstance(next(iter(values), None), str | bytes)


def is_single(shape: object) -> bool:
    """Whether a sample of this shape is one value."""
    return shape in ((), (1,))


def rough_size(shapes: SampleShape | Mapping[str, SampleShape]) -> int:
    """About how many numbers one sample holds, in all of its inputs."""
    each = keyed("x", shapes).values()
    return sum(math.prod(n or _USUAL_LENGTH for n in shape) for shape in each)


def lengths_of(field: Field) -> Buffer | None:
    return None if isinstance(field, np.ndarray) or None not in field.shape else field.lengths


def padded(key: Key, sequences: Ragged, length: int) -> tuple[Buffer, Buffer]:
    """The values and their mask."""
    values, mask = sequences.padded(length)
    return values[:, 0] if _is_class_per_step(key, sequences) else values, mask


def sample_shape(key: Key, field: Field) -> SampleShape:
    return (None,) if _is_class_per_step(key, field) else field.shape[1:]


def _is_class_per_step(key: Key, field: Field) -> bool:
    """Such labels are (batch, time), as the losses take them."""
    return key[0] == "y" and field.shape[1:] == (1, None) and field.dtype.kind != "f"
