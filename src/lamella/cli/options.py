"""The arguments and options that several commands take."""

import itertools
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, BadParameter, Option

from lamella.backends.cpu.machine import set_threads
from lamella.cli import sources
from lamella.cli.config import DataSection, Extents, Names, Table, absolute
from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.data.formulas import patterns
from lamella.data.weighting import ALL
from lamella.parallel import world

ModelFile = Annotated[
    Path,
    Argument(metavar="MODEL", help="A Lamella, ONNX, TMVA, nnabla, Deeplearning4j or LBANN file."),
]
InputShape = Annotated[
    str | None,
    Option(metavar="SHAPE", help="As in 1x28x28, for a model file that leaves it open."),
]
DATA_HELP = "A data file, FILE:TREE, a folder, a quoted pattern, or 'demo' for simulated showers."
TrainingData = Annotated[
    str | None, Option(metavar="PATH", help="The data file, or the folder of the config's files.")
]
Classes = Annotated[
    list[str] | None,
    Option("--class", metavar="NAME=PATH", help="A class and its file or tree, once for each."),
]
Features = Annotated[
    list[str] | None,
    Option(
        metavar="NAMES",
        help="The input columns or formulas, as in MET_pt,'Jet_*[Jet_pt > 30]'. INPUT=a,b names an "
        "input, and 'c as a' replaces a column of a trained model.",
    ),
]
Shapes = Annotated[
    list[str] | None,
    Option("--shape", metavar="SHAPE", help="Folds a flat array: 1x8x8, or image=1x8x8."),
]
Label = Annotated[
    str | None,
    Option(
        metavar="NAME",
        help="The columns to learn; a file beside an array; or the label maps of scans.",
    ),
]
Weight = Annotated[
    list[str] | None,
    Option(
        metavar="[KEY=]EXPR",
        help="The samples' weights, given as for --label. KEY is a class or a file's name or "
        "pattern, as in signal=0.02. Several factors are multiplied.",
    ),
]
Per = Annotated[
    str | None,
    Option(metavar="NAME", help="Make each object of this collection a sample, as with Jet."),
]
Constituents = Annotated[
    list[str] | None,
    Option(
        metavar="INDEX",
        help="With --per, the column by which others point to their object: PFCands_jetIdx.",
    ),
]
Cut = Annotated[str | None, Option(metavar="EXPR", help="Use only the rows that pass: 'pt > 20'.")]
Time = Annotated[
    str | None, Option(metavar="NAME", help="For a forecast: the column of the times, or none.")
]
OtherFoldBy = Annotated[
    str | None,
    Option(
        metavar="EXPR", help="For a model with folds, if what they go by has another name here."
    ),
]
Memory = Annotated[str | None, Option(metavar="SIZE", help="Stream data beyond this, as in 2GB.")]
BatchSize = Annotated[int | None, Option(min=1, metavar="N", help="Samples per batch.")]
Device = Annotated[str | None, Option(metavar="NAME", help="Where to compute; by default cpu.")]
Spatial = Annotated[
    str | None,
    Option(metavar="RANKS", help="Under MPI, the ranks along each spatial axis: 2, or 2x2x1."),
]
Threads = Annotated[
    int | None, Option(min=1, metavar="N", help="Threads to use; by default all that are allowed.")
]

_NAMED = re.compile(r"(\w+)=(?!=)(.*)", re.DOTALL)
# Up to the last = that is no part of an operator. A folder's name may have one too.
_KEYED = re.compile(r"([^(`\"']*[^(`\"'=<>!:])=(?!=)(.*)", re.DOTALL)


def spread_features(arguments: Sequence[str]) -> Iterator[str]:
    """Lets `--features` and `--keep` take all words up to the next option or file."""
    option, taken = "", None
    for word in arguments:
        if word in ("--features", "--keep"):
            option, taken = word, 0
        elif taken is not None:
            if taken and (word.startswith("-") or word == sources.DEMO or sources.is_data(word)):
                taken = None
            else:
                yield from [option] * bool(taken)
                taken += 1
        yield word


def complete_balance(arguments: Sequence[str]) -> Iterator[str]:
    """Lets `--balance` stand without a method, which Typer cannot."""
    for word, following in itertools.zip_longest(arguments, arguments[1:], fillvalue="-"):
        yield from ["--balance", sources.UNBALANCED] if word == "--no-balance" else [word]
        is_a_value = following.isalpha() and following != sources.DEMO
        if word == "--balance" and (not is_a_value or sources.is_data(following)):
            yield "weights"


