"""The shapes of a network's inputs, which its file only implies."""

import bisect
import math
from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from lamella import nn
from lamella.core.errors import FormatError, ShapeError
from lamella.formats import limits
from lamella.formats.dl4j import preprocessors, recurrent
from lamella.formats.dl4j.configuration import Network, Settings, Vertex
from lamella.nn.interface import SEQUENCE, Graph, SampleShape, channels_first

_LONGEST = 2**20
_SEQUENCE_LAYERS = (*recurrent.KINDS, "GravesBidirectionalLSTM", "EmbeddingSequenceLayer")
_IMAGE_LAYERS = ("ConvolutionLayer", "SubsamplingLayer", "ZeroPaddingLayer", "CnnLossLayer")
# Behind these, a layer's nin says nothing about the input.
_CHANGING_CHANNELS = ("MergeVertex", "SubsetVertex", "ReshapeVertex")
_OF_ANY_RANK = ("BatchNormalization", "DropoutLayer")


@dataclass(frozen=True)
class Layout:
    """One sample of an input, channels first, and whether DL4J takes it with its channels last."""

    shape: SampleShape
    channels_last: bool = False
    #: For flat rows, the image that they hold, with its axes as DL4J has them.
    image: SampleShape | None = None

    @property
    def data_shape(self) -> SampleShape:
        return (*self.shape[1:], *self.shape[:1]) if self.channels_last else self.shape

    def input(self) -> nn.Input:
        limits.check_shape("its input", self.shape)
        if self.image:
            return nn.Input(self.image, flat=True)
        kind = SEQUENCE if len(self.shape) == 2 else None
        return nn.Input(self.data_shape, kind=kind, channels_last=self.channels_last)


def layouts(network: Network, given: Mapping[str, SampleShape]) -> dict[str, Layout]:
    readers: dict[str, list[Vertex]] = {}
    for vertex in network.vertices:
        for name in vertex.inputs:
            readers.setdefault(name, []).append(vertex)
    found = {}
    for name in network.inputs:
        implied = _implied(name, readers)
        if name in given:
            last = implied is not None and implied.channels_last and len(given[name]) > 1
            implied = Layout(channels_first(given[name]) if last else given[name], last)
        if implied is None:
            raise FormatError(f"it does not tell the shape of {name!r}; pass input_shape=")
        found[name] = implied
    return found


def _implied(name: str, readers: Mapping[str, list[Vertex]]) -> Layout | None:
    """It follows the input through layers that keep its channels, up to one that counts them."""
    seen: set[str] = set()
    guess = None
    waiting: deque[tuple[Vertex, int | None, bool | None]] = deque(
        (vertex, None, None) for vertex in readers.get(name, [])
    )
    while waiting:
        vertex, rank, last = waiting.popleft()
        layer = vertex.settings.innermost()
        before = layer.part("preProcessor") if "preProcessor" in layer else vertex.preprocessor
        if first := preprocessors.members(before)[:1] if before else []:
            if found := _implied_by_preprocessor(first[0], layer, last):
                # For any other layer, the graph would unfold the rows by itself.
                alone = [item.key for item in readers[name]] == [vertex.key]
                return found if alone else replace(found, image=None)
            continue
        rank = _rank(vertex.settings) if rank is None else rank
        if rank is not None and last is None:
            stated = vertex.settings.channels_last(rank), layer.channels_last(rank)
            last = next((item for item in stated if item is not None), None)
        if layer.kind.startswith("Embedding"):
            return Layout((1, None) if rank else (1,))
        counted = layer.get("nin") and layer.kind != "PReLULayer"
        if channels := layer.integer("nin") if counted else guess and guess.shape[0]:
            guess = Layout((channels, *[None] * (rank or 0)), bool(last and rank))
            if rank is not None or (counted and layer.kind not in _OF_ANY_RANK):
                return guess
        if layer.kind not in _CHANGING_CHANNELS and vertex.key not in seen:
            seen.add(vertex.key)
            waiting += [(reader, rank, last) for reader in readers.get(vertex.key, [])]
    return guess


