"""The inputs of a file as those of a model."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.composing import given_shapes
from lamella.formats.onnx.reader.arrays import INTEGERS, dtype_of
from lamella.formats.onnx.reader.sizes import FREE_BATCH, ONE, Size, constant_size, fixed
from lamella.formats.onnx.reader.tensors import Group, Part, Tensor, group_of
from lamella.formats.refusals import needs_fixed_lengths
from lamella.nn.interface import SEQUENCE, SampleShape


@dataclass(frozen=True)
class DeclaredInput:
    """What a file says of an input."""

    #: Each axis as its size, or as the name of a free length.
    sample: list[Hashable]
    batch: Group
    batch_axis: int | None
    code: int

    @property
    def free_lengths(self) -> list[Hashable]:
        return [extent for extent in self.sample if not isinstance(extent, int)]

    def tensor(self, lengths: Iterable[Size], channels_last: bool, recurrent: bool) -> Tensor:
        """`lengths` has the trial values of its free lengths."""
        free = iter(lengths)
        sizes = [constant_size(n) if isinstance(n, int) else next(free) for n in self.sample]
        groups = [group_of(size) for size in sizes]
        layout, shape = tuple(groups), [fixed(size) for size in sizes]
        if shape in ([], [None]):  # A model's input has features, so these get one.
            layout, shape = ((), *layout), [1, *shape]
        elif shape[0] is None and shape[-1] is None:
            raise needs_fixed_lengths(f"an input has no fixed number of channels in {shape}")
        elif channels_last := channels_last or shape[0] is None:
            layout = (layout[-1], *layout[:-1])
        kind = SEQUENCE if recurrent and len(shape) == 2 else None
        symbol = nn.Input(shape, kind=kind, channels_last=channels_last)
        if self.batch_axis is not None:
            groups.insert(self.batch_axis, self.batch)
        return Tensor(symbol, layout, tuple(groups), self.code in INTEGERS)


Inputs = dict[str, DeclaredInput]


def declared(items: Sequence[Any], shapes: Any, batch_axis: int | None) -> Inputs:
    """`shapes` are the user's sample shapes, which take the place of the file's."""
    if not items:
        raise FormatError("it has no input")
    given = given_shapes(shapes, [item.name for item in items])
    samples = [_extents(item, given.get(item.name), batch_axis) for item in items]
    batches = {1 if batch_axis is None else extents.pop(batch_axis) for extents in samples}
    if len(counts := sorted(n for n in batches if isinstance(n, int))) > 1:
        raise FormatError(
            f"its inputs have different batch sizes, {counts}; if they have no batch axis, "
            "give lm.load batch_axis=None"
        )
    size = constant_size(counts[0]) if counts else FREE_BATCH
    part = () if size == ONE else (Part(size, is_batch=True),)
    return {
        item.name: DeclaredInput(sample, part, batch_axis, item.type.tensor_type.elem_type)
        for item, sample in zip(items, samples, strict=True)
    }


def _extents(item: Any, wanted: SampleShape | None, batch_axis: int | None) -> list[Any]:
    """Each axis as its size, or as a key that is the same for free lengths of the same name."""
    what, described = f"the input {item.name!r}", item.type.tensor_type
    if not item.type.HasField("tensor_type"):
        raise FormatError(f"{what} is not a tensor")
    dtype_of(described.elem_type)
    extents = [
        dim.dim_value if dim.dim_value > 0 else dim.dim_param or (item.name, axis)
        for axis, dim in enumerate(described.shape.dim)
    ]
    if any(dim.HasField("dim_value") and not dim.dim_value for dim in described.shape.dim):
        raise FormatError(f"{what} is empty")
    if wanted is not None:
        sample: list[Any] = [n or (item.name, axis) for axis, n in enumerate(wanted)]
        if batch_axis is not None:
            sample.insert(batch_axis, extents[batch_axis] if batch_axis < len(extents) else "")
        pairs = zip(extents, sample, strict=False)
        clash = any(isinstance(old, int) and old != new for old, new in pairs)
        if extents and (clash or len(extents) != len(sample)):
            raise FormatError(f"input_shape={wanted} does not fit {what}, which has {extents}")
        extents = sample
    elif not described.HasField("shape"):
        raise FormatError(f"{what} has no shape; give lm.load an input_shape=")
    limits.check_shape(what, [n if isinstance(n, int) else None for n in extents])
    if batch_axis is not None and batch_axis >= len(extents):
        raise FormatError(f"{what} has no axis {batch_axis} for the batch; use batch_axis=None")
    return extents


def has_channels_last(x: Tensor, channels: Collection[Group]) -> bool:
    """Whether the first weights that this input meets take its last axis as their channels."""
    return len(x.layout) > 1 and x.layout[-1] in channels and x.layout[0] not in channels
