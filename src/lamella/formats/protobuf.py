"""Protobuf messages without a compiled schema, in the text and the binary format.

protobuf's tokenizer reads text, and its parser reads binary messages, for which a class is made
from the few fields that we know. A reader then asks a `Message` for the fields that it wants, and
is told which others the file has.
"""

import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from typing import Any

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.core.extras import require
from lamella.formats import limits

#: Field numbers to names and types: int, bool, str, bytes, "f4", "f8", or a schema. A field that is
#: missing from a schema keeps its number for a name, and its bytes.
Schema = Mapping[int, tuple[str, Any]]

_CLOSING = {"{": "}", "<": ">"}
_WORDS = {"true": True, "True": True, "t": True, "false": False, "False": False, "f": False}
_TYPES: dict[Any, str] = {
    int: "TYPE_INT64",
    bool: "TYPE_BOOL",
    "f4": "TYPE_FLOAT",
    "f8": "TYPE_DOUBLE",
    str: "TYPE_BYTES",  # Decoded here, within the limit on text.
    bytes: "TYPE_BYTES",
}
_NUMBERS_PER_LINE = 8
# The tokenizer takes much memory for each blank or escape, and quadratic time for backslashes.
_MOST_ESCAPES = 100_000
_LONG_RUN = re.compile(r"(?<!\s)\s{10000}|(?<!\\)\\{100}")


class Word(str):
    """The name of an enum's value, which is written without quotes."""

    __slots__ = ()


class Message:
    """Lists of values by field name. As in proto3, an absent field reads as zero or empty."""

    def __init__(self, name: str, fields: dict[str, list[Any]] | None = None) -> None:
        self.name = name
        self.fields = fields or {}
        self._asked: set[str] = set()

    def __contains__(self, field: str) -> bool:
        return field in self.fields

    def unread(self) -> list[str]:
        """The fields that nobody has asked for."""
        return [field for field in self.fields if field not in self._asked]

    def skip(self, *fields: str) -> None:
        self._asked.update(fields)

    def values(self, field: str, kind: Any = object, wanted: str = "") -> list[Any]:
        self._asked.add(field)
        found = self.fields.get(field, [])
        for value in found:
            if not isinstance(value, kind):
                shown = "a block" if isinstance(value, Message) else f"{value!r:.40}"
                raise FormatError(f"{field} in {self.name} must be {wanted}, got {shown}")
        return found

    def messages(self, field: str) -> list["Message"]:
        return self.values(field, Message, "a block")

    def message(self, field: str) -> "Message":
        found: Message = self._one(field, self.messages(field), Message(field))
        return found

    def texts(self, field: str) -> list[str]:
        return [str(text) for text in self.values(field, str, "text")]

    def text(self, field: str) -> str:
        return str(self._one(field, self.texts(field), ""))

    def integers(self, field: str) -> list[int]:
        return [int(value) for value in self.values(field, int, "an integer")]

    def integer(self, field: str) -> int:
        return int(self._one(field, self.integers(field), 0))

    def number(self, field: str) -> float:
        return float(self._one(field, self.numbers(field).tolist(), 0))

    def numbers(self, field: str) -> Buffer:
        found = self.values(field, int | float | np.ndarray, "a number")
        if any(isinstance(value, np.ndarray) for value in found):
            return np.concatenate([np.atleast_1d(value) for value in found])
        return np.array(found, np.float64)

    def flag(self, field: str) -> bool:
        return bool(self._one(field, self.values(field, int, "true or false"), False))

    def plain(self, fields: Iterable[str] | None = None) -> dict[str, Any]:
        """These fields, or all, as JSON and `to_text` take them. An enum is {"enum": name}."""
        chosen = [field for field in (self.fields if fields is None else fields) if field in self]
        content = {field: [_plain(item) for item in self.values(field)] for field in chosen}
        return {field: items[0] if len(items) == 1 else items for field, items in content.items()}

    def _one(self, field: str, found: list[Any], default: Any) -> Any:
        if len(found) > 1:
            raise FormatError(f"{self.name} has {field} {len(found)} times, and may have it once")
        return found[0] if found else default


def _plain(value: Any) -> Any:
    if isinstance(value, Message):
        return value.plain()
    if isinstance(value, bytes):
        raise FormatError(f"the text {value!r:.40} is not UTF-8")
    if isinstance(value, Word) or (isinstance(value, float) and not np.isfinite(value)):
        return {"enum": str(value)}
    return value


def _module(name: str) -> Any:
    return require(f"google.protobuf.{name}", "formats", "reading nnabla and LBANN models")


def from_text(name: str, text: str) -> Message:
    text_format = _module("text_format")
    limits.check_count("backslashes", text.count("\\"), _MOST_ESCAPES)
    limits.check_count("blocks", text.count("{") + text.count("<"), limits.MAX_BLOCKS)
    if _LONG_RUN.search(text):
        raise FormatError(f"{name} has 10,000 blanks or 100 backslashes in a row, past the limit")
    try:
        return _block(name, text_format.Tokenizer(text.split("\n")), "", 0)
    except text_format.ParseError as error:
        place = f" at line {error.GetLine()}" if error.GetLine() else ""
        reason = str(error).rpartition("': ")[2][:200]
        raise FormatError(f"{name} is truncated or damaged{place}: {reason}") from None


