"""Writing adds to a file that holds other things, or refuses. It never replaces its own input."""

import errno
import io
import os
import resource
import zipfile
from pathlib import Path

import h5py
import numpy as np
import pandas as pd
import pyarrow.parquet
import pytest
import uproot
from commands import run
from support import TESTS, assert_equal, normal

import lamella as lm
from lamella import nn
from lamella.data import write
from lamella.train.report import write_report

X = normal(6, 2).astype("f4")
TABLES = ("csv", "tsv", "parquet", "npy", "root")
CONTAINERS = ("h5", "npz")
PUBLIC = TESTS.parents[1] / "shared" / "faults" / "files"


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    net = nn.Sequential(nn.Input(2), nn.Dense(2, name="y"))
    net.feature_names = {net.graph.input_names[0]: ["a", "b"]}
    lm.save(net, "m.lamella")
    write("d.csv", {"a": X[:, 0], "b": X[:, 1]})
    return net


def everything():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(action, message):
    before = everything()
    if isinstance(action, str):
        assert message in run(action, status=1)
    else:
        with pytest.raises(lm.LamellaError, match=message):
            action()
    assert everything() == before


def arrays_of(name):
    if name.endswith(".npz"):
        with np.load(name) as archive:
            return dict(archive)
    with h5py.File(name) as file:
        return {key: item[()] for key, item in file.items()}


def save_arrays(name, **arrays):
    if name.endswith(".npz"):
        np.savez_compressed(name, **arrays)
    else:
        with h5py.File(name, "w") as file:
            file.update(arrays)


def analysis():
    with uproot.recreate("analysis.root") as file:
        file.mktree("events", {"a": "f4", "b": "f4"}).extend({"a": X[:, 0], "b": X[:, 1]})
        file["plots/mass"] = np.histogram([1, 2, 2], bins=2)
        file["note"] = "first"
        file["note"] = "second"


@pytest.mark.parametrize("tree", ["scores", "plots/scores", "new/deep/scores"])
def test_a_tree_joins_the_file_that_is_read_and_replaces_only_itself(model, tree):
    analysis()
    for scale in (1, 2):
        model["y"].weight.assign(scale * np.eye(2))
        lm.save(model, "m.lamella")
        run(f"predict m.lamella analysis.root:events -o analysis.root:{tree}")
    with uproot.open("analysis.root") as file:
        assert file.keys(filter_classname="TTree") == ["events;1", f"{tree};1"]
        assert_equal(file[tree]["output"].array(library="np"), 2 * X)
        assert_equal(file["events/a"].array(library="np"), X[:, 0])
        assert file["plots/mass"].values().tolist() == [1, 2]
        assert (file["note;1"], file["note;2"]) == ("first", "second")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("d.csv -o analysis.root:events", "destroy a, b in its tree 'events'"),
        ("d.csv -o analysis.root:/events/", "destroy a, b in its tree 'events'"),
        ("d.csv -o analysis.root:plots --overwrite", "is a TDirectory"),
        ("d.csv -o analysis.root:plots/mass --overwrite", "is a TH1D"),
        ("d.csv -o analysis.root:events/scores", "is a TTree"),
        ("analysis.root:events -o analysis.root:events --overwrite", "destroy the data"),
        ("analysis.root -o analysis.root", "two different trees"),
    ],
)
def test_the_objects_of_a_root_file_are_not_replaced(line, message):
    analysis()
    refused(f"predict m.lamella {line}", message)


def public(name):
    if not (PUBLIC / name).exists():
        pytest.skip(f"../shared/faults/files/{name} is not there")
    Path(name).write_bytes((PUBLIC / name).read_bytes())
    return name


def test_a_file_that_uproot_cannot_update_is_kept():
    name = public("uproot-issue-250.root")
    refused(lambda: write(f"{name}:scores", {"p": [0.25]}), "such as Geant4's")


@pytest.mark.parametrize("fault", ["unclosed", "cut short"])
def test_a_root_file_that_is_not_whole_is_kept(fault):
    content = bytearray((TESTS / "data" / "objects.root").read_bytes())
    if fault == "unclosed":  # The header's fSeekFree, which ROOT fills in when it closes the file.
        content[16:20] = bytes(4)
    Path("job.root").write_bytes(content[:-4] if fault == "cut short" else content)
    refused(lambda: write("job.root:scores", {"p": [0.25]}), "has not closed it")


def test_a_tree_joins_a_file_that_root_wrote():
    name = public("two_split_vectors.root")
    write(f"{name}:scores", {"p": [0.25]})
    with uproot.open(PUBLIC / name) as old, uproot.open(name) as new:
        assert new.classnames() == old.classnames() | {"scores;1": "TTree"}
        assert new["scores/p"].array().tolist() == [0.25]
        for key in old.keys(filter_classname="TTree"):
            assert new[key].arrays().tolist() == old[key].arrays().tolist()


