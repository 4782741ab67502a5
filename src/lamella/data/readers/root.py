"""ROOT trees and RNTuples."""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.errors import ArgumentError, LamellaError
from lamella.core.extras import require
from lamella.core.paths import reading, unreadable
from lamella.core.spelling import suggest
from lamella.data.columns import Box, Column, Nested, Stored, coarsened
from lamella.data.formulas.expressions import Expression
from lamella.data.ragged import Ragged, Values
from lamella.data.readers import awkward_arrays
from lamella.data.table import Columnwise, Entry, Reader, Resources, naming, refuse

SIGNATURE = b"root\0"

_TREES = ("TTree", "TNtuple", "TNtupleD", "ROOT::RNTuple")
#: The trees of a NanoAOD file.
_EVENTS, _BOOKKEEPING = "Events", {"Runs", "LuminosityBlocks", "MetaData", "ParameterSets"}
_OPEN_KINDS = ("TTree", "RNTuple", "ReadOnlyDirectory", "WritableDirectory", "WritableTree")
# What every TObject carries for ROOT's own use.
_TOBJECT_MEMBERS = ("fUniqueID", "fBits")
# Extents and then a range, as in "x[3]/d[0,100,20]".
_PACKED = re.compile(r"^[^\[]*\[[^,\]]*\].*\[[^\]]*,")


@dataclass(frozen=True)
class _Leaf:
    #: The way to its branch. A tree's goes by position, since names may repeat.
    steps: tuple[int | str, ...]
    #: The way on from there, if the branch holds records: a leaf list, or an unsplit object.
    fields: tuple[str, ...]
    #: From the shortest to the fullest.
    names: tuple[str, ...]


class Tree(Columnwise):
    noun = "branch"

    def __init__(
        self, path: Path, name: str | None, resources: Resources, directory: Any = None
    ) -> None:
        """`directory` is the file as uproot has it open, if it cannot be opened by its path."""
        self._path, self.resources, self._directory = path.absolute(), resources, directory
        with reading(path), self._file() as file:
            cycles = [key for key, kind in file.classnames().items() if kind in _TREES]
        trees = list(dict.fromkeys(key.rpartition(";")[0] for key in cycles))
        if not trees:
            raise unreadable(path, "it has no tree and no RNTuple")
        if name is None and set(trees) - _BOOKKEEPING == {_EVENTS}:
            name = _EVENTS
        if name is None and len(trees) > 1:
            raise ArgumentError(
                f"{path} has the trees {trees}; name one, as in '{path}:{trees[0]}', "
                "or one for each class"
            )
        self._name = trees[0] if name is None else name.strip("/")
        if self._name not in (known := cycles if ";" in self._name else trees):
            raise ArgumentError(f"{path} has no tree {name!r}; {suggest(self._name, known)}")
        self.origin = f"{path}:{self._name}"
        with self.opened() as tree:
            leaves = list(_fields(tree) if _is_rntuple(tree) else _leaves(tree))
            aliases = {} if _is_rntuple(tree) else tree.aliases
            first_basket = None if _is_rntuple(tree) else _first_basket(tree)
        entries = [
            Entry[Reader](
                name,
                partial(self._column, name, leaf),
                listed=name.rpartition(".")[2] not in _TOBJECT_MEMBERS,
                aliases=(*leaf.names, name.partition("[")[0]),  # An array's name has its extents.
            )
            for name, leaf in zip(_distinct_names(leaves), leaves, strict=True)
        ]
        taken = {entry.name for entry in entries}
        entries += [
            Entry(alias, partial(self._alias, alias, formula), listed=False)
            for alias, formula in aliases.items()
            if alias not in taken
        ]
        self._expanding: set[str] = set()
        super().__init__(self.origin, entries)
        # Cycles that were saved as one tree grew begin with the same basket. Others are unrelated.
        self.part = f"{self._name.partition(';')[0]} at {first_basket}"

    def _file(self) -> AbstractContextManager[Any]:
        if self._directory is not None:
            return nullcontext(self._directory)
        return self.resources.opened(self._path, _open)

    @contextmanager
    def opened(self) -> Iterator[Any]:
        with reading(self.origin), self._file() as file:
            yield file[self._name]

    def _alias(self, name: str, formula: str) -> Column:
        if name in self._expanding:
            refuse("is an alias that is defined by itself")
        self._expanding.add(name)
        try:
            expression = Expression(formula, self)
            return expression.column(self.columns(expression.names))
        finally:
            self._expanding.remove(name)

    def _column(self, name: str, leaf: _Leaf) -> Column:
        branch = _Branch(self, name, leaf)
        if branch.is_nested:
            return Nested(branch, _Branch(self, name, leaf, awkward_arrays.inner_lengths))
        if branch.dtype.kind != "U":
            return branch
        # The width of text is known only once all of it has been read.
        edges = coarsened(branch.edges, 2**14).tolist()
        blocks = map(branch.span, [0, *edges[1:-1]], edges[1:] or [0])
        return self.resources.scratch.column(blocks, self.origin)


