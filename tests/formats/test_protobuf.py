"""Protobuf messages without a compiled schema. ONNX's classes write the binary ones."""

import pytest
from onnx import AttributeProto, TensorProto

from lamella.core.errors import FormatError
from lamella.formats import protobuf

TENSOR = {1: ("dims", int), 4: ("float_data", "f4"), 7: ("int64_data", int)}
ATTRIBUTE = {1: ("name", str), 5: ("t", TENSOR), 7: ("floats", "f4")}


def test_text_has_the_forms_that_protobuf_allows():
    text = r"""a: 0x10, a: [-2, 3]; b < c: 'x\ty' "z" d: [{e: t}, {e: False}] > # A comment.
        f: -inf g: 1e-3f h: [] [host.org/p.T] { i: WORD }"""
    plain = protobuf.from_text("it", text).plain()
    assert plain == {
        "a": [16, -2, 3],
        "b": {"c": "x\tyz", "d": [{"e": True}, {"e": False}]},
        "f": {"enum": "-inf"},
        "g": 1e-3,
        "h": [],
        "[host.org/p.T]": {"i": {"enum": "WORD"}},
    }
    assert protobuf.from_text("it", "\n".join(protobuf.to_text(plain))).plain() | {"h": []} == plain


def test_binary_numbers_are_read_packed_or_not():
    tensor = TensorProto(dims=[2, -1], float_data=[0.5, 3], int64_data=[-(2**63), 300])
    content = AttributeProto(name="π", t=tensor, floats=[1, -2], s=b"other").SerializeToString()
    message = protobuf.from_binary("it", content, ATTRIBUTE)
    assert (message.text("name"), message.numbers("floats").tolist()) == ("π", [1, -2])
    inner = message.message("t")
    assert (inner.integers("dims"), inner.integers("int64_data")) == ([2, -1], [-(2**63), 300])
    assert inner.numbers("float_data").tolist() == [0.5, 3]
    assert (message.unread(), message.values("4")) == (["4"], [b"other"])


@pytest.mark.parametrize(
    ("content", "reason"),
    [
        (b"\x0a\x05ab", "it is truncated or damaged"),
        (b"\x2a\x03\x3a\x01\x80", "t is truncated or damaged"),
        (b"\x08\x01", "the field name is damaged"),
        (b"\x0a\x01\xff", "name is not UTF-8"),
        (b"\x0a\x01a\x0a\x01b", "it has name 2 times"),
    ],
)
def test_damaged_binary_messages_are_refused(content, reason):
    with pytest.raises(FormatError, match=reason):
        protobuf.from_binary("it", content, ATTRIBUTE).text("name")
