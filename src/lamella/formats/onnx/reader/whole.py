"""Reads a file as one layer, which runs its nodes as they are."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT32, FLOAT64, DType
from lamella.core.errors import FormatError
from lamella.formats.importing import UNREADABLE, Builder
from lamella.formats.onnx.reader.arrays import dtype_of
from lamella.formats.onnx.reader.file import File
from lamella.formats.onnx.reader.inputs import Inputs, declared
from lamella.formats.onnx.reader.mixing import check_samples_stay_apart
from lamella.formats.onnx.reader.sizes import fixed
from lamella.formats.onnx.reader.storing import Storing
from lamella.formats.onnx.reader.tensors import size_of
from lamella.formats.onnx.reader.trials import Trials
from lamella.formats.refusals import Refusals
from lamella.nn.interface import INPUT_DTYPES
from lamella.onnx.graph import Graph, Node, parsed
from lamella.onnx.program import Batching, Program
from lamella.onnx.translation import knows

#: A sigmoid may as well come after these.
_MOVING = ("Flatten", "Identity", "Reshape", "Squeeze", "Transpose", "Unsqueeze")


def as_one_graph(file: File, input_shape: Any) -> nn.Model:
    inputs = declared(file.all_inputs, input_shape, file.batch_axis)
    dtypes = [dtype_of(item.code) for item in inputs.values()]
    for name, own in zip(inputs, dtypes, strict=True):
        if own.kind != "f" and own.name not in INPUT_DTYPES:
            raise FormatError(f"the input {name!r} is of type {own}, which is not supported")
    dtype = FLOAT64 if FLOAT64 in dtypes else FLOAT32
    storing = Storing(file.proto, file.opset, file.array_reader(), dtype)
    trials = Trials(_program(file, inputs, storing, dtype), inputs, file.stored_numbers)
    graph, activations = _without_activations(trials.program, trials.ranks)
    free = [tuple(n if isinstance(n, int) else None for n in x.sample) for x in inputs.values()]
    layer = nn.OnnxGraph(
        graph.as_setting(),
        file.opset,
        [*zip(inputs, (x.name for x in dtypes), free, trials.examples, strict=True)],
        trials.outputs,
        {
            name: Variable(Array.owning(np.array(array, order="C")), name in storing.weights)
            for name, array in (storing.weights | storing.statistics).items()
        },
        storing.constants,
        tuple(trials.program.batching),
        dtype.name,
    ).astype(dtype)
    starts = {
        name: nn.Input(shape, dtype=own if own in INPUT_DTYPES else None, example=example)
        for name, own, shape, example in layer.inputs
    }
    ends = [result := layer.connect(*starts.values())]
    check_samples_stay_apart(layer, trials)
    if len(activations) > 1:
        ends = [nn.OnnxOutput(slot).connect(result) for slot in range(len(activations))]
    ends = [last.connect(y) if last else y for y, last in zip(ends, activations, strict=True)]
    names = [item.name for item in file.proto.graph.output]
    return Builder({}).model(starts, dict(zip(names, ends, strict=True))).astype(dtype)


def _program(file: File, inputs: Inputs, storing: Storing, dtype: DType) -> Program:
    graph, refusals = storing.graph(file.proto.graph, inputs, file.arrays), Refusals()
    for node in graph.all_nodes():
        if not knows(node.kind):
            refusals.add(node.name, node.kind, "this type is not supported")
    refusals.raise_if_any(UNREADABLE, FormatError)
    state = {
        name: Spec(x.shape, dtype) for name, x in (storing.weights | storing.statistics).items()
    }
    graph = parsed(graph.as_setting(), [*state, *storing.constants])
    batching = Batching(fixed(size_of(next(iter(inputs.values())).batch)), file.batch_axis, ())
    return Program(graph, file.opset, state, storing.constants, dtype, batching)


def _without_activations(
    program: Program, ranks: Sequence[int]
) -> tuple[Graph, list[nn.Layer | None]]:
    """A final sigmoid or softmax becomes a layer, so that a loss can take the logits."""
    graph, layers, taken = program.graph, [], set()
    makers = {name: node for node in graph.nodes for name in node.outputs}
    uses = Counter([*graph.outputs, *(name for node in graph.all_nodes() for name in node.inputs)])
    outputs = list(graph.outputs)
    for slot, (ndim, batch) in enumerate(zip(ranks, program.batching.output_axes, strict=True)):
        last = makers.get(outputs[slot])
        while last and last.kind == "Identity":
            last = makers.get(last.inputs[0])
        node = makers.get(outputs[slot])
        while node and node.kind in _MOVING and uses[node.outputs[0]] == uses[node.inputs[0]] == 1:
            node = makers.get(node.inputs[0])
        layers.append(_activation(last, ndim, batch, program.opset) if last else None)
        if last and layers[-1]:
            outputs[slot] = last.inputs[0]
        elif node and node.kind == "Sigmoid":
            layers[-1] = nn.Sigmoid()
            taken.add(node.outputs)
    nodes = (
        node._replace(kind="Identity") if node.outputs in taken else node for node in graph.nodes
    )
    return Graph(graph.inputs, tuple(nodes), tuple(outputs)), layers


def _activation(node: Node, ndim: int, batch: int | None, opset: int) -> nn.Layer | None:
    if node.kind != "Softmax":
        return nn.Sigmoid() if node.kind == "Sigmoid" else None
    is_old = opset < 13  # Then it spans the later axes too.
    axis = node.attributes.get("axis", 1 if is_old else -1) % ndim
    if axis == batch or (is_old and axis < ndim - 1):
        return None
    return nn.Softmax(axis + (batch is None or batch > axis))
