"""The TOML file that describes a training run: reading it, and writing it as text to edit."""

import codecs
import glob
import os
import re
import tomllib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct, field

from lamella.core.errors import ArgumentError, FormatError
from lamella.core.paths import as_path, file_errors
from lamella.core.spelling import suggest

MOST_FOLDS = 1000

Count = Annotated[int, Meta(ge=1)]
Seed = Annotated[int, Meta(ge=0)]
Names = str | list[str]
#: A class by its `type`, beside the arguments of its constructor.
Table = dict[str, Any]
#: One sample's shape, in which "free" is a length that varies.
Extents = list[Count | Literal["free"]]
#: A column, a formula or files; or the factors of classes and files.
Weights = Names | dict[str, str | float]
#: A share of the samples, files, or the files of each class.
HeldOut = Annotated[float, Meta(ge=0, lt=1)] | Names | dict[str, Names]

CONFIG_FILE = "config.toml"

_HEADING = "# The settings of this run. To train with others, edit this file and give it to\n"
_HEADING += "# `lamella train`, with another --out.\n"
_WIDTH = 100
_LARGEST_CONFIG = 2**22
_DEEPEST = 32
_TOO_DEEP = (
    f"its tables, lists or dotted keys are nested more than {_DEEPEST} deep; "
    "list the layers one after the other"
)
# Strings of the four kinds, and comments. Each may be left open, so that none is searched twice.
_QUOTED = re.compile(
    r'"""(?:[^"\\]|\\.?|"(?!""))*+"{0,5}|"(?:[^"\\\n]|\\.)*+"?'
    r"|'''(?:[^']|'(?!''))*+'{0,5}|'[^'\n]*+'?|#.*",
)


class DataSection(Struct, omit_defaults=True):
    #: The training files, or the folder that holds `train`.
    path: Names | None = None
    train: str | None = None
    #: The files of each class, or else the labels' names in order.
    classes: dict[str, Names] | list[str] | None = None
    features: Names | dict[str, Names] | None = None
    shapes: Extents | dict[str, Extents] | None = None
    label: Names | dict[str, Names] | None = None
    weight: Weights | None = None
    cut: str | None = None
    #: The collection whose objects are the samples, and the indices by which others point to them.
    per: str | None = None
    constituents: Names | None = None
    #: Whether the features may hold NaN. A net with an Impute layer sets it.
    missing: bool = False
    memory: str | Count | None = None
    validation: HeldOut | None = None
    validation_label: Names | None = None
    validation_weight: Weights | None = None
    test: HeldOut | None = None
    test_label: Names | None = None
    test_weight: Weights | None = None
    split_seed: Seed = 0
    #: A model is trained for each remainder of the formula, or only that for `fold`.
    folds: Annotated[int, Meta(ge=2, le=MOST_FOLDS)] | None = None
    fold_by: str | None = None
    fold: Annotated[int, Meta(ge=0)] | None = None
    #: None leaves it to the choice of a net, which "none" does not.
    balance: str | None = None
    #: Where the net is chosen: "keep" or "ignore", for all sequences or by input.
    order: str | dict[str, str] | None = None
    flip: int | list[int] | None = None
    crop: Count | list[Count] | None = None


class ModelSection(Struct, omit_defaults=True):
    #: A model to start from, and the layer at which it is to end.
    file: str | None = None
    cut: str | None = None
    #: By default the data decides.
    input: Extents | dict[str, Extents] | None = None
    #: For all inputs, or the names of some.
    channels_last: bool | list[str] = False
    sequence: bool | list[str] = False
    #: For an `event_net`, the feature that is each component of each four-vector.
    four_vectors: list[dict[str, str]] = []
    layers: list[Table] = []
    outputs: list[str] | None = None
    freeze: Names = []
    #: The arguments of `models.load_weights`.
    weights: Table | None = None


class TrainSection(Struct, omit_defaults=True):
    """What is None is chosen once the data and the net are known."""

    loss: str | Table | None = None
    loss_weights: dict[str, Annotated[float, Meta(ge=0)]] | None = None
    metrics: list[str] | dict[str, list[str]] | None = None
    epochs: Count | None = None
    batch_size: Count | None = None
    accumulate: Count = 1
    shuffle: bool | None = None
    seed: Seed | None = None
    precision: str | None = None
    device: str = "cpu"
    callbacks: list[Table] | None = None
    checkpoint_steps: Count | None = None
    checkpoint_seconds: Annotated[float, Meta(ge=0)] = 300
    report: bool = True
    target: str | None = None


