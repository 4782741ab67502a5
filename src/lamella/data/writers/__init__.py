"""A module for each kind of file that `write` makes."""

from collections.abc import Callable

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.data.ragged import Ragged, Values

#: Some rows of each column.
Block = dict[str, Values]

TIMES = "dates or durations"


def items(lists: Ragged) -> Buffer:
    """Those of all lists end to end, without an axis for a single feature."""
    return lists.values[:, 0] if lists.values.shape[1:] == (1,) else lists.values


def refuse_columns(block: Block, kind: str, fault: Callable[[Values], str | None]) -> None:
    """`fault` says what a column holds that this `kind` of file cannot."""
    for name, values in block.items():
        if (held := fault(values)) is not None:
            others = ".parquet" if values.dtype.kind in "UMm" else ".root or .parquet"
            raise ArgumentError(f"{name!r} has {held}, which {kind} cannot hold; write {others}")


def arrays_of(block: Block, kind: str) -> dict[str, Buffer]:
    """For a `kind` of file whose rows all have one shape."""
    lists = "a list of its own length in each row"
    refuse_columns(block, kind, lambda values: lists if isinstance(values, Ragged) else None)
    return {name: values for name, values in block.items() if not isinstance(values, Ragged)}
