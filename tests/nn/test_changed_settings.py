"""A setting that is changed on a layer is refused, or holds in the file: none spoils a file."""

import numpy as np
import pytest
from nn.test_every_layer import built, every_case
from support import assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, StateError
from lamella.formats.native import rebuild
from lamella.formats.native.settings import settings_of


def other_values(value):
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, int | float):
        return [value + 1, -7]
    if isinstance(value, tuple) and value and isinstance(value[0], int):
        return [(value[0] + 1, *value[1:])]
    return ["unheard of", 1] if value is None else ["unheard of"]


def changes(model):
    for position, (_, layer) in enumerate(model.walk()):
        for name, value in settings_of(layer).items():
            for other in other_values(value):
                yield position, name, other
        for name in layer.own_variables():
            yield position, name, None
            yield position, name, lm.Variable(np.ones(11))


@every_case
def test_a_change_is_refused_or_the_file_opens(case, tmp_path):
    start, _ = built(case)
    for number, (position, name, value) in enumerate(changes(start)):
        model, path = start.clone(), tmp_path / f"{number}.lamella"
        try:
            setattr(list(model.walk())[position][1], name, value)
            lm.save(model, path)
        except lm.LamellaError:
            assert not path.exists()
        else:
            lm.load(path)
    lm.save(start, tmp_path / "start.lamella")
    assert lm.load(tmp_path / "start.lamella").state().keys() == start.state().keys()


@pytest.mark.parametrize(
    ("make", "name", "value"),
    [
        (lambda: nn.GRU(2), "reset_after", False),
        (lambda: nn.LSTM(2), "peepholes", True),
        (lambda: nn.LSTM(2), "reverse", True),
        (nn.LayerNorm, "affine", False),
        (lambda: nn.Conv(2, 1), "kernel", 3),
        (lambda: nn.Dense(2), "features", 3),
        (lambda: nn.Dense(2), "bias", None),
        (nn.Standardize, "columns", (0,)),
    ],
)
def test_what_the_weights_depend_on_is_settled_by_the_build(make, name, value):
    source, layer = nn.Input((2, 5), kind="sequence"), make()
    layer(source)
    before = getattr(layer, name)
    with pytest.raises(StateError, match=f"cannot change {name} of {type(layer).__name__}"):
        setattr(layer, name, value)
    assert getattr(layer, name) is before
    setattr(layer, name, before)
    setattr(make(), name, value)


def test_a_new_stride_is_saved_only_if_the_later_layers_fit(tmp_path):
    path, x = tmp_path / "model.lamella", normal(3, 2, 8)
    pooled, flat = (
        nn.Sequential(nn.Input((2, 8)), nn.Sequential(nn.Conv(2, 1)), last, nn.Dense(2))
        for last in (nn.GlobalAvgPool(), nn.Flatten())
    )
    pooled[0][0].stride = flat[0][0].stride = 2
    lm.save(pooled, path)
    with pytest.raises(ArgumentError, match=r"change to stride of Conv.*built for 16 features"):
        lm.save(flat, path)
    assert_equal(lm.load(path).predict(x), pooled.predict(x))
    flat[0][0].stride = 1
    lm.save(flat, path)
    assert_equal(lm.load(path).predict(x), flat.predict(x))


def test_training_costs_no_further_trial_and_loading_is_no_change(tmp_path, monkeypatch):
    model = nn.Sequential(nn.Input(3), nn.Dense(2), nn.BatchNorm(), nn.Dropout())
    model[1].momentum, model[2].p = 0.5, 0.1
    trainer = lm.Trainer(model, "mse")
    trainer.step(normal(4, 3), normal(4, 2))  # The first also settles the names of the targets.
    lm.save(model, tmp_path / "model.lamella")
    trainer.step(normal(4, 3), normal(4, 2))
    with monkeypatch.context() as patched:
        patched.delattr(rebuild, "rebuild")
        lm.save(model, tmp_path / "model.lamella")
    assert repr(lm.load(tmp_path / "model.lamella")[0]) == "Dense(features=2)"
