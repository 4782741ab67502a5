"""A public NanoAOD file of CMS, and comparing formulas on it."""

import numpy as np

from lamella.data import load
from lamella.data.ragged import Ragged

FILE = "nanoAOD_2015_CMS_Open_Data_ttbar.root"


def as_lists(source, text, **options):
    """A number or a list for each sample, with NaN for what is missing."""
    (field,) = load(source, features=text, label=False, missing=True, **options).fields.values()
    if isinstance(field, Ragged):
        return [part.tolist() for part in np.split(field.values[:, 0], field.starts[1:])]
    return (field[:, 0] if field.shape[1] == 1 else field).tolist()


def assert_same(found, expected, tolerance=0):
    """None is NaN."""
    assert list(map(np.shape, found)) == list(map(np.shape, expected))
    flat = [np.concatenate([np.array(x, float).ravel() for x in xs]) for xs in (found, expected)]
    assert np.isfinite(flat[1]).any()
    np.testing.assert_allclose(*flat, rtol=tolerance, atol=tolerance)
