"""The back end that `torch.compile(model, backend="lamella")` finds by its entry point.

This file must work with any release of PyTorch, so it imports the rest only if that does too.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

from lamella.core.errors import ArgumentError
from lamella.core.notices import log_notice
from lamella.torch import releases


def compile_graph(
    module: Any,
    example_inputs: Sequence[Any],
    *,
    mode: str | None = None,
    options: Mapping[str, Any] | None = None,
) -> Callable[..., Any]:
    """Nothing is compiled until the first call, which brings the real shapes.

    Inductor's modes and options are ignored, so that only the back end's name need change.
    """
    take_all = (options or {}).get("take_all", False)
    if not isinstance(take_all, bool):
        raise ArgumentError(f"The option take_all must be True or False, not {take_all!r}.")
    if not _can_serve():
        eager: Callable[..., Any] = module.forward
        return eager
    from lamella.torch.compiled_graph import CompiledGraph

    return CompiledGraph(module, take_all).run


@cache
def _can_serve() -> bool:
    if obstacle := releases.obstacle():
        log_notice(f"{obstacle}. Your model runs in PyTorch, with its results and at its speed.")
    return not obstacle


# Now, since Dynamo traces before it first calls a back end. Another release may lack the function,
# or someone may have replaced it already.
with suppress(Exception):
    from lamella.torch import substitutes

    substitutes.register()
