"""Random programs with their derivatives: compiled, with freed memory poisoned, against eager."""

import numpy as np
import programs
import pytest


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
@pytest.mark.parametrize("seed", range(60))
def test_compiled_equals_eager(seed, dtype):
    program = programs.make(seed)
    program.check(program.run_compiled(dtype), program.run(np.float64), dtype)
