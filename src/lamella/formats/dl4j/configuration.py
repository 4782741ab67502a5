"""configuration.json, of any release, as vertices in the order in which parameters are stored."""

import math
from collections import deque
from dataclasses import dataclass
from typing import Any

from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.formats import limits

# Up to 1.0.0-alpha a class was a one-key wrapper, and these keys are not its name.
_OLD_NAMES = {
    "dense": "DenseLayer",
    "output": "OutputLayer",
    "rnnoutput": "RnnOutputLayer",
    "loss": "LossLayer",
    "convolution": "ConvolutionLayer",
    "convolution1d": "Convolution1DLayer",
    "subsampling": "SubsamplingLayer",
    "subsampling1d": "Subsampling1DLayer",
    "embedding": "EmbeddingLayer",
    "activation": "ActivationLayer",
    "dropout": "DropoutLayer",
    "zeroPadding": "ZeroPaddingLayer",
    "zeroPadding1d": "ZeroPadding1DLayer",
    "GlobalPooling": "GlobalPoolingLayer",
    "ElementWiseMult": "ElementWiseMultiplicationLayer",
}
# Subclasses that only give a layer a second name.
_SYNONYMS = {
    "Convolution1D": "Convolution1DLayer",
    "Convolution2D": "ConvolutionLayer",
    "Pooling1D": "Subsampling1DLayer",
    "Pooling2D": "SubsamplingLayer",
}
DROPOUT_KEYS = ("dropOut", "idropout", "iDropout")
_FORMAT_KEYS = ("cnn2dDataFormat", "cnn2DFormat", "rnnDataFormat", "dataFormat", "format")
_WRAPPED_KEYS = ("underlying", "layer", "fwd")


class Settings:
    """One typed object of the JSON. It remembers which keys were asked for."""

    def __init__(self, content: Any) -> None:
        if isinstance(content, dict) and "@class" in content:
            name = str(content["@class"]).replace("$", ".").rpartition(".")[2]
        elif isinstance(content, dict) and len(content) == 1:
            ((name, content),) = content.items()
            name = _OLD_NAMES.get(name, name[:1].upper() + name[1:])
        else:
            content = None
        if not isinstance(content, dict):
            raise FormatError("a layer, a vertex or one of their parts has no class")
        name = name.removesuffix("PreProcessor").removesuffix("Preprocessor")
        self.kind: str = _SYNONYMS.get(name, name)
        # Old releases write "NaN" for a number that is not set.
        self._given = {key: item for key, item in content.items() if item not in (None, "NaN")}
        self._asked = {"@class"}

    def __contains__(self, key: str) -> bool:
        return key in self._given

    def get(self, key: str, default: Any = None) -> Any:
        self._asked.add(key)
        return self._given.get(key, default)

    def skip(self, *keys: str) -> None:
        """For keys that are known to leave the answers alone."""
        self._asked.update(keys)

    def without_dropout(self) -> "Settings":
        for key in DROPOUT_KEYS:
            self._given.pop(key, None)
        return self

    def unread(self) -> list[str]:
        """The keys that hold something, and that nobody has asked for."""
        return [key for key, item in self._given.items() if item and key not in self._asked]

    def part(self, key: str) -> "Settings":
        return Settings(self.get(key))

    def integer(self, key: str, default: int | None = None, minimum: int = 1) -> int:
        return checks.integer(key, self.get(key, default), minimum, limits.MAX_ELEMENTS)

    def number(self, key: str, default: float | None = None) -> float:
        return checks.number(key, self.get(key, default), -math.inf)

    def flag(self, key: str, default: bool = False) -> bool:
        return checks.flag(key, self.get(key, default))

    def sizes(self, key: str, rank: int, default: int | None = None, minimum: int = 1) -> Any:
        """One number per axis. 1-D layers are 2-D ones inside, and store a second number."""
        found = checks.integers(key, self.get(key, default), minimum)
        if len(found) not in (1, rank, 2 if rank == 1 else rank):
            raise FormatError(f"{key} must have {rank} numbers, got {list(found)}")
        return (found * rank)[:rank]

    def channels_last(self, rank: int) -> bool | None:
        """What it says of its layout, for `rank` spatial axes; None if it says nothing."""
        letters = {1: "W", 2: "HW", 3: "DHW"}.get(rank, "")
        stated = [self.get(key) for key in _FORMAT_KEYS]
        if f"N{letters}C" in stated or f"NC{letters}" in stated:
            return f"N{letters}C" in stated
        first = self.get("ncdhw", self.get("isNCDHW"))
        return None if first is None else not first

    def innermost(self) -> "Settings":
        """The layer inside any wrappers."""
        key = next((key for key in _WRAPPED_KEYS if key in self), None)
        return self if key is None else Settings(self._given[key]).innermost()


