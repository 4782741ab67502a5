"""Damaged model files of every format are refused, or load as models that can be used."""

import random

import pytest
from fuzzing import FEW_ELEMENTS, TARGETS, exercise, mutated

from lamella import nn
from lamella.core.errors import FormatError
from lamella.formats import limits

_MUTATIONS = 120
_WITH_OWN_PARSERS = ("nnabla", "dl4j", "lbann", "zip")


@pytest.mark.parametrize("name", TARGETS)
def test_mutations(name, tmp_path, monkeypatch):
    monkeypatch.setattr(limits, "MAX_ELEMENTS", FEW_ELEMENTS)
    target, generator = TARGETS[name], random.Random(0)
    seeds = target.seeds(tmp_path)
    for seed in seeds:
        assert isinstance(outcome := exercise(target, seed, tmp_path), nn.Model), outcome
    outcomes = [
        exercise(target, mutated(generator.choice(seeds), generator), tmp_path)
        for _ in range(_MUTATIONS)
    ]
    refusals = [item for item in outcomes if not isinstance(item, nn.Layer)]
    assert refusals
    assert all(isinstance(item, FormatError) for item in refusals)
    if name in _WITH_OWN_PARSERS:  # They say what is wrong, and do not pass on Python's complaint.
        assert not [item for item in refusals if "Error" in str(item)]


@pytest.mark.parametrize("name", _WITH_OWN_PARSERS)
def test_truncated_files_are_refused(name, tmp_path):
    target = TARGETS[name]
    whole = target.packed(target.seeds(tmp_path)[0]).rstrip()
    for length in range(0, len(whole), len(whole) // 40):
        assert isinstance(exercise(TARGETS["zip"], whole[:length], tmp_path), FormatError)
