"""A checked, ordered and named graph of layer calls."""

from collections import Counter
from collections.abc import Mapping, Sequence, Set
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable, converted
from lamella.core import checks
from lamella.core.dtypes import Buffer, DType, Shape
from lamella.core.errors import ArgumentError, ArgumentTypeError, IndexingError, ShapeError
from lamella.nn.graph.names import assign_names, numbered_if_repeated
from lamella.nn.graph.precision import Float64Part, in_dtype_of
from lamella.nn.layer import Layer, adapted
from lamella.nn.masking import with_type
from lamella.nn.masks import TIME_AXIS
from lamella.nn.mode import current_mode
from lamella.nn.symbol import Input, SampleShape, Symbol, channels_first
from lamella.ops.masks import mask_values


class Graph:
    """The calls that lead from `inputs` to `outputs`, each after its parents."""

    def __init__(self, inputs: Sequence[Any], outputs: Sequence[Any]) -> None:
        if not inputs or not all(isinstance(item, Input) for item in inputs):
            raise ArgumentTypeError(f"a model's inputs must be nn.Input objects, got {inputs!r}")
        if not outputs or not all(isinstance(item, Symbol) for item in outputs):
            raise ArgumentTypeError(
                f"a model's outputs must come from calling layers on its inputs, got {outputs!r}"
            )
        outputs = [adapted(item, "output") for item in outputs]
        # First, so that copying or pickling meets parents before children and never recurses far.
        self.calls = ordered_calls(inputs, outputs)
        self.inputs: list[Input] = list(inputs)
        self.outputs: list[Symbol] = list(outputs)
        #: False if the inputs' lengths are merely those of a first call: the layers then decide.
        self.lengths_declared = True
        layers = list(dict.fromkeys(symbol.layer for symbol in self.calls))
        #: The name of each Input and of each layer.
        self.names = assign_names([*self.inputs, *layers])
        self.layers: dict[str, Layer] = {self.names[layer]: layer for layer in layers}
        #: The names within layers that lend them to the model.
        self.lent_names = _lent_names(self.layers)
        self.input_names = [self.names[item] for item in self.inputs]
        self.output_names = numbered_if_repeated(
            [self.name_of(_before_insertions(item)) for item in self.outputs]
        )
        self.float64_part = Float64Part(self.calls)
        self._uses = Counter([*self.outputs, *(p for call in self.calls for p in call.parents)])

    def name_of(self, symbol: Symbol) -> str:
        return self.names[symbol.layer or symbol]

    def layer(self, name: Any) -> Layer:
        if not isinstance(name, str) or name not in self.layers:
            raise IndexingError(
                f"there is no layer {name!r}; the layers are {', '.join(self.layers)}"
            )
        return self.layers[name]

    def node(self, name: Any) -> Input | Layer:
        if isinstance(name, str) and name in self.input_names:
            return self.inputs[self.input_names.index(name)]
        return self.layer(name)

    def results_of(self, name: str) -> list[Symbol]:
        """An input, or each call of a layer."""
        node = self.node(name)
        return [node] if isinstance(node, Input) else [c for c in self.calls if c.layer is node]

    def run(
        self, inputs: Sequence[Variable], training: bool, float64_part: Set[Symbol]
    ) -> list[Variable]:
        """The outputs, from inputs that have their channels first.

        If there is a `float64_part`, its calls compute in float64 and the others in float32.
        """
        values: dict[Symbol, Variable] = {
            item: with_type(x, item.type) for item, x in zip(self.inputs, inputs, strict=True)
        }
        uses, batch_size = self._uses.copy(), inputs[0].shape[0]
        own_dtype = self._layers_that_convert()
        merged_steps: dict[Symbol, int] = {}
        for symbol in self.calls:
            layer, arguments = symbol.layer, [values[parent] for parent in symbol.parents]
            if float64_part:
                arguments = [in_dtype_of(symbol, float64_part, x) for x in arguments]
            elif layer in own_dtype:
                arguments = [converted(x, layer.dtype) for x in arguments]
            options = layer.batch_size_option(batch_size)
            if not batch_size:
                options |= _steps_option(symbol, arguments[0], merged_steps)
            y = layer.run_forward(self.name_of(symbol), arguments, training, **options)
            values[symbol] = with_type(y, symbol.type)
            del arguments, y
            for parent in symbol.parents:
                uses[parent] -= 1
                if not uses[parent]:
                    del values[parent]
        if float64_part:
            return [in_dtype_of(symbol, float64_part, values[symbol]) for symbol in self.outputs]
        return [values[symbol] for symbol in self.outputs]

    def _layers_that_convert(self) -> set[Layer]:
        """Where weights differ in dtype, each layer that has some computes in its own."""
        if len({layer.dtype for layer in self.layers.values()}) < 2:
            return set()
        return {layer for layer in self.layers.values() if layer.existing_parameters()}

    def output_shapes(self, data_shapes: Sequence[SampleShape]) -> list[SampleShape]:
        """The outputs' sample shapes, for inputs whose free lengths may now be known."""
        if all(
            item.data_shape == shape for item, shape in zip(self.inputs, data_shapes, strict=True)
        ):
            return [symbol.shape for symbol in self.outputs]
        known: dict[Symbol, Symbol] = {
            item: Symbol(
                replace(item.type, shape=channels_first(shape) if item.channels_last else shape)
            )
            for item, shape in zip(self.inputs, data_shapes, strict=True)
        }
        for symbol in self.calls:
            layer, parents = symbol.layer, [known[parent] for parent in symbol.parents]
            with layer.naming_errors(self.name_of(symbol)):
                shape = layer.output_shape(*(parent.shape for parent in parents))
                known[symbol] = Symbol(layer.result_type(shape, parents))
        return [known[symbol].shape for symbol in self.outputs]

    def check_sample(self, index: int, shape: SampleShape) -> None:
        wanted = self.inputs[index].data_shape
        if not self.lengths_declared or (shape != wanted and current_mode().any_lengths):
            channels = len(wanted) - 1 if self.inputs[index].channels_last else 0
            if len(wanted) == 1 and self.calls and self.calls[0].layer.takes_any_time_axis:
                channels = -1  # Ids, whose only axis is time.
            wanted = tuple(n if axis == channels else None for axis, n in enumerate(wanted))
        if shape != wanted and (
            len(shape) != len(wanted)
            or any(want not in (None, got) for want, got in zip(wanted, shape, strict=True))
        ):
            raise ShapeError(
                f"input {self.input_names[index]!r} wants a batch of samples of shape {wanted}, "
                f"got samples of shape {shape}"
            )

    def check_batch(self, shapes: Sequence[Shape]) -> None:
        for index, shape in enumerate(shapes):
            self.check_sample(index, shape[1:])
        if len(shapes) > 1 and len({shape[0] for shape in shapes}) > 1:
            counts = {name: shape[0] for name, shape in zip(self.input_names, shapes, strict=True)}
            raise ShapeError(f"the inputs must hold the same number of samples, got {counts}")

    def checked_inputs(self, given: Sequence[Any]) -> list[Any]:
        """The arrays, if they fit. Images become a flat input's rows, and lines get a channel."""
        inputs = list(given)
        for slot, (item, values) in enumerate(zip(self.inputs, given, strict=True)):
            unfolded = item.type.image and values.shape[1:] == item.type.image[0]
            if unfolded and isinstance(values, np.ndarray):
                inputs[slot] = values.reshape(len(values), item.type.size)
            if item.data_shape == (1, None) and values.ndim == 2 and isinstance(values, np.ndarray):
                inputs[slot] = values[:, None]
            if item.dtype and isinstance(values, np.ndarray):
                _check_whole_numbers(self.input_names[slot], values, item.dtype)
        self.check_batch([values.shape for values in inputs])
        return inputs

    def checked_masks(self, mask: Any, shapes: Sequence[Shape]) -> list[Buffer | None]:
        if mask is None or mask is False:
            return [None] * len(shapes)
        wanted = {
            name: (shape[0], shape[1 if item.channels_last or len(shape) == 2 else 2])
            for name, item, shape in zip(self.input_names, self.inputs, shapes, strict=True)
        }
        if not isinstance(mask, Mapping):
            values = mask_values(mask)
            likely = self.inputs_with_steps() or self.input_names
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

    def inputs_with_steps(self) -> list[str]:
        """Those that a mask is likely to be for: the sequences, or else all that have a length."""
        items = dict(zip(self.input_names, self.inputs, strict=True))
        sequences = [name for name, item in items.items() if self._is_sequence(item)]
        return sequences or [name for name, item in items.items() if len(item.shape) > 1]

    def _is_sequence(self, item: Input) -> bool:
        """Whether it is declared as one, or is read as one by a recurrent layer or an Embedding."""
        readers = (call for call in self.calls if call.parents == (item,))
        # Of the layers that make steps from a flat row, only an Embedding takes its mask.
        takers = (x for x in readers if len(item.shape) > 1 or x.layer.takes_any_time_axis)
        return bool(item.kind) or item.shape == (None,) or any(call.kind for call in takers)


