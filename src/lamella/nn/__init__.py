"""Layers and models."""

from lamella.nn._conv import Conv, ConvTranspose, Dense
from lamella.nn._layer import Layer
from lamella.nn._model import Model, Sequential
from lamella.nn._norm import BatchNorm
from lamella.nn._plain import Add, Concat, Dropout, Flatten, ReLU
from lamella.nn._pool import AvgPool, GlobalAvgPool, GlobalMaxPool, MaxPool
from lamella.nn._rescale import Rescale
from lamella.nn._symbol import Input, Symbol

__all__ = [
    "Add",
    "AvgPool",
    "BatchNorm",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Dense",
    "Dropout",
    "Flatten",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "Input",
    "Layer",
    "MaxPool",
    "Model",
    "ReLU",
    "Rescale",
    "Sequential",
    "Symbol",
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
