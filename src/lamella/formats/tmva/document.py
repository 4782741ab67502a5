"""XML elements: reading them within the limits, and making them."""

import re
import reprlib
from collections.abc import Collection
from typing import Any
from xml.etree.ElementTree import Element, ParseError, SubElement, TreeBuilder

import numpy as np

from lamella.core.dtypes import FLOAT32, FLOAT64, Buffer, Shape
from lamella.core.errors import FormatError
from lamella.core.extras import require
from lamella.formats import limits

MOST_ELEMENTS = 1_000_000
_LARGEST = float(np.finfo(FLOAT32).max)
# UTF-16, or a declaration of an encoding that is not Unicode's.
_STATES_ENCODING = re.compile(
    rb"\xff\xfe|\xfe\xff|<?\0|<\?xml[^>]*encoding\s*=\s*[\"'](?!(?i:utf))"
)


class _BoundedTree(TreeBuilder):
    _depth = _count = 0

    def start(self, tag: str, attributes: dict[str, str], /) -> Element:
        self._depth += 1
        self._count += 1
        limits.check_nesting(self._depth)
        limits.check_count("XML elements", self._count, MOST_ELEMENTS)
        return super().start(tag, attributes)

    def end(self, tag: str, /) -> Element:
        self._depth -= 1
        return super().end(tag)


def parse(content: bytes) -> Element:
    xml = require("defusedxml.ElementTree", "formats", "reading TMVA files")
    defused = require("defusedxml", "formats", "reading TMVA files")
    parser = xml.DefusedXMLParser(target=_BoundedTree(), forbid_dtd=True)
    try:
        # ROOT states no encoding, and copies the bytes of titles and paths as they are.
        stated = _STATES_ENCODING.match(content)
        parser.feed(content if stated else content.decode("utf-8-sig", "replace").lstrip())
        root: Element = parser.close()
    except defused.DefusedXmlException:
        raise FormatError("it has a DOCTYPE or entities, which no TMVA file needs") from None
    except FormatError:
        raise
    except (LookupError, ValueError) as error:
        raise FormatError(f"its encoding is not supported ({error}); save it as UTF-8") from None
    except ParseError as error:
        raise FormatError(f"it is truncated or is not XML: {error}") from None
    return root


def last(parent: Element, path: str) -> Element:
    """Where there is a set of numbers per class, the last is that of all classes together."""
    if not (found := parent.findall(path)):
        raise FormatError(f"<{parent.tag}> has no <{path}>")
    return found[-1]


def listed(parent: Element, tag: str | None, counter: str) -> list[Element]:
    """The children that the attribute `counter` says there are."""
    items = [item for item in parent if tag in (None, item.tag)]
    if len(items) != (count := integer(parent, counter, 0)):
        raise FormatError(f"<{parent.tag}> has {counter}={count}, but holds {len(items)}")
    return items


def option(setup: Element, name: str, default: str, among: Collection[str] = ()) -> str:
    """One that the method was booked with, whose case does not matter."""
    given = (setup.findtext(f"Options/Option[@name='{name}']") or "").strip() or default
    return _one_of(f"the option {name}", given, among) if among else given


def info(setup: Element, name: str) -> str:
    found = setup.find(f"GeneralInfo/Info[@name='{name}']")
    return "" if found is None else found.get("value", "").strip()


def task(setup: Element) -> str | None:
    given = info(setup, "AnalysisType")
    known = ("Classification", "Multiclass", "Regression")
    return _one_of("the AnalysisType", given, known) if given else None


def _one_of(what: str, given: str, known: Collection[str]) -> str:
    for word in known:
        if word.casefold() == given.casefold():
            return word
    raise FormatError(f"{what} must be one of {', '.join(known)}, but is {reprlib.repr(given)}")


def text(element: Element, name: str, among: Collection[str] = ()) -> str:
    if (value := element.get(name)) is None:
        raise FormatError(f"<{element.tag}> has no attribute {name}")
    if among and value not in among:
        raise _wrong(element, name, f"one of {', '.join(among)}")
    return value


def integer(element: Element, name: str, least: int = 1, most: int = limits.MAX_ELEMENTS) -> int:
    value = text(element, name).strip()
    if not (value.isdecimal() and len(value) < 20 and least <= int(value) <= most):
        raise _wrong(element, name, f"a whole number from {least} to {most:,}")
    return int(value)


def flag(element: Element, name: str) -> bool:
    """Older files lack the later flags."""
    return name in element.attrib and bool(integer(element, name, 0, 1))


def real(element: Element, name: str) -> float:
    return float(_parsed(f"{name} of <{element.tag}>", text(element, name), 1)[0])


def numbers(element: Element, count: int) -> Buffer:
    return _parsed(f"<{element.tag}>", element.text or "", count)


def matrix(element: Element, shape: Shape, names: tuple[str, str] = ("Rows", "Columns")) -> Buffer:
    if (stated := tuple(integer(element, name) for name in names)) != shape:
        raise FormatError(f"<{element.tag}> must have shape {shape}, but has {stated}")
    return numbers(element, shape[0] * shape[1]).reshape(shape)


def _parsed(what: str, content: str, count: int) -> Buffer:
    words = content.split(maxsplit=count)
    if len(words) != count:
        found = "more" if len(words) > count else len(words)
        raise FormatError(f"{what} must hold {count:,} number(s), but holds {found}")
    try:
        values = np.array(words, FLOAT64)
    except ValueError:
        raise FormatError(f"{what} holds something that is not a number") from None
    if not (abs(values) <= _LARGEST * (1 + 1e-8)).all():
        raise FormatError(f"{what} holds a number that is not finite")
    return values


def _wrong(element: Element, name: str, wanted: str) -> FormatError:
    found = reprlib.repr(element.get(name))
    return FormatError(f"{name} of <{element.tag}> must be {wanted}, but is {found}")


def add(parent: Element, tag: str, values: Buffer | None = None, /, **attributes: Any) -> Element:
    """A new child. `values` are written with all the digits of their dtype."""
    element = SubElement(parent, tag, {name: str(item) for name, item in attributes.items()})
    if values is not None:
        form = ".9g" if values.dtype == FLOAT32 else ".17g"
        element.text = " ".join([format(value, form) for value in values.ravel().tolist()])
    return element
