"""What the rewrites of graphs share: families of ops, and a way to add nodes."""

import itertools
from collections.abc import Iterator, Mapping
from typing import Any

from lamella.aten.graph import Node, Ref
from lamella.aten.probing import probe

#: By `Node.name`. They are functions of each element that are finite wherever their argument is.
ACTIVATIONS = {
    *("relu", "relu6", "leaky_relu", "gelu", "silu", "mish", "elu", "selu", "celu", "softplus"),
    *("tanh", "sigmoid", "hardswish", "hardsigmoid", "hardtanh", "erf"),
}
#: By `Node.name`. They keep the elements in their order.
RESHAPES = {"view", "reshape", "_unsafe_view", "flatten", "unflatten", "squeeze", "unsqueeze"}
#: By `Node.op`. Both take queries, keys, values, a bias, one more setting and whether to be causal.
ATTENTION = {"scaled_dot_product_attention.default", "lamella.attention"}


def unused_refs(known: Mapping[Ref, Any]) -> Iterator[Ref]:
    return map(Ref, itertools.count(max(ref.number for ref in known) + 1))


class Emitter:
    """Collects new nodes, of which it makes none twice, and knows the shapes of their results."""

    def __init__(self, known: Mapping[Ref, Any]) -> None:
        self.nodes: list[Node] = []
        self._known = dict(known)
        self._refs = unused_refs(known)
        self._made: dict[Node, Ref] = {}

    def _emit(self, op: str, *args: Any) -> Ref:
        key = Node(op, args, ())
        if key not in self._made:
            ref = self._made[key] = next(self._refs)
            self.nodes.append(Node(op, args, (ref,)))
            (self._known[ref],) = probe(self.nodes[-1], self._known)
        return self._made[key]
