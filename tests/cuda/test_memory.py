"""Regions between the host and the GPU: what is copied when, and what is shared."""

import copy
import pickle

import numpy as np
import pytest
from support import assert_close, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.backends import cuda

GPU = lm.Context("cuda")


def fetched(buffer):
    values = np.empty(buffer.shape, buffer.dtype)
    cuda.download(values, buffer)
    return values


def sent(values):
    buffer = cuda.allocate(values.shape, values.dtype)
    cuda.upload(buffer, values)
    return buffer


def owned(values):
    variable = lm.Variable(shape=values.shape)
    variable.assign(values)
    return variable


def moves(double):
    """Uploads and downloads since the last call."""
    return double.counts.pop("upload", 0), double.counts.pop("download", 0)


def test_values_move_once_and_only_when_they_are_read(double):
    x = owned(normal(3, 4))
    assert moves(double) == (0, 0)
    first = x.data.read(GPU)
    assert x.data.read(GPU).data.ptr == first.data.ptr
    x.numpy()
    assert moves(double) == (1, 0)
    x.data.write(GPU).fill(2)
    assert moves(double) == (0, 0)
    assert_equal(x, np.full((3, 4), 2))
    x.numpy(), x.data.read(GPU)
    assert moves(double) == (0, 1)


def test_write_only_access_and_filling_move_nothing(double):
    x = owned(normal(3, 4))
    x.data.write(GPU, write_only=True).fill(1)
    x.assign(5)
    x.data.write(GPU, write_only=True).fill(1)
    x.data.fill(3)
    filled, zeros = x.data.read(GPU), x.grad.read(GPU)
    assert moves(double) == (0, 0)
    assert_equal(fetched(filled) + fetched(zeros), np.full((3, 4), 3))


def test_a_chain_of_ops_stays_on_the_gpu(double):
    model = nn.Sequential(nn.Input((2, 6)), nn.Conv(3, 3), nn.ReLU(), nn.Dense(2)).to("cuda")
    x = owned(normal(4, 2, 6))
    model(x)
    moves(double)
    y = np.exp(model(x)).sum()
    assert moves(double) == (0, 0)
    float(y)
    assert moves(double) == (0, 1)


def test_any_sequence_of_accesses_sees_the_latest_write(gpu):
    contexts = [lm.Context(d, t) for d in ("cpu", "cuda") for t in ("float32", "float64")]
    layer = nn.Conv(3, 1, bias=False, init=np.eye(3)[..., None]).to("cuda")
    for seed in range(40):
        rng, expected = np.random.default_rng(seed), normal(2, 3, 4)
        # Its own memory, NumPy's, and a result with its channels last on the GPU.
        x = (owned, lm.Variable, lambda values: layer(values).detach())[seed % 3](expected.copy())
        for _ in range(12):
            context, action = contexts[rng.integers(4)], rng.integers(6)
            if action < 2:
                region = x.data.write(context, write_only=bool(action))
                expected = expected.copy() if not action else np.zeros_like(expected)
                region[: 2 if action else 1].fill(7)
                expected[: 2 if action else 1] = 7
            elif action == 2:
                x.assign(expected := normal(2, 3, 4, seed=int(rng.integers(99))))
            elif action == 3:
                x.data.fill(value := float(rng.integers(3)))
                expected = np.full_like(expected, value)
            context = contexts[rng.integers(4)]
            seen = x.data.read(context)
            assert seen.flags.c_contiguous and seen.dtype == context.dtype
            assert_equal(seen if context.device == "cpu" else fetched(seen), expected)


def test_a_write_to_pinned_memory_after_its_upload_is_not_seen(gpu):
    pinned = np.frombuffer(cuda.start().cupy.cuda.alloc_pinned_memory(2**22), np.float32, 2**20)
    pinned[...] = 1
    buffers = [sent(pinned) for _ in range(4)]
    pinned[::-1] = 2
    assert all((fetched(buffer) == 1).all() for buffer in buffers)


