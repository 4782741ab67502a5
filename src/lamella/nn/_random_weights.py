"""Telling weights that were drawn at random from those that were loaded, assigned or trained."""

import random as python_random
import zlib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core import random
from lamella.nn._calling import is_built_in, parameters_of

_CHECKSUMS = "_checksums_as_built"
_UNUSUAL_SEED = 0x9E3779B9


def note_as_built(layer: Any) -> None:
    """Notes what its own Variables hold, in a way that survives `clone` and `astype`."""
    if variables := layer._own_variables():
        vars(layer)[_CHECKSUMS] = checksums(variables)


def note_as_chosen(model: Any) -> None:
    """From here on, none of its weights counts as random."""
    for _, layer in model.walk():
        if variables := layer._own_variables():
            vars(layer)[_CHECKSUMS] = dict.fromkeys(variables, -1)


def chosen_weights(model: Any, current: Mapping[str, int], *, rebuild: bool) -> dict[str, int]:
    """Of the `current` checksums, those of Variables that no longer are as they were built.

    With `rebuild`, also of those that come out alike each time from the user's code or arrays.
    """
    chosen = {}
    for path, layer in model.walk():
        if built := vars(layer).get(_CHECKSUMS):
            again = _built_again(layer) if rebuild else {}
            for name, first in built.items():
                checksum = current.get(path + name)
                if checksum is not None and (checksum != first or checksum == again.get(name)):
                    chosen[path + name] = checksum
    return chosen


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


def _built_again(layer: Any) -> dict[str, int]:
    kind, init = type(layer), vars(layer).get("init")
    given = callable(init) or np.ndim(init) or "weight" in parameters_of(kind)
    if is_built_in(kind) and not given:
        return {}
    with fixed_randomness(), suppress(Exception):  # Nothing obliges that code to work twice.
        twin = layer._new_twin()
        twin._build_once(layer.input_shapes)
        return checksums(twin._own_variables())
    return {}


def checksums(variables: Mapping[str, Variable]) -> dict[str, int]:
    return {name: _checksum(variable) for name, variable in variables.items()}


def _checksum(variable: Variable) -> int:
    """Zeros give 0, without being allocated."""
    if variable.data.storage.untouched or not (values := variable.data.read()).any():
        return 0
    with np.errstate(all="ignore"):
        return zlib.crc32(np.ascontiguousarray(values, np.float32).data) + 1