def data_settings(path: Names | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """The keys of [data] that a command's options set. Each option has the name of its key."""
    parsers: dict[str, Callable[[Any], Any]] = {
        "validation": partial(_held_out, option="--validation"),
        "test": partial(_held_out, option="--test"),
        "classes": partial(_by_class, option="--class"),
        "features": _features,
        "shapes": _shapes,
        "order": _order,
        "weight": _weight,
        "constituents": lambda given: [name for item in given for name in patterns.split(item)],
        "label": lambda label: names if len(names := patterns.split(label)) > 1 else label,
    }
    settings = {key: given.get(key) for key in DataSection.__struct_fields__}
    settings["path"] = absolute(path)
    settings |= {key: parse(given[key]) for key, parse in parsers.items() if given.get(key)}
    return {key: value for key, value in settings.items() if value not in (None, [], ())}


def data_section(path: Names | None, given: Mapping[str, Any]) -> DataSection:
    return sources.located(DataSection(**data_settings(path, given)))


def _order(given: Sequence[str]) -> str | dict[str, str]:
    if len(given) == 1 and "=" not in given[0]:
        return given[0]
    items = [item.rpartition("=") for each in given for item in patterns.split(each)]
    if not all(name for name, _, _ in items):
        raise BadParameter("give keep or ignore, or INPUT=keep for each", param_hint="--order")
    return {name: choice for name, _, choice in items}


def _held_out(given: Sequence[str], option: str) -> Any:
    """A share, files, or NAME=PATH for each class."""
    if any("=" in item and not sources.is_data(item) for item in given):
        return _by_class(given, option)
    if len(given) > 1:
        return absolute(list(given))
    if not (found := re.fullmatch(r"(-?\d*\.?\d+)(%?)", given[0])):
        return absolute(given[0])
    share = float(found[1]) / (100 if found[2] else 1)
    if not 0 <= share < 1:
        raise BadParameter(
            f"a share is below 1, as in 0.2 or 20%; got {given[0]}", param_hint=option
        )
    return share


def extents(text: str, option: str) -> Extents:
    parts = re.split(r"\s*[x, ]\s*", text.strip("()[] ,").lower())
    if not all(part == "free" or (part.isdecimal() and int(part)) for part in parts):
        raise BadParameter(f"expected sizes such as 1x8x8, got {text!r}", param_hint=option)
    return ["free" if part == "free" else int(part) for part in parts]


def layout(spatial: str | None) -> Table:
    """The keys of [parallel] that the options set."""
    return {} if spatial is None else {"spatial": extents(spatial, "--spatial")}


def segmentation_settings(patch: str | None, spacing: str | None) -> Table:
    """The keys of [segmentation] that the options set."""
    settings: Table = {}
    if patch is not None:
        settings["patch"] = extents(patch, "--patch")
    if spacing is not None:
        try:
            settings["spacing"] = list(map(float, re.split(r"\s*[x, ]\s*", spacing.strip())))
        except ValueError:
            hint = f"expected lengths such as 2.5x1x1, got {spacing!r}"
            raise BadParameter(hint, param_hint="--spacing") from None
    return settings


def check_no_more(words: Sequence[str]) -> None:
    if words:
        hint = "; put a pattern in quotes, as in 'images/*.nii.gz'" * Path(words[0]).exists()
        raise BadParameter(f"got unexpected extra argument(s) ({abridged(words, 3)}){hint}")


def use_machine(threads: int | None) -> None:
    if world.size() > 1:
        world.world()  # Joins the other ranks now, so that any error from here on ends them too.
    if threads is not None:
        set_threads(threads)


def _by_class(given: Sequence[str], option: str) -> dict[str, Any]:
    paths: dict[str, list[str]] = {}
    for item in given:
        name, _, path = item.partition("=")
        if not name or not path:
            raise BadParameter(f"expected NAME=PATH, got {item!r}", param_hint=option)
        paths.setdefault(name, []).append(absolute(path))
    return {name: each[0] if len(each) == 1 else each for name, each in paths.items()}


def _features(given: Sequence[str]) -> list[str] | dict[str, list[str]]:
    groups: dict[str | None, list[str]] = {}
    for item in given:
        named = _NAMED.fullmatch(item)
        groups.setdefault(named and named[1], []).extend(
            patterns.split(named[2] if named else item)
        )
    if None in groups and len(groups) > 1:
        raise ArgumentError(f"name the input of {groups[None]} too, as in --features INPUT=a,b")
    return groups.get(None) or {str(name): names for name, names in groups.items()}


def _weight(given: Sequence[str]) -> str | dict[str, str]:
    factors: dict[str, list[str]] = {}
    for item in given:
        keyed = None if sources.is_data(item) else _KEYED.fullmatch(item)
        factors.setdefault(keyed[1].strip() if keyed else ALL, []).append(
            keyed[2] if keyed else item
        )
    products = {
        key: " * ".join(f"({text})" for text in each) if len(each) > 1 else each[0]
        for key, each in factors.items()
    }
    return products[ALL] if list(products) == [ALL] else products


def _shapes(given: Sequence[str]) -> Extents | dict[str, Extents]:
    if len(given) == 1 and "=" not in given[0]:
        return extents(given[0], "--shape")
    pairs = (item.rpartition("=") for item in given)
    return {name: extents(text, "--shape") for name, _, text in pairs}
