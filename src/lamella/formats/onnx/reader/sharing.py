"""Which of the nodes that read one array share a weight.

Exporters store equal arrays once, so two fresh batch norms look like one that is called twice.
Readers tie the layers that get the very same array object. Here each node gets one object for each
weight of the original net, as far as the file tells them apart.
"""

import re
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer

# The call that PyTorch's dynamo exporter made a node from. It names parameters and buffers.
_FX_NODE = "pkg.torch.onnx.fx_node"
_FX_WEIGHT = re.compile(r"%[pbc]_\w+")
# The TorchScript exporter names so what it has computed from parameters, anew for each call.
_FOLDED = "onnx::"


class WeightSharing:
    def __init__(self, proto: Any) -> None:
        nodes = proto.graph.node
        from_pytorch = proto.producer_name == "pytorch"
        self._is_dynamo = from_pytorch and any(node.name.startswith("node_") for node in nodes)
        self._is_torchscript = from_pytorch and not self._is_dynamo
        self._is_ours = proto.producer_name == "lamella"
        #: TorchScript gives a weight that equals an earlier one as an Identity of that.
        self._equals = {
            node.output[0]: node.input[0]
            for node in nodes
            if node.op_type == "Identity" and node.input and node.output
        }
        self._scopes = {node.name.rpartition("/")[0] for node in nodes}
        names = [*self._equals, *(item.name for item in proto.graph.initializer)]
        self._modules = {part for name in names for part in name.split(".")}
        self._weights: dict[Hashable, tuple[Buffer, Buffer]] = {}

    def separated(self, node: Any, inputs: Sequence[Any]) -> list[Any]:
        """The inputs of a node that becomes a layer."""
        arrays = {
            position: value
            for position, value in enumerate(inputs[: len(node.input)])
            if isinstance(value, np.ndarray) and value.dtype.kind == "f"
        }
        results = list(inputs)
        for position, array in arrays.items():
            key = self._identity(node, position, arrays)
            # The array is kept, so that no other takes its id.
            own, first = self._weights.setdefault(key, (array.view(), array))
            results[position] = own if _is_same_memory(first, array) else array
        return results

    def _identity(self, node: Any, position: int, arrays: dict[int, Buffer]) -> Hashable:
        array, name, unshared = arrays[position], node.input[position], object()
        # Older releases of onnx have no metadata on nodes.
        metadata = {item.key: item.value for item in getattr(node, "metadata_props", ())}
        if call := metadata.get(_FX_NODE):
            weights = _FX_WEIGHT.findall(call)
            is_main = position == min(arrays) and node.op_type != "Add"
            return id(array), *((weights[:1] if is_main else weights) or [call])
        if self._is_dynamo:
            return unshared
        if self._is_torchscript and name.startswith(_FOLDED):
            return self._equals.get(name, name), self._as_first_call(node.name), position
        if self._is_ours or self._is_torchscript or not _is_uniform(array):
            return id(array)
        # Ones and zeros are equal by chance, unless the weights beside them are shared too.
        others = [id(other) for other in arrays.values() if not _is_uniform(other)]
        return (id(array), *others) if others else unshared

    def _as_first_call(self, name: str) -> Hashable:
        """A module's second call is named "/conv_1/Conv", where its first is "/conv/Conv"."""
        scope, _, kind = name.rpartition("/")
        first, _, number = scope.rpartition("_")
        is_module = re.split("[/.]", scope)[-1] in self._modules
        again = number.isdecimal() and first in self._scopes and not is_module
        return (first if again else scope, kind) if scope else object()


def _is_uniform(array: Buffer) -> bool:
    return not array.size or 0 in array.strides or bool(array.min() == array.max())


def _is_same_memory(first: Buffer, second: Buffer) -> bool:
    return first.__array_interface__ == second.__array_interface__
