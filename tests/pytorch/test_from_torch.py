"""A model from `from_torch` is an ordinary one, and `to_torch` takes its weights back."""

import copy
import random
import re
import warnings
from pathlib import Path

import numpy as np
import pytest
import torch
from commands import run, table
from pytorch.converted import Of, agree, check_predictions, saved
from support import (
    assert_all_close,
    assert_close,
    assert_equal,
    is_one_native_call,
    normal,
    run_python,
)
from torch import nn

import lamella as lm
from lamella.compiler.tracing import record
from lamella.core.array import Spec
from lamella.core.errors import ArgumentError, ArgumentTypeError, ShapeError, StateError
from lamella.torch.conversion.initial import drawn_at_random

X, LABELS = normal(13, 1, 6, 6), np.arange(13) % 3


class Classifier(nn.Module):
    def __init__(self, dropout=0.3):
        super().__init__()
        self.body = nn.Sequential(nn.Conv2d(1, 4, 3), nn.BatchNorm2d(4), nn.ReLU(inplace=True))
        self.norm, self.drop = nn.BatchNorm1d(4, momentum=None), nn.Dropout(dropout)
        self.head = nn.Linear(4, 3)

    def forward(self, image):
        return self.head(self.drop(self.norm(self.body(image).mean((2, 3)))))


class Tagger(nn.Module):
    def __init__(self):
        super().__init__()
        self.words, self.logits = nn.Embedding(9, 4, padding_idx=0), nn.Linear(4, 9, bias=False)
        self.logits.weight = self.words.weight

    def forward(self, ids, unused=None, *, extras, gain=1):
        pooled = (self.words(ids) * extras["mask"][..., None]).sum(1) * extras["time"][:, None]
        return {"logits": self.logits(pooled) * gain, "cache": object(), "hidden": (pooled, None)}


@pytest.fixture(scope="module")
def converted():
    torch.manual_seed(0)
    module = Classifier()
    return module, lm.from_torch(module, X[:1].astype(float))


@pytest.fixture
def module(converted):
    return copy.deepcopy(converted[0])


@pytest.fixture
def model(converted):
    return copy.deepcopy(converted[1])


def test_the_state_has_the_names_and_values_of_the_module(model, module):
    assert type(model) is lm.nn.Model
    state = model.state()
    assert state.pop("norm.num_batches_tracked") == 0
    assert_all_close(state, saved(module), 0)
    assert model["body.0"].weight is model["body"][0].weight is model.variables()["body.0.weight"]
    assert re.search(r"\n  body\.0 +Conv2d +40\n", model.summary())
    assert "71 parameters" in model.summary()


def test_the_module_and_the_random_numbers_are_left_alone(module):
    def forward(m, x):
        m.latest = m.net(x)
        m.seen.append(m.latest)
        return m.latest + torch.randn_like(m.latest)

    module.body.eval()
    outer = Of(forward, net=module, seen=[])

    def everything():
        attributes = [(dict(vars(part)), len(outer.seen)) for part in outer.modules()]
        generators = torch.get_rng_state().tolist(), random.getstate(), lm.core.random.state()
        return attributes, str(outer.state_dict()), generators, len, torch.is_grad_enabled()

    before = everything()
    model = lm.from_torch(outer, X)
    assert (model.predict(X) != model.predict(X)).all()
    lm.core.random.load_state(before[2][2])
    assert everything() == before
    model["net.head"].weight.assign(0)
    assert module.head.weight.all()


def test_dropout_is_live_in_training_alone(model):
    assert_equal(model(X), model(X))
    assert (model(X, training=True).numpy() != model(X, training=True).numpy()).any()


@pytest.mark.parametrize("plan", [True, False])
def test_a_refused_step_changes_nothing(model, plan):
    before = model.state()
    with pytest.raises(ArgumentError, match="nan"):
        lm.Trainer(model, "cross_entropy", plan=plan).step(X * np.nan, LABELS)
    assert_all_close(model.state(), before, 0)


