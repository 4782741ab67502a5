"""A model from the [model] section of a config."""

from collections.abc import Mapping
from typing import Any

from lamella import models, nn
from lamella.cli import construct
from lamella.cli.config import ModelSection, Table, as_list, check_keys, shape_of
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.spelling import suggest
from lamella.data.columns import SampleShape
from lamella.formats.catalog import built_in_layers

#: In a layer's table: the layers that feed it, and an earlier one that is to be called again.
FROM, _SHARE = "from", "share"
#: What `from` calls a model's only input.
INPUT = "input"

_ON_IMAGES = (models.resnet, models.unet, models.cosmoflow, models.vit)
_ON_SEQUENCES = (models.tcn, models.deep_sets, models.particle_net, models.particle_transformer)
# After these, each feature is where it was.
_IN_PLACE = (nn.Impute, nn.Gaussianize, nn.Uniformize, nn.LogTransform, nn.Standardize, nn.MinMax)
#: The options of ready-made nets that pick some of the features.
_COLUMNS = ("coordinates", "four_vectors")
_READY_MADE: dict[str, construct.Maker] = {
    maker.__name__: maker for maker in (*_ON_IMAGES, *_ON_SEQUENCES, models.event_net)
}


def check_layers(section: ModelSection) -> None:
    """Finds the slips that need no data, so that they do not wait for a large file."""
    for number, table in enumerate(section.layers, start=1):
        if _SHARE not in table and str(table.get("type")).lower() not in _READY_MADE:
            _layer(table, f"layer {number}", None)


def make_inputs(section: ModelSection, shapes: Mapping[str, SampleShape]) -> list[nn.Input]:
    """`shapes` are those of the data's samples, by input."""
    declared = section.input if isinstance(section.input, dict) else {}
    if isinstance(section.input, list):
        if len(shapes) > 1:
            raise ArgumentError(f"model.input must be a table by input, which are {list(shapes)}")
        declared = dict.fromkeys(shapes, section.input)
    for key, names in (("input", declared), *_flags(section).items()):
        check_keys(dict.fromkeys(() if isinstance(names, bool) else names), shapes, f"model.{key}")
    inputs = []
    for name, sample in shapes.items():
        last, sequence = (v if isinstance(v, bool) else name in v for v in _flags(section).values())
        if name in declared:
            sample = shape_of(declared[name])
        elif len(shapes) == 1 and None not in sample and not sequence:
            sample = _with_channels(sample, section.layers, last)
        kind = "sequence" if sequence or (len(sample) == 2 and None in sample) else None
        inputs.append(nn.Input(sample or (1,), kind=kind, channels_last=last, name=name))
    return inputs


def make_model(
    section: ModelSection, start: list[nn.Input] | nn.Model, features: Any = None
) -> nn.Model:
    """The section's layers, after inputs or a model from a file. `features` names columns."""
    if section.four_vectors and not any(map(_is_event_net, section.layers)):
        raise ArgumentError("model.four_vectors is for a layer of the type event_net")
    if isinstance(start, nn.Model):
        model = start
        if section.layers:
            graph = start.graph
            named = {graph.name_of(item): item for item in (*graph.inputs, *graph.calls)}
            model = _wired(section, list(graph.inputs), named, graph.outputs[-1], features)
            model.feature_names = start.feature_names
    else:
        named = {INPUT: start[0]} if len(start) == 1 else {}
        model = _wired(section, start, named | {str(x.name): x for x in start}, start[0], features)
    if section.weights is not None:
        _load_weights(model, section.weights)
    for layer in construct.layers_matching(model, section.freeze, "model.freeze"):
        layer.freeze()
    return model


def _wired(
    section: ModelSection,
    inputs: list[nn.Input],
    named: dict[str, Any],
    latest: nn.Symbol,
    features: Any,
) -> nn.Model:
    def find(name: Any, where: str) -> Any:
        if str(name) not in named:
            raise ArgumentError(f"{where} no {name!r}; {suggest(str(name), named)}")
        return named[str(name)]

    results = []
    for number, table in enumerate(section.layers, start=1):
        where = f"layer {number}"
        parents = [find(name, f"{where} follows") for name in as_list(table.get(FROM, []))]
        parents = parents or [latest]
        if _SHARE in table:
            check_keys(table, (_SHARE, FROM, "name"), where)
            layer = find(table[_SHARE], f"{where} can share").layer
            if layer is None:
                raise ArgumentError(f"{where} can share a layer, but not an input")
        elif _is_event_net(table):
            layer = _layer(_about(parents, section, features) | table, where, None)
        else:
            layer = _layer(_with_positions(table, where, parents[0], features), where, parents[0])
        if isinstance(layer, nn.Model) and layer.built and len(layer.graph.inputs) != len(parents):
            raise ArgumentError(
                f"{where} takes {layer.graph.input_names}, but follows {len(parents)} input(s); "
                f"name one for each in `{FROM}`"
            )
        try:
            latest = layer(*parents)
        except ShapeError as error:
            raise ShapeError(f"{where}: {str(error).removeprefix('layer ')}") from None
        results.append(latest)
        if "name" in table:
            named[str(table["name"])] = latest
    outputs = [find(name, "model.outputs finds") for name in section.outputs or ()] or [latest]
    model = nn.Model(inputs, outputs)
    for number, result in enumerate(results, start=1):
        if result not in model.graph.calls:
            raise ArgumentError(f"nothing uses the result of layer {number}")
    return model


