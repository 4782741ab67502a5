"""Each format as its own library writes it, and results as that library reads them."""

import gzip

import h5py
import imagecodecs
import nibabel as nib
import numpy as np
import pytest
import tifffile
import zarr
from PIL import Image, ImageOps
from scan_files import affine, blobs, nifti, noise, ome_zarr

from lamella.core.errors import ArgumentError, FormatError, LamellaError, ShapeError
from lamella.data.scans import ArrayScan, load_scans, open_scan, write_scan

equal = np.testing.assert_array_equal
VOLUME = noise(9, 20, 18, dtype="uint16")


def check(scan, wanted, spacing=None):
    equal(scan.read(), wanted)
    equal(scan[..., 3:17, 2:5], wanted[..., 3:17, 2:5])
    assert scan.grid.has_spacing == (spacing is not None)
    np.testing.assert_allclose(scan.grid.spacing, spacing or 1, rtol=1e-6)


def written(path, like, values=None):
    values = blobs(*like.grid.shape)[None] if values is None else values
    write_scan(path, ArrayScan(values), like)
    return values


@pytest.mark.parametrize("name", ["a.nii", "a.nii.gz", "a.hdr", "A.NII.GZ"])
@pytest.mark.parametrize("kind", [nib.Nifti1Image, nib.Nifti2Image])
def test_nifti(tmp_path, name, kind):
    scan = open_scan(nifti(tmp_path / name, VOLUME.T, kind=kind))
    check(scan, VOLUME[None], (2.5, 1.1, 0.8))
    labels = written(tmp_path / "out.nii.gz", scan)
    result = nib.load(tmp_path / "out.nii.gz")
    assert type(result) is kind
    equal(result.dataobj, labels[0].T)


def test_a_nifti_result_has_the_header_but_not_the_scaling(tmp_path):
    header = nib.Nifti1Header(endianness=">")
    header.set_data_dtype("int16")
    header.extensions.append(nib.nifti1.Nifti1Extension("comment", b"a note"))
    image = nib.Nifti1Image(noise(6, 7, 8, 2) - 1000, None, header)
    image.set_qform(affine((-0.8, 1.1, 2.5), 0.3), 1)
    image.set_sform(affine((-0.8, 1.1, 2.5), 0.2), 4)
    image.header.set_xyzt_units("micron", "sec")
    image.header["descrip"], image.header["cal_max"] = b"a head", 900
    nib.save(image, tmp_path / "a.nii")
    scan, given = open_scan(tmp_path / "a.nii"), nib.load(tmp_path / "a.nii")
    assert given.dataobj.slope != 1
    np.testing.assert_allclose(scan.read(), given.get_fdata().T, rtol=1e-7)
    np.testing.assert_allclose(scan.grid.affine[::-1, [2, 1, 0, 3]], given.affine[:3] / 1000)
    for values in (blobs(1, 8, 7, 6).astype("int64"), noise(3, 8, 7, 6)):
        written(tmp_path / "b.nii", scan, values)
        result = nib.load(tmp_path / "b.nii")
        equal(result.dataobj, values.T.squeeze())
        assert result.get_data_dtype().name in ("uint8", "float32")
        for field in ("descrip", "xyzt_units", "qform_code", "sform_code", "srow_x", "quatern_b"):
            equal(result.header[field], given.header[field])
        equal(result.get_qform(), given.get_qform())
        assert result.header["cal_max"] == 0 and result.header.extensions == given.header.extensions


def test_nifti_with_a_qform_alone_or_with_neither_form(tmp_path):
    image = nib.Nifti1Image(VOLUME.T, None)
    image.header.set_zooms((2, 3, 4))
    nib.save(image, tmp_path / "neither.nii")
    check(open_scan(tmp_path / "neither.nii").at(), VOLUME[None], (4, 3, 2))
    image.set_qform(np.diag([2, 3, -4, 1]), 1)
    nib.save(image, tmp_path / "qform.nii")
    check(open_scan(tmp_path / "qform.nii").at(), VOLUME[None, ::-1], (4, 3, 2))


@pytest.mark.parametrize("shape", [(18, 20), (18, 20, 1), (18, 1, 20), (18, 20, 1, 1, 2)])
def test_a_nifti_file_of_one_slice_is_an_image(tmp_path, shape):
    scan = open_scan(nifti(tmp_path / "a.nii", values := noise(*shape)))
    check(scan, values.T.reshape(-1, 20, 18), (2.5 if shape[1] == 1 else 1.1, 0.8))
    labels = written(tmp_path / "b.nii", scan)
    equal(nib.load(tmp_path / "b.nii").dataobj, labels.T.reshape(shape[:3]))


