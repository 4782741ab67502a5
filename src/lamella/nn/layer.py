"""The base of all layers."""

import copy
import itertools
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import replace
from functools import cache, partial
from typing import TYPE_CHECKING, Any, ClassVar, Self

import numpy as np

from lamella.autograd.tape import grad_mode
from lamella.autograd.variable import Variable, as_variable
from lamella.core import checks
from lamella.core.array import Array
from lamella.core.changes import ChangeNotifier
from lamella.core.devices import CPU, Context, usable
from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, DType, as_dtype, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from lamella.core.markup import html_table
from lamella.core.notices import printable
from lamella.core.recording import Origin, active_recorder, current_origin, on_behalf_of, unrecorded
from lamella.core.storage import Storage
from lamella.core.timers import timed
from lamella.nn import masking, members, settings
from lamella.nn.insertion import Conversion, next_conversion
from lamella.nn.masks import Mask, Masks, common_mask, mask_for
from lamella.nn.mode import current_mode, for_forward, in_mode, is_training
from lamella.nn.random_weights import note_as_built
from lamella.nn.rows import real_rows, without_rows
from lamella.nn.signatures import ARGUMENTS_CHECKED, Constructed, accepts, invoke, is_built_in
from lamella.nn.symbol import InputType, SampleShape, Symbol, checked_name
from lamella.nn.watch import Watch

_AS_INPUT = "as its input"
_MADE_BY_BUILD = ("weight", "bias", "running_mean", "running_variance")
# A probe tries two lengths, to see which axes of the result follow a free one.
_PROBE_LENGTHS, _VOLUME_PROBE_LENGTHS = (64, 128), (32, 64)
_built_in_classes: dict[str, Callable[..., Any]] = {}


class _NotBuiltError(StateError, AttributeError):
    """`hasattr` still answers."""


class _NamingErrors:
    """A class, as each call of a layer opens one, and one made by `contextmanager` is slow."""

    def __init__(self, label: Callable[[str | None], str], name: str | None) -> None:
        self._label, self._name = label, name

    def __enter__(self) -> None: ...

    def __exit__(self, kind: object, error: BaseException | None, trace: object) -> None:
        if isinstance(error, ArgumentError):
            label = self._label(self._name)
            if label and not str(error).startswith(label):
                error.args = (f"{label}: {error}",)


