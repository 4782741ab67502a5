"""Attention among the objects of a set, or the steps of a sequence."""

from lamella import ops
from lamella.autograd.variable import Variable
from lamella.core import checks
from lamella.core.errors import ShapeError
from lamella.nn.initializers import DEFAULT, Init, checked_init, new_weight
from lamella.nn.layers.activations import GELU
from lamella.nn.layers.base import SingleInput
from lamella.nn.layers.dense import Dense
from lamella.nn.layers.normalization import LayerNorm
from lamella.nn.layers.sets import SetLayer, built_on_rows, features_of, through
from lamella.nn.masking import with_mask
from lamella.nn.masks import Mask, Masks, aligned, aligned_pairs
from lamella.nn.rows import Rows, rows_for
from lamella.nn.symbol import SEQUENCE, SampleShape, Symbol, fits
from lamella.ops.attentions import attend
from lamella.primitives import attention


class _Attending(SetLayer):
    def __init__(self, heads: int, dropout: float, name: str | None) -> None:
        super().__init__(name=name)
        self.heads = checks.integer("heads", heads, 1)
        self.dropout = checks.number("the dropout probability", dropout, 0, 1)

    def output_shape(self, shape: SampleShape, bias: SampleShape | None = None) -> SampleShape:
        features_of(self, shape)
        wanted = (self.heads, shape[1], shape[1])
        if bias is not None and not (
            len(bias) == 3
            and all(n in (1, None) or m in (n, None) for n, m in zip(bias, wanted, strict=True))
        ):
            raise ShapeError(
                f"its bias must have the shape (heads, length, length), which is {wanted}, got "
                f"{bias}; nn.PairBias({self.heads}) makes one from four-vectors"
            )
        return shape

    def _build_attention(self, features: int) -> None:
        inner = _whole_heads(features, self.heads)
        (self.query,) = built_on_rows(features, Dense(inner))
        # A bias of the keys would add the same to all scores of a query, which changes nothing.
        (self.key,) = built_on_rows(features, Dense(inner, bias=False))
        (self.value,) = built_on_rows(features, Dense(inner))
        (self.out,) = built_on_rows(inner, Dense(features))

    def _operands(
        self, x: Variable, bias: Variable | None, masks: Masks, cost: int
    ) -> tuple[Rows, Variable, Variable | None]:
        """The rows, x as those, and the bias."""
        self.output_shape(x.shape[1:], None if bias is None else bias.shape[1:])
        mask = self.merge_masks(masks) if any(masks) else None
        if mask and bias is not None:
            (x,) = aligned([x], masks[:1], mask)
            bias = with_mask(aligned_pairs(bias, masks[1], mask), None)
        rows = rows_for(x, mask, cost)
        return rows, rows.of(x), bias

    def _attend(self, rows: Rows, x: Variable, bias: Variable | None, training: bool) -> Variable:
        layers = (self.query, self.key, self.value)
        q, k, v = (_in_heads(rows.spread(layer(x)), self.heads) for layer in layers)
        dropout = self.dropout if training else 0.0
        op = attention.Attention(q.shape[3] ** -0.5, dropout=dropout, own_queries=True)
        y = attend(op, q, k, v, rows.real, bias)
        joined = y.transpose(0, 2, 1, 3).reshape(*rows.slots, self.heads * y.shape[3])
        return through([self.out], rows.take(joined))


class Attention(_Attending):
    """Multi-head self-attention on (features, length), which it keeps.

    A second input, (heads, length, length), is added to the scores; see `PairBias`. Each head has
    features / heads of its own, rounded up. `dropout` acts on the weights of the attention.
    """

    fixed_settings = ("heads",)

    def __init__(self, heads: int, *, dropout: float = 0.0, name: str | None = None) -> None:
        super().__init__(heads, dropout, name)

    def build(self, shape: SampleShape, bias: SampleShape | None = None) -> None:
        self._build_attention(features_of(self, shape))

    def forward(
        self, x: Variable, bias: Variable | None = None, training: bool = False, masks: Masks = ()
    ) -> Variable:
        rows, x, bias = self._operands(x, bias, masks, 4 * self.out.weight.size)
        return rows.sequence(self._attend(rows, x, bias, training))


