"""The net for events, its layers, and the names by which it finds four-vectors."""

import numpy as np
import pytest
from support import FLOAT64_TOLERANCE, assert_close

import lamella as lm
from lamella import models, nn
from lamella.compiler.explain import explain
from lamella.core.errors import ArgumentError
from lamella.data import Dataset, four_vectors
from lamella.nn.transforms.fitting import fit_transforms

NAMES = {
    "met": ["MET_pt", "MET_phi", "nPV"],
    "Jet": ["Jet_btag", "Jet_pt", "Jet_eta", "Jet_phi", "Jet_mass"],
    "hit": ["hit_u", "hit_v"],
}
SHAPES = {"met": (3,), "Jet": (5, None), "hit": (2, None)}


def events(count=12):
    rng = np.random.default_rng(0)
    x = {
        name: rng.uniform(0.1, 3, (count, *(n or 6 for n in shape)))
        for name, shape in SHAPES.items()
    }
    mask = {name: np.arange(6) < rng.integers(0, 7, (count, 1)) for name in ("Jet", "hit")}
    mask["Jet"][0] = mask["hit"][0] = False
    return x, mask


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("Jet_ptRaw Jet_pt Jet_eta Jet_phi Jet_mass Jet_muEF", "Jet_pt Jet_eta Jet_phi Jet_mass"),
        ("Jet.PT Jet.Eta Jet.Phi Jet.T Jet.DeltaPhi", "Jet.PT Jet.Eta Jet.Phi"),
        ("jet_e jet_pt/1000 jet_eta jet_phi", "jet_pt/1000 jet_eta jet_phi jet_e"),
        ("E PX PY PZ", "PX PY PZ E"),
        ("part_pt part_deta part_dphi", "part_pt part_deta part_dphi"),
        ("cl_energy cl_eta cl_phi", "cl_eta cl_phi cl_energy"),
        ("Mu_pt[Mu_pt>3][:2] Mu_phi[Mu_pt>3][:2]", "Mu_pt[Mu_pt>3][:2] Mu_phi[Mu_pt>3][:2]"),
        ("fill(j_pt[:4],0) fill(j_phi[:4],0)", "fill(j_pt[:4],0) fill(j_phi[:4],0)"),
        ("log(Jet_pt) Jet_eta Jet_phi", "Jet_eta Jet_phi"),
        ("Muon_pt Muon_eta", ""),
        ("beta theta depth mass", ""),
    ],
)
def test_the_four_vector_of_a_collection(names, expected):
    assert list((four_vectors.of_objects(names.split()) or {}).values()) == expected.split()


def test_the_four_vectors_among_numbers():
    names = "met met_phi pt1 eta1 phi1 pt2 phi2 dphi_jj deta_jj Jet_pt[0] Jet_phi[0] Jet_phi[1]"
    found = {" ".join(vector.values()) for vector in four_vectors.of_numbers(names.split())}
    assert found == {"met met_phi", "pt1 eta1 phi1", "pt2 phi2", "Jet_pt[0] Jet_phi[0]"}


def test_either_kind_of_components_gives_the_same_vector():
    rng = np.random.default_rng(0)
    pt, eta, phi, mass = (
        rng.uniform(*ends, (4, 7)) for ends in ((1, 50), (-3, 3), (-3, 3), (5, 9))
    )
    px, py, pz = pt * np.cos(phi), pt * np.sin(phi), pt * np.sinh(eta)
    x = np.stack([np.sqrt(px**2 + py**2 + pz**2 + mass**2), px, py, pz], 1)
    found = nn.FourVectors(energy=0, px=1, py=2, pz=3).astype("float64")(x).numpy()
    np.testing.assert_allclose(found[:, :3], np.stack([pt, eta, phi], 1), rtol=1e-9)
    np.testing.assert_allclose(found[:, 3], mass, rtol=0.03)
    assert not nn.FourVectors(px=0, py=1, pz=2)(np.zeros((1, 3, 2))).numpy().any()
    with pytest.raises(ArgumentError, match="got pt, px"):
        nn.FourVectors(pt=0, px=1)


def test_an_interaction_is_a_sum_over_each_objects_partners():
    x, layer = np.random.default_rng(0).normal(size=(2, 3, 4)), nn.Interaction(5).astype("float64")
    found = layer(x).numpy()

    def through(layers, rows):
        for each in layers:
            rows = each(rows)
        return rows.numpy()

    for sample, result in zip(x.swapaxes(1, 2), found, strict=True):
        term, place = through([layer.term], sample), through([layer.place], sample)
        for i in range(4):
            pairs = [term[i] + term[j] + abs(place[i] - place[j]) for j in range(4) if j != i]
            total = through(layer.pair, np.array(pairs)).sum(0, keepdims=True)
            assert_close(result[:, i], sample[i] + through(layer.out, total)[0], FLOAT64_TOLERANCE)


@pytest.mark.parametrize("options", [{}, {"azimuth": True, "pooled": ["Jet"]}])
def test_neither_order_nor_padding_nor_a_turn_counts(options):
    x, mask = events()
    model = models.event_net(SHAPES, 2, names=NAMES, width=8, **options).astype("float64")
    fit_transforms(model, lambda: Dataset(x, mask=mask).batches(12))
    expected = model(x, mask=mask).numpy()
    order = np.random.default_rng(1).permutation(6)
    mixed = {
        name: np.where(own[:, None], x[name], np.nan)[..., order] for name, own in mask.items()
    }
    found = model(x | mixed, mask={name: own[:, order] for name, own in mask.items()})
    assert_close(found, expected, FLOAT64_TOLERANCE)
    for angle, same in ((2 * np.pi, True), (1.0, not options)):
        turned = {name: values.copy() for name, values in x.items()}
        turned["Jet"][:, 3] += angle
        turned["met"][:, 1] += angle
        assert np.allclose(model(turned, mask=mask).numpy(), expected, atol=1e-8) == same
    x["met"][:, 1] += 1
    assert not np.allclose(model(x, mask=mask).numpy(), expected, atol=1e-4)


def test_a_step_on_the_real_pairs_equals_one_on_all():
    x, mask = events(64)
    states = []
    for plan in (False, True):
        lm.seed(0)
        objects, vectors = (nn.Input((5, None), kind="sequence", name=name) for name in "ab")
        y = nn.Interaction()(objects, nn.FourVectors(pt=1, eta=2, phi=3)(vectors))
        model = nn.Model([objects, vectors], nn.GlobalSumPool()(y)).astype("float64")
        trainer = lm.Trainer(model, "mse", lm.optim.SGD(0.1), plan=plan)
        given, real = (dict.fromkeys("ab", each["Jet"]) for each in (x, mask))
        trainer.step(given, np.ones((64, 5)), mask=real)
        states.append(np.concatenate([values.ravel() for values in model.state().values()]))
    (plan,) = trainer.stepper.planner.plans.values()
    assert "RealPairs" in str([part for step in explain(plan) for part, _ in step.parts])
    assert_close(*states, FLOAT64_TOLERANCE)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"four_vectors": [{"phi": "Jet_Phi"}]}, "did you mean 'Jet_phi'"),
        ({"four_vectors": [{"pt": "MET_pt", "phi": "Jet_phi"}]}, "within one input"),
        ({"four_vectors": [{"theta": "Jet_phi"}]}, "some of pt, eta"),
        ({"pooled": ["met"]}, "no collection 'met'"),
        ({"per_object": True}, "single collection"),
    ],
)
def test_mistakes(options, message):
    with pytest.raises(ArgumentError, match=message):
        models.event_net(SHAPES, 2, names=NAMES, **options)
