"""Transformers and graph nets that PyTorch has exported load as one graph, and go on as there."""

import warnings

import numpy as np
import pytest
import torch
from onnx_support import assert_agree, runtime_answers
from pytorch.tagger_nets import ParticleNet, ParticleTransformer

import lamella as lm


def exported(net, example, path, names, axes, **options):
    if axes and options["dynamo"]:
        options["dynamic_shapes"] = (dict.fromkeys(axes, torch.export.Dim.DYNAMIC),) * len(names)
    elif axes:
        options["dynamic_axes"] = {name: {axis: f"axis_{axis}" for axis in axes} for name in names}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(net.eval(), example, path, input_names=names, verbose=False, **options)
    return lm.load(path)


def tagger(kind, folder, axes=(0, 2), batch=2, **options):
    torch.manual_seed(0)
    net, example = kind(), kind.example(batch, 9)
    for values in net.state_dict().values():
        if values.is_floating_point():
            values += 0.2 * torch.rand_like(values)
    return net, exported(net, example, folder / "net.onnx", [*kind.names], axes, **options)


def assert_like(net, run, inputs):
    assert_agree(run(*(x.numpy() for x in inputs)), net(*inputs).detach().numpy())


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (ParticleNet, {"opset_version": 11}),
        (ParticleNet, {"opset_version": 14}),
        (ParticleTransformer, {"opset_version": 12}),
        (ParticleTransformer, {"opset_version": 14}),
    ],
)
def test_a_tagger_takes_any_number_of_jets_and_particles(kind, options, tmp_path):
    net, model = tagger(kind, tmp_path, dynamo=False, **options)
    assert (model.graph.input_names, model.output_activation) == ([*kind.names], "softmax")
    for sizes in ((1, 5), (5, 21)):
        assert_like(net, lambda *x: model.predict(x), kind.example(*sizes))


@pytest.mark.parametrize("kind", [ParticleNet, ParticleTransformer])
@pytest.mark.parametrize("batch", [1, 2])
def test_so_does_one_that_was_exported_for_one_batch_size(kind, batch, tmp_path):
    net, model = tagger(kind, tmp_path, (), batch, dynamo=False)
    assert_like(net, lambda *x: model.predict(x), kind.example(5, 9))


def test_a_tagger_learns_and_is_exported_again(tmp_path):
    _, model = tagger(ParticleNet, tmp_path, dynamo=False)
    x, labels = [x.numpy() for x in ParticleNet.example(12, 7)], np.arange(12) % 3
    trainer, before = lm.Trainer(model, "cross_entropy", lm.optim.Adam(0.01)), model.state()
    losses = [trainer.step(x, labels) for _ in range(20)]
    assert losses[-1] < 0.8 * losses[0]
    assert all((model.state()[name] != old).any() for name, old in before.items())
    lm.save(model, tmp_path / "again.onnx")
    x = [x.numpy() for x in ParticleNet.example(3, 15)]
    assert_agree(runtime_answers(tmp_path / "again.onnx", *x)[0], model.predict(x))


class Encoder(torch.nn.Module):
    """Its two norms start out equal, so an exporter stores their weights once."""

    def __init__(self):
        super().__init__()
        self.token = torch.nn.Parameter(torch.randn(1, 1, 8))
        self.before, self.after = torch.nn.LayerNorm(8), torch.nn.LayerNorm(8)
        self.embed, self.qkv = torch.nn.Linear(3, 8), torch.nn.Linear(8, 24)
        self.head = torch.nn.Linear(8, 1)

    def forward(self, x, real):
        x = torch.cat([self.token.expand(x.size(0), -1, -1), self.embed(x).sin()], 1)
        seen = torch.nn.functional.pad(real, (1, 0), value=True)[:, None, None]
        q, k, v = self.qkv(self.before(x)).view(*x.shape[:2], 3, 2, 4).permute(2, 0, 3, 1, 4)
        y = torch.nn.functional.scaled_dot_product_attention(q, k, v, seen)
        return self.head(self.after(x + y.transpose(1, 2).flatten(2))[:, 0])


@pytest.mark.parametrize(
    "options", [{"dynamo": False}, {"dynamo": True}, {"dynamo": True, "opset_version": 23}], ids=str
)
def test_training_goes_on_as_in_pytorch(options, tmp_path):
    def batch(count, length):
        return torch.randn(count, length, 3), torch.rand(count, length) < 0.7

    torch.manual_seed(0)
    net, inputs, y = Encoder(), batch(3, 7), torch.randn(3, 1)
    model = exported(net, batch(2, 5), tmp_path / "net.onnx", ["x", "real"], (0, 1), **options)
    assert sum(x.size for x in model.parameters()) == sum(x.numel() for x in net.parameters())
    given = [lm.Variable(x.numpy(), dtype=x.numpy().dtype) for x in inputs]
    assert "Attention" in lm.compile(model).explain(*given)
    optimizer, trainer = (
        torch.optim.SGD(net.parameters(), 0.05),
        lm.Trainer(model, "mse", lm.optim.SGD(0.05)),
    )
    for _ in range(2):
        optimizer.zero_grad()
        ((net(*inputs) - y) ** 2).mean().backward()
        optimizer.step()
        trainer.step([x.numpy() for x in inputs], y.numpy())
    assert_like(net, lambda *x: model.predict(x), inputs)


def downloaded(fetch, name, *more):
    try:
        return fetch(name, *more)
    except Exception as error:  # The client's errors have no common base.
        pytest.skip(f"{name} cannot be downloaded: {error}")


def assert_same_features(actual, expected):
    """Twelve blocks add up their roundings, relative to the largest feature."""
    assert actual.shape == expected.shape
    assert abs(actual - expected).max() < 2e-5 * abs(expected).max()


def test_a_pretrained_vision_transformer(tmp_path):
    transformers = pytest.importorskip("transformers")

    class Features(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.net = downloaded(transformers.AutoModel.from_pretrained, "facebook/dinov2-small")

        def forward(self, x):
            return self.net(x).last_hidden_state

    torch.manual_seed(0)
    net, example = Features(), (torch.randn(1, 3, 56, 56),)
    model = exported(net, example, tmp_path / "net.onnx", ["x"], (0, 1, 2, 3), dynamo=False)
    for x in (torch.randn(1, 3, 224, 224), torch.randn(2, 3, 70, 98)):
        with torch.no_grad():
            assert_same_features(model.predict(x.numpy()), net(x).numpy())


def test_a_pretrained_sentence_encoder():
    hub = pytest.importorskip("huggingface_hub")
    path = downloaded(hub.hf_hub_download, "Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    model, rng = lm.load(path), np.random.default_rng(0)
    for lengths in ([7], [40, 3, 25]):
        real = (np.arange(max(lengths)) < np.array(lengths)[:, None]).astype(np.int64)
        x = [rng.integers(1000, 30000, real.shape) * real, real, 0 * real]
        assert_same_features(model.predict(x), runtime_answers(path, *x)[0])
