"""The library's own C++ kernels and their driver, as text for a written file.

A launch is a kernel's name and its settings. docs/kernels.md has the rules that let any of the
files in `csrc/` be joined in one translation unit.
"""

import hashlib
import math
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from lamella.backends.cpu.binding import PACKER

Settings = Iterable[tuple[str, Sequence[float]]]
Launch = tuple[str, Settings]

_DRIVER = "embedded/driver.h"
_INSTEAD = {"runtime/host.h": "embedded/host.h"}
_OWN_INCLUDE = re.compile(r'^#include "(.+)"\n', re.MULTILINE)
_REGISTRATION = re.compile(r"^const Registration [^;]*;\n", re.MULTILINE)
_REGISTERED = re.compile(r'[{(]"(\w+)",\s+([^{}()]+)[})]')
_NAMESPACE = re.compile(r"^namespace (lamella[\w:]*) \{\n", re.MULTILINE)


@dataclass(frozen=True)
class _File:
    """A source file, as it is joined to others."""

    includes: tuple[str, ...]
    #: The system's headers and the macros, which stay outside any namespace.
    opening: str
    body: str
    #: The factory of each kernel that it registers, and the namespace in which that is known.
    factories: dict[str, str]
    scope: str


def text(launches: Iterable[Launch]) -> str:
    """The driver and the kernels of these launches. Any number of such texts can be joined."""
    names = sorted({_kernel(*launch) for launch in launches})
    files = _files()
    pieces = [
        _piece(path, files[path].opening, files[path].body)
        for path in _needed([_DRIVER, *map(_registrar, names)])
    ]
    for name in names:
        file = files[_registrar(name)]
        line = f"constexpr Factory factory_of_{name} = {file.factories[name]};"
        pieces.append(_piece(f"factory_of_{name}", "", f"namespace {file.scope} {{\n{line}\n}}\n"))
    around = [_read(_root() / "embedded" / name) for name in ("prologue.h", "epilogue.h")]
    return "\n".join([around[0], *pieces, around[1]])


def namespace() -> str:
    """That of the driver and of its tables (csrc/embedded/plan.h)."""
    return f"{_edition()}::lamella::embedded"


def factory(name: str, settings: Settings) -> str:
    """The C++ expression for what makes this launch's kernel."""
    kernel = _kernel(name, settings)
    made = f"{_edition()}::{_files()[_registrar(kernel)].scope}::factory_of_{kernel}"
    return f"packer_of<{made}>" if name.endswith(PACKER) else made


def static_bytes(setup: Iterable[Launch], launches: Iterable[Launch]) -> int:
    """Storage for the kernels and their packed weights that is enough on any instruction set.

    Only the pages that are used take memory.
    """
    # The driver's passing pool, and what a search or the compiler of expressions holds at a time.
    total = 6 << 20
    for name, settings in setup:
        total += _kernel_bytes(settings) + 4 * _packed_floats(name, dict(settings))
    return total + sum(_kernel_bytes(settings) for _, settings in launches)


def _kernel_bytes(settings: Settings) -> int:
    """Its objects are of a fixed size, and its tables follow its settings or a window's taps."""
    given = dict(settings)
    taps = int(sum(given.get("kernel", ())) + sum(given.get("stride", ())))
    return 32768 + 256 * (sum(map(len, given.values())) + taps)


