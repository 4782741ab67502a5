"""What a trained model expects of its data."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamella.core.errors import ArgumentTypeError, FormatError
from lamella.data.columns import SampleShape
from lamella.data.fields import Key, Per
from lamella.data.table import Table

#: The key in a model's metadata that says its classes were the names of the labels 0, 1, ...
NUMBERED = "classes_are_numbered"
#: The key of its `Per`, if its samples are objects.
PER = "per"


@dataclass(frozen=True)
class ModelSchema:
    #: By input.
    shapes: Mapping[str, SampleShape]
    feature_names: Mapping[str, Sequence[str]] | None
    classes: Sequence[str] | None
    #: By output, under the keys that a data set's labels have.
    targets: Mapping[Key, Sequence[str]]
    #: Whether a label 0 is known to mean the first class.
    numbered: bool = False
    #: Whether it has a layer that fills in missing values.
    takes_missing: bool = False
    per: Per | None = None
    #: Gives one sample's outputs from its inputs.
    output_shapes: Callable[[list[SampleShape]], list[SampleShape]] | None = None

    @property
    def gives_maps(self) -> bool:
        """Whether its first output has axes of space."""
        if self.output_shapes is None:
            return False
        return len(self.output_shapes(list(self.shapes.values()))[0]) > 1

    def features(self, table: Table) -> Any:
        """The model's own, or else the arrays that are named as its inputs are, or None."""
        names = self.feature_names
        if not names and set(self.shapes) <= set(table.names):
            names = {name: [name] for name in self.shapes}
        if not names:
            return None
        return names if len(self.shapes) > 1 else next(iter(names.values()))

    @property
    def column_names(self) -> set[str]:
        lists = [*(self.feature_names or {}).values(), *self.targets.values()]
        return {name for names in lists for name in names}

    def features_of(self, key: Key) -> Sequence[str] | None:
        return (self.feature_names or {}).get(key[1] or next(iter(self.shapes), ""))

    def targets_of(self, key: Key) -> Sequence[str] | None:
        return self.targets.get(key) or self.targets.get(("y", None))

    def shape(self, key: Key, found: SampleShape) -> SampleShape | None:
        """The input's shape, if flat samples are to be folded into it."""
        role, name = key
        wanted = self.shapes.get(name or next(iter(self.shapes), ""))
        if role != "x" or wanted is None or None in wanted:
            return None
        size = math.prod(extent or 0 for extent in wanted)
        return wanted if found == (size,) or found[1:] == (None,) else None


def schema_of(model: Any) -> ModelSchema:
    if model is None:
        return ModelSchema({}, None, None, {})
    if hasattr(type(model), "numbers"):  # Folds, whose models all read the same.
        return schema_of(model[0])
    if not hasattr(type(model), "graph"):
        raise ArgumentTypeError(f"model must be a Model, as lm.load gives, got {model!r}")
    graph = model.graph
    shapes = {
        name: given.data_shape for name, given in zip(graph.input_names, graph.inputs, strict=True)
    }
    several = len(graph.output_names) > 1
    targets: dict[Key, Sequence[str]] = {
        ("y", output if several else None): names
        for output, names in (model.target_names or {}).items()
    }
    # A TMVA file always has names for its classes, and these are the ones that say their numbers.
    classes = [name.lower() for name in model.class_names or ()]
    usual = classes in (["background", "signal"], [f"class{n}" for n in range(len(classes))])
    numbered = bool(model.metadata.get(NUMBERED, usual))
    missing = any(getattr(layer, "takes_missing", False) for _, layer in model.walk())
    names, per = model.feature_names, _per(model.metadata.get(PER))
    return ModelSchema(
        shapes, names, model.class_names, targets, numbered, missing, per, model.output_shapes
    )


def _per(saved: Any) -> Per | None:
    import msgspec  # It would slow down `import lamella`.

    try:
        return None if saved is None else msgspec.convert(saved, Per)
    except msgspec.ValidationError as error:
        raise FormatError(f"the model's metadata {PER!r} is damaged: {error}") from None
