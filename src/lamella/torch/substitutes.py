"""Stand-ins that Dynamo traces in place of functions of PyTorch at which it would give up.

Eager code never calls them.
"""

import contextlib
from typing import Any

import torch


def _trust_the_causal_hint(mask: Any, is_causal: Any = None, size: Any = None) -> bool:
    """PyTorch's transformers read their mask to see whether it is causal. That breaks the graph
    inside torch.nn, and then no layer is compiled. The mask is applied in either case."""
    return is_causal is True


def register() -> None:
    # Another version of PyTorch may lack the function, or someone may have replaced it already.
    with contextlib.suppress(AttributeError, TypeError, ValueError):
        original = torch.nn.modules.transformer._detect_is_causal_mask
        torch.compiler.substitute_in_graph(original)(_trust_the_causal_hint)
