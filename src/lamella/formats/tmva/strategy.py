"""The `TrainingStrategy` option."""

from collections.abc import Mapping
from dataclasses import dataclass

from lamella import nn, optim
from lamella.formats.tmva import fields

#: What TMVA trains with if the option is left out, which is not what it makes of an empty phase.
DEFAULT = "LearningRate=1e-3,Momentum=0,TestRepetitions=1"
_DEFAULTS = {
    "LearningRate": "1e-5",
    "Momentum": "0.3",
    "BatchSize": "30",
    "MaxEpochs": "2000",
    "ConvergenceSteps": "100",
    "TestRepetitions": "7",
    "WeightDecay": "0",
    "Regularization": "NONE",
    "DropConfig": "",
    "Optimizer": "ADAM",
    "ADAM_beta1": "0.9",
    "ADAM_beta2": "0.999",
    "ADAM_eps": "1e-7",
    "ADAGRAD_eps": "1e-8",
    "RMSPROP_rho": "0.9",
    "RMSPROP_eps": "1e-7",
    "ADADELTA_rho": "0.95",
    "ADADELTA_eps": "1e-8",
}
# ROOT's tutorials have them, and they do nothing in TMVA either.
_IGNORED = ("Repetitions", "Multithreading", "DropRepetitions")
_OPTIMIZERS = ("SGD", "ADAM", "ADAGRAD", "RMSPROP", "ADADELTA")


@dataclass(frozen=True)
class Phase:
    """A stretch of training. The next one starts from its best weights."""

    #: A fresh one, which puts the penalty on the weights of dense and convolutional layers.
    optimizer: optim.Optimizer
    batch_size: int
    #: At most this many.
    epochs: int
    #: It ends once the validation loss has not improved for this many epochs.
    patience: int
    #: The validation loss is looked at every so many epochs.
    validate_every: int
    #: The probability of each of the model's dropout layers, by name.
    dropout: dict[str, float]

    def set_dropout(self, model: nn.Model) -> None:
        """Gives the dropout layers of the booking's model this phase's probabilities."""
        for name, probability in self.dropout.items():
            model[name].p = probability


def settings_of(text: str) -> dict[str, str]:
    """Of one phase, with the defaults."""
    pairs = [item.partition("=")[::2] for item in fields.parts(text, ",")]
    return _DEFAULTS | fields.settings("key", pairs, [*_DEFAULTS, *_IGNORED])


def drop_probabilities(settings: Mapping[str, str]) -> dict[int, float]:
    """Those above zero, by position in the layout."""
    listed = fields.parts(settings["DropConfig"], "+")
    each = [fields.number("each part of DropConfig", part, 0, 1) for part in listed]
    return {position: p for position, p in enumerate(each) if p}


def phase(
    settings: Mapping[str, str], model: nn.Model, dropouts: Mapping[int, nn.Dropout]
) -> Phase:
    optimizer, chosen = _optimizer(settings), drop_probabilities(settings)
    decay = fields.number("WeightDecay", settings["WeightDecay"])
    if settings["Regularization"].upper() != "NONE":
        penalty = fields.choice("Regularization", settings["Regularization"], ["NONE", "L1", "L2"])
        weights = [item.weight for item in model.layers if isinstance(item, nn.Dense | nn.Conv)]
        optimizer.configure(weights, **{penalty.lower(): decay})
    return Phase(
        optimizer,
        batch_size=fields.integer("BatchSize", settings["BatchSize"]),
        epochs=fields.integer("MaxEpochs", settings["MaxEpochs"]),
        patience=fields.integer("ConvergenceSteps", settings["ConvergenceSteps"], 0) + 1,
        validate_every=fields.integer("TestRepetitions", settings["TestRepetitions"]),
        dropout={model.graph.names[item]: chosen.get(at, 0.0) for at, item in dropouts.items()},
    )


def _optimizer(settings: Mapping[str, str]) -> optim.Optimizer:
    kind = fields.choice("Optimizer", settings["Optimizer"], _OPTIMIZERS)
    lr, momentum = (fields.number(key, settings[key]) for key in ("LearningRate", "Momentum"))

    def own(name: str) -> float:
        return fields.number(f"{kind}_{name}", settings[f"{kind}_{name}"])

    if kind == "SGD":
        return optim.SGD(lr, momentum=momentum)
    if kind == "ADAM":
        betas = (own("beta1"), own("beta2"))
        return optim.Adam(lr, betas=betas, eps=own("eps"), eps_uncorrected=True)
    if kind == "ADAGRAD":
        return optim.Adagrad(lr, eps=own("eps"), eps_inside=True)
    if kind == "RMSPROP":
        return optim.RMSprop(lr, rho=own("rho"), eps=own("eps"), momentum=momentum, eps_inside=True)
    return optim.Adadelta(lr, rho=own("rho"), eps=own("eps"))
