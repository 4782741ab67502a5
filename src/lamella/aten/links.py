"""Which inputs of a graph PyTorch's autograd reaches from each output.

It gives each of those a gradient, if only of zeros, as behind `floor` or `fill_`. Lamella's gives
none there. Optimizers with weight decay, and DDP, tell the two apart.
"""

from collections.abc import Mapping
from typing import Any

from lamella.aten.graph import Graph, Node, Ref, refs_in

#: By `Node.name`. They take from their first argument only its shape, type and layout.
PATTERNED = {
    *(f"{kind}_like" for kind in ("empty", "zeros", "ones", "full", "rand", "randn", "randint")),
    *(f"new_{kind}" for kind in ("empty", "empty_strided", "zeros", "ones", "full")),
}
#: By `Node.name`, the position of the argument that gets no gradient.
_UNLINKED = {
    **dict.fromkeys([*PATTERNED, "detach", "detach_copy"], 0),
    **dict.fromkeys(["expand_as", "reshape_as", "view_as", "type_as", "to"], 1),
}
#: By `Node.name`. Their results after the first are statistics or scratch.
_ONLY_FIRST = ("batch_norm", "layer_norm", "weight_norm", "_forward", "flash_attention")


def links_of(graph: Graph, known: Mapping[Ref, Any], wanted: Mapping[Ref, int]) -> list[set[int]]:
    """For each output, the numbers of the `wanted` inputs that it reaches.

    `known` has a `Tensor` or a number for each value.
    """
    bits = {ref: 1 << number for ref, number in wanted.items()}
    for node in graph.nodes:
        reached = 0
        for ref in _linked_arguments(node):
            reached |= bits.get(ref, 0)
        count = 1 if any(word in node.name for word in _ONLY_FIRST) else None
        for ref in filter(None, node.outputs[:count]):
            if "float" in getattr(known[ref], "dtype", ""):
                bits[ref] = reached
    return [{n for n in wanted.values() if bits.get(y, 0) >> n & 1} for y in graph.outputs]


def _linked_arguments(node: Node) -> list[Ref]:
    if node.name in ("linalg_vector_norm", "norm") and node.args[1] == 0:  # It only counts.
        return []
    unlinked = _UNLINKED.get(node.name)
    return list(refs_in(tuple(arg for slot, arg in enumerate(node.args) if slot != unlinked)))