def test_a_step_is_native_and_its_profile_names_the_modules(model):
    model["body"].recompute = True
    trainer = lm.Trainer(model, "cross_entropy")
    trainer.step(X, LABELS)
    assert all(map(is_one_native_call, trainer.stepper.planner.plans.values()))
    assert re.search(r"body\.0.*\bhead\b", str(trainer.profile(X, LABELS, seconds=0)), re.S)


def test_a_frozen_part_keeps_its_weights_and_its_statistics(model):
    model["body"].freeze()
    before = model.state()
    lm.Trainer(model, "cross_entropy", lm.optim.AdamW(0.1, weight_decay=0.5)).step(X, LABELS)
    changed = {name for name, now in model.state().items() if (now != before[name]).any()}
    assert changed == {name for name in before if not name.startswith("body.")}


def test_what_needs_no_gradient_is_frozen_until_it_is_unfrozen():
    model = lm.from_torch(nn.Linear(3, 2).requires_grad_(False), normal(1, 3))
    with pytest.raises(StateError, match="all of the model's weights are frozen"):
        lm.Trainer(model, "mse").step(normal(4, 3), normal(4, 2))
    assert len(model.unfreeze().trainable_parameters()) == 2


def test_weight_decay_is_that_of_pytorch_and_can_differ_by_module():
    module = Classifier(0.0).double()
    module.body[0].bias, module.idle = None, nn.Linear(2, 2).double()
    model = lm.from_torch(module, X)
    groups = [{"params": part.parameters()} for part in (module.body, module.head, module.idle)]
    groups.append({"params": module.norm.parameters(), "weight_decay": 0})
    theirs = torch.optim.AdamW(groups, 0.01, weight_decay=0.3)
    mine = lm.optim.AdamW(0.01, weight_decay=0.3).configure(model["norm"], weight_decay=0)
    trainer = lm.Trainer(model, "cross_entropy", mine)
    for _ in range(3):
        trainer.step(X, LABELS)
        theirs.zero_grad()
        nn.functional.cross_entropy(
            module(torch.tensor(X).double()), torch.tensor(LABELS)
        ).backward()
        theirs.step()
    for name, expected in saved(module).items():
        agree(model.state()[name], expected, name)


def test_float64_is_as_the_module_in_float64(model, module):
    check_predictions(model.astype("float64"), module.double(), [torch.tensor(X).double()])


def test_a_run_resumes_exactly_and_not_from_other_weights(model, tmp_path):
    def fit(own, epochs, folder):
        lm.seed(1)
        trainer = lm.Trainer(own, "cross_entropy")
        # The last batch has one sample.
        trainer.fit(X, LABELS, epochs=epochs, batch_size=4, out=tmp_path / folder)
        return own.state()

    whole = fit(model.clone(), 3, "whole")
    fit(model.clone(), 1, "cut")
    assert_all_close(fit(lm.from_torch(Classifier(), X[:1]), 3, "cut"), whole, 0)
    pretrained = Classifier()
    lm.to_torch(lm.load(tmp_path / "whole" / "model.lamella"), pretrained)
    pretrained.head.reset_parameters()
    with pytest.raises(lm.LamellaError, match="starting weights"):
        fit(lm.from_torch(pretrained, X[:1]), 4, "cut")


def with_own_initialisers():
    module = nn.Sequential(
        nn.Embedding(5, 7, padding_idx=0),
        *(nn.Conv1d(4, 4, 3, bias=False), nn.BatchNorm1d(4), nn.Conv1d(4, 4, 3)),
        *(nn.LSTM(4, 9), nn.MultiheadAttention(4, 2), nn.Linear(4, 1), nn.Linear(600, 500)),
    )
    nn.init.kaiming_normal_(module[1].weight)
    nn.init.uniform_(module[3].weight)
    module[6].reset_parameters()
    return module


def drawn(module):
    return drawn_at_random(module.state_dict(keep_vars=True))


