"""PyTorch's and MONAI's own data sets and loaders."""

import numpy as np
import pytest
import torch
from torch.utils import data

import lamella as lm
from lamella import nn
from lamella.core.errors import ArgumentError

RANDOM = np.random.default_rng(0)
X = torch.from_numpy(RANDOM.normal(size=(22, 5)).astype("float32"))
Y = (X[:, 0] > 0).long()


class CrashError(Exception):
    pass


def crash_at(update):
    updates = iter(range(1, 1000))

    def on_step(step, steps, loss):
        if next(updates) == update:
            raise CrashError

    return on_step


def test_a_shuffling_loader_trains_as_it_does_in_pytorch():
    loader = data.DataLoader(data.TensorDataset(X, Y), batch_size=4, shuffle=True)
    module = torch.nn.Linear(5, 2)
    model = lm.from_torch(module, X[:2])
    torch.manual_seed(1)
    lm.Trainer(model, "cross_entropy", lm.optim.SGD(0.1)).fit(loader, epochs=3)
    torch.manual_seed(1)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    for x, y in [*loader, *loader, *loader]:
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(module(x), y).backward()
        optimizer.step()
    assert model.state()["weight"] == pytest.approx(module.weight.detach().numpy(), abs=1e-6)


class Streamed(data.IterableDataset):
    def __iter__(self):
        return zip(X, Y, strict=True)


@pytest.mark.parametrize(
    "given",
    [
        data.TensorDataset(X, Y),
        data.TensorDataset(X.clone().requires_grad_(), Y[:, None]),
        data.DataLoader(data.TensorDataset(X, Y), batch_size=5),
        data.DataLoader(data.TensorDataset(X, Y), batch_size=None),
        data.DataLoader(Streamed(), batch_size=5),
        data.DataLoader([{"x": x, "y": y, "file": "a"} for x, y in Streamed()], batch_size=5),
        Streamed(),
    ],
)
def test_each_form_is_scored_and_predicted_as_its_arrays_are(given):
    trainer = lm.Trainer(nn.Sequential(nn.Input(5), nn.Dense(2)), "cross_entropy")
    assert trainer.evaluate(given) == pytest.approx(trainer.evaluate(X, Y))
    assert trainer.model.predict(given) == pytest.approx(trainer.model.predict(X), abs=1e-6)


def test_nothing_is_taken_for_unlabelled_samples():
    images = torch.rand(6, 1, 4, 4)
    pairs = data.TensorDataset(images, 2 * images)
    named = [{"image": x, "label": y} for x, y in pairs]
    for source in (pairs, data.DataLoader(pairs, batch_size=4), data.DataLoader(named, 4)):
        loaded = lm.data.load(source)
        assert np.array_equal(loaded.x, images) and np.array_equal(loaded.y, 2 * images)
        with pytest.raises(ArgumentError, match="to fit as it is"):
            lm.data.Dataset(source)
        with pytest.raises(ArgumentError, match="leave y out"):
            lm.Trainer(nn.Conv(1, 1), "mse").fit(source, images)
    with pytest.raises(ArgumentError, match="lists of tensors"):
        lm.data.load(list(data.DataLoader(pairs, batch_size=3)))


def test_an_iterator_and_a_distributed_sampler_are_refused():
    pairs, trainer = data.TensorDataset(X, Y), lm.Trainer(nn.Dense(2), "cross_entropy")
    with pytest.raises(ArgumentError, match="only once"):
        trainer.fit(iter(data.DataLoader(pairs)))
    with pytest.raises(ArgumentError, match="leave the DistributedSampler out"):
        trainer.fit(data.DataLoader(pairs, sampler=data.DistributedSampler(pairs, 2, 0)))


def test_a_loss_of_pytorchs_is_refused():
    with pytest.raises(ArgumentError, match="CrossEntropyLoss computes with PyTorch"):
        lm.Trainer(nn.Dense(2), torch.nn.CrossEntropyLoss())


def test_a_run_on_a_shuffling_loader_resumes_but_not_on_other_data(tmp_path):
    def fit(x, epochs):
        lm.seed(0)
        loader = data.DataLoader(data.TensorDataset(x, Y.float()), batch_size=4, shuffle=True)
        trainer = lm.Trainer(nn.Dense(1), lambda outputs, targets: (outputs - targets) ** 2)
        return trainer.fit(loader, epochs=epochs, out=tmp_path)

    assert fit(X, 1)[0] == fit(X, 2)[0]
    with pytest.raises(ArgumentError, match="the training data: was 6 batches"):
        fit(-X, 3)


def test_a_monai_pipeline_resumes_to_the_same_bits(tmp_path):
    monai = pytest.importorskip("monai")
    keys, t = ["image", "label"], monai.transforms
    images = [RANDOM.normal(size=(1, 12 + n, 14)).astype("float32") for n in range(5)]
    files = [{"image": x, "label": (x > 0).astype("uint8")} for x in images]

    def pipeline():
        steps = [
            t.EnsureTyped(keys),
            t.RandCropByPosNegLabeld(keys, "label", (8, 8), num_samples=2),
            t.RandFlipd(keys, 0.5),
            t.RandGaussianNoised("image", 0.5),
            t.Lambdad("image", lambda x: x + torch.rand(1) / 10),
        ]
        return monai.data.Dataset(files, t.Compose(steps))

    def fit(given, **options):
        lm.seed(0)
        model = nn.Sequential(nn.Input((1, None, None)), nn.Conv(2, 1))
        trainer = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.2))
        whole = monai.data.Dataset(files, t.EnsureTyped(keys))
        return list(trainer.fit(given, epochs=4, batch_size=2, validation=whole, **options))

    with pytest.raises(CrashError):
        fit(pipeline(), out=tmp_path, checkpoint_steps=1, on_step=crash_at(2))
    torch.rand(1)
    state = torch.get_rng_state()
    expected = fit(pipeline())
    assert torch.equal(state, torch.get_rng_state())
    assert fit(pipeline(), out=tmp_path) == expected
    for kind in (monai.data.DataLoader, data.DataLoader):

        def loader(kind=kind):
            torch.manual_seed(0)
            made = pipeline()
            made.transform.set_random_state(0)
            return kind(made, batch_size=2, shuffle=True)

        expected, out = fit(loader()), tmp_path / kind.__module__
        assert expected[-1]["val_accuracy"] > 0.8
        with pytest.raises(CrashError):
            fit(loader(), out=out, on_step=crash_at(8))
        assert fit(loader(), out=out) == expected
