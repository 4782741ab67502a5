"""The temporal convolutional network (after Bai, Kolter and Koltun, 2018)."""

from lamella import nn
from lamella.core import checks


def tcn(
    features: int,
    outputs: int,
    *,
    width: int = 64,
    levels: int = 6,
    kernel: int = 3,
    dropout: float = 0.0,
    per_step: bool = False,
) -> nn.Model:
    """Residual blocks of two causal convolutions, on a sequence (features, time) of any length.

    The dilation doubles at each level, so a step sees itself and the
    2 * (kernel - 1) * (2**levels - 1) before it. The result is (outputs,), from the mean over time,
    or with `per_step` the sequence (outputs, time).
    """
    sequence = nn.Input((features, None), kind="sequence", name="sequence")
    x = nn.Conv(width, 1)(sequence)
    for level in range(checks.integer("levels", levels, 1, 30)):
        y = x
        for _ in range(2):
            y = nn.Conv(width, kernel, dilation=2**level, padding="causal", bias=False)(y)
            y = nn.ReLU()(nn.BatchNorm()(y))
            y = nn.ChannelDropout(dropout)(y) if dropout else y
        x = nn.Add()(x, y)
    if not checks.flag("per_step", per_step):
        x = nn.GlobalAvgPool(name="pool")(x)
    return nn.Model(sequence, nn.Dense(outputs, name="head")(x), name="tcn")