@pytest.mark.parametrize("call", ["write", "predict", "command"])
def test_an_hdf5_file_keeps_its_groups_attributes_links_and_user_block(model, call):
    with h5py.File("o.h5", "w", userblock_size=512) as file:
        file["run/x"], file["link"], file.attrs["beam"] = X, h5py.SoftLink("/run/x"), 6.8
        file["run/x"].attrs["units"] = "GeV"
    with Path("o.h5").open("r+b") as stream:
        stream.write(b"MATLAB")
    for _ in range(2):
        if call == "write":
            write("o.h5", {"y": model.predict(X)})
        elif call == "predict":
            model.predict(X, out="o.h5")
        else:
            run("predict m.lamella d.csv -o o.h5")
    with h5py.File("o.h5") as file:
        assert_equal(file["output" if call == "command" else "y"][:], model.predict(X))
        assert_equal(file["link"][:], X)
        assert (file.attrs["beam"], file["run/x"].attrs["units"]) == (6.8, "GeV")
    assert Path("o.h5").read_bytes().startswith(b"MATLAB")


def test_a_npz_file_keeps_its_members(model):
    np.savez_compressed("o.npz", x=X)
    with zipfile.ZipFile("o.npz", "a") as archive:
        archive.writestr("README", "mine")
    for _ in range(2):
        run("predict m.lamella d.csv -o o.npz")
    with np.load("o.npz") as archive:
        assert (archive.files, archive["README"]) == (["x", "README", "output"], b"mine")
        assert_equal(archive["x"], X)
        assert_equal(archive["output"], model.predict(X))


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_an_array_of_the_same_name_is_replaced_only_by_its_own_kind(model, suffix):
    name = f"o.{suffix}"
    save_arrays(name, x=X, output=X)
    refused(lambda: write(name, {"output": 2 * X}), "destroy output in it.*overwrite=True")
    refused(f"predict m.lamella d.csv -o {name}", "destroy output")
    write(name, {"x": X, "output": 2 * X})  # It names all that the file holds.
    write(name, {"output": 3 * X})
    refused(f"predict m.lamella d.csv -o {name}", "--overwrite")
    assert_equal(arrays_of(name)["output"], 3 * X)
    run(f"predict m.lamella d.csv -o {name} --overwrite")
    np.testing.assert_equal(arrays_of(name), {"x": X, "output": model.predict(X)})


def test_predict_keeps_labels_groups_and_annotations_that_have_its_name(model):
    save_arrays("labels.h5", y=X)
    refused(lambda: model.predict(X, out="labels.h5"), "destroy y")
    save_arrays("group.h5", **{"y/x": X})
    refused(lambda: write("group.h5", {"y": X}, overwrite=True), "is a group")
    model.predict(X, out="noted.h5")
    with h5py.File("noted.h5", "r+") as file:
        file["y"].attrs["checked"] = True
    refused(lambda: model.predict(X, out="noted.h5"), "destroy y")


@pytest.mark.parametrize("suffix", TABLES)
def test_a_table_of_other_columns_is_kept(model, suffix):
    name = f"train.{suffix}"
    write(name, {"a": X[:, 0], "b": X[:, 1]})
    refused(lambda: write(name, {"a": X[:, 0], "c": X[:, 1]}), "destroy b")
    refused(f"predict m.lamella d.csv -o {name}", "destroy a, b")
    write(name, {"b": [1], "a": [2], "c": [3]})
    assert lm.data.load(name, label=False).x.tolist() == [[1, 2, 3]]
    run(f"predict m.lamella d.csv -o {name} --overwrite")
    run(f"predict m.lamella d.csv -o {name}")
    assert_equal(lm.data.load(name, label=False).x.astype("f4"), model.predict(X))


@pytest.mark.parametrize("suffix", TABLES)
def test_targets_that_look_like_predictions_are_kept(suffix):
    write(f"truth.{suffix}", {"output": X})
    refused(f"predict m.lamella d.csv -o truth.{suffix}", "would destroy")


def test_text_predictions_are_replaced_until_they_are_edited():
    run("predict m.lamella d.csv -o p.csv")
    Path("p.csv").rename("q.csv")
    run("predict m.lamella d.csv -o q.csv")
    with Path("q.csv").open("a") as table:
        table.write("1,2\n")
    refused("predict m.lamella d.csv -o q.csv", "--overwrite")


