"""Folders of scans: which files go together, their grids, and splits."""

import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
import tifffile
from PIL import Image
from scan_files import affine, blobs, nifti, noise

from lamella.core.errors import ArgumentError, FileError, FormatError, ShapeError
from lamella.data.scans import Scans, are_scans, load_scans, write_scan

NUMBERS = (1, 2, 10)


@pytest.fixture(autouse=True)
def _in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def save(name, values):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    if name.endswith(".npy"):
        np.save(name, values)
    elif name.endswith(".tif"):
        tifffile.imwrite(name, values, photometric="minisblack")
    elif ".nii" in name:
        nifti(Path(name), values.T)
    else:
        Image.fromarray(values).save(name)


def cases(*templates, numbers=NUMBERS):
    """Each file holds 10 times its case's number, plus its place among the templates."""
    for number in numbers:
        for place, template in enumerate(templates):
            save(template.format(number), np.full((5, 6), 10 * number + place, "uint8"))


@pytest.mark.parametrize(
    ("templates", "images", "labels", "first_output"),
    [
        ("i/c{}.nii.gz l/c{}.nii", "i", "l", "c1.nii.gz"),
        ("i/c{}.jpg l/c{}.png", "i/*.jpg", "l/", "c1.png"),
        ("i/c{}.tif l/c{}_seg.png", "i", "l", "c1.tif"),
        ("i/img{:03}.npy l/Mask-{}.npy", "i", "l", "img001.npy"),
        ("i/{}_training.tif l/{}_manual1.gif", "i", "l", "1_training.tif"),
        ("i/ct_{}.npy l/lesion_{}.npy", "i", "l", "ct_1.npy"),
        ("d/volume-{}.nii d/segmentation-{}.nii", "d/vol*", "d/seg*", "volume-1.nii"),
        ("d/c{}.png d/c{}_mask.png", "d/*.png", "d/*_mask.png", "c1.png"),
        ("d/c{}.png d/c{}_mask.png", "d", "d", "c1.png"),
        ("d/images/c{}.npy d/labels/c{}.npy", "d", "d/labels", "c1.npy"),
        ("i/c_{:04}.npy l/c_{:04}.npy", "i", "l", "c_0001.npy"),
        ("i/c_{}_0000.nii l/c_{}.nii", "i", "l", "c_1_0000.nii"),
        ("i/c_{}_0000.nii i/c_{}_0001.nii l/c_{}.nii", "i", "l", "c_1.nii"),
        ("d/c{}/ct.npy d/c{}/liver.npy", "d/*/ct.npy", "d/*/liver.npy", "c1/ct.npy"),
        ("d/c{}/t1.npy d/c{}/t2.npy d/c{}/seg.npy", "d", "d/*/seg.npy", "c1.npy"),
        ("d/B{0}/B{0}_flair.nii d/B{0}/B{0}_t1ce.nii d/B{0}/B{0}_seg.nii", "d", "d", "B1.nii"),
        ("i/t1/c{}.npy i/t2/c{}.npy l/c{}.npy", "i", "l", "c1.npy"),
        ("i/s-{0}/anat/s-{0}_T1w.nii l/s-{0}/anat/s-{0}_label-SC.nii", "i", "l", "s-1_T1w.nii"),
        ("i[2]/é:{}.npy l/é:{}.npy", "i[2]", "l", "é:1.npy"),
    ],
)
def test_files_are_paired_as_people_name_them(templates, images, labels, first_output):
    templates = templates.split()
    cases(*templates)
    for path in [path for path in Path().rglob("*") if path.is_file()]:
        for name in (f"._{path.name}", ".DS_Store", "notes.json"):
            path.with_name(name).write_bytes(b"\0\5\26\7")
    scans = load_scans(images, labels)
    found = [[*case.image[:, 0, 0], *case.label[:, 0, 0]] for case in scans]
    assert found == [[10 * number + n for n in range(len(templates))] for number in NUMBERS]
    assert scans[0].output_name == first_output


