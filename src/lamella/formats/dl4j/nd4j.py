"""ND4J's binary arrays, and its normalizers, which become a network's first and last layers."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats import limits

_DTYPES = {
    "FLOAT": ">f4",
    "DOUBLE": ">f8",
    "HALF": ">f2",
    "BFLOAT16": ">u2",
    "LONG": ">i8",
    "INT": ">i4",
    "SHORT": ">i2",
    "BYTE": "i1",
    "BOOL": "u1",
    "UBYTE": "u1",
    "UINT16": ">u2",
    "UINT32": ">u4",
    "UINT64": ">u8",
}
# The type of a buffer's length, by its allocation mode.
_COUNTS = {
    **dict.fromkeys(("LONG_SHAPE", "MIXED_DATA_TYPES"), ">i8"),
    **dict.fromkeys(("JAVACPP", "HEAP", "DIRECT"), ">i4"),
}
# What VGG16ImagePreProcessor subtracts from the three channels.
_VGG_MEANS = (123.68, 116.779, 103.939)


class DataStream:
    """Big-endian numbers and strings. `name` is the entry that errors speak of."""

    def __init__(self, name: str, content: bytes) -> None:
        self._name, self._content, self._position = name, content, 0

    def numbers(self, dtype: str, count: int) -> Buffer:
        size = np.dtype(dtype).itemsize * count
        left = len(self._content) - self._position
        if not 0 <= size <= left:
            raise FormatError(
                f"{self._name} is truncated or damaged: it announces {size:,} bytes "
                f"where {left:,} are left"
            )
        self._position += size
        return np.frombuffer(self._content, dtype, count, self._position - size)

    def integer(self, dtype: str = ">i4") -> int:
        return int(self.numbers(dtype, 1)[0])

    def text(self) -> str:
        return self.numbers("u1", self.integer(">u2")).tobytes().decode(errors="replace")

    def array(self) -> Buffer:
        """It goes by the strides, since real files state orders that they do not have."""
        header, data = self._buffer(), self._buffer()
        rank = int(header[0]) if header.size and header.dtype.kind == "i" else -1
        if rank < 0 or header.size != 2 * rank + 4:
            raise FormatError(f"{self._name} is damaged: it has no valid shape")
        limits.check_count(f"axes in {self._name}", rank, limits.MAX_AXES)
        shape, strides = header[1 : rank + 1].tolist(), header[rank + 1 : 2 * rank + 1].tolist()
        limits.check_shape(self._name, shape)
        if 0 in shape:
            return np.zeros(shape, data.dtype)
        strides = [step if extent > 1 else 0 for extent, step in zip(shape, strides, strict=True)]
        last = sum((extent - 1) * step for extent, step in zip(shape, strides, strict=True))
        if min(strides, default=0) < 0 or max(last + 1, math.prod(shape)) > data.size:
            raise FormatError(
                f"{self._name} has {data.size:,} numbers, too few for shape {tuple(shape)} "
                f"with strides {tuple(strides)}"
            )
        steps = [step * data.itemsize for step in strides]
        return np.ndarray(shape, data.dtype, data, strides=steps)

    def _buffer(self) -> Buffer:
        mode = self.text()
        if mode not in _COUNTS:
            raise FormatError(f"{self._name} is not an ND4J array: it starts with {mode!r:.40}")
        count, kind = self.integer(_COUNTS[mode]), self.text()
        if kind not in _DTYPES:
            raise FormatError(f"{self._name} holds {kind!r:.40} values, which are not supported")
        values = self.numbers(_DTYPES[kind], count)
        return (values.astype(np.uint32) << 16).view(np.float32) if kind == "BFLOAT16" else values


def flat_array(content: bytes | None) -> Buffer:
    """All parameters of a network, in one row."""
    return DataStream("coefficients.bin", content).array().ravel() if content else np.zeros(0)


@dataclass
class Scaler:
    """One input's or output's scaling. Statistics for `features` features lie along axis 1."""

    make: Callable[[], nn.Layer]
    features: int | None = None


@dataclass
class Normalizer:
    inputs: list[Scaler] = field(default_factory=list)
    outputs: list[Scaler] = field(default_factory=list)


def parse_normalizer(content: bytes) -> Normalizer:
    stream = DataStream("normalizer.bin", content)
    if not content.startswith(b"\0\x0aNORMALIZER"):
        raise FormatError(
            "its normalizer is damaged, or is a Java object; pass normalizer=False to go without"
        )
    _, version, kind = stream.text(), stream.integer(), stream.text()
    if version == 1 and kind == "IMAGE_MIN_MAX":
        low, high, brightest = stream.numbers(">f8", 3).tolist()
        if not brightest > 0:
            raise FormatError(f"its normalizer's largest pixel value is {brightest}")
        return Normalizer([Scaler(lambda: nn.Rescale((high - low) / brightest, offset=low))])
    if version == 1 and kind == "IMAGE_VGG16":
        return Normalizer([Scaler(lambda: nn.Standardize().set(_VGG_MEANS, np.ones(3)), 3)])
    if version != 1 or kind.removeprefix("MULTI_") not in ("STANDARDIZE", "MIN_MAX"):
        raise FormatError(
            f"its normalizer ({kind:.40}, version {version}) is not supported; "
            "pass normalizer=False, and normalise the data yourself"
        )
    labels = stream.integer("u1") != 0
    inputs, outputs = (stream.integer(), stream.integer()) if "MULTI" in kind else (1, 1)
    limits.check_count("normalized inputs and outputs", max(inputs, outputs), limits.MAX_LAYERS)
    bounds = stream.numbers(">f8", 2).tolist() if "MIN_MAX" in kind else None
    return Normalizer(
        [_scaler(stream, bounds) for _ in range(inputs)],
        [_scaler(stream, bounds) for _ in range(outputs if labels else 0)],
    )


def _scaler(stream: DataStream, bounds: list[float] | None) -> Scaler:
    first, second = stream.array().ravel(), stream.array().ravel()
    if bounds is None:
        return Scaler(lambda: nn.Standardize().set(first, second), first.size)
    return Scaler(lambda: nn.MinMax(*bounds).set(first, second), first.size)
