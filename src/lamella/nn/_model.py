"""Models: graphs of layers that can be called, nested and asked for predictions."""

from collections.abc import Hashable, Mapping, Sequence
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np

from lamella import ops
from lamella.autograd.tape import no_grad
from lamella.autograd.variable import Variable, as_variable
from lamella.core import changes, checks
from lamella.core.array import Array
from lamella.core.context import DEVICES
from lamella.core.dtypes import BOOL, FLOAT64, Buffer, as_numbers
from lamella.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    IndexingError,
    ShapeError,
    StateError,
)
from lamella.nn._calling import in_mode, resolved_mode
from lamella.nn._footprint import describe_memory
from lamella.nn._graph import Graph, assign_names, by_name
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask, mask_for, mask_values
from lamella.nn._masking import Masked, Masks, from_outside, inherited_masks, mask_scope, note_masks
from lamella.nn._stateful import Stateful
from lamella.nn._summary import summarise
from lamella.nn._symbol import Input, SampleShape, Symbol
from lamella.plan.planner import Planner, Shortcut

_ACTIVATIONS = {"softmax": ops.softmax, "sigmoid": ops.sigmoid}
# Unless told, `predict` takes about this many input elements at a time, and at most this many rows.
_BATCH_ELEMENTS = 2**19
_BATCH_ROWS = 1024
_PLAIN_TYPES = ((bool, type(None), str), (bool, int, str))
_trainable_of = attrgetter("_trainable")
_revision_of, _data_of = attrgetter("_revision"), attrgetter("_data")
_NO_GRAPH = (
    "a Model is made by Model(inputs, outputs), or by passing those to super().__init__; "
    "for a forward of your own, subclass nn.Layer"
)


