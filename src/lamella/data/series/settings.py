"""How windows are cut, which a model that is trained on them remembers."""

from dataclasses import dataclass
from typing import Any

from lamella.core.errors import FormatError

#: The key in a model's metadata.
WINDOWS = "windows"

#: A column's name or a formula, or else its number in an array.
Name = str | int


@dataclass(frozen=True)
class Settings:
    history: int
    horizon: int
    stride: int
    features: tuple[Name, ...]
    labels: tuple[Name, ...]
    #: The column of the times, and the usual difference between two rows. Dates count in seconds.
    time: Name | None = None
    step: float | None = None
    #: For trading days, the days of the week from Monday on, as in "1111100".
    week: str | None = None

    @property
    def time_name(self) -> str:
        """What the times are called in results."""
        if isinstance(self.time, str) and "," not in self.time and not self.time.startswith("__"):
            return self.time
        return "time" if self.step else "row"

    @property
    def columns(self) -> list[Name]:
        return list(dict.fromkeys([*self.features, *self.labels]))


def settings_of(model: Any) -> Settings | None:
    """None if it was not trained on windows."""
    import msgspec  # It would slow down `import lamella`.

    saved = getattr(model, "metadata", {}).get(WINDOWS)
    try:
        return None if saved is None else msgspec.convert(saved, Settings)
    except msgspec.ValidationError as error:
        raise FormatError(f"the model's metadata {WINDOWS!r} is damaged: {error}") from None