def _block(name: str, tokens: Any, closing: str, depth: int) -> Message:
    limits.check_nesting(depth)
    fields: dict[str, list[Any]] = {}
    while not (tokens.TryConsume(closing) if closing else tokens.AtEnd()):
        if tokens.AtEnd():
            raise tokens.ParseError(f"the block {name} is not closed")
        field = _type_url(tokens) if tokens.TryConsume("[") else tokens.ConsumeIdentifier()
        colon = tokens.TryConsume(":")
        values = fields.setdefault(field, [])
        if not tokens.TryConsume("["):
            values.append(_value(field, tokens, colon, depth))
        elif not tokens.TryConsume("]"):
            values.append(_value(field, tokens, colon, depth))
            while not tokens.TryConsume("]"):
                tokens.Consume(",")
                values.append(_value(field, tokens, colon, depth))
        if not tokens.TryConsume(","):
            tokens.TryConsume(";")
    return Message(name, fields)


def _type_url(tokens: Any) -> str:
    """The name under which an `Any` shows its content: [host/package.Type]."""
    parts = [tokens.ConsumeIdentifier()]
    while not tokens.TryConsume("]"):
        separator = "/" if tokens.LookingAt("/") else "."
        tokens.Consume(separator)
        parts += [separator, tokens.ConsumeIdentifier()]
    return f"[{''.join(parts)}]"


def _value(field: str, tokens: Any, colon: bool, depth: int) -> Any:
    token = tokens.token
    if token in _CLOSING:
        tokens.NextToken()
        return _block(field, tokens, _CLOSING[token], depth + 1)
    if not colon:
        raise tokens.ParseError(f"{field} must be followed by a colon or a block")
    if token[:1] in ("'", '"'):
        content: bytes = tokens.ConsumeByteString()
        try:
            return content.decode()
        except UnicodeDecodeError:
            return content
    if token in _WORDS:
        return tokens.ConsumeBool()
    if token[:1].isalpha() and token.lower() not in ("inf", "infinity", "nan"):
        return Word(tokens.ConsumeIdentifier())
    digits = token.lstrip("-")
    if len(digits) <= 20 and (digits.isdecimal() or digits.startswith("0x")):
        return tokens.ConsumeInteger()
    return tokens.ConsumeFloat()


def from_binary(name: str, content: bytes, schema: Schema) -> Message:
    types = tuple(
        (number, _TYPES[bytes if isinstance(kind, Mapping) else kind])
        for number, (_, kind) in schema.items()
    )
    try:
        parsed = _message_class(types).FromString(content)
    except (_module("message").DecodeError, ValueError):
        raise FormatError(f"{name} is truncated or damaged") from None
    fields: dict[str, list[Any]] = {}
    for descriptor, values in parsed.ListFields():
        field, kind = schema[descriptor.number]
        fields[field] = _decoded(field, kind, values)
    for item in _module("unknown_fields").UnknownFieldSet(parsed):
        if item.field_number in schema:  # It is not encoded as its type would be.
            raise FormatError(f"the field {schema[item.field_number][0]} is damaged")
        fields.setdefault(str(item.field_number), []).append(item.data)
    return Message(name, fields)


@cache
def _message_class(types: tuple[tuple[int, str], ...]) -> Any:
    """All its fields are repeated, so that one which is given twice can be refused."""
    fields = [
        {"name": f"field_{number}", "number": number, "type": kind, "label": "LABEL_REPEATED"}
        for number, kind in types
    ]
    file = _module("descriptor_pb2").FileDescriptorProto(name="schema.proto")
    file.message_type.add(name="Message", field=fields)
    return _module("message_factory").GetMessages([file])["Message"]


def _decoded(field: str, kind: Any, values: Any) -> list[Any]:
    if isinstance(kind, Mapping):
        return [from_binary(field, value, kind) for value in values]
    if kind is str:
        return [limits.as_text(field, value) for value in values]
    return [np.asarray(values, kind)] if kind in ("f4", "f8") else list(values)


def to_text(content: Mapping[str, Any], indent: str = "") -> Iterator[str]:
    """The lines of a message. A list is a repeated field, and None is left out."""
    for field, values in content.items():
        if isinstance(values, np.ndarray):
            for start in range(0, values.size, _NUMBERS_PER_LINE):
                row = values[start : start + _NUMBERS_PER_LINE]
                yield f"{indent}{field}: [{', '.join(map(str, row))}]"
            continue
        for value in values if isinstance(values, list | tuple) else [values]:
            if isinstance(value, Mapping) and set(value) != {"enum"}:
                lines = list(to_text(value, indent + "  "))
                yield f"{indent}{field} {{" + ("" if lines else "}")
                yield from [*lines, f"{indent}}}"] if lines else []
            elif value is not None:
                yield f"{indent}{field}: {_literal(value)}"


def _literal(value: Any) -> str:
    if isinstance(value, Mapping):
        return str(value["enum"])
    if isinstance(value, str):
        return f'"{_module("text_encoding").CEscape(value.encode(), False)}"'
    return str(value).lower()
