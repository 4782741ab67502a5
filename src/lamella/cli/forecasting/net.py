"""The net for a forecast, where the config names none."""

import numpy as np

from lamella import nn
from lamella.core.dtypes import Buffer
from lamella.data.series.data_set import Windows

_WIDTH = 128
_MOST_WINDOWS_MEASURED = 8192
#: A feature drifts if its mean in the first and the last third differ by so many of its spreads.
_DRIFT = 1.0


def forecaster(training: Windows) -> nn.Model:
    """The last value, plus a linear map and a small perceptron of the history.

    Both see the history relative to its last step, and the level only of features that do not
    drift. So it starts as the forecast that repeats the last value, and follows a trend beyond
    the range that it was trained on.
    """
    settings = training.settings
    count, horizon = len(settings.labels), settings.horizon
    levels, changes = _measured(training)
    x = nn.Input((len(settings.features), settings.history), name="history")
    scale, target_scale = nn.Standardize(name="scaled"), nn.TargetScale(name="forecast")
    scaled = scale(x)
    last = nn.Slice(2, -1, name="last")(scaled)
    steady = nn.Affine(1.0 - _drifts(levels)[:, None], name="levels")(last)
    if settings.history > 1:
        relative = nn.Subtract(name="relative")(nn.Slice(2, 0, -1, name="earlier")(scaled), last)
        steady = nn.Concat(2)(nn.Standardize()(relative), steady)
    hidden = seen = nn.Flatten()(steady)
    for _ in range(2):
        hidden = nn.GELU()(nn.Dense(_WIDTH)(hidden))
    y = nn.Add()(*(nn.Dense(count * horizon, init=0)(each) for each in (seen, hidden)))
    y = nn.Reshape((count, horizon))(y)
    places = [settings.features.index(x) for x in settings.labels if x in settings.features]
    if len(places) == count:
        spreads = levels[:, places].std(axis=0)
        y = nn.Affine((changes / np.where(spreads, spreads, 1))[:, None], name="change")(y)
        lasts = [nn.Slice(1, place, place + 1)(last) for place in places]
        y = nn.BroadcastAdd()(y, nn.Concat()(*lasts) if count > 1 else lasts[0])
    model = nn.Model(x, target_scale(y if count > 1 else nn.Flatten()(y)))
    scale.fit(levels[:, :, None])
    if len(places) == count:  # On the same values, so that the last one comes out as it went in.
        targets = levels[:, places, None]
        target_scale.fit(targets if count > 1 else np.repeat(targets[:, 0], horizon, axis=1))
    return model


def _measured(training: Windows) -> tuple[Buffer, Buffer]:
    """The last step of evenly spread windows, and how far each target typically moves from it."""
    step = -(-len(training) // _MOST_WINDOWS_MEASURED)
    some = training.selected(np.arange(len(training)) % step == 0)
    assert isinstance(some, Windows)
    last, count = some.last_values(), len(some.settings.labels)
    levels, squares = [], np.zeros(count)
    for batch in some.in_pieces():
        levels.append(np.array(np.asarray(batch.x)[:, :, -1], float))
        moves = np.asarray(batch.y, float) - last[batch.rows]
        squares += (moves.reshape(len(batch), count, -1) ** 2).mean(axis=2).sum(axis=0)
    return np.concatenate(levels), np.sqrt(squares / len(some))


def _drifts(levels: Buffer) -> Buffer:
    third = max(len(levels) // 3, 1)
    moved = abs(levels[:third].mean(axis=0) - levels[-third:].mean(axis=0))
    return np.asarray(moved > _DRIFT * levels.std(axis=0))
