"""Which files are the channels of one case, and which label map is that case's, by their names."""

import os
import re
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from typing import NamedTuple

from lamella.core.errors import ArgumentError
from lamella.core.notices import abridged
from lamella.data.scans.finding import Found
from lamella.data.scans.words import IMAGE_WORDS, LABEL_WORDS, SPLIT_WORDS, words

#: By the name of each case: its files, by the name of their channel.
Groups = dict[str, dict[str, Found]]
Keys = list[Hashable]

_NNUNET = re.compile(r"(?P<case>.+)_(?P<channel>\d{4})")
#: The ways in which a name tells a file's case and channel.
_CHANNELS = (
    _NNUNET,
    re.compile(r"(?P<case>.+)[-_./ ](?P<channel>[^-_./ ]*[^\W\d_][^-_./ ]*)"),
    re.compile(r"(?P<case>.+)/(?P<channel>[^/]+)"),
    re.compile(r"(?P<channel>[^/]+)/(?P<case>.+)"),
)
# More files of one name with numbers from 0000 are taken for slices or frames.
_MOST_CHANNELS = 8
_MOST_NAMES = 4


class Pair(NamedTuple):
    name: str
    channels: dict[str, Found]
    label: Found | None


def unlabelled(images: Sequence[Found], files: int | None, may_be_one: bool) -> list[Pair]:
    """With so many `files` in a case. If that is not known, only nnU-Net's names make channels.

    A grey picture `may_be_one` case by itself, even where three channels are expected.
    """
    for pattern, groups in _groupings(images):
        most = max(map(len, groups.values()))
        # Without a number of its own, "case_0001" is a case and no channel.
        as_nnunet = pattern is _NNUNET and all(re.search(r"\d", _last(name)) for name in groups)
        if files is None:
            fits = as_nnunet and len(groups) > 1 and most <= _MOST_CHANNELS
        elif may_be_one:
            alike = len({tuple(channel_names(*item)) for item in groups.items()}) == 1
            fits = most == files > 1 and (as_nnunet or (alike and len(groups) > 1))
        else:
            fits = most == files > 1
        if fits:
            _check_channels(groups)
            return [Pair(name, channels, None) for name, channels in groups.items()]
    return [Pair(name, channels, None) for name, channels in _singly(images).items()]


def is_channel(name: str) -> bool:
    """Whether it is named as nnU-Net names the first channel of a case."""
    return bool(re.search(r"\d[^/]*_0000$", _last(name)))


def paired(images: Sequence[Found], labels: Sequence[Found]) -> list[Pair]:
    """By the first reading of the names that leaves no file over."""
    singly, label_names = _singly(images), list(_singly(labels))
    readings = [singly]
    if singly.keys().isdisjoint(label_names):
        readings += [groups for _, groups in _groupings(images)]
    best: tuple[int, list[Found], list[Found]] = (-1, [], [])
    for groups in readings:
        for keys, label_keys in _keyings(list(groups), label_names):
            counts, label_counts = Counter(keys), Counter(label_keys)
            partners = {
                key: label
                for key, label in zip(label_keys, labels, strict=True)
                if counts[key] == label_counts[key] == 1
            }
            cases = list(zip(keys, groups.items(), strict=True))
            if len(partners) == len(groups) == len(labels):
                _check_channels(groups)
                return [Pair(name, channels, partners[key]) for key, (name, channels) in cases]
            if len(partners) > best[0]:
                lone = [f for key, (_, own) in cases if key not in partners for f in own.values()]
                taken = set(partners.values())
                best = (len(partners), lone, [label for label in labels if label not in taken])
    raise ArgumentError(_missing(*best))


def are_labels(names: Iterable[str]) -> list[bool]:
    """Of files that lie together, by the words that not all of them have."""
    each = [set(words(name)) for name in names]
    telling = LABEL_WORDS - set.intersection(*each)
    return [not telling.isdisjoint(own) for own in each]


