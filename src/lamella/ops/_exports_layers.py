from lamella.ops._activations import (
    clip,
    elu,
    gauss,
    gelu,
    hard_sigmoid,
    hard_swish,
    leaky_relu,
    mish,
    prelu,
    selu,
    silu,
    softplus,
    softsign,
)
from lamella.ops._embedding import embedding
from lamella.ops._resample import crop, pad, upsample
from lamella.ops._sample_norm import group_norm, layer_norm, local_response_norm

__all__ = [
    "clip",
    "crop",
    "elu",
    "embedding",
    "gauss",
    "gelu",
    "group_norm",
    "hard_sigmoid",
    "hard_swish",
    "layer_norm",
    "leaky_relu",
    "local_response_norm",
    "mish",
    "pad",
    "prelu",
    "selu",
    "silu",
    "softplus",
    "softsign",
    "upsample",
]
