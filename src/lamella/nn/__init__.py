"""Layers and models."""

from lamella.nn.folds import Folds
from lamella.nn.layer import Layer
from lamella.nn.layers.activations import (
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
from lamella.nn.layers.attention import (
    Attention,
    AttentionPool,
    PositionEmbedding,
    TransformerBlock,
)
from lamella.nn.layers.batch_norm import BatchNorm
from lamella.nn.layers.bidirectional import Bidirectional, LastStep
from lamella.nn.layers.check_length import CheckLength
from lamella.nn.layers.convolution import Conv, ConvTranspose
from lamella.nn.layers.dense import Dense
from lamella.nn.layers.dropout import ChannelDropout, Dropout
from lamella.nn.layers.edge_conv import EdgeConv
from lamella.nn.layers.embedding import Embedding
from lamella.nn.layers.four_vectors import FourVectors, Kinematics
from lamella.nn.layers.interaction import Interaction
from lamella.nn.layers.merge import (
    Add,
    Average,
    BroadcastAdd,
    Concat,
    Divide,
    MatMul,
    Maximum,
    Minimum,
    Multiply,
    Subtract,
)
from lamella.nn.layers.normalization import GroupNorm, LayerNorm, LocalResponseNorm
from lamella.nn.layers.pair_bias import PairBias
from lamella.nn.layers.pooling import AvgPool, GlobalAvgPool, GlobalMaxPool, GlobalSumPool, MaxPool
from lamella.nn.layers.recurrent import GRU, LSTM, RNN
from lamella.nn.layers.reduce import Reduce
from lamella.nn.layers.resample import Crop, Pad, Slice, Upsample
from lamella.nn.layers.rescale import Affine, Rescale
from lamella.nn.layers.time_distributed import TimeDistributed
from lamella.nn.masks import Mask
from lamella.nn.model import Model
from lamella.nn.onnx_graph import OnnxGraph, OnnxOutput
from lamella.nn.preprocessors.base import Composable, Preprocessor
from lamella.nn.preprocessors.folding import (
    CnnToRnn,
    FeedForwardToRnn,
    RnnToCnn,
    RnnToFeedForward,
)
from lamella.nn.preprocessors.reshaping import (
    Cnn3DToFeedForward,
    CnnToFeedForward,
    FeedForwardToCnn,
    FeedForwardToCnn3D,
    Flatten,
    KerasFlattenRnn,
    Permute,
    Reshape,
)
from lamella.nn.pytorch.graph import TorchGraph, TorchOutput
from lamella.nn.pytorch.module import TorchModule
from lamella.nn.sequential import Sequential
from lamella.nn.symbol import Input, InputType, Symbol
from lamella.nn.transforms.missing import Impute
from lamella.nn.transforms.mixing import PCA, Decorrelate
from lamella.nn.transforms.number_embedding import NumberEmbedding
from lamella.nn.transforms.ranking import Gaussianize, Uniformize
from lamella.nn.transforms.scaling import LogTransform, MinMax, RobustScale, Standardize
from lamella.nn.transforms.target import TargetScale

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
    "Attention",
    "AttentionPool",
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
    "EdgeConv",
    "Embedding",
    "Exp",
    "FeedForwardToCnn",
    "FeedForwardToCnn3D",
    "FeedForwardToRnn",
    "Flatten",
    "Folds",
    "FourVectors",
    "Gauss",
    "Gaussianize",
    "GlobalAvgPool",
    "GlobalMaxPool",
    "GlobalSumPool",
    "GroupNorm",
    "HardSigmoid",
    "HardSwish",
    "Identity",
    "Impute",
    "Input",
    "InputType",
    "Interaction",
    "KerasFlattenRnn",
    "Kinematics",
    "LastStep",
    "Layer",
    "LayerNorm",
    "LeakyReLU",
    "LocalResponseNorm",
    "Log",
    "LogSoftmax",
    "LogTransform",
    "Mask",
    "MatMul",
    "MaxPool",
    "Maximum",
    "MinMax",
    "Minimum",
    "Mish",
    "Model",
    "Multiply",
    "NumberEmbedding",
    "OnnxGraph",
    "OnnxOutput",
    "PReLU",
    "Pad",
    "PairBias",
    "Permute",
    "PositionEmbedding",
    "Power",
    "Preprocessor",
    "ReLU",
    "Reduce",
    "Rescale",
    "Reshape",
    "RnnToCnn",
    "RnnToFeedForward",
    "RobustScale",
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
    "TorchGraph",
    "TorchModule",
    "TorchOutput",
    "TransformerBlock",
    "Uniformize",
    "Upsample",
]
