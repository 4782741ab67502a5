"""From a model to an ONNX file."""

import json
from pathlib import Path
from typing import Any

import onnx
from onnx import helper

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError, StateError
from lamella.formats.exporting import FlatModel
from lamella.formats.onnx import conventions
from lamella.formats.onnx.writer import movement, pointwise, recurrent, transforms, weighted
from lamella.formats.onnx.writer.formulas import pointwise_layer
from lamella.formats.onnx.writer.graph import Graph
from lamella.nn.interface import Transform

# The oldest that has circular padding. Deployed runtimes are often years old.
OPSET, _IR_VERSION = 19, 9
# Protobuf cannot hold 2 GiB.
_MOST_INLINE_BYTES = 2**31 - 2**27
_LEAST_EXTERNAL_BYTES = 1024

WRITERS = {
    **pointwise.WRITERS,
    **movement.WRITERS,
    **weighted.WRITERS,
    **recurrent.WRITERS,
    **transforms.WRITERS,
}


def check(model: nn.Model) -> None:
    _graph_of(model)


def validate(path: Path) -> None:
    try:
        onnx.checker.check_model(path, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as error:
        raise FormatError(f"ONNX's checker refuses it: {error}") from None


def files(model: nn.Model, path: Path, *, external_data: bool = False) -> dict[Path, bytes]:
    """With `external_data`, or if they are too large for it, weights go to a file beside it."""
    graph = _graph_of(model)
    for name, layer in model.walk():
        if isinstance(layer, Transform) and not layer.fitted:
            raise StateError(
                f"layer {name[:-1]!r} ({type(layer).__name__}) is not fitted; "
                "train the model before exporting it"
            )
    contents = {}
    size = sum(len(tensor.raw_data) for tensor in graph.initializers)
    if checks.flag("external_data", external_data) or size > _MOST_INLINE_BYTES:
        side = path.with_name(f"{path.name}.data")
        contents[side] = _move_to_external_data(graph.initializers, side.name)
    proto = helper.make_model(
        graph.finished(model.name or "model"),
        opset_imports=[helper.make_opsetid("", OPSET)],
        ir_version=_IR_VERSION,
        producer_name="lamella",
    )
    helper.set_model_props(proto, _metadata(model))
    return contents | {path: proto.SerializeToString()}


def _graph_of(model: nn.Model) -> Graph:
    flat = FlatModel(model, "ONNX", free_lengths=True)
    graph = Graph(flat, WRITERS, pointwise_layer)
    graph.write(flat.calls)
    flat.finish()
    return graph


def _metadata(model: nn.Model) -> dict[str, str]:
    usual = dict(zip(model.graph.input_names, model.input_shapes or (), strict=True))
    entries = {
        conventions.FEATURE_NAMES: model.feature_names,
        conventions.CLASS_NAMES: model.class_names,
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