def is_open(source: object) -> bool:
    """Whether it is a tree, an RNTuple or a directory of uproot's."""
    return not _kinds(source).isdisjoint(_OPEN_KINDS)


def is_branch(source: object) -> bool:
    return not _kinds(source).isdisjoint(("TBranch", "RField"))


def _kinds(source: object) -> set[str]:
    return {kind.__name__ for kind in type(source).__mro__ if kind.__module__.startswith("uproot")}


def path_of(source: Any) -> str | None:
    """By which it can be opened again, even after the user has closed it."""
    path = Path(str(source.file.file_path))
    with suppress(Exception), _open(path) as file:  # uproot has many ways to give up.
        if file.file.uuid == source.file.uuid:
            return f"{path}:{name}" if (name := _name_in_file(source)) else str(path)
    return None


def adopt(source: Any, resources: Resources) -> Tree:
    """One that is not in a local file, and so must stay open."""
    if not hasattr(source.file, "root_directory"):
        raise ArgumentError("the tree is open for writing; close its file, and open it to read")
    path = source.file.file_path
    named = Path(path if isinstance(path, str) else "the open file")
    return Tree(named, _name_in_file(source), resources, source.file.root_directory)


def _name_in_file(source: Any) -> str | None:
    """With the cycle only if a later one exists. A folder stands for the one tree in it."""
    if not hasattr(source, "classnames"):
        name = str(source.object_path).strip("/")
        plain = name.rpartition(";")[0] or name
        keys = source.file.root_directory.keys()
        return name if sum(key.rpartition(";")[0] == plain for key in keys) > 1 else plain
    kinds = source.classnames(cycle=False)
    trees = [key for key, kind in kinds.items() if kind in _TREES]
    if source.path and len(trees) != 1:
        raise ArgumentError(f"the folder {'/'.join(source.path)} has the trees {trees}; give one")
    return "/".join([*source.path, *trees]) if source.path else None


def _is_rntuple(tree: Any) -> bool:
    return hasattr(tree, "cluster_summaries")


def _first_basket(item: Any) -> list[int]:
    while item.branches:
        item = item.branches[0]
    return list(map(int, item.member("fBasketSeek")[:1])) if hasattr(item, "basket") else []


def _fields(rntuple: Any) -> Iterator[_Leaf]:
    described = enumerate(rntuple.field_records)
    outer = {field.parent_field_id for at, field in described if field.parent_field_id != at}
    for field in rntuple.all_fields:
        if field.field_id not in outer:
            field._fields = []  # Or uproot goes through all fields to find that it has none inside.
    keys = rntuple.keys()
    records = {key.rpartition(".")[0] for key in keys}
    return (_Leaf((key,), (), (key,)) for key in keys if key not in records)


def _leaves(
    parent: Any, steps: tuple[int, ...] = (), above: tuple[str, ...] = ()
) -> Iterator[_Leaf]:
    for position, branch in enumerate(parent.branches):
        place, path = (*steps, position), (*above, branch.name)
        # As TBranch::GetFullName has it.
        top = f"{path[0].rstrip('.')}."
        full = branch.name if not above or branch.name.startswith(top) else top + branch.name
        names = (branch.name, full, "/".join(path))
        if branch.branches:
            yield from _leaves(branch, place, path)
            continue
        for fields in _record_fields(branch):
            dotted = (".".join((name.rstrip("."), *fields)) for name in names)
            yield _Leaf(place, fields, tuple(dotted) if fields else names)


def _record_fields(branch: Any) -> list[tuple[str, ...]]:
    if branch.classname == "TBranch" and len(branch.member("fLeaves")) == 1:
        return [()]
    try:
        if (leaf_list := _leaf_list(branch)) is not None:
            return [(name,) for name in leaf_list.from_dtype.names]
        form = branch.interpretation.awkward_form(branch.file)
    except Exception:  # uproot has many ways to give up. It is said when the branch is asked for.
        return [()]
    return list(_form_fields(form)) or [()]


def _leaf_list(branch: Any) -> Any:
    """The interpretation of a list of leaves of fixed size. uproot's own mistakes their extents."""
    guess: Any = getattr(branch, "interpretation", None)
    if type(guess).__name__ != "AsDtype" or not (stored := guess.from_dtype.base).names:
        return None
    extents = (re.findall(r"\[(\d+)\]", leaf.member("fTitle")) for leaf in branch.member("fLeaves"))
    fields = zip(stored.names, extents, strict=True)
    uproot = require("uproot", "root", "reading ROOT files")
    return uproot.AsDtype([(name, stored[name].base, tuple(map(int, n))) for name, n in fields])