def _rank(settings: Settings) -> int | None:
    kind = settings.innermost().kind
    if "3D" in kind:
        return 3
    if "2D" in kind or kind in (*_IMAGE_LAYERS, "LocalResponseNormalization"):
        return 2
    timed = "1D" in kind or "Time" in settings.kind or kind.startswith("Rnn")
    if kind == "GlobalPoolingLayer":
        return len(settings.get("poolingDimensions") or [2])
    return 1 if timed or kind in _SEQUENCE_LAYERS else None


def _implied_by_preprocessor(
    settings: Settings, layer: Settings, last: bool | None
) -> Layout | None:
    kind = settings.kind
    if kind == "Reshape":
        return Layout(preprocessors.sample_shape(settings, "inputShape"))
    if kind == "KerasFlattenRnn":
        return Layout((settings.integer("depth"), None), bool(last))
    if kind == "Permute":
        return None
    if kind in ("RnnToFeedForward", "FeedForwardToRnn"):
        features = layer.integer("nin", 0, minimum=0)
        features = 1 if layer.kind.startswith("Embedding") else features
        if kind == "FeedForwardToRnn":
            return Layout((features,)) if features else None
        return Layout((features, None), bool(settings.channels_last(1))) if features else None
    if kind not in preprocessors.PREPROCESSORS:
        return Layout((1,))  # Any will do: the preprocessor is going to be refused.
    channels, *lengths = preprocessors.image_shape(settings)
    if not channels or not all(lengths):
        return None
    if kind.startswith("FeedForward"):
        stored = (*lengths, channels) if settings.channels_last(3) else (channels, *lengths)
        return Layout((math.prod(stored),), image=stored)
    if kind == "RnnToCnn":
        return Layout((channels * math.prod(lengths), None), bool(settings.channels_last(1)))
    last = settings.channels_last(len(lengths)) if last is None else last
    return Layout((channels, *[None] * len(lengths)), bool(last))


def solve_lengths(
    inputs: Mapping[str, nn.Input],
    known: Mapping[str, Layout],
    symbol: nn.Symbol,
    lengths: tuple[int, ...],
) -> tuple[dict[str, Layout], bool]:
    """Input lengths that give `symbol` these, and whether no others would have done so too."""
    graph, found, only = Graph(list(inputs.values()), [symbol]), dict(known), True
    for name, layout in known.items():
        shape = list(layout.shape)
        for axis in (axis for axis, extent in enumerate(layout.shape) if extent is None):

            def excess(length: int, name: str = name, axis: int = axis) -> Any:
                trial = [length if at == axis else n for at, n in enumerate(known[name].shape)]
                return _excess(
                    graph, {**known, name: replace(known[name], shape=(*trial,))}, lengths
                )

            if excess(_LONGEST) is None:
                continue
            tried = range(1, _LONGEST)
            fitting = tried[
                bisect.bisect_left(tried, 0, key=excess) : bisect.bisect(tried, 0, key=excess)
            ]
            if fitting:
                # Strides hide the exact length. People choose round ones: 28, not 29, 30 or 31.
                shape[axis] = max(fitting, key=lambda length: length & -length)
                only = only and len(fitting) == 1
        found[name] = replace(layout, shape=tuple(shape))
    return found, only


def _excess(graph: Graph, trial: Mapping[str, Layout], lengths: tuple[int, ...]) -> int | None:
    """By how much the length that this trial has fixed is too long; None if it fixes none."""
    try:
        (shape,) = graph.output_shapes([layout.data_shape for layout in trial.values()])
    except ShapeError:
        return -1
    for old, new, wanted in zip(graph.outputs[0].shape[1:], shape[1:], lengths, strict=True):
        if old is None and new is not None:
            return new - wanted
    return None
