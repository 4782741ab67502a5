"""The words by which people name images and label maps."""

import re

IMAGE_WORDS = frozenset(
    {"data", "im", "image", "images", "imaging", "img", "imgs", "input", "raw", "scan", "vol"}
    | {"volume", "volumes", "x"}
)
LABEL_WORDS = frozenset(
    {"ann", "anno", "annotation", "annotations", "dseg", "groundtruth", "gt", "lab", "label"}
    | {"labelmap", "labels", "lbl", "manual", "mask", "masks", "msk", "seg", "segm", "segs"}
    | {"segmentation", "segmentations", "target", "truth", "y"}
)
#: The part of a data set that each stands for.
SPLIT_WORDS = {
    word: part
    for part in (("train", "training"), ("val", "valid", "validation"), ("test", "testing"))
    for word in part
}


def words(name: str) -> tuple[str, ...]:
    """Its runs of letters, in lower case, and its numbers, without leading zeros."""
    found = re.findall(r"[0-9]+|[^\W0-9_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name).casefold())
    return tuple(word.lstrip("0") or "0" for word in found)
