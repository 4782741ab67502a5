"""Which of NumPy's functions have a form for Variables. `ops.numpy_functions` provides them."""

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

#: By NumPy's function. Each takes its arguments, and gives NotImplemented for values it lacks.
FUNCTIONS: dict[Callable[..., Any], Callable[..., Any]] = {}


def on_variables(function: Any, args: Sequence[Any], options: Mapping[str, Any]) -> Any:
    """The result of a call, or NotImplemented if it has arguments that ours lacks, like `out`."""
    ours = FUNCTIONS[function]
    options = {k: v for k, v in options.items() if v is not None or k not in ("out", "dtype")}
    if not _binds(ours, len(args), tuple(options)):
        return NotImplemented
    return ours(*args, **options)


@cache
def _binds(function: Callable[..., Any], count: int, names: tuple[str, ...]) -> bool:
    try:
        inspect.signature(function).bind(*range(count), **dict.fromkeys(names))
    except TypeError:
        return False
    return True
