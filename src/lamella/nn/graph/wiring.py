"""Graphs whose edges are given by name."""

import graphlib
from collections.abc import Iterable, Mapping, Sequence

from lamella.core.errors import ArgumentError
from lamella.core.spelling import suggest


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