def test_dlpack_shares_memory_both_ways(gpu):
    theirs = sent(normal(4, 3))
    x = lm.Variable(theirs, requires_grad=True)
    assert cuda.borrow(x)[0].data.ptr == theirs.data.ptr
    assert_equal(x, normal(4, 3))
    theirs.fill(2)
    assert_equal(x, np.full((4, 3), 2))
    for write, value in ((x.assign, 3), (x.data.fill, 4)):
        write(value)
        assert_equal(fetched(theirs), np.full((4, 3), value))
    x.grad.fill(1)
    lm.optim.SGD(1).step([x])
    assert_equal(fetched(theirs), np.full((4, 3), 3))


def test_an_exported_result_is_row_major_and_backward_is_safe_from_its_borrower(gpu):
    layer, x = nn.Sequential(nn.Conv(3, 1), nn.Tanh()).to("cuda"), normal(2, 3, 4)
    layer(x).sum().backward()
    expected = layer.gradients()
    y = layer(x)
    values, theirs = y.numpy(), cuda.borrow(y)[0]
    assert theirs.flags.c_contiguous
    assert_equal(fetched(theirs), values)
    theirs.fill(0)
    y.backward()
    assert not y.numpy().any()
    for name, twice in layer.gradients().items():
        assert_close(twice, 2 * expected[name])


def test_other_arrays_are_converted_or_taken_as_they_lie(gpu):
    whole = sent(normal(4, 6))
    assert_equal(lm.Variable(whole[:, ::2]) + 1, normal(4, 6)[:, ::2] + 1)
    assert_equal(lm.Variable(whole.T).reshape(-1) * 1, normal(4, 6).T.ravel())
    assert_equal(lm.Variable(whole[0, 1:]) * 1, normal(4, 6)[0, 1:])
    counts = lm.Variable(sent(np.arange(3)))
    assert counts.dtype == np.float32 and counts.data.storage.on_gpu
    assert_equal(counts, [0, 1, 2])


def test_pytorch_shares_memory_both_ways(gpu):
    if gpu == "double":
        pytest.skip("PyTorch cannot read the stand-in's memory")
    torch = pytest.importorskip("torch")
    theirs = torch.ones(4, 3, device="cuda")
    x = lm.Variable(theirs)
    assert torch.from_dlpack(x).data_ptr() == theirs.data_ptr()
    assert_equal(torch.from_dlpack(x * 2).cpu(), np.full((4, 3), 2))


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("lender", ["numpy", "cupy"])
def test_a_plan_and_the_lender_of_a_weight_see_each_others_writes(device, lender, gpu):
    theirs = np.ones((1, 2), np.float32) if lender == "numpy" else sent(np.ones((1, 2), np.float32))
    model, x = nn.Sequential(nn.Input(2), nn.Dense(1, bias=False)), np.ones((1, 2), np.float32)
    model[-1].weight = lm.Variable(theirs, requires_grad=True)
    trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.125), device=device)
    for value in range(4):
        theirs.fill(value)
        assert_equal(model.predict(x), [[2 * value]])
        theirs.fill(2 * value)
        assert_equal(model.predict(x), [[4 * value]])
        trainer.step(x, np.zeros((1, 1)))
        assert_equal(theirs if lender == "numpy" else fetched(theirs), [[value, value]])


def test_copies_and_pickles_are_on_the_host_and_leaving_frees_the_gpu(double):
    model = nn.Sequential(nn.Input(2), nn.Dense(1))
    lm.Trainer(model, "mse", device="cuda").step(normal(3, 2), normal(3, 1))
    weight = model[-1].weight
    for twin in (copy.deepcopy(weight), pickle.loads(pickle.dumps(weight))):
        assert not twin.data.storage.on_gpu
        assert_equal(twin, weight)
    model.to("cpu")
    assert weight.data.storage._resident is None
    assert_equal(weight, twin)


def test_a_batch_sent_ahead_overwrites_none_that_is_still_on_its_way(gpu):
    batches = [normal(3, 4, seed=seed) for seed in range(4)]
    staging = cuda.Staging(owned(batches[0]).data.spec)
    targets = [cuda.allocate(values.shape, values.dtype) for values in batches]
    for values, target in zip(batches, targets, strict=True):
        staging.send(-values)  # It is never asked for.
        staging.deliver(values, target)
    assert_equal([fetched(target) for target in targets], batches)
