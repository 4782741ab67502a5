"""Telling PyTorch's data sets and loaders, and their like, from arrays, and taking items apart.

Nothing here imports PyTorch. A *loader* is any of them, an *item* is what it gives at a time, and
a *record* holds the arrays of one sample or one batch by what they are for.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any

import numpy as np

from lamella.core import frames
from lamella.core.dtypes import Buffer, as_numbers
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError

Pattern = tuple[int | None, ...]
#: By role ("x", "y", "weights" or "mask") and, where a model has several, by input or output.
Record = dict[tuple[str, str | None], Buffer]

#: What the keys of a dict are taken for, unless they name the model's own inputs and outputs.
_KEYS = {
    "x": ("image", "images", "img", "x", "input", "inputs", "features", "data"),
    "y": ("label", "labels", "y", "target", "targets", "seg", "segmentation"),
    "weights": ("weight", "weights", "sample_weight"),
    "mask": ("mask", "masks"),
}
_ARRAY_PROTOCOLS = ("__array__", "__array_interface__", "__dlpack__")


@dataclass(frozen=True)
class Slots:
    """What a model takes. Of one that is not built, only one input and one output are assumed."""

    #: By input: the shape of a sample, and then any others that the model accepts for it.
    inputs: Mapping[str, Sequence[Pattern]] = field(default_factory=dict)
    outputs: Sequence[str] = ()
    #: Whether an item must have targets. If it is None, only the inputs are looked at.
    needs_targets: bool | None = True

    def patterns(self, name: str | None) -> Sequence[Pattern]:
        return self.inputs[name] if name is not None else next(iter(self.inputs.values()), ())


def is_array(value: Any) -> bool:
    if any(hasattr(value, name) for name in _ARRAY_PROTOCOLS):
        return True
    return hasattr(value, "shape") and hasattr(value, "dtype")


def is_loader(given: Any, slots: Slots) -> bool:
    """A list is one only if it cannot be an array, or the arrays of several inputs."""
    if isinstance(given, list | tuple):
        return bool(given) and _is_item(given[0], slots) and _is_item(given[-1], slots)
    plain = (str, bytes, bytearray, memoryview, range, type, PathLike, Mapping)
    if isinstance(given, plain) or is_array(given) or frames.is_frame(given):
        return False
    return isinstance(given, Iterable) or hasattr(given, "__getitem__")


def are_arguments(given: Any, slots: Slots) -> bool:
    """Whether it is (x, y, weights, mask) or the start of that, and not a list of a few items."""
    if not isinstance(given, list | tuple) or not 1 <= len(given) <= len(_KEYS):
        return False
    x = given[0]
    if isinstance(x, Mapping):
        return x.keys() == slots.inputs.keys() or not all(isinstance(y, Mapping) for y in given)
    if not isinstance(x, list | tuple):
        return not _has_parts(x)
    if not all(isinstance(y, list | tuple) and len(y) == len(x) > 0 for y in given):
        return True
    if isinstance(x[0], list | tuple):  # Several inputs of an item, or nested numbers.
        return not (x[0] and is_array(x[0][0]))
    if not all(is_array(y[0]) or isinstance(y[0], Mapping) for y in given):
        return True
    if len(slots.inputs) > 1 or not all(map(is_array, x)):
        return len(x) == len(slots.inputs)
    samples = all(any(_fits(np.shape(part), p) for p in slots.patterns(None)) for part in x)
    return samples and isinstance(x, list)


def derives_from(given: Any, name: str) -> bool:
    """Whether it is of this class of `torch.utils.data`."""
    bases = type(given).__mro__
    return any(x.__name__ == name and x.__module__.startswith("torch.utils.data") for x in bases)


def is_indexed(loader: Any) -> bool:
    if derives_from(loader, "IterableDataset") or not hasattr(loader, "__getitem__"):
        return False
    if not hasattr(loader, "__len__") and not isinstance(loader, Iterable):
        raise ArgumentTypeError(
            f"a data set with __getitem__ needs __len__ too, which {type(loader).__name__} lacks"
        )
    return hasattr(loader, "__len__")


def items_of(loader: Any) -> Iterator[Any]:
    """One pass. A `__getitem__` need not raise an IndexError at the end."""
    if is_indexed(loader):
        return (loader[row] for row in range(len(loader)))
    return (item for item in loader)  # Asked for an iterator again, a loader's own may rewind.


def records(item: Any, slots: Slots) -> list[Record]:
    """One, or one for each crop of an item that is a list of them. The arrays are copies."""
    return [_record(crop, slots) for crop in crops(item, slots)]


def gives_batches(loader: Any, first: Record, slots: Slots) -> bool:
    """Whether its items are batches or single samples, judging by the first."""
    if getattr(loader, "batch_sampler", None) is not None:
        return True
    (_, name), x = next(iter(first.items()))
    patterns = slots.patterns(name)
    for pattern, batched in itertools.product(patterns, (False, True)):
        if x.ndim >= batched and _fits(x.shape[batched:], pattern):
            return batched
    if len({values.shape[:1] for values in first.values()}) > 1 or not x.ndim:
        return False
    if isinstance(loader, list | tuple) and not patterns:
        return len(x) > 1 and x.ndim > 1 and len(first) > 1
    # The model will say what is wrong with a shape that it does not take.
    return not is_indexed(loader) or bool(patterns and x.ndim > len(patterns[0]))


def shapes_of(record: Record) -> dict[Any, tuple[int, ...]]:
    return {key: values.shape for key, values in record.items()}


def joined(parts: Sequence[Record], *, batched: bool) -> Record:
    """One batch, of samples or of batches."""
    first = parts[0]
    for part in parts:
        if part.keys() != first.keys():
            raise ArgumentError(f"one item holds {_titles(first)}, and another {_titles(part)}")
    if batched and len(parts) == 1:
        return first
    whole = {}
    for key in first:
        if len(shapes := {part[key].shape[batched:] for part in parts}) > 1:
            one, other, *_ = sorted(shapes)
            raise ShapeError(
                f"samples whose {key[0]} has the shapes {one} and {other} cannot be in one batch; "
                "crop or pad them to one size, or train with batch_size=1 and accumulate"
            )
        arrays = [part[key] for part in parts]
        whole[key] = np.concatenate(arrays) if batched else np.array(arrays)
    return whole


def _titles(record: Record) -> list[str]:
    return [name or role for role, name in record]


def _fits(shape: tuple[int, ...], pattern: Pattern) -> bool:
    pairs = zip(shape, pattern, strict=False)
    return len(shape) == len(pattern) and all(wanted in (None, n) for n, wanted in pairs)


def _is_item(value: Any, slots: Slots) -> bool:
    """Whether an element of a list is a loader's item, and not a row of an array."""
    patterns = slots.patterns(None)
    if is_array(value):  # A batch of inputs alone has one axis too many to be a row.
        shape = np.shape(value)
        is_row = len(slots.inputs) != 1 or any(_fits(shape, x) for x in patterns)
        return not is_row and _fits(shape[1:], patterns[0])
    if not isinstance(value, list | tuple):
        return isinstance(value, Mapping) or _has_parts(value)
    if _is_flat(value):
        return False
    if slots.needs_targets or not is_array(value[0]):
        return bool(slots.needs_targets) or _is_item(value[0], slots)
    if len({np.shape(part) if is_array(part) else None for part in value}) > 1:
        return True
    stacked = (len(value), *np.shape(value[0]))
    return bool(patterns) and len(stacked) > 1 and not any(_fits(stacked, x) for x in patterns)


