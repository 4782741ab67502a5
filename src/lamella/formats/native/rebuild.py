"""From records and tensors back to a model.

A layer is made from its settings and built for its recorded shapes. The sublayers that a custom
layer makes for itself are kept, not made anew, as its code may hold on to them in other ways.
"""

from collections.abc import Container, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from lamella import nn
from lamella.autograd.variable import Variable
from lamella.core.array import Array
from lamella.core.dtypes import Buffer, Shape, as_dtype
from lamella.core.errors import FormatError, LamellaError
from lamella.formats.catalog import Classes, built_in_layers, is_built_in
from lamella.formats.native import attributes, settings
from lamella.formats.native.schema import GraphRecord, LayerRecord, ModelRecord
from lamella.nn.interface import AutomaticName, Graph

# Models that each call the next one twice describe 2**n calls in n records.
_MOST_CALLS = 1_000_000


def rebuild(model: ModelRecord, tensors: Mapping[str, Buffer], classes: Classes) -> nn.Layer:
    _check_references(model, tensors)
    try:
        rebuilder = _Rebuilder(model, tensors, classes)
        root = rebuilder.layer(0)
        rebuilder.finish()
    except FormatError:
        raise
    except LamellaError as error:
        raise FormatError(f"its graph cannot be built: {error}") from error
    except Exception as error:
        # Constructors, users' among them, were given a stranger's values and can raise anything.
        raise FormatError(f"its graph cannot be built: {type(error).__name__}: {error}") from error
    return root


