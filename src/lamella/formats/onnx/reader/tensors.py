"""An ONNX value as a view of a Symbol.

Both are made of *parts*, the factors of their sizes. An axis of either is a group of parts, slowest
first, and an axis of size 1 is an empty group. Transposes and reshapes only regroup the parts on
the ONNX side, so they cost nothing, and a net that ONNX has channels last is channels first here.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats.onnx.reader.sizes import ONE, Size, fixed, product
from lamella.formats.refusals import needs_fixed_lengths


@dataclass(frozen=True, eq=False)
class Part:
    size: Size
    is_batch: bool = False


Group = tuple[Part, ...]
Groups = tuple[Group, ...]
MIXES_SAMPLES = (
    "it works across the batch axis, and a Lamella model treats each sample by itself; if the "
    "batch is not axis 0 of the file's inputs, tell lm.load with batch_axis="
)


@dataclass(frozen=True)
class Tensor:
    symbol: nn.Symbol
    #: The axes of one sample of the Symbol.
    layout: Groups
    #: The axes as ONNX sees them, one of which holds the batch. A batch of 1 is in none.
    axes: Groups
    #: Whether ONNX has it as integers or booleans.
    is_integer: bool = False

    @property
    def rank(self) -> int:
        return len(self.axes)

    @property
    def sizes(self) -> list[Size]:
        return [size_of(group) for group in self.axes]

    @property
    def shape(self) -> tuple[int | None, ...]:
        return tuple(map(fixed, self.sizes))

    def viewed(self, axes: Iterable[Group]) -> "Tensor":
        return replace(self, axes=tuple(axes))

    def with_axis(self, axis: int, group: Group) -> "Tensor":
        return self.viewed((*self.axes[:axis], group, *self.axes[axis + 1 :]))

    def transposed(self, order: Iterable[int]) -> "Tensor":
        return self.viewed(self.axes[axis] for axis in order)

    def of_rank(self, rank: int) -> "Tensor":
        return self.viewed(((),) * (rank - self.rank) + self.axes)

    def sample_axis(self, axis: int) -> Group:
        """An axis along which a layer is to work."""
        if has_batch(self.axes[axis]):
            raise FormatError(MIXES_SAMPLES)
        return self.axes[axis]

    def with_part_split(self, part: Part, pieces: Group) -> "Tensor":
        def swapped(groups: Groups) -> Groups:
            return tuple(parts_of(pieces if p is part else (p,) for p in group) for group in groups)

        return replace(self, layout=swapped(self.layout), axes=swapped(self.axes))


def group_of(size: Size) -> Group:
    return () if size == ONE else (Part(size),)


def size_of(group: Group) -> Size:
    return group[0].size if len(group) == 1 else product(part.size for part in group)


def parts_of(groups: Iterable[Group]) -> Group:
    return tuple(part for group in groups for part in group)


def has_batch(group: Group) -> bool:
    return any(part.is_batch for part in group)


def without_batch(group: Group) -> Group:
    return tuple(part for part in group if not part.is_batch)


def regrouped(x: Tensor, sizes: Sequence[Size]) -> Tensor | None:
    """x reshaped, if that takes nothing but splitting its parts."""
    waiting, axes = list(parts_of(x.axes))[::-1], []
    for size in sizes:
        group: Group = ()
        while (found := size_of(group)) != size:
            if not waiting or any(want % have for want, have in zip(size, found, strict=True)):
                return None
            part = waiting.pop()
            needed = tuple(want // have for want, have in zip(size, found, strict=True))
            if any(have > want for have, want in zip(part.size, needed, strict=True)):
                if part.is_batch or any(n % m for n, m in zip(part.size, needed, strict=True)):
                    return None
                rest = Part(tuple(n // m for n, m in zip(part.size, needed, strict=True)))
                x = x.with_part_split(part, (part := Part(needed), rest))
                waiting.append(rest)
            group += (part,)
        axes.append(group)
    return None if waiting else x.viewed(axes)


def exposing(x: Tensor, axes: Sequence[int]) -> tuple[Groups, list[int]]:
    """A layout close to that of x, in which these axes are axes of their own, and their places.

    A place counts the batch as axis 0, as layers do.
    """
    wanted = [x.sample_axis(axis) for axis in axes]
    layout: list[Group] = []
    for group in x.layout:
        pieces: list[Group] = []
        rest: Group = ()
        for part in group:
            if (found := next((item for item in wanted if part in item), None)) is None:
                rest += (part,)
            elif part is found[0]:
                pieces, rest = [*pieces, *([rest] if rest else []), found], ()
        layout += [*pieces, *([rest] if rest or not group else [])]
    spare = [place for place, group in enumerate(layout, 1) if not group]
    places = []
    for axis, group in zip(axes, wanted, strict=True):
        if group:
            places.append(layout.index(group) + 1)
        elif spare:
            places.append(spare.pop(spare.index(axis) if axis in spare else 0))
        else:
            layout.append(())
            places.append(len(layout))
    return tuple(layout), places


def moves(old: Groups, new: Groups) -> list[nn.Layer]:
    """The layers that turn one layout into another."""
    layers: list[nn.Layer] = []
    target = parts_of(new)
    if parts_of(old) != target:
        if not all(_is_run(group, target) for group in old):
            parts = tuple((part,) for part in parts_of(old))
            layers.append(_reshape(old, parts))
            old = parts
        full = sorted((n for n, g in enumerate(old) if g), key=lambda n: target.index(old[n][0]))
        spare = [n for n, group in enumerate(old) if not group]
        for position, group in enumerate(new):
            if spare and not group:
                full.insert(position, spare.pop(0))
        layers.append(nn.Permute([n + 1 for n in full + spare]))
        old = tuple(old[n] for n in full + spare)
    if [*map(size_of, old)] != [*map(size_of, new)]:
        layers.append(_reshape(old, new))
    return layers


def _is_run(group: Group, parts: Group) -> bool:
    return not group or parts[parts.index(group[0]) :][: len(group)] == group


def _reshape(old: Groups, new: Groups) -> nn.Layer:
    shape = [fixed(size_of(group)) or -1 for group in new]
    if shape.count(-1) > 1 and tuple(filter(None, old)) == new:
        return nn.Reduce("sum", [place for place, group in enumerate(old, 1) if not group])
    if shape.count(-1) > 1:
        raise needs_fixed_lengths("it needs a reshape with several free lengths")
    return nn.Flatten() if len(shape) == 1 and shape != [-1] else nn.Reshape(shape)
