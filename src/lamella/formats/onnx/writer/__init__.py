"""From a model to an ONNX file."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import onnx
from onnx import helper, numpy_helper

from lamella import nn
from lamella.core import checks
from lamella.core.array import Spec
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.op import Op
from lamella.formats.exporting import check_fitted
from lamella.formats.inference import Inference
from lamella.formats.onnx import conventions, description
from lamella.formats.onnx.writer import (
    indexing,
    marks,
    movement,
    norms,
    pointwise,
    recurrent,
    reductions,
    resizing,
    steps,
    transforms,
    windows,
)
from lamella.formats.onnx.writer.graph import Graph
from lamella.formats.onnx.writer.ports import Ports, declaration
from lamella.primitives.attention import Attention
from lamella.primitives.norm import Normalize
from lamella.primitives.recurrent import Recurrence
from lamella.primitives.sample_norm import GroupNorm, LayerNorm

# The oldest that has circular padding. Deployed runtimes are often years old.
OPSET, _IR_VERSION = 19, 9
# Protobuf cannot hold 2 GiB.
_MOST_INLINE_BYTES = 2**31 - 2**27
_LEAST_EXTERNAL_BYTES = 1024

WRITERS = {
    **indexing.WRITERS,
    **movement.WRITERS,
    **norms.WRITERS,
    **pointwise.WRITERS,
    **recurrent.WRITERS,
    **reductions.WRITERS,
    **resizing.WRITERS,
    **steps.WRITERS,
    **transforms.WRITERS,
    **windows.WRITERS,
}
#: An op that has an expansion is written as that, unless its test here finds a better form.
_HAS_OWN_FORM: dict[type, Callable[..., bool]] = {
    Attention: reductions.has_attention,
    GroupNorm: norms.has_group_norm,
    LayerNorm: norms.has_layer_norm,
    Normalize: lambda op, *specs: not op.from_batch,
    Recurrence: recurrent.has_recurrence,
}


def check(model: nn.Model) -> None:
    _graph_of(model, None)


def validate(path: Path) -> None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise FormatError(f"ONNX's checker refuses it: {error}") from None


def files(
    model: nn.Model, path: Path, *, mask: Any = None, external_data: bool = False
) -> dict[Path, bytes]:
    """With `external_data`, or if they are too large for it, weights go to a file beside it."""
    source, graph, arrays = _graph_of(model, mask)
    check_fitted(model)
    tensors, contents = [numpy_helper.from_array(x, name) for name, x in arrays.items()], {}
    size = sum(array.nbytes for array in arrays.values())
    if checks.flag("external_data", external_data) or size > _MOST_INLINE_BYTES:
        side = path.with_name(f"{path.name}.data")
        contents[side] = _move_to_external_data(tensors, side.name)
    graph.initializer.extend(tensors)
    proto = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lamella",
    )
    proto.graph.doc_string = description.of(source.model, proto, arrays)
    helper.set_model_props(proto, _metadata(model))
    return contents | {path: proto.SerializeToString()}


def _keeps(op: Op, *specs: Spec | None) -> bool:
    return type(op) in _HAS_OWN_FORM and _HAS_OWN_FORM[type(op)](op, *specs)


def _graph_of(model: nn.Model, mask: Any) -> tuple[Inference, Any, dict[str, Buffer]]:
    """The graph lacks its initializers, which are the arrays."""
    source = Inference(model, "ONNX", _keeps, mask)
    graph = Graph(source, WRITERS)
    ports = Ports(graph, source)
    graph.write()
    marks.mark_transforms(graph)
    nodes, arrays = graph.finished(ports.results())
    inputs, outputs = ([*map(declaration, each)] for each in (source.inputs, source.outputs))
    return source, helper.make_graph(nodes, model.name or "model", inputs, outputs), arrays


def _metadata(model: nn.Model) -> dict[str, str]:
    usual = dict(zip(model.graph.input_names, model.input_shapes or (), strict=True))
    entries = {
        conventions.FEATURE_NAMES: model.feature_names,
        conventions.CLASS_NAMES: model.class_names,
        conventions.PER: model.metadata.get(conventions.PER),
        conventions.USUAL_SHAPES: None if model.graph.lengths_declared else usual,
    }
    return {key: json.dumps(value) for key, value in entries.items() if value is not None}


def _move_to_external_data(tensors: list[Any], location: str) -> bytes:
    pieces, offset = [], 0
    for tensor in tensors:
        # Runtimes read the small ones, which may be shapes, while they check the graph.
        if len(content := tensor.raw_data) >= _LEAST_EXTERNAL_BYTES:
            onnx.external_data_helper.set_external_data(tensor, location, offset, len(content))
            tensor.ClearField("raw_data")
            pieces.append(content)
            offset += len(content)
    return b"".join(pieces)
