"""The call of a constructor that made a layer, from which another like it can be made."""

import inspect
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from lamella.nn.signatures import is_built_in, parameters_of


@dataclass(frozen=True, eq=False)
class ConstructorCall:
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    #: The arguments that live on as attributes, and have been set again.
    changed: tuple[str, ...] = ()

    def settings(self, layer: object) -> dict[str, Any]:
        """The arguments by name as they are now, but for `name`."""
        signature = inspect.signature(type(layer).__init__)
        given = dict(list(signature.bind(layer, *self.args, **self.kwargs).arguments.items())[1:])
        for parameter in signature.parameters.values():
            if parameter.kind is parameter.VAR_KEYWORD:
                given |= given.pop(parameter.name, {})
        given.pop("name", None)
        return given | {name: getattr(layer, name) for name in self.changed}

    def noting(self, kind: type, attribute: str) -> "ConstructorCall":
        """Itself after an attribute has been set again, which may be one of the arguments."""
        # Only a constructor of ours is known to keep an argument under its own name. Even there,
        # `bias` is a flag to the constructor but a weight on the layer.
        if attribute in ("name", "bias", *self.changed) or not is_built_in(kind.__init__):  # type: ignore[misc]
            return self
        known = attribute in parameters_of(kind)
        return replace(self, changed=(*self.changed, attribute)) if known else self


def as_text(kind: type, settings: dict[str, Any]) -> str:
    """Such as Conv(channels=8, kernel=3)."""
    listed = ", ".join(f"{key}={_brief(value)}" for key, value in settings.items())
    return f"{kind.__name__}({listed})"


def _brief(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"array{value.shape}"
    return str(getattr(value, "__name__", repr(value)))
