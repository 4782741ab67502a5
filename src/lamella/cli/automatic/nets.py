"""A sound net for given inputs and labels, as the layers of a config."""

import math
from collections.abc import Sequence
from typing import Any

from lamella.cli.automatic.events import Events
from lamella.cli.automatic.inputs import InputProfile
from lamella.cli.config import Table
from lamella.cli.model_building import FROM

_HIDDEN = 64
# Convolutions halve an image until no axis is longer than this.
_SMALLEST = 4
_MOST_CHANNELS = 128
_MOST_HALVINGS = 3


class NetBuilder:
    """Writes layers one after the other. For TMVA they are one chain, of layers that it has."""

    def __init__(
        self, profiles: Sequence[InputProfile], samples: int, tmva: bool, plain: bool
    ) -> None:
        self.layers: list[Table] = []
        self._profiles, self._samples, self.tmva = profiles, samples, tmva
        #: Whether to keep to dense layers and convolutions, on inputs that are only scaled.
        self.plain = plain or tmva
        self._parents: list[str] = []

    def pooled(self, events: Events | None) -> None:
        """A branch for each input, and what they have in common: features of the whole sample."""
        ends = []
        others = [x for x in self._profiles if events is None or x.name not in events.momenta]
        for profile in others:
            self._start(profile)
            if None in profile.space:
                self._sequence(profile)
            elif profile.space:
                self._convolutions(profile)
            else:
                self._dense(self._width())
            if len(self._profiles) > 1:
                ends.append(self.named(f"{profile.name}_features"))
        if events is not None:  # Last, so that fitting the others' transforms does not run it.
            self._event_net(events)
            if not others:
                return
            ends.append(self.named("event_features"))
        if ends:
            self.add("Concat", ends)
        self._dense(self._width())

    def per_cell(self, events: Events | None) -> None:
        """Features of each cell of the inputs, which share a grid."""
        if events is not None:
            self._event_net(events)
            return
        ends = []
        for profile in self._profiles:
            self._start(profile)
            if len(self._profiles) > 1:
                ends.append(self.named(f"{profile.name}_scaled"))
        if ends:
            self.add("Concat", ends)
        space = self._profiles[0].space
        if None in space:
            for dilation in (1, 2, 4):
                self.add("Conv", channels=_HIDDEN, kernel=3, dilation=dilation, padding="same")
                self.add("ReLU")
        else:
            self._unet([extent or 0 for extent in space], 8 if len(space) > 2 else 16, 0)

    def add(self, kind: str, parents: Sequence[str] = (), /, **settings: Any) -> None:
        table = {"type": kind, **settings}
        if parents := parents or self._parents:
            table[FROM] = parents[0] if len(parents) == 1 else list(parents)
        self.layers.append(table)
        self._parents = []

    def named(self, name: str) -> str:
        """Gives the latest layer a name, unless it has one."""
        return str(self.layers[-1].setdefault("name", name))

    def _start(self, profile: InputProfile) -> None:
        self._parents = [profile.name] if len(self._profiles) > 1 else []
        if profile.gaps:
            self.add("Impute", **profile.gaps.settings)
        if profile.heavy:
            table = {"points": 10000, "even": True} if self.tmva else {}
            self.add("Gaussianize", columns=profile.heavy, **table)
        self.add("Standardize", **({"keep_zero": True} if profile.sparse else {}))

    def _event_net(self, events: Events) -> None:
        """It scales its inputs by itself, and wants their four-vectors as they were measured."""
        several, parents = len(self._profiles) > 1, []
        for profile in events.profiles:
            count, self._parents = len(self.layers), [profile.name] * several
            components = events.momenta[profile.name].positions
            if profile.gaps:  # With medians, a missing object would pass for a real one.
                zeros = {"zeros": sorted(components)} if components else {}
                self.add("Impute", **profile.gaps.settings, **zeros)
            if heavy := sorted(set(profile.heavy) - components):
                self.add("Gaussianize", columns=heavy)
            changed = several and len(self.layers) > count
            parents.append(self.named(f"{profile.name}_prepared") if changed else profile.name)
        self._parents = []
        self.add("event_net", parents * several, **events.settings)

    def _width(self) -> int:
        return _HIDDEN * (1 if self._samples < 20_000 else 2 if self._samples < 500_000 else 4)

    def _dense(self, features: int) -> None:
        self.add("Dense", features=features)
        self.add("ReLU" if self.tmva else "SiLU")

    def _block(self, channels: int, kernel: int = 3) -> None:
        self.add("Conv", channels=channels, kernel=kernel, padding="same", bias=False)
        self.add("BatchNorm")
        self.add("ReLU")

    def _convolutions(self, profile: InputProfile) -> None:
        space = [extent or 0 for extent in profile.space]
        channels = 16 if len(space) > 2 or math.prod(space) > 64**2 else 32
        kernel, longest = (7, 4 * _SMALLEST) if len(space) == 1 else (3, _SMALLEST)
        self._block(channels, kernel)
        while max(space) > longest:
            window = [(4 if len(space) == 1 else 2) if n > _SMALLEST else 1 for n in space]
            # Cells that are left over at an edge count too, where TMVA's files allow it.
            ragged = not self.tmva and any(n % k for n, k in zip(space, window, strict=True))
            self.add("MaxPool", kernel=_short(window), **({"ceil_mode": True} if ragged else {}))
            space = [-(-n // k) if ragged else n // k for n, k in zip(space, window, strict=True)]
            channels = min(2 * channels, _MOST_CHANNELS // 2)
            self._block(channels, kernel)
        self.add("Flatten")
        self.add("Dropout", p=0.3)
        if len(self._profiles) > 1:
            self._dense(self._width())

    def _sequence(self, profile: InputProfile) -> None:
        """A sum counts steps and a maximum finds a rare one, whether or not their order matters."""
        steps = max(profile.steps or 1, 1)
        self.add("Conv", channels=_HIDDEN // 2, kernel=1)
        self.add("ReLU")
        for dilation in (1, 3, 9, 27):
            if dilation == 1 or 4 * dilation < steps:
                options = {"dilation": dilation} if dilation > 1 else {}
                self.add("Conv", channels=_HIDDEN // 2, kernel=3, padding="same", **options)
                self.add("ReLU")
        each = self.named(f"{profile.name}_steps")
        self.add("Reduce", kind="sum", axes=2)
        self.add("Rescale", scale=float(f"{1 / steps:.2g}"))
        total = self.named(f"{profile.name}_sum")
        self.add("GlobalMaxPool", [each])
        self.add("Concat", [total, self.named(f"{profile.name}_max")])

    def _unet(self, space: list[int], channels: int, level: int) -> None:
        self._block(channels)
        self._block(channels)
        if level == _MOST_HALVINGS or min(space) < 2 * _SMALLEST:
            return
        skipped, even = self.named(f"level_{level + 1}"), not any(n % 2 for n in space)
        self.add("MaxPool", kernel=2, **({} if even else {"ceil_mode": True}))
        self._unet([-(-n // 2) for n in space], 2 * channels, level + 1)
        if even:
            self.add("ConvTranspose", channels=channels, kernel=2, stride=2)
        else:
            self.add("Upsample", size=space)
        self.add("Concat", [self.named(f"up_{level + 1}"), skipped])
        self._block(channels)


def _short(window: list[int]) -> int | list[int]:
    return window[0] if len(set(window)) == 1 else window
