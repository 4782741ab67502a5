"""The layer that stands for one of PyTorch's modules."""

from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NoReturn

import numpy as np

from lamella.autograd.variable import Variable
from lamella.core.errors import ArgumentError, ArgumentTypeError, IndexingError, StateError
from lamella.core.recording import Origin
from lamella.core.spelling import suggest
from lamella.nn.layer import Layer
from lamella.nn.symbol import SampleShape

Members = Mapping[str, "Variable | TorchModule"]


class TorchModule(Layer):
    """Holds the weights and submodules of a PyTorch module, under the names that they had there.

    `lm.from_torch` makes these. One can be frozen, moved or given to `optimizer.configure`, but not
    called: the `TorchGraph` above it does all the computing. `kind` is the name of PyTorch's class.
    """

    plannable = True
    builds_weights = False
    # It is never called, and so needs no call to build it.
    input_shapes: tuple[SampleShape, ...] | None = ()
    _not_members: ClassVar[tuple[str, ...]] = ("_known_parameters", "change_notifier", "members")

    def __init__(self, kind: str, members: Members, *, name: str | None = None) -> None:
        super().__init__(name=name)
        if not isinstance(kind, str) or not isinstance(members, Mapping):
            raise ArgumentTypeError("a TorchModule takes the name of a class, and a dict")
        for key, item in members.items():
            if not isinstance(key, str) or not key or "." in key:
                raise ArgumentError(f"a member's name is text with no dot, got {key!r:.80}")
            if not isinstance(item, Variable) and type(item) is not TorchModule:
                raise ArgumentTypeError(f"member {key!r} must be a Variable or a TorchModule")
        self.kind = kind
        # Not attributes, since a module's names may be any of those that a layer has itself.
        self.members = dict(members)
        self.own_parameters()

    def __getitem__(self, name: str | int) -> Any:
        """A submodule or a weight, by a name such as "encoder.0.weight"."""
        found: Any = self
        for part in str(name).split("."):
            members = found.members if isinstance(found, TorchModule) else {}
            if part not in members:
                raise IndexingError(f"{self.kind} has no {name!r}; {suggest(part, list(members))}")
            found = members[part]
        return found

    __iter__ = None

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any:
            members = vars(self).get("members", {})
            return members[name] if name in members else object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        old = vars(self).get("members", {}).get(name)
        if name == "members" and name in vars(self):
            self._refuse("be given other members", "change the module and call from_torch again")
        elif old is None or not isinstance(value, Variable | Layer | np.ndarray):
            super().__setattr__(name, value)
        elif isinstance(old, Variable) and isinstance(value, Variable) and old.shape == value.shape:
            self.members[name] = value
            self.change_notifier.notify()
        else:
            raise StateError(
                f"cannot replace {name} of {self!r}: what it computes was recorded from PyTorch. "
                "Use assign for new values, or change the module and call from_torch again"
            )

    def _members(self) -> Iterator[tuple[str, Any]]:
        yield from self.members.items()
        yield from super()._members()

    def own_variables(self) -> dict[str, Variable]:
        """PyTorch saves a buffer whose name starts with an underscore, too."""
        return dict(self.own_leaves())

    def origin_as(self, name: str) -> Origin:
        """That of the ops which run on its behalf: this name, its device and its `recompute`."""
        return self._origin_of_ops(name)

    def forward(self, *inputs: Any, **options: Any) -> Any:
        self._refuse("be called alone", "give that module to from_torch")

    def watch(self, *, keep: bool = True) -> Any:
        self._refuse("be watched alone", "trainer.profile has its times")

    def unbuilt_copy(self) -> NoReturn:
        self._refuse("draw new weights", "make a new module, and give that to from_torch")

    def _refuse(self, action: str, remedy: str) -> NoReturn:
        raise StateError(f"{self!r} came from PyTorch and cannot {action}; {remedy}")

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.kind})"
