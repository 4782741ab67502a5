"""Real MPI ranks, each on a GPU, against one process on the CPU. Run as a script, it is a rank."""

import sys
import warnings
from contextlib import nullcontext

import cuda_double
import nets
import numpy as np
from parallel.launch import mpiexec
from support import FLOAT64_TOLERANCE, assert_all_close

import lamella as lm
from lamella import nn
from lamella.backends.cuda import session


def test_split_steps_are_staged_through_the_host(gpu, shim_folder):
    assert mpiexec(2, __file__, gpu, shim_folder).stdout.count("agree") == 2


def trained(**options):
    body, loss = nets.build("unet", np.float64)
    model = nn.Sequential(nn.Input(body.input_shapes[0]), nn.Dropout(0.2), body).astype("float64")
    trainer = lm.Trainer(
        model, loss, lm.optim.Adam(0.01), plan=lm.PlanOptions(poison=True), **options
    )
    losses = [trainer.step(x, y) for x, y, _ in nets.batches(model, loss, (3,) * 4)]
    trainer.gather()
    return {"losses": losses, **model.state()}


def be_a_rank(gpu, folder):
    warnings.simplefilter("ignore", session.UntestedOnGPUWarning)
    expected = trained(parallel=False)
    with cuda_double.installed(folder, count=2) if gpu == "double" else nullcontext() as device:
        for options in ({}, {"spatial": (1, 1, 2)}, {"channel": 2}, {"shard": True}):
            found = trained(device="cuda", parallel=lm.Parallel(**options))
            assert_all_close(found, expected, FLOAT64_TOLERANCE, options)
        assert not device or (device.index == lm.rank() and device.counts["graph"])
    print("agree")


if __name__ == "__main__":
    be_a_rank(*sys.argv[1:])
