"""Objects that watch and steer `Trainer.fit`."""

from lamella.train.callbacks._base import Callback, Run
from lamella.train.callbacks._monitors import EarlyStopping, KeepBest, ReduceOnPlateau
from lamella.train.callbacks._progress import Progress
from lamella.train.callbacks._tensorboard import TensorBoard

__all__ = [
    "Callback",
    "EarlyStopping",
    "KeepBest",
    "Progress",
    "ReduceOnPlateau",
    "Run",
    "TensorBoard",
]