def test_predictions_replace_predictions_of_another_shape_but_no_added_column(model):
    np.save("truth.npy", X)
    refused(lambda: model.predict(X, out="truth.npy"), r"floats of shape \(n, 2\)")
    model.predict(X, out="p.npy")
    wider = nn.Sequential(nn.Input(2), nn.Dense(3))
    wider.predict(X, out="p.npy")
    assert_equal(np.load("p.npy"), wider.predict(X))
    run("predict m.lamella d.csv -o p.parquet")
    table = pyarrow.parquet.read_table("p.parquet")
    pyarrow.parquet.write_table(table.append_column("note", [["mine"] * 6]), "p.parquet")
    refused("predict m.lamella d.csv -o p.parquet", "destroy note")


@pytest.mark.parametrize("suffix", [*TABLES, *CONTAINERS])
def test_a_file_of_another_format_is_kept_and_an_empty_one_is_not(suffix):
    path = Path(f"o.{suffix}")
    path.symlink_to("m.lamella")
    refused(lambda: write(path, {"a": [1]}), "would destroy")
    refused(f"predict m.lamella d.csv -o {path} --overwrite", "destroy the model")
    path.unlink()
    path.touch()
    write(path, {"a": [1.5, 2.5]})
    assert lm.data.load(path, label=False).x.ravel().tolist() == [1.5, 2.5]


@pytest.mark.parametrize("suffix", [*TABLES, *CONTAINERS])
def test_a_refusal_comes_after_one_batch(suffix):
    def batches():
        yield {"p": [1.0]}
        pytest.fail("it went on computing")

    Path(f"o.{suffix}").write_text("mine")
    refused(lambda: write(f"o.{suffix}", batches()), "would destroy")


@pytest.mark.parametrize("target", ["o.h5", "o.npz", "o.root:second"])
def test_adding_that_fails_leaves_the_file_as_it_was(target, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    write(target.partition(":")[0], {"x": X})
    monkeypatch.setattr(os, "fsync", full)
    refused(lambda: write(target, {"y": X}), "No space")


@pytest.mark.parametrize("call", ["write", "predict"])
def test_an_hdf5_file_that_outgrows_the_disk_is_an_error_of_ours(model, call):
    write("o.h5", {"x": X})
    x, before = np.ones((10**5, 2)), resource.getrlimit(resource.RLIMIT_FSIZE)

    def attempt():
        resource.setrlimit(resource.RLIMIT_FSIZE, (10**5, before[1]))
        try:
            write("o.h5", {"y": x}) if call == "write" else model.predict(x, out="o.h5")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, before)

    refused(attempt, r"cannot write o\.h5.*too large")


def test_a_report_replaces_only_a_report(model):
    trainer = lm.Trainer(model, "mse")
    Path("index.html").write_text("<!DOCTYPE html>\n<html>mine</html>")
    refused(lambda: write_report("index.html", trainer, None, (X, X)), "not a report")


@pytest.mark.parametrize("suffix", CONTAINERS)
def test_what_another_writer_adds_meanwhile_is_not_lost(suffix):
    def batches():
        yield {"late": X}
        write(f"o.{suffix}", {"early": X})

    with pytest.raises(lm.LamellaError, match="changed it meanwhile"):
        write(f"o.{suffix}", batches())
    assert list(arrays_of(f"o.{suffix}")) == ["early"]


def test_an_hdf5_file_that_is_open_for_writing_is_refused():
    with h5py.File("o.h5", "w") as file:
        file["x"] = X
        file.flush()
        with pytest.raises(lm.LamellaError, match="open for writing"):
            write("o.h5", {"y": X})
        file["later"] = X
    assert list(arrays_of("o.h5")) == ["later", "x"]


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_the_input_is_known_under_any_name(model, link):
    for suffix in ("npy", "h5"):
        model.predict(X, out=f"p.{suffix}")
        link(f"p.{suffix}", f"other.{suffix}")
    view = np.asarray(np.load("p.npy", mmap_mode="r"))[1:]
    refused(lambda: model.predict(view, out="other.npy"), "destroy the input")
    refused(lambda: write("other.npy", {"x": view}), "destroy the data")
    with h5py.File("p.h5") as file:
        refused(lambda: model.predict(file["y"], out="other.h5"), "destroy the input")
    refused("predict m.lamella 'p.n*' -o other.npy --overwrite", "destroy the data")
    link("m.lamella", "same.lamella")
    refused("convert m.lamella same.lamella", "destroy the model")


def test_out_is_no_part_of_the_input(model):
    both = np.hstack([X, X])
    refused(lambda: model.predict(both[:, :2], out=both[:, 1:3]), "destroy the input")
    model.predict(both[:, :2], out=both[:, 2:])
    assert_equal(both, np.hstack([X, model.predict(X)]))

    np.save("both.npy", np.stack([X, X]))
    first, second = (np.load("both.npy", mmap_mode="r+") for _ in range(2))
    refused(lambda: model.predict(first[1], out=second[1]), "destroy the input")
    model.predict(first[0], out=second[1])
    assert_equal(first[1], model.predict(X))

    save_arrays("o.h5", x=X, y=X)
    with h5py.File("o.h5", "r+") as file:
        with pytest.raises(lm.LamellaError, match="destroy the input"):
            model.predict(file["x"], out=file["x"])
        model.predict(file["x"], out=file["y"])
    np.testing.assert_equal(arrays_of("o.h5"), {"x": X, "y": model.predict(X)})


