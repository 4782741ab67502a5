"""What all optimizers share: the rate, clipping, penalties, settings by parameter, and state."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self
from weakref import WeakKeyDictionary

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.array import Array, Spec
from lamella.core.dtypes import FLOAT64, Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError
from lamella.core.execute import call, feed, update
from lamella.core.recording import current_origin, on_behalf_of, running_trace
from lamella.core.spelling import suggest
from lamella.core.storage import Storage
from lamella.optim.schedules import Rate, checked_rate, described, rate_at
from lamella.primitives.update import AddSquares, Update

#: Settings that hold for some parameters in place of the optimizer's own.
Overrides = Mapping[str, Any]


class PendingUpdate(NamedTuple):
    """One parameter's update, before it is made. The inputs lack the verdict of a guarded one."""

    op: Update
    inputs: list[Array]
    outputs: list[Array]


class Optimizer(ABC):
    """Updates the parameters that it is handed, keeping state for each.

    `lr` is a number or a function of the step, and can be set at any time. Gradients are first
    scaled down together to a norm of `clip_norm`, then each value is cut to +-`clip_value`, and
    then the gradient of the penalty `l1 * sum(|w|) + l2 * sum(w**2)` is added.
    """

    update_op: ClassVar[type[Update]]
    #: The constructor's arguments that belong to the rule.
    rule_arguments: ClassVar[tuple[str, ...]]
    #: The one of them, if any, that gives the op its other form, such as Nesterov's.
    variant_flag: ClassVar[str | None] = None
    weight_decay = 0.0

    def __init__(
        self,
        lr: Rate,
        *,
        l1: float = 0,
        l2: float = 0,
        clip_norm: float | None = None,
        clip_value: float | None = None,
        **unknown: Any,
    ) -> None:
        self._refuse_unknown(
            unknown, ["lr", *self.rule_arguments, "l1", "l2", "clip_norm", "clip_value"]
        )
        #: The number of updates so far, which is what a schedule is a function of.
        self.steps = 0
        self.lr = lr
        #: A factor on top of `lr` or its schedule, for whatever lowers the rate on a plateau.
        self.lr_scale = 1.0
        self.l1, self.l2 = _checked("l1", l1), _checked("l2", l2)
        self.clip_norm = _checked("clip_norm", clip_norm)
        self.clip_value = _checked("clip_value", clip_value)
        #: The targets and the settings of each call of `configure`.
        self.configured_groups: list[tuple[list[Any], Overrides]] = []
        self._state: WeakKeyDictionary[Storage, dict[str, Array]] = WeakKeyDictionary()

    @property
    def lr(self) -> float:
        """The rate of the next update, before `lr_scale`."""
        return rate_at(self.lr_or_schedule, self.steps)

    @lr.setter
    def lr(self, value: Rate) -> None:
        self.lr_or_schedule = checked_rate(value)

    def configure(self, targets: Any, **settings: float | None) -> Self:
        """Gives a layer, a parameter or a list of them settings of their own. Later calls win.

        They are `lr_factor`, `l1`, `l2` and `clip_value`, and for AdamW `weight_decay`.
        """
        decay = ["weight_decay"] if "weight_decay" in self.rule_arguments else []
        self._refuse_unknown(settings, ["lr_factor", "l1", "l2", "clip_value", *decay])
        items = [targets] if hasattr(targets, "parameters") else checks.listed(targets)
        _parameters_in(items)
        overrides = {key: _checked(key, value) for key, value in settings.items()}
        self.configured_groups.append((items, overrides))
        return self

    def step(self, parameters: Iterable[Variable]) -> None:
        """Updates each parameter once, unless it is frozen or has had no gradient since zeroing."""
        trainable = [(each, each.grad) for each in _each_once(parameters) if each.requires_grad]
        if trace := running_trace():
            for _, gradient in trainable:
                trace.asks_if_zeroed(gradient.storage)
        self.apply_gradients(pair for pair in trainable if not pair[1].storage.untouched)

    def zero_grad(self, parameters: Iterable[Variable]) -> None:
        """Clears the gradients, to which each `backward` otherwise goes on adding."""
        for parameter in _each_once(parameters):
            parameter.grad.zero()

    def apply_gradients(
        self,
        gradients: Iterable[tuple[Variable, Array]],
        check: Callable[[Sequence[PendingUpdate]], Array] | None = None,
    ) -> list[Array]:
        """Updates each parameter with the gradient beside it, which counts as one step.

        A guarded step gives a `check`, which sees all updates before any is made. Its verdict is
        returned. If that is bad, only the count of steps changes.
        """
        if trace := running_trace():
            trace.counts(self, "steps")
        with on_behalf_of(current_origin.get()._replace(phase="update")):
            pairs = list(gradients)
            norm = [] if self.clip_norm is None else [_squared_norm(pairs)]
            # Feeds are asked for in order, so the first one begins the step for them all.
            fed = {(): feed(self._settings_spec({}), self._begin_step)}
            by_storage, pending, rules = self.overrides_by_storage(), [], {}
            for parameter, gradient in pairs:
                whole = Array(parameter.data.storage)
                overrides = by_storage.get(whole.storage, {})
                key: Any = tuple(overrides.items())
                if key not in fed:
                    source = partial(self._settings, overrides)
                    fed[key] = feed(self._settings_spec(overrides), source)
                if key not in rules:
                    flags = self._variant(), self._adjusts(overrides), bool(norm), bool(check)
                    rules[key] = self.update_op(*flags)
                state, op = self._state_of(whole).values(), rules[key]
                inputs = [gradient.reshaped(whole.shape), fed[key], whole, *state, *norm]
                pending.append(PendingUpdate(op, inputs, [whole, *state]))
            verdict = [] if check is None else [check(pending)]
            for op, inputs, outputs in pending:
                update(op, inputs + verdict, outputs)
        if trace:
            trace.end_of_updates()
        return verdict

    def plan_key(self) -> Hashable:
        """Changes whenever a recorded update would."""
        rule = self._variant(), len(self.state_specs(_SCALAR))
        return self, rule, self._adjusts({}), self.clip_norm is None, len(self.configured_groups)

    def state(self, named_parameters: Mapping[str, Variable]) -> dict[str, Buffer]:
        """NumPy copies of all that has changed in training; `model.variables()` gives the names."""
        prefix = type(self).__name__
        state = {
            f"{prefix}/steps": np.array(self.steps, np.int64),
            f"{prefix}/lr_scale": np.array(self.lr_scale, FLOAT64),
        }
        if not callable(self.lr_or_schedule):
            state[f"{prefix}/lr"] = np.array(self.lr_or_schedule)
        for name, whole in _named_once(named_parameters):
            own = self._state_of(whole) if whole.storage in self._state else {}
            # A first step that was undone has left zeros, which are as good as no state.
            if self.steps or any(array.read().any() for array in own.values()):
                state |= {f"{prefix}/{name}/{part}": own[part].read().copy() for part in own}
        return state

    def load_state(
        self, state: Mapping[str, Any], named_parameters: Mapping[str, Variable]
    ) -> None:
        """Goes back to what `state` gave. If a name or a shape is off, nothing is changed.

        A parameter that is not in the state starts afresh. A schedule is not part of the state,
        so make the optimizer with the same one.
        """
        if not isinstance(state, Mapping):
            raise ArgumentTypeError(f"load_state takes a dict, got {type(state).__name__}")
        prefix, named = type(self).__name__, _named_once(named_parameters)
        shapes = {f"{prefix}/{name}": () for name in ("steps", "lr", "lr_scale")} | {
            f"{prefix}/{name}/{part}": spec.shape
            for name, whole in named
            for part, spec in self.state_specs(whole.spec).items()
        }
        if f"{prefix}/steps" not in state:
            raise ArgumentError(f"this is not the state of {prefix}: it has no '{prefix}/steps'")
        if unknown := [key for key in state if key not in shapes]:
            raise ArgumentError(f"the state does not fit these parameters: unknown {unknown}")
        arrays = {key: as_numbers(values, key) for key, values in state.items()}
        for key, values in arrays.items():
            if values.shape != shapes[key]:
                raise ShapeError(f"{key} wants shape {shapes[key]}, got {values.shape}")
        steps = checks.integer("the step count", arrays[f"{prefix}/steps"].item(), 0)
        if f"{prefix}/lr" in arrays:
            self.lr = float(arrays[f"{prefix}/lr"])
        self.steps, self.lr_scale = steps, float(arrays.get(f"{prefix}/lr_scale", 1))
        for name, whole in named:
            keys = {part: f"{prefix}/{name}/{part}" for part in self.state_specs(whole.spec)}
            if whole.storage in self._state or any(key in arrays for key in keys.values()):
                for part, array in self._state_of(whole).items():
                    array.assign(arrays.get(keys[part], 0))  # In place, so plans stay valid.

    def first_non_finite_state(self, named_parameters: Mapping[str, Variable]) -> str | None:
        for name, whole in _named_once(named_parameters):
            for part, array in self._state.get(whole.storage, {}).items():
                if not np.isfinite(array.read()).all():
                    return f"{part} of {name}"
        return None

    def __getstate__(self) -> dict[str, Any]:
        """Copied or pickled together with a model, the state follows the new parameters."""
        return vars(self) | {"_state": dict(self._state)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _state=WeakKeyDictionary(state["_state"]))

    def __repr__(self) -> str:
        shared = [name for name in ("l1", "l2", "clip_norm", "clip_value") if getattr(self, name)]
        shown = [
            f"{name}={getattr(self, name)}"
            for name in (*self.rule_arguments, *shared)
            if getattr(self, name) is not False
        ]
        text = f"{type(self).__name__}({', '.join([described(self.lr_or_schedule), *shown])})"
        for items, overrides in self.configured_groups:
            names = [getattr(item, "name", None) or type(item).__name__ for item in items]
            settings = "".join(f", {name}={value}" for name, value in overrides.items())
            text += f".configure([{', '.join(names)}]{settings})"
        return text

    def _refuse_unknown(self, given: Iterable[str], known: Sequence[str]) -> None:
        for name in given:
            if name not in known:
                advice = suggest(name, known)
                if name == "weight_decay":
                    advice = "use AdamW, or l2=weight_decay / 2 for decay through the gradient"
                raise ArgumentTypeError(f"{type(self).__name__} has no setting {name!r}; {advice}")

    def overrides_by_storage(self) -> dict[Storage, Overrides]:
        """Looked up late, since building or converting a layer gives it new parameters."""
        found: dict[Storage, Overrides] = {}
        for items, overrides in self.configured_groups:
            for parameter in _parameters_in(items):
                storage = parameter.data.storage
                found[storage] = {**found.get(storage, {}), **overrides}
        return found

    def _adjusts(self, overrides: Overrides) -> bool:
        limits = self.clip_norm is not None or self.clip_value is not None
        return bool(overrides or limits or self.l1 or self.l2 or self.weight_decay)

    def _settings_spec(self, overrides: Overrides) -> Spec:
        count = 1 + len(self.rule_settings()) + 5 * self._adjusts(overrides)
        return Spec((count,), FLOAT64)

    def _begin_step(self) -> Sequence[float]:
        self._rate = self.lr * self.lr_scale
        self.steps += 1
        return self._settings({})

    def _settings(self, overrides: Overrides) -> Sequence[float]:
        if not self._adjusts(overrides):
            return self._rate, *self.rule_settings()
        rate = self._rate * overrides.get("lr_factor", 1)
        limit, l1, l2, decay = (
            overrides.get(name, getattr(self, name))
            for name in ("clip_value", "l1", "l2", "weight_decay")
        )
        limits = (math.inf if value is None else value for value in (self.clip_norm, limit))
        return rate, *self.rule_settings(), *limits, l1, l2, 1 - rate * decay

    def _state_of(self, parameter: Array) -> dict[str, Array]:
        specs = self.state_specs(parameter.spec)
        state = self._state.get(parameter.storage)
        if state is not None and list(state) == list(specs):
            return state
        state = self._state.setdefault(parameter.storage, {})
        state |= {name: Array.zeros(*spec) for name, spec in specs.items() if name not in state}
        return {name: state[name] for name in specs}

    def _variant(self) -> bool:
        return self.variant_flag is not None and getattr(self, self.variant_flag)

    @abstractmethod
    def rule_settings(self) -> Sequence[float]:
        """The numbers that the op takes after the learning rate."""

    @abstractmethod
    def state_specs(self, parameter: Spec) -> dict[str, Spec]: ...


