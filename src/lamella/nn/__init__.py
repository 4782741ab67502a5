"""Layers and models."""

from lamella.nn._conv import Conv, ConvTranspose, Dense
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask
from lamella.nn._model import Model
from lamella.nn._norm import BatchNorm
from lamella.nn._plain import Add, Concat, Dropout, ReLU
from lamella.nn._pool import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from lamella.nn._preprocessors.base import Composable, Preprocessor
from lamella.nn._preprocessors.folding import (
    CnnToRnn,
    FeedForwardToRnn,
    RnnToCnn,
    RnnToFeedForward,
    TimeDistributed,
)
from lamella.nn._preprocessors.reshaping import (
    Cnn3DToFeedForward,
    CnnToFeedForward,
    FeedForwardToCnn,
    FeedForwardToCnn3D,
    Flatten,
    KerasFlattenRnn,
    Permute,
    Reshape,
)
from lamella.nn._rescale import Rescale
from lamella.nn._sequential import Sequential
from lamella.nn._symbol import Input, InputType, Symbol

__all__ = [
    "Add",
    "AvgPool",
    "BatchNorm",
    "Cnn3DToFeedForward",
    "CnnToFeedForward",
    "CnnToRnn",
    "Composable",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "FeedForwardToCnn",
    "FeedForwardToCnn3D",
    "FeedForwardToRnn",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Input",
    "InputType",
    "KerasFlattenRnn",
    "Layer",
    "Mask",
    "MaxPool",
    "Model",
    "Permute",
    "Preprocessor",
    "ReLU",
    "Rescale",
    "Reshape",
    "RnnToCnn",
    "RnnToFeedForward",
    "Sequential",
    "Symbol",
    "TimeDistributed",
]

from lamella.nn import _exports_recurrent
from lamella.nn._exports_recurrent import *  # noqa: F403

__all__ += _exports_recurrent.__all__

from lamella.nn import _exports_layers  # noqa: E402
from lamella.nn._exports_layers import *  # noqa: E402, F403

__all__ += _exports_layers.__all__

from lamella.nn import _exports_transforms  # noqa: E402
from lamella.nn._exports_transforms import *  # noqa: E402, F403

__all__ += _exports_transforms.__all__

from lamella.nn import _exports_imported  # noqa: E402
from lamella.nn._exports_imported import *  # noqa: E402, F403

__all__ += _exports_imported.__all__
