"""Data for losses that need no targets, which is given targets with no columns."""

from collections.abc import Container, Mapping
from typing import Any

import numpy as np

from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.data import Dataset
from lamella.data.fields import keyed
from lamella.nn.interface import target_scales
from lamella.train.objective import no_targets
from lamella.train.step.stepper import Stepper


def completed(stepper: Stepper, x: Any, y: Any) -> Any:
    """`y` as a user gave it beside the arrays `x`, with targets for every output."""
    if y is None and not may_be_left_out(stepper):
        raise ArgumentTypeError(
            "the targets are missing: give x and y, or a data set; "
            "only a loss that takes the outputs alone needs none"
        )
    if isinstance(y, list | tuple) and 1 < len(stepper.objectives) == len(y):
        y = dict(zip(stepper.model.graph.output_names, y, strict=True))
    if y is not None and not isinstance(y, Mapping):
        return y
    given = {name: values for (_, name), values in keyed("y", y).items()}
    given |= {name: no_targets(_count(stepper, x)) for name in _left_out(stepper, given)}
    return given.get(None, given)


def completed_data(stepper: Stepper, data: Dataset) -> Dataset:
    given = [name for role, name in data.fields if role == "y"]
    if not given and not may_be_left_out(stepper):
        raise ArgumentError("the data has no labels; name them with `label`")
    absent = [] if None in given else _left_out(stepper, given)
    added = {("y", name): no_targets(len(data)) for name in absent}
    return data.with_fields(data.fields | added) if added else data


def may_be_left_out(stepper: Stepper) -> bool:
    return not any(objective.needs_targets for objective in stepper.objectives)


def _left_out(stepper: Stepper, given: Container[str | None]) -> list[str | None]:
    """The outputs that lack targets and can do without. An only output goes by None."""
    model = stepper.model
    if not model.built:
        return [] if given else [None]
    names, found = model.graph.output_names, []
    for name, objective, scale in zip(names, stepper.objectives, target_scales(model), strict=True):
        if name in given or objective.needs_targets:
            continue
        if scale is not None:
            raise ArgumentError(
                f"the output {name!r} ends in a TargetScale, and so needs targets; "
                "give them, or leave that layer out"
            )
        found.append(name if given or len(names) > 1 else None)
    return found


def _count(stepper: Stepper, x: Any) -> int:
    """Of the samples. What is wrong with the inputs is left to their own checks."""
    several = stepper.model.built and len(stepper.model.graph.inputs) > 1
    if isinstance(x, Mapping) or (several and isinstance(x, list | tuple)):
        x = next(iter(x.values() if isinstance(x, Mapping) else x), ())
    return len(x) if isinstance(x, list | tuple) or np.shape(x) else 0