def test_two_outputs_do_not_share_an_array():
    x, out = nn.Input(2), np.zeros_like(X)
    model = nn.Model(x, [nn.ReLU()(x), nn.Tanh()(x)])
    refused(lambda: model.predict(X, out=[out, out]), "overlap")


def test_links_and_permissions_stay_and_protected_files_are_kept(model):
    write("real.h5", {"x": X})
    Path("real.h5").chmod(0o640)
    Path("link.h5").symlink_to("real.h5")
    write("link.h5", {"y": X})
    assert Path("link.h5").is_symlink()
    assert Path("real.h5").stat().st_mode & 0o777 == 0o640
    assert list(arrays_of("real.h5")) == ["x", "y"]
    for name in ("real.h5", "m.lamella"):
        Path(name).chmod(0o444)
    refused(lambda: write("link.h5", {"z": X}), "read-only")
    refused(lambda: lm.save(model, "m.lamella"), "read-only")
    os.mkfifo("pipe.csv")
    refused(lambda: write("pipe.csv", {"x": X}), "a pipe")


def test_a_drawing_replaces_only_a_drawing(model):
    Path("logo.svg").write_text('<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 1 1"/>')
    for name in ("m.lamella", "d.csv", "logo.svg"):
        refused(f"inspect m.lamella --graph -o {name}", "not a drawing")
    for _ in range(2):
        run("inspect m.lamella --graph -o net.svg")
    assert Path("net.svg").read_text() == model.draw()


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("o.csv", {"a": X, "a_0": X[:, 0]}),
        ("o.csv", {"=a": [1], "'=a": [2]}),
        ("o.parquet", {1: [1], "1": [2]}),
        ("o.h5", {"a/b": [1], "a_b": [2]}),
        ("o.npz", {"a\0b": [1], "a_b": [2]}),
        ("o.root", {"a[0]": [1], "a_0_": [2]}),
    ],
)
def test_names_that_would_become_one_are_refused(name, columns):
    refused(lambda: write(name, columns), "two columns would be written as")


@pytest.mark.parametrize("suffix", [*TABLES, *CONTAINERS])
def test_values_come_back_exactly(suffix):
    columns = {
        "event": [2**63 - 1, -(2**53) - 1],
        "hash": [2**64 - 1, 1],
        "time": np.array([1.7e9 + 1e-6, 5e-324], ">f8"),
        "half": np.array([0.5, 3], "f2"),
        "kind": pd.Series(["e", "a b|c"]),
    }
    write(name := f"o.{suffix}", columns)
    if suffix in ("csv", "tsv"):
        found = pd.read_csv(name, sep=",\t"[suffix == "tsv"], converters={"time": float})
    elif suffix == "parquet":
        found = pd.read_parquet(name)
    elif suffix == "root":
        with uproot.open(name) as file:
            found = file["predictions"].arrays(library="np")
    else:
        found = np.load(name) if suffix == "npy" else arrays_of(name)
    for key, values in columns.items():
        cells = [cell.decode() if type(cell) is bytes else cell for cell in found[key].tolist()]
        assert cells == list(values)


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (np.ma.masked_equal([1, -999], -999), "masked"),
        ([2**53 + 1, 0.5], "exactly"),
        (["\udc80"], "never decoded"),
        (np.zeros((2, 0)), "are empty"),
    ],
)
def test_values_that_would_change_are_refused(values, message):
    refused(lambda: write(io.StringIO(), {"a": values}), message)


def test_a_header_of_numbers_is_read_back_as_the_header():
    write("spectra.csv", {"400": [401, 402], "410": [411, 412]})
    data = lm.data.load("spectra.csv", label=False)
    assert (list(data.feature_names), data.x.tolist()) == (["400", "410"], [[401, 411], [402, 412]])


def test_names_cannot_steer_the_terminal_and_stay_whole_in_files(model):
    model.class_names = ("\x1b[2Ja", "\u202eb")
    lm.save(model, "m.lamella")
    for line in ("predict m.lamella d.csv", "inspect m.lamella"):
        assert r"\x1b[2Ja" in (printed := run(line))
        assert not {"\x1b", "\u202e"} & set(printed)
    run("predict m.lamella d.csv -o p.csv")
    assert tuple(pd.read_csv("p.csv")) == model.class_names
