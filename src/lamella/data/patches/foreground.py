"""Where the classes of a label map lie, in memory that does not grow with the map."""

from collections.abc import Collection, Iterator

import numpy as np

from lamella.core.dtypes import Buffer
from lamella.data.scans import Scan
from lamella.data.scans.scan import BLOCK_VALUES


def voxels_by_class(labels: Scan, background: Collection[float], most: int) -> dict[int, Buffer]:
    """Up to `most` voxels of each class, all equally likely, as row-major indices.

    Of a map with several channels, each channel is a class.
    """
    random, offset = np.random.default_rng(0), 0
    kept: dict[int, Buffer] = {}
    seen: dict[int, int] = {}
    for box in labels.grid.boxes(BLOCK_VALUES // labels.channels // 4):
        block = labels.values(box).reshape(labels.channels, -1)
        for label, found in _classes(block, background):
            earlier, before = kept.get(label, found[:0]), seen.get(label, 0)
            seen[label] = before + len(found)
            room = min(seen[label], most)
            # This block gets its share of the room, and the rest stays with the earlier ones.
            new = random.binomial(room, len(found) / seen[label])
            new = min(max(new, room - len(earlier)), len(found))
            old = random.choice(earlier, room - new, replace=False)
            kept[label] = np.append(old, offset + random.choice(found, new, replace=False))
        offset += block.shape[1]
    return kept


def _classes(block: Buffer, background: Collection[float]) -> Iterator[tuple[int, Buffer]]:
    for channel, values in enumerate(block):
        counts = values == values
        for label in background:
            counts &= values != label
        if not len(found := np.flatnonzero(counts)):
            continue
        if len(block) > 1:
            yield channel, found
            continue
        found = found[np.argsort(values[found], kind="stable")]
        labels = values[found]
        for part in np.split(found, np.flatnonzero(labels[1:] != labels[:-1]) + 1):
            yield int(values[part[0]]), part
