"""The base of all layers: building, calling and shape inference."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from lamella.autograd.variable import Variable, as_variable
from lamella.core import checks
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from lamella.core.recording import (
    on_behalf_of,
    unrecorded,
)
from lamella.core.timers import timed
from lamella.nn import _eager, _masking
from lamella.nn._calling import (
    accepts,
    in_mode,
    invoke,
    is_built_in,
    origin_of,
    overrides,
    probing,
    resolved_mode,
)
from lamella.nn._configured import Configured
from lamella.nn._mask import Mask, mask_for
from lamella.nn._probing import probed_shape
from lamella.nn._random_weights import note_as_built
from lamella.nn._sequences import SequenceScope
from lamella.nn._summary import describe
from lamella.nn._symbol import InputType, SampleShape, Symbol
from lamella.nn._watch import Watch

_AS_INPUT = "as its input"
_MADE_BY_BUILD = ("weight", "bias", "running_mean", "running_variance")


class _NotBuiltError(StateError, AttributeError):
    """`hasattr` still answers."""


class Layer(Configured):
    """Subclass this, with `build` to make the weights and `forward` to use them.

        class Scale(nn.Layer):
            def build(self, shape):
                self.gain = lm.Variable(np.ones(shape, "float32"), requires_grad=True)

            def forward(self, x):
                return x * self.gain

    Calling a layer on `Input`s or on other layers' results adds it to a graph. Calling it on
    arrays or Variables runs it. Either way it is built by its first call, and later calls share
    its weights.
    """

    #: True if `forward` makes the same op calls for all inputs of one shape and reads no value.
    #: A model is recorded and replayed only if all of its layers say so.
    plannable = False
    #: How many inputs it takes; None for any number. Zero leaves the checking to `forward`.
    input_count: ClassVar[int | None] = 0
    #: The type of input that a graph converts to for it: "flat", "sequence" or "image".
    wants: ClassVar[str | None] = None

    #: True if each time step of its result comes from that step of its inputs alone, so that
    #: the padding need not be zeroed for it.
    stepwise = False
    #: Each sample's real steps are moved to the front for it. False if they may lie anywhere.
    _needs_packed_steps = True
    #: Where time steps are merged into the batch, it is told which rows are padding. Other
    #: built-in layers treat those rows as samples like any other.
    _needs_row_mask = False
    #: It takes a mask with a value for each cell, (batch, *space).
    _takes_cell_mask = False
    #: It takes a mask whose steps are on another axis than 2.
    _takes_any_time_axis = False
    #: It moves time into the batch axis, or out of it.
    _folds_time = False
    #: False if its `build` only builds the layers that it holds.
    _builds_weights = True

    #: In planned training, compute this layer's inner results again for backward, not keep them.
    recompute = False
    #: The sample shapes that it was built for.
    input_shapes: tuple[SampleShape, ...] | None = None
    #: The sample shape of its first result.
    result_shape: SampleShape | None = None
    watched: Watch | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        # A new `forward` is not covered by what the classes behind it promised.
        position = next(n for n, base in enumerate(cls.__mro__) if "forward" in vars(base))
        if not cls.__mro__[position].__module__.startswith("lamella."):
            for promise in ("plannable", "output_shape", "stepwise"):
                if not any(promise in vars(base) for base in cls.__mro__[: position + 1]):
                    setattr(cls, promise, getattr(Layer, promise))

    if not TYPE_CHECKING:  # Else every misspelt attribute would pass the type checker.

        def __getattr__(self, name: str) -> Any:
            if not self.built and name.endswith(_MADE_BY_BUILD):
                raise _NotBuiltError(
                    f"{type(self).__name__} has no {name} until it is built by a call, on an "
                    "nn.Input or on data"
                )
            return object.__getattribute__(self, name)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is not watched."""
        return vars(self) | {"watched": None}

    def build(self, *args: Any, **kwargs: Any) -> None:
        """`build(*shapes)`: makes the weights, given one sample's shape for each input."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """`forward(*inputs)`, on batches. Give it a `training` argument to be told the mode."""
        raise StateError(f"{type(self).__name__} must define forward(self, x)")

    def output_shape(self, *args: Any, **kwargs: Any) -> SampleShape:
        """`output_shape(*shapes)`: one sample's result. By default `forward` is tried on zeros."""
        return probed_shape(self, args)

    def output_kind(self, *parents: Symbol) -> str | None:
        """Gives "sequence" if its result has time on axis 2. By default as an input of its rank."""
        return _AS_INPUT

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        """The mask of the result y. By default `output_shape` gives each sample's new length."""
        return _masking.mask_by_shape(self, mask, x, y)

    def merge_masks(self, masks: Sequence[Mask | None]) -> Mask:
        """One mask from those of its inputs, of which some may have none."""
        return _masking.common_mask(masks)

    def _told_of_batch(self, batch_size: int | None) -> dict[str, Any]:
        """The option that tells `forward` the size of the model's batch, if it asks."""
        asks = batch_size is not None and accepts(self.forward, "batch_size")
        return {"batch_size": batch_size} if asks else {}

    @property
    def built(self) -> bool:
        """Whether a first call has made its weights."""
        return self.input_shapes is not None

    def parameters(self) -> list[Variable]:
        """Each weight once, frozen or not, however many layers and views share it."""
        for _, layer in () if self.built else self.walk():
            if not layer.built and layer._builds_weights and overrides(layer, "build"):
                raise StateError(
                    f"{type(layer).__name__} has no weights until it is built, so training these "
                    "parameters would leave it out; call it on data or on an nn.Input first"
                )
        return self._weights()

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        """Runs the layer on arrays, or adds it to a graph.

        Without `training` or `mask`, it follows the layer that calls it: at the top, inference
        with no mask. `return_mask=True` gives (result, its mask). In a graph, `hint=` names a
        result whose shape this one's must have.
        """
        listed = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
        if listed and (self.input_count is None or _any_symbol(inputs[0])):
            inputs = tuple(inputs[0])
        if not _any_symbol(inputs):
            return _eager.call(self, inputs, resolved_mode(training), **options)
        hint = options.pop("hint", None)
        with self._blamed(self.name):
            if options or training is not None:
                raise ArgumentError(
                    f"a call in a graph takes only inputs, got {next(iter(options), 'training')}=; "
                    "give settings to the constructor, and the mode to the model"
                )
        return self.connect(*inputs, hint=hint)

    def _given_masks(self, inputs: Sequence[Any], mask: Any) -> list[Mask | None]:
        """One mask goes with each input that it fits, and must fit one."""
        masks = [mask_for(x, mask) if isinstance(x, Variable) else None for x in inputs]
        fitting = [m if m and m.fits(x.shape) else None for x, m in zip(inputs, masks, strict=True)]
        if not any(fitting):
            x = next((x for x in inputs if isinstance(x, Variable)), Variable())
            raise ShapeError(
                f"the mask for shape {x.shape} must have shape {x.shape[:3:2]}, "
                f"got {np.shape(mask)}"
            )
        return fitting

    def connect(self, *parents: Any, name: str | None = None, hint: Symbol | None = None) -> Symbol:
        """Adds a call of this layer to a graph. Errors speak of it by `name`."""
        with self._blamed(name or self.name):
            self._check_count(parents)
            if not all(isinstance(item, Symbol) for item in parents):
                raise ArgumentTypeError("in a graph, each input must come from an nn.Input")
            if not isinstance(hint, Symbol | None):
                raise ArgumentTypeError(f"a hint is an nn.Input or a layer's result, got {hint!r}")
            parents = tuple(map(self._adapt, parents))
            if len(parents) > 1 and any(parent.kind for parent in parents):
                # Merged steps can meet a sequence only as a sequence.
                parents = tuple(_inserted(parent, "output") for parent in parents)
            shapes = [parent.shape for parent in parents]
            for parent in parents:
                self._expect(parent.type)
            if hint is not None:
                self._take_hint(hint.shape, parents[0])
            with SequenceScope(parent.type for parent in parents) as scope:
                self._build_once(shapes)
                shape = _checked_shape(invoke(self.output_shape, *shapes))
                found = self._type_of(shape, parents)
                if type(self).output_shape is Layer.output_shape:
                    found = self._as_seen(found, scope)
                if not all(layer.built for _, layer in self.walk()):
                    probed_shape(self, shapes)  # Sublayers are built by being called.
            result = Symbol(found, self, parents)
            self.__dict__["result_shape"] = self.result_shape or result.shape
            return result if hint is None else self._as_hinted(result, hint.shape)

    def _as_hinted(self, result: Symbol, shape: SampleShape) -> Symbol:
        if result.shape != shape:
            raise ShapeError(f"its hint has shape {shape}, but it gives {result.shape}")
        return result

    def _run_forward(
        self, name: str | None, inputs: Sequence[Any], training: bool, /, **options: Any
    ) -> Any:
        """Calls `forward`. Errors and profiles speak of the layer by `name`."""
        with self._blamed(name), on_behalf_of(origin_of(self, name)):
            self._check_count(inputs)
            arguments = [
                as_variable(item) if self.input_count != 0 or isinstance(item, np.ndarray) else item
                for item in inputs
            ]
            if not self.built:
                self._build_once([x.shape[1:] for x in arguments if isinstance(x, Variable)])
            if not self.watched or probing.get():
                result = in_mode(self.forward, arguments, training, **options)
            else:
                result = self.watched.run(self, arguments, training, options)
            if self.result_shape is None and isinstance(result, Variable):
                self.__dict__["result_shape"] = result.shape[1:]
            return result

    def reinitialize(self) -> None:
        """Draws new weights and resets the running statistics, in the same Variables."""
        for _, layer in self.walk():
            if variables := layer._own_variables():
                twin = layer._new_twin()
                twin.dtype = layer.dtype
                if layer.built:
                    twin._build_once(layer.input_shapes)
                for name, variable in twin._own_variables().items():
                    if name in variables:
                        variables[name].assign(variable)
                        variables[name].grad.zero()
                note_as_built(layer)
        self.reset_state()

    def summary(self) -> str:
        """What the layer is: its settings, shapes, geometry and weights."""
        return describe(self)

    def update(self) -> None:
        """A hook for a layer's own state, called after each optimizer step unless it is frozen."""

    def update_layers(self) -> None:
        """Calls `update` here and below. A Trainer does; in your own loop, do so after the step."""
        for _, layer in self.walk():
            if not layer.frozen:
                with timed([layer.watched.timers] if layer.watched else [], "update"):
                    layer.update()

    def watch(self, *, keep: bool = True) -> Watch:
        """Starts timing this layer and, with `keep`, keeping its activations and gradients.

        Until `unwatch`, a model that holds the layer runs eagerly.
        """
        self.unwatch()
        self.watched = Watch(checks.flag("keep", keep))
        return self.watched

    def unwatch(self) -> None:
        """Ends `watch`, so that a model that holds the layer can be planned again."""
        if self.watched:
            self.watched.end()
            self.watched = None

    def _adapt(self, parent: Symbol) -> Symbol:
        """The input as this layer needs it in a graph, through an inserted layer if need be."""
        return parent if self.wants is None else _inserted(parent, self.wants)

    def _expect(self, given: InputType) -> None:
        """Is told the type of an input before a call, in a graph or outside one."""

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        """Settles what the constructor left open, so that the result has this shape."""

    def _type_of(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        """The type of its result in a graph, where some layers also merge or split time steps."""
        return self._type_by_rule(shape, parents)

    def _type_by_rule(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
        given, kind = parents[0].type, self.output_kind(*parents)
        if kind == _AS_INPUT:
            kinds = (parent.kind for parent in parents if len(parent.shape) == len(shape))
            kind = next(filter(None, kinds), None)
        if any(parent.type.merged != given.merged for parent in parents):
            raise ShapeError(
                "only some of its inputs have their time steps merged into the batch; "
                "put nn.CnnToRnn or nn.FeedForwardToRnn after those"
            )
        image = given.image if shape == given.shape and self.wants is None else None
        backward = self._backward_features(shape, parents)
        return InputType(shape, kind, image, given.merged, given.steps, backward)

    def _backward_features(self, shape: SampleShape, parents: Sequence[Symbol]) -> int:
        """Those of its input, if it leaves each feature in its place."""
        count = parents[0].type.backward_features
        if not count or [parent.shape for parent in parents] != [shape]:
            return 0
        return 0 if any(weight.ndim > 1 for weight in self._weights()) else count

    def _as_seen(self, found: InputType, scope: SequenceScope) -> InputType:
        """A hand-written layer gives a sequence where its sublayers gave one like it."""
        if is_built_in(self.forward) or type(self).output_kind is not Layer.output_kind:
            return found
        seen = scope.type_like(found.shape)
        if not seen.kind or not self.children():
            return found
        return replace(found, kind=seen.kind, backward_features=seen.backward_features)

    def _build_once(self, shapes: Sequence[SampleShape]) -> None:
        if self.built:
            return
        older = {id(layer) for _, layer in self.walk()} - {id(self)}
        with unrecorded():
            invoke(self.build, *shapes)
            self.input_shapes = tuple(shapes)
            self._own_parameters()
            note_as_built(self)
            self._pass_on([layer for _, layer in self.walk() if id(layer) not in older])

    def _check_count(self, inputs: Sequence[Any]) -> None:
        if self.input_count is None and not inputs:
            raise ArgumentError("it takes at least 1 input, got none")
        if self.input_count and len(inputs) != self.input_count:
            raise ArgumentError(f"it takes {self.input_count} input, got {len(inputs)}")


def _inserted(parent: Symbol, wants: str) -> Symbol:
    from lamella.nn._preprocessors.insertion import adapted  # Preprocessors are layers.

    return adapted(parent, wants)


def _any_symbol(items: Sequence[Any]) -> bool:
    return any(isinstance(item, Symbol) for item in items)


def _checked_shape(shape: Any) -> SampleShape:
    return tuple(
        None if extent is None else checks.integer("each extent of output_shape", extent, 0)
        for extent in checks.listed(shape)
    )