@pytest.mark.parametrize(
    ("image", "label", "message"),
    [
        ("i/c{}.npy", "l/c{}_seg.npy", "for i/c10.npy; there is no image for l/c3_seg.npy"),
        (
            "i/c_{}_0000.npy",
            "l/c_{}.npy",
            "no label map for i/c_10_0000.npy; there is no image for",
        ),
    ],
)
def test_a_missing_partner_is_named(image, label, message):
    cases(image)
    cases(label, numbers=(1, 2, 3))
    with pytest.raises(ArgumentError, match=message):
        load_scans("i", "l")


@pytest.mark.parametrize(
    ("image", "label"),
    [
        ("train_{}", "test_mask_{}"),
        ("site1_{}", "site2_{}"),
        ("1_{}", "2_{}"),
        ("c{}_day1", "c{}_day2_seg"),
    ],
)
def test_another_series_is_not_taken_for_the_labels(image, label):
    cases(f"i/{image}.npy", f"l/{label}.npy")
    with pytest.raises(ArgumentError, match="paired by name"):
        load_scans("i", "l")


def test_only_files_that_are_named_one_by_one_are_paired_whatever_their_names():
    cases("i/c{}.npy", "l/d2.npy", numbers=[1])
    assert len(load_scans("i/c1.npy", "l/d2.npy")) == 1
    with pytest.raises(ArgumentError, match="paired by name"):
        load_scans("i", "l")


def test_mistakes_with_folders():
    cases("i/c_{}_0000.npy", "i/c_{}_0001.npy", "l/c_{}.npy")
    with pytest.raises(ArgumentError, match="both the image and its label map"):
        load_scans("l", "l")
    with pytest.raises(FileError, match="cannot read labels: No such"):
        load_scans("i", "labels")
    Path("i/c_2_0001.npy").unlink()
    with pytest.raises(ArgumentError, match="same channels, but c_2 has i/c_2_0000.npy, and c_1"):
        load_scans("i", "l")
    cases("l/c_{}.png")
    with pytest.raises(ArgumentError, match="l/c_1.npy and l/c_1.png have the same name"):
        load_scans("l")
    Path("l/c_4.nrrd").touch()
    with pytest.raises(FormatError, match="c_4.nrrd: it is NRRD"):
        load_scans("l")
    Path("empty").mkdir()
    with pytest.raises(FileError, match="empty holds no NIfTI"):
        load_scans("empty")


def test_without_labels_the_channels_are_nnunets_or_as_many_as_expected():
    cases("a/c_{}_0000.npy", "a/c_{}_0001.npy", "b/c{}_t1.npy", "b/c{}_t2.npy")
    cases("c/case_{:04}.npy", numbers=range(3))
    assert [len(load_scans(folder)) for folder in "abc"] == [3, 6, 3]
    assert len(load_scans("a", channels=1)) == 6
    assert load_scans("a/c_1_*", channels=2)[0].output_name == "c_1.npy"
    assert load_scans("b", channels=2).channel_names == ["t1", "t2"]
    with pytest.raises(ShapeError, match="3 channels are expected, but b/c1_t1.npy has 1"):
        load_scans("b", channels=3)


def test_grey_pictures_are_not_taken_for_channels_or_a_lone_channel_for_a_picture():
    cases("a/cats/{}.png", "b/c{}_0000.png", "c/c{}_0000.png", "c/c{}_0001.png", "c/c{}_0002.png")
    assert [len(load_scans(folder, channels=3)) for folder in "ac"] == [3, 3]
    with pytest.raises(ShapeError, match="b/c1_0000.png comes alone"):
        load_scans("b", channels=3)


def test_a_spacing_in_another_unit_is_refused():
    several()
    nifti(Path("d/i/0.nii.gz"), noise(6, 7, 8), xyzt_units=1)
    with pytest.raises(ArgumentError, match="0.nii.gz has .* 800 mm, which is too far"):
        load_scans("d/i").common_spacing()
    with pytest.raises(ArgumentError, match="too far"):
        load_scans("d/l").at(0.001)
    nifti(Path("a.nii"), blobs(30, 30, 30))
    with pytest.raises(ArgumentError, match="too far"):
        load_scans("a.nii").at(0.02)


