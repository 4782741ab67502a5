"""The placeholders on which layers are called to describe a graph, and their types."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import DType
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.nn.signatures import Constructed

#: One sample's shape, channels first. None is a free length.
SampleShape = tuple[int | None, ...]
SEQUENCE = "sequence"
MIXED_DIRECTIONS = -1
INPUT_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64")
_NAMES_BY_RANK = {1: "feed-forward", 2: "1-D", 3: "convolutional", 4: "3-D"}


@dataclass(frozen=True)
class InputType:
    """What flows along an edge of a graph, which decides the preprocessors that are inserted."""

    shape: SampleShape
    #: "sequence" if axis 2 of a batch is time.
    kind: str | None = None
    #: For flat rows that hold an image: its shape as stored, and whether its channels are last.
    image: tuple[SampleShape, bool] | None = None
    #: Whether time steps are merged into the batch, and their number if it is fixed.
    merged: bool = False
    steps: int | None = None
    #: How many of a sequence's last features come from a reversed layer, or `MIXED_DIRECTIONS`.
    backward_features: int = 0
    #: If it is a tuple of results, the shape of each.
    results: tuple[SampleShape, ...] = ()

    @property
    def name(self) -> str:
        if self.kind == SEQUENCE:
            return "recurrent"
        if self.image:
            return "flat convolutional"
        return _NAMES_BY_RANK.get(len(self.shape), f"{len(self.shape) - 1}-D")

    @property
    def size(self) -> int:
        """The number of elements in a sample."""
        if None in self.shape:
            raise ShapeError(f"a sample of shape {self.shape} has no fixed size")
        return math.prod(extent or 0 for extent in self.shape)


class Symbol:
    """The output of one call of a layer in a graph."""

    def __init__(
        self, type: InputType, layer: Any = None, parents: Sequence["Symbol"] = ()
    ) -> None:
        self.type = type
        self.layer = layer
        self.parents = tuple(parents)

    @property
    def shape(self) -> SampleShape:
        return self.type.shape

    @property
    def kind(self) -> str | None:
        return self.type.kind

    def __repr__(self) -> str:
        return f"Symbol(shape={self.shape})"

    def __array__(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise ArgumentTypeError(
            f"{self!r} is a place in a graph and has no value: call layers on it, such as "
            "nn.Add()(a, b), and put other arithmetic in the forward of an nn.Layer"
        )

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = __truediv__ = __array__
    __rtruediv__ = __pow__ = __matmul__ = __neg__ = __getitem__ = __array__


class Input(Symbol, metaclass=Constructed):
    """A model's input: one sample's shape, with None for a free length.

    `kind="sequence"` marks (features, time), or (channels, time, *space) for a sequence of images;
    `Dense` then acts per step, and so do image layers on the images. With `channels_last`, `shape`
    and the data have their channels at the end, and the model moves them to the front. With `flat`,
    each sample comes as one row, which is unfolded to `shape` where a layer wants an image.

    The data is converted to the model's floats, unless `dtype` names integers or "bool". `example`
    is the shape of a typical sample, for `summary`. With it any axis may be free, or none be there.
    """

    def __init__(
        self,
        shape: int | Sequence[int | None],
        *,
        kind: str | None = None,
        channels_last: bool = False,
        flat: bool = False,
        dtype: str | None = None,
        example: Sequence[int] | None = None,
        name: str | None = None,
    ) -> None:
        extents: Any = shape if checks.is_sequence(shape) else (shape,)
        given = tuple(
            None if extent is None else checks.integer("each extent of an Input", extent, 1)
            for extent in extents
        )
        channels_last, flat = checks.flag("channels_last", channels_last), checks.flag("flat", flat)
        self.name = checked_name(name)
        first = channels_first(given) if channels_last else given
        ids = first == (None,)
        if example is None and (not first or (first[0] is None and not ids)):
            raise ArgumentError(
                f"an Input needs a fixed number of channels or features, got shape {given}; "
                "leave the batch axis out"
            )
        if kind is not None:
            checks.choice("kind", kind, [SEQUENCE])
            if len(first) < 2 and not ids:
                raise ArgumentError(
                    f"a sequence has shape (features, time), got {given}; one of ids, for an "
                    "Embedding, has shape (1, time), or (time,) with no kind"
                )
        if flat and (kind or None in given or len(given) < 2):
            raise ArgumentError(
                f"flat=True is for the fixed shape of an image, such as (1, 28, 28), got {given}"
                + (f" of kind {kind!r}" if kind else "")
            )
        rows = (InputType(given).size,) if flat else ()
        #: The shape of a sample as the data has it.
        self.data_shape: SampleShape = rows or given
        #: Whether the data has its channels on its last axis.
        self.channels_last = channels_last and not flat
        self._config: dict[str, Any] = {"shape": given, "kind": kind}
        self._config |= {"channels_last": channels_last, "flat": flat}
        #: What the data is converted to, if not to the model's floats.
        self.dtype: DType | None = None
        if dtype is not None:
            self._config["dtype"] = checks.choice("dtype", dtype, INPUT_DTYPES)
            self.dtype = np.dtype(dtype)
        #: `data_shape`, with the free lengths of a typical sample if those are known.
        self.usual_shape = self.data_shape
        if example is not None:
            self.usual_shape = self._config["example"] = checks.shape(example)
            if not fits(self.usual_shape, self.data_shape):
                raise ShapeError(f"the example {example} does not have the shape {self.data_shape}")
        image = (given, channels_last) if flat else None
        super().__init__(InputType(rows or first, None if ids else kind, image))

    @classmethod
    def like(cls, batch: Any, **options: Any) -> "Input":
        """The Input for samples like those of this batch."""
        return cls(np.shape(batch)[1:], **options)

    def config(self) -> dict[str, Any]:
        """The constructor's arguments, but for `name`."""
        return dict(self._config)

    def __repr__(self) -> str:
        return f"Input({self.data_shape})"


def fits(shape: SampleShape, wanted: SampleShape) -> bool:
    """Whether it has every extent that `wanted` fixes."""
    pairs = zip(shape, wanted, strict=False)
    return len(shape) == len(wanted) and all(want in (None, got) for got, want in pairs)


def channels_first(shape: SampleShape) -> SampleShape:
    return (*shape[-1:], *shape[:-1])


def checked_name(name: Any) -> str | None:
    if name is not None and not isinstance(name, str):
        raise ArgumentTypeError(f"a name must be a string, got {name!r}")
    if name is not None and (not name or "." in name):
        raise ArgumentError(f"a name must not be empty or hold a dot, got {name!r}")
    return name
