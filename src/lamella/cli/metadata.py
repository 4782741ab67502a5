"""What a model file remembers, so that `evaluate` and `predict` need not be told again."""

from lamella.nn import Model

LABEL, LOSS, TARGET_NAMES = "label", "loss", "target_names"
#: True if the user gave the order of the classes, and with it the number of each.
NUMBERED = "classes_are_numbered"


def has_numbered_classes(model: Model) -> bool:
    """Whether the labels 0, 1, ... stand for its classes. A TMVA file always has names for them."""
    names = [name.lower() for name in model.class_names or ()]
    usual = names in (["background", "signal"], [f"class{n}" for n in range(len(names))])
    return bool(model.metadata.get(NUMBERED)) or (usual and LOSS not in model.metadata)
