"""Telling weights that were drawn at random from those that were loaded, assigned or trained."""

import random as python_random
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any, NamedTuple

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core import random
from lamella.nn.signatures import is_built_in, parameters_of

_CHECKSUMS = "_checksums_as_built"
_UNUSUAL_SEED = 0x9E3779B9
_FEWEST_SIGNS = 8


class Checksum(NamedTuple):
    values: int
    #: Of the signs alone, which a draw keeps when it is scaled. None if they tell too little.
    signs: int | None = None


def note_as_built(layer: Any) -> None:
    """Notes what its own Variables hold, in a way that survives `clone` and `astype`."""
    if variables := layer.own_variables():
        vars(layer)[_CHECKSUMS] = checksums(variables)


def note_as_drawn(model: Any, drawn: Iterable[Variable]) -> None:
    """These of its Variables hold random values, though another library has drawn them."""
    wanted = set(map(id, drawn))
    for _, layer in model.walk():
        if own := {name: x for name, x in layer.own_variables().items() if id(x) in wanted}:
            vars(layer)[_CHECKSUMS] = vars(layer).get(_CHECKSUMS, {}) | checksums(own)


def note_as_chosen(model: Any) -> None:
    """From here on, none of its weights counts as random."""
    for _, layer in model.walk():
        if variables := layer.own_variables():
            vars(layer)[_CHECKSUMS] = dict.fromkeys(variables, Checksum(-1))


def chosen_weights(
    model: Any, current: Mapping[str, Checksum], *, rebuild: bool
) -> tuple[dict[str, int], set[str]]:
    """Of the `current` checksums, those that no layer was built with, and which are scaled draws.

    With `rebuild`, also those that come out alike each time from the user's code or arrays.
    """
    names, drawn = [], set()  # A tied weight holds what another layer has drawn.
    for path, layer in model.walk():
        if built := vars(layer).get(_CHECKSUMS):
            again = _built_again(layer) if rebuild else {}
            names += [path + name for name in built if path + name in current]
            drawn |= {first for name, first in built.items() if first != again.get(name)}
    chosen = {name: current[name].values for name in names if current[name] not in drawn}
    signs = {first.signs for first in drawn} - {None}
    return chosen, {name for name in chosen if current[name].signs in signs}


@contextmanager
def fixed_randomness() -> Iterator[None]:
    """Within, the global generators start from one state. Afterwards they are as they were."""
    keys, of_numpy, of_python = random.state(), np.random.get_state(), python_random.getstate()
    try:
        random.load_state([0, 1])
        np.random.seed(_UNUSUAL_SEED)
        python_random.seed(_UNUSUAL_SEED)
        yield
    finally:
        random.load_state(keys)
        np.random.set_state(of_numpy)
        python_random.setstate(of_python)


def _built_again(layer: Any) -> dict[str, Checksum]:
    kind: type = type(layer)
    init = vars(layer).get("init")
    given = callable(init) or np.ndim(init) or "weight" in parameters_of(kind)
    if is_built_in(kind) and not given:
        return {}
    with fixed_randomness(), suppress(Exception):  # Nothing obliges that code to work twice.
        fresh = layer.unbuilt_copy()
        fresh.build_once(layer.input_shapes)
        return checksums(fresh.own_variables())
    return {}


def checksums(variables: Mapping[str, Variable]) -> dict[str, Checksum]:
    return {name: _checksum(variable) for name, variable in variables.items()}


def _checksum(variable: Variable) -> Checksum:
    """Zeros give 0, without being allocated."""
    if variable.data.storage.untouched or not (values := variable.data.read()).any():
        return Checksum(0)
    with np.errstate(all="ignore"):
        values = np.ascontiguousarray(values, np.float32)
    positive = values > 0
    telling = values.size >= _FEWEST_SIGNS and positive.any() and not positive.all()
    return Checksum(zlib.crc32(values.data) + 1, zlib.crc32(positive.data) if telling else None)
