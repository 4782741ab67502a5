"""`lamella convert`."""

import importlib.util
import math
import re
import shlex
import warnings
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from typer import Argument, Option

from lamella import formats, nn
from lamella.cli.models import load_scorer, one_model
from lamella.core.dtypes import Buffer
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.notices import printable, show
from lamella.core.overwriting import check_not_read
from lamella.formats.inference import masked_inputs, time_axis
from lamella.formats.overwriting import check_main_file
from lamella.train.checkpointing.run_files import MODEL_FILE

_SAMPLES = 8
# What a free length is given: the first of these that the model takes.
_LENGTHS = (32, 256, 4096, 65536)
_MOST_CELLS = 2**22
# The cells of a batch at any layer. A small file can describe samples of gigabytes.
_MOST_BATCH_CELLS = 2**27


def convert(
    source: Annotated[Path, Argument(metavar="IN", help="A model file of any known format.")],
    target: Annotated[
        Path,
        Argument(metavar="OUT", help="A .lamella, .onnx, .cpp, .xml (TMVA) or .prototext file."),
    ],
    input_shape: Annotated[
        str | None,
        Option(metavar="SIZES", help="A sample's shape, as in 1x28x28, if IN leaves it open."),
    ] = None,
    weights: Annotated[
        Path | None, Option(metavar="DIR", help="The weight dumps of an LBANN model.")
    ] = None,
    batch_axis: Annotated[
        int | None,
        Option(min=0, metavar="N", help="Where an ONNX file has its batch, if not first."),
    ] = None,
    fold: Annotated[
        int | None, Option(min=0, metavar="K", help="Of a model with folds, the one to write.")
    ] = None,
    mask: Annotated[
        bool | None,
        Option(
            help="Give an ONNX file mask inputs. By default, if the model was trained with masks."
        ),
    ] = None,
    max_length: Annotated[
        list[str] | None,
        Option(
            metavar="[INPUT=]N",
            help="The greatest length that C++ takes: for all inputs, or for one, as in Jet=20.",
        ),
    ] = None,
) -> None:
    """Write a model in another format. Unless that is C++, compare the two on random input."""
    written_as = formats.format_for(target)
    if mask is not None and written_as != "onnx":
        raise ArgumentError("--mask and --no-mask are for an .onnx file")
    if max_length and written_as != "cpp":
        raise ArgumentError("--max-length is for a .cpp file")
    check_not_read(
        target, "the model that is read", [source / MODEL_FILE if source.is_dir() else source]
    )
    check_main_file(target, written_as)
    whole = load_scorer(source, input_shape, weights=weights, batch_axis=batch_axis)
    if fold is not None:
        if not isinstance(whole, nn.Folds):
            raise ArgumentError(
                f"--fold is for a model that was trained with --folds, unlike {source}"
            )
        whole = whole[fold]
    if written_as == "cpp":
        formats.save(whole, target, max_length=_greatest_lengths(max_length or []))
        _show_cpp(target)
        return
    try:
        formats.save(whole, target, **({} if mask is None else {"mask": mask}))
    except ArgumentError as error:
        if written_as != "tmva" or "cannot express" not in str(error):
            raise
        remedy = (
            "With --target tmva, `lamella train` chooses a net that fits, or checks yours first."
        )
        raise ArgumentError(f"{error}\n{remedy}") from None
    model = one_model(whole)
    inputs = _random_inputs(model)
    masks = _random_masks(model, inputs, mask) if written_as == "onnx" else {}
    expected = _outputs(model, inputs, masks)
    if written_as == "onnx" and importlib.util.find_spec("onnxruntime"):
        method, found = "run by onnxruntime", _runtime_outputs(target, [*inputs, *masks.values()])
    else:
        if written_as == "tmva":
            from lamella.formats import tmva

            inputs = [tmva.as_rows(model, inputs[0])]
        # What the format has to say about itself was said when it was written, or first read.
        with warnings.catch_warnings(action="ignore"):
            method, found = "read back", _outputs(one_model(formats.load(target)), inputs, masks)
    ours, theirs = (np.concatenate([y.reshape(-1) for y in ys]) for ys in (expected, found))
    show(f"wrote {printable(str(target))}")
    if masks:
        show(f"masks, true for real steps: {', '.join(printable(f'{x}_mask') for x in masks)}")
    print(f"largest difference: {_largest_difference(ours, theirs):.3g}", end=" ")
    print(f"({method}; {len(inputs[0])} random samples, outputs up to {_largest(ours):.3g})")


