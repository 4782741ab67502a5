"""Which values of a file are doubles: those with an offset that float32 cannot carry."""

from lamella import nn
from lamella.formats.exporting import FlatModel, has_large_offset
from lamella.nn.interface import Transform

#: Their nodes take any type.
_MOVING = (
    *(nn.Identity, nn.CheckLength, nn.Concat, nn.Crop, nn.Slice),
    *(nn.Flatten, nn.Reshape, nn.Permute, nn.FeedForwardToCnn),
)


def is_transform(call: nn.Symbol) -> bool:
    return isinstance(call.layer, Transform | nn.TargetScale)


def in_float64(flat: FlatModel) -> set[nn.Symbol]:
    """The way from an input to a transform with a large offset, and a TargetScale with one."""
    raw: set[nn.Symbol] = set(flat.inputs)
    for call in flat.calls:
        if not call.layer.parameters() and not raw.isdisjoint(call.parents):
            raw.add(call)
    found: set[nn.Symbol] = set()
    for call in reversed(flat.calls):
        large = has_large_offset(call.layer)
        takes_doubles = is_transform(call) or isinstance(call.layer, _MOVING)
        if (large or call in found) and not takes_doubles:
            flat.refuse(
                call,
                "it would round values with a large offset to float32; put their transform first",
            )
        if large and isinstance(call.layer, nn.TargetScale):
            found.add(call)
        elif large or call in found:
            found.update(raw.intersection(call.parents))
    return found
