"""What `lamella train` chooses for collections of objects, and for a rare class."""

import json
import tomllib
import zipfile
from pathlib import Path

import awkward as ak
import numpy as np
import pytest
from commands import logged, results, run, table
from support import TESTS

import lamella as lm
from lamella.cli.automatic import ordering
from lamella.cli.job import configured, prepare

QUICK = "--no-report --out run"


@pytest.fixture(autouse=True)
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def lists(values, lengths):
    return ak.unflatten(values[np.arange(values.shape[1]) < lengths[:, None]], lengths)


def write(name, **columns):
    ak.to_parquet(ak.Array(columns), name)


def chosen(source="d.parquet", **data):
    job = prepare(configured(source, data, {}))
    return job.config, "\n".join(job.findings)


def net_of(config):
    return next((layer for layer in config.model.layers if layer["type"] == "event_net"), None)


def falling(x):
    return np.take_along_axis(x, np.argsort(-x[:, :1], 2), 2)


def late_in_one_class(x, y):
    """Over both classes, the peak is anywhere."""
    x[np.arange(len(x)), 0, np.arange(len(x)) // 2 % 4 + 4 * y] += 8
    return x


@pytest.mark.parametrize(
    ("make", "ordered"),
    [
        (lambda x, y: x, False),
        (lambda x, y: np.exp(3 * x + y[:, None, None]), False),
        (lambda x, y: falling(x + x[:, :1]), False),
        (lambda x, y: falling(x[:, :1]), False),
        (lambda x, y: -falling(x), False),
        (lambda x, y: x[:, :1].cumsum(2), True),
        (lambda x, y: x + 0.5 * np.roll(x, 1, 2), True),
        (lambda x, y: abs(x[:, :1]).cumsum(2), True),
        (lambda x, y: np.hstack([abs(x[:, :1]), x[:, 1:]]).cumsum(2), True),
        (late_in_one_class, True),
    ],
)
def test_the_values_tell_a_sequence_from_a_collection(rng, make, ordered):
    y, mask = np.arange(600) % 2, np.arange(8) < rng.choice([0, 1, 5, 8, 8, 8], (600, 1))
    x = make(rng.normal(size=(600, 2, 8)), y) * mask[:, None]
    assert ordering.by_values(x, mask, "ab", y[:, None]).ordered == ordered


def test_a_pair_is_found_and_the_order_of_the_objects_does_not_count(rng):
    count, y = 1200, np.arange(1200) % 2
    pt, eta, phi = rng.uniform(
        [[[20]], [[-2]], [[-3.14]]], [[[90]], [[2]], [[3.14]]], (3, count, 4)
    )
    near = y == 1
    eta[near, 1], phi[near, 1] = eta[near, 0] + 0.1, phi[near, 0] - 0.1
    jets = {"pt": pt, "eta": eta, "phi": phi, "tag": np.where(pt < 30, -999, rng.random(pt.shape))}
    jets = {f"Jet_{name}": lists(x, 2 + np.arange(count) % 3) for name, x in jets.items()}
    rest = {"y": y, "event": np.arange(count), "genWeight": np.where(near, 1e-3, 1)}
    rest["genWeight"][::11] *= -1
    write("d.parquet", **jets, **rest)
    write("reversed.parquet", **{name: x[:, ::-1] for name, x in jets.items()})
    out = run(f"train d.parquet --weight genWeight --epochs 5 {QUICK}")
    assert "order is ignored" in out
    assert "-999 in 'Jet_tag'" in out
    assert results("run")["validation"]["roc_auc"] > 0.9
    config = tomllib.loads(Path("run/config.toml").read_text())
    assert config["data"]["balance"] == "weights"
    assert config["model"]["input"] == [4, "free"]
    assert config["model"]["four_vectors"] == [{"pt": "Jet_pt", "eta": "Jet_eta", "phi": "Jet_phi"}]
    scores = table(run("predict run d.parquet"))
    assert scores[near, 1].mean() > 0.7
    np.testing.assert_allclose(table(run("predict run reversed.parquet")), scores, atol=1e-5)
    assert "epoch 5/6" not in run("train run/config.toml --epochs 6")
    assert len(logged("run")) == 6


def test_a_waveform_keeps_its_order_beside_a_collection_unless_told(rng):
    lengths = rng.integers(5, 20, (2, 100))
    noise = rng.normal(size=(2, 100, 20))
    write(
        "d.parquet",
        adc=lists(noise[0].cumsum(1), lengths[0]),
        q=lists(noise[1], lengths[1]),
        y=[0, 1] * 50,
    )
    config, said = chosen()
    assert net_of(config)["from"] == "q"
    assert "Its order counts" in said
    assert "give --order adc=ignore" in said
    assert net_of(chosen(order={"adc": "ignore", "q": "keep"})[0])["from"] == "adc"
    assert net_of(chosen(order="keep")[0]) is None
    assert "did you mean 'adc'" in run("train d.parquet --order acd=keep", status=1)
    assert "'keep'" in run("train d.parquet --order yes", status=1)


def test_what_the_momenta_and_the_sizes_decide(rng):
    lengths, y = rng.integers(1, 4, 400), np.arange(400) % 2
    pt, eta, phi = rng.uniform([[[1]], [[-2]], [[-np.pi]]], [[[9]], [[2]], [[np.pi]]], (3, 400, 90))

    def choice(phi, lengths=lengths, y=y):
        columns = {"p_pt": pt, "p_eta": eta, "p_phi": phi}
        write("d.parquet", **{name: lists(x, lengths) for name, x in columns.items()}, y=y)
        return chosen()[0]

    assert net_of(choice(phi))["azimuth"] is False
    assert net_of(choice(phi, y=(phi[:, 0] > 0) * 1))["azimuth"] is True
    assert choice(np.degrees(phi)).model.four_vectors == []
    assert net_of(choice(phi, lengths + 80))["pooled"] == ["input"]
    each = net_of(choice(phi, lengths + 80, lists((eta > 0) * 1, lengths + 80)))
    assert (each["per_object"], each["pair_width"], each["azimuth"]) == (True, 0, True)


def test_one_huge_event_anywhere_keeps_its_collection_from_the_pairs(rng):
    """Most events are not among those that are looked at."""
    for place in rng.integers(0, 20_000, 3):
        lengths = np.where(np.arange(20_000) == place, 201, 1)
        write("d.parquet", Jet_pt=ak.unflatten(rng.random(20_200), lengths), y=[0, 1] * 10_000)
        assert net_of(chosen(validation=0.5)[0])["pooled"] == ["Jet_pt"]


def test_a_missing_object_has_no_momentum(rng):
    x = rng.uniform([[[1]], [[-2]], [[-np.pi]]], [[[9]], [[2]], [[np.pi]]], (3, 400, 2))
    x[:, ::2, 1] = -999
    columns = dict(zip(("p_pt", "p_eta", "p_phi"), x, strict=True))
    lengths = 2 - (np.arange(400) % 8 == 7)
    write("d.parquet", **{name: lists(v, lengths) for name, v in columns.items()}, y=[0, 1] * 200)
    assert net_of(chosen()[0])["azimuth"] is False
    run(f"train d.parquet --epochs 1 {QUICK}")
    columns["p_phi"] = np.where(x[2] == -999, -999, x[2] + 1)
    write("turned.parquet", **{name: lists(v, lengths) for name, v in columns.items()})
    scores, turned = (table(run(f"predict run {name}.parquet")) for name in ("d", "turned"))
    np.testing.assert_allclose(turned, scores, atol=1e-5)


@pytest.mark.parametrize("beside", [{}, {"a": np.arange(60) / 7}])
def test_lists_that_happen_to_be_equally_long_are_still_a_collection(rng, beside):
    x = rng.uniform([[[1]], [[-np.pi]]], [[[9]], [[np.pi]]], (2, 60, 3))

    def store(name, lengths, rows=slice(None), **more):
        columns = {"l_pt": lists(x[0], lengths), "l_phi": lists(x[1], lengths), **beside, **more}
        ak.to_parquet(ak.Array(columns)[rows], name)

    y, uneven = np.arange(60) % 2, 3 - np.arange(60) % 3
    store("d.parquet", np.full(60, 2), y=y)
    store("e.parquet", uneven, y=y)
    store("f.parquet", uneven, slice(1), y=y)
    assert "order is ignored" in run(f"train d.parquet --epochs 1 {QUICK}")
    scores = table(run("predict run e.parquet"))
    np.testing.assert_allclose(table(run("predict run f.parquet")), scores[0], atol=1e-5)
    assert len(lm.data.load(["e.parquet", "f.parquet"], features=["l_pt", "l_phi"])) == 61
    store("g.parquet", np.full(60, 3), l_phi=lists(x[1], np.full(60, 1)))
    assert "must be equally long" in run("predict run g.parquet", status=1)


@pytest.mark.parametrize("features", ["q", "a"])
def test_epochs_beyond_the_planned_ones_still_learn(rng, features):
    q = lists(rng.random((200, 3)), rng.integers(0, 4, 200))
    write("d.parquet", q=q, a=rng.random(200), y=[0, 1] * 100)
    job = prepare(configured("d.parquet", {"features": features}, {}))
    (phase,) = job.phases
    planned = phase.epochs * -(-len(job.splits.prepared) // phase.batch_size)
    rates = [phase.optimizer.lr_or_schedule(step) for step in range(2 * planned)]
    assert rates[planned - 1] < 1e-4 * max(rates)
    assert max(rates[planned:]) == max(rates)


def test_a_collection_that_a_veto_empties_is_left_out(rng):
    lengths, x = rng.integers(0, 3, (2, 90)), rng.random((90, 3))
    write("d.parquet", Jet_pt=lists(x, lengths[0]), Tau_pt=lists(x, lengths[1]), y=[0, 1] * 45)
    config, said = chosen(cut="len(Tau_pt) == 0")
    assert config.data.features == ["Jet_pt"]
    assert "'Tau_pt' is left out" in said
    line = "train d.parquet --cut 'len(Tau_pt) == 0' --features Tau_pt"
    assert "nothing to learn" in run(line, status=1)


def test_slots_that_are_filled_up_with_zeros_are_a_collection(rng):
    x = falling(rng.exponential(size=(60, 3, 24))) * (
        np.arange(24) < rng.integers(3, 24, (60, 1, 1))
    )
    np.savez("d.npz", x=x.swapaxes(1, 2), y=[0, 1] * 30)
    np.savez("mixed.npz", x=x[:1, :, rng.permutation(24)].swapaxes(1, 2))
    np.savez("first.npz", x=x[:1].swapaxes(1, 2))
    assert "merely sorted" in run(f"train d.npz --epochs 1 {QUICK}")
    first, mixed = (table(run(f"predict run {name}.npz")) for name in ("first", "mixed"))
    np.testing.assert_allclose(mixed, first, atol=1e-5)


def test_a_rare_class_is_balanced_and_its_scores_are_explained(rng):
    y = np.arange(600) % 4 == 0
    weights = np.where(y, 0.03, 1)
    lm.data.write(
        "t.csv", {"a": rng.normal(2 * y, 1), "y": y * 1, "w": weights, "n": np.arange(600)}
    )
    assert chosen("t.csv", features="a")[0].data.balance is None
    assert chosen("t.csv", features="a", weight="w", cut="n < 60")[0].data.balance is None
    assert chosen("t.csv", features="a", weight="w", balance="none")[0].data.balance == "none"
    explained = "s / (s + 100 (1 - s))"
    out = run(f"train t.csv --features a --weight w --epochs 8 {QUICK}")
    assert explained in " ".join(out.split())
    assert explained in " ".join(run("evaluate run t.csv --weight w").split())
    figures = json.loads(run("evaluate run t.csv --weight w --json"))
    assert figures["majority_baseline"] == pytest.approx(100 / 101)
    assert (table(run("predict run t.csv"))[y, 1] > 0.5).mean() > 0.7


def test_a_run_that_the_release_began_with_no_config_resumes():
    """The archive has its run after one epoch, and its metrics of three."""
    with zipfile.ZipFile(TESTS / "data" / "run_1_no_config.zip") as archive:
        archive.extractall()
    for epochs in (2, 3):
        run(f"train events.root --label y --weight w --epochs {epochs} {QUICK}")
    lines = Path("three_epochs.jsonl").read_text().splitlines()
    expected = [json.loads(line)["val_loss"] for line in lines]
    np.testing.assert_allclose([each["val_loss"] for each in logged("run")], expected, rtol=1e-4)
