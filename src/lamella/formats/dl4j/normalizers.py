"""Normalizers, which DL4J keeps beside a network and which become its first and last layers."""

from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np

from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats import limits
from lamella.formats.dl4j.nd4j import DataStream

# What VGG16ImagePreProcessor subtracts from the three channels.
_VGG_MEANS = (123.68, 116.779, 103.939)


@dataclass
class Scaler:
    """One input's or output's scaling. Statistics for `features` features lie along axis 1."""

    make: Callable[[], nn.Layer]
    features: int | None = None


@dataclass
class Normalizer:
    inputs: list[Scaler] = field(default_factory=list)
    outputs: list[Scaler] = field(default_factory=list)


def parse(content: bytes) -> Normalizer:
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
