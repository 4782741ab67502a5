"""Makes a `Region` of a function of tensors, with no Dynamo in between."""

import operator

from torch.fx.experimental.proxy_tensor import make_fx

from lamella.aten import Graph, Ref
from lamella.torch.nodes import node_of
from lamella.torch.region import Region


def region_of(function, *examples):
    """`function` returns a tuple. In the result, `fallbacks` counts its calls in PyTorch."""
    copies = [x.detach().clone() for x in examples]
    traced = make_fx(lambda *xs: function(*xs), pre_dispatch=True)(*copies).graph
    refs = {node: Ref(number) for number, node in enumerate(traced.nodes)}
    calls = [node for node in traced.nodes if node.op == "call_function"]
    assert operator.getitem not in {node.target for node in calls}
    (results,) = list(traced.nodes)[-1].args
    graph = Graph(
        tuple(refs[node] for node in traced.nodes if node.op == "placeholder"),
        tuple(node_of(x.target, x.args, x.kwargs, refs.get, [refs[x]]) for x in calls),
        tuple(map(refs.get, results)),
    )

    def original(*arguments):
        region.fallbacks += 1
        return function(*arguments)

    region = Region(graph, [node.meta["val"].stride() for node in results], original)
    region.fallbacks = 0
    return region
