"""What makes a run the same run: all that a checkpoint's future depends on, but does not hold."""

import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from numbers import Real
from typing import Any

from lamella.core import random
from lamella.core.dtypes import Buffer
from lamella.nn import Model
from lamella.nn.interface import is_built_in
from lamella.train.callbacks import EarlyStopping, KeepBest, ReduceOnPlateau
from lamella.train.checkpointing import checkpoint, migration, probes
from lamella.train.checkpointing.arguments import TYPE, Arguments, arguments_of, differing, shown
from lamella.train.checkpointing.bytecode import Code
from lamella.train.checkpointing.checkpoint import Checkpoint, plain_copy, same_weights
from lamella.train.checkpointing.probes import CODE_OF, SCHEDULE, Probes
from lamella.train.checkpointing.run_folder import RunFolder
from lamella.train.checkpointing.starting_weights import RANDOM, TORCH_SEED, StartingWeights
from lamella.train.metrics.collection import listed_metrics
from lamella.train.metrics.metric import Metric
from lamella.train.objective import name_of
from lamella.train.settings import Settings
from lamella.train.source import Source
from lamella.train.step.stepper import Stepper

_SEED = "the seed"
_DATA = ("the training data", "the validation data")
_SHOWN = 6
_LONGEST = 400
_STEERING_BY = "steering by "
_MUTATING_CALLS = {"assign", "configure", "freeze", "unfreeze", "reinitialize"}


@dataclass(frozen=True)
class _End:
    """A run's settings when its `fit` ended. Callbacks and hooks may have changed them by then."""

    #: The `settings` and the `start` in its checkpoints.
    run: tuple[dict[str, Any], dict[str, Any]]
    settings: dict[str, Any]
    #: None if it was broken off. Its code is then trusted only in the same trainer.
    probes: Probes | None
    stepper: "weakref.ref[Stepper]"


class RunIdentity:
    """All ranks make it together. Only the first then has its content, and may call its methods."""

    def __init__(
        self,
        training: Source,
        validation: Source | None,
        settings: Settings,
        folder: RunFolder,
        steps: int,
    ) -> None:
        self._stepper = stepper = training.stepper
        self._training, self._folder, self._steps = training, folder, steps
        self._fit = settings
        self._sources = dict(zip(_DATA, (training, validation), strict=True))
        self._data = self._fingerprints(comm=stepper.comm)
        self.first_version = checkpoint.VERSION
        #: These three are what checkpoints hold.
        self.settings: dict[str, Any] = {}
        self.start: dict[str, Any] = {}
        self.probes: Probes = {}
        stepper.gather(everywhere=False)
        stepper.comm.on_leader(self._measure)

    def differences(self, saved: Checkpoint) -> str:
        """A line for each. If there are none, this takes on the identity of the saved run."""
        now = self._now
        if saved.version == 1:
            data = self._fingerprints(selection=True)
            saved = migration.upgraded(saved, now, self._weights, self._stepper, data, self.probes)
        end: _End | None = self._weights.runs.get(str(self._folder.path.resolve()))
        if end is not None and end.run != (saved.settings, saved.start):
            end = None  # Another run has taken the folder since.
        names = differing(saved.settings, now)
        for name, source in self._sources.items():
            if name in names and source and source.may_be(str(saved.settings.get(name))):
                names.remove(name)
        edited = probes.differing(saved.probes, self.probes)
        if not saved.stopped:  # A time limit, say, may change until it has struck.
            idle = [CODE_OF + name for name in self._hooks() if _STEERING_BY + name not in now]
            edited = [name for name in edited if name not in idle]
        if _SEED not in now or _SEED not in saved.settings:  # The checkpoint has the keys anyway.
            names = [name for name in names if name != _SEED]
        if end is not None:
            names = [name for name in names if name in differing(end.settings, now)]
            if end.probes is not None:
                since = probes.differing(end.probes, self.probes)
                edited = [name for name in edited if name in since]
            elif end.stepper() is self._stepper:
                edited = []
        lines = [
            f"{name}: was {_shown(saved.settings, name)}, is now {_shown(now, name)}"
            for name in names
        ]
        if not (lines or end or self._weights.match(saved.start) or self._has_own_weights()):
            lines.append(_other_weights(saved.start, self.start))
        lines = lines or list(map(_edit, edited))
        if len(lines) > _SHOWN:
            lines[_SHOWN:] = [f"and {len(lines) - _SHOWN} more"]
        if _SEED not in now and any(name in _DATA for name in names):
            lines.append("If the data is split at random, that needs a seed.")
        if not lines:
            rates = self.probes.get(SCHEDULE, ())
            longer = {SCHEDULE: rates} if len(rates) > len(saved.probes.get(SCHEDULE, ())) else {}
            self.settings, self.start = saved.settings, saved.start
            self.probes, self.first_version = saved.probes | longer, saved.first_version
        return "\n".join(f"  {line}" for line in lines)

    def note_end(self, *, finished: bool) -> None:
        """Lets the same model, as it is now, go on with this run in a later call."""
        found = self._probes() if finished else None
        end = _End(
            (self.settings, self.start), self._settings()[0], found, weakref.ref(self._stepper)
        )
        self._weights.note_run(str(self._folder.path.resolve()), end)

    def _measure(self) -> None:
        self._now, arrays = self._settings()
        self._weights = StartingWeights(self._stepper.model, arrays)
        self.settings, self.start, self.probes = dict(self._now), self._weights.data, self._probes()

    def _has_own_weights(self) -> bool:
        """Whether the program has loaded the run's own weights, to go on from them."""
        if self._folder.files.pretrained:  # A config's pretrained file always begins a run.
            return False
        weights = self._stepper.model.state()
        return any(same_weights(weights, own) for own in self._folder.saved_weights())

    def _fingerprints(self, **options: Any) -> dict[str, str]:
        return {
            name: "none" if source is None else source.describe(**options)
            for name, source in self._sources.items()
        }

    def _probes(self) -> Probes:
        return probes.of_run(self._training, self._fit.metrics, self._steps) | {
            CODE_OF + name: code.digest()
            for name, code in self._hooks().items()
            if "stop" in code.names or self._changes_training(code)
        }

    def _hooks(self) -> dict[str, Code]:
        """The user's, unless they state their settings. They may write files, so none is run."""
        fit = self._fit
        callbacks = {
            f"the callback {name}": callback
            for name, callback in fit.callbacks.items()
            if not is_built_in(type(callback)) and callback.settings() is None
        }
        hooks = {"on_epoch": fit.on_epoch, **callbacks, "on_step": fit.on_step}
        return {name: Code(hook) for name, hook in hooks.items() if hook is not None}

    def _changes_training(self, code: Code) -> bool:
        """Whether it changes weights, or a number that the optimizer or a layer holds."""
        holders = [self._stepper.optimizer, *(layer for _, layer in self._stepper.model.walk())]
        return bool(code.names & _MUTATING_CALLS or "requires_grad" in code.assigned) or any(
            isinstance(getattr(holder, name, None), Real)
            for name in code.assigned - {"steps"}
            for holder in holders
        )

    def _settings(self) -> tuple[Arguments, dict[str, Buffer]]:
        """With the arrays that they name."""
        stepper, fit = self._stepper, self._fit
        model, optimizer = stepper.model, stepper.optimizer
        found, arrays = _of_model(model)
        overrides = optimizer.overrides_by_storage()
        found |= self._data | {
            "the loss": [
                {TYPE: item.loss_name}
                | plain_copy(item.loss_options, "the loss")
                | ({} if item.loss_weight == 1 else {"weight": item.loss_weight})
                for item in stepper.objectives
            ],
            "the optimizer": arguments_of(optimizer, lr=optimizer.lr_or_schedule),
            "the optimizer's lr_scale": float(optimizer.lr_scale),
            "what the optimizer's configure sets": {
                name: dict(overrides[variable.data.storage])
                for name, variable in model.variables().items()
                if variable.data.storage in overrides
            },
            "the precision": stepper.rounding or model.dtype.name,
            "batch_size": int(fit.batch_size),
            "accumulate": int(fit.accumulate),
            "shuffle": bool(fit.shuffle),
            "metrics": _of_metrics(fit.metrics),
        }
        if (seed := random.chosen_seed()) is not None:
            found[_SEED] = seed
        for name, callback in fit.callbacks.items():
            if type(callback) in (EarlyStopping, KeepBest, ReduceOnPlateau):
                found[f"the callback {name}"] = arguments_of(callback)
            elif (text := callback.settings()) is not None:
                found[f"the callback {name}"] = str(text)
        for name, code in self._hooks().items():
            if self._changes_training(code):
                found[_STEERING_BY + name] = "present"
        return found, arrays


