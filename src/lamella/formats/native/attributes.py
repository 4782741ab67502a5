"""A layer's sublayers and Variables, by the path of their attribute, such as "blocks.0"."""

from typing import Any

from lamella.autograd.variable import Variable
from lamella.core.errors import FormatError
from lamella.formats.catalog import is_built_in
from lamella.nn import Layer, Model


def sublayers(layer: Layer) -> dict[str, Any]:
    """For a model, those that it keeps in attributes, whether or not its graph has them too."""
    return Layer.children(layer) if isinstance(layer, Model) else layer.children()


def replace(layer: Layer, path: str, item: Layer | Variable) -> None:
    """Only a layer, a Variable or None gives way, so a file cannot set other attributes."""
    name, _, rest = path.partition(".")
    # It was attached from outside. On a custom layer it more likely shows that the class changed.
    attachable = is_built_in(type(layer)) or (isinstance(layer, Model) and isinstance(item, Layer))
    if attachable and not hasattr(layer, name):
        setattr(layer, path, item)
        return
    try:
        setattr(layer, name, _replaced(vars(layer)[name], rest, item))
    except (LookupError, ValueError):
        raise FormatError(
            f"it has values for {path!r}, which the class {type(layer).__name__} does not make"
        ) from None


def _replaced(holder: Any, path: str, item: Layer | Variable) -> Any:
    """Lists and dicts are changed in place, as a custom layer may hold them in a closure too."""
    if not path:
        if not isinstance(holder, Layer | Variable | None):
            raise KeyError(path)
        return item
    if isinstance(holder, dict):
        # A key may hold dots itself.
        for key in holder:
            if f"{path}.".startswith(f"{key}."):
                holder[key] = _replaced(holder[key], path[len(str(key)) + 1 :], item)
                return holder
    if not isinstance(holder, list | tuple):
        raise KeyError(path)
    position, _, rest = path.partition(".")
    items = holder if isinstance(holder, list) else list(holder)
    items[int(position)] = _replaced(items[int(position)], rest, item)
    return items if items is holder else getattr(holder, "_make", tuple)(items)