@pytest.mark.parametrize(("image", "name"), [("v{}/{{}}.png", "v2"), ("v{}_z{{:03}}.tif", "v2_z")])
def test_numbered_pictures_are_slices_where_volumes_are_expected(image, name):
    volumes = {n: noise(10 + n, 5, 6, dtype="uint8", seed=n) for n in (1, 2)}
    for n, volume in volumes.items():
        for z, plane in enumerate(volume):
            save(f"i/{image.format(n).format(z)}", plane)
            save(f"l/{image.format(n).format(z)}", plane // 100)
    _, case = load_scans("i", "l", dims=3)
    np.testing.assert_array_equal(case.image[0], volumes[2])
    assert case.output_name == load_scans("i", dims=3, channels=1)[1].output_name == f"{name}.tif"
    write_scan(case.output_name, case.label, case.image)
    np.testing.assert_array_equal(tifffile.imread(case.output_name), volumes[2] // 100)
    (alone,) = load_scans(f"i/{image.format(2).partition('{')[0]}*", dims=3)
    assert alone.name in ("v2", "i_v2_z")
    Path("i", image.format(1).format(4)).unlink()
    with pytest.raises(ArgumentError, match="missing between .*3.* and .*5"):
        load_scans("i", dims=3)


def test_the_other_files_tell_a_thin_volume_from_channels():
    for name, depth in (("a", 3), ("b", 12)):
        save(f"i/{name}.npy", noise(depth, 8, 9))
        save(f"l/{name}.npy", blobs(depth, 8, 9))
        save(f"spectra/{name}.npy", noise(8, 9, 30))
        save(f"flat/{name}.npy", blobs(8, 9))
    assert load_scans("i", "l")[0].image.shape == (1, 3, 8, 9)
    assert load_scans("spectra", "flat")[0].image.shape == (30, 8, 9)


def test_grey_pictures_among_coloured_ones_get_three_channels():
    save("i/a.png", grey := noise(5, 6, dtype="uint8"))
    save("i/b.png", noise(5, 6, 3, dtype="uint8"))
    np.testing.assert_array_equal(load_scans("i")[0].image, [grey] * 3)
    wanted = Image.fromarray(noise(5, 6, 3, dtype="uint8")).convert("L")
    np.testing.assert_array_equal(load_scans("i", channels=1)[1].image[0], wanted)
    save("i/c.png", grey.astype("uint16") * 257)
    with pytest.raises(FormatError, match="has 8 bits .* i/c.png has 16"):
        load_scans("i")


@pytest.mark.parametrize(
    ("shape", "matrix", "reason"),
    [
        ((6, 7, 9), affine(), "the sizes differ"),
        ((6, 7, 8), affine((0.8, 1.1, 2.6)), "the spacings differ"),
        ((6, 7, 8), affine(origin=(-40.2, 12, 7.5)), "origins are 0.2 mm apart"),
        ((6, 7, 8), affine((-0.8, 1.1, 2.5)), "origins are 4 mm apart"),
        ((6, 7, 8), affine(angle=0.05), "point in other directions"),
        ((6, 7, 8), np.eye(4), "without the image's affine"),
    ],
)
def test_another_grid_is_an_error(shape, matrix, reason):
    nifti(Path("i/a.nii"), noise(6, 7, 8))
    nifti(Path("l/a.nii"), blobs(*shape), matrix)
    with pytest.raises(ShapeError, match=f"l/a.nii .* not on the grid of i/a.nii .*{reason}"):
        load_scans("i", "l")


def test_geotiff_is_compared_by_its_place_and_a_result_keeps_that():
    for name, east in (("a.tif", 500.0), ("b.tif", 500.0), ("c.tif", 530.0)):
        tags = [(33550, "d", 3, (10, 10, 0)), (33922, "d", 6, (0, 0, 0, east, 900, 0))]
        tifffile.imwrite(name, blobs(5, 6), extratags=tags)
    (case,) = load_scans("a.tif", "b.tif")
    with pytest.raises(ShapeError, match="origins are 3 voxels apart"):
        load_scans("a.tif", "c.tif")
    write_scan("d.tif", case.label, case.image)
    with tifffile.TiffFile("d.tif") as tiff:
        assert tiff.pages[0].tags.valueof(33922) == (0, 0, 0, 500, 900, 0)


def test_a_label_map_may_be_stored_in_another_order_or_without_geometry():
    labels = blobs(6, 7, 8)
    nifti(Path("a.nii"), noise(6, 7, 8), affine(angle=0.3), xyzt_units=3)
    turned = nib.Nifti1Image(labels, affine(angle=0.3)).as_reoriented([[2, -1], [0, 1], [1, -1]])
    nib.save(turned, "turned.nii")
    save("xyz.npy", labels)
    save("zyx.npy", labels.T)
    save("stack.tif", labels.T)
    for name in ("turned.nii", "xyz.npy", "zyx.npy", "stack.tif"):
        (case,) = load_scans("a.nii", name)
        assert case.label.grid == case.image.grid
        np.testing.assert_array_equal(case.label[0], labels.T)
    nifti(Path("cube.nii"), noise(6, 6, 6))
    save("cube.npy", blobs(6, 6, 6))
    with pytest.raises(ShapeError, match="axes in either order"):
        load_scans("cube.nii", "cube.npy")


def several(folder="d", suffix=".nii.gz", scale=1):
    for n in range(5):
        matrix = affine((1 + n / 4, 1, 2 * scale))
        nifti(Path(f"{folder}/i/{n}{suffix}"), noise(6 + n, 7, 8, seed=n), matrix)
        nifti(Path(f"{folder}/l/{n}{suffix}"), blobs(6 + n, 7, 8, seed=n).astype("float32"), matrix)
    return load_scans(f"{folder}/i", f"{folder}/l")


def test_a_common_spacing_keeps_the_labels():
    scans = several()
    assert scans.common_spacing() == (2, 1, 1.5)
    assert list(scans.label_counts()) == [0, 3, 7]
    assert sum(scans.label_counts().values()) == 40 * 7 * 8
    common = scans.at(scans.common_spacing())
    assert [case.label.shape[-1] for case in common] == [4, 6, 8, 11, 13]
    assert list(common.label_counts()) == [0, 3, 7]
    assert scans.at(1, numbers=True).label_counts() is None


def test_splits_go_by_file_and_copies_are_noticed():
    scans = several()
    training, held_out = scans.split(0.99, seed=0)
    assert (len(training), len(held_out)) == (4, 1)
    assert training.shared_cases(held_out) is None
    assert sorted(c.name for _, part in scans.folds(2, seed=0) for c in part) == list("01234")
    shutil.copy("d/i/3.nii.gz", "copy.nii.gz")
    assert scans.shared_cases(load_scans("copy.nii.gz")) == "d/i/3.nii.gz"
    with pytest.raises(ArgumentError, match="goes by file"):
        held_out.split()


def test_the_fingerprint_follows_values_and_spacing_but_not_storage():
    wanted = several().fingerprint()
    assert several("e", ".nii").fingerprint() == wanted
    assert several("f", scale=2).fingerprint() != wanted
    labels = blobs(6, 7, 8).astype("float32")
    labels[3, 3, 3] += 1
    nifti(Path("d/l/0.nii.gz"), labels, affine((1, 1, 2)))
    assert load_scans("d/i", "d/l").fingerprint() != wanted


def test_scans_of_arrays():
    scans = Scans.of_arrays([noise(2, 4, 6)], [blobs(4, 6)], [(2, 1)]).at(1)
    assert (scans[0].image.shape, scans[0].label.shape) == ((2, 8, 6), (1, 8, 6))
    with pytest.raises(ShapeError, match="label map 0"):
        Scans.of_arrays([noise(2, 4, 6)], [blobs(4, 5)])


def test_arrays_that_can_be_joined_as_rows_are_no_scans():
    cases("i/{}.npy", "p/{}.png")
    Path("a.csv").write_text("a\n1\n")
    assert are_scans("p") and are_scans("p/*.png") and are_scans(["p/1.png"]) and are_scans("i")
    assert not any(
        map(are_scans, ("i/*.npy", "i/1.npy", "a.csv", "absent", np.ones(3), {"a": "p"}))
    )
    save("i/3.npy", noise(5, 7))
    assert are_scans("i/*.npy")


def test_tables_stay_tables_beside_folders_of_plots():
    cases("d/plots/{}.png", "labels/{}.png")
    Path("d/README.txt").touch()
    assert are_scans("d/*")
    Path("d/events.csv").write_text("a\n1\n")
    np.savez("events.npz", x=noise(4, 3), labels=np.arange(4))
    assert not are_scans("d/*") and not are_scans("events.npz", "labels")
