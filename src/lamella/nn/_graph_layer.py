"""A graph as a layer: how it runs, within another or for a Trainer, and what it holds."""

from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from operator import attrgetter
from typing import Any, ClassVar

from lamella.autograd.variable import Variable, as_variable
from lamella.core.dtypes import FLOAT64, Buffer, DType, as_numbers
from lamella.core.errors import (
    ArgumentError,
    ShapeError,
    StateError,
)
from lamella.nn._calling import in_mode, resolved_mode
from lamella.nn._graph import Graph, by_name
from lamella.nn._inventory import Inventory
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask, mask_for
from lamella.nn._masking import Masked, Masks, from_outside, inherited_masks, mask_scope, note_masks
from lamella.nn._precision import dtype_of
from lamella.nn._preprocessors.insertion import adapted_to_input
from lamella.nn._stateful import Stateful
from lamella.nn._symbol import SampleShape, Symbol

_trainable_of = attrgetter("_trainable")


class GraphLayer(Layer):
    """The part of `Model` that the engine uses."""

    plannable = _needs_row_mask = _takes_cell_mask = _takes_any_time_axis = True
    # `forward` packs them itself, once channels-last inputs have their time on axis 2.
    _needs_packed_steps = False
    _builds_weights = False
    _bookkeeping = (*Layer._bookkeeping, "_found")
    #: What to say when there is no graph.
    _unbuilt: ClassVar[str]
    _graph: Graph | None = None
    _found: Inventory | None = None

    def _set_graph(self, graph: Graph) -> None:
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

    def children(self) -> dict[str, Stateful]:
        return joined(self.graph.layers, super().children())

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

    def output_kind(self, *parents: Symbol) -> str | None:
        same_rank = len(self.graph.outputs[0].shape) == len(parents[0].shape)
        return self.graph.outputs[0].kind or (parents[0].kind if same_rank else None)

    def merge_masks(self, masks: Masks) -> Mask:
        """Each input keeps its own."""
        return next(mask for mask in masks if mask is not None)

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        if len(inputs) == 1 and self.built:
            inputs = tuple(by_name("the input", self.graph.input_names, inputs[0]))
        if not any(isinstance(item, Symbol) for item in inputs):
            inputs = tuple(self._as_variables(inputs))
        return super().__call__(*inputs, training=training, **options)

    def _as_variables(self, inputs: Sequence[Any]) -> list[Variable]:
        if not self.built or len(inputs) != len(self.graph.inputs):
            return [as_variable(item, self.dtype) for item in inputs]
        return list(map(as_variable, inputs, self._input_dtypes()))

    def _wide(self) -> frozenset[Symbol]:
        """What computes in float64 although the model is float32."""
        unneeded = self._graph is None or self.dtype == FLOAT64
        return frozenset() if unneeded else self.graph.float64_part.symbols()

    def _input_dtypes(self) -> list[DType]:
        """What each input's data is converted to."""
        wide = self._wide()
        return [dtype_of(item, wide, self.dtype) for item in self.graph.inputs]

    def _output_dtypes(self) -> list[DType]:
        wide = self._wide()
        return [dtype_of(item, wide, self.dtype) for item in self.graph.outputs]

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
        run = partial(graph.run, training=resolved_mode(training), wide=self._wide())
        outputs, masks = from_outside(run, values, masks)
        note_masks(outputs, masks)
        return self._named(outputs)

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

    def _checked_inputs(self, x: Any) -> list[Buffer]:
        """One NumPy array per input, of the right shape and in whatever dtype it came."""
        if not self.built and not isinstance(x, Mapping):
            self._build_once([as_numbers(x, "the input").shape[1:]])
        given = by_name("x", self.graph.input_names, x)
        return self.graph.checked_inputs([as_numbers(item, "the input") for item in given])

    def _checked_masks(self, mask: Any, inputs: Sequence[Any]) -> list[Buffer | None]:
        """For each input, its boolean (batch, time) mask or None.

        `mask` is a dict by input name, or one array for every input that has so many steps.
        """
        return self.graph.checked_masks(mask, [x.shape for x in inputs])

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

    def _named(self, outputs: Sequence[Any]) -> Any:
        if len(outputs) == 1:
            return outputs[0]
        return dict(zip(self.graph.output_names, outputs, strict=True))

    def update_layers(self) -> None:
        if self._inventory().hooked:
            super().update_layers()

    def trainable_parameters(self) -> list[Variable]:
        """Those of `parameters()` that require a gradient."""
        every = self._inventory().parameters if self.built else self.parameters()
        return [parameter for parameter in every if parameter.requires_grad]

    def _carries_state(self) -> bool:
        return any(layer.stateful for layer in self._inventory().layers)

    def _signature(self, *, training: bool = False) -> Hashable | None:
        """Changes whenever a plan of this model would; None if it cannot be planned."""
        found = self._inventory()
        if found.signature is None:
            return None
        return found.signature, self._wide(), *map(_trainable_of, found.parameters * training)

    def _inventory(self) -> Inventory:
        found = self._found
        if found is None or not found.holds_for(self):
            found = self.__dict__["_found"] = Inventory(self)
        return found

    def _backward_features(self, shape: SampleShape, parents: Sequence[Symbol]) -> int:
        own = self.graph.outputs[0].type.backward_features
        return own or super()._backward_features(shape, parents)

    def _adapt(self, parent: Symbol) -> Symbol:
        first, *others = self.graph.inputs
        return parent if others else adapted_to_input(parent, first)


def joined(layers: Mapping[str, Layer], attributes: dict[str, Stateful]) -> dict[str, Stateful]:
    """A graph's layers, and those that a subclass keeps beside them."""
    others = {name: item for name, item in attributes.items() if item not in layers.values()}
    if clash := others.keys() & layers.keys():
        raise ArgumentError(f"a layer and an attribute are both named {min(clash)!r}")
    return {**layers, **others}