@pytest.mark.parametrize("seed", range(3))
def test_new_weights_are_told_from_loaded_ones(seed):
    torch.manual_seed(10 + seed)
    untrained = with_own_initialisers()
    torch.manual_seed(seed)
    torch.randn(1001), torch.randperm(5)
    new = with_own_initialisers()
    varied = {name for name, x in new.named_parameters() if x.min() < x.max()} | {"6.bias"}
    assert drawn(new) == drawn(copy.deepcopy(new).double()) == varied
    new[0].weight.data[3] = torch.tensor(normal(7))  # As for the words that have a vector.
    new[1].weight.data += 1e-4 * torch.randn(4, 4, 3)
    new[6].bias.data.fill_(-4)
    new[7] = untrained[7]
    assert varied - drawn(new) == {"0.weight", "1.weight", "6.bias", "7.weight", "7.bias"}


def with_norms():
    utils, newer = nn.utils, nn.utils.parametrizations
    shapes = [(5, 7), (64, 64), (64, 1), (3, 40), (33, 33), (700, 500)]
    module = nn.Sequential(*(nn.Linear(*shape) for shape in shapes), nn.Conv2d(3, 8, 3))
    for layer in module:
        nn.init.orthogonal_(layer.weight, 0.3)
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        for norm in utils.weight_norm, utils.spectral_norm, newer.weight_norm, newer.spectral_norm:
            module.extend([norm(nn.Conv1d(3, 4, 3)), norm(nn.Linear(9, 1))])
    module.append(newer.weight_norm(nn.Linear(4, 5), dim=None))
    module.register_buffer("frequencies", 10 * torch.randn(3, 16))
    return module


@pytest.mark.parametrize("seed", range(2))
def test_orthogonal_and_normed_weights_are_told_from_loaded_ones(seed):
    torch.manual_seed(10 + seed)
    other = with_norms()
    torch.manual_seed(seed)
    new = with_norms()
    assert drawn(new) == set(new.state_dict()) and not drawn(other)
    new[1].weight.data[:, 5:7] = new[1].weight.data[:, 5:7].flip(1)
    new[5].weight.data[9, 9] += 1e-3
    new[7].weight_g.data *= 1.001
    assert set(new.state_dict()) - drawn(new) == {"1.weight", "5.weight", "7.weight_g"}


def test_a_run_resumes_with_norms_and_otherwise_tells_the_seed_that_it_needs(tmp_path):
    def fit(seed, shift):
        torch.manual_seed(seed)
        newer = nn.utils.parametrizations
        layers = newer.spectral_norm(nn.Linear(6, 8)), newer.weight_norm(nn.Linear(8, 8))
        module = nn.Sequential(*layers, nn.Linear(8, 3))
        nn.init.orthogonal_(module[2].weight).data += shift
        trainer = lm.Trainer(lm.from_torch(module, x), "cross_entropy")
        trainer.fit(x, LABELS, out=tmp_path / str(shift))

    x, seed = normal(13, 6), 2**64 - 59
    fit(1, 0), fit(2, 0), fit(seed, 1)
    with pytest.raises(lm.LamellaError, match=rf"torch.manual_seed\({seed}\)"):
        fit(2, 1)
    fit(seed, 1)


def test_a_run_does_not_resume_from_another_pretrained_embedding(tmp_path):
    def fit(seed, vectors):
        torch.manual_seed(seed)
        words = nn.Embedding.from_pretrained(torch.tensor(vectors), freeze=False)
        module = nn.Sequential(words, nn.Flatten(), nn.Linear(8, 3))
        lm.Trainer(lm.from_torch(module, ids), "cross_entropy").fit(ids, LABELS, out=tmp_path)

    ids = np.arange(26).reshape(13, 2) % 5
    fit(0, normal(5, 4))
    fit(1, normal(5, 4))
    with pytest.raises(lm.LamellaError, match="starting weights"):
        fit(0, normal(5, 4) + 1)
    latest = lm.load(max(tmp_path.glob("checkpoints/*.lamella")))
    lm.Trainer(latest, "cross_entropy").fit(ids, LABELS, epochs=2, out=tmp_path)


