"""HDF5 files mean what h5py, netCDF4, pandas or MATLAB make of them."""

import os
import pickle
import resource
import subprocess
import sys

import h5py
import hdf5plugin
import numpy as np
import pandas as pd
import pytest
from datafiles import public, values, whole

from lamella.core.errors import FormatError
from lamella.data import load

ROWS = np.arange(6.0)
# PyTables says so of the notes that pandas gives it to write.
pytestmark = pytest.mark.filterwarnings("ignore:serializing objects with pickle")


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def netcdf():
    """The library, without the folder of filters that its import would push on h5py."""
    plugins = os.environ.get("HDF5_PLUGIN_PATH")
    import netCDF4

    if plugins is None:
        os.environ.pop("HDF5_PLUGIN_PATH", None)
    return netCDF4


FORMATS = ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT_OFFSET", "NETCDF3_64BIT_DATA"]
CONVENTIONS = {
    "packed": ("i2", {"scale_factor": 0.01, "add_offset": 280.0, "_FillValue": np.int16(-3)}),
    "offset": ("i4", {"add_offset": 1.7e9}),
    "missing": ("f4", {"missing_value": np.array([0, 100], "f4")}),
    "range": ("i2", {"valid_range": np.array([0, 99], "i2")}),
    "least": ("f8", {"valid_min": 1.0, "scale_factor": 2.0}),
    "most": ("i1", {"valid_max": np.int8(7)}),
    "unsigned": ("i1", {"_Unsigned": "true", "_FillValue": np.int8(-1)}),
    "unwritten": ("f4", {}),
    "unwritten_integer": ("i4", {}),
}


@pytest.mark.parametrize("kind", FORMATS)
def test_the_conventions_agree_with_netcdf4(netcdf, kind):
    with netcdf.Dataset("t.nc", "w", format=kind) as file:
        file.createDimension("n", 6)
        for name, (dtype, attributes) in CONVENTIONS.items():
            variable = file.createVariable(
                name, dtype, "n", fill_value=attributes.get("_FillValue")
            )
            variable[:5] = [-3, -1, 0, 7, 100]
            variable.setncatts(
                {key: item for key, item in attributes.items() if key != "_FillValue"}
            )
        file["most"][5] = 1  # Releases of netCDF4 differ on whether an unwritten byte is missing.
    with netcdf.Dataset("t.nc") as file:
        expected = np.column_stack([file[name][:].astype("f8").filled(-7) for name in CONVENTIONS])
    features = [f"fill({name}, -7)" for name in CONVENTIONS]
    np.testing.assert_equal(load("t.nc", features=features).x, expected)
    streamed = load("t.nc", features=features, memory=300)
    np.testing.assert_allclose(whole(streamed), expected, rtol=1e-7)
    with pytest.raises(FormatError, match="row 5, column 'unwritten'.*missing"):
        load("t.nc", features="unwritten")


@pytest.mark.parametrize("kind", FORMATS[:2])
def test_axes_of_a_grid_are_no_features_and_classes_stay_integers(netcdf, kind):
    with netcdf.Dataset("t.nc", "w", format=kind) as file:
        for name, size in {"n": None, "y": 2, "letter": 4}.items():
            file.createDimension(name, size)
        file.createVariable("y", "f4", "y")[:] = [50, 60]
        file.createVariable("crs", "i4")
        file.createVariable("t", "f4", ("n", "y"))[:] = [[1, 2], [3, 4]]
        file.createVariable("label", "i4", "n", fill_value=-1)[:] = [1, 0]
        letters = np.array(["rain", "sun"], "S4").view("S1").reshape(2, 4)
        file.createVariable("sky", "S1", ("n", "letter"))[:] = letters
    data = load("t.nc", label={"a": "label", "b": "sky"})
    assert (data.x.tolist(), data.classes) == ([[1, 2], [3, 4]], ("rain", "sun"))
    assert load("t.nc", features="t").y.dtype.kind == "i"
    assert values("t.nc", "y") == [50, 60]