_SCALAR = Spec((), FLOAT64)


def _checked(name: str, value: Any) -> Any:
    if not name.startswith("clip_"):
        return checks.number(name, value, 0)
    if value is not None and not checks.number(name, value, 0):
        raise ArgumentError(f"{name} must be above 0, or None for no clipping; got {value!r}")
    return None if value is None else float(value)


def _squared_norm(pairs: Sequence[tuple[Variable, Array]]) -> Array:
    total = Array.scalar(0, FLOAT64)
    for _, gradient in reversed(pairs):  # The order in which backward finishes them.
        total = call(AddSquares(), gradient, total)
    return total


def _parameters_in(items: Sequence[Any]) -> list[Variable]:
    """A layer may be configured before it is built, when it would refuse `parameters`."""
    found: list[Variable] = []
    for item in items:
        listing = getattr(item, "existing_parameters", None) or getattr(item, "parameters", None)
        found += listing() if listing else [item]
    return list(_each_once(found))


def _named_once(named: Any) -> list[tuple[str, Array]]:
    """A tied weight goes by the first of its names."""
    if not isinstance(named, Mapping) or not all(isinstance(v, Variable) for v in named.values()):
        raise ArgumentTypeError(
            "expected a dict of Variables by name, as model.variables() gives, "
            f"got a {type(named).__name__} of something else"
        )
    names: dict[Storage, str] = {}
    for name, variable in named.items():
        names.setdefault(variable.data.storage, name)
    return [(name, Array(storage)) for storage, name in names.items()]


def _each_once(parameters: Any) -> Iterator[Variable]:
    unique: dict[Storage, Variable] = {}
    for item in checks.listed(parameters):
        if not (isinstance(item, Variable) and item.is_leaf):
            raise ArgumentTypeError(
                f"an optimizer takes leaf Variables, as model.parameters() gives, got {item!r}"
            )
        unique.setdefault(item.grad.storage, item)
    return iter(unique.values())