def _singly(found: Sequence[Found]) -> Groups:
    groups: Groups = {}
    several_parts = len({one.part for one in found}) > 1
    for one in found:
        name = f"{one.name}/{one.part}" if several_parts else one.name
        if (other := groups.setdefault(name, {"": one})[""]) is not one:
            raise ArgumentError(
                f"{other.path} and {one.path} have the same name, and may be copies; keep one, or "
                "choose by a pattern such as '*.nii.gz'"
            )
    return groups


def _groupings(images: Sequence[Found]) -> Iterator[tuple[re.Pattern[str], Groups]]:
    for pattern in _CHANNELS:
        groups: Groups = {}
        for name, own in _singly(images).items():
            if not (found := pattern.fullmatch(name)):
                break
            groups.setdefault(found["case"], {})[found["channel"]] = own[""]
        else:
            if pattern is _NNUNET:
                if 2 * sum("0000" in channels for channels in groups.values()) >= len(groups):
                    yield pattern, groups
            elif len(groups) < len(images):
                yield pattern, groups


def _check_channels(groups: Groups) -> None:
    fullest, wanted = max(groups.items(), key=lambda item: len(item[1]))
    for name, channels in groups.items():
        if channel_names(name, channels) != channel_names(fullest, wanted):
            raise ArgumentError(
                f"all cases must have the same channels, but {name} has "
                f"{_listed(channels.values())}, and {fullest} has {_listed(wanted.values())}"
            )


def channel_names(case: str, channels: dict[str, Found]) -> list[str]:
    """Without what they repeat of their case's name."""
    own = re.compile(rf"^{re.escape(_last(case))}[-_. ]")
    return [own.sub("", name).casefold() for name in channels]


def _keyings(cases: list[str], labels: list[str]) -> Iterator[tuple[Keys, Keys]]:
    """What is left of the names as ever more is left out."""
    changes: list[Callable[[str], Hashable]] = [
        str,
        _last,
        _plain,
        lambda name: _plain(_last(name)),
    ]
    for change in changes:
        yield list(map(change, cases)), list(map(change, labels))
    for change in (str, _last, _folder) if min(len(cases), len(labels)) > 1 else ():
        start, keys, end = _cores(list(map(change, cases)))
        label_start, label_keys, label_end = _cores(list(map(change, labels)))
        if _are_alike(start, label_start, end, label_end):
            yield keys, label_keys


def _last(name: str) -> str:
    return name.rpartition("/")[2]


def _folder(name: str) -> str:
    return name.partition("/")[0]


def _plain(name: str) -> Hashable:
    return tuple(word for word in words(name) if word not in IMAGE_WORDS | LABEL_WORDS)


def _cores(names: list[str]) -> tuple[set[str], Keys, set[str]]:
    """The words that all begin with, the rest of each, and the words that all end with."""
    each = list(map(words, names))
    start = os.path.commonprefix(each)  # noqa: RUF071
    end = os.path.commonprefix([own[len(start) :][::-1] for own in each])  # noqa: RUF071
    return set(start), [own[len(start) : len(own) - len(end)] for own in each], set(end)


def _are_alike(start: set[str], label_start: set[str], end: set[str], label_end: set[str]) -> bool:
    """Whether the words that differ tell images from labels, and not one series from another."""
    splits = [
        {SPLIT_WORDS[w] for w in own if w in SPLIT_WORDS}
        for own in (start | end, label_start | label_end)
    ]
    if all(splits) and splits[0] != splits[1]:
        return False
    numbers, label_numbers = (set(filter(str.isdecimal, own)) for own in (start, label_start))
    if numbers - label_numbers and label_numbers - numbers:
        return False
    for own, other in ((start, label_start), (end, label_end)):
        known = IMAGE_WORDS | LABEL_WORDS
        if (own & other) - known and own - other - known and other - own - known:
            return False
    return True


def _missing(matched: int, images: list[Found], labels: list[Found]) -> str:
    faults = [
        *[f"there is no label map for {_listed(images)}"] * bool(images),
        *[f"there is no image for {_listed(labels)}"] * bool(labels),
    ]
    hint = "Add what is missing, or leave these out" if matched else "Give each pair one name"
    return f"images and label maps are paired by name, and {'; '.join(faults)}. {hint}"


def _listed(files: Iterable[Found]) -> str:
    return abridged((str(one.path) for one in files), _MOST_NAMES)