def test_labels_that_were_scaled_to_fit_their_type_are_whole_again(tmp_path):
    labels = blobs(6, 6, 6)
    nib.save(nib.Nifti1Image(labels.astype(float), np.eye(4), dtype="uint8"), tmp_path / "a.nii")
    assert not np.isin(nib.load(tmp_path / "a.nii").get_fdata(), (0, 3, 7)).all()
    equal(open_scan(tmp_path / "a.nii", labels=True)[0], labels.T)


IMAGEJ = {
    "imagej": True,
    "resolution": (4, 2),
    "metadata": {"axes": "ZYX", "spacing": 3, "unit": "um"},
}
SIZES = {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm", "PhysicalSizeY": 0.5, "PhysicalSizeZ": 3}
SIZES |= {"PhysicalSizeYUnit": "µm"}
OME = {"ome": True, "metadata": {"axes": "ZYX"} | SIZES}


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"metadata": None, "byteorder": ">", "resolution": (300, 300)},
        {"compression": "lzw", "predictor": True, "rowsperstrip": 7},
        {"compression": "zstd", "tile": (16, 16), "bigtiff": True},
        {"tile": (16, 16, 16), "volumetric": True},
        {"imagej": True},
        {"ome": True},
        IMAGEJ,
        IMAGEJ | {"compression": "zlib"},
        OME,
    ],
)
def test_tiff_stacks(tmp_path, options):
    tifffile.imwrite(tmp_path / "a.tif", VOLUME, **options)
    spacing = (0.003, 0.0005, 0.00025) if options.get("metadata") else None
    check(scan := open_scan(tmp_path / "a.tif"), VOLUME[None], spacing)
    labels = written(tmp_path / "b.tif", scan)
    equal(tifffile.imread(tmp_path / "b.tif"), labels[0])
    check(open_scan(tmp_path / "b.tif"), labels, spacing)
    with (
        tifffile.TiffFile(tmp_path / "a.tif") as given,
        tifffile.TiffFile(tmp_path / "b.tif") as made,
    ):
        assert (made.is_imagej, made.is_ome) == (given.is_imagej, given.is_ome)
        assert made.pages[0].resolution == given.pages[0].resolution
    values = written(tmp_path / "b.tif", scan, noise(3, *VOLUME.shape))
    equal(tifffile.imread(tmp_path / "b.tif"), values.swapaxes(0, 1))
    check(open_scan(tmp_path / "b.tif"), values, spacing)


def test_imagejs_unit_may_be_latin_1(tmp_path):
    tifffile.imwrite(path := tmp_path / "a.tif", VOLUME, **IMAGEJ)
    path.write_bytes(path.read_bytes().replace(b"unit=um", "unit=µm".encode("latin-1")))
    labels = written(tmp_path / "b.tif", open_scan(path))
    check(open_scan(tmp_path / "b.tif"), labels, (0.003, 0.0005, 0.00025))


def test_tiff_with_channels_or_colours(tmp_path):
    path, values = tmp_path / "a.tif", noise(3, 9, 20, 18, dtype="uint8")
    tifffile.imwrite(path, values.swapaxes(0, 1), imagej=True, metadata={"axes": "ZCYX"})
    check(open_scan(path), values)
    tifffile.imwrite(path, np.moveaxis(values, 0, -1), photometric="rgb", compression="zlib")
    check(open_scan(path), values)
    tifffile.imwrite(path, np.moveaxis(values[:2], 0, -1), compression="zlib")
    check(open_scan(path), values[:2])
    Image.fromarray(np.moveaxis(values[:, 0], 0, -1)).convert("RGBA").save(
        path, compression="tiff_lzw"
    )
    check(open_scan(path), values[:, 0])
    tifffile.imwrite(path, values[0, :4], photometric="rgb", planarconfig="separate")
    check(open_scan(path), values[0, :4])


@pytest.mark.parametrize("shape", [(20, 18, 1), (1, 9, 1, 20, 18), (3, 9, 20, 18), (9, 3, 20, 18)])
def test_a_compressed_tiff_is_read_as_the_same_one_without_compression(tmp_path, shape):
    for name, compression in (("a.tif", None), ("b.tif", "zlib")):
        options = {"compression": compression, "photometric": "minisblack"}
        tifffile.imwrite(tmp_path / name, noise(*shape), **options)
    equal(open_scan(tmp_path / "b.tif")[..., 1:3, 2:], open_scan(tmp_path / "a.tif")[..., 1:3, 2:])


