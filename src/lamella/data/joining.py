"""Scores beside the columns of the entries that they belong to, in bounded memory."""

import itertools
import re
from collections.abc import Collection, Iterator, Mapping

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.notices import abridged, log_notice
from lamella.data.columns import PIECE_BYTES, Column, coarsened, evenly
from lamella.data.entries import Entries, rows_in
from lamella.data.provenance import Rows
from lamella.data.ragged import Ragged, Values, cells, starts_of

#: Some rows of each column.
Scores = dict[str, Buffer]

_PREFIX = "predicted_"
_BLOCK_BYTES, _MOST_ENTRIES = 4 * PIECE_BYTES, 2**17
_ROWS_MEASURED, _NAMES_SHOWN = 256, 5


def joined(
    entries: Entries,
    kept: Mapping[str, Column],
    batches: Iterator[Scores],
    *,
    friend: bool,
) -> Iterator[dict[str, Values]]:
    """The `kept` columns and the scores, which come in one or more batches, in the samples' order.

    There is a row for each sample. A `friend` has one for each entry instead, with NaN where that
    is no sample. If the samples are objects, that row is a list as long as their collection.
    """
    leading = next(batches)
    queue = _Queue(leading, batches)
    row_bytes = sum(map(_row_bytes, kept.values()))
    row_bytes += sum(np.zeros(y.shape[1:], y.dtype).nbytes for y in leading.values())
    step = min(max(_BLOCK_BYTES // row_bytes, 1), _MOST_ENTRIES)
    # Along the chunks of the files, or each of these would be unpacked several times.
    chunks = min((column.edges for column in kept.values()), key=len, default=None)
    edges = evenly(entries.starts[-1], step) if chunks is None else coarsened(chunks, step)
    for rows, (first, end) in zip(entries.parts, itertools.pairwise(entries.starts), strict=True):
        numbers = rows.array() if entries.per is None else rows.places()
        inner = edges[(edges > first) & (edges < end)] - first
        for start, stop in itertools.pairwise([0, *inner.tolist(), end - first]):
            samples = slice(*np.searchsorted(numbers, [start, stop]))
            places = numbers[samples]
            scores = queue.take(len(places))
            objects = None if rows.objects is None else rows.objects[samples]
            read = first + (np.arange(start, stop) if friend else places)
            block = {name: rows_in(column, read) for name, column in kept.items()}
            if friend:
                counts = None if rows.counts is None else rows.counts[start:stop]
                yield block | _spread(scores, places - start, stop - start, objects, counts)
            elif objects is not None:
                index = index_name(rows)  # A column of the file's own keeps that name.
                yield block | {index: block.get(index, objects.astype(np.int32))} | scores
            else:
                yield block | scores


def index_name(rows: Rows) -> str:
    """That of the column which says which object of its entry a sample is."""
    return f"{rows.collection}_index"


def for_a_friend(scores: Scores, *, of_objects: bool) -> Scores:
    """A lone value is no array. A list lines up with a collection only if it has one for each."""
    plain = {}
    for name, values in scores.items():
        if values.shape[1:] == (1,):
            plain[name] = values[:, 0]
        elif of_objects and values.ndim == 2:
            plain |= {f"{name}_{channel}": each for channel, each in enumerate(values.T)}
        else:
            plain[name] = values
    return plain


def score_names(
    names: Collection[str], taken: Collection[str], prefix: str | None, *, for_cpp: bool
) -> list[str]:
    """With a prefix for all, if one is `taken` already. `for_cpp`, they become identifiers."""

    def named(start: str) -> list[str]:
        whole = [start + name for name in names]
        return [re.sub(r"\W", "_", name, flags=re.ASCII) for name in whole] if for_cpp else whole

    def faulty(start: str) -> list[str]:
        return [name for name in named(start) if name in taken or (for_cpp and name[0].isdigit())]

    start = prefix or ""
    if not (faults := faulty(start)):
        return named(start)
    while faulty(start):
        start += _PREFIX
    if clashes := [name for name in faults if name in taken]:
        log_notice(
            f"The data has {abridged(map(repr, clashes), _NAMES_SHOWN)} already, so the scores "
            f"are called {abridged(map(repr, named(start)), _NAMES_SHOWN)}."
        )
    return named(start)


class _Queue:
    """Hands out the rows of batches, in other amounts than they come in."""

    def __init__(self, leading: Scores, batches: Iterator[Scores]) -> None:
        self._rest, self._batches = leading, batches

    def take(self, count: int) -> Scores:
        parts, size = [self._rest], _count(self._rest)
        while size < count:
            parts.append(next(self._batches))
            size += _count(parts[-1])
        whole = parts[0]
        if len(parts) > 1:
            whole = {name: np.concatenate([part[name] for part in parts]) for name in whole}
        self._rest = {name: values[count:] for name, values in whole.items()}
        return {name: values[:count] for name, values in whole.items()}


def _row_bytes(column: Column) -> int:
    """By the first rows. To know it exactly, a column of lists reads and keeps all lengths."""
    first = rows_in(column, np.arange(min(len(column), _ROWS_MEASURED if column.ragged else 1)))
    return cells(first).nbytes // max(len(first), 1)


def _count(scores: Scores) -> int:
    return len(next(iter(scores.values())))


def _spread(
    scores: Scores, places: Buffer, size: int, objects: Buffer | None, counts: Buffer | None
) -> dict[str, Values]:
    """Over `size` entries, or over all objects of those entries."""
    if counts is not None:
        places, size = starts_of(counts)[places] + objects, int(counts.sum())
    spread: dict[str, Values] = {}
    for name, values in scores.items():
        whole = np.full((size, *values.shape[1:]), np.nan, np.result_type(values, np.float32))
        whole[places] = values
        spread[name] = whole if counts is None else Ragged(whole, counts)
    return spread