def _greatest_lengths(given: list[str]) -> Any:
    """As `lm.save` takes them, from `--max-length`."""
    found: dict[str, Any] = {}
    for name, _, text in (item.rpartition("=") for item in given):
        parts = text.lower().split("x")
        if not all(part.strip().isdecimal() for part in parts) or (not name and len(parts) > 1):
            raise ArgumentError(
                f"--max-length takes a number, as in 128, Jet=20 or image=256x512, got {text!r}"
            )
        found[name] = int(text) if len(parts) == 1 else tuple(map(int, parts))
    if len(found) < len(given) or ("" in found and len(found) > 1):
        raise ArgumentError("give --max-length once for all inputs, or at most once for each")
    return found.get("", found or None)


def _show_cpp(source: Path) -> None:
    header = source.with_suffix(".h")
    declarations = re.findall(r"(?m)^(?:int|size_t) [^;]*;", header.read_text("ascii"))
    show(printable(f"wrote {source} and {header}, which describes these functions:"))
    show("\n".join(declarations))
    command = ["c++", "-std=c++17", "-O2", "-march=native", "-c", str(source)]
    show(printable(f"compile it with: {shlex.join(command)}"))


def _random_inputs(model: nn.Model) -> list[Buffer]:
    generator, inputs = np.random.default_rng(0), []
    tables = [layer.count for _, layer in model.walk() if isinstance(layer, nn.Embedding)]
    shapes = _sample_shapes(model)
    count = _sample_count(model, shapes)
    for item, shape in zip(model.graph.inputs, shapes, strict=True):
        if item.dtype:  # They may be a mask as well as ids.
            inputs.append(generator.integers(2, size=(count, *shape)).astype(np.float32))
            continue
        x = generator.standard_normal((count, *shape), np.float32)
        x[::2] = abs(x[::2])  # For a logarithm or a root.
        inputs.append(
            generator.integers(min(tables), size=x.shape).astype(x.dtype) if tables else x
        )
    return inputs


def _random_masks(model: nn.Model, inputs: list[Buffer], mask: bool | None) -> dict[str, Buffer]:
    """Every other sample has padding in random places, or if the model refuses that, none has."""
    masks, generator = {}, np.random.default_rng(0)
    for name in masked_inputs(model, mask):
        slot = model.graph.input_names.index(name)
        shape = len(inputs[slot]), inputs[slot].shape[time_axis(model.graph.inputs[slot])]
        masks[name] = generator.random(shape) < 0.7
        masks[name][::2] = True
    try:
        if masks:
            _outputs(model, inputs, masks)
    except ShapeError:
        return {name: np.ones_like(values) for name, values in masks.items()}
    return masks


def _sample_count(model: nn.Model, shapes: list[tuple[int, ...]]) -> int:
    every = [*shapes, *(call.shape for call in model.graph.calls)]
    cells = max(math.prod(extent or 1 for extent in shape) for shape in every)
    if cells > _MOST_BATCH_CELLS:
        raise ShapeError(
            f"the file is written but not compared: one sample has {cells:,} cells, and the limit "
            f"is {_MOST_BATCH_CELLS:,}"
        )
    return min(_SAMPLES, _MOST_BATCH_CELLS // cells)


def _sample_shapes(model: nn.Model) -> list[tuple[int, ...]]:
    declared = [item.usual_shape for item in model.graph.inputs]
    for length in _LENGTHS:
        shapes = [tuple(extent or length for extent in shape) for shape in declared]
        if length > _LENGTHS[0] and max(map(math.prod, shapes)) > _MOST_CELLS:
            break
        try:
            model.output_shapes(shapes)
        except ShapeError:
            continue
        return shapes
    raise ShapeError(
        f"the file is written but not compared: no length of {_LENGTHS} fits the inputs {declared}"
    )


def _outputs(model: nn.Model, inputs: list[Buffer], masks: dict[str, Buffer]) -> list[Buffer]:
    result = model.predict(
        dict(zip(model.graph.input_names, inputs, strict=True)), mask=masks or None
    )
    return list(result.values()) if isinstance(result, dict) else [result]


def _runtime_outputs(path: Path, inputs: list[Buffer]) -> list[Buffer]:
    runtime: Any = importlib.import_module("onnxruntime")
    session = runtime.InferenceSession(str(path), providers=["CPUExecutionProvider"])
    given = {}
    for item, x in zip(session.get_inputs(), inputs, strict=True):
        kind = item.type.removeprefix("tensor(").removesuffix(")")
        given[item.name] = x.astype(np.float32 if kind == "float" else kind)
    return list(session.run(None, given))


def _largest_difference(ours: Buffer, theirs: Buffer) -> float:
    """NaN on both sides is no difference, and NaN on one side is an infinite one."""
    differ = (ours != theirs) & ~(np.isnan(ours) & np.isnan(theirs))
    gaps = abs(ours[differ] - theirs[differ])
    return math.inf if np.isnan(gaps).any() else float(gaps.max(initial=0))


def _largest(values: Buffer) -> float:
    return float(abs(values[np.isfinite(values)]).max(initial=0))
