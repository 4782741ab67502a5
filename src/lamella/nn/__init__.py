"""Layers and models."""

from lamella.nn._activations import (
    ELU,
    GELU,
    SELU,
    Abs,
    Clip,
    Exp,
    Gauss,
    HardSigmoid,
    HardSwish,
    Identity,
    LeakyReLU,
    Log,
    LogSoftmax,
    Mish,
    Power,
    PReLU,
    ReLU,
    Sigmoid,
    SiLU,
    Softmax,
    Softplus,
    SoftSign,
    Sqrt,
    Tanh,
)
from lamella.nn._check_length import CheckLength
from lamella.nn._conv import Conv, ConvTranspose, Dense
from lamella.nn._dropout import ChannelDropout, Dropout
from lamella.nn._embedding import Embedding
from lamella.nn._joining import Add, Concat
from lamella.nn._layer import Layer
from lamella.nn._mask import Mask
from lamella.nn._merge import Average, BroadcastAdd, Divide, Maximum, Minimum, Multiply, Subtract
from lamella.nn._model import Model
from lamella.nn._norm import BatchNorm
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
from lamella.nn._recurrent import GRU, LSTM, RNN
from lamella.nn._recurrent_ends import Bidirectional, LastStep
from lamella.nn._reduce import Reduce
from lamella.nn._resample import Crop, Pad, Slice, Upsample
from lamella.nn._rescale import Affine, Rescale
from lamella.nn._sample_norm import GroupNorm, LayerNorm, LocalResponseNorm
from lamella.nn._sequential import Sequential
from lamella.nn._symbol import Input, InputType, Symbol
from lamella.nn._transforms import (
    PCA,
    Decorrelate,
    Gaussianize,
    LogTransform,
    MinMax,
    Standardize,
    TargetScale,
    Uniformize,
)

__all__ = [
    "ELU",
    "GELU",
    "GRU",
    "LSTM",
    "PCA",
    "RNN",
    "SELU",
    "Abs",
    "Add",
    "Affine",
    "Average",
    "AvgPool",
    "BatchNorm",
    "Bidirectional",
    "BroadcastAdd",
    "ChannelDropout",
    "CheckLength",
    "Clip",
    "Cnn3DToFeedForward",
    "CnnToFeedForward",
    "CnnToRnn",
    "Composable",
    "Concat",
    "Conv",
    "ConvTranspose",
    "Crop",
    "Decorrelate",
    "Dense",
    "Divide",
    "Dropout",
    "Embedding",
    "Exp",
    "FeedForwardToCnn",
    "FeedForwardToCnn3D",
    "FeedForwardToRnn",
    "Flatten",
    "Gauss",
    "Gaussianize",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GroupNorm",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "Input",
    "InputType",
    "KerasFlattenRnn",
    "LastStep",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LocalResponseNorm",
    "Log",
    "LogSoftmax",
    "LogTransform",
    "Mask",
    "MaxPool",
    "Maximum",
    "MinMax",
    "Minimum",
    "Mish",
    "Model",
    "Multiply",
    "PReLU",
    "Pad",
    "Permute",
    "Power",
    "Preprocessor",
    "ReLU",
    "Reduce",
    "Rescale",
    "Reshape",
    "RnnToCnn",
    "RnnToFeedForward",
    "Sequential",
    "SiLU",
    "Sigmoid",
    "Slice",
    "SoftSign",
    "Softmax",
    "Softplus",
    "Sqrt",
    "Standardize",
    "Subtract",
    "Symbol",
    "Tanh",
    "TargetScale",
    "TimeDistributed",
    "Uniformize",
    "Upsample",
]
