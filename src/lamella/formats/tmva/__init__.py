"""The weight files of TMVA's neural nets. `options` reads MethodDL's booking strings."""

from pathlib import Path

from lamella import nn
from lamella.formats import limits
from lamella.formats.tmva.reading import decode
from lamella.formats.tmva.writing import as_rows, check, encode

__all__ = ["as_rows", "check", "decode", "encode", "files", "read"]


def read(path: Path) -> nn.Model:
    return decode(limits.read_model(path, limits.MAX_TEXT_BYTES))


def files(model: nn.Model, path: Path) -> dict[Path, bytes]:
    return {path: encode(model)}
