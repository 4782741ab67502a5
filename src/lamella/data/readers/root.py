"""ROOT trees and RNTuples."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.core.spelling import suggest
from lamella.data.columns import Box, Column, Stored, coarsened, cut
from lamella.data.ragged import Ragged, Values
from lamella.data.readers.table import Resources, Table

SIGNATURE = b"root\0"

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")


class Tree(Table):
    noun = "branch"

    def __init__(self, path: Path, name: str | None, resources: Resources) -> None:
        self._path, self._resources = path.absolute(), resources
        with reading(path), resources.opened(self._path, _open) as file:
            classes = file.classnames(cycle=False)
        trees = [key for key, kind in classes.items() if kind in _TREES]
        if not trees:
            raise unreadable(path, "it has no tree and no RNTuple")
        if name is None and len(trees) > 1:
            raise ArgumentError(
                f"{path} has the trees {trees}; name one, as in '{path}:{trees[0]}', "
                "or one for each class"
            )
        self._name = trees[0] if name is None else name.strip("/")
        if self._name.partition(";")[0] not in trees:
            raise ArgumentError(f"{path} has no tree {name!r}; {suggest(self._name, trees)}")
        super().__init__(f"{path}:{self._name}", [])
        with self.opened() as tree:
            #: Each branch's path, by the name that ROOT itself shows.
            self._keys = {
                key.rpartition("/")[2]: key
                for key in tree.keys()  # noqa: SIM118 (iterating gives the branches)
                if not getattr(tree[key], "branches", None)
            }
        self.names = list(self._keys)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with reading(self.origin), self._resources.opened(self._path, _open) as file:
            yield file[self._name]

    def _read_columns(self, names: Collection[str]) -> dict[str, Column]:
        return {name: self._column(self._keys[name]) for name in names}

    def _column(self, key: str) -> Column:
        branch = _Branch(self, key)
        if branch.dtype.kind != "U":
            return branch
        # The width of text is known only once all of it has been read.
        edges = coarsened(branch.edges, 2**14).tolist()
        blocks = map(branch.span, [0, *edges[1:-1]], edges[1:] or [0])
        return self._resources.scratch.column(blocks, self.origin)


class _Branch(Stored):
    def __init__(self, tree: Tree, key: str) -> None:
        self._tree, self._key = tree, key
        with tree.opened() as opened:
            count = opened.num_entries
            if hasattr(opened, "cluster_summaries"):
                starts = [cluster.num_first_entry for cluster in opened.cluster_summaries]
            else:
                starts = opened[key].entry_offsets
        first = self.span(0, min(count, 1))
        super().__init__(tree.origin, count, first.shape[1:], first.dtype)
        self.edges = np.unique(np.clip([0, *starts, count], 0, count))

    def span(self, start: int, stop: int, box: Box = ()) -> Values:
        with self._tree.opened() as tree:
            branch = tree[self._key]
            plain = type(getattr(branch, "interpretation", None)).__name__ == "AsDtype"
            # Through NumPy where that is possible, as it is much the cheaper.
            array = branch.array(
                entry_start=start, entry_stop=stop, library="np" if plain else "ak"
            )
            values = array if plain else self._converted(array)
        return values if isinstance(values, Ragged) else cut(values, box)

    def _converted(self, array: Any) -> Values:
        awkward = require("awkward", "root", "reading ROOT files")
        kind = array.type.content
        if kind.parameter("__array__") == "string":
            return np.array(array.to_list(), "U")
        try:
            if isinstance(kind, awkward.types.ListType):
                lengths = awkward.to_numpy(awkward.num(array)).astype(np.int32)
                steps: Buffer = awkward.to_numpy(awkward.flatten(array), allow_missing=False)
                if not isinstance(kind.content, awkward.types.ListType):
                    return Ragged(steps, lengths)
            else:
                values: Buffer = awkward.to_numpy(array, allow_missing=False)
                return values
        except ValueError:
            pass
        reason = f"the branch {self._key!r} holds {kind}, and not numbers or lists of them"
        raise unreadable(self._tree.origin, reason)

    def place(self, row: int) -> str:
        return f"{self.origin}, entry {row}"


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    uproot = require("uproot", "root", "reading ROOT files")
    # Given a path, uproot would read it as a URL, and start threads of its own.
    with (
        path.open("rb") as stream,
        uproot.open(stream, array_cache=None, use_threads=False) as file,
    ):
        yield file
