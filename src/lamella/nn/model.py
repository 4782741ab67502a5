"""Models: graphs of layers that can be called, nested, edited and asked for predictions."""

from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import compress
from types import NoneType
from typing import Any, ClassVar, Self

import numpy as np

from lamella.autograd.variable import Variable, as_variable, converted, is_trainable
from lamella.compiler.arguments import Argument
from lamella.compiler.planner import Planner
from lamella.core import checks
from lamella.core.devices import usable
from lamella.core.dtypes import FLOAT64, Buffer, DType, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from lamella.core.markup import html_table
from lamella.nn import masking
from lamella.nn.graph import editing
from lamella.nn.graph.graph import Graph
from lamella.nn.graph.meaning import inherit
from lamella.nn.graph.names import by_name
from lamella.nn.graph.precision import dtype_of
from lamella.nn.inspection.drawing import svg
from lamella.nn.inspection.footprint import describe_memory
from lamella.nn.inspection.summary import describe_split, summarise, summarise_in_html
from lamella.nn.inventory import Inventory
from lamella.nn.layer import Layer, adapted, any_symbol, inserted
from lamella.nn.masks import Mask, Masks, mask_for
from lamella.nn.mode import in_mode, is_training
from lamella.nn.prediction.batches import ACTIVATIONS, predict
from lamella.nn.prediction.blocks import Block
from lamella.nn.prediction.columns import from_frames
from lamella.nn.prediction.data_sets import is_data_set, predict_data_set
from lamella.nn.prediction.loaders import is_loader, predict_loader
from lamella.nn.prediction.split import predict_in_pieces
from lamella.nn.prediction.tiles import (
    needs_padding,
    needs_tiling,
    predict_in_tiles,
    predicted_blocks,
)
from lamella.nn.symbol import SEQUENCE, Input, SampleShape, Symbol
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