class Layer(metaclass=Constructed):
    """Subclass this, with `build` to make the weights and `forward` to use them.

        class Scale(nn.Layer):
            def build(self, shape):
                self.gain = lm.Variable(np.ones(shape, "float32"), requires_grad=True)

            def forward(self, x):
                return x * self.gain

    Calling a layer on `Input`s or on other layers' results adds it to a graph. Calling it on
    arrays or Variables runs it. Either way it is built by its first call, and later calls share
    its weights.

    Variables and sublayers are found among its attributes, also inside lists, tuples and dicts. A
    Variable that requires a gradient is a parameter. Any other is state that is saved but not
    trained, unless its attribute's name starts with an underscore.
    """

    # What a class declares.

    #: True if `forward` makes the same op calls for all inputs of one shape and reads no value.
    #: If all layers of a model say so, its Python runs once for each shape, and not at each step.
    plannable = False
    #: How many inputs it takes; None for any number. Zero leaves the checking to `forward`.
    input_count: ClassVar[int | None] = 0
    #: The type of input that a graph converts to for it: "flat", "sequence" or "image".
    wants: ClassVar[str | None] = None
    #: True if each time step of its result comes from that step of its inputs alone, so that
    #: the padding need not be zeroed for it.
    stepwise = False
    #: Each sample's real steps are moved to the front for it. False if they may lie anywhere.
    needs_packed_steps = True
    #: Where time steps are merged into the batch, it is told which rows are padding.
    needs_row_mask = False
    #: It takes a mask with a value for each cell, (batch, *space).
    takes_cell_mask = False
    #: It takes a mask whose steps are on another axis than 2.
    takes_any_time_axis = False
    #: It moves time into the batch axis, or out of it.
    folds_time = False
    #: True for a model.
    has_layer_graph = False
    #: In a model, the names of its state and its sublayers do not begin with its own.
    lends_names = False
    #: False if its `build` only builds the layers that it holds.
    builds_weights = True
    #: False if `astype` must leave its own Variables as they are.
    state_follows_dtype: ClassVar[bool] = True
    #: The attributes that its weights were made for, and that cannot change once it is built.
    fixed_settings: ClassVar[tuple[str, ...]] = ()
    #: The constructor's arguments that it makes sublayers from, and does not keep.
    consumed_settings: ClassVar[tuple[str, ...]] = ()
    #: The attributes in which no Variables or sublayers are looked for.
    _not_members: ClassVar[tuple[str, ...]] = ("_known_parameters", "change_notifier")

    # What a layer holds.

    name: str | None = None
    constructor_call: settings.ConstructorCall
    #: The type of the weights, to which a model converts NumPy input.
    dtype: DType = FLOAT32
    device = CPU
    frozen = False
    #: Whether a call goes on from where the last one ended.
    stateful = False
    #: In planned training, compute this layer's inner results again for backward, not keep them.
    recompute = False
    #: The sample shapes that it was built for.
    input_shapes: tuple[SampleShape, ...] | None = None
    #: The sample shape of its first result.
    result_shape: SampleShape | None = None
    watched: Watch | None = None
    #: Told of every change of an attribute, so that plans made before it are not used.
    change_notifier: ChangeNotifier
    #: Parameters stay parameters when they stop requiring a gradient.
    _known_parameters: tuple[Variable, ...] = ()

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if is_built_in(cls):
            _built_in_classes[cls.__name__] = cls
        # A new `forward` is not covered by what the classes behind it promised.
        position = next(n for n, base in enumerate(cls.__mro__) if "forward" in vars(base))
        if not is_built_in(cls.__mro__[position]):
            for promise in ("plannable", "output_shape", "stepwise"):
                if not any(promise in vars(base) for base in cls.__mro__[: position + 1]):
                    setattr(cls, promise, getattr(Layer, promise))

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        vars(layer)["change_notifier"] = ChangeNotifier()
        layer.constructor_call = settings.ConstructorCall(args, kwargs)
        return layer

    def __init__(self, *, name: str | None = None) -> None:
        self.name = checked_name(name)

    # What a subclass defines.

    def build(self, *args: Any, **kwargs: Any) -> None:
        """`build(*shapes)`: makes the weights, given one sample's shape for each input."""

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """`forward(*inputs)`, on batches. Give it a `training` argument to be told the mode."""
        raise StateError(f"{type(self).__name__} must define forward(self, x)")

    def output_shape(self, *args: Any, **kwargs: Any) -> SampleShape:
        """`output_shape(*shapes)`: one sample's result. By default `forward` is tried on zeros."""
        return self._probe_result_type([InputType(shape) for shape in args]).shape

    def output_kind(self, *parents: Symbol) -> str | None:
        """Gives "sequence" if its result has time on axis 2. By default as an input of its rank."""
        return _AS_INPUT

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        """The mask of the result y, which comes from the input x.

        By default it is the one that y has had from sublayers and arithmetic. Failing that,
        `output_shape` gives each sample's new length.
        """
        if self.stepwise and mask.fits(y.shape):
            return mask.active()
        has_rule = self._overrides("output_shape")
        if not has_rule or self.children():
            carried = masking.mask_of(y)
            ended = masking.has_no_mask(y) and not masking.may_lack_mask(y, mask)
            if carried or ended:
                return carried
        if mask.fits(y.shape) and (mask.values.ndim != 2 or not has_rule):
            return mask.active()
        return masking.mask_by_shape(self, mask, x, y)

    def merge_masks(self, masks: Masks) -> Mask:
        """One mask from those of its inputs, of which some may have none."""
        return common_mask(masks)

    def update(self) -> None:
        """A hook for a layer's own state, called after each optimizer step unless it is frozen."""

    def reset_own_state(self) -> None:
        """Forgets what this layer, but no sublayer, carries from call to call."""

    def _cost_per_row(self, training: bool) -> int | None:
        """If it can take a sequence's real steps as (rows, features): its products for each."""
        return None

    def _adapt(self, parent: Symbol) -> Symbol:
        """The input as this layer needs it in a graph, through an inserted layer if need be."""
        return parent if self.wants is None else adapted(parent, self.wants)

    def _expect(self, given: InputType) -> None:
        """Is told the type of an input before a call, in a graph or outside one."""

    def _take_hint(self, shape: SampleShape, parent: Symbol) -> None:
        """Settles what the constructor left open, so that the result has this shape."""

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Layer, method)

    # Running it on values.

    def __call__(self, *inputs: Any, training: bool | None = None, **options: Any) -> Any:
        """Runs the layer on arrays, or adds it to a graph.

        Without `training`, it follows the layer that calls it, and at the top it is inference.
        Without `mask`, it has the one that its input carries; `mask=False` ignores that.
        `return_mask=True` gives (result, its mask). In a graph, `hint=` names a result whose shape
        this one's must have.
        """
        listed = len(inputs) == 1 and isinstance(inputs[0], list | tuple)
        if listed and (self.input_count is None or any_symbol(inputs[0])):
            inputs = tuple(inputs[0])
        if not any_symbol(inputs):
            return self._call_on_values(inputs, is_training(training), **options)
        hint = options.pop("hint", None)
        with self.naming_errors(self.name):
            if options or training is not None:
                raise ArgumentError(
                    f"a call in a graph takes only inputs, got {next(iter(options), 'training')}=; "
                    "give settings to the constructor, and the mode to the model"
                )
        return self.connect(*inputs, hint=hint)

    def _call_on_values(
        self,
        inputs: Sequence[Any],
        training: bool,
        /,
        mask: Any = None,
        return_mask: bool = False,
        **options: Any,
    ) -> Any:
        """Does for a call by hand what a graph does for its own: types, and packing."""
        types = [masking.type_of(x) for x in inputs]
        for given in types:
            self._expect(given)
        values = list(map(without_rows, inputs)) if mask is None else self._with_masks(inputs, mask)
        if self.needs_packed_steps and masking.any_mask(values):
            with self.naming_errors(self.name):
                packing = masking.Packing(values)
            y = packing.unpacked(self.run_forward(self.name, packing.inputs, training, **options))
        else:
            y = self.run_forward(self.name, values, training, **options)
        if mask is None:  # The caller may not know of any padding.
            y = masking.with_zero_padding(y)
        if isinstance(y, Variable) and y.ndim > 2 and types:
            found = self._type_by_rule(y.shape[1:], [Symbol(given) for given in types])
            y = masking.with_type(y, self._or_as_traced(found, masking.type_of(y)))
        if isinstance(y, Variable) and any(y is x for x in inputs):
            y = y.retain()  # The caller may close the result, which must not close an input.
        return (y, masking.mask_of(y)) if return_mask else y

    def run_forward(
        self, name: str | None, inputs: Sequence[Any], training: bool, /, **options: Any
    ) -> Any:
        """The way to `forward` for every call. Errors and profiles speak of the layer by `name`."""
        with self.naming_errors(name), on_behalf_of(self._origin_of_ops(name)):
            self._check_count(inputs)
            inputs = [
                as_variable(item) if self.input_count != 0 or isinstance(item, np.ndarray) else item
                for item in inputs
            ]
            if not self.built:
                self.build_once([x.shape[1:] for x in inputs if isinstance(x, Variable)])
            masked = masking.any_mask(inputs) or current_mode().padded
            run = self._invoke_with_masks if masked else self._invoke_forward
            y = run(inputs, training, options)
            if self.result_shape is None and isinstance(y, Variable):
                vars(self)["result_shape"] = y.shape[1:]
            return y

    def _invoke_with_masks(
        self, inputs: Sequence[Any], training: bool, options: dict[str, Any]
    ) -> Any:
        """`_invoke_forward` where a mask may be in play."""
        masks = [masking.mask_of(x, any_axis=self.takes_any_time_axis) for x in inputs]
        if self.needs_row_mask or not self.stepwise:
            masking.check_no_mask_is_lost(inputs, masks)
        if any(masks):
            plain = is_built_in(self.forward) and not self.watched
            cost = self._cost_per_row(training) if plain else None
            if cost is not None and (rows := real_rows(inputs, masks, cost)):
                own = Mask(rows.mask)
                given = [masking.with_mask(rows.of(x), own) for x in inputs]
                return rows.sequence(self._invoke_on_rows(given, training, options))
            call = masking.MaskedCall(self, inputs, masks)
            options |= call.options
            return call.result(self._invoke_forward(call.inputs, training, options, call.padded))
        if self.wants == "image":  # Its window may slide along time on a later axis.
            inputs = [masking.with_zero_padding(x, any_axis=True) for x in inputs]
        return masking.unmasked_result(self._invoke_forward(inputs, training, options), inputs)

    def _invoke_on_rows(self, rows: Sequence[Any], training: bool, options: dict[str, Any]) -> Any:
        return self._invoke_with_masks(rows, training, options)

    def _invoke_forward(
        self,
        inputs: Sequence[Any],
        training: bool,
        options: dict[str, Any],
        padded: Mask | None = None,
    ) -> Any:
        if accepts(self.forward, "training", "**"):
            options = options | {"training": training}
        with for_forward(training, padded):
            if self.watched and not current_mode().probing:
                forward = partial(invoke, self.forward, **options)
                seen = list(map(without_rows, inputs))
                return self.watched.run(forward, seen, self.existing_parameters())
            with ARGUMENTS_CHECKED:
                return self.forward(*inputs, **options)

    def _origin_of_ops(self, name: str | None) -> Origin:
        """On whose behalf the ops of this call run. Only a recording needs more than the device."""
        outer, device = current_origin.get(), current_mode().device or self.device
        if (recorder := active_recorder.get()) is None:
            return outer if outer.device == device else outer._replace(device=device)
        block = outer.recompute
        if block is None and self.recompute:
            block = next(recorder.blocks)
        path = (*outer.path, name) if name else outer.path
        return Origin(path, outer.phase, block, (), device, outer.before_update)

    def _with_masks(self, inputs: Sequence[Any], mask: Any) -> list[Any]:
        """The inputs with the mask that a caller has given, in place of those that they carry."""
        with self.naming_errors(self.name):
            values = [as_variable(x) if isinstance(x, np.ndarray | list) else x for x in inputs]
            masks = [None] * len(values) if mask is False else self._given_masks(values, mask)
        # A mask from another layer vouches for the padding of that layer's result alone.
        masks = [own.active().replace(rows=None) if own and own.packed else own for own in masks]
        return list(map(masking.with_mask, values, masks))

    def _given_masks(self, inputs: Sequence[Any], mask: Any) -> Masks:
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

    def batch_size_option(self, batch_size: int | None) -> dict[str, Any]:
        """The option that tells `forward` the size of the model's batch, if it asks."""
        asks = batch_size is not None and accepts(self.forward, "batch_size")
        return {"batch_size": batch_size} if asks else {}

    def _check_count(self, inputs: Sequence[Any]) -> None:
        if self.input_count is None and not inputs:
            raise ArgumentError("it takes at least 1 input, got none")
        if self.input_count and len(inputs) != self.input_count:
            raise ArgumentError(f"it takes {self.input_count} input, got {len(inputs)}")

    def naming_errors(self, name: str | None) -> AbstractContextManager[None]:
        """Puts the layer's name in front of the message of an error from within."""
        return _NamingErrors(self._label_in_errors, name)

    def _label_in_errors(self, name: str | None) -> str:
        return f"layer {name!r} ({type(self).__name__})" if name else self._unnamed_label()

    def _unnamed_label(self) -> str:
        return f"layer {self!r}"

    # Building it, and adding it to a graph.

    @property
    def built(self) -> bool:
        """Whether a first call has made its weights."""
        return self.input_shapes is not None

    def build_once(self, shapes: Sequence[SampleShape]) -> None:
        if self.built:
            return
        older = {id(layer) for _, layer in self.walk()} - {id(self)}
        with unrecorded():
            invoke(self.build, *shapes)
            self.input_shapes = tuple(shapes)
            self.own_parameters()
            note_as_built(self)
            self.pass_settings_to([layer for _, layer in self.walk() if id(layer) not in older])

    def connect(self, *parents: Any, name: str | None = None, hint: Symbol | None = None) -> Symbol:
        """Adds a call of this layer to a graph. Errors speak of it by `name`."""
        with self.naming_errors(name or self.name):
            self._check_count(parents)
            if not all(isinstance(item, Symbol) for item in parents):
                raise ArgumentTypeError("in a graph, each input must come from an nn.Input")
            if not isinstance(hint, Symbol | None):
                raise ArgumentTypeError(f"a hint is an nn.Input or a layer's result, got {hint!r}")
            parents = tuple(map(self._adapt, parents))
            if len(parents) > 1 and any(parent.kind for parent in parents):
                # Merged steps can meet a sequence only as a sequence.
                parents = tuple(adapted(parent, "output") for parent in parents)
            types, shapes = [item.type for item in parents], [item.shape for item in parents]
            for given in types:
                self._expect(given)
            if hint is not None:
                self._take_hint(hint.shape, parents[0])
            self.build_once(shapes)
            if self._overrides("output_shape"):
                shape = _checked_shape(invoke(self.output_shape, *shapes))
                found = self.result_type(shape, parents)
                if not all(layer.built for _, layer in self.walk()):
                    self._probe_result_type(types)  # Sublayers are built by being called.
            else:
                traced = self._probe_result_type(types)
                found = self._or_as_traced(self.result_type(traced.shape, parents), traced)
            result = Symbol(found, self, parents)
            vars(self)["result_shape"] = self.result_shape or result.shape
            return result if hint is None else self._as_hinted(result, hint.shape)

    def result_type(self, shape: SampleShape, parents: Sequence[Symbol]) -> InputType:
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
        return 0 if any(weight.ndim > 1 for weight in self.existing_parameters()) else count

    def _or_as_traced(self, found: InputType, traced: InputType) -> InputType:
        """A hand-written layer gives a sequence if its sublayers have made its result one."""
        if not traced.kind or is_built_in(self.forward) or self._overrides("output_kind"):
            return found
        backward = traced.backward_features if self.children() else found.backward_features
        return replace(found, kind=traced.kind, backward_features=backward)

    def _as_hinted(self, result: Symbol, shape: SampleShape) -> Symbol:
        if result.shape != shape:
            raise ShapeError(f"its hint has shape {shape}, but it gives {result.shape}")
        return result

    def _probe_result_type(self, types: Sequence[InputType]) -> InputType:
        """The type of its result, found by trying `forward` on a batch of two zero samples."""
        free = max(given.shape.count(None) for given in types)
        lengths = _PROBE_LENGTHS if free < 3 else _VOLUME_PROBE_LENGTHS
        tried = []
        for length in lengths if free else lengths[:1]:
            shapes = [[length if n is None else n for n in given.shape] for given in types]
            zeros = [Variable(np.zeros((2, *shape), self.dtype)) for shape in shapes]
            with grad_mode(False), unrecorded(), in_mode(probing=True):
                inputs = list(map(masking.with_type, zeros, types))
                y = self._invoke_forward(inputs, False, self.batch_size_option(2))
            if not isinstance(y, Variable) or y.shape[:1] != (2,):
                raise ShapeError(
                    "in a graph, forward must return one Variable with the batch on axis 0; "
                    f"a batch of 2 gave {y!r}"
                )
            tried.append(masking.type_of(y))
        pairs = zip(tried[0].shape, tried[-1].shape, strict=True)
        return replace(tried[-1], shape=tuple(a if a == b else None for a, b in pairs))

    # Its sublayers and its Variables.

    def children(self) -> dict[str, "Layer"]:
        """The direct sublayers, by name."""
        return {name: item for name, item in self._members() if isinstance(item, Layer)}

    def walk(self, prefix: str = "") -> Iterator[tuple[str, Any]]:
        """This layer and all below it, each once, with the prefix of the names of its state."""
        seen: set[int] = set()
        stack: list[tuple[str, Layer]] = [(prefix, self)]
        while stack:
            path, layer = stack.pop()
            if id(layer) not in seen:
                seen.add(id(layer))
                yield path, layer
                for name, item in reversed(layer.children().items()):
                    bare = item.lends_names and layer.has_layer_graph
                    stack.append((path if bare else f"{path}{name}.", item))

    def variables(self) -> dict[str, Variable]:
        """The parameters and the other state, by name. A tied weight has several names."""
        return {
            path + name: variable
            for path, layer in self.walk()
            for name, variable in layer.own_variables().items()
        }

    def parameters(self) -> list[Variable]:
        """Each weight once, frozen or not, however many layers and views share it."""
        for _, layer in () if self.built else self.walk():
            if not layer.built and layer.builds_weights and type(layer).build is not Layer.build:
                raise StateError(
                    f"{type(layer).__name__} has no weights until it is built, so training these "
                    "parameters would leave it out; call it on data or on an nn.Input first"
                )
        return self.existing_parameters()

    def existing_parameters(self) -> list[Variable]:
        """`parameters`, as far as they have been made."""
        unique: dict[Storage, Variable] = {}
        for _, layer in self.walk():
            for parameter in layer.own_parameters():
                unique.setdefault(parameter.grad.storage, parameter)
        return list(unique.values())

    def own_parameters(self) -> list[Variable]:
        known = set(map(id, self._known_parameters))
        found = [v for _, v in self.own_leaves() if v.requires_grad or id(v) in known]
        vars(self)["_known_parameters"] = tuple(found)
        return found

    def own_variables(self) -> dict[str, Variable]:
        """Its part of `variables`, without those of sublayers."""
        parameters = set(map(id, self.own_parameters()))
        return {
            name: variable
            for name, variable in self.own_leaves()
            if not name.startswith("_") or id(variable) in parameters
        }

    def own_leaves(self) -> list[tuple[str, Variable]]:
        """Also the Variables that are not saved."""
        return [
            (name, item)
            for name, item in self._members()
            if isinstance(item, Variable) and item.is_leaf and not item.closed
        ]

    def _members(self) -> Iterator[tuple[str, Any]]:
        for name, value in list(vars(self).items()):
            if type(value) not in members.PLAIN and name not in self._not_members:
                yield from members.find(name, value, (Variable, Layer))

    def _all_layers(self) -> list["Layer"]:
        return [layer for _, layer in self.walk()]

    # The values of its Variables.

    def state(self) -> dict[str, Buffer]:
        """NumPy copies of the weights and the running statistics, by name."""
        return {name: variable.numpy() for name, variable in self.variables().items()}

    def load_state(self, state: Mapping[str, Any]) -> None:
        """Sets all that `state()` gives. If a name or a shape is off, nothing is changed."""
        if not isinstance(state, Mapping):
            raise ArgumentTypeError(f"load_state takes a dict, got {type(state).__name__}")
        variables = self.variables()
        missing = [name for name in variables if name not in state]
        unknown = [name for name in state if name not in variables]
        if missing or unknown:
            hint = "" if variables else "; a layer has no weights until it is built by a call"
            raise ArgumentError(
                f"the state does not fit: missing {missing}, unknown {unknown}{hint}"
            )
        arrays = {name: as_numbers(state[name], name) for name in variables}
        for name, variable in variables.items():
            if arrays[name].shape != variable.shape:
                raise ShapeError(f"{name} wants shape {variable.shape}, got {arrays[name].shape}")
        for name, variable in variables.items():
            variable.assign(arrays[name])

    def gradients(self) -> dict[str, Buffer]:
        """NumPy copies of the weights' gradients, by the names of `state()`."""
        weights = {id(item) for layer in self._all_layers() for item in layer.own_parameters()}
        return {name: np.array(v.grad) for name, v in self.variables().items() if id(v) in weights}

    def replace_weights(self, other: "Layer") -> None:
        """Copies the weights and the other state of a like layer, once. The two stay apart."""
        pairs = [(mine, theirs.numpy()) for _, _, mine, theirs in self._paired_with(other)]
        for mine, values in pairs:
            mine.assign(values)

    def share_weights(self, other: "Layer") -> None:
        """Uses the very Variables of a like layer from now on, so that their gradients add up."""
        for layer, name, _, theirs in self._paired_with(other):
            holder = name.partition(".")[0]
            setattr(layer, holder, members.with_item(holder, getattr(layer, holder), name, theirs))

    def _paired_with(self, other: Any) -> list[tuple["Layer", str, Variable, Variable]]:
        """Each Variable with its owner and name, and the other's. Layers' names may differ."""
        if not isinstance(other, Layer):
            raise ArgumentTypeError(f"expected a layer, got {other!r}")
        mine, theirs = (
            [(layer, *item) for _, layer in root.walk() for item in layer.own_variables().items()]
            for root in (self, other)
        )
        listed = ([f"{name} {item.shape}" for _, name, item in side] for side in (mine, theirs))
        differing = [pair for pair in itertools.zip_longest(*listed) if pair[0] != pair[1]]
        if differing or not mine:
            unbuilt = "" if mine and theirs else "; a layer has none until it is built by a call"
            here, there = differing[0] if differing else (None, None)
            raise ShapeError(
                f"the weights do not match: {self!r} has {here or 'nothing'} where {other!r} "
                f"has {there or 'nothing'}{unbuilt}"
            )
        return [(*own, variable) for own, (_, _, variable) in zip(mine, theirs, strict=True)]

    def reinitialize(self) -> None:
        """Draws new weights and resets the running statistics, in the same Variables."""
        for _, layer in self.walk():
            if variables := layer.own_variables():
                fresh = layer.unbuilt_copy()
                fresh.dtype = layer.dtype
                if layer.built:
                    fresh.build_once(layer.input_shapes)
                for name, variable in fresh.own_variables().items():
                    if name in variables:
                        variables[name].assign(variable)
                        variables[name].grad.zero()
                note_as_built(layer)
        self.reset_state()

    def reset_state(self) -> None:
        """Forgets what stateful layers, here and below, carry from call to call."""
        for layer in self._all_layers():
            layer.reset_own_state()

    def update_layers(self) -> None:
        """Calls `update` here and below. A Trainer does; in your own loop, do so after the step."""
        for _, layer in self.walk():
            if not layer.frozen:
                with timed([layer.watched.timers] if layer.watched else [], "update"):
                    layer.update()

    # Settings that reach down to its sublayers.

    def freeze(self) -> Self:
        """Stops training the weights here and below. Gradients still pass through."""
        _set_frozen(self._all_layers(), True)
        return self

    def unfreeze(self) -> Self:
        """Trains the weights here and below again."""
        _set_frozen(self._all_layers(), False)
        return self

    def astype(self, dtype: Any) -> Self:
        """Converts the weights to float32 or float64, in place."""
        chosen = as_dtype(dtype)
        if chosen not in (FLOAT32, FLOAT64):
            raise ArgumentError(f"a layer is float32 or float64, got {chosen}")
        _set_dtype(self._all_layers(), chosen)
        return self

    def to(self, device: str) -> Self:
        """Chooses the device that this layer and those below it compute on.

        The weights go to the GPU when they are first used, and come back from it at once.
        """
        _set_device(self._all_layers(), usable(device))
        return self

    def pass_settings_to(self, layers: Sequence["Layer"]) -> None:
        """Catches up on the `freeze`, `astype` and `to` that these new layers have missed."""
        if self.frozen:
            _set_frozen(layers, True)
        if self.dtype != Layer.dtype:
            _set_dtype(layers, self.dtype)
        self.pass_device_to(layers)

    def pass_device_to(self, layers: Sequence["Layer"]) -> None:
        """To those that have not been given one of their own."""
        if self.device != CPU:
            _set_device([layer for layer in layers if "device" not in vars(layer)], self.device)

    # Its own settings, and copies.

    def config(self) -> dict[str, Any]:
        """The constructor's arguments, but for `name`: they make a layer like this one."""
        return self.constructor_call.settings(self)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get(name)
        if isinstance(old, Variable) and isinstance(value, np.ndarray | list):
            raise ArgumentTypeError(
                f"{name} is a Variable, and an array in its place would be neither trained nor "
                f"saved; write layer.{name}.assign(values)"
            )
        if self._is_fixed(name, old, value):
            raise StateError(
                f"cannot change {name} of {self!r}: its weights depend on that. Make a new "
                "layer, and put it in this one's place with model.replace"
            )
        is_property = isinstance(getattr(type(self), name, None), property)
        is_member = isinstance(old, Variable | Layer) or isinstance(value, Variable | Layer)
        if (name in vars(self) or is_property) and not is_member:
            vars(self)["constructor_call"] = self.constructor_call.noting(type(self), name)
        object.__setattr__(self, name, value)
        if not is_property:
            self.change_notifier.notify()

    def _is_fixed(self, name: str, old: Any, new: Any) -> bool:
        """Whether the change would leave it with other weights than its settings make."""
        kind = type(self)
        if not (self.fixed_settings or self.consumed_settings) or not is_built_in(kind.__init__):
            return False
        if name in self.consumed_settings or (name == "bias" and isinstance(new, bool)):
            return True
        if not self.built:
            return False
        if isinstance(old, Variable) and is_built_in(kind):
            return not isinstance(new, Variable) or new.shape != old.shape
        return name in self.fixed_settings and not (type(new) is type(old) and new == old)

    if not TYPE_CHECKING:  # Else every misspelt attribute would pass the type checker.

        def __getattr__(self, name: str) -> Any:
            if not self.built and name.endswith(_MADE_BY_BUILD):
                raise _NotBuiltError(
                    f"{type(self).__name__} has no {name} until it is built by a call, on an "
                    "nn.Input or on data"
                )
            return object.__getattribute__(self, name)

    def clone(self) -> Self:
        """A deep copy, with weights of its own."""
        return copy.deepcopy(self)

    def __getstate__(self) -> dict[str, Any]:
        """A copy is not watched."""
        return vars(self) | {"watched": None}

    def unbuilt_copy(self) -> Self:
        """A layer like this one was before it was built, and so are the layers it was given."""
        call = self.constructor_call
        given = [item for item in (*call.args, *call.kwargs.values()) if isinstance(item, Layer)]
        copies = {id(item): item.unbuilt_copy() for item in given}
        args, kwargs = copy.deepcopy((call.args, call.kwargs), copies)
        other = type(self)(*args, **kwargs)
        for name in call.changed:
            setattr(other, name, getattr(self, name))
        return other

    # Looking at it.

    def __repr__(self) -> str:
        return settings.as_text(type(self), self.config())

    def summary(self) -> str:
        """What the layer is: its settings, shapes, geometry and weights."""
        lines = [
            repr(self),
            *(f"  {name}: {value}" for name, value in self._summary_facts().items()),
        ]
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str:
        return html_table(
            repr(self), (), [(key, str(fact)) for key, fact in self._summary_facts().items()]
        )

    def _summary_facts(self) -> dict[str, object]:
        facts: dict[str, object] = {"name": self.name} if self.name else {}
        if self.input_shapes is not None:
            facts["input"] = ", ".join(map(str, self.input_shapes))
            if self.result_shape is not None:
                facts["output"] = self.result_shape
            if hasattr(type(self), "geometry"):
                facts |= self.geometry._asdict()  # type: ignore[attr-defined]
        facts |= {name: variable.shape for name, variable in self.variables().items()}
        facts["computes"] = f"in {self.dtype} on {self.device}{', frozen' if self.frozen else ''}"
        return facts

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


