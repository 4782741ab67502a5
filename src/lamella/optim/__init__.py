"""Optimizers. Their learning rate can follow one of `optim.schedules`."""

from lamella.optim import schedules as schedules
from lamella.optim.optimizer import Optimizer
from lamella.optim.rules import SGD, Adadelta, Adagrad, Adam, AdamW, RMSprop

__all__ = ["SGD", "Adadelta", "Adagrad", "Adam", "AdamW", "Optimizer", "RMSprop"]
