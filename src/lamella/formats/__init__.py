"""Saving and loading models.

Each foreign format is a package here, imported on first use, with these functions:

- If it is read, `read(path, *, options...)` gives the model.
- If it is written, `files(model, path, *, options...)` gives the content of each file by its
  path, and `check(model)` raises what writing would, even before the model is trained.
"""

import importlib
import inspect
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from lamella.core import checks, random
from lamella.core.atomic import write_all_atomically
from lamella.core.errors import (
    ArgumentError,
    ArgumentTypeError,
    FileError,
    FormatError,
    LamellaError,
    MissingExtraError,
)
from lamella.core.paths import PathLike, as_path, file_errors
from lamella.formats import native
from lamella.formats.catalog import custom_layers
from lamella.formats.overwriting import check_main_file, check_side_files
from lamella.formats.recognising import TITLES, check_is_no_folder, format_of
from lamella.formats.refusals import FreeLengthError
from lamella.nn import Folds, Layer, Model
from lamella.nn.interface import is_built_in

__all__ = ["check_exportable", "load", "save"]

#: The formats that can be written, by suffix.
WRITTEN = {
    native.SUFFIX: "native",
    ".onnx": "onnx",
    **dict.fromkeys((".cpp", ".cxx", ".cc"), "cpp"),
    ".xml": "tmva",
    ".prototext": "lbann",
}


def save(model: Layer, path: PathLike, **options: Any) -> None:
    """Writes `model` in the format that the suffix names. A failure leaves the old file whole.

    It replaces only a model of that format, and only by a file that has been seen to open.
    """
    if not isinstance(model, Layer):
        raise ArgumentTypeError(f"save takes a model and then a path, got {type(model).__name__}")
    target = as_path(path)
    name = format_for(target)
    check_main_file(target, name)
    if name == "native":
        _check_options(native.encode, options, name)
        contents = {target: native.encode(model)}
    else:
        files = _package(name).files
        _check_options(files, options, name)
        native.check_consistent(model)
        contents = files(_whole_model(model, name), target, **options)
        check_side_files(target, contents)
        if hasattr(_package(name), "read"):
            _check_it_opens(name, model, target, contents)
    # The main file comes last, so that it never refers to side files that are not there yet.
    write_all_atomically(dict(sorted(contents.items(), key=lambda item: item[0] == target)))


def load(
    path: PathLike, *, layers: Iterable[type[Layer]] = (), input_shape: Any = None, **options: Any
) -> Any:
    """The model in a Lamella, ONNX, TMVA, nnabla, Deeplearning4j or LBANN file of any name.

    `layers` lists your own classes in a file that Lamella wrote. `input_shape` is one sample's
    shape, for files that leave it open. docs/formats/ has the other options of each format.

    Nothing is imported or run on the file's word: it can only name built-in layers and those.
    """
    source, classes = as_path(path), custom_layers(layers)
    if input_shape is not None:
        options["input_shape"] = input_shape
    with _as_format_errors(source), file_errors("read", source):
        check_is_no_folder(source)
    with file_errors("read", source), source.open("rb") as stream:
        with _as_format_errors(source):
            name = format_of(stream)
        read: Any = native.read if name == "native" else _package(name).read
        _check_options(read, options, name)
        with _as_format_errors(source), random.keys_kept():
            options |= {"layers": classes.values()} if name == "onnx" else {}
            return read(stream, classes) if name == "native" else read(source, **options)


def check_exportable(model: Layer, target: str) -> None:
    """Raises an error that names every layer that `target` cannot hold.

    That is "onnx", "cpp", "tmva" or "lbann". The model need not be trained, nor its transforms
    fitted.
    """
    name = checks.choice("target", target, [*dict.fromkeys(WRITTEN.values())][1:])
    _package(name).check(_whole_model(model, name))


def format_for(path: Path) -> str:
    """The format in which `save` writes this file."""
    if path.suffix.lower() not in WRITTEN:
        raise ArgumentError(f"cannot save to {path}: the name must end in {', '.join(WRITTEN)}")
    return WRITTEN[path.suffix.lower()]


def _check_it_opens(name: str, model: Layer, target: Path, contents: dict[Path, bytes]) -> None:
    """Beside the target, where there has to be room for the files in any case."""
    import tempfile

    openers = [_package(name).read]
    if name == "onnx":  # For a user's own layers, the format's checker has to do.
        own = not all(is_built_in(type(layer)) for _, layer in model.walk())
        openers = [_package(name).validate, *([] if own else openers)]
    with (
        file_errors("write", target),
        tempfile.TemporaryDirectory(".tmp", ".lamella-", target.parent) as folder,
    ):
        for path, content in contents.items():
            Path(folder, path.name).write_bytes(content)
        options = {"weights": folder} if name == "lbann" and len(contents) > 1 else {}
        try:
            with random.keys_kept(), warnings.catch_warnings(action="ignore"):
                for opener in openers:
                    opener(Path(folder, target.name), **options)
        except FreeLengthError:
            pass  # It opens with input_shape=.
        except FormatError as error:
            raise ArgumentError(
                f"cannot save the model to {target}. The file would not open, because {error}. "
                f"Save it as {native.SUFFIX}"
            ) from None


def _package(name: str) -> Any:
    return importlib.import_module(f"{__name__}.{name}")


def _whole_model(model: Layer, name: str) -> Model | Folds:
    if isinstance(model, Folds) and name == "cpp":
        return model
    if isinstance(model, Folds):
        raise ArgumentTypeError(
            f"{TITLES[name]} files hold one model, and this has one for each of {len(model)} "
            "folds. Export each, as folds[0] in Python or with `lamella convert --fold 0`, and "
            f"give a sample to the one whose number is {model.by!r} modulo {len(model)}"
        )
    if not isinstance(model, Model):
        raise ArgumentTypeError(
            f"{TITLES[name]} files hold whole models, got {type(model).__name__}; "
            "wrap it, as in nn.Sequential(nn.Input(shape), layer)"
        )
    return model


def _check_options(function: Callable[..., Any], options: dict[str, Any], name: str) -> None:
    if not options:
        return
    parameters = inspect.signature(function).parameters.values()
    known = [item.name for item in parameters if item.kind is item.KEYWORD_ONLY]
    if unknown := [option for option in options if option not in known]:
        raise ArgumentTypeError(
            f"{unknown[0]}= does not apply to {TITLES[name]} files, "
            f"whose options are: {', '.join(known) or 'none'}"
        )


@contextmanager
def _as_format_errors(source: Path) -> Iterator[None]:
    """A stranger's values can make a parser or a constructor raise anything."""
    try:
        yield
    except (FileError, MissingExtraError, Warning):
        raise
    except LamellaError as error:
        raise FormatError(f"cannot load {source}: {error}") from error.__cause__
    except Exception as error:
        raise FormatError(
            f"cannot load {source}: it is damaged or inconsistent ({type(error).__name__}: {error})"
        ) from error
