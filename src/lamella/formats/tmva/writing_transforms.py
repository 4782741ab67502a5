"""The transforms at the start of a model, as a file's transformations."""

from collections.abc import Callable, Sequence
from xml.etree.ElementTree import Element

import numpy as np

from lamella import nn
from lamella.core.dtypes import FLOAT32, Buffer
from lamella.formats.refusals import UnsupportedError
from lamella.formats.tmva import cdf
from lamella.formats.tmva.document import add
from lamella.formats.tmva.vocabulary import CURVE_SAMPLES
from lamella.formats.tmva.writing_layers import values_of
from lamella.nn.interface import Mixing, Ranking, Scaling, Transform

# Differences below this, in values near 1, are those of rounding to float32.
_ROUNDING = 3e-7
_UNEVEN = (
    f"TMVA holds a distribution at {CURVE_SAMPLES} evenly spaced points; "
    f"make the layer with points={CURVE_SAMPLES}, even=True"
)

#: Its lower end, its upper end, and the contents of its equal bins.
Histogram = tuple[float, float, Buffer]


def leading(layers: Sequence[nn.Layer]) -> int:
    """How many of the first layers become transformations. A scaling can be a layer instead."""
    count = 0
    for position, layer in enumerate(layers, start=1):
        if not isinstance(layer, Scaling | Mixing | Ranking):
            break
        if not isinstance(layer, Scaling) or _range(layer) is not None:
            count = position
    return count


def add_transform(
    section: Element, layer: Transform, kind: str, names: Sequence[str], sets: int
) -> None:
    """It has `sets` equal sets of numbers: one for each class, and one for them all."""
    element = add(section, "Transform")
    selection = add(element, "Selection")
    chosen = np.flatnonzero(layer.chosen).tolist()
    for tag in ("Input", "Output"):
        side = add(selection, tag, **{f"N{tag}s": len(chosen)})
        for column in chosen:
            add(side, tag, Type=kind, Label=names[column], Expression=names[column])
    if isinstance(layer, Ranking):
        _add_curves(element, layer, sets, _histogram if kind == "Variable" else _target_histogram)
    elif isinstance(layer, Mixing):
        matrix = values_of(layer.matrix)[np.ix_(chosen, chosen)]
        _add_mixing(element, values_of(layer.center)[chosen], matrix, sets)
    elif isinstance(layer, Scaling):
        _add_scaling(element, layer, sets)


def _terms(layer: Scaling) -> tuple[Buffer, Buffer]:
    """The input that gives 0, and how much more gives 1."""
    center, spread, shift = (values_of(v) for v in (layer.center, layer.spread, layer.shift))
    return (center - shift * spread)[layer.chosen], spread[layer.chosen]


def _range(layer: Scaling) -> Buffer | None:
    """The inputs that give -1 and 1, if float32, in which TMVA keeps them, holds them well."""
    zero, spread = _terms(layer)
    ends = np.array([zero - spread, zero + spread])
    with np.errstate(all="ignore"):
        rounded = ends.astype(FLOAT32)
        return rounded if (abs(rounded - ends) < _ROUNDING * spread).all() else None


def _add_scaling(element: Element, layer: Scaling, sets: int) -> None:
    if (ends := _range(layer)) is None:
        zero, spread = _terms(layer)
        _add_mixing(element, zero, np.diag(1 / spread), sets)
        return
    element.attrib |= {"Name": "Normalize", "UseOffsetOrNot": "UseOffset"}
    for number in range(sets):
        ranges = add(add(element, "Class", ClassIndex=number), "Ranges")
        for index, (least, most) in enumerate(ends.T.tolist()):
            add(ranges, "Range", Index=index, Min=least, Max=most)


def _add_mixing(element: Element, mean: Buffer, matrix: Buffer, sets: int) -> None:
    """As a PCA, which is any matrix after any mean, in double precision."""
    element.set("Name", "PCA")
    size = len(mean)
    for number in range(sets):
        add(element, "Statistics", mean, Class="Combined", ClassIndex=number, NRows=size)
    for number in range(sets):
        shape = {"NRows": size, "NCols": size}
        add(element, "Eigenvectors", matrix.T, Class="Combined", ClassIndex=number, **shape)


def _add_curves(
    element: Element, layer: Ranking, sets: int, histogram: Callable[..., Histogram]
) -> None:
    if layer.points not in (CURVE_SAMPLES, cdf.POINTS) or not (layer.fitted or layer.even):
        raise UnsupportedError(_UNEVEN)
    if not layer.fitted:
        return
    kind = "Gauss" if isinstance(layer, nn.Gaussianize) else "Flat"
    element.attrib |= {"Name": "Gauss", "FlatOrGauss": kind}
    tables = zip(*(values_of(v)[layer.chosen] for v in (layer.knots, layer.levels)), strict=True)
    for index, (knots, levels) in enumerate(tables):
        least, most, contents = histogram(knots, levels)
        variable = add(element, "Variable", VarIndex=index)
        for number in range(sets):
            name = f"var{index}_cls{number}"
            pdf = add(add(variable, f"CumulativePDF_cls{number}"), "PDF", Name=name, **_PDF)
            # The Reader uses the last set alone, so the others need not be as long.
            bins = contents if number == sets - 1 else contents[:: CURVE_SAMPLES // 10]
            extent = {"NBins": len(bins), "XMin": least, "XMax": most, "HasEquidistantBins": 1}
            add(pdf, "Histogram", bins, Name=name, **extent)


_PDF = {
    "MinNSmooth": 0,
    "MaxNSmooth": 0,
    "InterpolMethod": 1,
    "KDE_type": 0,
    "KDE_iter": 1,
    "KDE_border": 1,
    "KDE_finefactor": 0,
}


def _histogram(knots: Buffer, levels: Buffer) -> Histogram:
    """One from which the Reader makes this curve again."""
    inner = slice(1, -1) if len(knots) == cdf.POINTS else slice(None)
    edges = _edges(knots[inner])
    theirs = cdf.extended(*cdf.sampled(edges, levels[inner]))
    places = np.append(knots, theirs[0])
    shares = [np.interp(places, *curve).clip(0, 1) for curve in ((knots, levels), theirs)]
    if not abs(shares[0] - shares[1]).max() < _ROUNDING:
        raise UnsupportedError(_UNEVEN)
    return float(edges[0]), float(edges[-1]), levels[inner].astype(FLOAT32)


def _target_histogram(knots: Buffer, levels: Buffer) -> Histogram:
    """The Reader's inverse has odd ends, which only a curve that came from TMVA shares."""
    if len(knots) == cdf.POINTS:
        edges, contents = _edges(knots[1:]), levels[1:-1]
        theirs = cdf.extended_for_inverse(*cdf.sampled(edges, contents))
        if np.allclose(theirs, (knots, levels), _ROUNDING, _ROUNDING * (edges[-1] - edges[0])):
            return float(edges[0]), float(edges[-1]), contents.astype(FLOAT32)
    raise UnsupportedError("TMVA undoes ranks in another way; standardise the targets")


def _edges(centres: Buffer) -> Buffer:
    """Of equal bins. The last centre is not looked at, since an inverse has moved it."""
    width = (centres[CURVE_SAMPLES - 2] - centres[0]) / (CURVE_SAMPLES - 2)
    return np.asarray(centres[0] + width * (np.arange(CURVE_SAMPLES + 1) - 0.5))
