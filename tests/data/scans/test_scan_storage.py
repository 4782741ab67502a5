"""What is read, what is kept, and what is left behind."""

import gc
import gzip
import os
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tifffile
import zarr
from scan_files import nifti, noise

from lamella.core.errors import FormatError
from lamella.data.scans import ArrayScan, Grid, blank, load_scans, open_scan, store, write_scan
from lamella.data.scans import scan as scans

equal = np.testing.assert_array_equal


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Nothing fits in memory. It counts the open scratch files."""
    (folder := tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    monkeypatch.setattr(store, "_SPACE", store._Space())
    monkeypatch.setattr(store, "passing_allowance", lambda: 0)

    def count():
        assert not list(folder.iterdir())
        return sum(str(folder) in os.path.realpath(fd) for fd in Path("/proc/self/fd").iterdir())

    return count


def test_compressed_files_are_unpacked_once_into_one_file_that_goes_with_them(
    tmp_path, scratch, monkeypatch
):
    for n in range(20):
        nifti(tmp_path / f"i/{n}.nii.gz", noise(5, 6, 7, seed=n))
    cases = load_scans(tmp_path / "i").at(1, memory=1)
    assert scratch() == 0
    wanted = [case.image.read() for case in cases]
    monkeypatch.setattr(gzip, "GzipFile", None)
    equal([case.image[..., 1:3] for case in cases], np.array(wanted)[..., 1:3])
    assert scratch() == 1
    gc.disable()
    try:
        del cases
        assert scratch() == 0
    finally:
        gc.enable()


def test_boxes_of_a_scratch_file_that_take_several_maps(scratch, monkeypatch):
    monkeypatch.setattr(store, "_LARGEST_MAP", 100)
    scan, wanted = blank(Grid.plain((5, 9, 40)), 2, "float32", memory=1), np.zeros((2, 5, 9, 40))
    assert scratch() == 1
    for box in (np.s_[1:4, 2:9, 3:38], np.s_[:, 4:5, 39:], np.s_[2:3, :, :2]):
        wanted[:, *box] = values = noise(*wanted[:, *box].shape)
        scan.write(box, values)
        equal(scan.read(box), values)
    equal(scan.read(), wanted)


def test_a_large_scan_is_cached_only_where_it_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(scans, "_MOST_BYTES_CACHED_AT_ONCE", 0)
    monkeypatch.setattr(scans, "_CACHED_BLOCK", 4**3)
    zarr.create_array(tmp_path / "a.zarr", data=(values := noise(9, 10, 11)), chunks=(5, 5, 5))
    (tmp_path / "a.zarr/c/1/1/1").write_bytes(b"damaged")
    scan = open_scan(tmp_path / "a.zarr").cached()
    equal(scan[0, :5, 2:, 3:], values[:5, 2:, 3:])
    (tmp_path / "a.zarr/c/0/0/0").unlink()
    equal(scan[0, :, :5], values[:, :5])
    with pytest.raises(FormatError, match="a.zarr: it is damaged"):
        scan.read()


@pytest.mark.parametrize("options", [{"tile": (16, 16)}, {"rowsperstrip": 16}])
def test_only_the_needed_strips_or_tiles_of_a_tiff_are_read(tmp_path, options):
    values, path = noise(5, 40, 40), tmp_path / "a.tif"
    tifffile.imwrite(path, values, compression="zlib", **options)
    with tifffile.TiffFile(path) as tiff, path.open("r+b") as stream:
        stream.seek(tiff.pages[2].dataoffsets[0])
        stream.write(b"damaged")
    equal(open_scan(path)[0, :, 16:], values[:, 16:])
    equal(open_scan(path)[0, 3:], values[3:])
    with pytest.raises(FormatError, match="a.tif: it is damaged"):
        open_scan(path).read()


def test_an_empty_shard_is_not_taken_for_zeros(tmp_path):
    group = zarr.create_group(tmp_path / "a.zarr")
    array = group.create_array("raw", shape=(8, 8), dtype="f4", chunks=(2, 2), shards=(4, 4))
    array[:] = noise(8, 8)
    equal(open_scan(tmp_path / "a.zarr")[0], noise(8, 8))
    (tmp_path / "a.zarr/raw/c/1/0").write_bytes(b"")
    with pytest.raises(FormatError, match="raw/c/1/0 is empty"):
        open_scan(tmp_path / "a.zarr")


def test_threads_share_one_computation():
    calls = []
    scan = ArrayScan(noise(1, 50, 60)).mapped(lambda values: calls.append(1) or values).cached()
    with ThreadPoolExecutor(4) as pool:
        equal(list(pool.map(lambda row: scan[0, row], range(50))), noise(50, 60))
    assert calls == [1]


@pytest.mark.parametrize("name", ["a.nii.gz", "a.tif", "a.npy", "a.h5"])
def test_a_scan_goes_through_in_less_memory_than_it_takes(tmp_path, scratch, monkeypatch, name):
    for module in ("scan", "stored", "formats.parts"):
        monkeypatch.setattr(f"lamella.data.scans.{module}.BLOCK_VALUES", 2**14)
    monkeypatch.setattr("lamella.data.scans.formats.parts._CHUNK_EDGES", {3: 16})
    monkeypatch.setattr(store, "_PIECE_BYTES", 2**16)
    monkeypatch.setattr("lamella.data.scans.stored.passing_allowance", lambda: 0)
    ramp = np.broadcast_to(np.arange(128, dtype="float32")[:, None, None], (1, 128, 128, 64))
    write_scan(tmp_path / name, ArrayScan(ramp[..., :2, :2]))  # For the imports.
    tracemalloc.start()
    try:
        write_scan(tmp_path / name, ArrayScan(ramp))
        write_scan(tmp_path / f"b{name}", open_scan(tmp_path / name).mapped(np.negative))
        assert tracemalloc.get_traced_memory()[1] < ramp.nbytes / 3
    finally:
        tracemalloc.stop()
    equal(open_scan(tmp_path / f"b{name}").read(), -ramp)


def test_a_file_that_changes_is_noticed_and_the_working_folder_may(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tifffile.imwrite("a.tif", values := noise(6, 7))
    scan = open_scan("a.tif")
    monkeypatch.chdir("/")
    equal(scan[0], values)
    tifffile.imwrite(tmp_path / "a.tif", noise(6, 6))
    with pytest.raises(FormatError, match="a.tif: it has changed"):
        scan.read()


def test_a_damaged_checksum_is_noticed(tmp_path):
    content = bytearray((path := nifti(tmp_path / "a.nii.gz", noise(30, 30, 30))).read_bytes())
    content[-6] ^= 1
    path.write_bytes(content)
    with pytest.raises(FormatError, match="a.nii.gz: it is damaged"):
        open_scan(path).read()
