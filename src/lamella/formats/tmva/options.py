"""TMVA's booking options for MethodDL, as an untrained model and the phases of its training."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from lamella import nn
from lamella.core import checks, random
from lamella.core.errors import ArgumentError, ArgumentTypeError
from lamella.formats.tmva import fields, layout, strategy
from lamella.formats.tmva.strategy import Phase
from lamella.formats.tmva.vocabulary import INPUT

__all__ = ["Booking", "Phase", "book"]

_DEFAULTS = {
    "Layout": "DENSE|(N+100)*2|SOFTSIGN,DENSE|0|LINEAR",
    "InputLayout": "0|0|0",
    "TrainingStrategy": strategy.DEFAULT,
    "VarTransform": "None",
    "ErrorStrategy": "",
    "WeightInitialization": "XAVIER",
    "ValidationSize": "20%",
    "RandomSeed": "0",
    "IgnoreNegWeightsInTraining": "False",
}
# They are about TMVA's own output and machinery, and change no answer.
_IGNORED = ("H", "V", "VerbosityLevel", "CreateMVAPdfs", "Architecture", "BatchLayout")

_INITS = {
    "XAVIER": "tmva_xavier",
    "XAVIERUNIFORM": "tmva_xavier_uniform",
    "GAUSS": "tmva_gauss",
    "UNIFORM": "tmva_uniform",
    "IDENTITY": "tmva_identity",
    "ZERO": "zeros",
}
# For each task, its output activation and the loss of each ErrorStrategy, the default first.
# CROSSENTROPY is what TMVA records for a regression that names none.
_TASKS: dict[str, tuple[str | None, dict[str, str]]] = {
    "binary": ("sigmoid", {"CROSSENTROPY": "binary_cross_entropy", "SUMOFSQUARES": "mse"}),
    "multiclass": ("softmax", dict.fromkeys(["CROSSENTROPY", "MUTUALEXCLUSIVE"], "cross_entropy")),
    "regression": (None, dict.fromkeys(["SUMOFSQUARES", "CROSSENTROPY"], "mse")),
}
_FLAGS = {"true": True, "t": True, "1": True, "false": False, "f": False, "0": False}


@dataclass(frozen=True)
class Booking:
    """What a booking string of TMVA asks for: the untrained model, and how to train it."""

    #: It takes flat rows of variables. Its dropout is that of the first phase.
    model: nn.Model
    loss: str
    phases: list[Phase]
    #: A share of the training events if it is a float, and their number if it is an int.
    validation: float | int
    #: None where TMVA would choose one at random.
    seed: int | None
    ignore_negative_weights: bool


def book(
    options: str | Mapping[str, Any],
    variables: int | Sequence[str],
    task: str = "binary",
    outputs: int = 1,
) -> Booking:
    """The untrained model and the phases of training that TMVA's options for MethodDL describe.

    `options` is a booking string, "!V:Layout=...:VarTransform=N", or a dict of such options.
    `variables` is their names or their number. `task` is "binary", "multiclass" or "regression",
    and `outputs` the number of classes or of targets. A `RandomSeed` above 0 calls `lm.seed`.
    """
    given = _DEFAULTS | fields.settings("option of TMVA", _pairs(options), [*_DEFAULTS, *_IGNORED])
    activation, losses = _TASKS[checks.choice("task", task, _TASKS)]
    outputs = 1 if task == "binary" else checks.integer("outputs", outputs, 1)
    named = checks.is_sequence(variables)
    names = _variable_names(variables)
    wanted = given["ErrorStrategy"] or next(iter(losses))
    loss = losses[fields.choice(f"ErrorStrategy for a {task} task", wanted, losses)]
    init = _INITS[fields.choice("WeightInitialization", given["WeightInitialization"], _INITS)]
    ignoring = given["IgnoreNegWeightsInTraining"].lower()
    ignores = _FLAGS[fields.choice("value of IgnoreNegWeightsInTraining", ignoring, _FLAGS)]
    validation = _validation(given["ValidationSize"])
    if seed := fields.integer("RandomSeed", given["RandomSeed"], 0, 2**32):
        random.seed(seed)

    settings, dropout_at = [], set[int]()
    texts = fields.parts(given["TrainingStrategy"], "|") or [strategy.DEFAULT]
    for number, text in enumerate(texts, 1):
        with fields.within(f"TrainingStrategy, phase {number}"):
            settings.append(strategy.settings_of(text))
            dropout_at.update(strategy.drop_probabilities(settings[-1]))
    with fields.within("InputLayout"):
        net = layout.Layout(
            layout.input_shape(given["InputLayout"], len(names)), outputs, init, dropout_at
        )
    model = _model(given, names, outputs if task == "regression" else 0, net)
    model.output_activation = activation
    model.feature_names = {INPUT: names} if named else None
    if stray := dropout_at - set(net.dropouts):
        raise ArgumentError(
            f"DropConfig has a probability for layer {min(stray) + 1} of the Layout, which is not "
            "a DENSE layer; TMVA ignores it there, so set it to 0"
        )
    phases = []
    for number, each in enumerate(settings, 1):
        with fields.within(f"TrainingStrategy, phase {number}"):
            phases.append(strategy.phase(each, model, net.dropouts))
    phases[0].set_dropout(model)
    return Booking(model, loss, phases, validation, seed or None, ignores)


def _model(
    given: Mapping[str, str], names: list[str], targets: int, net: layout.Layout
) -> nn.Model:
    first = nn.Input(len(names), name=INPUT)
    x: nn.Symbol = first
    with fields.within("VarTransform"):
        of_variables, of_targets = layout.transforms(given["VarTransform"], names, targets)
    for layer in of_variables:
        x = layer.connect(x)
    with fields.within("Layout"):
        x = net.connect(given["Layout"], x)
    return nn.Model(first, nn.TargetScale(of_targets).connect(x) if of_targets else x)


def _pairs(options: Any) -> list[tuple[str, str]]:
    if isinstance(options, Mapping):
        return [(str(name), _text(name, value)) for name, value in options.items()]
    if not isinstance(options, str):
        raise ArgumentTypeError(f"TMVA's options are a string or a dict, got {options!r}")
    pairs = []
    for item in fields.parts(options, ":"):
        name, equals, value = item.partition("=")
        pairs.append((name, value) if equals else (name.lstrip("!"), str(name[0] != "!")))
    return pairs


def _text(name: Any, value: Any) -> str:
    if not isinstance(value, str | int | float):
        raise ArgumentTypeError(f"{name} must be a string or a number, got {value!r}")
    return str(value)


def _variable_names(variables: Any) -> list[str]:
    if checks.is_sequence(variables):
        return [str(name) for name in variables]
    return [f"x{column}" for column in range(checks.integer("variables", variables, 1))]


def _validation(text: str) -> float | int:
    size = fields.number("ValidationSize", text.removesuffix("%"))
    share = size / 100 if text.endswith("%") else size
    if 0 < share < 1:
        return share
    if text.endswith("%") or not size or not size.is_integer():
        raise ArgumentError(f"ValidationSize must be such as 20%, 0.2 or 100 events, got {text!r}")
    return int(size)
