"""Telling which axes of a stored array are those of space. All others hold channels.

An axis has one of these kinds:

    X  an axis of space, beyond doubt      z  depth, as far as the file can be trusted
    C  channels, beyond doubt              c  channels, as far as the file can be trusted
    ?  unknown, or time
"""

from collections.abc import Sequence

from lamella.core.dtypes import Shape
from lamella.core.paths import unreadable

#: The stored axis for each axis of space. None is one of length 1 that the file leaves out.
Spatial = tuple[int | None, ...]

_MOST_COLOURS = 4
# Programs that are not told what a stack is call its planes channels. Few images have more.
_MOST_DOUBTED_CHANNELS = 7


def kinds_of(names: Sequence[str | None]) -> str:
    """From the names that a file gives its axes."""
    known = {"x": "X", "y": "X", "z": "X", "c": "C", "channel": "C", "channels": "C", "t": "?"}
    kinds = "".join(known.get(str(name).lower(), "?") for name in names)
    return kinds if kinds.count("X") >= 2 else "?" * len(kinds)


def spatial_axes(
    shape: Shape, kinds: str, dims: int | None, channels: int | None, origin: str
) -> Spatial:
    """`dims` of them, or as many as are likely. The number of `channels` may settle a doubt."""
    if len(shape) < 2 or not all(shape):
        raise unreadable(origin, f"an array of shape {shape} is no image or volume")
    if "X" not in kinds:
        return _guessed(shape, dims, channels, origin)
    certain = [axis for axis, kind in enumerate(kinds) if kind == "X"]
    if len(certain) > 2:
        flat = [axis for axis in certain if shape[axis] == 1]
        if dims == 3 or (dims is None and not flat):
            return tuple(certain)
        if not flat:
            raise unreadable(origin, "it is a volume, but images of two dimensions are expected")
        return tuple(axis for axis in certain if axis != flat[0])
    for kind, most in (("z", 1), ("?", _MOST_COLOURS), ("c", _MOST_DOUBTED_CHANNELS)):
        found = [axis for axis, n in enumerate(shape) if kinds[axis] == kind and n > 1]
        if found and dims != 2:
            depth = max(reversed(found), key=shape.__getitem__)
            if dims == 3 or shape[depth] > most:
                return (depth, *certain)
    return (None, *certain) if dims == 3 else tuple(certain)


def _guessed(shape: Shape, dims: int | None, channels: int | None, origin: str) -> Spatial:
    long = [axis for axis, n in enumerate(shape) if n > 1]
    if len(long) < 2:
        long = sorted(sorted(range(len(shape)), key=shape.__getitem__)[-2:])
    first, last = shape[long[0]], shape[long[-1]]
    if dims is None:
        dims = 2 if len(long) == 2 or (len(long) == 3 and min(first, last) <= _MOST_COLOURS) else 3
    if len(long) > dims + 1:
        reason = f"its shape {shape} has more than {dims} axes of space and one of channels"
        raise unreadable(origin, reason)
    if len(long) < dims:
        return (None, *long)
    if len(long) == dims:
        return tuple(long)
    if channels in (first, last):
        return tuple(long[1:] if channels == first else long[:-1])
    inner = [shape[axis] for axis in long[1:-1]]
    if min(first, last) > _MOST_COLOURS and (first in inner) != (last in inner):
        return tuple(long[:-1] if first in inner else long[1:])  # Planes are often square.
    return tuple(long[1:] if first <= last else long[:-1])
