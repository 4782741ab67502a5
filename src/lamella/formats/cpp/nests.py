"""What the printed loops are written with: a function's body, and its operands."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from lamella.backends.printing import statements, type_of
from lamella.compiler.free_sizes.sizes import Extent
from lamella.core.array import Spec
from lamella.formats.cpp.formulas import Formulas
from lamella.primitives.expression import Expression


class Nest:
    """The body of `int loop(void* const* operands, const Index* n)`."""

    def __init__(self, formulas: Formulas) -> None:
        self.lines: list[str] = []
        self.text = formulas.text
        self._depth = self._names = 0

    def add(self, *lines: str) -> None:
        self.lines += ["  " * self._depth + line for line in lines]

    def define(self, kind: str, value: str) -> str:
        """The name of a new variable of this type."""
        name = self._name("t")
        self.add(f"{kind} {name} = {value};")
        return name

    def table(self, kind: str, entries: Sequence[str]) -> str:
        name = self._name("table")
        self.add(f"static const {kind} {name}[] = {{{', '.join(entries) or 0}}};")
        return name

    def evaluate(self, expression: Expression, *operands: str) -> list[str]:
        """Its outputs, as names that last until the block ends."""
        for step, line in zip(
            expression.instructions, statements(expression, "{{{0}}}"), strict=True
        ):
            # Fused with a sum, a product would not be rounded, and a * a - a * a could be below 0.
            rounded = step.code == "multiply" and step.dtype.kind == "f"
            self.add("volatile " * rounded + line.format(*operands))
        return [f"v{position}" for position in expression.outputs]

    @contextmanager
    def between(self, start: str, stop: str) -> Iterator[str]:
        index = self._name("i")
        with self.block(f"for (Index {index} = {start}; {index} < {stop}; ++{index}) "):
            yield index

    @contextmanager
    def over(self, *shape: Extent) -> Iterator[list[str]]:
        """An index for each axis, of which the last runs fastest."""
        indices = ["0" if extent == 1 else self._name("i") for extent in shape]
        loops = [
            f"for (Index {i} = 0; {i} < {self.text(extent)}; ++{i}) "
            for i, extent in zip(indices, shape, strict=True)
            if i != "0"
        ]
        self.add(*(loop.rstrip() for loop in loops[:-1]))
        # With one pass all the same, so that `continue` has a loop.
        with self.block(loops[-1] if loops else "for ([[maybe_unused]] int once : {0}) "):
            yield indices

    @contextmanager
    def block(self, heading: str = "") -> Iterator[None]:
        self.add(f"{heading}{{")
        self._depth += 1
        yield
        self._depth -= 1
        self.add("}")

    def _name(self, stem: str) -> str:
        self._names += 1
        return f"{stem}{self._names}"


class View:
    """An operand. Indexing gives the text of an element, and broadcasts as NumPy does."""

    def __init__(self, nest: Nest, slot: int, spec: Spec, strides: Sequence[Extent]) -> None:
        self.spec, self.type = spec, type_of(spec.dtype)
        self.shape: tuple[Any, ...] = spec.shape
        self._name, self._strides, self._text = f"x{slot}", strides, nest.text
        nest.add(
            f"[[maybe_unused]] auto* {self._name} = static_cast<{self.type}*>(operands[{slot}]);"
        )

    def __getitem__(self, indices: Sequence[str]) -> str:
        own = indices[len(indices) - len(self.shape) :]
        terms = [
            index if stride == 1 else f"{_bracketed(index)} * {self._text(stride)}"
            for index, extent, stride in zip(own, self.shape, self._strides, strict=True)
            if extent != 1 and index != "0"
        ]
        return f"{self._name}[{' + '.join(terms) or 0}]"


def replaced(indices: Sequence[str], axis: int, index: str) -> list[str]:
    return [*indices[:axis], index, *indices[axis + 1 :]]


def _bracketed(text: str) -> str:
    return text if text.isalnum() else f"({text})"
