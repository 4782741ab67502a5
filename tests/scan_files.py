"""Small scans, written by the formats' own libraries."""

import nibabel as nib
import numpy as np
import zarr


def noise(*shape, dtype="float32", seed=0):
    return (np.random.default_rng(seed).random(shape) * 200).astype(dtype)


def blobs(*shape, labels=(0, 3, 7), seed=0):
    """A label map of blocks."""
    coarse = np.random.default_rng(seed).choice(labels, [-(-n // 3) for n in shape])
    return coarse[np.ix_(*(np.arange(n) // 3 for n in shape))].astype("uint8")


def affine(spacing=(0.8, 1.1, 2.5), angle=0.0, origin=(-40, 12, 7.5)):
    """For nibabel: along x, y and z, and turned about an oblique axis."""
    turn = nib.quaternions.angle_axis2mat(angle, [1, 2, 3])
    return nib.affines.from_matvec(turn * spacing, origin)


def nifti(path, values, matrix=None, kind=nib.Nifti1Image, **fields):
    """`values` are (x, y, z, ...)."""
    image = kind(values, affine() if matrix is None else matrix, dtype=values.dtype)
    for name, value in fields.items():
        image.header[name] = value
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(image, path)
    return path


def ome_zarr(path, values, names, scale, version, label=False):
    """With a second scale, and axes of space in micrometres."""
    kinds = {"t": {"type": "time"}, "c": {"type": "channel"}}
    axes = [{"name": n} | kinds.get(n, {"type": "space", "unit": "micrometer"}) for n in names]
    halved = [*scale[:-2], 2 * scale[-2], 2 * scale[-1]]
    shift = {"type": "translation", "translation": [0.0] * (len(names) - 1) + [5.0]}
    levels = [
        {"path": f"s{n}", "coordinateTransformations": [{"type": "scale", "scale": s}, shift]}
        for n, s in enumerate((list(scale), halved))
    ]
    image = {"axes": axes, "datasets": levels}
    extra = {"image-label": {}} if label else {}
    if version == "0.4":
        attributes = {"multiscales": [image | {"version": version}]} | extra
    else:
        attributes = {"ome": {"version": version, "multiscales": [image]} | extra}
    number = 2 if version == "0.4" else 3
    if label:
        zarr.open_group(path.parent, mode="a", zarr_format=number)
    group = zarr.create_group(path, zarr_format=number, attributes=attributes)
    for name, level in (("s0", values), ("s1", values[..., ::2, ::2])):
        group.create_array(name, data=level, chunks=(*level.shape[:-2], 4, 8))
    return path
