"""Reading nnabla's .nnp files; docs/formats/nnabla.md says what is supported."""

from pathlib import Path

from lamella import nn
from lamella.formats.nnabla import container
from lamella.formats.nnabla.network import build


def read(path: Path, *, executor: str | None = None, network: str | None = None) -> nn.Model:
    """The network of the first executor, or of the `executor` or `network` of that name."""
    with path.open("rb") as stream:
        return build(container.unpack(stream), executor, network)
