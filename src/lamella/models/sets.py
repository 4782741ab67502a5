"""Nets for sets of particles or other objects, (features, length) with a mask.

Each gives (outputs,), or with `per_object` the set (outputs, length). A batch norm comes first, so
the features need no scaling.
"""

from collections.abc import Sequence

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ArgumentError

#: The positions of some features, or True for a second input that holds them.
Columns = Sequence[int] | bool | None


def deep_sets(
    features: int,
    outputs: int,
    *,
    width: int = 128,
    depth: int = 3,
    per_object: bool = False,
) -> nn.Model:
    """An MLP on each object, their sum, and another MLP (after Zaheer and others, 2017).

    Each MLP has `depth` layers. With `per_object`, the second one sees each object and the sum.
    """
    objects = _objects(features)
    widths = [width] * checks.integer("depth", depth, 1)
    x = _mlp(nn.BatchNorm()(objects), widths, nn.ReLU)
    total = nn.GlobalSumPool(name="pool")(x)
    if checks.flag("per_object", per_object):
        total = nn.BroadcastAdd()(x, nn.Dense(width)(total))
    head = nn.Dense(outputs, name="head")(_mlp(total, widths, nn.ReLU))
    return nn.Model(objects, head, name="deep_sets")


def particle_net(
    features: int,
    outputs: int,
    *,
    coordinates: Columns = None,
    widths: Sequence[int] = (32, 64, 128),
    k: int = 16,
    dropout: float = 0.0,
    per_object: bool = False,
) -> nn.Model:
    """Edge convolutions of three layers, a mean, and an MLP (after Qu and Gouskos, 2020).

    There is one for each of `widths`, and each finds its `k` neighbours anew. The first does so by
    all features, or by `coordinates`: the positions of some, such as eta and phi within a jet,
    or True for a second input "coordinates" of shape (2, length).
    """
    inputs, points = _with_columns(features, "coordinates", coordinates, 2)
    x = nn.BatchNorm()(inputs[0])
    for width in checks.integers("widths", widths, 1):
        x, points = nn.EdgeConv([width] * 3, k)(x, *points), []
    if not checks.flag("per_object", per_object):
        x = nn.GlobalAvgPool(name="pool")(x)
    x = _mlp(x, [2 * (x.shape[0] or 0)], nn.ReLU)
    x = nn.Dropout(dropout)(x) if dropout else x
    return nn.Model(inputs, nn.Dense(outputs, name="head")(x), name="particle_net")


def particle_transformer(
    features: int,
    outputs: int,
    *,
    four_vectors: Columns = None,
    width: int = 128,
    heads: int = 8,
    depth: int = 4,
    dropout: float = 0.0,
    per_object: bool = False,
) -> nn.Model:
    """An MLP on each object, transformer blocks, attention pooling (after Qu, Li and Qian, 2022).

    With `four_vectors`, all blocks share a `PairBias`. They are the positions of pt, eta, phi and
    perhaps mass among the features, or True for a second input "four_vectors" of shape (4, length).
    """
    inputs, vectors = _with_columns(features, "four_vectors", four_vectors, 4)
    bias = [nn.PairBias(heads, name="pairs")(each) for each in vectors]
    x = _mlp(nn.BatchNorm()(inputs[0]), [width, 4 * width, width], nn.GELU)
    for _ in range(checks.integer("depth", depth, 1)):
        x = nn.TransformerBlock(heads, dropout=dropout)(x, *bias)
    x = nn.LayerNorm()(x)
    if not checks.flag("per_object", per_object):
        x = nn.AttentionPool(heads, name="pool")(x)
        x = nn.Add()(x, nn.Dense(width)(_mlp(nn.LayerNorm()(x), [4 * width], nn.GELU)))
        x = nn.LayerNorm()(x)
    return nn.Model(inputs, nn.Dense(outputs, name="head")(x), name="particle_transformer")


def _objects(features: int, name: str = "objects") -> nn.Input:
    return nn.Input((checks.integer("features", features, 1), None), kind="sequence", name=name)


def _mlp(x: nn.Symbol, widths: Sequence[int], activation: type[nn.Layer]) -> nn.Symbol:
    for width in widths:
        x = activation()(nn.Dense(width)(x))
    return x


def _with_columns(
    features: int, name: str, columns: Columns, count: int
) -> tuple[list[nn.Input], list[nn.Symbol]]:
    """The model's inputs, and in a list the set of these columns, if there are any."""
    objects = _objects(features)
    if columns is None or columns is False:
        return [objects], []
    if columns is True:
        second = _objects(count, name)
        # Joined to the objects, it has their mask even if it is given none.
        return [objects, second], [nn.Slice(1, features, None)(nn.Concat()(objects, second))]
    positions = checks.integers(name, columns, 0) if checks.is_sequence(columns) else ()
    if not positions or max(positions) >= features:
        raise ArgumentError(
            f"{name} must be True, or a list of positions among the {features} features, "
            f"counted from 0, got {columns!r}"
        )
    return [objects], [nn.Concat()([nn.Slice(1, n, n + 1)(objects) for n in positions])]
