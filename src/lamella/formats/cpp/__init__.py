"""A model as a C++ source file and a C header; docs/formats/cpp.md says what they offer."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lamella import nn
from lamella.compiler.standalone.executable import ARENA
from lamella.core.errors import ArgumentError
from lamella.core.op import Op
from lamella.formats.cpp import loops
from lamella.formats.cpp.header import header_text
from lamella.formats.cpp.signature import Signature
from lamella.formats.cpp.source import source_text
from lamella.formats.cpp.tables import static_bytes
from lamella.formats.exporting import check_fitted
from lamella.formats.one_sample import OneSample
from lamella.primitives.recurrent import Recurrence

__all__ = ["check", "files"]

#: As text they take three times this, and a compiler needs several times that in memory.
MOST_WEIGHT_BYTES = 2**28
#: By default, a program for x86-64 reaches only 2 GiB of static data.
MOST_STATIC_BYTES = 2**30
#: Each thread needs one.
MOST_WORKSPACE_BYTES = 2**36


def check(model: nn.Model | nn.Folds) -> None:
    _compiled(_models(model), None)


def files(model: nn.Model | nn.Folds, path: Path, *, max_length: Any = None) -> dict[Path, bytes]:
    """`max_length` bounds the free lengths: one number for all, or a dict by input."""
    models, by = _models(model), model.by if isinstance(model, nn.Folds) else None
    for each in models:
        check_fitted(each)
    sources, folds = _compiled(models, max_length), 0 if by is None else len(models)
    signature, *others = (
        Signature.of(path.stem, x.executable, graph.input_names, graph.output_names, folds)
        for x, graph in zip(sources, (each.graph for each in models), strict=True)
    )
    for fold, other in enumerate(others, start=1):
        if other != signature:
            raise ArgumentError(
                f"the models of folds 0 and {fold} differ in the types or the lengths that they "
                "take, and so cannot share a C function; give max_length, or save each by itself"
            )
    return {
        path.with_suffix(".h"): header_text(signature, models[0], by).encode(),
        path: source_text(signature, [x.executable for x in sources]),
    }


def _models(model: nn.Model | nn.Folds) -> list[nn.Model]:
    return [*model] if isinstance(model, nn.Folds) else [model]


def _compiled(models: Sequence[nn.Model], max_length: Any) -> list[OneSample]:
    weights = {x.data.storage: x for model in models for x in model.variables().values()}
    _check_size("weights", 4 * sum(x.size for x in weights.values()), MOST_WEIGHT_BYTES)
    sources = [_one_sample(model, max_length) for model in models]
    executables = [x.executable for x in sources]
    constants = sum(len(block.content) for each in executables for block in each.blocks)
    _check_size("weights and constants", constants, MOST_WEIGHT_BYTES)
    _check_size("packed weights", sum(map(static_bytes, executables)), MOST_STATIC_BYTES)
    arena = max(x.nbytes for each in executables for x in each.blocks if x.kind == ARENA)
    if arena > MOST_WORKSPACE_BYTES:
        raise ArgumentError(
            f"the largest sample needs a workspace of {arena / 2**30:,.0f} GiB, and the limit is "
            f"{MOST_WORKSPACE_BYTES // 2**30} GiB; give a smaller max_length, or a smaller input"
        )
    return sources


def _one_sample(model: nn.Model, max_length: Any) -> OneSample:
    made = OneSample(model, "C++", max_length, _is_printed_whole)
    for launch in made.executable.launches:
        if not launch.native and not loops.can_print(launch.settings):
            dtype = next(x for x in launch.operands if x).spec.dtype
            made.refuse(launch.path, f"there is no kernel for {launch.settings.name} of {dtype}")
    made.finish()
    return made


def _is_printed_whole(op: Op, *_: Any) -> bool:
    """Its expansion would be unrolled over the steps, and so take no free length."""
    return isinstance(op, Recurrence)


def _check_size(what: str, nbytes: int, most: int) -> None:
    if nbytes > most:
        raise ArgumentError(
            f"the {what} take {nbytes / 2**20:,.0f} MiB, and a C++ file holds at most "
            f"{most // 2**20:,} MiB; save the model as .onnx"
        )
