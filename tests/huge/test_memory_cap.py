"""A scan of 512 x 512 x 256 voxels under a cap of 2 GB, where the whole of it would take 9 GB."""

import pytest
from support import run_python

SCRIPT = """
import resource
resource.setrlimit(resource.{kind}, (2 * 10**9,) * 2)
import numpy as np
import lamella as lm

model = lm.models.unet((1, None, None, None), 2, width=8, depth=3)
x = np.random.default_rng(0).random((1, 1, 512, 512, 256), "f4")
y = model.predict(x)
for start in (0, 208, 416):  # A part gives the same, beyond the halo from where it was cut.
    part = model.predict(x[:, :, start : start + 96, 200:312, 160:])[:, :, 44:52, 44:-44, 44:]
    np.testing.assert_allclose(y[:, :, start + 44 : start + 52, 244:268, 204:], part, atol=1e-4)
"""


@pytest.mark.parametrize("kind", ["RLIMIT_AS", "RLIMIT_DATA"])
def test_a_whole_scan_is_predicted_under_the_cap(kind):
    done = run_python(SCRIPT.format(kind=kind))
    assert (done.returncode, done.stderr) == (0, "")
