"""Names that are spelt almost alike: when they are the same, and what to suggest when not."""

import difflib
import re
import unicodedata
from collections.abc import Collection, Iterable, Mapping

# A letter by itself, as in T_1, or a capital at the end of a word, as in dT.
_SYMBOL = re.compile(r"(?<![^\W\d_])[^\W\d_](?![^\W\d_])|(?<=[a-z])[A-Z](?![^\W\d_])")


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message: the closest known name, or else all of them."""
    options = list(dict.fromkeys(known))
    by_folded = {option.casefold(): option for option in options}
    if closest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[closest[0]]!r}?"
    return f"choose from {', '.join(map(repr, options))}"


def folded(name: str) -> str:
    """Without letter case, and with spaces as underscores."""
    return "_".join(unicodedata.normalize("NFKC", name).casefold().split())


def symbols(name: str) -> list[str]:
    """The letters whose case carries meaning: T is a temperature, and t a time."""
    return _SYMBOL.findall(unicodedata.normalize("NFKC", name))


def near_misses(found: Mapping[str, str], *distinct: Collection[str]) -> list[str]:
    """The wanted names for which a name was `found` in another case that may mean something else.

    It does if both are wanted, or both are among `distinct` names. So does a symbol, unless
    another name has changed its case too, as when a whole header is put into capitals.
    """
    changed = {a: b for a, b in found.items() if a != b and folded(a) == folded(b)}
    recased = sum(a.lower() == b.lower() for a, b in changed.items())
    first: dict[str, str] = {}
    return [
        name
        for name, other in changed.items()
        if any(name in names and other in names for names in (found, *distinct))
        or first.setdefault(other, name) != name
        or (recased < 2 and symbols(name) != symbols(other))
    ]


def matched(wanted: Iterable[str], known: Collection[str]) -> list[str | None]:
    """The known name that each stands for, or None. Case may differ, if that is safe."""
    exact, alike, names = set(known), dict[str, list[str]](), list(wanted)
    for name in exact:
        alike.setdefault(folded(name), []).append(name)
    options = {name: [name] if name in exact else alike.get(folded(name), []) for name in names}
    found = {name: others[0] for name, others in options.items() if len(others) == 1}
    for name in near_misses(found):
        del found[name]
    return [found.get(name) for name in names]
