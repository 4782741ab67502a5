"""What `predict` computes, as one program with a free batch and free lengths."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from lamella import nn
from lamella.compiler.free_sizes.numbers import named_numbers
from lamella.compiler.free_sizes.program import FreeProgram
from lamella.compiler.free_sizes.recording import Keeps, UnrecordableError
from lamella.compiler.free_sizes.trials import FreeSpec, record_free
from lamella.compiler.program import Call, Program, Value, upstream
from lamella.core import checks, random
from lamella.core.devices import CPU
from lamella.core.dtypes import BOOL, FLOAT32, FLOAT64, DType
from lamella.core.errors import ArgumentError, ArgumentTypeError, LamellaError
from lamella.core.storage import Storage
from lamella.formats.exporting import has_large_offset
from lamella.formats.refusals import Refusals
from lamella.nn.interface import inference

BATCH = "batch"
_STATEFUL = "a file carries no state between calls; set the layer's stateful to False"


class Port(NamedTuple):
    """An input or an output of the file. Its type may be narrower than that of the value."""

    name: str
    value: Value
    dtype: DType


class Recorded:
    """A model that is written from its calls. `target` names the format in errors."""

    def __init__(self, model: nn.Model, target: str) -> None:
        #: The model in float32, which may be a copy.
        self.model = model = _recordable(model)
        self._target, self._refusals = target, Refusals()
        self._layers = {path[:-1]: layer for path, layer in model.walk()}
        for path, layer in self._layers.items():
            if layer.stateful:
                self._refusals.add(path, type(layer).__name__, _STATEFUL)
        self.finish()

    def layer_at(self, path: Sequence[str]) -> tuple[str, nn.Layer]:
        """The innermost layer that it knows of those that a call was made in, and its name."""
        names = (".".join(path[:count]) for count in range(len(path), -1, -1))
        name = next(name for name in names if name in self._layers)
        return name or ".".join(path) or self.model.name or "model", self._layers[name]

    def refuse(self, path: Sequence[str], reason: str) -> None:
        """Notes that the target cannot express a call from this layer. `finish` raises."""
        name, layer = self.layer_at(path)
        kind = layer.kind if isinstance(layer, nn.TorchModule) else type(layer).__name__
        self._refusals.add(name, kind, reason)

    def finish(self) -> None:
        self._refusals.raise_if_any(f"{self._target} cannot express these layers", ArgumentError)

    def _ports(
        self, program: Program, names: list[str], given: list[Value]
    ) -> tuple[list[Port], list[Port]]:
        """Floats are float64 only where float32 would spoil values with a large offset."""
        producers = program.producers()
        if len({*names}) < len(names):
            raise ArgumentError(f"an input has the name of another's mask, in {names}; rename it")
        layers = {call: self.layer_at(call.origin.path)[1] for call in program.calls}
        offset = {x for x in {*layers.values()} - {self.model} if has_large_offset(x)}
        large = [call for call, layer in layers.items() if layer in offset]

        def undoes(call: Call) -> bool:
            return any(isinstance(part, nn.TargetScale) for _, part in layers[call].walk())

        scaling = [call for call in large if not isinstance(layers[call], nn.TargetScale)]
        before = upstream((x for call in scaling for x in call.outputs), producers)
        wide = {value for call in before for value in call.reads}
        ends = {*filter(undoes, large)}
        wide = (wide & {*program.inputs}) | {
            y for y in program.results if ends and not ends.isdisjoint(upstream([y], producers))
        }

        def port(name: str, value: Value) -> Port:
            narrowed = value.spec.dtype == FLOAT64 and value not in wide
            return Port(name, value, FLOAT32 if narrowed else value.spec.dtype)

        labels = [f"{x}:output" if x in names else x for x in self.model.graph.output_names]
        return [*map(port, names, given)], [*map(port, labels, program.results)]


class Inference(Recorded):
    """`mask` is that of `lm.save`."""

    def __init__(self, model: nn.Model, target: str, keeps: Keeps, mask: Any = None) -> None:
        super().__init__(model, target)
        model = self.model
        graph, masked = model.graph, masked_inputs(model, mask)
        items = dict(zip(graph.input_names, graph.inputs, strict=True))
        shapes = {
            name: free_shape(name, item, graph.lengths_declared) for name, item in items.items()
        }
        self._steps = {name: shapes[name][time_axis(item)] for name, item in items.items()}
        #: The shape of each input of the file, with the names of its free axes.
        self.shapes = [*shapes.values(), *((BATCH, self._steps[name]) for name in masked)]
        try:
            self.free = self._recorded(masked, keeps)
        except UnrecordableError as error:
            self.refuse(error.path, str(error))
        self.finish()
        hidden = self._with_own_masks(masked, keeps)
        given = self.free.program.inputs[len(items) :]
        masks = dict(zip([name for name in items if name in masked + hidden], given, strict=True))
        #: The masks that are no input of the file, each with the length that is all real.
        self.own_masks = {masks[name]: str(self._steps[name]) for name in hidden}
        #: The free axes that have a mask. The program holds for them from a length of 1 on.
        self.masked_axes = {x for x in map(self._steps.get, masks) if isinstance(x, str)}
        #: The name in `state()` of each weight. A tied one has the first of its names.
        self.weights: dict[Storage, str] = {
            variable.data.storage: name for name, variable in reversed(model.variables().items())
        }
        program, names = self.free.program, [*items, *(f"{name}_mask" for name in masked)]
        given = [value for value in program.inputs if value not in self.own_masks]
        self.inputs, self.outputs = self._ports(program, names, given)

    def _recorded(self, masked: list[str], keeps: Keeps) -> FreeProgram:
        model, graph = self.model, self.model.graph
        steps: list[Any] = [self._steps[name] if name in masked else None for name in self._steps]
        specs = [*map(FreeSpec, self.shapes, model.input_dtypes())]
        specs += [FreeSpec((BATCH, length), BOOL) for length in steps if length]
        usual = {
            axis: length
            for shape, item in zip(self.shapes, graph.inputs, strict=False)
            for axis, length in zip(shape[1:], item.usual_shape, strict=True)
            if isinstance(axis, str) and length
        }
        _, function = inference(model, steps, model.activation_names(), CPU)
        with random.keys_kept():
            numbers = named_numbers(self._layers.values())
            return record_free(function, specs, keeps, usual, steps, numbers)

    def _with_own_masks(self, masked: list[str], keeps: Keeps) -> list[str]:
        """Records again with masks for the collections that have none, but may be empty.

        Layers treat a length of 0 as a special case, which equals one step of padding.
        """
        graph, empty = self.model.graph, self.free.may_be_empty
        hidden = [
            name
            for name, item in zip(graph.input_names, graph.inputs, strict=True)
            if (axis := self._steps[name]) in empty and name not in masked and len(item.shape) <= 2
            if name in self.model.masked_inputs or not empty[str(axis)]
        ]
        if hidden:
            with suppress(LamellaError):  # A layer takes no mask, so the file refuses that length.
                self.free = self._recorded(masked + hidden, keeps)
                return hidden
        return []


def masked_inputs(model: nn.Model, mask: Any) -> list[str]:
    """The inputs that get a mask, for None, True, False or some of their names."""
    graph = model.graph
    if mask is None or mask is False:
        return [name for name in graph.input_names if mask is None and name in model.masked_inputs]
    items = dict(zip(graph.input_names, graph.inputs, strict=True))
    likely = graph.inputs_with_steps()
    if mask is True:
        lists = [name for name, x in items.items() if len(x.shape) == 2 and x.shape[1] is None]
        chosen = [*likely, *lists, *model.masked_inputs]
    elif isinstance(mask, str | list | tuple):
        chosen = [checks.choice("each name in mask", name, items) for name in checks.listed(mask)]
    else:
        raise ArgumentTypeError(
            f"mask is True, False, None or the names of inputs, got {type(mask).__name__}; the "
            "masks themselves are given to the file when it runs"
        )
    flat = [name for name in chosen if len(items[name].data_shape) < 2 and name not in likely]
    if flat or (mask is True and not chosen):
        raise ArgumentError(
            f"a mask is for an input of shape (features, length), but {(flat or [*items])[0]!r} "
            f"has shape {items[(flat or [*items])[0]].data_shape}"
        )
    return [name for name in items if name in chosen]


def _recordable(model: nn.Model) -> nn.Model:
    """A copy, if it must be converted, or has code that could keep a placeholder."""
    layers = [layer for _, layer in model.walk()]
    if all(layer.plannable and layer.dtype != FLOAT64 and not layer.watched for layer in layers):
        return model
    return model.clone().astype(FLOAT32)


def free_shape(name: str, item: nn.Input, declared: bool) -> tuple[int | str, ...]:
    """Lengths that only stem from a model's first call are free too."""
    channels = len(item.data_shape) if item.channels_last else 1
    return BATCH, *(
        extent if extent and (declared or axis == channels) else f"{name}_length_{axis}"
        for axis, extent in enumerate(item.data_shape, 1)
    )


def time_axis(item: nn.Input) -> int:
    return 1 if item.channels_last or len(item.data_shape) == 1 else 2
