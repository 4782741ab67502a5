"""The TOML file that describes a training run."""

import codecs
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct, field

from lamella.core.errors import ArgumentError, FormatError
from lamella.core.spelling import suggest
from lamella.data.paths import file_errors

Count = Annotated[int, Meta(ge=1)]
#: A class by its `type`, beside the arguments of its constructor.
Table = dict[str, Any]

_LARGEST_CONFIG = 2**22


class DataSection(Struct):
    #: The training file, or the folder that holds `train`.
    path: str | None = None
    train: str | None = None
    #: A file beside the training file, or the fraction of the samples to hold back.
    validation: str | Annotated[float, Meta(gt=0, lt=1)] | None = None
    features: str | list[str] | None = None
    label: str | None = None
    weight: str | None = None
    validation_label: str | None = None
    validation_weight: str | None = None


class ModelSection(Struct):
    layers: Annotated[list[Table], Meta(min_length=1)]
    #: One sample's shape. By default the data decides.
    input: list[Count] | None = None
    channels_last: bool = False


class TrainSection(Struct):
    loss: str = "cross_entropy"
    epochs: Count = 10
    batch_size: Count = 128
    seed: Annotated[int, Meta(ge=0)] = 0
    precision: str = "float32"


class Config(Struct):
    model: ModelSection
    data: DataSection = field(default_factory=DataSection)
    train: TrainSection = field(default_factory=TrainSection)
    optimizer: Table = {}


def read_config(path: Path) -> Config:
    """The checked config, in which `data.path` is counted from the file's own folder."""
    with file_errors("read", path), path.open("rb") as stream:
        content = stream.read(_LARGEST_CONFIG + 1)
    try:
        tables = _parsed(content)
        check_keys(tables, Config.__struct_fields__, "the config")
        for name, section in (
            ("model", ModelSection),
            ("data", DataSection),
            ("train", TrainSection),
        ):
            if isinstance(tables.get(name), dict):
                check_keys(tables[name], section.__struct_fields__, f"[{name}]")
        config = msgspec.convert(tables, Config)
    except ValueError as error:
        raise FormatError(f"{path}: {str(error).replace('`$.', '`')}") from None
    if config.data.path is not None:
        config.data.path = str(path.parent / Path(config.data.path).expanduser())
    return config


def check_keys(table: Mapping[str, Any], known: Collection[str], where: str) -> None:
    for key in table:
        if key not in known:
            raise ArgumentError(f"{where} has no setting {key!r}; {suggest(key, known)}")


def _parsed(content: bytes) -> dict[str, Any]:
    # Windows editors put a byte-order mark first, and PowerShell writes UTF-16.
    wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if wide else "utf-8-sig")
    except UnicodeDecodeError:
        text = None
    if text is None or "\0" in text or len(content) > _LARGEST_CONFIG:
        raise FormatError("a config is a TOML text file in UTF-8; data files go after --data")
    try:
        return tomllib.loads(text)
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise FormatError(f"it is not valid TOML: {error}") from None
