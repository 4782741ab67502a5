"""Which of a graph's inputs and outputs PyTorch's own gradient formulas would keep.

Correct PyTorch code leaves those alone until backward, so ours may read them where they lie. It may
overwrite any other. An op that is missing here only costs a copy.
"""

from lamella.aten import Graph, Ref, refs_in
from lamella.aten.table import VIEWS
from lamella.compiler.halves import Ends

_KEEP_THEIR_RESULT = """
    exp log_softmax _log_softmax reciprocal relu rsqrt sigmoid softmax _softmax sqrt tanh
"""
#: By the positions of the arguments that they keep.
_KEEP_ARGUMENTS = {
    (0,): """
        abs clamp cos elu erf gelu hardsigmoid hardswish hardtanh leaky_relu log log1p mish pow
        silu sin softplus square
    """,
    (1,): "binary_cross_entropy cross_entropy_loss embedding nll_loss nll_loss_forward",
    (2,): "gather index_select",
    (0, 1): """
        batch_norm bmm conv1d conv2d conv3d conv_transpose1d conv_transpose2d conv_transpose3d
        convolution div linear matmul maximum minimum mm mse_loss mul native_batch_norm
        _native_batch_norm_legit _native_batch_norm_legit_no_training prelu
    """,
    (0, 2): "group_norm layer_norm native_layer_norm rms_norm",
    (1, 2): "addmm baddbmm",
    (0, 1, 2): "scaled_dot_product_attention",
}

_KEEPS_RESULT = frozenset(_KEEP_THEIR_RESULT.split())
_KEEPS = {name: slots for slots, names in _KEEP_ARGUMENTS.items() for name in names.split()}


def kept_by_pytorch(graph: Graph, tensors: tuple[Ref, ...]) -> Ends:
    """If every input needed a gradient. Inputs are numbered as in `tensors`."""
    base: dict[Ref | None, Ref | None] = {}
    kept: set[Ref | None] = set()
    for node in graph.nodes:
        name = node.name
        if node.op in VIEWS and not name.endswith(("_copy", "contiguous")):  # PyTorch copies there.
            base.update(dict.fromkeys(node.outputs, base.get(node.args[0], node.args[0])))
        elif name in _KEEPS_RESULT:
            kept.add(node.outputs[0])
        arguments = tuple(node.args[slot] for slot in _KEEPS.get(name, ()))
        kept.update(base.get(ref, ref) for ref in refs_in(arguments))
    return Ends(
        {n for n, ref in enumerate(tensors) if ref in kept},
        {n for n, ref in enumerate(graph.outputs) if base.get(ref, ref) in kept},
    )