class _Rebuilder:
    def __init__(self, model: ModelRecord, tensors: Mapping[str, Buffer], classes: Classes) -> None:
        self._model, self._tensors, self._classes = model, tensors, classes
        self._layers: dict[int, nn.Layer] = {}
        self._variables: dict[str, Variable] = {}
        self._taken: set[int] = set()
        self._calls: dict[nn.Layer, int] = {}

    def layer(self, position: int, offered: Any = None) -> nn.Layer:
        """The layer of a record. `offered` is what its owner's code has made in its place."""
        if position in self._layers:
            return self._layers[position]
        record = self._model.layers[position]
        _check_is_known(record)
        layer: nn.Layer = offered if self._fits(offered, record) else self._construct(record)
        self._layers[position] = layer
        self._taken.add(id(layer))
        layer.dtype = as_dtype(record.dtype)
        if isinstance(layer, nn.Preprocessor):
            layer.inserted = record.inserted
        if isinstance(layer, nn.Model):
            self._fill_model(layer, record)
        elif record.input_shapes is not None and not layer.built:
            if isinstance(layer, nn.Dense):
                layer.acts_on_each_step = record.per_step
            self._build(layer, record, record.input_shapes)
        # Those that it makes in its first `forward` have to wait until it is connected.
        made = attributes.sublayers(layer)
        self._bind_sublayers(layer, record, [path for path in record.sublayers if path in made])
        if layer.built and not record.custom:
            self._bind_variables(layer, record)  # At once, so that tied copies do not pile up.
        return layer

    def finish(self) -> None:
        """Sets values and flags. It comes last, since connecting a custom layer runs it."""
        done: set[int] = set()
        while waiting := [position for position in self._layers if position not in done]:
            for position in waiting:
                record = self._model.layers[position]
                self._bind_sublayers(self._layers[position], record, list(record.sublayers))
            done.update(waiting)
        for position, layer in self._layers.items():
            record = self._model.layers[position]
            self._bind_variables(layer, record)
            for kind, found, stored in (
                ("weights", layer.own_variables(), record.variables),
                ("layers", attributes.sublayers(layer), record.sublayers),
            ):
                if missing := [path for path in found if path not in stored]:
                    raise FormatError(f"{_label(record)} has {kind} that the file lacks: {missing}")
            layer.name = _name(record.name, record.automatic_name)
            layer.dtype = as_dtype(record.dtype)
            layer.frozen, layer.recompute = record.frozen, record.recompute
        for name, variable in self._variables.items():
            if variable.dtype != self._tensors[name].dtype:
                variable.rebind(Array.owning(self._tensors[name].copy()))
            variable.assign(self._tensors[name])
            variable.requires_grad = self._model.variables[name].parameter
        for layer in self._layers.values():
            layer.own_parameters()  # Remembers them as parameters, before some stop training.
        for name, variable in self._variables.items():
            variable.requires_grad = self._model.variables[name].requires_grad

    def _fits(self, offered: Any, record: LayerRecord) -> bool:
        kind = type(offered)
        if id(offered) in self._taken or kind.__name__ != record.type:
            return False
        if record.custom or not is_built_in(kind):
            return record.custom and not is_built_in(kind)
        # A sublayer may have been exchanged or adjusted after its owner made it.
        current = settings.settings_of(offered)
        stored = self._settings(record)
        return all(repr(current.get(key)) == repr(value) for key, value in stored.items())

    def _construct(self, record: LayerRecord) -> nn.Layer:
        kind = (self._classes if record.custom else built_in_layers()).get(record.type)
        if kind is None:
            raise FormatError(
                f"it uses the custom layer {record.type}; pass that class in Python, "
                f"as in lm.load(path, layers=[{record.type}])"
            )
        if record.settings is None:
            raise FormatError(f"{_label(record)} is no longer made by the layer that holds it")
        if not settings.has_stock_constructor(kind):
            return settings.construct(kind, self._settings(record))
        if issubclass(kind, nn.Sequential):
            return kind()
        assert issubclass(kind, nn.Model)
        return kind.without_graph()

    def _settings(self, record: LayerRecord) -> dict[str, Any]:
        stored = record.settings or {}
        return {key: settings.decode(value, self._resolve) for key, value in stored.items()}

    def _resolve(self, tag: str, content: Any) -> Any:
        known: dict[str, Any] = {
            "layer": range(len(self._model.layers)),
            "variable": self._model.variables,
            "array": self._tensors,
        }
        if tag in known and (type(content) not in (int, str) or content not in known[tag]):
            raise FormatError(f"a setting refers to the {tag} {content!r:.80}, which it lacks")
        if tag == "layer":
            return self.layer(content)
        if tag == "variable":
            return self._variable(content, None)
        if tag == "array":
            return self._tensors[content].copy()
        raise FormatError(f"a setting of the kind {tag!r} needs a newer Lamella")

    def _build(self, layer: Any, record: LayerRecord, shapes: Sequence[Any]) -> None:
        if record.custom or not hasattr(layer, "init"):
            layer.build_once(shapes)
            return

        def stored_only(shape: Shape) -> float:
            """Stops absurd settings before their memory is touched, and draws no numbers."""
            if all(self._tensors[name].shape != shape for name in record.variables.values()):
                raise FormatError(f"{_label(record)} needs weights {shape} that the file lacks")
            return 0.0

        # Past `__setattr__`, which would note `init` as changed.
        init, vars(layer)["init"] = layer.init, stored_only
        layer.build_once(shapes)
        vars(layer)["init"] = init

    def _bind_sublayers(self, layer: nn.Layer, record: LayerRecord, paths: list[str]) -> None:
        made = attributes.sublayers(layer)
        for path in paths:
            child = self.layer(record.sublayers[path], made.get(path))
            if child is not made.get(path):
                attributes.replace(layer, path, child)

    def _bind_variables(self, layer: nn.Layer, record: LayerRecord) -> None:
        made = dict(layer.own_leaves())
        for path, name in record.variables.items():
            own, shape = made.get(path), self._tensors[name].shape
            if own is not None and own.shape != shape:
                raise FormatError(
                    f"{_label(record)} has {path} of shape {own.shape}, but the file has {shape}"
                )
            if (variable := self._variable(name, own)) is not own:
                attributes.replace(layer, path, variable)

    def _variable(self, name: str, offered: Variable | None) -> Variable:
        if name in self._variables:
            return self._variables[name]
        record, values = self._model.variables[name], self._tensors[name]
        variable = None if id(offered) in self._taken else offered
        if record.view_of in self._variables:
            base = self._variables[record.view_of]
            if variable is None or variable.data.storage is not base.data.storage:
                variable = base.view(values.shape)
        elif variable is None:
            variable = Variable(Array.owning(values.copy()), record.parameter)
        self._variables[name] = variable
        self._taken.add(id(variable))
        return variable

    def _fill_model(self, model: nn.Model, record: LayerRecord) -> None:
        offers: dict[int, nn.Layer] = {}
        if isinstance(model, nn.Sequential):
            offers = dict(zip(record.row, model.given_layers, strict=False))
        elif model.built and record.graph:
            offers = dict(zip(record.graph.layers.values(), model.layers, strict=False))
        model.output_activation = record.output_activation
        model.metadata = dict(record.metadata)
        model.feature_names, model.target_names = record.feature_names, record.target_names
        model.class_names = None if record.class_names is None else tuple(record.class_names)
        model.masked_inputs = tuple(record.masked_inputs)
        if record.graph:
            model.set_layer_graph(self._graph(model, record.graph, offers))
            model.activation_names()
        elif model is self._layers.get(0) or not isinstance(model, nn.Sequential):
            raise FormatError(f"{_label(record)} has no graph")
        if isinstance(model, nn.Sequential):
            model.given_layers = tuple(self.layer(item, offers.get(item)) for item in record.row)

    def _graph(self, model: nn.Model, record: GraphRecord, offers: dict[int, nn.Layer]) -> Graph:
        inputs = [
            nn.Input(
                item.shape,
                kind=item.kind,
                channels_last=item.channels_last,
                flat=item.flat,
                dtype=item.dtype,
                example=item.example,
                name=item.name,
            )
            for item in record.inputs
        ]
        for item, stored in zip(inputs, record.inputs, strict=True):
            item.type = replace(item.type, backward_features=stored.backward_features)
        symbols: list[nn.Symbol] = [*inputs]
        names = {}
        calls = 0
        for call in record.calls:
            position, parents = record.layers[call.layer], [symbols[item] for item in call.inputs]
            layer = self.layer(position, offers.get(position))
            if not layer.built or (isinstance(layer, nn.Model) and layer not in self._calls):
                raise FormatError(f"layer {call.layer!r} is called before it is built")
            calls += self._calls.get(layer, 1)
            if calls > _MOST_CALLS:
                raise FormatError(f"its graph makes more than {_MOST_CALLS:,} calls")
            symbols.append(layer.connect(*parents, name=call.layer))
            names[layer] = call.layer
        self._calls[model] = max(calls, 1)
        # A shared layer can have another name in each graph. `finish` gives it back its own.
        for layer, name in names.items():
            layer.name = name
        graph = Graph(inputs, [symbols[item] for item in record.outputs])
        graph.lengths_declared = record.lengths_declared
        for item, stored in zip(inputs, record.inputs, strict=True):
            item.name = _name(stored.name, stored.automatic_name)
        return graph


