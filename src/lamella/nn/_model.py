"""Models: graphs of layers that can be called, nested and asked for predictions."""

from collections.abc import Sequence
from types import NoneType
from typing import Any, Self

import numpy as np

from lamella.compiler.planner import Planner
from lamella.core import checks
from lamella.core.devices import usable
from lamella.core.errors import ArgumentTypeError, StateError
from lamella.nn import _editing
from lamella.nn._columns import from_frames
from lamella.nn._data_sets import is_data_set, predict_data_set
from lamella.nn._drawing import svg
from lamella.nn._footprint import describe_memory
from lamella.nn._graph import Graph, by_name
from lamella.nn._graph_layer import GraphLayer
from lamella.nn._layer import Layer
from lamella.nn._prediction import ACTIVATIONS, predict
from lamella.nn._split_prediction import predict_in_pieces
from lamella.nn._summary import describe_split, summarise
from lamella.nn._symbol import Input, Symbol
from lamella.parallel import world
from lamella.parallel.inspection import Shard, fitted_layout, layer_shards
from lamella.parallel.layout import Parallel

_PLAIN_TYPES = [(bool, size, device) for device in (NoneType, str) for size in (NoneType, int)]
_NO_GRAPH = (
    "a Model is made by Model(inputs, outputs), or by passing those to super().__init__; "
    "for a forward of your own, subclass nn.Layer"
)

#: For an edit: a name, a position in `layers`, or the layer itself.
Place = str | int | Layer


class Model(GraphLayer):
    """The graph from `inputs` to `outputs`, each one item or a list. It is a layer itself.

    With several inputs or outputs, data and results are dicts by layer name.
    """

    #: What `predict` applies to the logits: None, "softmax", "sigmoid", or a dict by output.
    output_activation: str | dict[str, str | None] | None = None
    #: The columns that each input is made of, by its name, and the names of the classes.
    feature_names: dict[str, list[str]] | None = None
    class_names: tuple[str, ...] | None = None
    #: The columns that each output was fitted to, where they had names. None before a fit.
    target_names: dict[str, list[str]] | None = None
    #: Plain JSON data of your own, or of an importer's, which is saved with the model.
    metadata: dict[str, Any]
    _bookkeeping = (
        *GraphLayer._bookkeeping,
        *("_row", "metadata", "feature_names", "class_names", "target_names"),
    )
    _unbuilt = _NO_GRAPH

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
        self.metadata = {}
        self._planner = Planner()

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

    def config(self) -> dict[str, Any]:
        return {}

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        """Runs the model, or adds it to a graph. A data frame's columns are matched by name."""
        inputs = (from_frames(self, inputs[0]),) if len(inputs) == 1 else from_frames(self, inputs)
        return super().__call__(*inputs, training=training, **options)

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
        an array, the outputs go there batch by batch, and None is returned. The columns of a data
        set or a data frame are matched by name.
        """
        x = from_frames(self, x)
        if batch_size is None:  # An imported net may give its answers only at one size.
            batch_size = self.metadata.get("predict_batch_size")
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
                shortcut = call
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
        before = dict(zip(self.graph.outputs, self._activations(), strict=True))
        classifying = {output for output in before if before[output]} or set(before)
        model.class_names = self.class_names if classifying <= set(model.graph.outputs) else None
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

    def _activations(self, raw: bool = False) -> tuple[str | None, ...]:
        """What `predict` applies to each output."""
        names, chosen = self.graph.output_names, None if raw else self.output_activation
        each = by_name("output_activation", names, chosen) if isinstance(chosen, dict) else None
        return tuple(
            None if name is None else checks.choice("output_activation", name, ACTIVATIONS)
            for name in each or [chosen] * len(names)
        )

    def _new_twin(self) -> Self:
        """A graph's sizes are settled by its Inputs, so no twin of it can be built for others."""
        return self.clone() if type(self).__init__ is Model.__init__ else super()._new_twin()

    def _unnamed_label(self) -> str:
        return ""


def _model_of(graph: Graph) -> Model:
    model = Model.__new__(Model)
    model._start(None)
    model._set_graph(graph)
    return model


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]
