"""Starting the back end, and what it says when something is missing."""

import sys
import threading

import cuda_double
import numpy as np
import pytest
from support import normal

import lamella as lm
from lamella import nn
from lamella.backends import cuda
from lamella.backends.cuda import session


def small():
    return nn.Sequential(nn.Input(3), nn.Dense(2))


ENTRANCES = {
    "Trainer": lambda: lm.Trainer(small(), "mse", device="cuda"),
    "to": lambda: small().to("cuda"),
    "predict": lambda: small().predict(normal(1, 3), device="cuda"),
    "read": lambda: lm.Variable(np.ones(2)).data.read(lm.Context("cuda")),
}


@pytest.mark.parametrize("entrance", ENTRANCES)
def test_no_driver_and_no_extra_are_errors(entrance, shim_folder):
    with cuda_double.installed(shim_folder, count=0):
        with pytest.raises(lm.LamellaError, match="NVIDIA GPU and its driver.*InsufficientDriver"):
            ENTRANCES[entrance]()
        sys.modules["cupy"] = None
        with pytest.raises(lm.LamellaError, match="pip install 'cupy-cuda12x"):
            ENTRANCES[entrance]()


def test_the_first_use_warns_and_no_later_one(shim_folder):
    with cuda_double.installed(shim_folder):
        with pytest.warns(session.UntestedOnGPUWarning, match="never run on a GPU"):
            small().to("cuda")
        small().to("cuda")


@pytest.mark.parametrize("plan", [False, True])
def test_no_memory_left_is_an_error_after_which_a_smaller_batch_works(plan, double):
    double.largest_allocation = 2**23
    trainer = lm.Trainer(small(), "mse", device="cuda", plan=plan)
    with pytest.raises(MemoryError, match="on GPU 0.*smaller batch") as caught:
        trainer.step(np.zeros((2**20, 3), np.float32), np.zeros((2**20, 2), np.float32))
    assert isinstance(caught.value, lm.LamellaError)
    assert trainer.step(normal(4, 3), normal(4, 2)) > 0


def test_a_failure_of_cudnn_is_an_error_that_names_the_convolution(double, monkeypatch):
    def fail(*arguments, **options):
        raise RuntimeError("CUDNN_STATUS_EXECUTION_FAILED")

    monkeypatch.setattr(cuda_double.cudnn.pygraph, "execute", fail)
    model = nn.Sequential(nn.Input((2, 5)), nn.Conv(4, 3))
    with pytest.raises(lm.LamellaError, match=r"cuDNN.*\(4, 2, 1, 3\).*EXECUTION_FAILED"):
        model.predict(normal(1, 2, 5), device="cuda")


@pytest.mark.parametrize("name", ["OMPI_COMM_WORLD_LOCAL_RANK", "MPI_LOCALRANKID", "SLURM_LOCALID"])
@pytest.mark.filterwarnings("ignore:.*never run on a GPU")
def test_a_rank_takes_its_local_gpu_in_every_thread(name, shim_folder, monkeypatch):
    monkeypatch.setenv(name, "6")
    with cuda_double.installed(shim_folder, count=4) as device:
        cuda.start()
        assert device.index == 2
        device.index = 0
        thread = threading.Thread(target=cuda.start)
        thread.start(), thread.join()
        assert device.index == 2


def test_wrong_settings_are_errors():
    with pytest.raises(lm.LamellaError, match="'cuda'"):
        small().to("gpu")
    with pytest.raises(lm.LamellaError, match="'tf32' is a GPU's"):
        lm.Trainer(small(), "mse", precision="tf32")
    with pytest.raises(lm.LamellaError, match="workspace_bytes"):
        lm.configure_cuda(workspace_bytes=-1)
