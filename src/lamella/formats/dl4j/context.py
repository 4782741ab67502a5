"""What the converters of one network share: its parameters, and arrays in either layout."""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.core.errors import FormatError
from lamella.formats.composing import move_axis
from lamella.formats.dl4j.configuration import Settings
from lamella.formats.importing import Builder
from lamella.formats.refusals import UnsupportedError

# Keys that leave the network's answers alone: how it was initialised, how it was optimised, and
# which library ran it.
_TRAINING_KEYS = frozenset(
    """
    layerName weightInitRecurrent weightInitFnRecurrent dist distRecurrent momentum momentumSchedule
    momentumAfter rho epsilon rmsDecay adamMeanDecay adamVarDecay l1 l2 l1Bias l2Bias biasL1 biasL2
    weightDecay lossFn lossFunction customLossFunction corruptionLevel sparsity
    convolutionType convolutionDim timeDistributedFormat dataType
    nin nout cnn2dDataFormat cnn2DFormat rnnDataFormat rnndataFormat dataFormat format
    """.split()  # noqa: SIM905
)


# The same, for families of keys, whose members differ between releases.
_TRAINING_WORDS = re.compile(
    r"Init(Fn)?$|(?i:updater|learningrate|regulari[sz]|gradient|pretrain|cudnn|dnnl|onednn|mkldnn"
    r"|helper|workspace|cachemode|^defaultvalue)"
)


@dataclass(frozen=True)
class Value:
    """An array of the network. With `channels_last`, DL4J has the symbol's axis 1 at the end."""

    symbol: nn.Symbol
    channels_last: bool = False

    @property
    def rank(self) -> int:
        """The number of its spatial axes, or 1 for time."""
        return len(self.symbol.shape) - 1


class Context(Builder):
    def __init__(
        self, inputs: Any, coefficients: Buffer, conv1d_weights: str | None, ignored: Sequence[str]
    ) -> None:
        """`ignored` has the options that the user will go without."""
        super().__init__(inputs)
        self.coefficients, self.conv1d_weights, self.ignored = coefficients, conv1d_weights, ignored
        #: How many of the coefficients have been handed out.
        self.offset = 0
        self.drop_connect = False
        #: Values with free lengths, and the sizes that a later layer needs them to have.
        self.wanted_sizes: list[tuple[nn.Symbol, tuple[int, ...]]] = []
        #: Whether a layer would be wrong at other lengths than those that it has been given.
        self.needs_its_lengths = False
        #: The options that act in training alone, and that the model lacks.
        self.training_options: dict[str, None] = {}

    def apply(self, x: Value, *layers: nn.Layer) -> Value:
        """Layers that keep the layout, one after the other."""
        for layer in layers:
            x = Value(self.add(layer, x.symbol), x.channels_last)
        return x

    def take(self, *shape: int, order: Literal["C", "F"] = "C") -> Buffer:
        """The next parameter."""
        start, count = self.offset, math.prod(shape)
        if start + count > self.coefficients.size:
            raise FormatError(
                f"it needs {count:,} numbers from position {start:,}, "
                f"but coefficients.bin has only {self.coefficients.size:,}"
            )
        self.offset += count
        return self.coefficients[start : self.offset].reshape(shape, order=order)

    def take_bias(self, settings: Settings, count: int, default: bool = True) -> Buffer | None:
        return self.take(count) if settings.flag("hasBias", default) else None

    def in_dl4j_layout(self, x: Value) -> nn.Symbol:
        """The array with its axes as DL4J has them."""
        return move_axis(self, x.symbol, 1, -1) if x.channels_last else x.symbol

    def as_channels_last(self, x: Value) -> Value:
        """The same array, with DL4J's last axis taken for the channels."""
        return x if x.channels_last else Value(move_axis(self, x.symbol, -1, 1), True)

    def arranged(self, x: Value, settings: Settings, rank: int | None = None) -> Value:
        """The array as this layer reads it, with what it takes for channels on axis 1."""
        if rank not in (None, x.rank):
            raise FormatError(f"it wants {rank} axes beside the channels, got {x.symbol.shape}")
        last = settings.channels_last(x.rank)
        if last in (None, x.channels_last) or not x.rank:
            return x
        return self.as_channels_last(x) if last else Value(self.in_dl4j_layout(x))

    def need_size(self, x: Value, count: int, lengths: tuple[int, ...] = ()) -> None:
        """The file fixes the elements of `x`, and perhaps its `lengths`, but not the input's."""
        shape = x.symbol.shape
        if None not in shape:
            if count and count != math.prod(extent or 0 for extent in shape):
                raise FormatError(f"it wants {count:,} values, got samples of shape {shape}")
            return
        if len(lengths) != x.rank or not all(lengths):
            cells = count / math.prod(extent or 1 for extent in shape)
            side = round(cells ** (1 / shape.count(None)))
            lengths = tuple(extent or side for extent in shape[1:])
        if count and count == math.prod(lengths) * (shape[0] or 0):
            self.wanted_sizes.append((x.symbol, lengths))
        raise UnsupportedError("the file does not tell the size of its input; pass input_shape=")

    def lacks_in_training(self, option: str) -> None:
        if option not in self.ignored:
            self.training_options[option] = None

    def check_read(self, settings: Settings) -> None:
        for key in ("constraints", "weightNoise"):
            if settings.get(key):
                self.lacks_in_training(key)
        if unknown := [key for key in settings.unread() if not self._is_harmless(key)]:
            self.refuse(
                f"the options {', '.join(unknown)} are not supported; if they leave its answers "
                f"alone, pass ignore={unknown}"
            )

    def _is_harmless(self, key: str) -> bool:
        return key in _TRAINING_KEYS or key in self.ignored or bool(_TRAINING_WORDS.search(key))
