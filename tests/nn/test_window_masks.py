"""The lengths and the padding of masked samples under a window, against each sample alone."""

import itertools

import numpy as np
import pytest
from support import assert_close, normal

import lamella as lm
from lamella import nn
from lamella.backends.cpu import backend
from lamella.core.errors import ShapeError
from lamella.primitives.steps import PaddedSources, WindowMask

TIME = 13


def resamplers():
    yield from (nn.Pad(((3, 9),), mode) for mode in ("zeros", "circular", "reflect", "replicate"))
    yield from (nn.Pad(1, value=2), nn.Crop(((2, 1),)), nn.Upsample(3), nn.Upsample(1.5))


def windows():
    for kernel, stride, padding in itertools.product(
        (1, 2, 5), (1, 2, 3), ("same", "valid", "causal", "strict", 1, ((0, 1),))
    ):
        options = {"stride": stride, "padding": padding}
        for mode in ("zeros", "circular", "reflect", "replicate"):
            yield nn.Conv(2, kernel, padding_mode=mode, dilation=1 + kernel % 2, **options)
        yield nn.ConvTranspose(2, kernel, **options)
        for ceil_mode in (False, True):
            yield nn.MaxPool(kernel, ceil_mode=ceil_mode, **options)
            yield nn.AvgPool(kernel, ceil_mode=ceil_mode, count_padding=ceil_mode, **options)


def alone(layer, x):
    try:
        return layer(x).numpy()
    except ShapeError:
        return None


@pytest.mark.parametrize("native", [True, False])
def test_each_sample_is_treated_as_if_it_were_alone(native, monkeypatch):
    if not native:
        select, plain = backend.select, (PaddedSources, WindowMask)
        monkeypatch.setattr(
            backend, "select", lambda call: None if isinstance(call.op, plain) else select(call)
        )
    x = normal(1, 2, TIME)
    for layer in (*resamplers(), *itertools.islice(windows(), native, None, 5 if native else 11)):
        if alone(layer, x) is None:
            continue
        wanted = {count: alone(layer, x[:, :, :count]) for count in (1, 2, 3, 7, 9, 12, TIME)}
        counts = [count for count, y in wanted.items() if y is not None]
        mask = np.arange(TIME) < np.array([*counts, 0])[:, None]
        y, real = layer(np.where(mask[:, None], x, np.nan), mask=mask, return_mask=True)
        assert not np.asarray(real)[-1].any()
        for count, own, steps in zip(counts, y.numpy(), np.asarray(real), strict=False):
            assert_close(own[:, steps], wanted[count][0], what=f"{layer} on {count} steps")
        for count in list(wanted.keys() - counts)[-1:]:
            with pytest.raises(ShapeError, match=f"a sample has {count} real step"):
                layer(x, mask=np.arange(TIME)[None] < count)


def test_layers_with_rules_for_each_length_are_planned_once():
    net = nn.Sequential(nn.Upsample(1.5, "linear"), nn.Slice(2, -3, None), nn.GlobalAvgPool())
    run = lm.compile(lambda x, mask: net(x, mask=mask))
    x = normal(3, 2, TIME)
    for turn in range(4):
        mask = np.arange(TIME) < np.array([[TIME], [2 + turn], [9 - turn]])
        assert_close(run(x, mask).numpy(), net(x, mask=mask).numpy())
    assert len(run.planner.plans) == 1
