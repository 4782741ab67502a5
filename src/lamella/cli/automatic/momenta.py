"""The four-vectors of an input, as far as its values bear their names out."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from lamella.cli.automatic.evidence import is_significant
from lamella.core.dtypes import Buffer
from lamella.data import four_vectors
from lamella.data.four_vectors import FourVector

_RANGES = {"pt": (0, np.inf), "energy": (0, np.inf), "eta": (-20, 20), "phi": (-6.3, 6.3)}
#: The share of the values that may lie outside their range, as placeholders such as -1 do.
_STRAYS = 0.02
_MOST_AMONG_NUMBERS = 8
_HARMONICS = (1, 2, 3, 4)


@dataclass(frozen=True)
class Momenta:
    vectors: list[FourVector]
    #: The positions of all their components among the features.
    positions: set[int]
    #: Whether anything shows that phi itself matters, and not only its differences.
    azimuth: bool


def found(
    columns: Sequence[str], x: Buffer, mask: Buffer, labels: Buffer | None, *, objects: bool
) -> Momenta:
    """x is (samples, features, objects), where single numbers are one object."""
    named = [four_vectors.of_objects(columns)] if objects else four_vectors.of_numbers(columns)
    vectors, azimuth = [], False
    for vector in filter(None, named[:_MOST_AMONG_NUMBERS]):
        values = {component: x[:, columns.index(name)] for component, name in vector.items()}
        if _are_plausible(values, mask):
            vectors.append(vector)
            azimuth = azimuth or labels is None or _depends_on_phi(values, mask, labels)
    used = {name for vector in vectors for name in vector.values()}
    # Another angle, such as that of a vertex, may matter in relation to these.
    azimuth = azimuth or any("phi" in name.lower() for name in columns if name not in used)
    return Momenta(vectors, set(map(columns.index, used)), azimuth)


def _are_plausible(values: dict[str, Buffer], mask: Buffer) -> bool:
    """Not if they are in degrees, or have been standardised."""
    for component in values.keys() & _RANGES.keys():
        (low, high), real = _RANGES[component], values[component][mask]
        if np.count_nonzero((real < low) | (real > high)) > _STRAYS * real.size:
            return False
    return True


def _depends_on_phi(values: dict[str, Buffer], mask: Buffer, labels: Buffer) -> bool:
    if "phi" in values:
        phi, pt = values["phi"], values.get("pt", mask)
    else:
        phi, pt = np.arctan2(values["py"], values["px"]), np.hypot(values["px"], values["py"])
    there = mask & (pt > 0)
    share = pt * there / np.maximum((pt * there).sum(1, keepdims=True), 1e-300)
    waves = [part(k * phi) for k in _HARMONICS for part in (np.cos, np.sin)]
    sums = [(weights * wave).sum(1) for weights in (there, share) for wave in waves]
    return is_significant(np.column_stack(sums), labels)
