"""From a zip's network, parameters and normalizer to a model."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.core.paths import PathLike, as_path
from lamella.formats import limits
from lamella.formats.composing import check_inputs, given_shapes, move_axis
from lamella.formats.dl4j import inputs as input_shapes
from lamella.formats.dl4j import nd4j
from lamella.formats.dl4j.configuration import Network, Vertex, parse_network
from lamella.formats.dl4j.context import Context, Value
from lamella.formats.dl4j.layers import LAYERS, convert_layer
from lamella.formats.dl4j.nd4j import Normalizer, Scaler
from lamella.formats.dl4j.preprocessors import preprocess
from lamella.formats.dl4j.vertices import VERTICES
from lamella.formats.importing import Node


def read(
    path: Path,
    *,
    input_shape: Any = None,
    normalizer: bool | PathLike = True,
    conv1d_weights: str | None = None,
    ignore: str | Sequence[str] = (),
) -> nn.Model:
    """The network, behind its normalizer. Entries that hold Java objects are never opened.

    `normalizer` is False to leave the zip's own out, or the path of one that was saved beside it.
    `conv1d_weights` is the order of a 1-D kernel's axes: "oik" up to 1.0.0-beta7, then "kio".
    `ignore` names the options of layers to go without.
    """
    if conv1d_weights is not None:
        checks.choice("conv1d_weights", conv1d_weights, ("oik", "kio"))
    with path.open("rb") as stream:
        archive = limits.Archive(limits.gunzipped(stream))
        described = limits.parse_json("configuration.json", archive.read("configuration.json"))
        empty = "noParams.marker" in archive.names
        coefficients = nd4j.flat_array(None if empty else archive.read("coefficients.bin"))
        own = normalizer is True and "normalizer.bin" in archive.names
        content = archive.read("normalizer.bin") if own else None
    if normalizer is True and not own and "preprocessor.bin" in archive.names:
        raise FormatError(
            "its normalizer, preprocessor.bin, is a Java object, which is never read; pass "
            "normalizer=False and normalise the data yourself, or the path of a normalizer that "
            "DL4J's NormalizerSerializer wrote"
        )
    if not isinstance(normalizer, bool):
        content = limits.read_whole(as_path(normalizer))
    scaling = Normalizer() if content is None else nd4j.parse_normalizer(content)
    ignored = [ignore] if isinstance(ignore, str) else checks.listed(ignore)
    network = parse_network(described)
    for role, scalers, names in (
        ("inputs", scaling.inputs, network.inputs),
        ("outputs", scaling.outputs, network.outputs),
    ):
        if scalers and len(scalers) != len(names):
            raise FormatError(f"it has {len(names)} {role}, and its normalizer {len(scalers)}")
    layouts = input_shapes.layouts(network, given_shapes(input_shape, network.inputs))
    exact = True
    while True:
        inputs = {name: layout.input() for name, layout in layouts.items()}
        values = {name: Value(item, layouts[name].channels_last) for name, item in inputs.items()}
        context = Context(values, coefficients, conv1d_weights, ignored)
        try:
            _convert(context, network, scaling)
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
    model = context.model(inputs, _outputs(context, network, scaling))
    model.graph.lengths_declared = exact or context.needs_its_lengths
    if options := list(context.training_options):
        model.metadata["cannot_train"] = (
            f"Deeplearning4j trains this net with {', '.join(options)}, which Lamella lacks; to "
            f"train without, load it with ignore={options} or delete model.metadata['cannot_train']"
        )
    return model


def _convert(context: Context, network: Network, normalizer: Normalizer) -> None:
    values = context.values
    for name, scaler in zip(network.inputs, normalizer.inputs, strict=False):
        values[name] = _scaled(context, values[name], scaler, scaler.make())
    nodes = []
    for vertex in network.vertices:
        sources = vertex.inputs
        if vertex.settings.kind == "DuplicateToTimeSeriesVertex":
            sources = [*sources, str(vertex.settings.get("inputName"))]
        nodes.append(Node(vertex.name, vertex.settings.kind, sources, vertex, [vertex.key]))
    context.convert(nodes, dict.fromkeys([*LAYERS, *VERTICES], _convert_vertex))


def _convert_vertex(context: Context, node: Node, *inputs: Value) -> Value:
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
    ends: dict[str, Value] = {name: context.values[name] for name in network.outputs}
    for name, scaler in zip(network.outputs, normalizer.outputs, strict=False):
        ends[name] = _scaled(context, ends[name], scaler, nn.TargetScale(scaler.make()))  # type: ignore[arg-type]
    return {name: _output(context, y) for name, y in ends.items()}


def _output(context: Context, y: Value) -> nn.Symbol:
    """In DL4J's layout, unless its last layer is one that losses look for on axis 1."""
    if not y.channels_last or isinstance(y.symbol.layer, nn.Softmax | nn.TargetScale):
        return y.symbol
    if isinstance(y.symbol.layer, nn.Sigmoid):
        return context.add(nn.Sigmoid(), move_axis(context, y.symbol.parents[0], 1, -1))
    return context.in_dl4j_layout(y)
