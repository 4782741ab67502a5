"""What is below a model, which is searched again only when one of its layers has changed."""

from collections.abc import Hashable

from lamella.autograd.variable import is_trainable, region_of
from lamella.core.changes import ChangeToken
from lamella.nn.layer import Layer
from lamella.nn.signatures import is_built_in


class Inventory:
    def __init__(self, model: Layer) -> None:
        everything: list[Layer] = [layer for _, layer in model.walk()]
        self.layers = everything[1:]
        self.parameters = model.existing_parameters()
        plannable = all(layer.plannable and not layer.watched for layer in everything)
        #: Stands for the model as it is now in the keys of plans; None if it is traced every time.
        self.signature: Hashable | None = object() if plannable else None
        #: Whether any layer has an `update` hook.
        self.hooked = any(type(layer).update is not Layer.update for layer in everything)
        self._variables = [leaf for layer in everything for _, leaf in layer.own_leaves()]
        self._regions = list(map(region_of, self._variables))
        self._notifiers = [layer.change_notifier for layer in everything]
        # A hand-written layer can change a list of sublayers or of weights unseen.
        self._hand_written = [layer for layer in everything if not is_built_in(type(layer))]
        self._members = self._members_now()
        weights = set(map(id, self.parameters))
        self._others = [x for x in self._variables if id(x) not in weights and not x.requires_grad]
        self._layers_token, self._whole_token = ChangeToken(self._notifiers), ChangeToken()

    def is_current(self) -> bool:
        if not self._layers_token.valid or any(map(is_trainable, self._others)):
            return False
        if self._hand_written and self._members != self._members_now():
            return False
        # Another model that shares a weight can replace its region.
        return self._regions == list(map(region_of, self._variables))

    def _members_now(self) -> list[int]:
        """Their addresses stay taken, as the inventory holds them all."""
        return [
            id(item)
            for layer in self._hand_written
            for item in (*layer.children().values(), *(leaf for _, leaf in layer.own_leaves()))
        ]

    def token(self) -> ChangeToken:
        """Valid until one of the model's layers, or the value of one of its Variables, changes."""
        if not self._whole_token.valid:
            storages = [leaf.data.storage.notifier for leaf in self._variables]
            self._whole_token = ChangeToken(self._notifiers + storages)
        return self._whole_token
