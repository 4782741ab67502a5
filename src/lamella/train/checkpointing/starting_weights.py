"""What a run starts from. Random weights say nothing of a run, but all others do."""

import hashlib
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from lamella.core import random
from lamella.core.dtypes import Buffer
from lamella.nn import Model, TorchGraph
from lamella.nn.interface import Checksum, checksums, chosen_weights, note_as_chosen

RANDOM = "random"
TORCH_SEED = "torch_seed"


@dataclass(frozen=True)
class _Result:
    """What the latest `fit` left in a model."""

    checksums: dict[str, Checksum]
    #: If it had no folder, and so may end otherwise each time: how it came about.
    recipe: str | None
    #: What each run on the way to it has left to be remembered, by its folder.
    runs: dict[str, Any]


_results: "WeakKeyDictionary[Model, _Result]" = WeakKeyDictionary()


class StartingWeights:
    def __init__(self, model: Model, arrays: Mapping[str, Buffer] | None = None) -> None:
        """A run with a folder gives the `arrays` among its layers' settings."""
        self._model = model
        current, before = checksums(model.variables()), _results.get(model)
        if before is None or before.checksums != current:
            before = _Result(current, None, {})
        #: The runs that these very weights have come from, in this process.
        self.runs = before.runs
        #: The Variables that were loaded, assigned or trained.
        self.chosen, scaled = chosen_weights(model, current, rebuild=arrays is not None)
        unscaled = {name: value for name, value in self.chosen.items() if name not in scaled}
        #: What a checkpoint holds. The recipe is what stays the same under other random numbers.
        self.data: dict[str, Any] = {
            "weights": _digest(self.chosen, arrays or {}),
            "recipe": before.recipe or _digest(unscaled, arrays or {}),
            "random": random.state(),
        }
        torch = sys.modules.get("torch")
        if torch and any(isinstance(layer, TorchGraph) for _, layer in model.walk()):
            self.data[TORCH_SEED] = torch.initial_seed()  # With it, a script can draw them again.

    def match(self, saved: Mapping[str, Any]) -> bool:
        now = self.data
        by_recipe = now["random"] != saved["random"] and now["recipe"] == saved["recipe"]
        return bool(now["weights"] == saved["weights"] or by_recipe)

    def note_fit(self, description: str) -> None:
        """At the end of a fit with no folder."""
        recipe = f"{self.data['recipe']}, {description}"
        self._note(hashlib.sha256(recipe.encode()).hexdigest()[:12], self.runs)

    def note_run(self, folder: str, remembered: Any) -> None:
        """At the end of a fit with a folder, from which the same weights can be had again."""
        note_as_chosen(self._model)
        self._note(None, self.runs | {folder: remembered})

    def _note(self, recipe: str | None, runs: dict[str, Any]) -> None:
        _results[self._model] = _Result(checksums(self._model.variables()), recipe, runs)


def _digest(chosen: Mapping[str, int], arrays: Mapping[str, Buffer]) -> str:
    digest = hashlib.sha256(repr(sorted(chosen.items())).encode())
    for values in arrays.values():
        digest.update(values.tobytes())
    return digest.hexdigest()[:12] if chosen or arrays else RANDOM