def test_a_tiff_pyramid_with_jpeg_tiles(tmp_path):
    values = noise(40, 50, 3, dtype="uint8")
    with tifffile.TiffWriter(tmp_path / "a.tif") as writer:
        writer.write(values, compression="jpeg", tile=(16, 16), metadata=None)
        writer.write(values[::2, ::2], subfiletype=1, metadata=None)
    check(open_scan(tmp_path / "a.tif"), np.moveaxis(tifffile.imread(tmp_path / "a.tif"), -1, 0))


def test_a_tiff_that_was_written_page_by_page_is_a_stack(tmp_path):
    for plane in VOLUME:
        tifffile.imwrite(tmp_path / "a.tif", plane, append=True)
    check(open_scan(tmp_path / "a.tif"), VOLUME[None])
    tifffile.imwrite(tmp_path / "a.tif", VOLUME[0, :5], append=True)
    with pytest.raises(ArgumentError, match="10 separate images.*a.tif:0"):
        open_scan(tmp_path / "a.tif")
    check(open_scan(f"{tmp_path}/a.tif:2"), VOLUME[None, 2])


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_with_its_scales_and_labels(tmp_path, version):
    path, values, labels = tmp_path / "a.ome.zarr", noise(1, 2, 3, 20, 18), blobs(3, 20, 18)
    ome_zarr(path, values, "tczyx", [1, 1, 3, 0.5, 0.25], version)
    ome_zarr(path / "labels/cells", labels, "zyx", [3, 0.5, 0.25], version, label=True)
    spacing = (0.003, 0.0005, 0.00025)
    for label in (path, "cells", f"{path}:labels", f"{path}:labels/cells", path / "labels/cells"):
        (case,) = load_scans(path, label)
        check(case.image, values[0], spacing)
        check(case.label, labels[None], spacing)
    check(open_scan(f"{path}:s1"), values[0, ..., ::2, ::2], (0.003, 0.001, 0.0005))
    for like, result in ((case.image, labels[None]), (open_scan(path / "labels/cells"), values[0])):
        written(out := tmp_path / "b.ome.zarr", like, result)
        group = zarr.open_group(out, mode="r")
        equal(group["0"][:].squeeze(), result.squeeze())
        ome = group.attrs["ome"] if version == "0.5" else group.attrs
        assert ("image-label" in ome) == (len(result) == 1)
        (level,) = ome["multiscales"][0]["datasets"]
        assert level["coordinateTransformations"][1]["translation"][-1] == 5
        check(open_scan(out), result, spacing)
    assert sorted(entry.name for entry in tmp_path.iterdir()) == ["a.ome.zarr", "b.ome.zarr"]


@pytest.mark.parametrize("version", [2, 3])
def test_plain_zarr(tmp_path, version):
    options = {"zarr_format": version, "attributes": {"voxel_size": [4, 2, 1]}, "chunks": (4, 8, 8)}
    zarr.create_array(tmp_path / "a.zarr", data=VOLUME, **options)
    check(scan := open_scan(tmp_path / "a.zarr"), VOLUME[None], (4, 2, 1))
    labels = written(tmp_path / "b.zarr", scan)
    result = zarr.open_array(tmp_path / "b.zarr", mode="r")
    equal(result[:], labels[0])
    assert result.metadata.zarr_format == version and result.attrs["voxel_size"] == [4, 2, 1]


@pytest.mark.parametrize("options", [{}, {"compression": "gzip", "chunks": (2, 8, 8)}])
def test_hdf5(tmp_path, options):
    path, labels = tmp_path / "a.h5", blobs(*VOLUME.shape)
    with h5py.File(path, "w", userblock_size=512) as file:
        file.create_dataset("volumes/raw", data=VOLUME, dtype=">u2", **options)
        file["volumes/raw"].attrs["element_size_um"] = [3, 0.5, 0.25]
        file["volumes/label"], file["age"] = labels > 0, 50
    (case,) = load_scans(path, path)
    check(case.image, VOLUME[None], (0.003, 0.0005, 0.00025))
    equal(case.label[0], labels > 0)
    written(tmp_path / "b.h5", case.image)
    with h5py.File(tmp_path / "b.h5") as file:
        equal(file["labels"], labels)
        equal(file["labels"].attrs["element_size_um"], [3, 0.5, 0.25])
    with pytest.raises(ArgumentError, match="no array 'seg'.*volumes/label, volumes/raw"):
        load_scans(path, "seg")