@pytest.mark.parametrize("kind", FORMATS[1:])
def test_a_truncated_netcdf_3_file_does_not_end_in_zeros(netcdf, kind, tmp_path):
    with netcdf.Dataset("t.nc", "w", format=kind) as file:
        file.title, file.version = "rain", 1.5
        file.createDimension("n", 6)
        file.createVariable("t", "f4", "n")[:] = ROWS
    assert values("t.nc", "t") == ROWS.tolist()
    os.truncate("t.nc", (tmp_path / "t.nc").stat().st_size - 1)
    with pytest.raises(FormatError, match="truncated: 1 bytes"):
        load("t.nc")
    with (tmp_path / "t.nc").open("r+b") as stream:
        stream.seek(16 if kind == "NETCDF3_64BIT_DATA" else 12)  # The number of dimensions.
        stream.write(b"\x10")
    with pytest.raises(FormatError, match="damaged.*its header"):
        load("t.nc")


def test_a_satellite_product_agrees_with_netcdf4(netcdf):
    with netcdf.Dataset(public("issue671.nc")) as file:
        expected = file["soil_moisture"][:].filled(-1)
    np.testing.assert_equal(values(public("issue671.nc"), "fill(soil_moisture, -1)"), expected)


def test_netcdf_3_and_a_plugins_filter_in_a_new_process(netcdf):
    with netcdf.Dataset("t.nc", "w", format="NETCDF3_CLASSIC") as file:
        file.createDimension("n", 6)
        file.createVariable("t", "f4", "n")[:] = ROWS
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("x", data=np.arange(1000), **hdf5plugin.LZ4())
    script = (
        "import os, lamella as lm;"
        "print([int(lm.data.load(name).x.sum()) for name in ('t.nc', 't.h5')],"
        "os.environ.get('HDF5_PLUGIN_PATH'))"
    )
    said = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert said.strip() == f"[15, 499500] {os.environ.get('HDF5_PLUGIN_PATH')}"


def test_a_filter_that_is_missing_or_fails_is_named():
    with h5py.File("t.h5", "w") as file:
        file["sound"] = ROWS
        for name, number in {"unknown": 305, "failing": 32001}.items():
            options = {"chunks": (6,), "compression": number, "allow_unknown_filter": True}
            file.create_dataset(name, (6,), "f4", **options).id.write_direct_chunk((0,), b"x" * 24)
    assert values("t.h5", "sound") == ROWS.tolist()
    for name, message in {"unknown": "needs the filter .number 305", "failing": "blosc"}.items():
        with pytest.raises(FormatError, match=f"{name}' .*{message}"):
            load("t.h5", features=name)


def test_a_filter_without_its_parameters_does_not_crash():
    h5py.h5z.unregister_filter(hdf5plugin.BLOSC_ID)
    try:
        with h5py.File("t.h5", "w") as file:
            options = {"compression": hdf5plugin.BLOSC_ID, "allow_unknown_filter": True}
            file.create_dataset("x", (6,), "f4", **options).id.write_direct_chunk((0,), b"x" * 24)
    finally:
        hdf5plugin.register("blosc")
    with pytest.raises(FormatError, match="32001.* lacks its parameters"):
        load("t.h5")


def test_open_objects_mean_what_their_files_do():
    with h5py.File("t.h5", "w") as file:
        file["x"], file["y"] = np.array([[1], [2]], "i2"), np.array([4, 6], "i2")
        file["x"].attrs["add_offset"], file["y"].attrs["scale_factor"] = 10.0, 0.25
        x, y = file["x"], file["y"]
        for data in (load(file), load(x), load((x, y)), load({"x": x, "y": y})):
            assert (data.x.tolist(), data.y.tolist()) == ([[11], [12]], [1, 1.5])


def save_part(name, numbers):
    with h5py.File(name, "w") as file:
        file["e"] = numbers


