"""What a run starts from. Random weights say nothing of a run, but all others do."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from lamella.core import random
from lamella.core.dtypes import Buffer
from lamella.nn import Model
from lamella.nn._random_weights import checksums, chosen_weights, note_as_chosen

RANDOM = "random"


@dataclass(frozen=True)
class _Result:
    """What the latest `fit` left in a model."""

    checksums: dict[str, int]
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
        self.chosen = chosen_weights(model, current, rebuild=arrays is not None)
        digest = hashlib.sha256(repr(sorted(self.chosen.items())).encode())
        for values in (arrays or {}).values():
            digest.update(values.tobytes())
        weights = digest.hexdigest()[:12] if self.chosen or arrays else RANDOM
        #: What a checkpoint holds.
        self.data = {"weights": weights, "recipe": before.recipe, "random": random.state()}

    def match(self, saved: Mapping[str, Any]) -> bool:
        """An earlier fit that drew other random numbers can only be known by its recipe."""
        now = self.data
        alike = now["recipe"] and now["recipe"] == saved["recipe"]
        return bool(
            now["weights"] == saved["weights"] or (alike and now["random"] != saved["random"])
        )

    def note_fit(self, description: str) -> None:
        """At the end of a fit with no folder."""
        recipe = f"{self.data['recipe'] or self.data['weights']}, {description}"
        self._note(hashlib.sha256(recipe.encode()).hexdigest()[:12], self.runs)

    def note_run(self, folder: str, remembered: Any) -> None:
        """At the end of a fit with a folder, from which the same weights can be had again."""
        note_as_chosen(self._model)
        self._note(None, self.runs | {folder: remembered})

    def _note(self, recipe: str | None, runs: dict[str, Any]) -> None:
        _results[self._model] = _Result(checksums(self._model.variables()), recipe, runs)
