"""The names of a graph's layers, inputs and outputs, and values and edges given by name."""

import graphlib
import itertools
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from lamella.core.errors import ArgumentError
from lamella.core.spelling import suggest


def by_name(what: str, names: Sequence[str], given: Any) -> list[Any]:
    """One item per name, from a dict; or from a list, if there are several; or the item itself."""
    if isinstance(given, Mapping):
        if set(given) != set(names):
            raise ArgumentError(f"{what} must have the keys {list(names)}, got {list(given)}")
        return [given[name] for name in names]
    if len(names) == 1:
        return [given]
    if not isinstance(given, list | tuple) or len(given) != len(names):
        raise ArgumentError(f"{what} must be a dict with the keys {list(names)}")
    return list(given)


def assign_names(items: Sequence[Any]) -> dict[Any, str]:
    """Keeps the names that users gave, and numbers the rest: conv_1, conv_2."""
    chosen = [item for item in items if item.name and not isinstance(item.name, AutomaticName)]
    taken = Counter(item.name for item in chosen)
    if repeated := [name for name, count in taken.items() if count > 1]:
        raise ArgumentError(f"two layers are named {repeated[0]!r}; give one of them another name")
    names = {item: item.name for item in chosen}
    for item in items:
        # A name from another model is kept if it is free here.
        if item not in names and item.name and item.name not in taken:
            names[item] = item.name
            taken[item.name] += 1
    for item in items:
        if item not in names:
            stem = _stem(type(item).__name__)
            numbered = (f"{stem}_{number}" for number in itertools.count(1))
            names[item] = AutomaticName(next(name for name in numbered if name not in taken))
            taken[names[item]] += 1
            item.name = item.name or names[item]
    return {item: str(name) for item, name in names.items()}


class AutomaticName(str):
    """A name that no user chose, and so one that another model may change."""

    __slots__ = ()


def _stem(class_name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", "_", class_name).lower()


def numbered_if_repeated(names: Iterable[str]) -> list[str]:
    """A shared layer can give several outputs: tower, tower:2."""
    seen: Counter[str] = Counter()
    unique = []
    for name in names:
        seen[name] += 1
        unique.append(name if seen[name] == 1 else f"{name}:{seen[name]}")
    return unique


def ordered(parents: Mapping[str, Sequence[str]], inputs: Iterable[str]) -> list[str]:
    """The keys of `parents`, each after its own parents, and otherwise in the order given."""
    done = dict.fromkeys(inputs)
    given = len(done)
    for name, sources in parents.items():
        if name in done:
            raise ArgumentError(f"an input and a layer are both named {name!r}; rename one")
        for source in sources:
            if source not in parents and source not in done:
                raise ArgumentError(
                    f"layer {name!r} has the parent {source!r}, which is no layer or input; "
                    f"{suggest(source, [*done, *(other for other in parents if other != name)])}"
                )
    try:
        graphlib.TopologicalSorter(parents).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        raise ArgumentError(
            f"layer {cycle[0]!r} depends on itself: {' -> '.join(cycle)}; remove one of these "
            "edges, or use a recurrent layer for feedback in time"
        ) from None
    stack = list(parents)[::-1]
    while stack:
        if waiting := [source for source in parents.get(stack[-1], ()) if source not in done]:
            stack += reversed(waiting)
        else:
            done[stack.pop()] = None
    return list(done)[given:]