@dataclass
class Vertex:
    #: Its name in the file, or its position in a list.
    key: str
    name: str
    inputs: list[str]
    settings: Settings
    preprocessor: Settings | None = None
    #: Whether dropout was meant for its weights and not for its input.
    drop_connect: bool = False


@dataclass
class Network:
    inputs: list[str]
    vertices: list[Vertex]
    outputs: list[str]


def parse_network(content: Any) -> Network:
    if not isinstance(content, dict) or not ("confs" in content or "vertices" in content):
        raise FormatError("configuration.json describes neither a list network nor a graph")
    return _list_network(content) if "confs" in content else _graph(content)


def _field(content: Any, key: str, kind: type, items: type = object) -> Any:
    value = content.get(key) if isinstance(content, dict) else None
    if not isinstance(value, kind) or not all(isinstance(item, items) for item in value):  # type: ignore[attr-defined]
        raise FormatError(f"configuration.json has no valid {key}")
    limits.check_count(key, len(value), limits.MAX_LAYERS)  # type: ignore[arg-type]
    return value


def _layer_vertex(key: str, inputs: list[str], conf: Any, preprocessor: Any) -> Vertex:
    layer = Settings(_field(conf, "layer", dict))
    before = None if preprocessor is None else Settings(preprocessor)
    return Vertex(key, key, inputs, layer, before, conf.get("useDropConnect") is True)


def _list_network(content: dict[str, Any]) -> Network:
    confs = _field(content, "confs", list)
    given = content.get("inputPreProcessors")
    preprocessors = dict(_field(content, "inputPreProcessors", dict)) if given else {}
    vertices, previous = [], "input"
    for position, conf in enumerate(confs):
        key = f"layer{position}"
        vertex = _layer_vertex(key, [previous], conf, preprocessors.pop(str(position), None))
        vertex.name = str(vertex.settings.get("layerName", key))
        vertices.append(vertex)
        previous = key
    if preprocessors or not vertices:
        raise FormatError(
            f"it has {len(confs)} layers, and preprocessors for {list(preprocessors)}"
        )
    return Network(["input"], vertices, [previous])


def _graph(content: dict[str, Any]) -> Network:
    inputs = _field(content, "networkInputs", list, str)
    outputs = _field(content, "networkOutputs", list, str)
    parents, vertices = _field(content, "vertexInputs", dict), {}
    for name, item in _field(content, "vertices", dict).items():
        settings, sources = Settings(item), _field(parents, name, list, str)
        if settings.kind == "LayerVertex":
            conf, preprocessor = settings.get("layerConf"), settings.get("preProcessor")
            vertices[name] = _layer_vertex(name, sources, conf, preprocessor)
        else:
            vertices[name] = Vertex(name, name, sources, settings)
    known = {*inputs, *vertices}
    used = [*outputs, *(name for vertex in vertices.values() for name in vertex.inputs)]
    if missing := [name for name in used if name not in known]:
        raise FormatError(f"it refers to {missing[0]!r}, which is neither an input nor a vertex")
    stored = content.get("topologicalOrderStr") and _field(
        content, "topologicalOrderStr", list, str
    )
    order = stored or _order_of_old_releases(inputs, vertices)
    if sorted(order) != sorted([*inputs, *vertices]):
        raise FormatError(
            "its vertices have a cycle, or their stored order does not list each once"
        )
    return Network(inputs, [vertices[name] for name in order if name in vertices], outputs)


def _order_of_old_releases(inputs: list[str], vertices: dict[str, Vertex]) -> list[str]:
    """Kahn's algorithm as DL4J ran it. No other order will do, as parameters are in this one."""
    names = [*inputs, *vertices]
    numbers = {name: number for number, name in enumerate(names)}
    waiting = {name: set(vertex.inputs) for name, vertex in vertices.items()}
    successors: dict[str, list[str]] = {name: [] for name in names}
    for name, parents in waiting.items():
        for parent in parents:
            successors[parent].append(name)
    order, queue = [], deque(name for name in names if not waiting.get(name))
    while queue:
        order.append(name := queue.popleft())
        buckets = 16  # A Java HashSet doubles them when it is three quarters full.
        while len(successors[name]) > 0.75 * buckets:
            buckets *= 2
        for successor in sorted(successors[name], key=lambda item: numbers[item] % buckets):
            waiting[successor].discard(name)
            if not waiting[successor]:
                queue.append(successor)
    return order
