"""A checkpoint's file: a model file that also holds the state of its run.

The state is JSON in the tensor ".run", with each array replaced by the name of a further tensor.
So the model file's checksum covers it, and `lm.load` opens a checkpoint like any model.
"""

import json
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentTypeError, FormatError, StateError
from lamella.core.paths import file_errors
from lamella.formats import native
from lamella.nn import Model
from lamella.train.history import Record

VERSION = 2
# No name in a model's `state()` starts with a dot.
_RUN = ".run"
_TENSOR = ".tensor"


@dataclass
class Checkpoint:
    """All that decides how a run goes on. Nothing in it depends on threads or processes."""

    version: int
    #: That with which the run began, whose defaults it keeps.
    first_version: int
    #: What must be the same for the run to resume. `identity` makes and compares these three.
    settings: dict[str, Any]
    start: dict[str, Any]
    probes: dict[str, Any]
    weights: dict[str, Buffer]
    #: The recurrent state of stateful layers. The names of these fields are keys in the file.
    carried: dict[str, Any]
    optimizer: dict[str, Buffer]
    random: list[int]
    #: One record for each finished epoch.
    history: list[Record]
    #: Of the next epoch: how many updates are done, the seed of its order, and its running sums.
    step: int
    order: int
    sums: dict[str, Any]
    #: The data's `mixing()` where the run began, which a node with other memory must keep to.
    mixing: list[Any]
    stopped: str | None
    callbacks: dict[str, Any]
    #: The updates of the finished epochs, for an iterable, whose epochs may differ in length.
    earlier_updates: int | None = None
    #: The `random_state()` of the training data, and of any validation data.
    data_random: list[Any] | None = None


def check_can_hold(model: Model) -> None:
    native.checked_description(model)


def encode(checkpoint: Checkpoint, model: Model) -> bytes:
    """The model must hold the checkpoint's weights."""
    from lamella.formats.native import container

    graph, tensors = native.checked_description(model)
    # Most weights are there already. A tied one has several names, of which the model keeps one.
    names = {id(values): name for name, values in checkpoint.weights.items() if name in tensors}

    def refer(values: Buffer) -> dict[str, str]:
        name = names.setdefault(id(values), f"{_RUN}.{len(tensors)}")
        tensors.setdefault(name, values)
        return {_TENSOR: name}

    text = json.dumps(vars(checkpoint), default=refer)
    return container.pack(graph, tensors | {_RUN: np.frombuffer(text.encode(), np.uint8)})


def read(path: Path) -> Checkpoint | None:
    """None for a plain model. A FormatError if it is damaged, a StateError if it is too new."""
    from lamella.formats.native import container

    with file_errors("read", path), path.open("rb") as stream:
        _, tensors = container.unpack(stream)
    if _RUN not in tensors:
        return None
    try:
        fields = json.loads(
            tensors[_RUN].tobytes(),
            object_hook=lambda item: tensors[item[_TENSOR]].copy() if _TENSOR in item else item,
        )
        if (version := fields["version"]) > VERSION:
            raise StateError(
                f"the checkpoint {path} has version {version}, and this release reads up to "
                f"version {VERSION}; a newer Lamella is needed to resume"
            )
        if version == 1:  # `migration` fills these in, once the run to compare with is known.
            del fields["optimizer_settings"]
            fields |= {"first_version": 1, "start": {}, "probes": {}}
        return Checkpoint(**fields)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise FormatError("the state of its run is incomplete") from None


def weights_in(path: Path) -> dict[str, Buffer]:
    """The tensors of a model file, and none if it is missing or damaged."""
    from lamella.formats.native import container

    with suppress(OSError, FormatError), path.open("rb") as stream:
        return dict(container.unpack(stream)[1])
    return {}


def same_weights(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    """A model file has a tied weight under just one of its names."""
    shared = first.keys() & second.keys()
    return bool(shared) and all(np.array_equal(first[name], second[name]) for name in shared)


def plain_copy(value: Any, owner: str, *, arrays: bool = True) -> Any:
    """A deep copy, in the form that a file would give back."""
    if isinstance(value, np.generic) or (isinstance(value, np.ndarray) and not arrays):
        value = value.tolist()
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, np.ndarray) and value.dtype.kind in "biuf" and value.itemsize <= 8:
        return np.array(value, value.dtype.newbyteorder("="))
    if isinstance(value, list | tuple):
        return [plain_copy(item, owner, arrays=arrays) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: plain_copy(item, owner, arrays=arrays) for key, item in value.items()}
    raise ArgumentTypeError(
        f"a checkpoint cannot hold {value!r:.60} of {owner}; it takes numbers, text, arrays, "
        "lists, and dicts whose keys are text"
    )