@pytest.mark.parametrize(
    ("shape", "channel_axis"),
    [
        ((20, 18), None),
        ((9, 20, 18), None),
        ((3, 20, 18), 0),
        ((20, 18, 3), 2),
        ((5, 20, 18, 2), 3),
    ],
)
@pytest.mark.parametrize("order", "CF")
def test_numpy(tmp_path, shape, channel_axis, order):
    values = noise(*shape).copy(order)
    wanted = values[None] if channel_axis is None else np.moveaxis(values, channel_axis, 0)
    np.save(tmp_path / "a.npy", values)
    np.savez_compressed(tmp_path / "a.npz", image=values, mask=values > 0, number=3)
    check(open_scan(tmp_path / "a.npz"), wanted)
    check(scan := open_scan(tmp_path / "a.npy"), wanted)
    equal(written(tmp_path / "b.npy", scan)[0], np.load(tmp_path / "b.npy"))
    written(tmp_path / "b.npy", scan, wanted)
    equal(np.load(tmp_path / "b.npy"), values)


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
def test_pictures_are_upright(tmp_path, name, orientation):
    (exif := Image.Exif())[274] = orientation
    Image.fromarray(noise(20, 18, 3, dtype="uint8")).save(tmp_path / name, exif=exif)
    with Image.open(tmp_path / name) as image:
        wanted = np.moveaxis(np.asarray(ImageOps.exif_transpose(image)), -1, 0)
    check(scan := open_scan(tmp_path / name), wanted)
    labels = written(tmp_path / "b.png", scan)
    with Image.open(tmp_path / "b.png") as image:
        equal(ImageOps.exif_transpose(image), labels[0])


@pytest.mark.parametrize("mode", ["1", "L", "LA", "P", "RGB", "RGBA"])
@pytest.mark.parametrize("name", ["a.png", "a.bmp", "a.gif"])
def test_modes_of_pictures(tmp_path, name, mode):
    image = Image.fromarray(noise(20, 18, 3, dtype="uint8")).convert(mode)
    if (name, mode) != ("a.bmp", "LA"):
        image.save(tmp_path / name)
        with Image.open(tmp_path / name) as image:
            wanted = np.moveaxis(np.asarray(image.convert("RGB")), -1, 0)
        check(open_scan(tmp_path / name), wanted[: 1 if mode in ("1", "L", "LA") else 3])


@pytest.mark.parametrize("layers", [1, 2, 3, 4])
def test_png_keeps_16_bits(tmp_path, layers):
    values = noise(20, 18, layers, dtype="uint16") * 301
    (tmp_path / "a.png").write_bytes(imagecodecs.png_encode(values))
    check(open_scan(tmp_path / "a.png"), np.moveaxis(values, -1, 0)[: 1 if layers < 3 else 3])


def test_label_maps_with_a_palette_or_in_colour(tmp_path):
    labels, colours = blobs(20, 18, labels=(0, 1, 2)), np.uint8([[0, 0, 0], [0, 0, 128], [128] * 3])
    (image := Image.fromarray(labels)).putpalette(colours.tobytes())
    image.save(tmp_path / "palette.png")
    equal(open_scan(tmp_path / "palette.png", labels=True)[0], labels)
    image.convert("RGB").save(tmp_path / "colours.png")
    scan = open_scan(tmp_path / "colours.png", labels=True)
    equal(scan[0], np.array([0, 2**24 + 128, 128])[labels])
    write_scan(tmp_path / "back.png", scan)
    write_scan(tmp_path / "back.tif", scan)
    for name in ("back.png", "back.tif"):
        with Image.open(tmp_path / name) as back:
            equal(back, colours[labels])
    image.remap_palette([2, 0, 1]).save(tmp_path / "renumbered.png")
    both = open_scan([tmp_path / "palette.png", tmp_path / "renumbered.png"], labels=True)
    equal(both.read(), [scan[0], scan[0]])


def test_a_short_palette_of_greys_is_read_as_the_others_are(tmp_path):
    colours, maps = [0, 0, 0, 9, 9, 9, 200, 0, 0], [blobs(6, 6, labels=range(n)) for n in (2, 3)]
    for n, labels in enumerate(maps):
        (image := Image.fromarray(labels)).putpalette(colours[: 6 + 3 * n])
        image.save(tmp_path / f"{n}.png")
    equal(open_scan([tmp_path / "0.png", tmp_path / "1.png"], labels=True).read(), maps)
    equal(open_scan(tmp_path / "0.png", labels=True)[0], 9 * maps[0])


def test_what_is_transparent_in_a_label_map_is_background(tmp_path):
    mask, path = blobs(9, 9, labels=(0, 255)), tmp_path / "a.png"
    Image.fromarray(np.dstack([mask | 255, mask])).save(path)
    equal(open_scan(path, labels=True)[0], mask)
    Image.fromarray(np.dstack([mask * 0] * 3 + [mask])).save(path)
    with pytest.raises(FormatError, match="black on transparent"):
        open_scan(path, labels=True).read()


