"""Objects that watch and steer `Trainer.fit`."""

from lamella.train.callbacks.base import Callback, Run
from lamella.train.callbacks.monitors import EarlyStopping, KeepBest, ReduceOnPlateau
from lamella.train.callbacks.progress import Progress
from lamella.train.callbacks.tensorboard import TensorBoard

__all__ = [
    "Callback",
    "EarlyStopping",
    "KeepBest",
    "Progress",
    "ReduceOnPlateau",
    "Run",
    "TensorBoard",
]