def _is_event_net(table: Table) -> bool:
    return str(table.get("type")).lower() == models.event_net.__name__


def _about(parents: list[nn.Symbol], section: ModelSection, features: Any) -> Table:
    """The arguments of `event_net` that say what it is given."""
    shapes: Table = {}
    names: Table = {}
    for number, parent in enumerate(parents, start=1):
        source, name = _source_of(parent)[0], f"input_{number}"
        if isinstance(source, nn.Input) and source.name not in shapes:
            name = str(source.name)
            names[name] = features.get(name) if isinstance(features, dict) else features
        shapes[name] = parent.shape
    return {"shapes": shapes, "names": names, "four_vectors": section.four_vectors}


def _source_of(x: nn.Symbol) -> tuple[nn.Symbol, list[Any]]:
    """The earliest value that has its features in the same places, and the transforms since."""
    transforms = []
    while isinstance(x.layer, _IN_PLACE):
        transforms.append(x.layer)
        x = x.parents[0]
    return x, transforms


def _with_positions(table: Table, where: str, parent: nn.Symbol, features: Any) -> Table:
    """A net's `coordinates` or `four_vectors` may be the names of features."""
    key = next((key for key in _COLUMNS if isinstance(table.get(key), list)), None)
    if key is None:
        return table
    source, transforms = _source_of(parent)
    names: list[str] = []
    if isinstance(source, nn.Input):
        names += (features.get(source.name) if isinstance(features, dict) else features) or ()
    for name in table[key]:
        if isinstance(name, str) and name not in names:
            hint = suggest(name, names) if names else "give its position, counted from 0"
            raise ArgumentError(f"{key} of {where} names {name!r}, which it is not given; {hint}")
    positions = [names.index(item) if isinstance(item, str) else item for item in table[key]]
    for layer in transforms if key == "four_vectors" else ():
        changed = (n in positions for n, chosen in enumerate(layer.chosen) if chosen)
        if not isinstance(layer, nn.Impute) and any(changed):
            raise ArgumentError(
                f"{where} needs its four-vectors as measured, but {type(layer).__name__} changes "
                "them; leave that out, as the net scales its features, or give it other `columns`"
            )
    return table | {key: positions}


def _layer(table: Table, where: str, parent: nn.Symbol | None) -> Any:
    kinds: dict[str, construct.Maker] = {**built_in_layers(), **_READY_MADE}
    del kinds["Folds"], kinds["Model"], kinds["Preprocessor"]
    kind = construct.kind_of(table, kinds, where)
    settings = dict(table)
    if kind is not models.event_net:  # Its tables are no layers.
        settings = {key: _nested(value, f"{key} of {where}") for key, value in table.items()}
    if kind in (nn.Sequential, nn.Composable):
        check_keys(table, ("type", "layers", "name", FROM), where)
        return kind(*as_list(settings.get("layers", [])), name=table.get("name"))
    if kind not in _READY_MADE.values():
        return construct.instance(settings, kinds, where, [FROM])
    if parent is not None:
        given = {"features": parent.shape[0]} if kind in _ON_SEQUENCES else {"shape": parent.shape}
        settings = given | settings
    net = construct.instance(settings, kinds, where, [FROM, "name"])
    net.name = table.get("name", kind.__name__)
    return net


def _nested(value: Any, where: str) -> Any:
    if isinstance(value, list):
        return [_nested(item, where) for item in value]
    return _layer(value, where, None) if isinstance(value, dict) else value


def _load_weights(model: nn.Model, table: Table) -> None:
    """A file's names are those within the ready-made net, if the model has just one."""
    nets = [layer for layer in model.layers if isinstance(layer, nn.Model)]
    settings = table | {"model": nets[0] if len(nets) == 1 else model}
    if table.get("names") == "resnet":
        settings["names"] = models.resnet_names
    construct.called(models.load_weights, settings, "model.weights")


def _flags(section: ModelSection) -> dict[str, bool | list[str]]:
    return {"channels_last": section.channels_last, "sequence": section.sequence}


def _with_channels(sample: SampleShape, layers: list[Table], channels_last: bool) -> SampleShape:
    """Signals and images without a channel axis get one, if a window is to slide over them."""
    kernel = next((table["kernel"] for table in layers if "kernel" in table), None)
    if kernel is None:
        return sample
    spatial = len(kernel) if isinstance(kernel, list) else min(len(sample), 2)
    if len(sample) != spatial:
        return sample
    return (*sample, 1) if channels_last else (1, *sample)
