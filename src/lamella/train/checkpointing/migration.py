"""From a checkpoint of version 1, whose settings are text, to version 2.

What version 1 did not record is taken from the run that asks to resume.
"""

import ast
import hashlib
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from lamella.train.checkpointing.arguments import TYPE, Arguments
from lamella.train.checkpointing.checkpoint import Checkpoint
from lamella.train.checkpointing.probes import SCHEDULE
from lamella.train.checkpointing.starting_weights import StartingWeights
from lamella.train.step.stepper import Stepper

_OPTIMIZER, _CONFIGURE = "the optimizer", "what the optimizer's configure sets"
_START = "the result of the fit before, from which it starts"
_NOT_RECORDED = ("the optimizer's lr_scale", _CONFIGURE, "the outputs of ", "steering by ")
_BUILT_IN = {"SGD", "Adam", "AdamW", "Adagrad", "RMSprop", "Adadelta"}
_BUILT_IN |= {"Cosine", "Exponential", "Linear", "OneCycle", "Piecewise", "Step", "Warmup"}
_BUILT_IN |= {"EarlyStopping", "KeepBest", "ReduceOnPlateau"}
# The text leaves out the settings that have these values.
_LEFT_OUT: dict[str, Any] = {"nesterov": False, "eps_uncorrected": False, "eps_inside": False}
_LEFT_OUT |= {"l1": 0, "l2": 0, "clip_norm": None, "clip_value": None}


def upgraded(
    saved: Checkpoint,
    now: Arguments,
    weights: StartingWeights,
    stepper: Stepper,
    data: Mapping[str, str],
    probes: Mapping[str, Any],
) -> Checkpoint:
    """`now` and `probes` are of the present run, and `data` has its fingerprints of version 1."""
    texts = dict(saved.settings)
    start = dict(weights.data)
    if not _could_start_from(saved, texts.pop(_START, None), weights, stepper):
        start |= {"weights": "of version 1", "recipe": None}
    optimizer, _, rate = texts[_OPTIMIZER].rpartition(" from a rate of ")
    texts[_OPTIMIZER], _, configured = optimizer.partition(".configure(")

    settings = {name: now[name] for name in now if name.startswith(_NOT_RECORDED)}
    if configured != repr(stepper.optimizer).partition(".configure(")[2]:
        settings[_CONFIGURE] = configured.removesuffix(")") or "none"
    for name, text in texts.items():
        value = now.get(name)
        if name in data:
            settings[name] = value if text == data[name] else text
        elif name == "the loss":
            settings[name] = _parsed(f"[{text}]", value)
        elif isinstance(value, Arguments):
            settings[name] = _parsed(text, value)
        elif name == "metrics":
            settings[name] = value if text.replace("'", "") == _metrics_as_text(value) else text
        else:
            settings[name] = value if name in now and text == str(value) else text

    probes = dict(probes)
    if SCHEDULE in probes and len(probes[SCHEDULE]) and f"{probes[SCHEDULE][0]:.9g}" != rate:
        probes[SCHEDULE] = np.array([float(rate)])
    return replace(saved, settings=settings, start=start, probes=probes)


def _could_start_from(
    saved: Checkpoint, digest: str | None, weights: StartingWeights, stepper: Stepper
) -> bool:
    """It knows the result of an earlier phase, and its frozen weights are still those it had."""
    model = stepper.model
    state = model.state()
    if digest is not None and weights.runs:
        content = b"".join(values.tobytes() for values in state.values())
        return digest == f"weights {hashlib.sha256(content).hexdigest()[:12]}"
    # A callback may have unfrozen some since.
    trained = {name.partition("/")[2].rpartition("/")[0] for name in saved.optimizer}
    frozen = {id(item) for item in model.parameters() if not item.requires_grad}
    return all(
        np.array_equal(state[name], saved.weights.get(name, state[name]))
        for name, variable in model.variables().items()
        if id(variable) in frozen and name in weights.chosen and name not in trained
    )


def _parsed(text: str, now: Any) -> Any:
    """The text is Python, unless a class or a function of the user's has a name that is none."""
    with suppress(SyntaxError, ValueError):
        return _completed(_value(ast.parse(text.replace("<lambda>", "λ"), mode="eval").body), now)
    return now


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Name("inf" | "nan" as number):
            return float(number)
        case ast.Name(name):
            return {TYPE: name.replace("λ", "<lambda>")}
        case ast.List(items) | ast.Tuple(items):
            return [_value(item) for item in items]
        case ast.Call(ast.Name(name), positional, keywords):
            rate = {"lr": _value(positional[0])} if positional else {}  # An optimizer's.
            return {TYPE: name, **rate, **{item.arg: _value(item.value) for item in keywords}}
    return ast.literal_eval(node)


def _completed(old: Any, now: Any) -> Any:
    if isinstance(old, list) and isinstance(now, list) and len(old) == len(now):
        return list(map(_completed, old, now))
    if not (isinstance(old, dict) and isinstance(now, Arguments) and old[TYPE] == now[TYPE]):
        return old
    # Of a user's subclass, the text has other attributes than its arguments.
    unknown = {} if old[TYPE] in _BUILT_IN else now
    known = unknown | _LEFT_OUT | old
    return {name: _completed(known[name], value) for name, value in now.items() if name in known}


def _metrics_as_text(metrics: Any) -> str:
    if isinstance(metrics, dict):
        pairs = sorted((name.removeprefix("of "), items) for name, items in metrics.items())
        return "; ".join(f"{name}: {_metrics_as_text(items)}" for name, items in pairs)
    return "None" if metrics is None else ", ".join(metrics) or "none"
