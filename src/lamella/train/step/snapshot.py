"""Copies of what hand-written layers can change during a step, out of the guard's sight."""

from typing import NamedTuple

from lamella.autograd.variable import Variable
from lamella.core.array import Array
from lamella.core.dtypes import Buffer
from lamella.core.storage import Storage
from lamella.nn import Model
from lamella.nn.interface import Inventory
from lamella.train.step.checking import all_finite
from lamella.train.step.stepper import Stepper


class _Saved(NamedTuple):
    storage: Storage
    version: int
    values: Buffer

    def holds_for(self, variable: Variable) -> bool:
        storage = variable.data.storage
        return storage is self.storage and storage.version == self.version and not storage.lent


class Snapshot:
    """A `forward` that runs at every step can assign to state. An `update` hook comes after the
    optimizer, so with one the weights and the optimizer's state are copied too.
    """

    def __init__(self, model: Model) -> None:
        # Plans refer to this through the guard, so holding the stepper would make a cycle.
        self._model = model
        self._saved: dict[str, _Saved] = {}
        self._optimizer: dict[str, Buffer] | None = None

    def take(self, stepper: Stepper, inventory: Inventory) -> None:
        earlier = self._saved
        self._saved, self._optimizer = {}, None
        if inventory.hooked:
            stepper.gather()
            self._optimizer = stepper.optimizer.state(self._model.variables())
        elif inventory.signature is not None and stepper.replays:
            return  # The step is recorded, so the guard sees all that it writes.
        for name, variable in self._variables().items():
            if name in earlier and earlier[name].holds_for(variable):
                self._saved[name] = earlier[name]
            elif inventory.hooked or not (variable.requires_grad or variable.data.storage.evicted):
                storage = variable.data.storage
                self._saved[name] = _Saved(storage, storage.version, variable.numpy())

    def assigned(self) -> list[Array]:
        """What has changed and was finite. It reads no value of the step."""
        return [
            variable.data
            for name, variable in self._changed()
            if variable.dtype.kind == "f" and all_finite(self._saved[name].values)
        ]

    def first_non_finite(self) -> str | None:
        """The first that is no longer finite. A layer may hold infinities on purpose."""
        for name, variable in self._changed():
            if not all_finite(variable.data.read()) and all_finite(self._saved[name].values):
                return name
        return None

    def restore(self, stepper: Stepper) -> None:
        if self._optimizer is not None:
            stepper.gather()
            stepper.optimizer.load_state(self._optimizer, self._model.variables())
        for name, variable in self._changed():
            storage, _, values = self._saved[name]
            if variable.data.storage is not storage:  # The step may have failed to compute it.
                variable.rebind(Array.owning(values.copy()))
            elif variable.shape == values.shape:
                variable.assign(values)

    def _changed(self) -> list[tuple[str, Variable]]:
        """By name, since a layer may have put a new Variable in the place of the old."""
        now = self._variables() if self._saved else {}
        return [
            (name, now[name])
            for name, saved in self._saved.items()
            if name in now and not saved.holds_for(now[name])
        ]

    def _variables(self) -> dict[str, Variable]:
        layers = self._model.walk()
        return {path + name: leaf for path, layer in layers for name, leaf in layer.own_leaves()}