def save_virtual(name, *sources, part=np.s_[:]):
    layout = h5py.VirtualLayout((3 * len(sources),), "f8")
    for at, source in enumerate(sources):
        layout[3 * at : 3 * at + 3] = h5py.VirtualSource(source, "e", (3,))[part]
    with h5py.File(name, "w") as file:
        file.create_virtual_dataset("e", layout)
        file["sound"] = ROWS


@pytest.mark.parametrize("part", [np.s_[...], np.s_[0:3:1]])
@pytest.mark.parametrize(
    ("harm", "message"),
    [
        (lambda path: path.unlink(), "is not there"),
        (lambda path: path.write_text("none"), "does not open"),
        (lambda path: h5py.File(path, "w").close(), "is no data set"),
        (lambda path: save_part(path, ROWS[:2]), r"has the shape \(2,\)"),
        (lambda path: save_virtual(path, "lost.h5"), "is virtual, and its source lost.h5"),
    ],
)
def test_a_virtual_data_set_needs_all_of_its_sources(tmp_path, part, harm, message):
    (tmp_path / "in").mkdir()
    save_part("in/a.h5", ROWS[:3])
    save_part("in/b.h5", ROWS[3:])
    save_virtual("in/all.h5", "/moved/from/a.h5", "b.h5", part=part)
    assert values("in/all.h5", "e") == ROWS.tolist()
    harm(tmp_path / "in" / "b.h5")
    with pytest.raises(FormatError, match=f"source b.h5:e {message}"):
        load("in/all.h5", features="e")
    assert values("in/all.h5", "sound") == ROWS.tolist()


def test_a_source_that_is_lost_while_the_data_streams(tmp_path):
    save_part("a.h5", ROWS[:3])
    save_virtual("all.h5", "a.h5")
    data = load("all.h5", features="e", memory=20)
    (tmp_path / "a.h5").unlink()
    with pytest.raises(FormatError, match="a.h5, which is gone"):
        whole(data)


def test_more_sources_than_may_be_open_do_not_read_as_zeros():
    names = [f"{at}.h5" for at in range(20)]
    for name in names:
        save_part(name, ROWS[3:])
    save_virtual("all.h5", *names)
    assert values("all.h5", "e") == [3, 4, 5] * 20
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    os.close(lowest_free := os.open(os.devnull, os.O_RDONLY))
    resource.setrlimit(resource.RLIMIT_NOFILE, (lowest_free + 10, limits[1]))
    try:
        with pytest.raises(FormatError, match="20 files.*ulimit -n"):
            load("all.h5", features="e")
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)


def test_raw_files_beside_it_must_be_whole(tmp_path):
    with h5py.File("t.h5", "w") as file:
        file.create_dataset("x", data=ROWS, external=[("a.raw", 8, 16), ("b.raw", 0, 800)])
    assert values("t.h5", "x") == ROWS.tolist()
    os.truncate("b.raw", 24)
    with pytest.raises(FormatError, match="b.raw, which is 8 bytes too short"):
        load("t.h5")
    (tmp_path / "a.raw").unlink()
    with pytest.raises(FormatError, match="a.raw, which is not there"):
        load("t.h5")


@pytest.mark.parametrize("link", [h5py.SoftLink("/gone"), h5py.ExternalLink("gone.h5", "/e")])
def test_a_link_that_leads_nowhere_does_not_vanish(link):
    save_part("other.h5", ROWS)
    with h5py.File("t.h5", "w") as file:
        file["a"], file["b"], file["y"] = h5py.ExternalLink("other.h5", "/e"), link, ROWS + 1
    data = load("t.h5:a")
    np.testing.assert_equal((data.x.ravel(), data.y), (ROWS, ROWS + 1))
    for source in ("t.h5", "t.h5:b"):
        with pytest.raises(FormatError, match="'b' is a link to .*gone"):
            load(source)


def test_links_to_the_same_place_in_two_files_are_different_samples():
    with h5py.File("t.h5", "w") as file:
        for name, numbers in {"a": ROWS[:3], "b": ROWS[3:]}.items():
            save_part(f"{name}.h5", numbers)
            file[name] = h5py.ExternalLink(f"{name}.h5", "/")
    assert values(["t.h5:a", "t.h5:b"], "e") == ROWS.tolist()


