"""A checkpoint's file: a model file that also holds the state of its run.

The state is JSON in the tensor ".run", with each array replaced by the name of a further tensor.
So the model file's checksum covers it, and `lm.load` opens a checkpoint like any model.
"""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentTypeError, FormatError, StateError
from lamella.core.paths import file_errors
from lamella.nn import Model
from lamella.train.history import Record

VERSION = 1
# No name in a model's `state()` starts with a dot.
_RUN = ".run"
_TENSOR = ".tensor"


@dataclass
class Checkpoint:
    """All that decides how a run goes on. Nothing in it depends on threads or processes."""

    #: What must be the same for the run to resume, as text by its description.
    settings: dict[str, str]
    weights: dict[str, Buffer]
    carried: dict[str, Any]
    optimizer: dict[str, Buffer]
    #: Its repr at this point, as a callback may have changed the rate.
    optimizer_settings: str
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


def encode(checkpoint: Checkpoint, model: Model) -> bytes:
    """The model must hold the checkpoint's weights."""
    from lamella.formats.native import container, describe

    graph, tensors = describe.describe(model)
    # Most weights are there already. A tied one has several names, of which the model keeps one.
    names = {id(values): name for name, values in checkpoint.weights.items() if name in tensors}

    def refer(values: Buffer) -> dict[str, str]:
        name = names.setdefault(id(values), f"{_RUN}.{len(tensors)}")
        tensors.setdefault(name, values)
        return {_TENSOR: name}

    text = json.dumps({"version": VERSION, **vars(checkpoint)}, default=refer)
    return container.pack(graph, tensors | {_RUN: np.frombuffer(text.encode(), np.uint8)})


def read(path: Path) -> Checkpoint:
    """Raises a FormatError if it is damaged, and a StateError if it is from a later release."""
    from lamella.formats.native import container

    with file_errors("read", path), path.open("rb") as stream:
        _, tensors = container.unpack(stream)
    try:
        fields = json.loads(
            tensors[_RUN].tobytes(),
            object_hook=lambda item: tensors[item[_TENSOR]].copy() if _TENSOR in item else item,
        )
        if (version := fields.pop("version")) > VERSION:
            raise StateError(
                f"the checkpoint {path} has version {version}, and this release reads up to "
                f"version {VERSION}; a newer Lamella is needed to resume"
            )
        return Checkpoint(**fields)
    except (KeyError, TypeError, ValueError, AttributeError):
        raise FormatError("it holds a model, but no run") from None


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