def _lent_names(layers: Mapping[str, Layer]) -> set[str]:
    lenders = {name: layer for name, layer in layers.items() if layer.lends_names}
    if not lenders:
        return set()
    lent = [name for x in lenders.values() for name in (*x.children(), *x.own_variables())]
    own = [name for name, layer in layers.items() if name not in lenders and layer.variables()]
    if repeated := [name for name, count in Counter(lent + own).items() if count > 1]:
        raise ArgumentError(
            f"two parts of the model are named {repeated[0]!r}; give one of them another name, or "
            "call the whole model that from_torch gave, and not the layer in it"
        )
    return set(lent)


def _check_whole_numbers(name: str, values: Buffer, dtype: DType) -> None:
    """Converting them must not round or wrap round."""
    if not np.can_cast(values.dtype, dtype):
        with np.errstate(all="ignore"):
            wrong = values.astype(dtype) != values
        if wrong.any():
            raise ArgumentError(f"input {name!r} takes {dtype} values, got {values[wrong][0]}")


def _steps_option(symbol: Symbol, x: Variable, known: dict[Symbol, int]) -> dict[str, Any]:
    """Follows the number of merged steps through an empty batch, whose rows do not tell it."""
    steps = known.get(symbol.parents[0])
    if symbol.type.merged:
        known[symbol] = x.shape[TIME_AXIS] if steps is None else steps
    return {"steps": steps} if symbol.layer.folds_time and steps and not symbol.type.merged else {}


def _before_insertions(symbol: Symbol) -> Symbol:
    """An output goes by the name of the layer that the user put there."""
    unfolded = getattr(symbol.layer, "inserted", False) and symbol.layer.folds_time
    return symbol.parents[0] if unfolded else symbol


def ordered_calls(inputs: Sequence[Input], outputs: Sequence[Symbol]) -> list[Symbol]:
    done: set[Symbol] = set(inputs)
    if len(done) != len(inputs):
        raise ArgumentError("the same Input is listed twice")
    calls = []
    stack = list(reversed(outputs))
    while stack:
        symbol = stack[-1]
        if symbol in done:
            stack.pop()
        elif isinstance(symbol, Input):
            readers = [item.layer.name or item.layer for item in stack if symbol in item.parents]
            raise ArgumentError(
                f"{f'layer {readers[-1]!r}' if readers else 'an output'} depends on "
                f"{symbol.name or symbol!r}, which is not among the inputs; add it to them"
            )
        elif waiting := [parent for parent in symbol.parents if parent not in done]:
            stack += reversed(waiting)
        else:
            done.add(symbol)
            calls.append(symbol)
    return calls