def test_it_opens_predicts_and_trains_on_without_pytorch(model, tmp_path):
    lm.save(model, tmp_path / "net.lamella")
    np.savez(tmp_path / "data.npz", x=X, y=LABELS)
    done = run_python(f"""
        import os, sys
        sys.modules["torch"] = None
        os.chdir({str(tmp_path)!r})
        import numpy as np, lamella as lm
        model, data = lm.load("net.lamella"), np.load("data.npz")
        lm.seed(1)
        lm.Trainer(model, "cross_entropy").step(data["x"], data["y"])
        np.save("answers.npy", model.predict(data["x"]))
    """)
    assert not done.returncode, done.stderr
    lm.seed(1)
    lm.Trainer(model, "cross_entropy").step(X, LABELS)
    assert_equal(np.load(tmp_path / "answers.npy"), model.predict(X))


def test_the_command_line_takes_it(model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lm.save(model, "net.lamella")
    np.savez("data.npz", x=X, y=LABELS)
    assert "Conv2d" in run("inspect net.lamella")
    assert_close(table(run("predict net.lamella data.npz")), model.predict(X))
    Path("run.toml").write_text('[data]\npath = "data.npz"\n[model]\nfile = "net.lamella"\n')
    run("train run.toml --epochs 1 --out run")
    assert (lm.load("run/model.lamella").state()["head.bias"] != model.state()["head.bias"]).all()


def test_it_nests_and_can_be_edited(model, module):
    edited = model.insert(lm.nn.Rescale(2), after="image")
    assert list(edited.state()) == list(model.state())
    assert_close(edited.predict(X), model.predict(2 * X))
    outer = lm.nn.Sequential(lm.nn.Input((1, 6, 6)), model, lm.nn.Dense(2))
    lm.Trainer(outer, "mse").step(X, normal(13, 2))
    lm.to_torch(outer, module)
    assert_equal(module.head.bias.detach(), model["head"].bias)
    with pytest.raises(ArgumentError, match="two parts of the model are named 'head'"):
        model.insert(lm.nn.Dense(3, name="head"), after="output")


def test_inputs_and_outputs_of_all_kinds(tmp_path):
    module, ids = Tagger(), torch.randint(9, (4, 5))
    extras = {"mask": ids > 2, "time": torch.arange(4)}
    lm.save(lm.from_torch(module, ids, None, extras=extras, gain=2), tmp_path / "net.lamella")
    model = lm.load(tmp_path / "net.lamella")
    assert "words" in run("profile --seconds 0", tmp_path / "net.lamella")
    assert "difference: 0 " in run("convert", tmp_path / "net.lamella", tmp_path / "copy.lamella")
    assert model.input_dtypes() == [np.int64, bool, np.int64]
    assert model["logits"].weight is model["words"].weight
    x = {"ids": ids[:, :3], "extras_mask": extras["mask"][:, :3], "extras_time": extras["time"]}
    x = {name: values.numpy() for name, values in x.items()}
    expected = module(ids[:, :3], extras=extras | {"mask": ids[:, :3] > 2}, gain=2)
    expected = {"logits": expected["logits"].detach(), "hidden_1": expected["hidden"][0].detach()}
    assert_all_close(model.predict(x), expected)
    trainer = lm.Trainer(model, {"logits": "cross_entropy", "hidden_1": "mse"})
    trainer.fit(x, {"logits": np.arange(4), "hidden_1": normal(4, 4)}, batch_size=3)
    with pytest.raises(ArgumentError, match="'ids' takes int64 values, got 0.5"):
        model.predict(x | {"ids": np.full((4, 3), 0.5)})
    with pytest.raises(lm.LamellaError, match="9"):
        model.predict(x | {"ids": np.full((4, 3), 9)})


def test_wrappers_are_taken_off(model, module, tmp_path):
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        wrapped = torch.compile(nn.parallel.DistributedDataParallel(module), backend="eager")
        assert_all_close(lm.from_torch(wrapped, X).state(), model.state(), 0)
        model["head"].bias.assign(7)
        lm.to_torch(model, wrapped)
    finally:
        torch.distributed.destroy_process_group()
    assert (module.head.bias == 7).all()


def test_the_weights_go_back(model, module):
    lm.Trainer(model, "cross_entropy").fit(X, LABELS, batch_size=7)
    weight = module.head.weight
    lm.to_torch(model, module)
    assert module.head.weight is weight
    assert module.norm.num_batches_tracked == 2
    assert_close(model.predict(X, raw=True), module.eval()(torch.tensor(X)).detach())


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda m: setattr(m, "head", nn.Linear(4, 5)), r"head.weight is \(3, 4\), not \(5, 4\)"),
        (lambda m: m.add_module("last", m._modules.pop("head")), "lacks last.weight.*lacks head"),
        (lambda m: setattr(m.norm, "bias", m.norm.weight), "tied in the module, but differ"),
    ],
)
def test_weights_that_do_not_fit_change_nothing(model, module, change, message):
    model["body.0"].weight.assign(1)
    change(module)
    before = copy.deepcopy(module.state_dict())
    with pytest.raises(ArgumentError, match=message):
        lm.to_torch(model, module)
    assert_all_close(module.state_dict(), before, 0)


