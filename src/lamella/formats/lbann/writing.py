"""From a model to a prototext file: its layers, and around them data, objective and settings."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from lamella import nn
from lamella.core import checks
from lamella.formats import protobuf
from lamella.formats.exporting import FlatModel
from lamella.formats.lbann import dumps
from lamella.formats.lbann.objective import described
from lamella.formats.lbann.reading import SHAPES_COMMENT
from lamella.formats.lbann.writing_layers import WRITERS, File, operator, softmax_block
from lamella.optim import Optimizer

# Fields of older releases that tune them to a machine, and that the current one refuses.
_RETIRED = ("block_size", "num_parallel_readers", "procs_per_trainer", "procs_per_model")
_DEFAULT_TERMS = {
    "softmax": ("cross_entropy", "labels"),
    "sigmoid": ("binary_cross_entropy", "responses"),
    None: ("mean_squared_error", "responses"),
}


def check(model: nn.Model) -> None:
    files(model, Path("model.prototext"), weights=None)


def files(
    model: nn.Model,
    path: Path,
    *,
    weights: str | None = "inline",
    optimizer: Optimizer | None = None,
) -> dict[Path, bytes]:
    """`weights` go "inline", into "text" or "binary" dumps beside the file, or nowhere (None)."""
    if weights is not None:
        checks.choice("weights", weights, ("inline", "text", "binary"))
    flat, kept = FlatModel(model, "LBANN"), model.metadata.get("lbann", {})
    file = File(flat, kept)
    fields = _inputs(flat, file)
    shapes = {file.ends[item]: item.data_shape for item in flat.inputs}
    if len(flat.outputs) > 1:  # Results go by these names, and so must the activations behind them.
        for output, name, activation in flat.named_outputs():
            if activation and flat.names[output] == name:
                file.renamed[output] = f"{name}_logits"
    flat.write(WRITERS, file)
    objective = _objective(flat, file, kept, fields)
    others = dict(kept.get("file", {}))
    if optimizer is not None:
        others["optimizer"] = described(optimizer)
        if optimizer.l2:
            penalty = [{"scale_factor": 2 * optimizer.l2}]
            objective["objective_function"]["l2_weight_regularization"] = penalty

    contents = {}
    for item in file.weights.values():
        if weights == "inline":
            key = "values" if item.matrix.dtype == np.float32 else "values_d"
            item.fields["initializer"] = {"value_initializer": {key: item.matrix.ravel("F")}}
        elif weights is not None:
            name = item.fields["name"] + dumps.SUFFIXES[weights]
            contents[path.parent / name] = dumps.encode(item.matrix, weights)
    message = {
        **{key: item for key, item in kept.get("model", {}).items() if key not in _RETIRED},
        **objective,
        "layer": file.layers,
        "weights": [item.fields for item in file.weights.values()],
    }
    lines = [
        SHAPES_COMMENT + json.dumps(shapes),
        *protobuf.to_text({**others, "model": message}),
        "",
    ]
    return contents | {path: "\n".join(lines).encode()}


def _inputs(flat: FlatModel, file: File) -> dict[str, str]:
    """Adds the input layers, and gives their names by data field."""
    fields: dict[str, str] = {}
    for item in flat.inputs:
        if item.channels_last:
            flat.refuse(item, "an input with its channels last is not supported")
        if None in item.shape:
            flat.refuse(item, "it must have fixed sizes")
        kept = file.kept_for(item)
        field = kept.get("data_field", flat.names[item] if fields else "samples")
        file.ends[item] = file.layer(flat.names[item], [], {"input": {"data_field": field}}, kept)
        fields.setdefault(field, file.ends[item])
    return fields


def _predictions(flat: FlatModel, file: File, kept: dict[str, Any]) -> dict[str, str]:
    """Adds the output activations, and gives the last layer of each output."""
    ends = {}
    for output, name, activation in flat.named_outputs():
        ends[name] = file.ends[output]
        if activation:
            noted = kept.get("outputs", {}).get(name, {})
            wanted = name if len(flat.outputs) > 1 else noted.get("name", activation)
            block = softmax_block(output.shape) if activation == "softmax" else operator("Sigmoid")
            ends[name] = file.layer(wanted, [ends[name]], block, noted)
    return ends


def _objective(flat: FlatModel, file: File, kept: Any, fields: dict[str, str]) -> dict[str, Any]:
    """That of the file which the model came from, or else the usual loss for each output."""
    ends = _predictions(flat, file, kept)
    terms, metrics = kept.get("terms"), kept.get("metrics", [])
    if terms is None or any(item["output"] not in ends for item in (*terms, *metrics)):
        terms, metrics = [], []
        for name, activation in zip(ends, flat.activations, strict=True):
            kind, field = _DEFAULT_TERMS[activation]
            field = f"{name}_{field}" if len(ends) > 1 else field
            terms.append({"layer": kind, "type": kind, "output": name, "target": field})
    written: dict[tuple[str, str], str] = {}

    def score(item: dict[str, Any]) -> str:
        field, kind, key = item["target"], item["type"], (item["layer"], item["output"])
        if field not in fields:
            fields[field] = file.layer(field, [], {"input": {"data_field": field}}, {})
        if key not in written:
            block = {kind: item.get("options", {})}
            if "binary" in kind:
                block = operator(kind.title().replace("_", ""))
            parents = [ends[item["output"]], fields[field]]
            written[key] = file.layer(item["layer"], parents, block, item.get("placement", {}))
        return written[key]

    penalties = [
        item | {"weights": [file.weight_names.get(name, name) for name in item["weights"]]}
        for item in kept.get("penalties", [])
    ]
    layer_terms = [
        {"layer": score(item), "scale_factor": item.get("scale_factor")} for item in terms
    ]
    layer_metrics = [
        {"layer": score(item), "name": item.get("name"), "unit": item.get("unit")}
        for item in metrics
    ]
    return {
        "objective_function": {"layer_term": layer_terms, "l2_weight_regularization": penalties},
        "metric": [{"layer_metric": item} for item in layer_metrics],
    }
