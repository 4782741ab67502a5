"""Inputs of integers, and inputs whose axes have no fixed roles."""

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError, ShapeError


@pytest.mark.parametrize("suffix", [".lamella", ".onnx"])
def test_ids_stay_integers(suffix, tmp_path):
    model = nn.Sequential(nn.Input(3, dtype="uint8"), nn.Embedding(5, 2), nn.Flatten())
    ids = np.array([[4, 0, 1]])
    assert model.input_dtypes() == [np.uint8]
    assert_equal(model.predict(ids), model.layers[0].weight.numpy()[ids[0]].T.reshape(1, 6))
    lm.save(model, tmp_path / f"net{suffix}")
    assert_close(lm.load(tmp_path / f"net{suffix}").predict(ids), model.predict(ids))
    for wrong in (0.5, -1, 256, np.nan):
        with pytest.raises(ArgumentError, match="takes uint8 values"):
            model.predict(np.array([[0, 1, wrong]]))


def test_with_an_example_any_axis_may_be_free(tmp_path):
    model = nn.Sequential(nn.Input((None, 2), example=(5, 2)), nn.Reduce("sum", 1))
    lm.save(model, tmp_path / "net.lamella")
    model = lm.load(tmp_path / "net.lamella")
    assert_close(model.predict(normal(3, 7, 2)), normal(3, 7, 2).sum(1))
    assert "and the example's sizes" in model.summary()
    with pytest.raises(ShapeError, match="does not have the shape"):
        nn.Input((None, 2), example=(5, 3))
    with pytest.raises(ArgumentError, match="dtype"):
        nn.Input(2, dtype="float16")