def test_unknown_ops_are_named_all_at_once():
    inner = Of(lambda m, x: torch.fft.rfft(x).abs())
    module = Of(lambda m, x: m.spectrum(x) * torch.linalg.det(x)[:, None, None], spectrum=inner)
    with pytest.raises(ArgumentError) as error:
        lm.from_torch(module, torch.ones(2, 3, 3))
    assert str(error.value).splitlines()[1:-1] == [
        "  fft_rfft, in spectrum (Of)",
        "  linalg_det, in Of",
    ]


def remembering(m, x):
    m.last = m.last + x.mean()
    return x + m.last


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda m, x: x if x.sum() > 0 else -x, r"test_from_torch.py:\d+ .* depends on the values"),
        (lambda m, x: x * x.max().item(), "item .*read from the data"),
        (lambda m, x: x * x[x > 0].mean(), "index.Tensor .*read from the data"),
        (lambda m, x: torch.stack([row * 2 for row in x]), "loop over the samples"),
        (lambda m, x: x.mean(), r"'output' has shape \(\)"),
        (lambda m, x: x @ x.T, r"'output' has shape \(batch, batch\)"),
        (lambda m, x: x * random.random(), "Python's or NumPy's random numbers"),
        (lambda m, x: x @ torch.ones(5, 2), "fails on the examples at .*test_from_torch.py"),
        (lambda m, x: (x, x) if m.training else x, "same outputs in both modes"),
        (remembering, "changes last, which is not in its state_dict"),
    ],
)
def test_what_a_model_cannot_do_is_refused(function, message):
    module = Of(function)
    module.last = torch.zeros(())
    with pytest.raises(ArgumentError, match=message):
        lm.from_torch(module, torch.ones(2, 3))


def test_wrong_arguments_are_refused(model, module, tmp_path):
    with pytest.raises(ArgumentTypeError, match="torch.nn.Module, got Model"):
        lm.from_torch(model, X)
    with pytest.raises(ArgumentTypeError, match="missing a required argument: 'image'"):
        lm.from_torch(module)
    with pytest.raises(ShapeError, match="batch on axis 0"):
        lm.from_torch(Of(lambda m, x, y: x @ y), X, normal(6, 6))
    module.head.weight.register_hook(torch.neg)
    with pytest.raises(ArgumentError, match="head.weight has a hook on its gradient"):
        lm.from_torch(module, X)
    with pytest.raises(ArgumentTypeError, match="model and then a module"):
        lm.to_torch(module, model)
    with pytest.raises(ArgumentError, match="conv2d.default in 'body.0'"):
        model.predict(X[..., :2])
    with pytest.raises(StateError, match="cannot draw new weights"):
        model.reinitialize()
    with pytest.raises(lm.LamellaError, match="from PyTorch cannot be written as TMVA"):
        lm.save(model, tmp_path / "net.xml")


