"""What makes a run the same run: all that a checkpoint's future depends on, but does not hold."""

import copy
import hashlib
import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from weakref import WeakKeyDictionary

from lamella.core import random
from lamella.nn import Model
from lamella.nn._calling import parameters_of
from lamella.optim import Optimizer
from lamella.train.callbacks import Callback
from lamella.train.checkpoint import Checkpoint
from lamella.train.source import Source
from lamella.train.stepper import Stepper

_OPTIMIZER = "the optimizer"
_SEED = "the seed"
_START = "the result of the fit before, from which it starts"
_DATA = ("the training data", "the validation data")
_SHOWN = 6

# Random weights say nothing of a run, but those that an earlier phase ended with do.
_results: "WeakKeyDictionary[Model, tuple[Path, str]]" = WeakKeyDictionary()


def of_run(
    stepper: Stepper, training: Source, validation: Source | None, out: Path
) -> dict[str, str]:
    model = stepper.model
    found = {name: text for name, text, _ in _of_model(model)} | {
        "the loss": ", ".join(map(repr, stepper.objectives)),
        _OPTIMIZER: of_optimizer(stepper.optimizer),
        "the precision": stepper.rounding or model.dtype.name,
        _DATA[0]: training.describe(),
        _DATA[1]: "none" if validation is None else validation.describe(),
    }
    if (seed := random.chosen_seed()) is not None:
        found[_SEED] = str(seed)
    if model in _results and _results[model][0] != out.resolve():
        found[_START] = _results[model][1]
    return found


def of_optimizer(optimizer: Optimizer) -> str:
    """With the first rate, since a schedule that is a plain function shows only its name."""
    fresh = copy.copy(optimizer)
    fresh.steps = 0
    return f"{optimizer!r} from a rate of {fresh.lr:.9g}"


def of_callbacks(callbacks: Mapping[str, Callback]) -> dict[str, str]:
    described = {f"the callback {name}": item.settings() for name, item in callbacks.items()}
    return {name: str(text) for name, text in described.items() if text is not None}


def note_result(model: Model, out: Path) -> None:
    digest = hashlib.sha256()
    for values in model.state().values():
        digest.update(values.tobytes())
    _results[model] = out.resolve(), f"weights {digest.hexdigest()[:12]}"


def differences(saved: Checkpoint, now: Mapping[str, str], stepper: Stepper) -> str:
    """A line for each, and nothing if this is the same run."""
    before = saved.settings
    names = [name for name in {**before, **now} if before.get(name) != now.get(name)]
    # These two are not always known. The checkpoint has the keys and the weights in any case.
    names = [n for n in names if n not in (_SEED, _START) or (n in before and n in now)]
    # A setting that is newer than the run has a default that means what the run meant.
    if any(name not in before for name in names):
        defaults = {name for name, _, is_default in _of_model(stepper.model) if is_default}
        names = [name for name in names if name in before or name not in defaults]
    # The trainer that made the checkpoint has the rate that its callbacks have set since.
    if _OPTIMIZER in names and any(
        text == _without_newer_settings(now[_OPTIMIZER], text, stepper.optimizer)
        for text in (before[_OPTIMIZER], saved.optimizer_settings)
    ):
        names.remove(_OPTIMIZER)
    lines = [
        f"  {name}: was {before.get(name, 'absent')}, is now {now.get(name, 'absent')}"
        for name in names[:_SHOWN]
    ]
    if len(names) > _SHOWN:
        lines.append(f"  and {len(names) - _SHOWN} more")
    if _SEED not in now and any(name in _DATA for name in names):
        lines.append("If the data is split at random, that needs a seed.")
    return "\n".join(lines)


def _without_newer_settings(text: str, older: str, optimizer: Optimizer) -> str:
    """Drops those that `older` lacks, if they have their default."""
    for name, parameter in parameters_of(type(optimizer)).items():
        # A flag is also missing where it was False.
        if f", {name}=" not in older and parameter.default is not True:
            text = re.sub(re.escape(f", {name}={parameter.default}") + "(?=[,)])", "", text)
    return text


def _of_model(model: Model) -> Iterator[tuple[str, str, bool]]:
    """Each fact's name and text, and whether it is a setting with its default.

    They come from the model file's records, whose meaning no release changes.
    """
    from lamella.formats.native.describe import describe, has_default

    record, _ = describe(model)
    yield "the input", " and ".join(map(str, model.input_shapes or ())), False
    taken = set()
    for position, layer in enumerate(record.layers):
        name = f"layer {layer.name or position!r}" if position else "the model"
        if name in taken:
            name = f"layer {position}"
        taken.add(name)
        yield name, f"{'a frozen ' * layer.frozen}{layer.type}", False
        for key, value in (layer.settings or {}).items():
            yield f"{key} of {name}", str(value), has_default(layer, key)
        if layer.graph:
            calls = (f"{call.layer}{call.inputs}" for call in layer.graph.calls)
            yield f"the wiring of {name}", " ".join(calls), False
    for name, variable in model.variables().items():
        trained = ", trained" * variable.requires_grad
        yield f"the variable {name}", f"{variable.shape}{trained}", False