def test_a_user_block_may_hold_anything(tmp_path):
    with h5py.File("t.h5", "w", userblock_size=2**16) as file:
        file["x"] = ROWS
    with (tmp_path / "t.h5").open("r+b") as stream:
        stream.write(b"a,b\n" + b"1,2\n" * 10_000)
    assert values("t.h5", "x") == ROWS.tolist()


def test_types():
    steps = h5py.vlen_dtype("f8")
    record = [("p", [("x", ">f8"), ("v", "i2", (2,))]), ("hits", steps), ("s", h5py.string_dtype())]
    with h5py.File("t.h5", "w") as file:
        file["r"] = np.array([((1, (2, 3)), ROWS[:2], "é"), ((4, (5, 6)), ROWS, "b")], record)
        file["enum"] = np.array([2, 5], h5py.enum_dtype({"a": 2, "b": 5}, "i1"))
        file["bool"], file["big"] = [True, False], np.array([2**63 + 1, 1], ">u8")
        file["latin"] = np.array([b"\xe8", b"\xe9"])
        file["day"] = np.array([1, 2], "M8[D]").astype(h5py.opaque_dtype("M8[D]"))
        file["refs"] = np.array([file.ref, file.ref], h5py.ref_dtype)
        swapped = file.create_dataset("swapped", 2, h5py.vlen_dtype(">i4"))
        swapped[0], swapped[1] = [1], [2, 3]
    for formula, expected in {
        "r.p.x + r.p.v[1]": [4, 10],
        "sum(r.hits)": [1, 15],
        "r.s == 'é'": [1, 0],
        "enum": [2, 5],
        "bool": [1, 0],
        "big": [2**63 + 1, 1],
        "day": [86400, 172800],
        "sum(swapped)": [1, 5],
    }.items():
        assert values("t.h5", formula) == expected, formula
    assert load("t.h5", features="enum", label="latin").y.tolist() == [0, 1]
    with pytest.raises(FormatError, match="'refs' holds references"):
        load("t.h5", features="refs")


FRAME = pd.DataFrame(
    {
        "é": [1.5, 2.5, 3.5],
        "n": [7, 8, 9],
        "b": [5.0, 6, 7],
        "on": [True, False, True],
        "when": pd.to_datetime([1, 2, 3], unit="s", utc=True).tz_convert("Asia/Tokyo"),
        "long": pd.to_timedelta([1, 2, 4], unit="ms"),
        "y": [0, 1, 0],
    },
    index=pd.Index([30, 20, 10], name="event"),
)
NUMBERS = [[1.5, 7, 5, 1, 1, 0.001], [2.5, 8, 6, 0, 2, 0.002], [3.5, 9, 7, 1, 3, 0.004]]
LAYOUTS = [{}, {"format": "table"}, {"format": "table", "data_columns": ["b", "when"]}]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_a_frame_of_pandas(layout, monkeypatch):
    FRAME.to_hdf("t.h5", key="events", **layout)
    FRAME.set_index(["n", "y"]).to_hdf("two.h5", key="levels", **layout)
    FRAME["b"].to_hdf("two.h5", key="series", format=layout.get("format"))
    pd.DataFrame(np.eye(2, 3)).to_hdf("numbered.h5", key="k", format=layout.get("format"))
    monkeypatch.setattr(pickle, "loads", None)
    for source in ("t.h5", "t.h5:events"):
        data = load(source)
        assert (data.feature_names, data.x.tolist()) == (list(FRAME)[:-1], NUMBERS)
        assert data.y.tolist() == [0, 1, 0]
    np.testing.assert_allclose(whole(load("t.h5", memory=100)), NUMBERS, rtol=1e-7)
    assert values("t.h5", "event") == [30, 20, 10]
    assert values("two.h5", "levels.n + series.b") == [12, 14, 16]
    assert load("two.h5:levels").feature_names == ["é", "b", "on", "when", "long"]
    np.testing.assert_equal(load("numbered.h5").x, np.eye(2, 3))


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_periods_and_column_names_of_several_levels(layout):
    quarters = pd.period_range("2020", periods=2, freq="Q")
    pd.DataFrame({"q": quarters}).to_hdf("t.h5", key="plain", format=layout)
    levels = pd.DataFrame(np.eye(2), columns=pd.MultiIndex.from_product([["p"], ["x", "y"]]))
    levels.to_hdf("t.h5", key="levels", format=layout)
    assert values("t.h5", "plain.q") == [quarter.start_time.timestamp() for quarter in quarters]
    for source in ("t.h5", "t.h5:levels"):
        with pytest.raises(FormatError, match="pandas with column names of several levels"):
            load(source)


