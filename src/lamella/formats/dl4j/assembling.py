"""From a network's vertices, parameters and normalizer to a model."""

from collections.abc import Collection, Mapping
from functools import partial
from typing import Any

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.composing import check_inputs, given_shapes, move_axis
from lamella.formats.dl4j import inputs as input_shapes
from lamella.formats.dl4j.configuration import Network, Vertex
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.dl4j.layers import LAYERS, convert_layer
from lamella.formats.dl4j.normalizers import Normalizer, Scaler
from lamella.formats.dl4j.preprocessors import preprocess
from lamella.formats.dl4j.vertices import VERTICES
from lamella.formats.importing import Builder, Node


def assemble(
    network: Network,
    coefficients: Buffer,
    normalizer: Normalizer,
    input_shape: Any,
    conv1d_weights: str | None,
    ignored: Collection[str],
) -> nn.Model:
    for role, scalers, names in (
        ("inputs", normalizer.inputs, network.inputs),
        ("outputs", normalizer.outputs, network.outputs),
    ):
        if scalers and len(scalers) != len(names):
            raise FormatError(f"it has {len(names)} {role}, and its normalizer {len(scalers)}")
    layouts = input_shapes.layouts(network, given_shapes(input_shape, network.inputs))
    exact = True
    while True:
        inputs = {name: layout.input() for name, layout in layouts.items()}
        values = {name: Value(item, layouts[name].channels_last) for name, item in inputs.items()}
        context = Context(Builder(values), coefficients, conv1d_weights, ignored)
        try:
            _convert(context, network, normalizer)
            break
        except FormatError:
            # A flatten has told what size the input has. With that it is built again.
            if not context.wanted_sizes:
                raise
            closer, only = input_shapes.solve_lengths(inputs, layouts, *context.wanted_sizes[0])
            if closer == layouts:
                raise
            layouts, exact = closer, exact and only
    if context.offset != coefficients.size:
        raise FormatError(
            f"its layers have {context.offset:,} parameters, "
            f"but coefficients.bin has {coefficients.size:,}"
        )
    model = context.builder.model(inputs, _outputs(context, network, normalizer))
    model.graph.lengths_declared = exact or context.needs_its_lengths
    if options := list(context.training_options):
        model.metadata["cannot_train"] = (
            f"Deeplearning4j trains this net with {', '.join(options)}, which Lamella lacks; to "
            f"train without, load it with ignore={options} or delete model.metadata['cannot_train']"
        )
    return model


def _convert(context: Context, network: Network, normalizer: Normalizer) -> None:
    values = context.builder.values
    for name, scaler in zip(network.inputs, normalizer.inputs, strict=False):
        values[name] = _scaled(context, values[name], scaler, scaler.make())
    nodes = []
    for vertex in network.vertices:
        sources = vertex.inputs
        if vertex.settings.kind == "DuplicateToTimeSeriesVertex":
            sources = [*sources, str(vertex.settings.get("inputName"))]
        nodes.append(Node(vertex.name, vertex.settings.kind, sources, vertex, [vertex.key]))
    converters = dict.fromkeys([*LAYERS, *VERTICES], partial(_convert_vertex, context))
    context.builder.convert(nodes, converters)


def _convert_vertex(context: Context, builder: Builder, node: Node, *inputs: Value) -> Value:
    vertex: Vertex = node.spec
    context.drop_connect = vertex.drop_connect
    if not inputs:
        raise FormatError("it has no input")
    if node.kind in VERTICES:
        y: Value = VERTICES[node.kind](context, vertex.settings, *inputs)
        context.check_read(vertex.settings)
        return y
    check_inputs(inputs, 1)
    x = preprocess(context, vertex.preprocessor, inputs[0]) if vertex.preprocessor else inputs[0]
    return convert_layer(context, vertex.settings, x)


def _scaled(context: Context, x: Value, scaler: Scaler, layer: nn.Layer) -> Value:
    if scaler.features in (None, x.symbol.shape[0]):
        return context.apply(x, layer)
    raise FormatError(
        f"its normalizer has {scaler.features} features, for samples of shape {x.symbol.shape}; "
        "pass the input_shape= that it was fitted to, or normalizer=False"
    )


def _outputs(context: Context, network: Network, normalizer: Normalizer) -> Mapping[str, nn.Symbol]:
    ends: dict[str, Value] = {name: context.builder.values[name] for name in network.outputs}
    for name, scaler in zip(network.outputs, normalizer.outputs, strict=False):
        ends[name] = _scaled(context, ends[name], scaler, nn.TargetScale(scaler.make()))  # type: ignore[arg-type]
    return {name: _output(context, y) for name, y in ends.items()}


def _output(context: Context, y: Value) -> nn.Symbol:
    """In DL4J's layout, unless its last layer is one that losses look for on axis 1."""
    if not y.channels_last or isinstance(y.symbol.layer, nn.Softmax | nn.TargetScale):
        return y.symbol
    if isinstance(y.symbol.layer, nn.Sigmoid):
        return context.add(nn.Sigmoid(), move_axis(context.builder, y.symbol.parents[0], 1, -1))
    return context.in_dl4j_layout(y)
