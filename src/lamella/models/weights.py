"""Weights from a safetensors file that names them in its own way."""

import os
from collections.abc import Callable, Collection, Iterable, Mapping
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from lamella.core import checks
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ArgumentTypeError, FileError, FormatError, ShapeError
from lamella.core.notices import abridged
from lamella.nn import Layer

Names = Mapping[str, str] | Callable[[str], str]

# NumPy has no bfloat16. It is read as bits, which are the upper half of a float32.
_DTYPES = {
    **{f"F{bits}": f"<f{bits // 8}" for bits in (16, 32, 64)},
    **{f"{kind}{bits}": f"<{kind.lower()}{bits // 8}" for kind in "IU" for bits in (8, 16, 32, 64)},
    "BOOL": "?",
    "BF16": "<u2",
}
_listing = partial(abridged, most=8)


def load_weights(
    model: Layer,
    path: str | os.PathLike[str],
    names: Names | None = None,
    *,
    keep: str | Iterable[str] = (),
    unused: str | Iterable[str] = (),
) -> None:
    """Sets each entry of `model.state()` from a tensor of the file. On an error none is set.

    `names` gives the file's name for each of the model's, as a function, or as a dict of those that
    differ. Both sides must be used up, except for the model's names that match `keep` and the
    file's that match `unused`. Those are patterns such as "fc.*".
    """
    if not isinstance(model, Layer) or not model.built:
        raise ArgumentTypeError(f"load_weights takes a built model or layer first, got {model!r}")
    tensors, variables = _read(path), model.variables()
    kept = _matching("keep", keep, variables)
    sources = _sources([name for name in variables if name not in kept], names, variables)
    missing = [
        f"{source} (for {name})" for name, source in sources.items() if source not in tensors
    ]
    spare = tensors.keys() - sources.values() - _matching("unused", unused, tensors)
    problems = [
        f"{what} {_listing(found)}: correct `names`, or list them in `{option}`"
        for what, found, option in (
            ("it lacks", missing, "keep"),
            ("nothing takes its", sorted(spare), "unused"),
        )
        if found
    ]
    if problems:
        raise ArgumentError(f"{path} does not fit the model; {'; '.join(problems)}")
    if misfits := [
        f"{source} is {tuple(tensors[source]['shape'])} but {name} is {variables[name].shape}"
        for name, source in sources.items()
        if tuple(tensors[source]["shape"]) != variables[name].shape
    ]:
        raise ShapeError(
            f"{path} does not fit the model: {_listing(misfits)}; build the model as the file has "
            "it, or list those in `keep` and `unused`"
        )
    values = {name: _decoded(path, source, tensors[source]) for name, source in sources.items()}
    for name, array in values.items():
        variables[name].assign(array)


def _read(path: Any) -> dict[str, Any]:
    import safetensors  # On first use, which keeps `import lamella` fast.

    if not isinstance(path, str | os.PathLike):
        raise ArgumentTypeError(f"load_weights takes the path of a file, got {path!r}")
    try:
        return dict(safetensors.deserialize(Path(path).read_bytes()))  # type: ignore[no-untyped-call]
    except (OSError, ValueError) as error:
        raise FileError(f"cannot read {path}: {error}") from None
    except safetensors.SafetensorError as error:
        raise FormatError(f"{path} is not a safetensors file, or is damaged ({error})") from None


def _sources(wanted: list[str], names: Names | None, known: Collection[str]) -> dict[str, str]:
    if callable(names):
        return {name: str(names(name)) for name in wanted}
    if not isinstance(names, Mapping | None):
        raise ArgumentTypeError(f"names must be a dict or a function, got {names!r}")
    renamed = names or {}
    if unknown := [str(name) for name in renamed if name not in known]:
        raise ArgumentError(
            f"the keys of `names` are names in model.state(), which has no {_listing(unknown)}; "
            f"it has {_listing(known)}"
        )
    return {name: str(renamed.get(name, name)) for name in wanted}


def _matching(option: str, patterns: Any, names: Collection[str]) -> set[str]:
    found: set[str] = set()
    for pattern in [patterns] if isinstance(patterns, str) else checks.listed(patterns):
        if not (matches := {name for name in names if fnmatchcase(name, str(pattern))}):
            raise ArgumentError(f"{option}={pattern!r} matches none of {_listing(names)}")
        found |= matches
    return found


def _decoded(path: object, name: str, tensor: Mapping[str, Any]) -> Buffer:
    if (kind := tensor["dtype"]) not in _DTYPES:
        raise FormatError(f"{path}: {name} has type {kind}; convert it to one of {list(_DTYPES)}")
    values = np.frombuffer(tensor["data"], _DTYPES[kind]).reshape(tensor["shape"])
    return np.asarray(values.astype(np.uint32) << 16).view(np.float32) if kind == "BF16" else values
