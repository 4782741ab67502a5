"""A net for events: several collections of objects, beside single numbers."""

from collections.abc import Mapping, Sequence
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import ArgumentError, ShapeError
from lamella.core.spelling import suggest
from lamella.data import four_vectors as by_name

Shape = Sequence[int | None]
#: The position of each component among an input's features.
Positions = dict[str, int]


def event_net(
    shapes: Mapping[str, Shape] | Shape,
    outputs: int | None = None,
    *,
    names: Mapping[str, Sequence[str]] | Sequence[str] | None = None,
    four_vectors: Sequence[Mapping[str, str]] | None = None,
    width: int = 32,
    pair_width: int = 16,
    depth: int = 1,
    heads: int = 4,
    dropout: float = 0.0,
    azimuth: bool = False,
    pooled: Sequence[str] = (),
    per_object: bool = False,
) -> nn.Model:
    """All objects of an event form one set, in which every pair interacts. No order counts.

    `shapes` and `names` are a data set's `shapes` and `feature_names`. A shape (features, length)
    is a collection, and (features,) is single numbers, which join the set as an object. The inputs
    need no scaling. `four_vectors` has a dict such as {"pt": "MET_pt", "phi": "MET_phi"} for each;
    by default they are found by the field's usual names. The net sees only the differences between
    their phi, unless `azimuth` is true.

    The set goes `depth` times through an `Interaction`, unless `pair_width` is 0, and a
    `TransformerBlock`, and is then pooled. The collections in `pooled` are pooled at once, which
    suits very large ones. The result is (outputs,), or with None the 2 * `width` features before
    that. For a lone collection, `per_object` gives it for each object.
    """
    by_input = dict(shapes) if isinstance(shapes, Mapping) else {"objects": shapes}
    named = names if isinstance(names, Mapping) else dict.fromkeys(by_input, names or ())
    inputs = {name: _input(name, shape) for name, shape in by_input.items()}
    sets = [name for name in inputs if len(inputs[name].shape) == 2]
    pooled, azimuth = checks.listed(pooled), checks.flag("azimuth", azimuth)
    if unknown := [name for name in pooled if name not in sets]:
        raise ArgumentError(
            f"pooled names no collection {unknown[0]!r}; {suggest(unknown[0], sets)}"
        )
    if not sets:
        raise ShapeError(f"event_net wants a collection, (features, length), got {by_input}")
    if checks.flag("per_object", per_object) and (len(inputs) > 1 or pooled):
        raise ArgumentError("per_object needs a single collection, which is not pooled")
    width = checks.integer("width", width, 1)
    positions = _positions(
        {name: list(named.get(name) or ()) for name in inputs}, four_vectors, sets
    )

    objects, vectors, summaries = [], [], []
    for name in sorted(inputs, key=lambda name: name not in sets):
        x: nn.Symbol = inputs[name]
        own = [nn.FourVectors(**each)(x) for each in positions[name] or [{}]]  # type: ignore[arg-type]
        kinematics = nn.Kinematics(azimuth=azimuth, offsets=name in pooled)
        x = nn.Standardize()(_features(x, positions[name], own, kinematics))
        if name in pooled:
            summaries.append(_summary(_mlp(x, 2 * width, 3)))
            continue
        if name in sets:
            objects.append(nn.Dense(width, name=f"{name}_embedded")(x))
        else:
            summaries.append(x := _mlp(x, 2 * width, 1))
            objects.append(nn.Reshape((width, len(own)))(nn.Dense(width * len(own))(x)))
        vectors += own
    if len(pooled) < len(sets):
        momenta = [_joined(vectors, 2)] * any(positions[n] for n in inputs if n not in pooled)
        x = nn.Dense(width)(nn.SiLU()(_joined(objects, 2)))
        for _ in range(checks.integer("depth", depth, 0)):
            x = nn.Interaction(pair_width)(x, *momenta) if pair_width else x
            x = nn.TransformerBlock(heads, hidden=2 * width, dropout=dropout)(x)
        summaries.append(x if per_object else _summary(_mlp(x, width, 1)))
    x = _mlp(_joined(summaries, 1), 2 * width, 1)
    x = x if outputs is None else nn.Dense(outputs, name="head")(x)
    return nn.Model(list(inputs.values()), x, name="event_net")


def _input(name: str, shape: Shape) -> nn.Input:
    if len(shape) > 2 or None in shape[:1]:
        raise ShapeError(
            f"event_net takes collections, (features, length), and single numbers, (features,), "
            f"but {name!r} has the shape {tuple(shape)}"
        )
    return nn.Input(tuple(shape) or (1,), kind="sequence" if len(shape) == 2 else None, name=name)


def _positions(
    names: Mapping[str, list[str]], given: Any, sets: Sequence[str]
) -> dict[str, list[Positions]]:
    """The four-vectors of each input."""
    if given is None:
        given = [by_name.of_objects(names[name]) for name in sets]
        given += [v for name in names if name not in sets for v in by_name.of_numbers(names[name])]
    found: dict[str, list[Positions]] = {name: [] for name in names}
    every = [column for columns in names.values() for column in columns]
    for vector in filter(None, checks.listed(given)):
        if not isinstance(vector, Mapping) or not vector.keys() <= set(by_name.COMPONENTS):
            raise ArgumentError(
                f"a four-vector names a feature for some of {', '.join(by_name.COMPONENTS)}, "
                f"got {vector!r}"
            )
        if lacking := [column for column in vector.values() if column not in every]:
            raise ArgumentError(
                f"four_vectors names {lacking[0]!r}, which is no feature of the net; "
                f"{suggest(str(lacking[0]), every)}"
            )
        owner = next((name for name in names if set(vector.values()) <= set(names[name])), None)
        if owner is None or (owner in sets and found[owner]):
            raise ArgumentError(
                f"a four-vector lies within one input, and a collection has only one, got {vector}"
            )
        found[owner].append({key: names[owner].index(column) for key, column in vector.items()})
    return found


def _features(
    x: nn.Symbol, positions: list[Positions], vectors: list[nn.Symbol], kinematics: nn.Kinematics
) -> nn.Symbol:
    """With the kinematics in the place of the four-vectors' components."""
    if not positions:
        return x
    parts = [kinematics(each) for each in vectors]
    if len(x.shape) == 1:  # An object that is alone has no place within its set.
        parts = [nn.Reshape(-1)(nn.Slice(1, 0, -2)(part)) for part in parts]
    used = sorted({position for each in positions for position in each.values()})
    for before, after in zip([-1, *used], [*used, x.shape[0] or 0], strict=True):
        parts += [nn.Slice(1, before + 1, after)(x)] if after > before + 1 else []
    return _joined(parts, 1)


def _summary(x: nn.Symbol) -> nn.Symbol:
    """A sum counts objects, and a maximum finds a rare one."""
    both: nn.Symbol = nn.BatchNorm()(_joined([nn.GlobalSumPool()(x), nn.GlobalMaxPool()(x)], 1))
    return both


def _mlp(x: nn.Symbol, width: int, depth: int) -> nn.Symbol:
    for _ in range(depth):
        x = nn.SiLU()(nn.Dense(width)(x))
    return x


def _joined(parts: list[nn.Symbol], axis: int) -> nn.Symbol:
    return nn.Concat(axis)(parts) if len(parts) > 1 else parts[0]