def _is_flat(value: Any) -> bool:
    return isinstance(value, list | tuple) and all(map(np.isscalar, value))


def _has_parts(value: Any) -> bool:
    """As Lamella's own batches have."""
    return hasattr(value, "x") and hasattr(value, "y") and not isinstance(value, Mapping)


def crops(item: Any, slots: Slots) -> Sequence[Any]:
    """The item itself, or those that it is a list of."""
    if not isinstance(item, list | tuple) or not item:
        return [item]
    if all(isinstance(x, Mapping) and x.keys() == item[0].keys() for x in item):
        return item
    if len(slots.inputs) > 1 or len(slots.outputs) > 1:
        return [item]
    lists = all(isinstance(x, list | tuple) and x and is_array(x[0]) and x[0].shape for x in item)
    if not lists or len(set(map(len, item))) > 1:
        return [item]
    # A data set gives [(x, y), (x, y)] or ([x, x], [y, y]). Collating makes lists of both.
    kinds = [{(np.shape(part), str(getattr(part, "dtype", ""))) for part in x} for x in item]
    by_role = all(len(x) == 1 for x in kinds) and (
        isinstance(item, tuple) or any(x != kinds[0] for x in kinds)
    )
    return list(zip(*item, strict=True)) if by_role else item


def _record(item: Any, slots: Slots) -> Record:
    if isinstance(item, Mapping):
        parts = _by_key(item, slots)
    elif _has_parts(item):
        parts = {role: getattr(item, role, None) for role in _KEYS}
    elif isinstance(item, list | tuple) and item and not _is_row(item, slots):
        parts = _by_position(item, slots)
    else:
        parts = {"x": item}
    if slots.needs_targets and parts.get("y") is None:
        found = f"has the keys {list(item)}" if isinstance(item, Mapping) else "holds only inputs"
        raise ArgumentError(
            f"the data has no labels: an item {found}; give (x, y), or a dict with the keys "
            '"image" and "label" or with the names of the model\'s inputs and outputs'
        )
    record = {}
    for role in _KEYS if slots.needs_targets is not None else ("x", "mask"):
        names = list(slots.outputs if role == "y" else () if role == "weights" else slots.inputs)
        for name, value in _by_name(role, names, parts.get(role)).items():
            record[role, name] = array_of(value, f"the {name or role} of an item")
    if not any(role == "x" for role, _ in record):
        raise ArgumentError("an item holds no inputs")
    return record


