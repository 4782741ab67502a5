"""Messages for a name that is not among the known ones."""

import difflib
from collections.abc import Iterable


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message: the closest known name, or else all of them."""
    by_folded = {option.casefold(): option for option in known}
    if closest := difflib.get_close_matches(name.casefold(), by_folded, n=1):
        return f"did you mean {by_folded[closest[0]]!r}?"
    return f"choose from {', '.join(map(repr, by_folded.values()))}"
