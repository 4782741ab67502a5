"""From a prototext file to a model, which keeps the rest of the file in `metadata["lbann"]`."""

import math
import re
from functools import partial
from pathlib import Path
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.core.paths import PathLike, as_path
from lamella.formats import limits, protobuf
from lamella.formats.composing import fixed_shape, given_shapes
from lamella.formats.importing import Builder, Converter, Node, warn
from lamella.formats.lbann import description
from lamella.formats.lbann import roles as layer_roles
from lamella.formats.lbann.description import Layer, names
from lamella.formats.lbann.reading_layers import KEPT_OPTIONS, LAYERS
from lamella.formats.lbann.roles import Roles, Score
from lamella.formats.lbann.weights import Context, WeightStore
from lamella.formats.protobuf import Message
from lamella.nn.interface import ordered

#: Starts the comment in which a file of ours notes the shapes that LBANN's own leave to the data.
SHAPES_COMMENT = "# Shapes of one sample: "
_GRAPH_FIELDS = ("layer", "weights", "objective_function", "metric")


def read(path: Path, *, input_shape: Any = None, weights: PathLike | None = None) -> nn.Model:
    """The network up to its predictions. `weights` is a folder that `dump_weights` has filled."""
    dumped = None if weights is None else as_path(weights)
    text = description.read_text(path)
    file = protobuf.from_text("it", text)
    message = file.message("model")
    layers = description.layers_of(message)
    if not layers:
        raise FormatError("it has no model with layers")
    roles = layer_roles.assign(layers, message)
    nodes = _nodes(roles, layers)
    if input_shape is None and (noted := re.search(f"^{SHAPES_COMMENT}(.*)", text, re.MULTILINE)):
        input_shape = limits.parse_json("its comment on shapes", noted[1].encode())

    store = WeightStore(message, path.parent, dumped)
    # A few bytes can ask for a gigabyte of weights, so every refusal comes before any is made.
    _model(file, roles, nodes, input_shape, store)
    store.end_dry_run()
    model = _model(file, roles, nodes, input_shape, store)
    if roles.left_out:
        warn(f"the metrics {', '.join(roles.left_out)} are left out")
    return model


def _model(
    file: Message, roles: Roles, nodes: list[Node], shapes: Any, store: WeightStore
) -> nn.Model:
    message, used = file.message("model"), _ancestors(roles, hints=False)
    data = _data(roles, nodes, shapes)
    context = Context(Builder(data), store)
    made: dict[nn.Layer, dict[str, Any]] = {}
    refused = [Node(name, "objective", [], reason) for name, reason in roles.refused.items()]
    converters: dict[str, Converter] = dict.fromkeys(LAYERS, partial(_convert, context, made))
    converters["objective"] = lambda builder, node: builder.refuse(node.spec)
    context.builder.convert([*nodes, *refused], converters)

    inputs = {_input_name(roles, value): item for value, item in data.items() if value in used}
    ends = {_label(value): _end(context.builder.values[value]) for value in roles.predictions}
    model = context.builder.model(inputs, ends)
    outputs = dict(zip(roles.predictions, model.graph.output_names, strict=True))
    kept = {model.graph.names[key]: item for key, item in made.items() if key in model.graph.names}
    for value, item in data.items():
        if value in used:
            field = {"data_field": roles.fields[value]}
            kept[model.graph.names[item]] = roles.producers[value].placement | field
    model.metadata["lbann"] = {
        "layers": {name: item for name, item in kept.items() if item},
        "outputs": {
            name: {"name": _label(value), **roles.producers[value].placement}
            for value, name in outputs.items()
        },
        "weights": _kept_weights(model, context.store),
        **_objective(message, roles, outputs, context.store),
        **_settings(file, message),
    }
    return model


def _ancestors(roles: Roles, hints: bool) -> set[str]:
    """The values that the predictions are made of, or else take their shapes from."""
    found: set[str] = set()
    waiting = list(roles.predictions)
    while waiting:
        if (value := waiting.pop()) not in found:
            found.add(value)
            waiting += _inputs_of(roles, roles.producers[value], hints)
    return found


def _inputs_of(roles: Roles, layer: Layer, hints: bool) -> list[str]:
    hint = roles.first_values[layer.hint] if hints and layer.hint else None
    return roles.sources[layer.name] + ([hint] if hint else [])


def _nodes(roles: Roles, layers: dict[str, Layer]) -> list[Node]:
    needed = {roles.producers[value].name for value in _ancestors(roles, hints=True)}
    edges = {
        name: [*layer.parents, *[layer.hint] * bool(layer.hint)] for name, layer in layers.items()
    }
    chosen = [layers[name] for name in ordered(edges, []) if name in needed]
    return [
        Node(item.name, item.kind, _inputs_of(roles, item, True), item, layer_roles.values_of(item))
        for item in chosen
        if item.kind != "input"
    ]


def _label(value: str) -> str:
    return value.replace(" ", "_")


def _input_name(roles: Roles, value: str) -> str:
    """The older dialect's one input goes by the name of the child that takes this part."""
    return value.rpartition(" ")[2] if value != roles.producers[value].name else value


