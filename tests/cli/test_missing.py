"""Missing values in a run with no config."""

import tomllib
from pathlib import Path

import numpy as np
import pytest
import uproot
from commands import results, run, table

import lamella as lm

QUICK = "--no-report --out run"


@pytest.fixture(autouse=True)
def rng(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return np.random.default_rng(0)


def test_any_marker_gives_the_same_model_and_its_absence_is_learnt(rng):
    a, b = rng.normal(size=(2, 400))
    gap, charge = rng.random(400) < 0.3, rng.choice([-1, 1], 400)
    scores = []
    for marker, words in ((-999, "-999"), (1e20, "1e+20"), (np.nan, "NaN or empty cells")):
        columns = {"a": np.where(gap, marker, a), "b": b, "q": charge, "y": 1 * (gap | (a > 0.5))}
        lm.data.write("t.csv", columns)
        assert f"Taken for missing: {words} in 'a'." in run(
            f"train t.csv --epochs 6 --restart {QUICK}"
        )
        assert results("run")["validation"]["roc_auc"] > 0.97
        scores.append(table(run("predict run t.csv")))
    np.testing.assert_allclose(scores[0], scores[1], atol=1e-6)
    np.testing.assert_allclose(scores[0], scores[2], atol=1e-6)
    run("train run/config.toml --out again")
    assert Path("again/model.lamella").read_bytes() == Path("run/model.lamella").read_bytes()


def test_a_model_that_never_met_a_gap_refuses_one(rng):
    a = rng.normal(size=100)
    lm.data.write("t.csv", {"a": a, "b": a**2, "y": 1 * (a > 0)})
    assert "missing" not in run(f"train t.csv --epochs 1 {QUICK}")
    Path("new.csv").write_text("a,b\n1,2\n,3\n")
    assert "line 3, column 'a'" in run("predict run new.csv", status=1)


def test_a_gap_in_a_column_that_had_none_is_told_of_once(rng, caplog):
    a, b, c = rng.normal(size=(3, 100))
    lm.data.write("t.csv", {"a": np.where(a > 1, -999, a), "b": b, "c": c, "y": 1 * (b > 0)})
    run(f"train t.csv --epochs 1 {QUICK}")
    Path("known.csv").write_text("c,b,a\n1,2,\n")
    run("predict run known.csv")
    assert not caplog.messages
    Path("new.csv").write_text("c,b,a\n" + ",2,\n" * 9000)
    run("predict run new.csv -o scores.npy")
    (message,) = caplog.messages
    assert "missing in 'c', but none were in training" in message


def test_one_gap_among_the_held_out_samples_does_not_stop_the_run(rng):
    a = rng.normal(size=(2, 50))
    lm.data.write("t.csv", {"a": a[0], "y": 1 * (a[0] > 0)})
    lm.data.write("v.csv", {"a": np.append(a[1, 1:], np.nan), "y": 1 * (a[1] > 0)})
    Path("t.csv").write_text(Path("t.csv").read_text() + ",1\n")
    out = run(f"train t.csv --test 0.9 --epochs 1 {QUICK}")
    assert "missing" in out
    assert np.isfinite(results("run")["test"]["loss"])
    assert np.isfinite(table(run("predict run v.csv"))).all()


def test_in_collections_and_images(rng, caplog):
    import awkward

    counts = rng.integers(0, 5, 60)
    pt, tag = rng.exponential(50, counts.sum()), rng.random(counts.sum())
    tag[::4], pt[3] = -999, np.nan
    jets = {"Jet_pt": awkward.unflatten(pt, counts), "Jet_tag": awkward.unflatten(tag, counts)}
    with uproot.recreate("d.root") as file:
        file["t"] = jets | {"y": [0, 1] * 30}
    out = run(f"train d.root --features Jet_pt,Jet_tag --epochs 1 {QUICK}")
    assert "NaN or empty cells in 'Jet_pt'; -999 in 'Jet_tag'" in out
    assert np.isfinite(table(run("predict run d.root"))).all()

    x = rng.normal(size=(20, 8, 8, 3))
    x[:, :2, :, 1] = 1e20
    np.savez("d.npz", x=x, y=[0, 1] * 10)
    assert "1e+20 in 'x[1]'" in run(f"train d.npz --epochs 1 --restart {QUICK}")
    assert tomllib.loads(Path("run/config.toml").read_text())["model"]["layers"][0]["flags"] == [1]
    x[0, 0, 1, 2] = np.nan
    np.savez("new.npz", x=x)
    run("predict run new.npz")
    assert "missing in 'x[2]', but" in caplog.text


def test_a_weight_file_for_tmva_fills_them_in_too(rng):
    a, b, c = rng.normal(size=(3, 200))
    y = 1 * (a > 0)
    a[::4], b[::5], b[1::5] = -999, 1e20, -99.9
    lm.data.write("t.csv", {"a": a, "b": b, "c": np.exp(3 * c), "y": y})
    assert "-999 in 'a'" in run(f"train t.csv --target tmva --epochs 5 {QUICK}")
    assert results("run")["validation"]["roc_auc"] > 0.85
    theirs = table(run("predict run/model.weights.xml t.csv"))[:, 1]
    np.testing.assert_allclose(theirs, table(run("predict run t.csv")), atol=1e-5)
    model = lm.nn.Sequential(lm.nn.Input(1), lm.nn.Impute().fit([[1.0], [np.nan]]))
    with pytest.raises(ValueError, match="no row with NaN"):
        lm.save(model, "nan.xml")


def test_a_table_with_gaps_exports_to_onnx_and_names_the_way_to_tmva(rng):
    onnxruntime = pytest.importorskip("onnxruntime")
    x = rng.standard_cauchy(size=(200, 3)).astype("float32")
    y = 1 * (x[:, 0] > 0)
    x[::4, 0], x[::7, 1] = -999, np.nan
    np.savez("t.npz", x=x, y=y)
    assert "NumberEmbedding" in run(f"train t.npz --target onnx --epochs 2 {QUICK}")
    x[0, 2] = np.nan
    (theirs,) = onnxruntime.InferenceSession("run/model.onnx").run(None, {"x": x})
    np.testing.assert_allclose(theirs, lm.load("run/model.lamella").predict(x), atol=1e-5)
    assert np.isfinite(theirs).all()
    assert "--target tmva" in run("convert run net.xml", status=1)
