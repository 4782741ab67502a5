"""Items within nested lists, tuples and dicts, by paths such as "blocks.0.gain"."""

import copy
from collections.abc import Iterator, Set
from typing import Any

from lamella.core.errors import ArgumentTypeError

#: Most attributes have one of these types, which hold no items and need no search.
PLAIN = frozenset({type(None), bool, int, float, str})


def find(path: str, value: Any, kinds: tuple[type, ...]) -> Iterator[tuple[str, Any]]:
    """The items of these kinds in a value that has this path, with their own paths."""
    if isinstance(value, kinds):
        yield path, value
    elif isinstance(value, dict | list | tuple):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if type(item) not in PLAIN:
                yield from find(f"{path}.{key}", item, kinds)
    elif isinstance(value, Set) and any(isinstance(item, kinds) for item in value):
        raise ArgumentTypeError(f"{path} is a set, whose weights would have no names; use a list")


def with_item(path: str, value: Any, wanted: str, item: Any) -> Any:
    """A copy of the value that has `path`, with `item` at the path `wanted`."""
    if path == wanted:
        return item
    if not (wanted.startswith(f"{path}.") and isinstance(value, dict | list | tuple)):
        return value
    if isinstance(value, tuple):
        items = with_item(path, list(value), wanted, item)
        return getattr(type(value), "_make", type(value))(items)
    changed = copy.copy(value)
    for key, each in value.items() if isinstance(value, dict) else enumerate(value):
        changed[key] = with_item(f"{path}.{key}", each, wanted, item)
    return changed
