"""What the reader and the writer must agree on."""

import zlib
from collections.abc import Sequence
from typing import Any

from lamella.core.dtypes import Buffer
from lamella.formats import limits
from lamella.formats.catalog import built_in_layers
from lamella.nn.interface import Transform

# Keys of a file's metadata, whose values are JSON.
FEATURE_NAMES, CLASS_NAMES = "feature_names", "class_names"
#: The objects that the samples are, as in a model's own metadata.
PER = "per"
#: Sample shapes that are known to work, where the lengths are free only within bounds.
USUAL_SHAPES = "lamella.usual_shapes"

#: ONNX's name for each mode of padding.
PAD_MODES = {"zeros": "constant", "reflect": "reflect", "replicate": "edge", "circular": "wrap"}

#: Starts the doc string of the node that ends a fitted transform. The rest describes the layer,
#: for when an optimizer has changed the graph, so that its own description no longer holds.
TRANSFORM_MARK = "lamella.transform "


def in_blocks(values: Buffer, order: Sequence[int]) -> Buffer:
    """Equal blocks of rows, in another order."""
    return values.reshape(len(order), -1)[list(order)].reshape(values.shape)


def checksum_of(array: Buffer) -> int:
    return zlib.crc32(array.tobytes())


def parse_transform(text: str) -> dict[str, Any]:
    return dict(limits.parse_json("a transform", text.removeprefix(TRANSFORM_MARK).encode()))


def transform_classes() -> dict[str, type[Transform]]:
    return {name: kind for name, kind in built_in_layers().items() if issubclass(kind, Transform)}