def _is_row(item: Sequence[Any], slots: Slots) -> bool:
    """Whether it is the plain numbers of one input, and not (x, y)."""
    taken = not slots.inputs or any(_fits((len(item),), x) for x in slots.patterns(None))
    return _is_flat(item) and (len(item) != 2 or (taken and not slots.needs_targets))


def _by_position(item: Sequence[Any], slots: Slots) -> dict[str, Any]:
    """(x, y, weights, mask), with several inputs or outputs nested or one after the other."""
    rest, parts = list(item), {}
    for role, count in (("x", len(slots.inputs)), ("y", len(slots.outputs))):
        if count > 1 and rest and not isinstance(rest[0], list | tuple | Mapping):
            parts[role], rest = rest[:count], rest[count:]
        elif rest:
            parts[role] = rest.pop(0)
    rest = [part for part in rest if not _is_description(part)]
    kind = getattr(rest[0], "dtype", type(rest[0])) if rest else None
    if len(rest) == 1 and "bool" in str(kind) and np.ndim(rest[0]):
        rest.insert(0, None)
    # Many a data set also gives each sample's number, which must not become its weight.
    if slots.needs_targets is not None and ("int" in str(kind) or len(rest) > 2):
        raise ArgumentError(
            f"an item has {len(item)} parts, and after x and y can come only weights, as floats, "
            "and a mask, as booleans; leave the rest out, or give a dict, whose other keys are "
            "ignored"
        )
    return parts | dict(zip(("weights", "mask"), rest, strict=False))


def _is_description(part: Any) -> bool:
    """A file's name or its metadata, of a sample or of each in a batch."""
    first = part[0] if isinstance(part, list | tuple) and part else part
    named = isinstance(part, Mapping) and not all(map(is_array, part.values()))
    return named or isinstance(first, str | PathLike)


def _by_key(item: Mapping[Any, Any], slots: Slots) -> dict[str, Any]:
    parts, rest = {}, dict(item)
    for role, names in (("x", list(slots.inputs)), ("y", list(slots.outputs))):
        own = {name: rest.pop(name) for name in names if name in rest}
        parts[role] = own or None
    for role, usual in _KEYS.items():
        found = [key for key in rest if isinstance(key, str) and key.lower() in usual]
        if parts.get(role) is not None or (slots.needs_targets is None and role != "x"):
            found = found[:1] if role == "mask" else []
        if len(found) > 1:
            raise ArgumentError(
                f"either of {found[0]!r} and {found[1]!r} in an item could be its {role}; leave "
                "one out, or give the model's inputs and outputs the names of the keys"
            )
        if found:
            parts[role] = rest[found[0]]
    if parts["x"] is None:
        raise ArgumentError(
            f"an item has the keys {list(item)}, and none is known as the input; call it "
            f"{' or '.join(map(repr, [*slots.inputs, 'image'][:2]))}, or give (x, y)"
        )
    if parts["y"] is None and "mask" in parts and not _takes_mask(slots):
        parts["y"] = parts.pop("mask")  # As in segmentation.
    return parts


def _takes_mask(slots: Slots) -> bool:
    return not slots.needs_targets and any(len(x[0]) < 3 for x in slots.inputs.values())


def _by_name(role: str, names: Sequence[str], given: Any) -> dict[str | None, Any]:
    """An only input or output goes by None."""
    if isinstance(given, Mapping):
        named = {name: value for name, value in given.items() if value is not None}
        if len(names) < 2 and len(named) == 1:
            return {None: next(iter(named.values()))}
        if unknown := [name for name in named if name not in names]:
            raise ArgumentError(f"the {role} of an item has {unknown[0]!r}, and the model {names}")
        return {name: named[name] for name in names if name in named}
    if len(names) > 1 and isinstance(given, list | tuple):
        if len(given) != len(names):
            raise ArgumentError(f"the {role} of an item has {len(given)} parts, for {names}")
        return _by_name(role, names, dict(zip(names, given, strict=True)))
    if len(names) > 1 and role == "x":
        raise ArgumentError(f"an item has one input, and the model takes {names}")
    return {} if given is None else {None: given}


def array_of(value: Any, what: str) -> Buffer:
    """A copy, since a loader may fill one buffer again and again."""
    if hasattr(value, "is_cuda"):
        value = value.as_tensor() if hasattr(value, "as_tensor") else value  # MONAI's are slow.
        value = (value.float() if "bfloat16" in str(value.dtype) else value).numpy(force=True)
    return np.array(as_numbers(value, what))