class TransformerBlock(_Attending):
    """x + attention(norm(x)), and then x + mlp(norm(x)), on (features, length).

    The attention, and the bias that is its second input, are those of `Attention`. The MLP has one
    layer of `hidden` GELUs, by default 4 * features. `dropout` acts on the weights of the attention
    and on the two terms that are added.
    """

    fixed_settings = ("heads", "hidden")

    def __init__(
        self,
        heads: int,
        *,
        hidden: int | None = None,
        dropout: float = 0.0,
        name: str | None = None,
    ) -> None:
        super().__init__(heads, dropout, name)
        self.hidden = None if hidden is None else checks.integer("hidden", hidden, 1)

    def build(self, shape: SampleShape, bias: SampleShape | None = None) -> None:
        features = features_of(self, shape)
        (self.norm,) = built_on_rows(features, LayerNorm())
        self._build_attention(features)
        hidden = Dense(self.hidden or 4 * features)
        self.mlp = built_on_rows(features, LayerNorm(), hidden, GELU(), Dense(features))

    def forward(
        self, x: Variable, bias: Variable | None = None, training: bool = False, masks: Masks = ()
    ) -> Variable:
        cost = 4 * self.out.weight.size + 2 * self.mlp[1].weight.size
        rows, x, bias = self._operands(x, bias, masks, cost)

        def thinned(term: Variable) -> Variable:
            if not (training and self.dropout):
                return term
            # The lots are drawn by slot, so they are the same whichever rows are computed.
            return rows.take(ops.dropout(rows.spread(term), self.dropout))

        x = x + thinned(self._attend(rows, self.norm(x), bias, training))
        return rows.sequence(x + thinned(through(self.mlp, x)))


class AttentionPool(SingleInput):
    """(features, length) to (features,), by the attention of one learnt `query` to the objects.

    Each head takes its own weighted mean of them. An empty set gives zeros.
    """

    fixed_settings = ("heads",)

    def __init__(self, heads: int, *, name: str | None = None) -> None:
        super().__init__(name=name)
        self.heads = checks.integer("heads", heads, 1)

    def build(self, shape: SampleShape) -> None:
        features = features_of(self, shape)
        inner = _whole_heads(features, self.heads)
        shape, fans = (self.heads, inner // self.heads, features), (features, inner)
        self.query = new_weight("normal", shape[:2], self.dtype)
        self.key = new_weight(DEFAULT, shape, self.dtype, fans)
        self.value = new_weight(DEFAULT, shape, self.dtype, fans)
        (self.out,) = built_on_rows(inner, Dense(features, bias=False))

    def output_shape(self, shape: SampleShape) -> SampleShape:
        return (features_of(self, shape),)

    def forward(self, x: Variable, mask: Mask | None = None) -> Variable:
        self.output_shape(x.shape[1:])
        x = with_mask(x, None).transpose(0, 2, 1)[:, None]
        # With one query, the weights need not meet each object: the keys' go to the query, and the
        # values' to the means.
        queries = (self.query[:, None] @ self.key).transpose(1, 0, 2)[None]
        scale = self.query.shape[1] ** -0.5
        means = ops.attention(queries, x, x, mask=mask and mask.values, scale=scale)
        y = (means[:, 0].transpose(1, 0, 2) @ self.value.transpose(0, 2, 1)).transpose(1, 0, 2)
        return through([self.out], y.reshape(len(y), self.query.size))


class PositionEmbedding(SingleInput):
    """Adds a learnt `weight` to each step of a sequence of fixed length, (features, length).

    Attention needs it where the order of the steps has a meaning.
    """

    def __init__(self, *, init: Init = "zeros", name: str | None = None) -> None:
        super().__init__(name=name)
        self.init = checked_init(init)

    def build(self, shape: SampleShape) -> None:
        features = features_of(self, shape)
        if not shape[1]:
            raise ShapeError(f"it wants a sequence of fixed length, got samples of shape {shape}")
        self.weight = new_weight(self.init, (features, shape[1]), self.dtype, (features, features))

    def output_shape(self, shape: SampleShape) -> SampleShape:
        if not fits(self.weight.shape, shape):
            raise ShapeError(f"it was built for samples of shape {self.weight.shape}, got {shape}")
        return shape

    def output_kind(self, *parents: Symbol) -> str | None:
        return SEQUENCE

    def output_mask(self, mask: Mask, x: Variable, y: Variable) -> Mask | None:
        return mask.active()

    def forward(self, x: Variable) -> Variable:
        self.output_shape(x.shape[1:])
        return x + self.weight


def _whole_heads(features: int, heads: int) -> int:
    return features + -features % heads


def _in_heads(x: Variable, heads: int) -> Variable:
    """(batch, steps, features) to (batch, heads, steps, features / heads)."""
    return x.reshape(*x.shape[:2], heads, x.shape[2] // heads).transpose(0, 2, 1, 3)