def _data(roles: Roles, nodes: list[Node], given: Any) -> dict[str, nn.Input]:
    read = {*roles.predictions, *(value for node in nodes for value in node.inputs)}
    wanted = {_input_name(roles, value): value for value in roles.fields if value in read}
    if not wanted:
        raise FormatError("it has no input layer that leads to a prediction")
    if isinstance(given, dict):  # Shapes may also go by data field, and be given for labels.
        by_field = {name: given.get(roles.fields[value]) for name, value in wanted.items()}
        unneeded = {*roles.fields.values(), *(_input_name(roles, item) for item in roles.fields)}
        given = {name: shape for name, shape in by_field.items() if shape is not None} | {
            name: shape for name, shape in given.items() if name in wanted or name not in unneeded
        }
    shapes = given_shapes(given, list(wanted))
    if missing := [name for name in wanted if name not in shapes]:
        example = f"{{{missing[0]!r}: (1, 28, 28), ...}}" if len(wanted) > 1 else "(1, 28, 28)"
        raise FormatError(
            f"LBANN files hold no shapes, so give that of one sample of {', '.join(missing)}, "
            f"as in input_shape={example}"
        )
    return {value: nn.Input(fixed_shape(shapes[name])) for name, value in wanted.items()}


def _convert(
    context: Context, made: dict[nn.Layer, Any], builder: Builder, node: Node, *inputs: nn.Symbol
) -> Any:
    spec: Layer = node.spec
    parents = inputs[:-1] if spec.hint else inputs
    context.hint, context.added = fixed_shape(inputs[-1].shape) if spec.hint else None, []
    if not parents:
        raise FormatError("it has no parent")
    result = LAYERS[spec.kind](context, spec, *parents)
    kept = spec.placement | spec.block.plain(KEPT_OPTIONS)
    if spec.kind == "fully_connected" and spec.block.flag("transpose"):
        kept["transpose"] = True
    weighted = [layer for layer in context.added if layer.parameters()]
    made |= {layer: dict(kept) for layer in weighted or context.added}
    unused = ["weights"] if spec.weights and not weighted else []
    if unknown := [*spec.unknown, *spec.block.unread(), *unused]:
        builder.refuse(f"the options {', '.join(unknown)} are not supported")
    return result


def _end(symbol: nn.Symbol) -> nn.Symbol:
    """A softmax over a whole image is left flat, where it can be the output activation."""
    if isinstance(symbol.layer, nn.Reshape) and isinstance(symbol.parents[0].layer, nn.Softmax):
        return symbol.parents[0] if len(symbol.parents[0].shape) == 1 else symbol
    return symbol


def _kept_weights(model: nn.Model, store: WeightStore) -> dict[str, Any]:
    """By the name of each Variable: what LBANN calls it, and its own settings."""
    named = {
        item.variable.data.storage: item
        for item in store.used.values()
        if item.variable is not None
    }
    return {
        key: {"name": item.name, **item.kept}
        for key, variable in model.variables().items()
        if (item := named.get(variable.data.storage)) is not None
    }


def _score(score: Score, outputs: dict[str, str]) -> dict[str, Any]:
    return {
        "layer": score.layer.name,
        "type": score.layer.kind,
        "options": score.layer.block.plain(),
        "placement": score.layer.placement,
        "output": outputs[score.prediction],
        "target": score.target,
    }


def _objective(model: Message, roles: Roles, outputs: dict[str, str], store: WeightStore) -> Any:
    objective = model.message("objective_function")
    terms = [
        _score(roles.scores[item.text("layer")], outputs) | {"scale_factor": _scale_factor(item)}
        for item in objective.messages("layer_term")
    ]
    penalties: list[dict[str, Any]] = [
        {"scale_factor": _scale_factor(item), "weights": names(item, "weights")}
        for item in objective.messages("l2_weight_regularization")
    ]
    if unknown := objective.unread():
        raise FormatError(f"the terms {', '.join(unknown)} of its objective are not supported")
    listed = [name for penalty in penalties for name in penalty["weights"]]
    if missing := [name for name in listed if name not in store.used]:
        raise FormatError(f"its objective names the weights {missing[0]!r}, which no layer has")
    metrics = [
        _score(roles.scores[name], outputs) | item.plain(["name", "unit"])
        for item in (metric.message("layer_metric") for metric in model.messages("metric"))
        if (name := item.text("layer")) in roles.scores
    ]
    return {"terms": terms, "penalties": penalties, "metrics": metrics}


def _scale_factor(term: Message) -> float:
    return checks.number("scale_factor", term.number("scale_factor") or 1, -math.inf)


def _settings(file: Message, model: Message) -> dict[str, Any]:
    rest = model.plain(key for key in model.fields if key not in _GRAPH_FIELDS)
    others = file.plain(key for key in file.fields if key != "model")
    if "mini_batch_size" in rest:  # It has since moved.
        trainer = file.message("trainer").plain()
        others["trainer"] = {"mini_batch_size": rest.pop("mini_batch_size"), **trainer}
    return {"model": rest, "file": others}