def test_a_label_map_in_jpeg_can_only_be_black_and_white(tmp_path):
    labels = blobs(10, 10, labels=(0, 1, 2)).repeat(3, 0).repeat(3, 1)
    Image.fromarray((labels > 0) * np.uint8(255)).save(path := tmp_path / "a.jpg")
    equal(open_scan(path, labels=True)[0], (labels > 0) * 255)
    for step in (1, 127):
        Image.fromarray(labels * np.uint8(step)).save(path)
        with pytest.raises(FormatError, match="a.jpg: JPEG changes values"):
            open_scan(path, labels=True).read()


NAMES = [
    "a.nii",
    "a.nii.gz",
    "a.tif",
    "a.ome.tif",
    "a.h5",
    "a.npy",
    "a.png",
    "a.zarr",
    "a.ome.zarr",
]


@pytest.mark.parametrize("name", NAMES)
def test_any_format_takes_the_spacing_of_another(tmp_path, name):
    values = VOLUME[:1] if name == "a.png" else VOLUME
    scan = open_scan(nifti(tmp_path / "given.nii", values.T, xyzt_units=2)).at().mapped(np.negative)
    write_scan(tmp_path / name, scan)
    spacing = None if name in ("a.npy", "a.png") else (2.5, 1.1, 0.8)
    check(open_scan(tmp_path / name), scan.read(), spacing)


@pytest.mark.parametrize("name", NAMES)
def test_a_write_replaces_only_results_and_only_when_it_is_complete(tmp_path, name):
    path, scan = tmp_path / name, ArrayScan(VOLUME[:1])
    write_scan(path, scan.mapped(np.negative))
    write_scan(path, scan)
    with pytest.raises(ZeroDivisionError):
        write_scan(path, scan.mapped(lambda _: 1 / 0))
    equal(open_scan(path).read(), VOLUME[:1])
    assert list(tmp_path.iterdir()) == [path]
    with pytest.raises(ArgumentError, match="would destroy"):
        write_scan(path, scan, open_scan(path), overwrite=True)


def test_files_that_others_wrote_are_kept(tmp_path):
    plane = VOLUME[0]
    nifti(tmp_path / "a.nii.gz", plane)
    tifffile.imwrite(tmp_path / "a.tif", plane)
    np.save(tmp_path / "a.npy", plane)
    Image.fromarray(plane).save(tmp_path / "a.png")
    zarr.create_array(tmp_path / "a.zarr", data=plane)
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["labels"] = plane
    for path in list(tmp_path.iterdir()):
        with pytest.raises(ArgumentError, match="that Lamella did not write"):
            write_scan(path, ArrayScan(VOLUME[1:2]))
        write_scan(path, ArrayScan(VOLUME[1:2]), overwrite=True)
        equal(open_scan(path).read(), VOLUME[1:2])


def test_what_cannot_be_written_is_refused(tmp_path):
    like = open_scan(nifti(tmp_path / "a.nii", VOLUME.T, affine((-1, 1, 1))))
    with pytest.raises(ShapeError, match="not on the grid of"):
        write_scan(tmp_path / "b.nii", like.at(), like)
    for name, message in (
        ("b.jpg", "must end in"),
        ("b.png", "one flat map"),
        ("b", "must end in"),
    ):
        with pytest.raises(ArgumentError, match=message):
            write_scan(tmp_path / name, like)


@pytest.mark.parametrize("name", NAMES[:-2])
def test_a_truncated_file_is_named(tmp_path, name):
    write_scan(path := tmp_path / name, ArrayScan(VOLUME[:1] if name == "a.png" else VOLUME[None]))
    content = path.read_bytes()
    for size in (0, 5, 100, len(content) // 2, len(content) * 7 // 8):
        path.write_bytes(content[:size])
        with pytest.raises(LamellaError, match=f"cannot read .*{name}"):
            open_scan(path).read()


def test_the_content_tells_the_format(tmp_path):
    path = nifti(tmp_path / "a.nii", VOLUME.T)
    path.write_bytes(gzip.compress(path.read_bytes()))
    equal(open_scan(path)[0], VOLUME)
    path.write_bytes(bytes(128) + b"DICM" + bytes(400))
    with pytest.raises(FormatError, match="DICOM; convert"):
        open_scan(path)
    np.save(tmp_path / "b.npy", np.ones((3, 3), complex))
    with pytest.raises(FormatError, match="real numbers"):
        open_scan(tmp_path / "b.npy")