@pytest.mark.parametrize("layout", ["fixed", "table"])
def test_a_series_with_no_name_goes_by_its_key(layout):
    FRAME[["é", "b"]].to_hdf("t.h5", key="x", format=layout)
    pd.Series([1, 0, 1]).to_hdf("t.h5", key="y", format=layout)
    data = load("t.h5")
    assert (data.feature_names, data.y.tolist()) == (["x.é", "x.b"], [1, 0, 1])
    assert values("t.h5:y", "y") == [1, 0, 1]


def test_a_name_in_latin_1_blocks_no_other():
    with h5py.File("t.h5", "w") as file:
        file["x"], file[b"caf\xe9"] = [1, 2], [3, 4]
    assert values("t.h5", "x") == [1, 2]
    with pytest.raises(FormatError, match="caf.*xe9' has a name that is not UTF-8"):
        load("t.h5")


def test_text_and_categories_of_pandas():
    frame = pd.DataFrame({"a": [1, 2, 3], "word": ["mu", "é", None]})
    frame.to_hdf("fixed.h5", key="k")
    assert values("fixed.h5", "a") == [1, 2, 3]
    with pytest.raises(FormatError, match="'word' is pickled by pandas.*format='table'"):
        load("fixed.h5", label="word")
    frame["kind"], frame["mass"] = pd.Categorical(["z", "b", "z"]), pd.Categorical([9, None, 4])
    frame.to_hdf("t.h5", key="k", format="table")
    assert load("t.h5", features="a", label="kind").y.tolist() == [1, 0, 1]
    assert values("t.h5", "fill(mass, 0)") == [9, 0, 4]
    assert load("t.h5", features="a", label="word", cut="a < 3").classes == ("mu", "é")
    with pytest.raises(FormatError, match="row 2.*missing"):
        load("t.h5", features="a", label="word")


def test_matlab_stores_its_axes_in_reverse():
    x = np.arange(18.0).reshape(3, 3, 2)
    with h5py.File("t.mat", "w", userblock_size=512) as file:

        def save(name, array, kind="double"):
            file[name] = array.T
            file[name].attrs["MATLAB_class"] = np.bytes_(kind)
            return file[name].ref

        def letters(*rows):
            return np.array([list(map(ord, row)) for row in rows], "u2")

        save("X", x)
        save("y", np.array([[1.0], [2], [4]]))
        save("row", np.array([[5.0, 6, 7]]))
        save("rate", np.array([[0.1]]))
        save("matrix", letters("mu", "e ", "mu"), "char")
        cells = [save(f"#refs#/{at}", letters(w), "char") for at, w in enumerate(["b", "ab", "b"])]
        save("cells", np.array([cells], h5py.ref_dtype), "cell")
    data = load("t.mat", memory=100)
    np.testing.assert_equal((whole(data), data.y), (x, [1, 2, 4]))
    np.testing.assert_equal(whole(data, x_box=(slice(1, 2),)), x[:, 1:2])
    assert values("t.mat", "row") == [5, 6, 7]
    for name, classes in {"matrix": ("e", "mu"), "cells": ("ab", "b")}.items():
        data = load("t.mat", label=name)
        assert (data.classes, data.y.tolist()) == (classes, [1, 0, 1])
