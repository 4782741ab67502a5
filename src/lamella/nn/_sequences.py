"""Which values are sequences, where no graph says so: in eager code and in a `forward` by hand."""

import weakref
from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Self

from lamella.autograd.variable import Variable
from lamella.nn._symbol import SEQUENCE, InputType, SampleShape

# By id, as a Variable's `==` compares elements. The reference removes its own entry.
_results: dict[int, tuple[weakref.ref[Variable], InputType]] = {}
_scope: ContextVar["SequenceScope | None"] = ContextVar("lamella_sequences", default=None)


class SequenceScope:
    """The sequences that one `forward` has been given, or has had from its sublayers."""

    def __init__(self, types: Iterable[InputType]) -> None:
        self.seen = [given for given in types if given.kind == SEQUENCE]

    def __enter__(self) -> Self:
        self._token = _scope.set(self)
        return self

    def __exit__(self, *_: object) -> None:
        _scope.reset(self._token)

    def type_like(self, shape: SampleShape) -> InputType:
        """A sequence if one of this rank and length was seen."""
        for seen in reversed(self.seen):
            lengths = {*seen.shape[1:2], *shape[1:2]} - {None}
            if len(seen.shape) == len(shape) and len(lengths) < 2:
                backward = seen.backward_features if seen.shape[0] == shape[0] else 0
                return InputType(shape, SEQUENCE, backward_features=backward)
        return InputType(shape)


def type_of(value: Any) -> InputType:
    """What the layer that made it said. A result of arithmetic is judged by its shape."""
    shape = tuple(getattr(value, "shape", ())[1:])
    if known := _results.get(id(value)):
        return replace(known[1], shape=shape)
    scope = _scope.get()
    return scope.type_like(shape) if scope else InputType(shape)


def note_type(value: Variable, given: InputType) -> None:
    scope = _scope.get()
    if given.kind == SEQUENCE or (scope and scope.seen):
        key, forget = id(value), _results.pop
        _results[key] = weakref.ref(value, lambda _: forget(key, None)), given
    if given.kind == SEQUENCE and scope:
        scope.seen.append(given)
