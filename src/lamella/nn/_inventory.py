"""What is below a model, which is searched again only when one of its layers has changed."""

from collections.abc import Hashable
from operator import attrgetter
from typing import Any

from lamella.core.watch import Watch, Watchers
from lamella.nn._layer import Layer

_revision_of, _data_of = attrgetter("_revision"), attrgetter("_data")


class Inventory:
    def __init__(self, model: Layer) -> None:
        everything: list[Layer] = [layer for _, layer in model.walk()]
        self.layers = everything[1:]
        self.parameters = model._weights()
        plannable = all(layer.plannable and not layer.watched for layer in everything)
        #: Stands for the model as it is now in the keys of plans; None if it cannot be planned.
        self.signature: Hashable | None = object() if plannable else None
        #: Whether any layer has an `update` hook.
        self.hooked = any(type(layer).update is not Layer.update for layer in everything)
        self._variables = [leaf for layer in everything for _, leaf in layer._own_leaves()]
        self._marks = self._current_marks(model)
        self._watch = Watch()

    def watch(self, model: Layer) -> Watch:
        """Valid until one of the model's layers or Variables changes."""
        if not self._watch.valid:
            layers = [vars(x).setdefault("_watchers", Watchers()) for x in (model, *self.layers)]
            self._watch = Watch(layers + [leaf.data.storage.watchers for leaf in self._variables])
        return self._watch

    def holds_for(self, model: Layer) -> bool:
        """Never with a hand-written layer, which can change a list of sublayers unseen."""
        return self.signature is not None and self._marks == self._current_marks(model)

    def _current_marks(self, model: Layer) -> list[Any]:
        """A weight's region counts too: another model that shares the weight can replace it."""
        return [model._revision, *map(_revision_of, self.layers), *map(_data_of, self._variables)]
