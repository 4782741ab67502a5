"""The layers of a prototext file, in either dialect, and the edges between them."""

import re
from pathlib import Path
from typing import Any

from lamella import nn
from lamella.core.errors import ArgumentError, FormatError
from lamella.formats import limits, protobuf
from lamella.formats.protobuf import Message

#: A layer's fields that say where and in what precision LBANN runs it.
PLACEMENT = ("data_layout", "device_allocation", "datatype", "grid_tag", "parallel_strategy")
#: The layers that only hand their input on.
PASS_THROUGH = ("identity", "split", "dummy", "evaluation")
OPERATOR_URL = "type.googleapis.com/lbann_data.{}Operator"

_COMMON = ("name", "parents", "children", "weights", "hint_layer", "freeze", *PLACEMENT)
_OPERATOR_FIELDS = {"clamp": {1: ("min", "f8"), 2: ("max", "f8")}}


class Layer:
    def __init__(self, message: Message, position: int) -> None:
        self.name = message.text("name") or f"layer{position}"
        others = {key: items for key, items in message.fields.items() if key not in _COMMON}
        blocks = [key for key in others if any(isinstance(item, Message) for item in others[key])]
        if len(blocks) != 1:
            raise FormatError(f"layer {self.name!r} must have one type block, got {blocks}")
        #: The name and the content of its type block, or of the one operator in it.
        self.kind, self.block = blocks[0], message.message(blocks[0])
        if self.kind == "operator_layer" and len(operators := self.block.messages("ops")) == 1:
            self.kind, self.block = _operator(operators[0].message("parameters"))
        self.parents = names(message, "parents")
        self.children = names(message, "children")
        self.weights = names(message, "weights")
        self.hint = message.text("hint_layer")
        self.frozen = message.flag("freeze")
        self.placement = message.plain(PLACEMENT)
        #: Fields beside the block that are not known.
        self.unknown = [key for key in others if key not in blocks and any(others[key])]


def metadata_of(model: nn.Model) -> dict[str, Any]:
    """What reading has noted of the model's file."""
    kept = model.metadata.get("lbann") if isinstance(model, nn.Model) else None
    if not kept:
        raise ArgumentError(
            "this model was not read from an LBANN file, so it has no objective and no strategy"
        )
    return dict(kept)


def read_text(path: Path) -> str:
    # LBANN skips comments, whatever their encoding.
    return limits.read_model(path, limits.MAX_TEXT_BYTES).decode("utf-8-sig", "replace")


def names(message: Message, key: str) -> list[str]:
    """A repeated field, which in the older dialect is one string with spaces."""
    return [name for text in message.texts(key) for name in text.split()]


def numbers(message: Message, key: str, kind: Any = int) -> list[Any]:
    """Likewise, for numbers."""
    if not any(isinstance(item, str) for item in message.fields.get(key, ())):
        return message.integers(key) if kind is int else list(message.numbers(key).tolist())
    try:
        return [kind(word) for word in names(message, key)]
    except ValueError:
        raise FormatError(f"{key} in {message.name} must be numbers with spaces between") from None


def layers_of(model: Message) -> dict[str, Layer]:
    """Each layer by name. An edge that is given on one side is completed on the other."""
    messages = model.messages("layer")
    limits.check_count("layers", len(messages), limits.MAX_LAYERS)
    layers: dict[str, Layer] = {}
    for position, message in enumerate(messages):
        layer = Layer(message, position)
        if layers.setdefault(layer.name, layer) is not layer:
            raise FormatError(f"two layers are named {layer.name!r}")
    for layer in layers.values():
        limits.check_count("edges", len(layer.parents) + len(layer.children), limits.MAX_LAYERS)
        for name in (*layer.parents, *layer.children, *[layer.hint] * bool(layer.hint)):
            if name not in layers:
                raise FormatError(f"layer {layer.name!r} refers to {name!r}, which is no layer")
    for own, other in (("parents", "children"), ("children", "parents")):
        known = {(layer.name, name) for layer in layers.values() for name in getattr(layer, other)}
        for layer in layers.values():
            for name in dict.fromkeys(getattr(layer, own)):
                if (name, layer.name) not in known:
                    getattr(layers[name], other).append(layer.name)
    return layers


def _operator(parameters: Message) -> tuple[str, Message]:
    """Its name as the layer of older releases had it, and its settings."""
    url = parameters.text("type_url") or next(iter(parameters.fields), "")
    name = url.strip("[]").rpartition(".")[2].removesuffix("Operator")
    kind = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).lower() or "operator_layer"
    if "type_url" not in parameters:
        return kind, parameters.message(url)
    parts = parameters.values("value", str | bytes, "bytes")
    content = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    schema = _OPERATOR_FIELDS.get(kind, {1: ("constant", "f8")})
    return kind, protobuf.from_binary(kind, content, schema)
