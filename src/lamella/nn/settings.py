"""The part of a layer that knows its name and the arguments that it was made with."""

import copy
import inspect
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, ArgumentTypeError, StateError
from lamella.nn._calling import Constructed, is_built_in, parameters_of
from lamella.nn._stateful import Stateful
from lamella.nn._symbol import checked_name


class Configured(Stateful, metaclass=Constructed):
    name: str | None = None
    _arguments: tuple[tuple[Any, ...], dict[str, Any]]
    #: The constructor's arguments that live on as attributes, and were set again.
    _changed: tuple[str, ...] = ()
    #: The attributes that its weights were made for, and that cannot change once it is built.
    _deciding: ClassVar[tuple[str, ...]] = ()
    #: The constructor's arguments that it makes sublayers from, and does not keep.
    _consumed: ClassVar[tuple[str, ...]] = ()

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        layer = super().__new__(cls)
        layer._arguments = (args, kwargs)
        return layer

    def __init__(self, *, name: str | None = None) -> None:
        self.name = checked_name(name)

    def __setattr__(self, name: str, value: Any) -> None:
        current = vars(self).get(name)
        if isinstance(current, Variable) and isinstance(value, np.ndarray | list):
            raise ArgumentTypeError(
                f"{name} is a Variable, and an array in its place would be neither trained nor "
                f"saved; write layer.{name}.assign(values)"
            )
        if self._is_settled(name, current, value):
            raise StateError(
                f"cannot change {name} of {self!r}: its weights depend on that. Make a new "
                "layer, and put it in this one's place with model.replace"
            )
        was_set = name in vars(self) or isinstance(getattr(type(self), name, None), property)
        if was_set and name not in self._changed and self._is_setting(name, current, value):
            self.__dict__["_changed"] = (*self._changed, name)
        super().__setattr__(name, value)

    def _is_settled(self, name: str, old: Any, new: Any) -> bool:
        """Whether the change would leave it with other weights than its settings make."""
        kind = type(self)
        if not (self._deciding or self._consumed) or not is_built_in(kind.__init__):
            return False
        if name in self._consumed or (name == "bias" and isinstance(new, bool)):
            return True
        if vars(self).get("input_shapes") is None:
            return False
        if isinstance(old, Variable) and is_built_in(kind):
            return not isinstance(new, Variable) or new.shape != old.shape
        return name in self._deciding and not (type(new) is type(old) and new == old)

    def _is_setting(self, name: str, old: Any, new: Any) -> bool:
        kind = type(self)
        # Only a constructor of ours is known to keep an argument under its own name.
        if name == "name" or not is_built_in(kind.__init__) or name not in parameters_of(kind):
            return False
        # `bias` is a flag in a constructor, but a weight on the layer.
        return name != "bias" and not any(isinstance(x, Variable | Stateful) for x in (old, new))

    def config(self) -> dict[str, Any]:
        """The constructor's arguments, but for `name`: they make a layer like this one."""
        args, kwargs = self._arguments
        signature = inspect.signature(type(self).__init__)
        given = dict(list(signature.bind(self, *args, **kwargs).arguments.items())[1:])
        for parameter in signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(parameter.name, {})
        given.pop("name", None)
        return given | {name: getattr(self, name) for name in self._changed}

    def __repr__(self) -> str:
        settings = ", ".join(f"{key}={_brief(value)}" for key, value in self.config().items())
        return f"{type(self).__name__}({settings})"

    def _new_twin(self) -> Self:
        """A layer like this one was before it was built, and so are the layers it was given."""
        args, kwargs = self._arguments
        given = [item for item in (*args, *kwargs.values()) if isinstance(item, Configured)]
        args, kwargs = copy.deepcopy((args, kwargs), {id(item): item._new_twin() for item in given})
        twin = type(self)(*args, **kwargs)
        for name in self._changed:
            setattr(twin, name, getattr(self, name))
        return twin

    @contextmanager
    def _blamed(self, name: str | None) -> Iterator[None]:
        """Puts the layer's name in front of the message of an error from within."""
        try:
            yield
        except ArgumentError as error:
            label = f"layer {name!r} ({type(self).__name__})" if name else self._unnamed_label()
            if label:
                error.args = (f"{label}: {error}",)
            raise

    def _unnamed_label(self) -> str:
        return f"layer {self!r}"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array{value.shape}"
    return str(getattr(value, "__name__", repr(value)))
