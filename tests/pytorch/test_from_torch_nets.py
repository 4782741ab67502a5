"""Whole nets through `from_torch`: against PyTorch in float64, and split over ranks."""

import sys

import pytest
import torch
from monai.networks.nets import UNet
from parallel.launch import mpiexec
from pytorch import other_nets
from pytorch.converted import Of, check
from support import TESTS

import lamella as lm

sys.path.append(str(TESTS.parent))
from benchmarks import modern_workloads as workloads


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


def particles():
    module = workloads.ParT(8, 2, 1)
    return module, module.batch(3, 6)[0]


def of_others(name):
    """With its arguments in a row, and only its tensors as results."""
    net, named = other_nets.NETS[name]()
    given = named.pop("args", ())
    named.pop("tgt_mask", None)
    keys = [key for key, value in named.items() if torch.is_tensor(value)]

    def forward(m, *inputs):
        return m.net(
            *inputs[: len(given)], **named | dict(zip(keys, inputs[len(given) :], strict=True))
        )

    return Of(forward, net=net), (*given, *map(named.get, keys))


NETS = {"part": particles, "BERT": lambda: of_others("BERT")}


@pytest.mark.parametrize("name", NETS)
def test_it_trains_and_predicts_as_in_pytorch(name):
    module, inputs = NETS[name]()
    check(module, *inputs)


def test_a_volume_is_split_and_trains_as_on_one_rank(tmp_path):
    volume, halves = torch.randn(2, 1, 8, 8, 8), lm.Parallel(spatial=(2,))
    unet = UNet(3, 1, 2, (2, 4), (2,), num_res_units=1, norm="batch", dropout=0.2)
    models = {
        "unet": lm.from_torch(unet, volume),
        "nnunet": check(workloads.NNUNet3d((2, 4, 4)), volume),
    }
    for name, model in models.items():
        for shape, region in model.shards(halves, 1, ranks=2, rank=0).values():
            assert 2 * len(region[2]) == shape[2]
        lm.save(model, tmp_path / f"{name}.lamella")
    mpiexec(2, TESTS / "pytorch" / "split_modules.py", *tmp_path.iterdir())
    by_sample = lm.Parallel(spatial=(2,), layers={"up": lm.Parallel()})
    shards = models["nnunet"].shards(by_sample, 2, ranks=2, rank=0)
    assert [len(shards[name].region[0]) for name in ("down.0.0", "up.0.0")] == [2, 1]
