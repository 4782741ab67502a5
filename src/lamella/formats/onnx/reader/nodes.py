"""What becomes of each node: a constant if it reads no data, and otherwise layers."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from onnx import helper

from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.importing import Node
from lamella.formats.onnx import conventions
from lamella.formats.onnx.reader import (
    dense,
    elementwise,
    movement,
    norms,
    recurrent,
    resizing,
    windows,
)
from lamella.formats.onnx.reader.net import Net, Readers
from lamella.formats.onnx.reader.operation import (
    Missing,
    Operation,
    captured_names,
    in_running_order,
    kind_of,
)
from lamella.formats.onnx.reader.sizes import OPEN_END, TRIALS, Varying, combined, in_trial
from lamella.formats.onnx.reader.tensors import Tensor
from lamella.formats.refusals import UnsupportedError, needs_fixed_lengths
from lamella.onnx.folding import FOLDS, fold_constants

# Reading a stored array counts as this much less than making one.
_USES_PER_COPY = 64
_COMPARING = ("Clip", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual", "Max", "Min")


def needed_nodes(graph: Any) -> list[Node]:
    """The nodes that the outputs depend on."""
    wanted, nodes = {item.name for item in graph.output}, []
    present = {item.name for item in graph.input} | {x for item in graph.node for x in item.output}
    for position, proto in reversed(list(enumerate(in_running_order(graph)))):
        if wanted.isdisjoint(name for name in proto.output if name):
            continue
        if proto.doc_string.startswith(conventions.TRANSFORM_MARK):
            source, name = conventions.parse_transform(proto.doc_string)["input"], proto.name
            domain, kind = norms.TRANSFORM.split(".")
            if source in present:  # Another program may have cut it off, or optimized it away.
                name, text = name.rpartition("/")[0], proto.doc_string
                proto = helper.make_node(kind, [source], proto.output, name, text, domain)
        inputs = [*proto.input, *captured_names(proto)]
        outputs = [name or f"\0{position}:{n}" for n, name in enumerate(proto.output)]
        wanted.update(inputs)
        nodes.append(Node(proto.name or outputs[0], kind_of(proto), inputs, proto, outputs))
    return nodes[::-1]


def _convert(net: Net, node: Node, *inputs: Any) -> Any:
    results = _results(net, node, inputs)
    return results if len(results) > 1 else results[0]


def _results(net: Net, node: Node, inputs: Sequence[Any]) -> list[Any]:
    op = Operation(node.spec, inputs, net.opset, net.array_reader)
    for position, value in enumerate(inputs):
        expected = op.kind in recurrent.LAYERS and position == recurrent.LENGTHS_POSITION
        if value is recurrent.LENGTHS and op.kind == "Cast":
            return [value]
        if isinstance(value, Missing) and not (expected and value is recurrent.LENGTHS):
            raise UnsupportedError(f"it reads {value.what}, which no layer gives")
    reads_data = any(isinstance(value, Tensor) for value in inputs)
    if op.kind in ("Shape", "Size") and reads_data:
        shapes = zip(*inputs[0].sizes, strict=True) if inputs[0].rank else [()] * TRIALS
        op.inputs = [Varying([np.broadcast_to(False, shape) for shape in shapes])]
        results = _folded(net, op)
    elif op.kind in FOLDS and not reads_data:
        results = _folded(net, op)
    elif op.kind not in READERS:
        raise UnsupportedError("it is supported on constants and shapes, but not on data")
    elif not reads_data and op.kind != "If":
        raise FormatError("it is supported on data, but not on constants alone")
    else:
        for array in (value for value in inputs if isinstance(value, np.ndarray)):
            # A broadcast constant takes no memory until it is used.
            net.budget.charge(array.size if 0 in array.strides else array.size / _USES_PER_COPY)
        op.inputs = net.sharing.separated(op.proto, op.inputs)
        given = READERS[op.kind](net, op)
        op.check_all_read()
        results = given if isinstance(given, list) else [given]
    extra = [Missing(f"output {n} of {op.kind}") for n in range(len(results), len(node.outputs))]
    return [*results, *extra][: len(node.outputs)]


def _folded(net: Net, op: Operation) -> list[Any]:
    if not any(isinstance(value, Varying) for value in op.inputs):
        return fold_constants(op, net.budget)
    if op.kind in _COMPARING:
        _check_comparison(op)
    each = (op.with_inputs(in_trial(x, trial) for x in op.inputs) for trial in range(TRIALS))
    try:
        trials = [fold_constants(item, net.budget) for item in each]
    except IndexError:  # That is how a file refuses a length.
        raise needs_fixed_lengths("it fails for some lengths") from None
    for arrays in zip(*trials, strict=True):
        alike = len({array.shape for array in arrays}) == 1
        net.budget.charge(arrays[0].size * TRIALS if alike else 0)
    return [combined(arrays) for arrays in zip(*trials, strict=True)]


def _check_comparison(op: Operation) -> None:
    """The trials cannot show what happens beyond the longest of them, or at a single length."""
    varying = [value.arrays for value in op.inputs if isinstance(value, Varying)]
    bounds = [value for value in op.inputs if isinstance(value, np.ndarray)]
    for arrays, bound in itertools.product(varying, bounds):
        if (
            max(bound.size, *map(np.size, arrays)) > limits.MAX_AXES
            or len({*map(np.shape, arrays)}) > 1
        ):
            continue
        low, high = np.min(arrays, 0), np.max(arrays, 0)
        # A remainder does not grow with the length, and is zero in some trial.
        grows = (low > 0) & (low < high)
        missed = bound > (1 if op.kind == "Equal" else high)
        if (grows & missed & (bound < OPEN_END)).any():
            raise needs_fixed_lengths(f"it compares a free size with {bound.tolist()}")


def _if(net: Net, op: Operation) -> list[Any]:
    branches = op.get("else_branch"), op.get("then_branch")
    graph = branches[bool(op.weight(0, "condition"))]
    values = {"": None, **op.captured}
    values |= {item.name: net.array_reader.read(item) for item in graph.initializer}
    for node in needed_nodes(graph):
        if node.kind not in CONVERTERS:
            raise UnsupportedError(f"its branch holds {node.kind}, which is not supported")
        results = _results(net, node, [values[name] for name in node.inputs])
        values.update(zip(node.outputs, results, strict=True))
    return [values[item.name] for item in graph.output]


READERS: Readers = {
    **dense.READERS,
    **elementwise.READERS,
    **movement.READERS,
    **norms.READERS,
    **recurrent.READERS,
    **resizing.READERS,
    **windows.READERS,
    "If": _if,
}
CONVERTERS = dict.fromkeys([*READERS, *FOLDS], _convert)