class Model(Layer):
    """The graph from `inputs` to `outputs`, each one item or a list. It is a layer itself.

    With several inputs or outputs, data and results are dicts by layer name.
    """

    has_layer_graph = plannable = True
    needs_row_mask = takes_cell_mask = takes_any_time_axis = True
    # `forward` packs them itself, once channels-last inputs have their time on axis 2.
    needs_packed_steps = False
    builds_weights = False
    _not_members = (
        *("_known_parameters", "change_notifier", "given_layers", "metadata"),
        *("feature_names", "class_names", "target_names", "masked_inputs"),
    )
    #: What to say when there is no graph.
    _unbuilt: ClassVar[str] = _NO_GRAPH

    #: What `predict` applies to the logits: None, "softmax", "sigmoid", or a dict by output.
    output_activation: str | dict[str, str | None] | None = None
    #: The columns that each input is made of, by its name, and the names of the classes.
    feature_names: dict[str, list[str]] | None = None
    class_names: tuple[str, ...] | None = None
    #: The columns that each output was fitted to, where they had names. None before a fit.
    target_names: dict[str, list[str]] | None = None
    #: The names of the inputs that had masks in training. An exported file takes masks for them.
    masked_inputs: tuple[str, ...] = ()
    #: Plain JSON data of your own, or of an importer's, which is saved with the model.
    metadata: dict[str, Any]
    #: Keeps the plans of `predict`.
    predict_planner: Planner
    _graph: Graph | None = None
    _layer_inventory: Inventory | None = None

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
        self.set_layer_graph(Graph(_listed(inputs), _listed(outputs)))
        inherit(self)

    def _start(self, name: str | None) -> None:
        Layer.__init__(self, name=name)
        self.metadata = {}
        self.predict_planner = Planner()

    @classmethod
    def without_graph(cls) -> Self:
        """One that waits for `set_layer_graph`."""
        model: Self = cls.__new__(cls)
        model._start(None)
        return model

    # Its graph and its layers.

    def set_layer_graph(self, graph: Graph) -> None:
        self._graph = graph
        self.input_shapes = tuple(item.data_shape for item in graph.inputs)
        self.result_shape = graph.outputs[0].shape
        if any(layer.dtype == FLOAT64 for layer in graph.layers.values()):
            self.dtype = FLOAT64

    @property
    def graph(self) -> Graph:
        """Its `inputs`, its `outputs`, and the `calls` between them."""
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
        if isinstance(key, str) and ("." in key or self.graph.lent_names):
            for path, layer in self.walk():
                if path == f"{key}." and isinstance(layer, Layer):
                    return layer
        return self.graph.layer(key)

    def __contains__(self, item: object) -> bool:
        """Whether this layer, or one of this name, is in `layers`."""
        layers = self.graph.layers
        if isinstance(item, str):
            return item in layers or item in self.graph.lent_names
        return any(item is x for x in layers.values())

    def parents_of(self, name: str) -> list[str]:
        """The names of the layers and inputs that feed this layer."""
        calls = self.graph.results_of(name)
        return [self.graph.name_of(parent) for call in calls for parent in call.parents]

    def children_of(self, name: str) -> list[str]:
        """The names of the layers that this layer or input feeds."""
        graph, results = self.graph, set(self.graph.results_of(name))
        return [graph.name_of(call) for call in graph.calls if results.intersection(call.parents)]

    def children(self) -> dict[str, Layer]:
        """The graph's layers, and those that a subclass keeps beside them."""
        layers = self._named_layers()
        others = {name: x for name, x in super().children().items() if x not in layers.values()}
        if clash := others.keys() & layers.keys():
            raise ArgumentError(f"a layer and an attribute are both named {min(clash)!r}")
        return {**layers, **others}

    def _named_layers(self) -> dict[str, Layer]:
        return self.graph.layers

    def parameters(self) -> list[Variable]:
        # A loop of one's own asks at every step.
        return list(self.layer_inventory().parameters) if self.built else super().parameters()

    def trainable_parameters(self) -> list[Variable]:
        """Those of `parameters()` that require a gradient."""
        every = self.layer_inventory().parameters if self.built else self.parameters()
        return [parameter for parameter in every if parameter.requires_grad]

    def update_layers(self) -> None:
        if self.layer_inventory().hooked:
            super().update_layers()

    # Running it.

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        """Runs the model, or adds it to a graph. A data frame's columns are matched by name."""
        inputs = (from_frames(self, inputs[0]),) if len(inputs) == 1 else from_frames(self, inputs)
        if len(inputs) == 1 and self.built:
            inputs = tuple(by_name("the input", self.graph.input_names, inputs[0]))
        if not any_symbol(inputs):
            fits = self.built and len(inputs) == len(self.graph.inputs)
            dtypes = self.input_dtypes() if fits else [self.dtype] * len(inputs)
            inputs = tuple(map(_as_input, inputs, dtypes))
        return super().__call__(*inputs, training=training, **options)

    def run_outputs(
        self, inputs: Sequence[Variable], masks: Sequence[Any] = (), *, training: bool
    ) -> list[Variable]:
        """The outputs in order, from checked inputs and for each a bool Variable or None.

        Training and prediction come this way. It goes through `forward`, which a subclass may wrap.
        """
        padded = None
        if any(mask is not None for mask in masks):
            given = self._as_masks(inputs, masks)
            padded = next(filter(None, given), None)
            inputs = list(map(masking.with_mask, inputs, given))
        if self.watched or type(self).forward is not Model.forward:
            result = self._invoke_forward(inputs, training, {}, padded)
        else:
            with in_mode(training=training, padded=None):
                result = self.forward(*inputs)
        return by_name("the result of forward", self.graph.output_names, result)

    def forward(self, *inputs: Variable, training: bool | None = None) -> Any:
        graph = self.graph
        if len(inputs) != len(graph.inputs):
            raise ArgumentError(f"the model takes {graph.input_names}, got {len(inputs)} input(s)")
        graph.check_batch([x.shape for x in inputs])
        packing = masking.Packing(list(map(_with_channels_first, graph.inputs, inputs)))
        training = is_training(training)
        if training and masking.any_mask(inputs):
            self.note_masks([bool(masking.mask_of(x, any_axis=True)) for x in inputs])
        outputs = graph.run(packing.inputs, training, self._float64_part())
        return self._named([packing.unpacked(y) for y in outputs])

    def note_masks(self, masked: Sequence[bool]) -> None:
        """Adds to `masked_inputs`, from whether each input has a mask."""
        names = {*self.masked_inputs, *compress(self.graph.input_names, masked)}
        # It changes nothing that the model computes, so its plans stay.
        vars(self)["masked_inputs"] = tuple(filter(names.__contains__, self.graph.input_names))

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
        tile: Any = None,
    ) -> Any:
        """The outputs in inference mode as NumPy arrays, after `output_activation` unless `raw`.

        Each layer computes on its own device, or for this call on `device`.
        With `parallel`, all ranks call it and share the work. With `out`, an HDF5 or .npy path or
        an array, the outputs go there batch by batch, and None is returned. The columns of a data
        set or a data frame are matched by name.

        A sample is computed in parts of about the spatial shape `tile`, or by itself in parts that
        fit in memory. A local net gives the same results so. For any other, windows are blended.
        """
        if type(x) is not np.ndarray or x.dtype.names:
            mask = masking.mask_of(x) if mask is None else mask
            x = from_frames(self, x)
        if batch_size is None:  # An imported net may give its answers only at one size.
            batch_size = self.metadata.get("predict_batch_size")
        if type(x) is not np.ndarray and is_data_set(x):
            options = {"raw": raw, "device": device, "parallel": parallel, "tile": tile}
            return predict_data_set(self, x, mask, batch_size, out, options)
        if type(x) is not np.ndarray and is_loader(self, x):
            options = {"raw": raw, "device": device, "parallel": parallel, "tile": tile}
            return predict_loader(self, x, mask, out, batch_size=batch_size, **options)
        repeatable, alone = None, mask is None and parallel is None
        # Only for plain arguments does an equal call mean one that passes the same checks.
        plain = (type(raw), type(batch_size), type(device)) in _PLAIN_TYPES
        if plain and alone and type(x) is np.ndarray and out is None and tile is None:
            call = (x.shape, x.dtype, raw, batch_size, device)
            if repeated := self.predict_planner.repeat(call, x):
                return repeated[0]
            if not isinstance(self.output_activation, dict):
                repeatable = call
        how = checks.flag("raw", raw), batch_size, device if device is None else usable(device)
        if tile is not None and not alone:
            raise ArgumentError("tile= cannot be combined with mask= or parallel=")
        if tile is not None or (alone and needs_tiling(self, x, *how)):
            results = predict_in_tiles(self, x, *how, tile, out)
            return results and self._named(results)
        try:
            if parallel is None and out is None:
                results = self._predict_batches(x, mask, *how, repeatable)
            else:
                results = predict_in_pieces(self, x, mask, *how, parallel, out)
        except ShapeError as error:
            if not (alone and needs_padding(self, x, *how, error)):
                raise
        else:
            return results and self._named(results)
        results = predict_in_tiles(self, x, *how, None, out)
        return results and self._named(results)

    def predict_blocks(
        self,
        x: Any,
        *,
        tile: Any = None,
        raw: bool = False,
        margin: int = 0,
        device: str | None = None,
    ) -> Iterator[Block]:
        """The results of `predict` a box at a time, so that they need never be held all at once.

        Each block has `output`, `key`, `values` and `done`. With `margin`, it starts with so many
        of the last cells of its lower neighbours, as interpolation between blocks needs.
        """
        device = device if device is None else usable(device)
        return predicted_blocks(self, x, checks.flag("raw", raw), device, tile, margin)

    def _predict_batches(
        self,
        x: Any,
        mask: Any,
        raw: bool,
        batch_size: int | None,
        device: str | None,
        repeatable: Hashable,
    ) -> list[Buffer]:
        inputs = self.checked_inputs(x)
        # Images that became flat rows need more than a replay, and so do several outputs.
        single = repeatable and inputs[0].shape == x.shape and len(self.graph.outputs) == 1
        if single and (wanted := self.graph.inputs[0].dtype):  # Else each value needs a check.
            single = np.can_cast(x.dtype, wanted)
        shortcut = (
            (repeatable, self.layer_inventory().token()) if single and self.plan_key() else None
        )
        activations, masks = self.activation_names(raw), self.checked_masks(mask, inputs)
        return predict(self, inputs, masks, activations, batch_size, device, shortcut)

    def _named(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) == 1:
            return outputs[0]
        return dict(zip(self.graph.output_names, outputs, strict=True))

    # What training and prediction ask before they run it.

    def checked_inputs(self, x: Any) -> list[Buffer]:
        """One NumPy array per input, of the right shape and in whatever dtype it came."""
        if not self.built and not isinstance(x, Mapping):
            self.build_once([as_numbers(x, "the input").shape[1:]])
        given = by_name("x", self.graph.input_names, x)
        return self.graph.checked_inputs([as_numbers(item, "the input") for item in given])

    def checked_masks(self, mask: Any, inputs: Sequence[Any]) -> list[Buffer | None]:
        """For each input, its boolean (batch, time) mask or None.

        `mask` is a dict by input name, or one array for every input that has so many steps.
        """
        return self.graph.checked_masks(mask, [x.shape for x in inputs])

    def input_dtypes(self) -> list[DType]:
        """What each input's data is converted to."""
        part = self._float64_part()
        return [item.dtype or dtype_of(item, part, self.dtype) for item in self.graph.inputs]

    def output_dtypes(self) -> list[DType]:
        part = self._float64_part()
        return [dtype_of(item, part, self.dtype) for item in self.graph.outputs]

    def output_shapes(self, shapes: Sequence[SampleShape]) -> list[SampleShape]:
        """The sample shape of each output."""
        single = len(self.graph.outputs) == 1
        return [self.output_shape(*shapes)] if single else self.graph.output_shapes(shapes)

    def activation_names(self, raw: bool = False) -> tuple[str | None, ...]:
        """What `predict` applies to each output."""
        names, chosen = self.graph.output_names, None if raw else self.output_activation
        each = by_name("output_activation", names, chosen) if isinstance(chosen, dict) else None
        return tuple(
            None if name is None else checks.choice("output_activation", name, ACTIVATIONS)
            for name in each or [chosen] * len(names)
        )

    def carries_state(self) -> bool:
        return any(layer.stateful for layer in self.layer_inventory().layers)

    def plan_key(self, *, training: bool = False) -> Hashable | None:
        """Changes whenever a plan of this model would; None if it is traced every time."""
        found = self.layer_inventory()
        if found.signature is None:
            return None
        trainable = map(is_trainable, found.parameters * training)
        return found.signature, self._float64_part(), *trainable

    def layer_inventory(self) -> Inventory:
        found = self._layer_inventory
        if found is None or not found.is_current():
            found = vars(self)["_layer_inventory"] = Inventory(self)
        return found

    def _float64_part(self) -> frozenset[Symbol]:
        """What computes in float64 although the model is float32."""
        unneeded = self._graph is None or self.dtype == FLOAT64
        return frozenset() if unneeded else self.graph.float64_part.symbols()

    # As a layer of another model.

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

    def output_kind(self, *parents: Symbol) -> str | None:
        same_rank = len(self.graph.outputs[0].shape) == len(parents[0].shape)
        return self.graph.outputs[0].kind or (parents[0].kind if same_rank else None)

    def merge_masks(self, masks: Masks) -> Mask:
        """Each input keeps its own."""
        return next(mask for mask in masks if mask is not None)

    def _given_masks(self, inputs: Sequence[Any], mask: Any) -> Masks:
        self.build_once([x.shape[1:] for x in inputs])
        if isinstance(mask, Mask) and mask.packed:
            return super()._given_masks(inputs, mask)
        return self._as_masks(inputs, self.checked_masks(mask, inputs))

    def _as_masks(self, inputs: Sequence[Variable], masks: Sequence[Any]) -> Masks:
        found = [mask_for(x, mask) for x, mask in zip(inputs, masks, strict=True)]
        return [
            mask.replace(axis=1) if mask and item.channels_last else mask
            for item, mask in zip(self.graph.inputs, found, strict=True)
        ]

    def _adapt(self, parent: Symbol) -> Symbol:
        """Steps are merged or taken apart as its one Input asks."""
        declared, *others = self.graph.inputs
        given, rank = parent.type, len(declared.shape)
        if others:
            return parent
        if declared.kind == SEQUENCE and given.merged:
            return adapted(parent, "sequence" if rank == 2 else "output")
        if given.image and rank > 1:
            return adapted(parent, "image")
        if not declared.kind and given.kind == SEQUENCE and len(given.shape) == rank + 1:
            return inserted(parent, ("RnnToCnn" if rank > 1 else "RnnToFeedForward", {}))
        return parent

    def _backward_features(self, shape: SampleShape, parents: Sequence[Symbol]) -> int:
        own = self.graph.outputs[0].type.backward_features
        return own or super()._backward_features(shape, parents)

    def _unnamed_label(self) -> str:
        return ""

    # New models from this one.

    @staticmethod
    def from_edges(inputs: Any, edges: Any, outputs: str | Sequence[str] = ()) -> "Model":
        """A graph from {layer: the names of its parents}, in any order.

        By default the outputs are the layers that feed no other.
        """
        return Model(inputs, editing.wire(_listed(inputs), edges, _listed(outputs)))

    def replace(self, name: Place, layer: Layer, *, reinitialize: bool = False) -> "Model":
        """A new model with `layer` in place of the named one. It shares all others with this one.

        Later layers whose weights no longer fit are an error, or with `reinitialize` get new ones.
        """
        return self._edited(editing.replace(self.graph, self._name_at(name), layer, reinitialize))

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
        return self._edited(editing.insert(self.graph, layer, after, before, reinitialize))

    def remove(self, name: Place, *, reinitialize: bool = False) -> "Model":
        """A new model in which this layer's input goes straight to its children; see `replace`."""
        return self._edited(editing.remove(self.graph, self._name_at(name), reinitialize))

    def cut(self, *names: Place) -> "Model":
        """A new model whose outputs are those of these layers, which it shares with this one."""
        places = _listed(names[0]) if len(names) == 1 else names
        return self._edited(editing.cut(self.graph, [self._name_at(place) for place in places]))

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
        model = Model.without_graph()
        model.set_layer_graph(graph)
        editing.pass_on(self, model)
        return model

    def config(self) -> dict[str, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """The graph goes first, for the sake of its order. The inventory is taken anew."""
        return {"_graph": self._graph} | super().__getstate__() | {"_layer_inventory": None}

    def unbuilt_copy(self) -> Self:
        """A graph's sizes are settled by its Inputs, so no copy of it can be built for others."""
        return self.clone() if type(self).__init__ is Model.__init__ else super().unbuilt_copy()

    # Looking at it.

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

    def _repr_html_(self) -> str:
        title = self.name or type(self).__name__
        if self.built:
            return summarise_in_html(title, self.graph, self.existing_parameters())
        rows = [(name, repr(layer)) for name, layer in self.children().items()]
        return html_table(title, (), rows, "It is built when it first sees data.")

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


def _as_input(x: Any, dtype: DType) -> Variable:
    return converted(x, dtype) if isinstance(x, Argument) else as_variable(x, dtype)


def _with_channels_first(item: Input, x: Variable) -> Variable:
    if not item.channels_last:
        return x
    # Afterwards, one sample of one step would not tell which of its axes is time.
    mask = masking.mask_of(x, any_axis=True)
    x = x.transpose(0, -1, *range(1, x.ndim - 1))
    return masking.with_mask(x, mask.replace(axis=mask.axis % (x.ndim - 1) + 1)) if mask else x


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]
