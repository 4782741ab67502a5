"""Reading nnabla's .nnp files; docs/formats/nnabla.md says what is supported."""

from pathlib import Path

from lamella import nn
from lamella.core import checks
from lamella.formats.nnabla import container
from lamella.formats.nnabla.network import build


def read(
    path: Path,
    *,
    executor: str | None = None,
    network: str | None = None,
    running_statistics: bool = False,
) -> nn.Model:
    """The network of the first executor, or of the `executor` or `network` of that name.

    With `running_statistics`, a network for training is read too, and predicts with those.
    """
    checks.flag("running_statistics", running_statistics)
    with path.open("rb") as stream:
        return build(container.unpack(stream), executor, network, running_statistics)
