"""The names of features, targets and classes, which data must share with the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from lamella.core.errors import ArgumentError
from lamella.data import Dataset, Samples
from lamella.nn import Model
from lamella.nn.interface import arranged


@dataclass(frozen=True)
class Names:
    #: By input, and by output.
    features: Mapping[str, Sequence[str]]
    targets: Mapping[str, Sequence[str]]
    classes: Sequence[str] | None
    #: Whether the labels are known to be plain numbers, for which no name can stand.
    numbered: bool

    @classmethod
    def of_model(cls, model: Model) -> "Names":
        fitted = model.target_names is not None
        return cls(
            model.feature_names or {},
            model.target_names or {},
            model.class_names,
            fitted and model.class_names is None,
        )

    @classmethod
    def of_data(cls, model: Model, data: Dataset) -> "Names":
        inputs, outputs = _keys(model)
        features, targets = _by_key(data.feature_names, inputs), _by_key(data.label_names, outputs)
        return cls(features, targets, data.classes, data.classes is None)

    def after_training_on(self, data: "Names") -> "Names":
        """Names that have nothing in common with these are those of a new task."""
        if self.classes and data.classes:
            _check_class_order(self.classes, data.classes, "the model")
        fewer = set(data.classes or ()) <= set(self.classes or ())
        classes = self.classes if fewer else data.classes
        features, targets = _kept(self.features, data.features), _kept(self.targets, data.targets)
        return Names(features, targets, classes, classes is None)

    def give_to(self, model: Model) -> None:
        for attribute, value in (
            ("feature_names", {key: list(names) for key, names in self.features.items()} or None),
            ("target_names", {key: list(names) for key, names in self.targets.items()}),
            ("class_names", self.classes and tuple(self.classes)),
        ):
            if getattr(model, attribute) != value:  # Setting it would discard the plans.
                setattr(model, attribute, value)

    def check_classes(self, given: Sequence[str] | None, where: str) -> None:
        """A class of another name would be scored as the one whose number it has."""
        if given and self.numbered and list(given) != list(map(str, range(len(given)))):
            raise ArgumentError(
                f"the classes are {list(given)}, but those of {where} have numbers and no names; "
                'name the classes "0", "1" and so on, or set the model\'s class_names'
            )
        _check_class_order(self.classes, given, where)
        if self.classes and (unknown := [name for name in given or () if name not in self.classes]):
            raise ArgumentError(
                f"the class {unknown[0]!r} is not among {list(self.classes)} of {where}; leave it "
                "out with a cut, or give it one of those names"
            )

    def arrange(self, model: Model, batch: Samples, own: "Names") -> Samples:
        """A batch whose columns have the names `own`, with them in the order of these."""
        if not (own.features or own.targets):
            return batch
        inputs, outputs = _keys(model)
        # A lone target has no order to get wrong, and its name differs from file to file.
        several = {key: names for key, names in self.targets.items() if len(names) > 1}
        return replace(
            batch,
            x=arranged("feature", batch.x, inputs, own.features, self.features),
            y=arranged("target", batch.y, outputs, own.targets, several),
        )


NO_NAMES = Names({}, {}, None, False)


def _check_class_order(known: Any, given: Any, where: str) -> None:
    """Labels are numbers by now, so a name in another place gives silent nonsense."""
    places = {name: place for place, name in enumerate(known or ())}
    for place, name in enumerate(given or ()):
        if places.get(name, place) != place and name not in known[place : place + 1]:
            raise ArgumentError(
                f"the classes are {list(given)}, but {list(known)} in {where}; "
                f"load the data with classes={list(known)}, so that {name!r} has the same place"
            )


def _keys(model: Model) -> tuple[Sequence[str], Sequence[str]]:
    return (model.graph.input_names, model.graph.output_names) if model.built else ([""], [""])


def _by_key(names: Any, keys: Sequence[str]) -> dict[str, Sequence[str]]:
    return dict(names) if isinstance(names, Mapping) else {keys[0]: names} if names else {}


def _kept(
    old: Mapping[str, Sequence[str]], new: Mapping[str, Sequence[str]]
) -> dict[str, Sequence[str]]:
    def folded(names: Sequence[str]) -> set[str]:
        return {name.casefold() for name in names}

    fresh = {key: new[key] for key in new if not folded(new[key]) & folded(old.get(key, ()))}
    return {**old, **fresh}
