"""The placeholders on which layers are called to describe a graph."""

from collections.abc import Sequence
from typing import Any, NoReturn

from lamella.core import checks
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.nn._calling import Constructed

#: One sample's shape, channels first. None is a free length.
SampleShape = tuple[int | None, ...]
SEQUENCE = "sequence"


class Symbol:
    """The output of one call of a layer in a graph."""

    def __init__(
        self, shape: SampleShape, kind: str | None, layer: Any, parents: Sequence["Symbol"]
    ) -> None:
        self.shape = shape
        self.kind = kind
        self.layer = layer
        self.parents = tuple(parents)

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

    `kind="sequence"` marks (features, time), on which `Dense` acts per step. With `channels_last`,
    `shape` and the data have their channels at the end, and the model moves them to the front.
    """

    def __init__(
        self,
        shape: int | Sequence[int | None],
        *,
        kind: str | None = None,
        channels_last: bool = False,
        name: str | None = None,
    ) -> None:
        extents: Any = shape if checks.is_sequence(shape) else (shape,)
        #: The shape of a sample as the data has it.
        self.data_shape: SampleShape = tuple(
            None if extent is None else checks.integer("each extent of an Input", extent, 1)
            for extent in extents
        )
        self.channels_last = checks.flag("channels_last", channels_last)
        self.name = checked_name(name)
        given = self.data_shape
        first = (*given[-1:], *given[:-1]) if channels_last else given
        if not first or first[0] is None:
            raise ArgumentError(
                f"an Input needs a fixed number of channels or features, got shape {given}; "
                "leave the batch axis out"
            )
        if kind is not None:
            checks.choice("kind", kind, [SEQUENCE])
            if len(first) != 2:
                raise ArgumentError(f"a sequence has shape (features, time), got {given}")
        super().__init__(first, kind, None, ())

    def config(self) -> dict[str, Any]:
        return {"shape": self.data_shape, "kind": self.kind, "channels_last": self.channels_last}

    def __repr__(self) -> str:
        return f"Input({self.data_shape})"


def checked_name(name: Any) -> str | None:
    if name is not None and not isinstance(name, str):
        raise ArgumentTypeError(f"a name must be a string, got {name!r}")
    if name is not None and (not name or "." in name):
        raise ArgumentError(f"a name must not be empty or hold a dot, got {name!r}")
    return name
