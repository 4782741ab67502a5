"""Which releases of PyTorch we can serve. We use names that it does not promise to keep."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache
from importlib import import_module

import torch

from lamella.core.errors import MissingExtraError

RELEASE = tuple(map(int, torch.__version__.split(".")[:2]))
#: The oldest and the newest that have been tested.
OLDEST, NEWEST = (2, 8), (2, 14)


@cache
def obstacle() -> str:
    """Why this release cannot be served. Empty if it can."""
    span = "{}.{} to {}.{}".format(*OLDEST, *NEWEST)
    refusal = f"Lamella works with PyTorch {span}, but not with {torch.__version__}"
    if RELEASE < OLDEST:
        return refusal
    try:
        import_module("lamella.torch.compiled_graph")
        if RELEASE > NEWEST:
            # A new thread is in none of the caller's modes, such as no_grad.
            with ThreadPoolExecutor(1) as pool:
                pool.submit(_try_a_step).result()
    except Exception as error:
        return f"{refusal} ({type(error).__name__}: {error})"
    return ""


def require_served() -> None:
    if reason := obstacle():
        raise MissingExtraError(reason)


def _try_a_step() -> None:
    """A fault in a backward pass could not be caught later, when the forward pass is over."""
    code = torch.fx.Graph()
    code.output((code.call_method("square", (code.placeholder("x"),)),))
    graph = import_module("lamella.torch.compiled_graph").CompiledGraph(
        torch.fx.GraphModule({}, code), take_all=True
    )
    x = torch.full((2,), 3.0, dtype=torch.float32, device="cpu", requires_grad=True)
    (y,) = graph.run(x)
    (slope,) = torch.autograd.grad(y.sum(), x, retain_graph=True)
    y.sum().backward()
    if failures := graph.choose([x]).failures:
        raise RuntimeError(failures[0])
    if [y.tolist(), slope.tolist(), x.grad.tolist()] != [[9, 9], [6, 6], [6, 6]]:
        raise ArithmeticError("a trial step gave wrong numbers")
