"""Reading Deeplearning4j's model zips; docs/formats/dl4j.md says what is supported."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from lamella import nn
from lamella.core import checks
from lamella.core.errors import FormatError
from lamella.core.paths import PathLike, as_path
from lamella.formats import limits
from lamella.formats.dl4j import nd4j, normalizers
from lamella.formats.dl4j.assembling import assemble
from lamella.formats.dl4j.configuration import parse_network


def read(
    path: Path,
    *,
    input_shape: Any = None,
    normalizer: bool | PathLike = True,
    conv1d_weights: str | None = None,
    ignore: str | Sequence[str] = (),
) -> nn.Model:
    """The network, behind its normalizer. Entries that hold Java objects are never opened.

    `normalizer` is False to leave the zip's own out, or the path of one that was saved beside it.
    `conv1d_weights` is the order of a 1-D kernel's axes: "oik" up to 1.0.0-beta7, then "kio".
    `ignore` names the options of layers to go without.
    """
    if conv1d_weights is not None:
        checks.choice("conv1d_weights", conv1d_weights, ("oik", "kio"))
    with path.open("rb") as stream:
        archive = limits.Archive(limits.gunzipped(stream))
        network = limits.parse_json("configuration.json", archive.read("configuration.json"))
        empty = "noParams.marker" in archive.names
        coefficients = nd4j.flat_array(None if empty else archive.read("coefficients.bin"))
        own = normalizer is True and "normalizer.bin" in archive.names
        content = archive.read("normalizer.bin") if own else None
    if normalizer is True and not own and "preprocessor.bin" in archive.names:
        raise FormatError(
            "its normalizer, preprocessor.bin, is a Java object, which is never read; pass "
            "normalizer=False and normalise the data yourself, or the path of a normalizer that "
            "DL4J's NormalizerSerializer wrote"
        )
    if not isinstance(normalizer, bool):
        content = limits.read_whole(as_path(normalizer))
    scaling = normalizers.Normalizer() if content is None else normalizers.parse(content)
    ignored = [ignore] if isinstance(ignore, str) else checks.listed(ignore)
    return assemble(
        parse_network(network), coefficients, scaling, input_shape, conv1d_weights, ignored
    )