def _form_fields(form: Any) -> Iterator[tuple[str, ...]]:
    for path in awkward_arrays.field_paths(form):
        if not any(name.startswith("@") for name in path):  # uproot's name for an object's header.
            yield path


def _distinct_names(leaves: list[_Leaf]) -> Iterator[str]:
    """For each, the shortest name that no other goes by. A branch that comes again is numbered."""
    distinct = dict.fromkeys(leaf.names for leaf in leaves)
    users = Counter(name for names in distinct for name in set(names))
    seen: Counter[str] = Counter()
    for leaf in leaves:
        name = next((name for name in leaf.names if users[name] == 1), leaf.names[-1])
        seen[name] += 1
        yield name if seen[name] == 1 else f"{name}#{seen[name]}"


class _Branch(Stored):
    """Of lists within lists, it gives the `part`."""

    def __init__(
        self,
        tree: Tree,
        name: str,
        leaf: _Leaf,
        part: Callable[[Any], Any] = awkward_arrays.inner_values,
    ) -> None:
        self._tree, self._name, self._leaf, self._part = tree, name, leaf, part
        self.is_nested, self._key = False, object()
        with tree.opened() as opened:
            count = int(opened.num_entries)  # Geant4 writes it as a float.
            if _is_rntuple(opened):
                starts = [cluster.num_first_entry for cluster in opened.cluster_summaries]
            else:
                branch = self._branch(opened)
                _check_packing(branch)
                # Branches may be filled one by one, and the tree's count left as it was.
                count = min(count or int(branch.num_entries), int(branch.num_entries))
                with _interpreting(branch, 0, 0):
                    starts = branch.entry_offsets
        first = self.span(0, min(count, 1))
        super().__init__(tree.origin, count, first.shape[1:], first.dtype)
        self.edges = np.unique(np.clip([0, *starts, count], 0, count))

    def _branch(self, item: Any) -> Any:
        for step in self._leaf.steps:
            item = item[step]
        return item

    def span(self, start: int, stop: int, box: Box = ()) -> Values:
        read = partial(self._read, start, stop)
        values = self._tree.resources.recent((self._key, start, stop), read)
        return values if isinstance(values, Ragged) else values[:, *box]

    def _read(self, start: int, stop: int) -> Values:
        with naming(self._tree.origin, "branch", self._name), self._tree.opened() as tree:
            branch = self._branch(tree)
            with _interpreting(branch, start, stop):
                plain = type(getattr(branch, "interpretation", None)).__name__ == "AsDtype"
                # Through NumPy where that is possible, as it is much the cheaper.
                array = branch.array(
                    interpretation=_leaf_list(branch),
                    entry_start=start,
                    entry_stop=stop,
                    library="np" if plain else "ak",
                )
                for field in self._leaf.fields:
                    array = array[field]
                if not plain and awkward_arrays.is_nested(array):
                    array, self.is_nested = self._part(array), True
                values: Values = array if plain else awkward_arrays.converted(array)
        return values

    def place(self, row: int) -> str:
        return f"{self.origin}, entry {row}"


def _check_packing(branch: Any) -> None:
    """uproot takes an array's extents for the range that its numbers are packed into."""
    for leaf in branch.member("fLeaves"):
        described = getattr(branch, "streamer", None) or leaf
        kind, title = getattr(described, "typename", leaf.classname), described.member("fTitle")
        if re.match("Double32_t|Float16_t|TLeafD32|TLeafF16", kind) and _PACKED.search(title):
            refuse(
                f"is an array that is packed into a range ({title}), which uproot misreads; "
                "copy it to a branch of floats"
            )


@contextmanager
def _interpreting(branch: Any, start: int, stop: int) -> Iterator[None]:
    """Tells what uproot does not understand from damage, which shows in the bytes themselves."""
    try:
        yield
    except (LamellaError, OSError, MemoryError):
        raise
    except Exception as error:
        if hasattr(branch, "basket"):
            baskets = branch.entries_to_ranges_or_baskets(start, stop) if stop else ()
            for number, _ in baskets:
                branch.basket(number)
        elif not isinstance(error, NotImplementedError):
            raise
        cause = str(error.args[0] if error.args else repr(error)).strip().partition("\n")[0]
        refuse(f"is stored in a way that uproot cannot interpret ({cause})")


@contextmanager
def _open(path: Path) -> Iterator[Any]:
    uproot = require("uproot", "root", "reading ROOT files")
    # Given a path, uproot would read it as a URL, and start threads of its own.
    with (
        path.open("rb") as stream,
        uproot.open(stream, array_cache=None, use_threads=False) as file,
    ):
        yield file