def _shown(settings: Mapping[str, Any], name: str) -> str:
    text = shown(settings[name]) if name in settings else "absent"
    return text if len(text) <= _LONGEST else f"{text[:_LONGEST]}..."


def _edit(name: str) -> str:
    if name.startswith(CODE_OF):
        return f"{name}: it has been edited, or reads other numbers than before"
    return f"{name}: it computes other values than before"


def _other_weights(before: Mapping[str, Any], now: Mapping[str, Any]) -> str:
    digests = before["weights"], now["weights"]
    old, new = (x if x == RANDOM else f"those with the digest {x}" for x in digests)
    advice = "If you draw them yourself, that needs a seed."
    if TORCH_SEED in before and TORCH_SEED in now:
        advice = (
            f"If PyTorch draws them, call torch.manual_seed({before[TORCH_SEED]}), the seed of "
            "that run, before you make the module. Or lm.load the latest checkpoint, and fit that."
        )
    return (
        f"the starting weights, from a file, from assign or from the fit before: were {old}, "
        f"are now {new}. {advice}"
    )


def _of_metrics(given: Any) -> Any:
    """By name. That of a built-in Metric holds its settings."""
    if isinstance(given, Mapping):
        return {f"of {name}": _of_metrics(items) for name, items in given.items()}
    if given is None:
        return None
    return [
        item if isinstance(item, str) else item.name if isinstance(item, Metric) else name_of(item)
        for item in listed_metrics(given)
    ]


def _of_model(model: Model) -> tuple[Arguments, dict[str, Buffer]]:
    """From the model file's records, whose meaning no release changes."""
    from lamella.formats.native.describe import describe, has_default

    record, tensors = describe(model)
    found = Arguments({"the input": " and ".join(map(str, model.input_shapes or ()))})
    for position, layer in enumerate(record.layers):
        name = f"layer {layer.name or position!r}" if position else "the model"
        if name in found:
            name = f"layer {position}"
        found[name] = f"{'a frozen ' * layer.frozen}{layer.type}"
        for key, value in (layer.settings or {}).items():
            found[f"{key} of {name}"] = value
            if has_default(layer, key):
                found.defaults.add(f"{key} of {name}")
        if layer.graph:
            calls = (f"{call.layer}{call.inputs}" for call in layer.graph.calls)
            found[f"the wiring of {name}"] = " ".join(calls)
            found[f"the outputs of {name}"] = list(layer.graph.outputs)
    for name, variable in model.variables().items():
        found[f"the variable {name}"] = f"{variable.shape}{', trained' * variable.requires_grad}"
    return found, {name: values for name, values in tensors.items() if name not in record.variables}