def adapted(parent: Symbol, wants: str) -> Symbol:
    """`parent` as "flat" features, a "sequence", an "image", or a model's "output"."""
    while conversion := next_conversion(parent.type, wants):
        parent = inserted(parent, conversion)
    return parent


def inserted(parent: Symbol, conversion: Conversion) -> Symbol:
    """`parent` after a preprocessor that the graph puts in."""
    name, options = conversion
    preprocessor = _built_in_classes[name](**options)
    preprocessor.inserted = True
    result: Symbol = preprocessor.connect(parent)
    return result


def any_symbol(items: Sequence[Any]) -> bool:
    return any(isinstance(item, Symbol) for item in items)


def _checked_shape(shape: Any) -> SampleShape:
    return tuple(
        None if extent is None else checks.integer("each extent of output_shape", extent, 0)
        for extent in checks.listed(shape)
    )


def _set_frozen(layers: Sequence[Layer], frozen: bool) -> None:
    for layer in layers:
        layer.frozen = frozen
        for parameter in layer.own_parameters():
            parameter.requires_grad = not frozen


def _set_device(layers: Sequence[Layer], device: str) -> None:
    for layer in layers:
        if vars(layer).get("device") != device:  # Setting it would discard the plans.
            layer.device = device
        for _, variable in layer.own_leaves() if device == CPU else ():
            variable.data.storage.leave_gpu()
            variable.grad.storage.leave_gpu()


def _set_dtype(layers: Sequence[Layer], dtype: DType) -> None:
    @cache  # Each storage is converted once, so views stay views.
    def converted(storage: Storage) -> Storage:
        values = None if storage.untouched else Array(storage).read(Context(dtype=dtype)).copy()
        return Storage(storage.shape, dtype, values)

    for layer in layers:
        layer.dtype = dtype
        for _, variable in layer.own_leaves() if layer.state_follows_dtype else ():
            if variable.dtype.kind == "f" and variable.dtype != dtype:
                regions = (variable.data, variable.grad)
                variable.rebind(*(Array(converted(x.storage), variable.shape) for x in regions))