class Config(Struct, omit_defaults=True):
    data: DataSection = field(default_factory=DataSection)
    model: ModelSection = field(default_factory=ModelSection)
    #: The choices for scans with label maps, which `segmentation.Plan` lists.
    segmentation: Table | None = None
    #: The windows over a time series: history, horizon, stride and time.
    forecast: Table | None = None
    tmva: dict[str, str | int | float | bool] | None = None
    optimizer: Table = {}
    train: TrainSection = field(default_factory=TrainSection)
    parallel: Table = {}

    @property
    def names_a_net(self) -> bool:
        return bool(self.model.layers or self.model.file) or self.tmva is not None


def read_config(path: Path) -> Config:
    """The checked config, whose paths are counted from the file's own folder."""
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
    except (ValueError, msgspec.ValidationError) as error:
        raise FormatError(f"{path}: {str(error).replace('`$.', '`')}") from None
    data, model = config.data, config.model
    data.path, model.file = absolute(data.path, path.parent), absolute(model.file, path.parent)
    for key in ("classes", "validation", "test"):
        if isinstance(getattr(data, key), dict):
            setattr(data, key, absolute(getattr(data, key), path.parent))
    if model.weights and "path" in model.weights:
        model.weights["path"] = absolute(model.weights["path"], path.parent)
    return config


def absolute(paths: Any, folder: Path = Path()) -> Any:
    """Absolute paths, so that a config that is written elsewhere finds the same files."""
    if isinstance(paths, dict):
        return {name: absolute(item, folder) for name, item in paths.items()}
    if isinstance(paths, list):
        return [absolute(item, folder) for item in paths]
    if not isinstance(paths, str) or "://" in paths:
        return paths
    folder, path = folder.absolute(), as_path(paths)
    # The folder's own name is no pattern, though it may look like one.
    return str((Path(glob.escape(str(folder))) if is_pattern(paths, folder) else folder) / path)


def is_pattern(name: str, folder: Path = Path()) -> bool:
    """A file's own name is none, whatever is in it. Either may end in a tree."""
    forms = filter(None, (name, name.rpartition(":")[0]))
    return glob.escape(name) != name and not any(os.path.lexists(folder / form) for form in forms)


def shape_of(extents: Extents) -> tuple[int | None, ...]:
    return tuple(None if extent == "free" else extent for extent in extents)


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
        raise FormatError("a config is a TOML text file in UTF-8")
    # Parsing a dotted key takes time and memory that grow as the square of its length.
    if any(key.count(".") > _DEEPEST for key in re.split(r"[\n=,]", _QUOTED.sub("", text))):
        raise FormatError(_TOO_DEEP)
    try:
        tables = tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        raise FormatError(f"it is not valid TOML: {error}") from None
    except RecursionError:
        raise FormatError(_TOO_DEEP) from None
    level: list[Any] = [tables]
    for _ in range(_DEEPEST + 1):
        inner = (item.values() if isinstance(item, dict) else item for item in level)
        level = [item for items in inner for item in items if isinstance(item, dict | list)]
    if level:
        raise FormatError(_TOO_DEEP)
    return tables


def as_list(value: Any) -> list[Any]:
    """Where a config takes a list, it takes a single item too."""
    return value if isinstance(value, list) else [value]


def as_text(config: Config) -> str:
    import tomlkit

    document = tomlkit.document()
    for name, section in msgspec.to_builtins(config).items():
        if section or name in ("segmentation", "forecast", "tmva"):
            document[name] = table = tomlkit.table()
            for key, value in section.items():
                _add(table, [key], value)
    # What is invisible can only be within a string. A file's name need not be valid Unicode.
    text = tomlkit.dumps(document).encode(errors="replace").decode()
    escaped = (c if c.isprintable() or c == "\n" else f"\\U{ord(c):08x}" for c in text)
    return f"{_HEADING}\n{''.join(escaped)}"


def _add(table: Any, keys: list[str], value: Any) -> None:
    """A layer has a line to itself, as does each item of what is too long for one."""
    import tomlkit

    item = _inline(value)
    long = len(f"{'.'.join(keys)} = {item.as_string()}") > _WIDTH
    if isinstance(value, dict) and value and long:
        for key, inner in value.items():
            _add(table, [*keys, key], inner)
        return
    if isinstance(value, list):
        item.multiline(long or any(isinstance(each, dict) for each in value))
    table.append(tomlkit.key(keys), item)


def _inline(value: Any) -> Any:
    import tomlkit

    if isinstance(value, dict):
        table = tomlkit.inline_table()
        table.update({key: _inline(item) for key, item in value.items()})
        return table
    if isinstance(value, list | tuple):
        array = tomlkit.array()
        array.extend(map(_inline, value))
        return array
    return tomlkit.item(value)
