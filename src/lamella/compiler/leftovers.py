"""What a tape had saved for a backward pass that is over.

A step returns its loss, and the loss holds the tape. To give that its values would undo most
fusions, for the sake of a second backward pass that hardly ever comes. So a plan leaves them out,
and they are computed again if it does come.
"""

import weakref
from collections.abc import Sequence

from lamella.compiler.segment import Segment, Sources, needed, run_entries
from lamella.core.array import Array
from lamella.core.storage import Storage

_GONE = (
    "a value saved for backward was overwritten: a compiled function has run backward through it, "
    "and has since changed an array that it came from; run the forward pass again"
)


class Leftovers:
    """Is `pending` on the placeholders that a segment has not computed."""

    def __init__(
        self, segment: Segment, sources: Sources, placeholders: Sequence["weakref.ref[Storage]"]
    ) -> None:
        self._segment, self._sources, self._placeholders = segment, sources, placeholders
        self._versions = [storage.version for storage in sources.values()]

    def settle(self) -> None:
        storages = [storage for each in self._placeholders if (storage := each()) is not None]
        arrays = self._unchanged()
        known, possible = set(arrays), []
        for entry in self._segment.entries:
            if not entry.homes and known.issuperset(n for n in entry.inputs if n is not None):
                known.update(entry.outputs)
                possible.append(entry)
        wanted = {storage.number for storage in storages} & known
        run_entries(needed(possible, wanted), arrays, wanted)
        for storage in storages:
            if storage.number in wanted:
                # Nothing writes what only a tape holds, so twins can share their memory.
                storage.adopt(arrays[storage.number].storage.home())
            else:
                storage.pending, storage.evicted = None, _GONE

    def _unchanged(self) -> dict[int, Array]:
        """The values that the sources still hold."""
        latest = {number: number for number in self._sources}
        for entry in self._segment.entries:
            latest.update(zip(entry.homes, entry.outputs, strict=False))
        return {
            latest[number]: Array(storage)
            for (number, storage), version in zip(
                self._sources.items(), self._versions, strict=True
            )
            if storage.version == version
        }
