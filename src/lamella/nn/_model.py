"""Models: graphs of layers that can be called, nested and asked for predictions."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from types import NoneType
from typing import Any, Self

import numpy as np

from lamella.autograd.variable import Variable, as_variable
from lamella.core import changes, checks
from lamella.core.devices import usable
from lamella.core.dtypes import FLOAT64, Buffer, as_numbers
from lamella.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    ShapeError,
    StateError,
)
from lamella.nn import _editing
from lamella.nn._calling import in_mode, resolved_mode
from lamella.nn._data_sets import is_data_set, predict_data_set
from lamella.nn._drawing import svg
from lamella.nn._footprint import describe_memory
from lamella.nn._graph import Graph, by_name
from lamella.nn._inventory import Inventory
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask, mask_for
from lamella.nn._masking import Masked, Masks, from_outside, inherited_masks, mask_scope, note_masks
from lamella.nn._prediction import ACTIVATIONS, batch_size_for, predict
from lamella.nn._preprocessors.insertion import adapted_to_input
from lamella.nn._split_prediction import predict_in_pieces
from lamella.nn._stateful import Stateful
from lamella.nn._summary import describe_split, summarise
from lamella.nn._symbol import Input, SampleShape, Symbol
from lamella.parallel import world
from lamella.parallel.inspection import Shard, fitted_layout, layer_shards
from lamella.parallel.layout import Parallel
from lamella.plan.planner import Planner

_PLAIN_TYPES = [(bool, size, device) for device in (NoneType, str) for size in (NoneType, int)]
_trainable_of = attrgetter("_trainable")
_NO_GRAPH = (
    "a Model is made by Model(inputs, outputs), or by passing those to super().__init__; "
    "for a forward of your own, subclass nn.Layer"
)

#: For an edit: a name, a position in `layers`, or the layer itself.
Place = str | int | Layer


class Model(Layer):
    """The graph from `inputs` to `outputs`, each one item or a list. It is a layer itself.

    With several inputs or outputs, data and results are dicts by layer name.
    """

    plannable = _needs_row_mask = _takes_cell_mask = _takes_any_time_axis = True
    # `forward` packs them itself, once channels-last inputs have their time on axis 2.
    _needs_packed_steps = False
    #: The columns that each input is made of, by its name, and the names of the classes.
    feature_names: dict[str, list[str]] | None = None
    class_names: tuple[str, ...] | None = None
    #: Plain JSON data of your own, or of an importer's, which is saved with the model.
    metadata: dict[str, Any]
    _bookkeeping = (
        *Layer._bookkeeping,
        "_found",
        "_row",
        "metadata",
        "feature_names",
        "class_names",
    )
    _unbuilt = _NO_GRAPH
    _graph: Graph | None = None
    _found: Inventory | None = None

    def __init__(
        self,
        inputs: Input | Sequence[Input] = (),
        outputs: Symbol | Sequence[Symbol] = (),
        *,
        name: str | None = None,
    ) -> None:
        if not _listed(inputs):
            raise ArgumentTypeError(_NO_GRAPH)
        self._start(name)
        self._set_graph(Graph(_listed(inputs), _listed(outputs)))

    def _start(self, name: str | None) -> None:
        Layer.__init__(self, name=name)
        #: What `predict` applies to the logits: None, "softmax", "sigmoid", or a dict by output.
        self.output_activation: str | dict[str, str | None] | None = None
        self.metadata = {}
        self._planner = Planner()

    def _set_graph(self, graph: Graph) -> None:
        self._graph = graph
        self.input_shapes = tuple(item.data_shape for item in graph.inputs)
        if any(layer.dtype == FLOAT64 for layer in graph.layers.values()):
            self.dtype = FLOAT64

    @property
    def graph(self) -> Graph:
        if self._graph is None:
            raise StateError(self._unbuilt)
        return self._graph

    @property
    def layers(self) -> list[Layer]:
        """Each layer once, in the order of running, inserted ones too."""
        return list(self.graph.layers.values())

    def __getitem__(self, key: str | int) -> Layer:
        """A layer, by its position in `layers` or by name: "block.conv_1" is inside "block"."""
        if isinstance(key, int | np.integer) and -len(self.layers) <= key < len(self.layers):
            return self.layers[key]
        if isinstance(key, str) and "." in key:
            for path, layer in self.walk():
                if path == f"{key}." and isinstance(layer, Layer):
                    return layer
        return self.graph.layer(key)

    def __contains__(self, item: object) -> bool:
        """Whether this layer, or one of this name, is in `layers`."""
        layers = self.graph.layers
        return item in layers if isinstance(item, str) else any(item is x for x in layers.values())

    def children(self) -> dict[str, Stateful]:
        return joined(self.graph.layers, super().children())

    def config(self) -> dict[str, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """The graph goes first, for the sake of its order. What was found is searched for anew."""
        return {"_graph": self._graph} | super().__getstate__() | {"_found": None}

    def output_shape(self, *shapes: SampleShape) -> SampleShape:
        graph = self.graph
        if len(shapes) != len(graph.inputs) or len(graph.outputs) != 1:
            raise ShapeError(
                f"within a graph a model has one output and is given all its {len(graph.inputs)} "
                f"input(s); got {len(graph.outputs)} output(s) and {len(shapes)} input(s)"
            )
        for index, shape in enumerate(shapes):
            graph.check_sample(index, shape)
        return graph.output_shapes(shapes)[0]

    def _output_shapes(self, shapes: Sequence[SampleShape]) -> list[SampleShape]:
        """The sample shape of each output."""
        graph = self.graph
        single = len(graph.outputs) == 1
        return [self.output_shape(*shapes)] if single else graph.output_shapes(shapes)

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        if len(inputs) == 1 and self.built:
            inputs = tuple(by_name("the input", self.graph.input_names, inputs[0]))
        if not any(isinstance(item, Symbol) for item in inputs):
            inputs = tuple(as_variable(item, self.dtype) for item in inputs)
        return super().__call__(*inputs, training=training, **options)

    def forward(self, *inputs: Variable, training: bool | None = None) -> Any:
        graph = self.graph
        if len(inputs) != len(graph.inputs):
            raise ArgumentError(f"the model takes {graph.input_names}, got {len(inputs)} input(s)")
        graph.check_batch([x.shape for x in inputs])
        values, masks = list(inputs), inherited_masks(inputs)
        for slot, (item, mask) in enumerate(zip(graph.inputs, masks, strict=True)):
            if item.channels_last:
                values[slot] = inputs[slot].transpose(0, -1, *range(1, inputs[slot].ndim - 1))
                masks[slot] = mask and mask._changed(axis=mask.axis + 1)
        mode = resolved_mode(training)
        outputs, masks = from_outside(partial(graph.run, training=mode), values, masks)
        note_masks(outputs, masks)
        return self._named(outputs)

    def _given_masks(self, inputs: Sequence[Any], mask: Any) -> list[Mask | None]:
        if not self.built:
            self._build_once([x.shape[1:] for x in inputs])
        if isinstance(mask, Mask) and mask.packed:
            return super()._given_masks(inputs, mask)
        return self._wrapped(inputs, self._checked_masks(mask, inputs))

    def _wrapped(self, inputs: Sequence[Variable], masks: Sequence[Any]) -> list[Mask | None]:
        wrapped = [mask_for(x, mask) for x, mask in zip(inputs, masks, strict=True)]
        return [
            mask._changed(axis=1) if mask and item.channels_last else mask
            for item, mask in zip(self.graph.inputs, wrapped, strict=True)
        ]

    def _checked_masks(self, mask: Any, inputs: Sequence[Any]) -> list[Buffer | None]:
        """For each input, its boolean (batch, time) mask or None.

        `mask` is a dict by input name, or one array for every input that has so many steps.
        """
        return self.graph.checked_masks(mask, [x.shape for x in inputs])

    def _run_masked(
        self, inputs: Sequence[Variable], masks: Sequence[Any], *, training: bool
    ) -> Masked:
        """The outputs in order and their masks, from a bool Variable or None for each input."""
        with mask_scope(inputs, self._wrapped(inputs, masks)) as scope:
            outputs = self._run_outputs(inputs, training=training)
        return outputs, [scope.mask_of(y) for y in outputs]

    def _run_outputs(self, inputs: Sequence[Variable], *, training: bool) -> list[Variable]:
        """The outputs in order. It goes through `forward`, which a subclass may have wrapped."""
        if self.watched:
            result = self.watched.run(self, inputs, training, {})
        else:
            result = in_mode(self.forward, inputs, training)
        return by_name("the result of forward", self.graph.output_names, result)

    def predict(
        self,
        x: Any,
        *,
        mask: Any = None,
        raw: bool = False,
        batch_size: int | None = None,
        device: str | None = None,
        parallel: Parallel | None = None,
        out: Any = None,
    ) -> Any:
        """The outputs in inference mode as NumPy arrays, after `output_activation` unless `raw`.

        Each layer computes on its own device, or for this call on `device`.
        With `parallel`, all ranks call it and share the work. With `out`, an HDF5 or .npy path or
        an array, the outputs go there batch by batch, and None is returned. Of a data set, the
        columns are matched by name.
        """
        if type(x) is not np.ndarray and is_data_set(x):
            options = {"raw": raw, "device": device, "parallel": parallel}
            return predict_data_set(self, x, mask, batch_size, out, options)
        if parallel is not None or out is not None:
            raw, device = checks.flag("raw", raw), device if device is None else usable(device)
            results = predict_in_pieces(self, x, mask, raw, batch_size, device, parallel, out)
            return results and self._named(results)
        shortcut = None
        # Only for plain arguments does an equal call mean one that passes the same checks.
        plain = (type(raw), type(batch_size), type(device)) in _PLAIN_TYPES
        if plain and type(x) is np.ndarray and mask is None:
            call = (x.shape, x.dtype, raw, batch_size, device)
            if repeated := self._planner.repeat(call, x):
                return repeated[0]
            if not isinstance(self.output_activation, dict):
                shortcut = (call, changes.stamp)
        device = device if device is None else usable(device)
        inputs, raw = self._checked_inputs(x), checks.flag("raw", raw)
        if shortcut and inputs[0].shape != x.shape:  # Images that became flat rows.
            shortcut = None
        activations, masks = self._activations(raw), self._checked_masks(mask, inputs)
        return self._named(predict(self, inputs, masks, activations, batch_size, device, shortcut))

    def parents_of(self, name: str) -> list[str]:
        """The names of the layers and inputs that feed this layer."""
        calls = self.graph.results_of(name)
        return [self.graph.name_of(parent) for call in calls for parent in call.parents]

    def children_of(self, name: str) -> list[str]:
        """The names of the layers that this layer or input feeds."""
        graph, results = self.graph, set(self.graph.results_of(name))
        return [graph.name_of(call) for call in graph.calls if results.intersection(call.parents)]

    @staticmethod
    def from_edges(inputs: Any, edges: Any, outputs: str | Sequence[str] = ()) -> "Model":
        """A graph from {layer: the names of its parents}, in any order.

        By default the outputs are the layers that feed no other.
        """
        return _model_of(_editing.wire(_listed(inputs), edges, _listed(outputs)))

    def replace(self, name: Place, layer: Layer, *, reinitialize: bool = False) -> "Model":
        """A new model with `layer` in place of the named one. It shares all others with this one.

        Later layers whose weights no longer fit are an error, or with `reinitialize` get new ones.
        """
        return self._edited(_editing.replace(self.graph, self._name_at(name), layer, reinitialize))

    def insert(
        self,
        layer: Layer,
        *,
        after: Place | None = None,
        before: Place | None = None,
        reinitialize: bool = False,
    ) -> "Model":
        """A new model with `layer` after a layer or an input, or before a layer; see `replace`."""
        after, before = self._name_at(after), self._name_at(before)
        return self._edited(_editing.insert(self.graph, layer, after, before, reinitialize))

    def remove(self, name: Place, *, reinitialize: bool = False) -> "Model":
        """A new model in which this layer's input goes straight to its children; see `replace`."""
        return self._edited(_editing.remove(self.graph, self._name_at(name), reinitialize))

    def cut(self, *names: Place) -> "Model":
        """A new model whose outputs are those of these layers, which it shares with this one."""
        places = _listed(names[0]) if len(names) == 1 else names
        model = self._edited(_editing.cut(self.graph, [self._name_at(place) for place in places]))
        if model.graph.outputs != self.graph.outputs:
            model.output_activation = model.class_names = None
        return model

    def _name_at(self, place: Any) -> Any:
        """What is no position and none of the layers is left for the edit to refuse."""
        if isinstance(place, int | np.integer) and not isinstance(place, bool):
            place = self[int(place)]
        return self.graph.names.get(place, place) if isinstance(place, Layer) else place

    def _edited(self, graph: Graph) -> "Model":
        if type(self).forward is not Model.forward:
            raise StateError(
                f"{type(self).__name__} has a forward of its own, which an edit of its graph would "
                "lose; edit nn.Model(model.graph.inputs, model.graph.outputs) instead"
            )
        model = _model_of(graph)
        _editing.pass_on(self, model)
        return model

    def update_layers(self) -> None:
        if self._inventory().hooked:
            super().update_layers()

    def _carries_state(self) -> bool:
        return any(layer.stateful for layer in self._inventory().layers)

    def draw(self) -> str:
        """The graph as SVG text."""
        return svg(self)

    def summary(
        self, batch_size: int = 32, *, parallel: Parallel | None = None, ranks: int | None = None
    ) -> str:
        """A table of the layers, and the peak memory at this batch size. Nothing is run.

        With `parallel`, it shows how each layer is split over the job's ranks, or over `ranks`.
        """
        count = checks.integer("batch_size", batch_size, 1)
        table = summarise(self.graph, self.parameters())
        rest = (
            describe_memory(self, count)
            if parallel is None
            else describe_split(self, parallel, ranks, count)
        )
        return f"{table}\n{rest}"

    def shards(
        self,
        parallel: Parallel,
        batch_size: int,
        *,
        ranks: int | None = None,
        rank: int | None = None,
    ) -> dict[str, Shard]:
        """For each layer that computes, the part of its result that this rank, or `rank`, holds."""
        layout = fitted_layout(parallel, self, ranks)
        own = checks.integer("rank", world.rank() if rank is None else rank, 0, layout.size - 1)
        return layer_shards(self, layout, own, checks.integer("batch_size", batch_size, 1))

    def _checked_inputs(self, x: Any) -> list[Buffer]:
        """One NumPy array per input, of the right shape and in whatever dtype it came."""
        if not self.built and not isinstance(x, Mapping):
            self._build_once([as_numbers(x, "the input").shape[1:]])
        given = by_name("x", self.graph.input_names, x)
        return self.graph.checked_inputs([as_numbers(item, "the input") for item in given])

    batch_size_for = staticmethod(batch_size_for)

    def _signature(self, *, training: bool = False) -> Hashable | None:
        """Changes whenever a plan of this model would; None if it cannot be planned."""
        found = self._inventory()
        if found.signature is None or not training:
            return found.signature
        return found.signature, *map(_trainable_of, found.parameters)

    def trainable_parameters(self) -> list[Variable]:
        return [parameter for parameter in self._inventory().parameters if parameter.requires_grad]

    def _inventory(self) -> Inventory:
        found = self._found
        if found is None or not found.holds_for(self):
            found = self.__dict__["_found"] = Inventory(self)
        return found

    def _activations(self, raw: bool = False) -> tuple[str | None, ...]:
        """What `predict` applies to each output."""
        names, chosen = self.graph.output_names, None if raw else self.output_activation
        each = by_name("output_activation", names, chosen) if isinstance(chosen, dict) else None
        return tuple(
            None if name is None else checks.choice("output_activation", name, ACTIVATIONS)
            for name in each or [chosen] * len(names)
        )

    def _named(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) == 1:
            return outputs[0]
        return dict(zip(self.graph.output_names, outputs, strict=True))

    def merge_masks(self, masks: Masks) -> Mask:
        """Each input keeps its own."""
        return next(mask for mask in masks if mask is not None)

    def output_kind(self, *parents: Symbol) -> str | None:
        same_rank = len(self.graph.outputs[0].shape) == len(parents[0].shape)
        return self.graph.outputs[0].kind or (parents[0].kind if same_rank else None)

    def _backward_features(self, shape: SampleShape, parents: Sequence[Symbol]) -> int:
        own = self.graph.outputs[0].type.backward_features
        return own or super()._backward_features(shape, parents)

    def _adapt(self, parent: Symbol) -> Symbol:
        first, *others = self.graph.inputs
        return parent if others else adapted_to_input(parent, first)

    def _new_twin(self) -> Self:
        """A graph's sizes are settled by its Inputs, so no twin of it can be built for others."""
        return self.clone() if type(self).__init__ is Model.__init__ else super()._new_twin()

    checked_inputs = _checked_inputs  # ALIAS
    checked_masks = _checked_masks  # ALIAS
    run_masked = _run_masked  # ALIAS
    run_outputs = _run_outputs  # ALIAS
    carries_state = _carries_state  # ALIAS
    output_shapes = _output_shapes  # ALIAS
    signature = _signature  # ALIAS

    def _unnamed_label(self) -> str:
        return ""


def joined(layers: Mapping[str, Layer], attributes: dict[str, Stateful]) -> dict[str, Stateful]:
    """A graph's layers, and those that a subclass keeps beside them."""
    others = {name: item for name, item in attributes.items() if item not in layers.values()}
    if clash := others.keys() & layers.keys():
        raise ArgumentError(f"a layer and an attribute are both named {min(clash)!r}")
    return {**layers, **others}


def _model_of(graph: Graph) -> Model:
    model = Model.__new__(Model)
    model._start(None)
    model._set_graph(graph)
    return model


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]
