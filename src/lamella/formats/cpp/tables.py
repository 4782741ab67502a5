"""An executable as the tables that the driver runs (csrc/embedded/driver.h), in a namespace."""

from collections.abc import Iterable, Sequence
from typing import Any

from lamella.compiler.free_sizes.sizes import Extent, fixed_at
from lamella.compiler.standalone.executable import (
    ARENA,
    INPUT,
    PACKED,
    RESULT,
    WEIGHTS,
    Launch,
    Standalone,
)
from lamella.formats.cpp import kernels, loops
from lamella.formats.cpp.formulas import Formulas
from lamella.formats.cpp.text import bytes_literal, quoted

_KINDS = {
    INPUT: "kArgument",
    RESULT: "kArgument",
    ARENA: "kArena",
    WEIGHTS: "kWeights",
    PACKED: "kPacked",
}


def at_usual(executable: Standalone, launches: Iterable[Launch]) -> list[tuple[str, Any]]:
    """As `kernels` takes them. A loop has no name."""
    sizes = executable.usual
    return [(x.kernel, fixed_at(x.settings, sizes)) if x.native else ("", ()) for x in launches]


def static_bytes(executable: Standalone) -> int:
    parts = executable.setup, executable.launches
    return kernels.static_bytes(*(at_usual(executable, launches) for launches in parts))


class Tables:
    """The text defines `network()`, and `extent(k, lengths)` for each of the `wanted` formulas."""

    def __init__(self, executable: Standalone, wanted: Sequence[Extent]) -> None:
        self._executable, self._wanted = executable, wanted
        places = {axis: n for n, length in enumerate(executable.lengths) for axis in length.axes}
        self._formulas = Formulas(places)
        self._parts: list[str] = []
        #: The name of each array and loop by its text, so that equal ones are written once.
        self._names: dict[tuple[str, str], str] = {}

    def text(self) -> list[bytes]:
        executable, weights, blocks = self._executable, [], []
        for number, block in enumerate(executable.blocks):
            name = f"weights{number}" if block.kind == WEIGHTS else "nullptr"
            blocks.append(f"{{Kind::{_KINDS[block.kind]}, {name}}}")
            if block.kind == WEIGHTS:
                start = f"alignas(64) const char {name}[] =\n".encode()
                weights += [start, bytes_literal(block.content), b";\n"]
        lengths = [
            f"{{{x.least}, {x.step}, {x.most}, {x.usual}, {str(x.may_be_empty).lower()}}}"
            for x in executable.lengths
        ]
        fields = [
            self._array("Block", blocks),
            self._array("Launch", [*map(self._launch, executable.setup)], "\n  "),
            self._array("Launch", [*map(self._launch, executable.launches)], "\n  "),
            str(sum(block.nbytes for block in executable.blocks if block.kind == ARENA)),
            self._array("Length", lengths),
            self._sizes(),
        ]
        self._parts += [
            f"constexpr Plan plan = {{{', '.join(fields)}}};",
            _NETWORK.format(bytes=static_bytes(executable)),
        ]
        return [*weights, "\n".join(self._parts).encode()]

    def _launch(self, launch: Launch) -> str:
        number = self._formulas.number
        places = [
            f"{{{x.block}, {number(x.offset)}}}" if x else "{-1, {0}}" for x in launch.operands
        ]
        if launch.native:
            ((name, usual),) = at_usual(self._executable, [launch])
            given = [
                f"{{{quoted(key)}, {self._array('Number', [*map(number, values)])}}}"
                for key, values in launch.settings
            ]
            start = f"{kernels.factory(name, usual)}, nullptr, {self._array('Given', given)}"
        else:
            start = f"nullptr, {self._loop(launch)}, nullptr, 0"
        layer = f"  /* {quoted('.'.join(launch.path))} */" if launch.path else ""
        return f"{{{start}, {self._array('Place', places)}, {number(launch.when)}{layer}}}"

    def _loop(self, launch: Launch) -> str:
        lines = loops.body(launch.settings, launch.operands, self._formulas)
        start = "int {}(void* const* operands, [[maybe_unused]] const Index* n)"
        return self._defined("loop", start, "".join([" {", *(f"\n  {x}" for x in lines), "\n}"]))

    def _sizes(self) -> str:
        """The last of the plan's fields. All formulas must be known by now."""
        executable, formulas = self._executable, self._formulas
        if not executable.lengths:
            return "nullptr, 0"
        conditions = [f"{formulas.text(extent)} > 0" for extent in executable.requires]
        wanted = ", ".join(map(formulas.text, self._wanted))
        lines = [*formulas.statements(), f"return {' && '.join(conditions) or 'true'};"]
        start = "bool sizes([[maybe_unused]] const Index* lengths, [[maybe_unused]] Index* n) {"
        self._parts += [start, *(f"  {line}" for line in lines), "}"]
        if wanted:
            self._parts.append(_EXTENT.format(count=len(formulas), wanted=wanted))
        return f"sizes, {len(formulas)}"

    def _array(self, kind: str, items: Sequence[str], gap: str = "") -> str:
        """A pointer and a count."""
        if not items:
            return "nullptr, 0"
        content = f",{gap or ' '}".join(items)
        name = self._defined(kind.lower(), f"constexpr {kind} {{}}", f"[] = {{{gap}{content}}};")
        return f"{name}, {len(items)}"

    def _defined(self, stem: str, start: str, rest: str) -> str:
        if (stem, rest) not in self._names:
            name = self._names[stem, rest] = f"{stem}{len(self._names)}"
            self._parts.append(start.format(name) + rest)
        return self._names[stem, rest]


_EXTENT = """\
[[maybe_unused]] int extent(int which, const Index* lengths) {{
  Index n[{count}];
  if (!sizes(lengths, n)) return -1;
  const Index extents[] = {{{wanted}}};
  return static_cast<int>(maximum<Index>(extents[which], 0));
}}"""

_NETWORK = """
const Network& network() {{
  alignas(64) static std::byte storage[{bytes}];
  static const Network made(plan, storage, sizeof storage);
  return made;
}}
// The weights are packed as the program loads, so that no call has to wait for it.
[[maybe_unused]] const Network& loaded = network();
"""