def _packed_floats(name: str, given: dict[str, Sequence[float]]) -> int:
    def count(key: str) -> int:
        return int(math.prod(given.get(key, (0,))))

    def padded(channels: int) -> int:  # To the widest of vectors.
        return -(-channels // 16) * 16

    if name == "pack_gate_weights":
        return count("gates") * count("depth") * padded(count("columns"))
    assert name == "conv" + PACKER, name
    groups, sources, targets = map(count, ("groups", "in_channels", "out_channels"))
    if _is_depthwise(given):
        return padded(targets) * count("kernel")
    if count("transposed"):
        sources, targets = targets, sources
    plain = padded(targets // groups) * sources * count("kernel")
    if _is_direct(given):
        return plain
    # See `has_room` in csrc/kernels/conv/tiling.cpp.
    return plain + min(24 * plain, 3 << 20)


def _is_depthwise(conv: dict[str, Sequence[float]]) -> bool:
    return 1 < conv["groups"][0] == conv["in_channels"][0] == conv["out_channels"][0]


def _is_direct(conv: dict[str, Sequence[float]]) -> bool:
    """Whether the direct method is chosen on every instruction set."""
    return conv["groups"][0] == 1 and (any(conv.get("direct", ())) or max(conv["kernel"]) == 1)


def _kernel(name: str, settings: Settings) -> str:
    """The registered kernel for a launch. A convolution goes without algorithms it cannot use."""
    name = name.removesuffix(PACKER)
    if name != "conv":
        return name
    given = dict(settings)
    return (
        "depthwise_conv" if _is_depthwise(given) else "direct_conv" if _is_direct(given) else name
    )


@cache
def _registrar(kernel: str) -> str:
    (path,) = (path for path, file in _files().items() if kernel in file.factories)
    return path


def _needed(roots: Iterable[str]) -> list[str]:
    """Each file after those that it includes. A header brings the .cpp of the same name."""
    files, waiting = _files(), [*roots]
    order: dict[str, None] = {}

    def visit(path: str) -> None:
        if path in order:
            return
        for included in files[path].includes:
            visit(included)
        order[path] = None
        if (definitions := path.removesuffix(".h") + ".cpp") in files:
            waiting.append(definitions)

    while waiting:
        visit(waiting.pop(0))
    return [*order]


def _piece(name: str, opening: str, body: str) -> str:
    guard = re.sub(r"\W", "_", f"{_edition()}_{name}").upper()
    return (
        f"#ifndef {guard}\n#define {guard}\n{opening}"
        f"namespace {{\nnamespace {_edition()} {{\n{body}}}\n}}\n#endif\n"
    )


def _parsed(path: str, source: str) -> _File:
    includes = [_INSTEAD.get(name, name) for name in _OWN_INCLUDE.findall(source)]
    factories = dict(_REGISTERED.findall("".join(_REGISTRATION.findall(source))))
    source = _REGISTRATION.sub("", _OWN_INCLUDE.sub("", source)).replace("#pragma once\n", "")
    start = _NAMESPACE.search(source)
    assert start, path
    opening, body, scope = source[: start.start()], source[start.start() :], start[1]
    # A file that is private throughout gets a namespace of its own, so its names meet no others.
    first, last = f"{start[0]}namespace {{\n", f"}}  // namespace\n}}  // namespace {scope}\n"
    if body.startswith(first) and body.endswith(last) and body.count("namespace {") == 1:
        own = re.sub(r"\W", "_", path.removeprefix("kernels/"))
        body = f"{start[0]}namespace {own} {{\n{body.removeprefix(first)}"
        scope += f"::{own}"
    return _File(tuple(includes), re.sub(r"\n{3,}", "\n\n", opening), body, factories, scope)


@cache
def _files() -> dict[str, _File]:
    return {path: _parsed(path, source) for path, source in _sources().items()}


@cache
def _edition() -> str:
    """A name for this state of the sources. Files of other releases share no name with these."""
    return "lamella_" + hashlib.sha256(repr(_sources()).encode()).hexdigest()[:10]


@cache
def _sources() -> dict[str, str]:
    root = _root()
    paths = [*root.glob("kernels/**/*"), *root.glob("embedded/*"), *root.glob("runtime/*")]
    names = {path.relative_to(root).as_posix() for path in paths if path.suffix in (".h", ".cpp")}
    left_out = {"kernels/registry.cpp", "embedded/prologue.h", "embedded/epilogue.h"}
    shared = {"runtime/kernel.h", "runtime/settings.h"}
    kept = {name for name in names - left_out if name in shared or not name.startswith("runtime")}
    return {name: _read(root / name) for name in sorted(kept)}


def _root() -> Path:
    """A wheel has the sources beside this module, and an editable install in its checkout."""
    here = Path(__file__).resolve().parent
    return here / "csrc" if (here / "csrc").is_dir() else here.parents[3] / "csrc"


def _read(path: Path) -> str:
    return path.read_text("utf-8")
