"""The field numbers of the binary messages. Text goes by name and needs none of this."""

from lamella.formats.protobuf import Schema

_SHAPE: Schema = {1: ("dim", int)}


def _numbered(**fields: object) -> Schema:
    return dict(enumerate(fields.items(), start=1))


_SLIDING = {"base_axis": int, "pad": _SHAPE, "stride": _SHAPE, "dilation": _SHAPE}
_POOLING = {
    "kernel": _SHAPE,
    "stride": _SHAPE,
    "ignore_border": bool,
    "pad": _SHAPE,
    "channel_last": bool,
}
#: Each type's arguments. The number of the block that holds them differs between releases.
ARGUMENTS: dict[str, Schema] = {
    "Affine": _numbered(base_axis=int),
    "Convolution": _numbered(**_SLIDING, group=int, channel_last=bool),
    "DepthwiseConvolution": _numbered(**_SLIDING, multiplier=int),
    "Deconvolution": _numbered(**_SLIDING, group=int, channel_last=bool, output_padding=_SHAPE),
    "MaxPooling": _numbered(**_POOLING),
    "SumPooling": _numbered(**_POOLING),
    "AveragePooling": _numbered(**_POOLING, including_pad=bool),
    "Unpooling": _numbered(kernel=_SHAPE, channel_last=bool),
    "BatchNormalization": _numbered(
        axes=int, decay_rate="f4", eps="f4", batch_stat=bool, no_scale=bool, no_bias=bool
    ),
    "LeakyReLU": _numbered(alpha="f4", inplace=bool),
    "ELU": _numbered(alpha="f8"),
    "SELU": _numbered(scale="f8", alpha="f8"),
    "SoftPlus": _numbered(beta="f8"),
    "Dropout": _numbered(p="f8", seed=int),
    "Reshape": _numbered(shape=_SHAPE, inplace=bool),
    "Broadcast": _numbered(shape=_SHAPE),
    "Transpose": _numbered(axes=int),
    "Pad": _numbered(pad_width=int, mode=str, constant_value="f4"),
    **dict.fromkeys(("Mean", "Sum"), _numbered(axes=int, keep_dims=bool)),
    **dict.fromkeys(("Softmax", "LogSoftmax", "Concatenate"), _numbered(axis=int)),
    **dict.fromkeys(("ReLU", "Add2", "Sub2", "Mul2", "Div2"), _numbered(inplace=bool)),
    **dict.fromkeys(("AddScalar", "MulScalar", "PowScalar"), _numbered(val="f8", inplace=bool)),
}

_NAME = {1: ("name", str), 2: ("type", str), 3: ("repeat_id", str)}
_NETWORK: Schema = {
    1: ("name", str),
    100: ("variable", {**_NAME, 20: ("shape", _SHAPE)}),
    200: ("function", {**_NAME, 10: ("context", bytes), 20: ("input", str), 30: ("output", str)}),
}
_ROLE = {1: ("variable_name", str)}
_EXECUTOR: Schema = {
    1: ("name", str),
    10: ("network_name", str),
    30: ("need_back_propagation", bool),
    50: ("data_variable", _ROLE),
    60: ("generator_variable", {**_ROLE, 2: ("type", str), 3: ("multiplier", "f4")}),
    80: ("output_variable", _ROLE),
}
_PARAMETER: Schema = {**_ROLE, 20: ("shape", _SHAPE), 100: ("data", "f4"), 101: ("need_grad", bool)}
FILE: Schema = {
    100: ("network", _NETWORK),
    200: ("parameter", _PARAMETER),
    600: ("executor", _EXECUTOR),
}