class Model(Layer):
    """The graph from `inputs` to `outputs`, each one item or a list. It is a layer itself.

    With several inputs or outputs, data and results are dicts by layer name.
    """

    plannable = mixes_samples = takes_any_time_axis = True
    # `forward` packs them itself, once channels-last inputs have their time on axis 2.
    needs_packed_steps = False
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
    _graph: Graph | None = None
    _found: "_Inventory | None" = None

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
            if not isinstance(self, Sequential):
                raise StateError(_NO_GRAPH)
            raise StateError("this model is not built yet: start it with nn.Input, or call it")
        return self._graph

    @property
    def layers(self) -> list[Layer]:
        """Each layer once, in the order of running, inserted ones too."""
        return list(self.graph.layers.values())

    def __getitem__(self, key: str | int) -> Layer:
        """A layer, by name or by its position in `layers`."""
        try:
            return self.graph.layers[key] if isinstance(key, str) else self.layers[key]
        except (KeyError, IndexError, TypeError):
            names = ", ".join(self.graph.layers)
            raise IndexingError(f"there is no layer {key!r}; the layers are {names}") from None

    def children(self) -> dict[str, Stateful]:
        return _joined(self.graph.layers, super().children())

    def config(self) -> dict[str, Any]:
        return {}

    def __getstate__(self) -> dict[str, Any]:
        """The graph goes first, for the sake of its order. What was found is searched for anew."""
        return {"_graph": self._graph} | vars(self) | {"_found": None}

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

    def output_shapes(self, shapes: Sequence[SampleShape]) -> list[SampleShape]:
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
                masks[slot] = mask and mask.changed(axis=mask.axis + 1)
        mode = resolved_mode(training)
        outputs, masks = from_outside(lambda *given: graph.run(*given, mode), values, masks)
        note_masks(outputs, masks)
        return self._named(outputs)

    def _given_masks(self, inputs: Sequence[Any], mask: Any) -> list[Mask | None]:
        if not self.built:
            self._build_once([x.shape[1:] for x in inputs])
        if isinstance(mask, Mask) and mask.packed:
            return super()._given_masks(inputs, mask)
        return self._wrapped(inputs, self.checked_masks(mask, inputs))

    def _wrapped(self, inputs: Sequence[Variable], masks: Sequence[Any]) -> list[Mask | None]:
        wrapped = [mask_for(x, mask) for x, mask in zip(inputs, masks, strict=True)]
        return [
            mask.changed(axis=1) if mask and item.channels_last else mask
            for item, mask in zip(self.graph.inputs, wrapped, strict=True)
        ]

    def checked_masks(self, mask: Any, inputs: Sequence[Any]) -> list[Buffer | None]:
        """For each input, its boolean (batch, time) mask or None.

        `mask` is a dict by input name, or one array for every input that has so many steps.
        """
        graph = self.graph
        if mask is None:
            return [None] * len(inputs)
        wanted = {
            name: (x.shape[0], x.shape[1 if item.channels_last or x.ndim == 2 else 2])
            for name, item, x in zip(graph.input_names, graph.inputs, inputs, strict=True)
        }
        if not isinstance(mask, Mapping):
            values = mask_values(mask)
            # Declared sequences come first, so that an image of the same height is left alone.
            ranks = [2 if item.kind else min(len(item.shape) - 1, 1) for item in graph.inputs]
            likely = [name for name, rank in zip(wanted, ranks, strict=True) if rank == max(ranks)]
            fitting = [name for name in likely if wanted[name] == values.shape]
            mask = dict.fromkeys(fitting or likely[:1], values)
        masks: dict[str, Buffer | None] = dict.fromkeys(wanted)
        for name, given in mask.items():
            checks.choice("each key of mask", name, wanted)
            masks[name] = None if given is None else mask_values(given)
            if given is not None and np.shape(given) != wanted[name]:
                raise ShapeError(
                    f"the mask of input {name!r} must have shape (batch, time), {wanted[name]}, "
                    f"got {np.shape(given)}"
                )
        return list(masks.values())

    def run_masked(
        self, inputs: Sequence[Variable], masks: Sequence[Any], *, training: bool
    ) -> Masked:
        """The outputs in order and their masks, from a bool Variable or None for each input."""
        with mask_scope(inputs, self._wrapped(inputs, masks)) as scope:
            outputs = self.run_outputs(inputs, training=training)
        return outputs, [scope.mask_of(y) for y in outputs]

    def run_outputs(self, inputs: Sequence[Variable], *, training: bool) -> list[Variable]:
        """The outputs in order. It goes through `forward`, which a subclass may have wrapped."""
        result = in_mode(self.forward, inputs, training)
        return by_name("the result of forward", self.graph.output_names, result)

    def predict(
        self,
        x: Any,
        *,
        mask: Any = None,
        raw: bool = False,
        batch_size: int | None = None,
        device: str = "cpu",
    ) -> Any:
        """The outputs in inference mode as NumPy arrays, after `output_activation` unless `raw`."""
        shortcut = None
        # Only for plain arguments does an equal call mean one that passes the same checks.
        plain = (type(raw), type(batch_size), type(device)) in _PLAIN_TYPES
        if plain and type(x) is np.ndarray and mask is None:
            call = (x.shape, x.dtype, raw, batch_size, device)
            if repeated := self._planner.repeat(call, x):
                return repeated[0]
            if not isinstance(self.output_activation, dict):
                shortcut = (call, changes.stamp)
        checks.choice("device", device, DEVICES)
        return self._predict(x, mask, checks.flag("raw", raw), batch_size, shortcut)

    def _predict(
        self, x: Any, mask: Any, raw: bool, batch_size: int | None, shortcut: Shortcut | None
    ) -> Any:
        inputs = self.checked_inputs(x)
        activations = (None,) * len(self.graph.outputs) if raw else self._activations()

        masks = self.checked_masks(mask, inputs)
        masked = tuple(item is not None for item in masks)

        def infer(arrays: Sequence[Array]) -> list[Array]:
            variables = iter([Variable(array) for array in arrays])
            values = [next(variables) for _ in masked]
            given = [next(variables) if present else None for present in masked]
            with no_grad():
                outputs, own = self.run_masked(values, given, training=False)
                return [
                    _activated(*each).data for each in zip(outputs, own, activations, strict=True)
                ]

        signature = self.signature()
        key = None if signature is None else (signature, activations, masked)
        dtypes = [self.dtype] * len(inputs) + [BOOL] * sum(masked)
        count = len(inputs[0])
        step = self.batch_size_for(inputs, batch_size)
        # A second part would go on from the state that the first one left.
        if batch_size is None and any(layer.stateful for layer in self._inventory().layers):
            step = count
        inputs += [item for item in masks if item is not None]
        if count <= step:
            shortcut = shortcut if len(activations) == 1 else None
            return self._named(self._planner.run(key, infer, inputs, dtypes, shortcut))
        results: list[Buffer] = []
        for start in range(0, count, step):
            rows = slice(start, start + step)
            parts = self._planner.run(key, infer, [values[rows] for values in inputs], dtypes)
            results = results or [np.empty((count, *part.shape[1:]), part.dtype) for part in parts]
            for result, part in zip(results, parts, strict=True):
                result[rows] = part
        return self._named(results)

    def summary(self, batch_size: int = 32) -> str:
        """A table of the layers, and the peak memory at this batch size. Nothing is run."""
        count = checks.integer("batch_size", batch_size, 1)
        return f"{summarise(self.graph, self.parameters())}\n{describe_memory(self, count)}"

    def checked_inputs(self, x: Any) -> list[Buffer]:
        """One NumPy array per input, of the right shape and in whatever dtype it came."""
        if not self.built and not isinstance(x, Mapping):
            self._build_once([as_numbers(x, "the input").shape[1:]])
        graph = self.graph
        inputs = [as_numbers(item, "the input") for item in by_name("x", graph.input_names, x)]
        graph.check_batch([values.shape for values in inputs])
        return inputs

    @staticmethod
    def batch_size_for(inputs: Sequence[Buffer], batch_size: int | None) -> int:
        """The batch size for inference: the one given, or one that suits the samples' size."""
        if batch_size is not None:
            return checks.integer("batch_size", batch_size, 1)
        elements = sum([values.size for values in inputs]) // (len(inputs[0]) or 1)
        return max(1, min(_BATCH_ROWS, _BATCH_ELEMENTS // (elements or 1)))

    def signature(self, *, training: bool = False) -> Hashable | None:
        """Changes whenever a plan of this model would; None if it cannot be planned."""
        found = self._inventory()
        if found.signature is None or not training:
            return found.signature
        return found.signature, *map(_trainable_of, found.parameters)

    def trainable_parameters(self) -> list[Variable]:
        return [parameter for parameter in self._inventory().parameters if parameter.requires_grad]

    def _inventory(self) -> "_Inventory":
        found = self._found
        # A hand-written layer can change a list of sublayers unseen, so it is searched every time.
        if (
            found is None
            or found.signature is None
            or found.marks != self._marks(found.layers, found.variables)
        ):
            layers = [layer for _, layer in self.walk()][1:]
            variables = [leaf for layer in (self, *layers) for _, leaf in layer._own_leaves()]
            plannable = self.plannable and all(layer.plannable for layer in layers)
            marks, signature = self._marks(layers, variables), object() if plannable else None
            found = _Inventory(layers, variables, marks, self.parameters(), signature)
            self.__dict__["_found"] = found
        return found

    def _marks(self, layers: Sequence[Layer], variables: Sequence[Variable]) -> list[Any]:
        """A weight's region counts too: another model that shares the weight can replace it."""
        return [self._revision, *map(_revision_of, layers), *map(_data_of, variables)]

    def _activations(self) -> tuple[str | None, ...]:
        names, chosen = self.graph.output_names, self.output_activation
        each = by_name("output_activation", names, chosen) if isinstance(chosen, dict) else None
        return tuple(
            None if name is None else checks.choice("output_activation", name, _ACTIVATIONS)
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

    def _unnamed_label(self) -> str:
        return ""


class Sequential(Model):
    """Layers in a row. Without an `Input` in front, it is built by its first call."""

    def __init__(self, *layers: Any, name: str | None = None) -> None:
        self._start(name)
        if len(layers) == 1 and isinstance(layers[0], list | tuple):
            layers = tuple(layers[0])
        first = layers[0] if layers and isinstance(layers[0], Input) else None
        self._row: tuple[Layer, ...] = layers[1:] if first else layers
        for position, layer in enumerate(self._row, start=bool(first)):
            if not isinstance(layer, Layer):
                raise ArgumentTypeError(
                    f"Sequential takes an nn.Input and then layers, such as nn.ReLU(); "
                    f"item {position} is {layer!r}"
                )
        self._kind: str | None = None
        if first:
            self._chain(first)

    def build(self, shape: SampleShape) -> None:
        self._chain(Input(shape, kind=self._kind))
        self.graph.lengths_declared = False

    def children(self) -> dict[str, Stateful]:
        if self.built:
            return super().children()
        row = {str(position): layer for position, layer in enumerate(self._row)}
        return _joined(row, Layer.children(self))

    def _adapt(self, parent: Symbol) -> Symbol:
        if not self.built:
            self._kind = parent.kind
        return parent

    def _chain(self, first: Input) -> None:
        names = assign_names([first, *dict.fromkeys(self._row)])
        symbol: Symbol = first
        for layer in self._row:
            symbol = layer.connect(symbol, name=names[layer])
        self._set_graph(Graph([first], [symbol]))


class _Inventory(NamedTuple):
    """What is below a model, which is searched again only when one of its layers has changed."""

    layers: list[Layer]
    variables: list[Variable]
    marks: list[Any]
    parameters: list[Variable]
    signature: Hashable | None


def _activated(y: Variable, mask: Mask | None, activation: str | None) -> Variable:
    if activation is None:
        return y
    probabilities: Variable = _ACTIVATIONS[activation](y)
    return probabilities if mask is None else mask.active().apply(probabilities)


def _joined(layers: Mapping[str, Layer], attributes: dict[str, Stateful]) -> dict[str, Stateful]:
    """A graph's layers, and those that a subclass keeps beside them."""
    others = {name: item for name, item in attributes.items() if item not in layers.values()}
    if clash := others.keys() & layers.keys():
        raise ArgumentError(f"a layer and an attribute are both named {min(clash)!r}")
    return {**layers, **others}


def _listed(items: Any) -> list[Any]:
    return list(items) if isinstance(items, list | tuple) else [items]
