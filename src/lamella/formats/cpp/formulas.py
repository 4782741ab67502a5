"""The numbers that follow from the lengths of a sample, which each call computes once."""

from collections.abc import Mapping
from typing import Any

from lamella.backends.printing import literal
from lamella.compiler.free_sizes.sizes import AXIS, Extent, Size

_FORMS = {
    "+": "{} + {}",
    "-": "{} - {}",
    "*": "{} * {}",
    "//": "floor_quotient(Int({}), Int({}))",
    "%": "floor_remainder(Int({}), Int({}))",
    "min": "minimum<Index>({}, {})",
    "max": "maximum<Index>({}, {})",
}


class Formulas:
    """Gives each a place in the array `n`. `lengths` has the place of each axis among those."""

    def __init__(self, lengths: Mapping[str, int]) -> None:
        self._lengths = lengths
        #: By the text that computes it from earlier ones.
        self._places: dict[str, int] = {}
        # Not by equality, since Sizes that are equal in all trials may differ at a length of 0.
        self._seen: dict[int, tuple[Size, int]] = {}

    def __len__(self) -> int:
        return len(self._places)

    def text(self, extent: Extent) -> str:
        return f"n[{self._place(extent)}]" if isinstance(extent, Size) else str(int(extent))

    def number(self, value: Any) -> str:
        """As the driver's `Number`."""
        if isinstance(value, Size):
            return f"{{0, {self._place(value)}}}"
        return f"{{{literal(float(value))}}}"

    def statements(self) -> list[str]:
        return [f"n[{place}] = {text};" for text, place in self._places.items()]

    def _place(self, size: Size) -> int:
        if id(size) not in self._seen:
            if size.function == AXIS:
                text = f"lengths[{self._lengths[size.operands[0]]}]"
            else:
                text = _FORMS[size.function].format(*map(self.text, size.operands))
            self._seen[id(size)] = size, self._places.setdefault(text, len(self._places))
        return self._seen[id(size)][1]