def _check_is_known(record: LayerRecord) -> None:
    """Later releases add layers and settings without raising the format's version."""
    if record.custom:
        return
    if (kind := built_in_layers().get(record.type)) is None:
        raise FormatError(f"it uses the layer {record.type!r}, which needs a newer Lamella")
    if unknown := [key for key in record.settings or () if key not in settings.names_of(kind)]:
        raise FormatError(
            f"{_label(record)} has the setting {unknown[0]!r:.80}, which needs a newer Lamella"
        )


def _name(name: str | None, automatic: bool) -> str | None:
    return AutomaticName(name) if name and automatic else name


def _label(record: LayerRecord) -> str:
    return f"layer {record.name!r} ({record.type})" if record.name else f"layer {record.type}"


def _check_references(model: ModelRecord, tensors: Container[str]) -> None:
    """Whatever the records of a file refer to must be in it."""
    layers = range(len(model.layers))
    _check("its list of variables", "tensor", model.variables, tensors)
    for position, record in enumerate(model.layers):
        owner = f"layer {record.name!r:.80}" if record.name else f"layer {position}"
        _check(owner, "variable", record.variables.values(), model.variables)
        _check(owner, "layer", [*record.sublayers.values(), *record.row], layers)
        if record.graph:
            _check_graph(f"the graph of {owner}" if position else "its graph", record.graph, layers)


def _check_graph(owner: str, graph: GraphRecord, layers: range) -> None:
    _check(owner, "layer", graph.layers.values(), layers)
    _check(owner, "layer", (call.layer for call in graph.calls), graph.layers)
    for earlier, call in enumerate(graph.calls, len(graph.inputs)):
        _check(f"the call of {call.layer!r:.80}", "earlier value", call.inputs, range(earlier))
    _check(owner, "value", graph.outputs, range(len(graph.inputs) + len(graph.calls)))


def _check(owner: str, kind: str, wanted: Iterable[Any], present: Container[Any]) -> None:
    for item in wanted:
        if item not in present:
            raise FormatError(
                f"it is damaged: {owner} refers to the {kind} {item!r:.80}, which it lacks"
            )
