"""A file's parallel strategies as Lamella's."""

import math
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ArgumentError
from lamella.formats.lbann.description import metadata_of
from lamella.parallel import world
from lamella.parallel.layout import Parallel

_SPACE = ("depth", "height", "width")
_AXES = ("sample", *_SPACE, "channel", "filter")


def parallel(model: nn.Model, ranks: int | None = None) -> Parallel:
    """The layout that the model's file asks for, on the job's ranks or on `ranks`."""
    kept, graph = metadata_of(model), model.graph
    size = checks.integer("ranks", world.size() if ranks is None else ranks, 1)
    calls = {graph.name_of(call): call for call in graph.calls}
    placements = {name: kept["layers"].get(name, {}) for name in calls}
    tags = {name: _grid_tag(placement, size) for name, placement in placements.items()}
    count = max(tags.values(), default=0)
    splits = {
        name: _split(name, call, placements[name], size // count if tags[name] else size)
        for name, call in calls.items()
        # The others are split as their parents are, which saves moving their values.
        if isinstance(call.layer, nn.Conv | nn.ConvTranspose | nn.Dense)
        or "parallel_strategy" in placements[name]
    }
    # The data is read as the first layer wants it.
    spatial = next((item.spatial for item in splits.values()), ())
    uniform = all(vars(item) == vars(Parallel(spatial=spatial)) for item in splits.values())
    groups = {
        _norm_group(
            placements[name], math.prod(splits[name].spatial if name in splits else spatial)
        )
        for name, call in calls.items()
        if isinstance(call.layer, nn.BatchNorm)
    }
    if len(groups) > 1:
        raise ArgumentError(
            "its batch norms differ in statistics_group_size, and a layout has one norm_group; "
            "make the lm.Parallel yourself"
        )
    return Parallel(
        spatial=spatial,
        layers=None if uniform else splits,
        branches=[[name for name in tags if tags[name] == tag] for tag in range(1, count + 1)],
        norm_group=next(iter(groups), None),
        shard=any(item.get("sharded") for item in kept["weights"].values()),
    )


def _grid_tag(placement: dict[str, Any], ranks: int) -> int:
    tag = placement.get("parallel_strategy", {}).get("grid_tag", placement.get("grid_tag", {}))
    number = tag.get("value", 0) if isinstance(tag, dict) else tag
    return checks.integer(f"on {ranks} ranks, a grid_tag", number, 0, ranks)


def _split(name: str, call: nn.Symbol, placement: dict[str, Any], ranks: int) -> Parallel:
    fields = dict(placement.get("parallel_strategy", {}))
    fields.pop("grid_tag", None)
    groups = {axis: fields.pop(f"{axis}_groups", 1) or 1 for axis in _AXES}
    usual = {f"{axis}_splits": count for axis, count in groups.items()}
    if unknown := [key for key, value in fields.items() if value and value != usual.get(key)]:
        raise ArgumentError(
            f"layer {name!r} has {', '.join(unknown)} in its parallel_strategy, which a layout "
            "cannot express; make the lm.Parallel yourself"
        )
    if placement.get("data_layout") == "model_parallel" and isinstance(call.layer, nn.Dense):
        return Parallel(filter=ranks)
    spatial = [groups[axis] for axis in _SPACE[max(4 - len(call.parents[0].shape), 0) :]]
    while spatial[-1:] == [1]:
        spatial.pop()
    return Parallel(None, spatial, groups["channel"], filter=groups["filter"])


def _norm_group(placement: dict[str, Any], ranks_per_sample: int) -> int | None:
    """LBANN counts all the ranks that pool their statistics, and we count those along `sample`."""
    size = placement.get("statistics_group_size", 0)
    return None if size < 0 else max(size // ranks_per_sample, 1)
