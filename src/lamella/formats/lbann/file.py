"""The layers and weights of a prototext file that is being written."""

import re
from dataclasses import dataclass
from typing import Any

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.storage import Storage
from lamella.formats.exporting import FlatModel
from lamella.formats.lbann.description import PLACEMENT
from lamella.formats.lbann.reading_layers import KEPT_OPTIONS
from lamella.formats.refusals import UnsupportedError

_DEFAULT_VALUES = {"_scale": 1.0, "_running_variance": 1.0}


@dataclass
class WrittenWeights:
    #: Its message, with the initializer for where the values are not inline.
    fields: dict[str, Any]
    matrix: Buffer


class File:
    def __init__(self, flat: FlatModel, kept: dict[str, Any]) -> None:
        self.layers: list[dict[str, Any]] = []
        self.weights: dict[Storage, WrittenWeights] = {}
        #: The LBANN layer that gives each value.
        self.ends: dict[nn.Symbol, str] = {}
        #: Calls that must leave their names to other layers.
        self.renamed: dict[nn.Symbol, str] = {}
        #: The names that weights were given, by those that they were read under.
        self.weight_names: dict[str, str] = {}
        self._flat, self._kept = flat, kept
        self._names: dict[str, set[str]] = {"layer": set(), "weights": set()}

    def kept_for(self, symbol: nn.Symbol) -> dict[str, Any]:
        """What was noted about this layer when it was read, or what a user has noted since."""
        found: dict[str, Any] = self._kept.get("layers", {}).get(self._own_name(symbol), {})
        return found

    def free_name(self, wanted: str, kind: str = "layer") -> str:
        """Names hold no white space, and those of weights become names of files."""
        name = stem = re.sub(r"[^\w-]", "_", wanted, flags=re.ASCII)
        taken, count = self._names[kind], 1
        while name in taken:
            count += 1
            name = f"{stem}_{count}"
        taken.add(name)
        return name

    def layer(self, name: str, parents: list[str], block: Any, kept: Any, **fields: Any) -> str:
        """Adds a layer, with the placement in `kept`, and gives the name that it got."""
        name = self.free_name(name)
        # An edge is known by its two ends, so no layer may be a parent twice.
        parents = [
            self.layer(parent, [parent], {"identity": {}}, {}) if parent in parents[:at] else parent
            for at, parent in enumerate(parents)
        ]
        placement = {key: kept[key] for key in PLACEMENT if key in kept}
        self.layers.append({"name": name, "parents": parents, **fields, **placement, **block})
        return name

    def add(self, call: nn.Symbol, block: Any, weights: dict[str, str] | None = None) -> None:
        """`weights` has the layer's Variables, in LBANN's order, and the ends of their names."""
        kept, ((kind, options),) = self.kept_for(call), block.items()
        options = options | {key: kept[key] for key in KEPT_OPTIONS if key in kept}
        listed = [
            self._weights(call, attribute, suffix)
            for attribute, suffix in (weights or {}).items()
            if getattr(call.layer, attribute) is not None
        ]
        parents = [self.ends.get(parent, "") for parent in call.parents]
        frozen = True if listed and call.layer.frozen else None
        name = self.renamed.get(call, self._flat.names[call])
        self.ends[call] = self.layer(
            name, parents, {kind: options}, kept, weights=listed, freeze=frozen
        )

    def append(self, call: nn.Symbol, block: Any) -> None:
        """A further layer for the same call."""
        name, kept = self.ends[call], self.kept_for(call)
        self.ends[call] = self.layer(f"{name}_{next(iter(block))}", [name], block, kept)

    def _own_name(self, symbol: nn.Symbol) -> str:
        return re.sub(r":\d+$", "", self._flat.names[symbol])

    def _weights(self, call: nn.Symbol, attribute: str, suffix: str) -> str:
        variable = getattr(call.layer, attribute)
        rows = variable.shape[0] if suffix == "_linearity_weights" else variable.size
        matrix = variable.numpy().reshape(rows, -1)
        if (known := self.weights.get(variable.data.storage)) is not None:
            if known.matrix.shape != matrix.shape:
                raise UnsupportedError("it shares weights with a layer of another kind")
            return str(known.fields["name"])
        owner = self._own_name(call)
        fields = dict(self._kept.get("weights", {}).get(f"{owner}.{attribute}", {}))
        wanted = fields.pop("name", owner + suffix)
        self.weight_names[wanted] = self.free_name(wanted, "weights")
        fields = {"name": self.weight_names[wanted], **fields}
        constant = {"constant_initializer": {"value": _DEFAULT_VALUES.get(suffix, 0.0)}}
        drawn = suffix in ("_kernel", "_linearity_weights")
        fields.setdefault("initializer", {"he_normal_initializer": {}} if drawn else constant)
        if "no_optimizer" in fields.get("optimizer", {}):
            del fields["optimizer"]
        if not variable.requires_grad and (not call.layer.frozen or "running" in suffix):
            fields["optimizer"] = {"no_optimizer": {}}
        self.weights[variable.data.storage] = WrittenWeights(fields, matrix)
        return str(fields["name"])