def test_what_converts_for_inference_alone_does_not_train():
    auxiliary = Of(lambda m, x: (m.a(x), x) if m.training else m.a(x), a=nn.Linear(3, 3)).eval()
    time_first = Of(lambda m, x: m.a(x)[0], a=nn.GRU(3, 3))
    x = normal(1100, 2, 3)
    for module, message in ((auxiliary, "same outputs"), (time_first, "batch_axis=1")):
        model = lm.from_torch(module, x[:4])
        assert_close(model.predict(x), module(torch.tensor(x)).detach())
        with pytest.raises(StateError, match=message):
            lm.Trainer(model, "mse").step(x, x)


@pytest.mark.parametrize("fixed", [False, True])
def test_attention_along_the_batch_does_not_train(fixed):
    def forward(m, x):
        return m.a(x, x, x)[0] * (int(x.shape[0]) if fixed else 1)

    model = lm.from_torch(Of(forward, a=nn.MultiheadAttention(2, 1)), normal(4, 3, 2))
    with pytest.raises(StateError, match="MultiheadAttention.*batch_axis=1"):
        lm.Trainer(model, "mse").step(normal(4, 3, 2), normal(4, 3, 2))


def test_a_module_that_takes_time_first_gets_its_batch_moved():
    module, x = nn.LSTM(4, 5, 2).double(), torch.randn(7, 3, 4, dtype=torch.float64)
    with pytest.raises(ShapeError, match="batch_axis=1"):
        lm.from_torch(module, x)
    with pytest.raises(ArgumentError, match="batch_axis"):
        lm.from_torch(module, x, batch_axis={"x": 1})
    model = lm.from_torch(module, x[:5, :1], batch_axis=1)
    y, (hidden, cell) = module(x)
    found = model.predict(x.transpose(0, 1).numpy())
    for mine, theirs in zip(found.values(), (y, hidden, cell), strict=True):
        agree(mine, theirs.transpose(0, 1), "a prediction")
    trainer = lm.Trainer(model.cut("output_1"), "mse", lm.optim.SGD(1))
    trainer.step(x.transpose(0, 1).numpy(), np.zeros((3, 7, 5)))
    y.square().mean().backward()
    agree(model.state()["weight_hh_l0"], module.weight_hh_l0 - module.weight_hh_l0.grad, "a weight")


@pytest.mark.parametrize("outputs", [1, 2])
def test_probabilities_in_evaluation_alone_are_not_taken_for_logits(outputs):
    def forward(m, x):
        return (x + 1, m.a(x) if m.training else m.a(x).softmax(1).contiguous())[-outputs:]

    model = lm.from_torch(Of(forward, a=nn.Linear(3, 3)), normal(2, 3))
    targets = [np.arange(2)] * 2 if outputs == 2 else np.arange(2)
    with pytest.raises(ArgumentError, match=f"'output_{outputs}' ends in a softmax.*both modes"):
        lm.Trainer(model, "cross_entropy").step(normal(2, 3), targets)


def test_only_the_class_token_goes_through_the_last_block():
    def forward(m, x):
        batch, steps, _ = x.shape
        heads = m.a(x).view(batch, steps, 2, 4).transpose(1, 2)
        y = nn.functional.scaled_dot_product_attention(heads, heads, heads)
        y = m.b(y.transpose(1, 2).reshape(batch, steps, 8))
        return y.view(y.size(0), y.size(1), 3)[:, 0]

    module, x = Of(forward, a=nn.Linear(8, 8), b=nn.Linear(8, 3)), normal(2, 11, 8)
    model = lm.from_torch(module, x)
    assert_close(model.predict(x), module(torch.tensor(x)).detach())
    program = record(lambda arrays: [model(lm.Variable(arrays[0])).data], [Spec(x.shape, x.dtype)])
    sizes = {value.spec.size for call in program.calls for value in call.outputs if value}
    assert 2 * 3 in sizes
    assert 2 * 11 * 3 not in sizes


def test_probabilities_are_not_taken_for_logits():
    model = lm.from_torch(nn.Sequential(nn.Linear(3, 1), nn.Sigmoid()), normal(2, 3))
    with pytest.raises(ArgumentError, match="takes logits.*PyTorch module"):
        lm.Trainer(model, "binary_cross_entropy").step(normal(2, 3), np.arange(2))
